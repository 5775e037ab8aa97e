"""From readings of the new method back to true values."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd

from bayes_methcomp.arrays import Floats
from bayes_methcomp.display import number
from bayes_methcomp.exceptions import warn
from bayes_methcomp.fit.curves import Curves, curve_table, require_method

if TYPE_CHECKING:
    from bayes_methcomp.fit.fit import Fit

type Population = Literal["study", "flat"]

# More distinct readings than this are interpolated.
N_KNOTS = 96
# The share of new subjects allowed to come from outside the study's population. Set by judgement: it
# keeps a reading far beyond the range from being pulled back into it.
STRANGERS = 0.01
# An estimator whose bias line is unweighted may also give a weighted one, under names that start so.
WEIGHTED = "weighted_"


def inverse_band(fit: Fit, readings: Floats, prob: float) -> pd.DataFrame:
    """Invert the mean curve and both edges of its band; infinite where a reading is never reached."""
    require_method(fit, "recalibrated")
    model, half = fit.model, 250
    # The levels are fine among the subjects, and reach far beyond them only along a straight line.
    width = np.subtract(*np.nanquantile(fit.levels, [0.75, 0.25])) or model.span.width
    reach = np.arcsinh((1e3 if model.bias.straight else 2) * model.span.width / width)
    levels = model.span.centre + width * np.sinh(np.linspace(-reach, reach, 2 * half + 1))
    if (top := model.span.log_level(model.span.high)) > np.log(half):
        # Over many decades, those steps would pass over most of the subjects at once.
        levels = np.union1d(levels, model.span.from_log_level(np.linspace(0, top, half)))
    middle = np.searchsorted(levels, model.span.centre)
    band = curve_table(fit, Curves.mean, levels, prob).assign(
        estimate=Curves.of(fit, levels, fit.typical).mean()[0]
    )
    sign = np.sign(band["estimate"].iloc[middle + 1] - band["estimate"].iloc[middle])

    def inverse(column: str) -> Floats:
        curve = sign * band[column].to_numpy()
        turns = np.flatnonzero(np.diff(curve) <= 0)
        rising = slice(
            turns[turns < middle].max(initial=-1) + 1, turns[turns >= middle].min(initial=levels.size - 1) + 1
        )
        return np.interp(sign * readings, curve[rising], levels[rising], left=-np.inf, right=np.inf)

    estimate, edges = inverse("estimate"), [inverse("lower"), inverse("upper")]
    if model.bias.straight:
        estimate = (readings - fit.typical["differential_bias"]) / fit.typical["proportional_bias"]
    columns = {"estimate": estimate, "lower": np.minimum(*edges), "upper": np.maximum(*edges)}
    table = pd.DataFrame(columns, index=pd.Index(readings, name="reading"))
    return table.assign(extrapolated=model.span.excludes(estimate))


def true_values(fit: Fit, readings: Floats, population: str, replicates: int, prob: float) -> pd.DataFrame:
    """See `Fit.true_value`."""
    if replicates > 1:
        fit.precision("new", fit.model.span.centre, component="replicate")
    fit = _weighted(fit)
    table = fit.recalibrate(readings)
    values = table.index.to_numpy()
    knots = np.unique(values[~np.isnan(values)])
    if knots.size > N_KNOTS:
        spaced = np.linspace(0, 1, N_KNOTS // 2)
        knots = np.unique(np.r_[np.quantile(knots, spaced), knots[0] + np.ptp(knots) * spaced[1:-1]])
    if knots.size:
        draws = fit.thinned(1000 if knots.size < 16 else 250)
        # This band reaches one standard error either side.
        rows = inverse_band(fit, knots, 0.68).itertuples()
        quantiles = [_quantiles(fit, row, draws, population, replicates, prob) for row in rows]
        for column, curve in zip(("estimate", "lower", "upper"), np.transpose(quantiles), strict=True):
            table[column] = np.where(np.isnan(values), np.nan, np.interp(values, knots, curve))
    if outside := int(table["extrapolated"].sum()):
        warn(
            f"{outside} of the readings point outside the studied range, {number(fit.model.span.low)} to "
            f"{number(fit.model.span.high)}, where bias and precision are extrapolated."
        )
    return table.assign(population=population)


def _weighted(fit: Fit) -> Fit:
    """The fit with its weighted line. An unweighted one can miss the lowest of many decades by far."""

    def swapped[Value](params: dict[str, Value]) -> dict[str, Value]:
        return params | {
            name.removeprefix(WEIGHTED): each for name, each in params.items() if WEIGHTED in name
        }

    point = fit.record.point
    return replace(fit, draws=swapped(fit.draws), record=replace(fit.record, point=point and swapped(point)))


def _quantiles(
    fit: Fit, row: tuple, draws: dict[str, Floats], population: str, replicates: int, prob: float
) -> Floats:
    """Bayes's rule on a grid about the recalibrated reading, averaged over the draws."""
    reading, recalibrated, lower, upper, _ = row
    model, span = fit.model, fit.model.span.width
    local_sd = Curves.of(fit, recalibrated, fit.typical).sd("recalibrated")[0, 0]
    width = min(
        np.hypot(local_sd / replicates**0.25, (upper - lower) / 2),
        span + abs(recalibrated - model.span.centre),
    )
    # Fine in the middle, and out to 12 widths for heavy tails.
    levels = recalibrated + width * np.sinh(np.linspace(-3.2, 3.2, 161))
    curves = Curves.of(fit, levels, draws)
    variance = curves.sd("new") ** 2
    if replicates > 1:
        replicate = curves.sd("new", "replicate") ** 2
        variance = np.maximum(variance - replicate, 0) + replicate / replicates
    law = curves.law("new", "truth", replicates)
    log_density = model.errors.log_density((reading - curves.mean()) / np.sqrt(variance), law)
    log_density = log_density - np.log(variance) / 2
    density = np.exp(log_density - log_density.max(axis=1, keepdims=True)) * np.gradient(levels)
    if population == "study":
        params = dict(curves.params)
        swing = model.movement.sd(fit.typical, fit.kept) / model.trait.warp.stretch(model.span.centre)
        params["trait_scale"] = np.hypot(params["trait_scale"], swing)
        density *= np.exp(model.trait.log_density(params, curves.basis)) + STRANGERS / span
    mass = np.mean(density / density.sum(axis=1, keepdims=True), axis=0)
    return np.interp([0.5, (1 - prob) / 2, (1 + prob) / 2], np.cumsum(mass) - mass / 2, levels)
