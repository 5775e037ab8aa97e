"""Coverage of the intervals of `observed`."""

from dataclasses import replace

import numpy as np
import pandas as pd

import bayes_methcomp as bmc
from benchmarks.common import parser, publish
from benchmarks.designs import log_normal, replicates

PLAIN = {"trait": (50, 200), "differential_bias": 2, "proportional_bias": 1, "reference_sd": 4, "new_sd": 5}
PROPORTIONAL = {"trait": log_normal, "reference_sd": (0, 0.05), "new_sd": (0, 0.05), "differential_bias": 0}
# The number of subjects, and the simulation.
DESIGNS = {
    "40 pairs": (40, replicates(1, 1, **PLAIN)),
    "40 pairs, t errors on 5 df": (40, replicates(1, 1, **PLAIN, degrees_of_freedom=5)),
    "40 pairs, constant CV over two decades": (40, replicates(1, 1, **PLAIN | PROPORTIONAL)),
    "40 subjects, 3 + 3, subject effect": (40, replicates(3, 3, **PLAIN, subject_effect_sd=6)),
    "10 subjects, 20 pairs each, subject effect": (
        10,
        replicates(20, 20, **PLAIN, subject_effect_sd=4, occasion_sd=10),
    ),
}
OF_CLASSIFICATION = ["sensitivity", "kappa"]


def figures(study: bmc.Study, tolerance: bmc.Tolerance, threshold: float) -> pd.DataFrame:
    seen = bmc.observed(study)
    within = seen.within(tolerance, []).rename({"all": "within"})
    return pd.concat([seen.summary(), within, seen.classification(threshold).loc[OF_CLASSIFICATION]])


def main() -> None:
    options = parser(__doc__, studies=1000).parse_args()
    rows = []
    for name, (size, settings) in DESIGNS.items():
        # Every index is one of single readings, so single pairs show its truth.
        population = bmc.simulate(2_000_000, **settings | replicates(1, 1), seed=0)
        reference, new = population.reference.value, population.new.value
        limits = bmc.Tolerance(absolute=np.quantile(np.abs(new - reference), 0.9)), np.median(reference)
        truth = figures(replace(population, linked=False), *limits)["estimate"]
        tables = (
            figures(bmc.simulate(size, **settings, seed=1 + k), *limits) for k in range(options.studies)
        )
        covered = pd.DataFrame((table["lower"] <= truth) & (truth <= table["upper"]) for table in tables)
        rows.append(
            {"Design": name} | {f"`{key}`": f"{100 * each:.1f}" for key, each in covered.mean().items()}
        )
    publish("observed", pd.DataFrame(rows), options.write)


if __name__ == "__main__":
    main()
