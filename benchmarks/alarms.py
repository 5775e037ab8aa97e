"""How often each check fires: on clean data, and on the fault that it is for."""

import warnings
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

import bayes_methcomp as bmc
from benchmarks.common import executor, parser, publish
from benchmarks.designs import DESIGNS

BASE = {
    "reference_replicates": 3,
    "new_replicates": 3,
    "reference_sd": (1, 0.05),
    "new_sd": (1, 0.05),
    "subject_effect_sd": 1.5,
}
FAULTS = {
    "clean": {},
    "clean, equation 12": {},
    "clean, log-normal": {},
    "curved bias": {"new_mean": lambda x: 55 * (1 - np.exp(-x / 20))},
    "U-shaped SD": {"reference_sd": lambda x: 1.5 + 0.015 * (x - 25) ** 2},
    "one gross error": {},
    "drift": {},
    "true value varies": {"occasion_sd": 2},
    "tight wrong prior": {},
    "too few draws": {},
}
BAYES_ONLY = {
    "tight wrong prior": {"priors": {"proportional_bias": bmc.Normal(1, 0.04)}},
    "too few draws": {"draws": 50, "chains": 2},
}


def faulty_study(fault: str, seed: int) -> bmc.Study:
    settings = (
        DESIGNS[fault.removeprefix("clean, ")].settings
        if fault.startswith("clean, ")
        else BASE | FAULTS[fault]
    )
    study = replace(bmc.simulate(**settings, seed=seed), linked=False)
    value = study.new.value
    if fault == "one gross error":
        value = value + 25 * (np.arange(value.size) == 0)
    if fault == "drift":
        value = value + 0.8 * study.new.replicate
    return study.with_values(new=value)


def fired(fault: str, estimator: str, seed: int) -> pd.Series:
    study = faulty_study(fault, seed)
    with warnings.catch_warnings(action="ignore", category=bmc.FitWarning):
        fit = (
            bmc.fit_eb(study, draws=500)
            if estimator == "EB"
            else bmc.fit_bayes(study, seed=seed, **BAYES_ONLY.get(fault, {}))
        )
    return ~fit.check().table["passed"]


def main() -> None:
    options = parser(__doc__, studies=150).parse_args()
    rows = []
    with executor(options) as pool:
        for fault in FAULTS:
            for estimator in (
                ["Bayes"] if fault in BAYES_ONLY else ["EB", "Bayes"] if fault.startswith("clean") else ["EB"]
            ):
                count = options.studies // (1 if estimator == "EB" else 6)
                shares = 100 * pd.DataFrame(pool.map(partial(fired, fault, estimator), range(count))).mean()
                cells = {name.replace("_", " "): f"{share:.0f}" for name, share in shares.items()}
                rows.append({"Data": fault, "Fit": estimator, "Studies": count} | cells)
    publish("alarms", pd.DataFrame(rows), options.write)


if __name__ == "__main__":
    main()
