"""Bland and Altman's limits of agreement, for single pairs and for replicates."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import chdtri, nctdtrit, ndtri, stdtrit

from bayes_methcomp.arguments import Numbers, Probability, checked
from bayes_methcomp.arrays import Floats, as_levels
from bayes_methcomp.display import Displayed, left_out_notes, number, percent
from bayes_methcomp.exceptions import DataError
from bayes_methcomp.intervals.bands import interval_table
from bayes_methcomp.intervals.wald import HALF_NORMAL, N_DRAWS, Wald, robust_least_squares
from bayes_methcomp.study.study import Study

MIN_FOR_REGRESSION = 8
PAIRINGS = {
    "single": "single pairs",
    "constant": "replicates of a constant true value",
    "varying": "replicate pairs with a varying true value",
}


@dataclass(frozen=True)
class Components:
    """The mean difference, and the independent chi-square parts that sum to one difference's variance."""

    mean: float
    mean_variance: float
    variances: Floats
    dfs: Floats


@dataclass(frozen=True, eq=False, repr=False)
class BlandAltman(Displayed):
    """The result of `bland_altman`. Differences are new less reference.

    Attributes
    ----------
    study : Study
        The data.
    points : pandas.DataFrame
        ``subject``, ``average`` and ``difference`` of each plotted point, on the chosen scale.
    pairing : str
        ``"single"``, ``"constant"`` or ``"varying"``.
    scale, interval, coverage
        As they were used.
    left_out : int
        Readings that had no partner.
    """

    study: Study
    points: pd.DataFrame
    pairing: str
    scale: str
    interval: str
    coverage: float
    left_out: int
    components: Components

    @property
    def design(self) -> str:
        """The same as `pairing`."""
        return self.pairing

    def _shown(self, values: Floats) -> Floats:
        return np.exp(values) if self.scale == "ratio" else values

    @checked
    def summary(self, prob: Probability = 0.95) -> pd.DataFrame:
        """Return the mean difference, the limits and the SD of the differences.

        Parameters
        ----------
        prob : float
            Probability of each confidence interval.

        Returns
        -------
        pandas.DataFrame
            On the ratio scale, every row is a ratio: the geometric mean, the limits and the geometric SD.
        """
        parts, tail = self.components, (1 + prob) / 2
        z, sides = ndtri((1 + self.coverage) / 2), np.array([-1, 1])
        variance, df = parts.variances.sum(), parts.dfs[0]
        sd, mean_error = np.sqrt(variance), np.sqrt(parts.mean_variance)
        # MOVER: each part's own chi-square interval gives its variance near each limit (Zou 2013).
        reach = [
            np.linalg.norm(parts.variances * (parts.dfs / chdtri(parts.dfs, above) - 1))
            for above in (1 - tail, tail)
        ]
        sd_limits = np.sqrt(variance + sides * reach)
        multiplier = (
            ndtri(tail) if self.interval == "approximate" and self.pairing != "single" else stdtrit(df, tail)
        )
        if self.interval == "exact":
            outward = mean_error * nctdtrit(df, z * np.sqrt(df + 1), np.array([1 - tail, tail]))
        elif self.interval == "mover":
            outward = z * sd + sides * np.hypot(ndtri(tail) * mean_error, z * (sd_limits - sd))
        else:
            sd_variance = np.sum(parts.variances**2 / parts.dfs) / (2 * variance) if variance else 0
            outward = z * sd + sides * multiplier * np.sqrt(variance / (df + 1) + z**2 * sd_variance)
        rows = {
            "mean_difference": [parts.mean, *(parts.mean + sides * multiplier * mean_error)],
            "lower_limit": [parts.mean - z * sd, *(parts.mean - outward[::-1])],
            "upper_limit": [parts.mean + z * sd, *(parts.mean + outward)],
            "sd_difference": [sd, *sd_limits],
        }
        return pd.DataFrame(
            self._shown(np.array(list(rows.values()))), list(rows), ["estimate", "lower", "upper"]
        )

    def _lines(self) -> tuple[Wald, Wald, float]:
        """The differences' line, the line of their SD, and the residual SD."""
        subject, average, difference = (
            self.points[name].to_numpy() for name in ("subject", "average", "difference")
        )
        cluster = pd.factorize(subject)[0]
        if cluster.max() + 1 < MIN_FOR_REGRESSION or np.ptp(average) == 0:
            raise DataError(
                f"Regression-based limits need {MIN_FOR_REGRESSION} or more subjects at "
                "different levels. Use summary()."
            )
        terms, difference = (
            np.column_stack([np.ones(average.size), average]),
            np.log(difference) if self.scale == "ratio" else difference,
        )
        line = robust_least_squares(terms, difference, cluster)
        residual = difference - terms @ line.estimate
        # Points that are means scatter less than single readings do.
        single = (
            np.sqrt(self.components.variances.sum() / self.components.variances[0])
            if self.pairing == "constant"
            else 1.0
        )
        spread = robust_least_squares(terms, single * HALF_NORMAL * np.abs(residual), cluster)
        return line, spread, float(np.sqrt(residual @ residual / (residual.size - 2)))

    @checked
    def regression(self, prob: Probability = 0.95) -> pd.DataFrame:
        """Return the lines of the differences and of their SD on the average.

        Parameters
        ----------
        prob : float
            Probability of each confidence interval.

        Returns
        -------
        pandas.DataFrame
            Rows ``intercept``, ``slope``, ``sd_intercept``, ``sd_slope`` and ``residual_sd``; for
            ratios, of their logarithm. Where both methods have replicates, ``slope_from_precision``
            is the slope that unequal precision alone would give.
        """
        line, spread, residual_sd = self._lines()
        rows = [*line.intervals(prob), *spread.intervals(prob), [residual_sd, np.nan, np.nan]]
        table = pd.DataFrame(
            rows,
            ["intercept", "slope", "sd_intercept", "sd_slope", "residual_sd"],
            ["estimate", "lower", "upper"],
        )
        if np.isfinite(expected := self.slope_from_precision):
            table.loc["slope_from_precision"] = [expected, np.nan, np.nan]
        return table

    @property
    def slope_from_precision(self) -> float:
        """Taffé's equation 11 without proportional bias, from the replicates; NaN without them."""
        if self.scale != "difference" or np.ptp(self.points["average"]) == 0:
            return np.nan
        if self.pairing == "constant":
            reference, new = (
                m.within_variance * np.mean(1 / m.count[self.study.seen_by_both])
                for m in self.study.methods.values()
            )
        else:  # A true value that varies adds the same to both, and cancels.
            reference, new = (method.within_variance for method in self.study.pairs)
        return float((new - reference) / (2 * self.points["average"].var()))

    @checked
    def limits(
        self,
        at: Numbers = None,
        *,
        uniform_sd: bool = False,
        prob: Probability = 0.95,
        simultaneous: bool = False,
    ) -> pd.DataFrame:
        """Return regression-based limits, for differences that change with the level.

        Parameters
        ----------
        at : array_like, optional
            Averages of the two methods. By default, 51 across their range.
        uniform_sd : bool
            Let only the mean difference change.
        prob, simultaneous
            Of the confidence bands.

        Returns
        -------
        pandas.DataFrame
            Indexed by ``"mean_difference"``, ``"lower_limit"`` or ``"upper_limit"``, then by average.
        """
        line, spread, residual_sd = self._lines()
        average = self.points["average"]
        levels = as_levels(at, average.min(), average.max())
        terms, rng = np.array([np.ones(levels.size), levels]), np.random.default_rng(0)
        mean, sd = (wald.with_draws(N_DRAWS, rng) @ terms for wald in (line, spread))
        if uniform_sd:
            within = self.components.variances[1:].sum() if self.pairing == "constant" else 0
            df = self.components.dfs[0] - 1
            sd = np.sqrt(within + residual_sd**2 * np.r_[1, df / rng.chisquare(df, N_DRAWS)])[:, None]
        reach, index = ndtri((1 + self.coverage) / 2) * np.maximum(sd, 0), pd.Index(levels, name="average")
        curves = {"mean_difference": mean, "lower_limit": mean - reach, "upper_limit": mean + reach}
        tables = {
            name: interval_table(
                self._shown(curve[1:]), index, prob, estimate=self._shown(curve[0]), simultaneous=simultaneous
            )
            for name, curve in curves.items()
        }
        return pd.concat(tables, names=["line"])

    @property
    def quantity(self) -> str:
        """What the differences are, in words."""
        reference, new = self.study.reference, self.study.new
        difference = f"{new.name} - {reference.name}"
        return {
            "difference": reference.labelled(difference),
            "percent": f"{difference} (% of their average)",
            "ratio": f"{new.name} / {reference.name}",
            "log": f"ln({new.name} / {reference.name})",
        }[self.scale]

    def notes(self) -> list[str]:
        """Return what was left out, and whether the plot's trend may mislead."""
        notes = left_out_notes({"readings without a partner": self.left_out})
        if (
            np.isfinite(expected := self.slope_from_precision)
            and self.components.dfs[0] + 1 >= MIN_FOR_REGRESSION
        ):
            notes.append(
                f"The differences have a slope of {number(self._lines()[0].estimate[1], 2)} "
                "on the average. Unequal replicate "
                f"precision alone would give {number(expected, 2)}, and a subject effect adds to "
                "that, so judge proportional bias from a fit."
            )
        return notes

    def _parts(self) -> list[str | pd.DataFrame]:
        title = (
            f"{percent(self.coverage)} limits of agreement for {self.quantity}, from {PAIRINGS[self.pairing]}"
        )
        return [title, self.summary(), f"95% confidence intervals ({self.interval}).", *self.notes()]
