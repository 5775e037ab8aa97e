"""The fits that need the explicit engine: their time, compiling included, and their diagnostics."""

import time
import warnings

import pandas as pd

import bayes_methcomp as bmc
from benchmarks.common import parser, publish
from benchmarks.designs import DESIGNS, saturating

CURVED = {"new_mean": saturating}, {"bias": "monotone"}
# The design, further arguments of simulate, and those of fit_bayes.
CASES = {
    "Curved bias, occasions": ("linked replicates", *CURVED),
    "Curved bias, trend in time": ("trend in time", *CURVED),
    "Curved bias, equal effects": (
        "curved bias",
        {"reference_effect_sd": 1.2},
        {"bias": "monotone", "subject_effect": "both"},
    ),
}


def main() -> None:
    options = parser(__doc__, studies=1).parse_args()
    rows = []
    for name, (design, settings, parts) in CASES.items():
        study = bmc.simulate(**DESIGNS[design].settings | settings, seed=21)
        start = time.perf_counter()
        with warnings.catch_warnings(action="ignore", category=bmc.FitWarning):
            sampling = bmc.fit_bayes(study, **parts, seed=1, progress=False).sampling
        seconds, ess = time.perf_counter() - start, sampling.diagnostics["ess_bulk"].min()
        rows.append([name, f"{seconds:.0f}", sampling.runs, sampling.divergences, f"{ess:,.0f}"])
        print(*rows[-1], sep=", ", flush=True)
    columns = ["100 subjects", "Seconds", "Runs", "Divergences", "Smallest bulk ESS"]
    publish("explicit", pd.DataFrame(rows, columns=columns), options.write)


if __name__ == "__main__":
    main()
