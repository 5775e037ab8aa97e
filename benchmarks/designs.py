"""The designs of the simulation study, as departures from Taffé's equation 12."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.special import ndtri

import bayes_methcomp as bmc

CENTILES = np.array([0.1, 0.5, 0.9])
# The central 95% of true values then spans a factor of 100.
LOG_SD = np.log(10) / 1.96


def log_normal(rng: np.random.Generator, size: int) -> np.ndarray:
    return 50 * np.exp(LOG_SD * rng.standard_normal(size))


def saturating(x: np.ndarray) -> np.ndarray:
    return 70 * (1 - np.exp(-x / 40))


@dataclass(frozen=True)
class Design:
    settings: dict[str, Any]
    centiles: np.ndarray = field(default_factory=lambda: 10 + 30 * CENTILES)
    eb: dict[str, str] = field(default_factory=dict)
    bayes: dict[str, str] = field(default_factory=dict)
    extension: bool = False


def replicates(reference: Any, new: Any, **settings: Any) -> dict[str, Any]:
    return {"reference_replicates": reference, "new_replicates": new, **settings}


DESIGNS = {
    "equation 12": Design({}),
    "3 to 5 + 1": Design(replicates((3, 5), 1)),
    "3 + 3": Design(replicates(3, 3)),
    "3 + 3, subject effect": Design(replicates(3, 3, subject_effect_sd=4)),
    "2 + 2": Design(replicates(2, 2)),
    "30 subjects": Design({"n_subjects": 30}),
    "constant error": Design(replicates(3, 3, reference_sd=4, new_sd=3)),
    "log-normal": Design(
        replicates(3, 3, trait=log_normal, differential_bias=1, reference_sd=(0.1, 0.1), new_sd=(0.1, 0.08)),
        50 * np.exp(LOG_SD * ndtri(CENTILES)),
    ),
    "falling error": Design(replicates(3, 3, reference_sd=(8, -0.13), new_sd=(6, -0.09))),
    "opposite slopes": Design({"new_sd": (6, -0.09)}),
    "trend in time": Design(
        replicates(
            5,
            4,
            trend=(6, 4),
            new_times=(0.4, 1.4),
            reference_sd=(1, 0.05),
            new_sd=(1, 0.05),
            subject_effect_sd=2,
        ),
        extension=True,
    ),
    "linked replicates": Design(
        replicates(3, 3, occasion_sd=3, reference_sd=(1, 0.06), new_sd=(1, 0.08), subject_effect_sd=2.5),
        extension=True,
    ),
    "curved bias": Design(
        replicates(
            4, 3, new_mean=saturating, reference_sd=(1, 0.05), new_sd=(1, 0.04), subject_effect_sd=1.2
        ),
        eb={"bias": "fractional"},
        bayes={"bias": "monotone"},
        extension=True,
    ),
}


def plain(study: bmc.Study) -> bmc.Study:
    """The same readings without their times or occasions."""
    return replace(study, table=study.table.drop(columns="time", errors="ignore"), linked=False)
