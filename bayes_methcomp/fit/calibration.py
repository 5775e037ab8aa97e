"""From readings of the new method back to true values."""

from typing import Annotated, Literal

import numpy as np
import pandas as pd

from bayes_methcomp.arguments import Numbers, Probability, between, checked
from bayes_methcomp.arrays import Floats, as_numbers
from bayes_methcomp.display import number
from bayes_methcomp.exceptions import DataError, warn
from bayes_methcomp.fit.curves import Curves
from bayes_methcomp.fit.estimates import Estimates

type Population = Literal["study", "flat"]

# More distinct readings than this are interpolated.
N_KNOTS = 96
# The share of new subjects allowed to come from outside the study's population.
STRANGERS = 0.01


class Calibration(Estimates):
    """The methods of a Fit that take new readings."""

    def _inverse_band(self, readings: Floats, prob: float) -> pd.DataFrame:
        """Invert the mean curve and both edges of its band; infinite where a reading is never reached."""
        self._require_method("recalibrated")
        model, half = self.model, 250
        width = np.subtract(*np.nanquantile(self.levels, [0.75, 0.25])) or model.high - model.low
        reach = np.arcsinh((1e3 if model.bias == "linear" else 2) * (model.high - model.low) / width)
        levels = model.centre + width * np.sinh(np.linspace(-reach, reach, 2 * half + 1))
        band = self._table(Curves.mean, levels, prob).assign(
            estimate=self._curves(levels, self.typical).mean()[0]
        )
        sign = np.sign(band["estimate"].iloc[half + 1] - band["estimate"].iloc[half])

        def inverse(column: str) -> Floats:
            curve = sign * band[column].to_numpy()
            turns = np.flatnonzero(np.diff(curve) <= 0)
            rising = slice(
                turns[turns < half].max(initial=-1) + 1, turns[turns >= half].min(initial=2 * half) + 1
            )
            return np.interp(sign * readings, curve[rising], levels[rising], left=-np.inf, right=np.inf)

        estimate, edges = inverse("estimate"), [inverse("lower"), inverse("upper")]
        if model.bias == "linear":
            estimate = (readings - self.typical["differential_bias"]) / self.typical["proportional_bias"]
        columns = {"estimate": estimate, "lower": np.minimum(*edges), "upper": np.maximum(*edges)}
        table = pd.DataFrame(columns, index=pd.Index(readings, name="reading"))
        return table.assign(extrapolated=(estimate < model.low) | (estimate > model.high))

    @checked
    def recalibrate(self, readings: Numbers, *, prob: Probability = 0.95) -> pd.DataFrame:
        """Put readings of the new method on the reference's scale: ``(y - alpha) / beta``.

        The interval carries only the uncertainty of the calibration. For the true value behind a
        reading, with its measurement error, use `true_value`.

        Parameters
        ----------
        readings : array_like
            Readings of the new method. A NaN gives a row of NaN.
        prob : float
            Probability of each interval.

        Returns
        -------
        pandas.DataFrame
            A row per reading: ``estimate``, ``lower``, ``upper`` and ``extrapolated``.

        Raises
        ------
        DataError
            If the slope cannot be told from zero, or a fitted curve never gives the reading.
        """
        table = self._inverse_band(as_numbers(readings, "readings", allow_missing=True), prob)
        if (unreached := np.isinf(table["estimate"])).any():
            raise DataError(
                f"The fitted curve cannot be inverted for {unreached.sum()} of the readings, such as "
                f"{number(table.index[unreached][0])}: it levels off, turns back or "
                "ends before reaching them. "
                "Leave them out, or extend the study's range."
            )
        return table

    @checked
    def true_value(
        self,
        readings: Numbers,
        *,
        population: Population = "study",
        replicates: Annotated[int, between(1, 10_000)] = 1,
        prob: Probability = 0.95,
    ) -> pd.DataFrame:
        """Return the true value behind each new reading, with measurement and parameter uncertainty.

        Parameters
        ----------
        readings : array_like
            One reading of the new method for each new subject. A NaN gives a row of NaN.
        population : {"study", "flat"}
            "study" assumes that new subjects are like those studied, and pulls estimates toward
            their middle. "flat" takes every true value as equally likely beforehand.
        replicates : int
            How many readings each value is the mean of.
        prob : float
            Probability of each interval.

        Returns
        -------
        pandas.DataFrame
            A row per reading: ``estimate``, ``lower``, ``upper``, ``extrapolated`` and ``population``.

        Warns
        -----
        FitWarning
            If any reading points outside the range that was studied.
        """
        if replicates > 1:
            self.precision("new", self.model.centre, component="replicate")
        table = self.recalibrate(readings)
        values = table.index.to_numpy()
        knots = np.unique(values[~np.isnan(values)])
        if knots.size > N_KNOTS:
            spaced = np.linspace(0, 1, N_KNOTS // 2)
            knots = np.unique(np.r_[np.quantile(knots, spaced), knots[0] + np.ptp(knots) * spaced[1:-1]])
        if knots.size:
            draws = self.thinned(1000 if knots.size < 16 else 250)
            rows = self._inverse_band(knots, 0.68).itertuples()
            quantiles = [self._true_value_quantiles(row, draws, population, replicates, prob) for row in rows]
            for column, curve in zip(("estimate", "lower", "upper"), np.transpose(quantiles), strict=True):
                table[column] = np.where(np.isnan(values), np.nan, np.interp(values, knots, curve))
        if outside := int(table["extrapolated"].sum()):
            message = (
                f"{outside} of the readings point outside the studied range, {number(self.model.low)} to "
                f"{number(self.model.high)}, where bias and precision are extrapolated."
            )
            warn(message)
        return table.assign(population=population)

    def _true_value_quantiles(
        self, row: tuple, draws: dict[str, Floats], population: str, replicates: int, prob: float
    ) -> Floats:
        reading, recalibrated, lower, upper, _ = row
        model, span = self.model, self.model.high - self.model.low
        local_sd = self._curves(np.array([recalibrated]), self.typical).sd("recalibrated")[0, 0]
        width = min(
            np.hypot(local_sd / replicates**0.25, (upper - lower) / 2),
            span + abs(recalibrated - model.centre),
        )
        levels = recalibrated + width * np.sinh(np.linspace(-3.2, 3.2, 161))
        curves = self._curves(levels, draws)
        variance = curves.sd("new") ** 2
        if replicates > 1:
            replicate = curves.sd("new", "replicate") ** 2
            variance = np.maximum(variance - replicate, 0) + replicate / replicates
        penalty, df = (reading - curves.mean()) ** 2 / variance, curves.params.get("degrees_of_freedom")
        log_density = -(np.log(variance) + (penalty if df is None else (df + 1) * np.log1p(penalty / df))) / 2
        density = np.exp(log_density - log_density.max(axis=1, keepdims=True)) * np.gradient(levels)
        if population == "study":
            params = dict(curves.params)
            swing = self._swing() / model.trait_warp.stretch(np.array(model.centre))
            params["trait_scale"] = np.hypot(params["trait_scale"], swing)
            density *= np.exp(model.trait_log_density(params, curves.basis)) + STRANGERS / span
        mass = np.mean(density / density.sum(axis=1, keepdims=True), axis=0)
        return np.interp([0.5, (1 - prob) / 2, (1 + prob) / 2], np.cumsum(mass) - mass / 2, levels)

    def _swing(self) -> float:
        """SD of the true value at one reading about its subject's level."""
        if self.model.design == "time":
            rate = np.hypot(self.typical["trend_mean"], self.typical["trend_sd"])
            return float(rate * self.study.elapsed(self.study.reference).std())
        return self.typical.get("occasion_sd", 0.0)
