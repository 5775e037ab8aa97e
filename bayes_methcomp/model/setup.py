"""Placing a model on a study's scale."""

import numpy as np

from bayes_methcomp.arrays import divide
from bayes_methcomp.exceptions import DataError
from bayes_methcomp.model.model import Model
from bayes_methcomp.model.shapes import Warp, symmetrising_warp
from bayes_methcomp.study.study import Study


def place_model(
    study: Study,
    *,
    trait: str,
    sd: str,
    bias: str,
    subject_effect: str,
    errors: str = "normal",
    shaped: bool = False,
) -> Model:
    """Build a model with these parts; `shaped` gives a flexible trait its shape parameters."""
    seen = study.reference.count > 0
    means = study.reference.mean[seen]
    low, high = float(means.min()), float(means.max())
    if bias != "linear" and study.design != "plain":
        raise DataError(
            "Non-linear bias cannot be combined with time= or occasion=. Use bias='linear', or read the "
            "study without them."
        )
    for option, needs_positive in (
        (f"trait={trait!r}", trait == "lognormal"),
        (f"sd={sd!r}", sd in ("power", "constant+proportional")),
    ):
        if needs_positive and low <= 0:
            raise DataError(
                f"{option} needs positive true values, but the reference's mean for subject "
                f"{str(study.subjects[seen][means.argmin()])!r} is {low:g}. Use the "
                "default, which allows any sign."
            )
    line = study.lines["reference"]
    warp = Warp(0.0, 0.0 if trait == "lognormal" else np.inf)
    if trait == "flexible":
        variance = np.where(
            line.df > 0, line.squares / np.maximum(line.df, 1), line.squares.sum() / line.df.sum()
        )
        warp = symmetrising_warp(means, np.sqrt(variance[seen] / study.reference.count[seen]))
    warped = warp(means)
    knots = warped.mean() + warped.std() * np.array([-1.1, 0, 1.1])
    inner = np.quantile(means, [0.02, 0.98])
    return Model(
        low=low,
        centre=float(np.median(means)),
        high=high,
        design=study.design,
        trait=trait,
        sd=sd,
        errors=errors,
        subject_effect=subject_effect,
        bias=bias,
        reference_rounding_sd=study.reference.resolution / 12**0.5,
        new_rounding_sd=study.new.resolution / 12**0.5,
        typical_trend=float(divide(line.slope @ line.time_squares, line.time_squares.sum())),
        trait_warp=warp,
        trait_knots=tuple(knots.tolist()) if shaped and trait == "flexible" else (),
        bias_knots=tuple(np.linspace(inner[0], inner[1], 6)[1:-1].tolist()) if bias == "monotone" else (),
    )
