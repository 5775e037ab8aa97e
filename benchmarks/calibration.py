"""Simulation-based calibration: the rank of each true parameter among its posterior draws is uniform."""

import numpy as np
import pandas as pd
from scipy.stats import chisquare

import bayes_methcomp as bmc
from bayes_methcomp.estimators.bayes.collapsed.posterior import Posterior
from bayes_methcomp.estimators.bayes.problem import Problem
from bayes_methcomp.model.options import Options
from bayes_methcomp.model.simulate import replicate_study
from benchmarks.common import executor, parser, publish

# Calibration needs one fixed model and prior, so nothing here is scaled to the data.
BLANK = bmc.simulate(40, reference_replicates=3, new_replicates=2, trait=(20, 80), reference_sd=1, seed=0)
MODEL = Options().model(BLANK, can_split=True)
PRIORS = {
    "differential_bias": bmc.Normal(0, 5),
    "proportional_bias": bmc.Normal(1, 0.15),
    "reference_sd": bmc.LogNormal(5, 0.3),
    "new_replicate_sd": bmc.LogNormal(4, 0.4),
    "subject_effect_sd": bmc.Gamma(3, 1.5),
    "trait_location": bmc.Normal(50, 3),
    "trait_scale": bmc.LogNormal(14, 0.15),
    **{f"{name}_sd_ratio": bmc.LogNormal(1.5, 0.4) for name in MODEL.components},
    **{f"{name}_sd_shape": bmc.Normal(1, 0.4) for name in MODEL.components},
    "excess_degrees_of_freedom": bmc.LogNormal(4.5, 0.6),
    "degrees_of_freedom_ratio": bmc.LogNormal(1, 0.6),
    "minority_shift": bmc.Normal(0, 1.5),
    "minority_excess_sd": bmc.LogNormal(0.5, 0.7),
    **{f"trait_shape_{k}": bmc.Normal(0, 0.3) for k in (1, 2, 3)},
}


def ranks(seed: int) -> dict[str, int]:
    rng = np.random.default_rng(seed)
    free = {name: float(values[0]) for name, values in bmc.Priors(PRIORS).sample(1, rng).items()}
    study = replicate_study(MODEL, BLANK, MODEL.with_derived(free), rng)
    run = Posterior(Problem.placed(study, MODEL, PRIORS)).run(
        seed=seed, progress_bar=False, draws=250, tune=150, chains=2, target_accept=0.85
    )
    return {name: int(np.sum(run.draws[name][::5][:99] < value)) for name, value in free.items()}


def main() -> None:
    options = parser(__doc__, studies=300).parse_args()
    with executor(options) as pool:
        table = pd.DataFrame(pool.map(ranks, range(options.studies)))
    counts = {name: np.bincount(table[name] // 10, minlength=10) for name in table}
    rows = [
        [f"`{name}`", " ".join(map(str, tenths)), f"{chisquare(tenths).pvalue:.2f}"]
        for name, tenths in counts.items()
    ]
    publish(
        "calibration",
        pd.DataFrame(rows, columns=["Parameter", "Studies in each tenth of the ranks", "p of uniformity"]),
        options.write,
    )


if __name__ == "__main__":
    main()
