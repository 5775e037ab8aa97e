"""Bland and Altman's limits of agreement, for single pairs and for replicates."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import chdtri, nctdtrit, ndtri, stdtrit

from bayes_methcomp.arguments import Numbers, Probability, checked
from bayes_methcomp.arrays import Floats, Ints, as_levels
from bayes_methcomp.classical.trend import MIN_FOR_REGRESSION, Trend
from bayes_methcomp.display import Displayed, left_out_notes, number, percent
from bayes_methcomp.exceptions import DataError
from bayes_methcomp.intervals.bands import interval_table
from bayes_methcomp.intervals.wald import N_DRAWS
from bayes_methcomp.robust.gross_errors import GrossErrors, described
from bayes_methcomp.robust.tails import are_heavy, centile, effective_size
from bayes_methcomp.study.study import Study

# A line that passes through every point leaves this share of the differences' SD. Set by judgement.
LEAST_SHARE = 1e-6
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


@dataclass(frozen=True)
class Singles:
    """Differences between single readings, and their subjects."""

    difference: Floats
    subject: Ints

    def heavy_tailed(self, mean: float) -> bool:
        """Whether their tails are plainly heavier than normal."""
        sizes = np.abs(self.difference - mean)
        return are_heavy(sizes, effective_size(sizes, self.subject))

    def centile(self, values: Floats, share: float, prob: float) -> Floats:
        """A centile of a quantity that each has, with its confidence limits."""
        size = effective_size(1.0 * (values > np.quantile(values, min(share, 0.9))), self.subject)
        return centile(values, share, size, np.array([1 - prob, 1 + prob]) / 2)


@dataclass(frozen=True, eq=False, repr=False)
class BlandAltman(Displayed):
    """The result of `bland_altman`. Differences are new less reference.

    Attributes
    ----------
    study : Study
        The data, with any gross errors.
    points : pandas.DataFrame
        ``subject``, ``average`` and ``difference`` of each plotted point, on the chosen scale.
    pairing : str
        ``"single"``, ``"constant"`` or ``"varying"``.
    scale, interval, coverage
        As they were used. `interval` is ``"robust"`` if the tails were heavy.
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
    singles: Singles
    gross: GrossErrors

    def outliers(self) -> pd.DataFrame:
        """Return the gross errors, as `Fit.outliers` does."""
        return self.gross.table(self.study)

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
        centred, dfs, correlation = self.singles.difference - parts.mean, parts.dfs, 0.0
        if self.interval == "robust":
            # A variance's own variance goes as the kurtosis less one, which is 2 for normal values, and
            # skew ties it to the mean.
            skew, kurtosis = (
                np.mean(centred**power) / np.mean(centred**2) ** (power / 2) for power in (3, 4)
            )
            dfs, correlation = dfs * min(2 / (kurtosis - 1), 1), skew / np.sqrt(kurtosis - 1)
        # MOVER: each part's own chi-square interval gives its variance near each limit (Zou 2013).
        reach = [
            np.linalg.norm(parts.variances * (dfs / chdtri(dfs, above) - 1)) for above in (1 - tail, tail)
        ]
        sd_limits = np.sqrt(variance + sides * reach)
        multiplier = (
            ndtri(tail) if self.interval == "approximate" and self.pairing != "single" else stdtrit(df, tail)
        )
        half_width, half_limits = z * sd, z * sd_limits
        if self.interval == "robust" and np.mean(np.abs(centred) <= half_width) < self.coverage:
            observed = self.singles.centile(np.abs(centred), self.coverage, prob)
            if observed[0] > half_width:
                half_width = observed[0]
                half_limits = np.array([min(observed[1], half_limits[0]), max(observed[2], half_limits[1])])
        if self.interval == "exact":
            outward = mean_error * nctdtrit(df, z * np.sqrt(df + 1), np.array([1 - tail, tail]))
        elif self.interval != "approximate":
            of_mean, of_width = ndtri(tail) * mean_error, np.abs(half_limits - half_width)
            shared = 2 * correlation * of_mean * of_width * sides[:, None]
            outward = half_width + sides * np.sqrt(of_mean**2 + of_width**2 + shared)
        else:
            sd_variance = np.sum(parts.variances**2 / parts.dfs) / (2 * variance) if variance else 0
            outward = z * sd + sides * multiplier * np.sqrt(variance / (df + 1) + z**2 * sd_variance)
        below, above = np.broadcast_to(outward, (2, 2))
        rows = {
            "mean_difference": [parts.mean, *(parts.mean + sides * multiplier * mean_error)],
            "lower_limit": [parts.mean - half_width, *(parts.mean - below[::-1])],
            "upper_limit": [parts.mean + half_width, *(parts.mean + above)],
            "sd_difference": [sd, *sd_limits],
        }
        return pd.DataFrame(
            self._shown(np.array(list(rows.values()))), list(rows), ["estimate", "lower", "upper"]
        )

    @checked
    def percentile_limits(self, prob: Probability = 0.95) -> pd.DataFrame:
        """Return the median difference and the centiles that enclose the coverage, whatever the distribution.

        Parameters
        ----------
        prob : float
            Probability of each confidence interval, which allows for a subject's several differences.

        Returns
        -------
        pandas.DataFrame
            Rows ``median_difference``, ``lower_limit`` and ``upper_limit``.

        Raises
        ------
        DataError
            If there are too few subjects to show centiles so far out: 39 for 95% limits.
        """
        singles, share = self.singles, (1 + self.coverage) / 2
        if (size := np.unique(singles.subject).size) < (needed := int(np.ceil(share / (1 - share) - 1e-9))):
            raise DataError(
                f"{percent(self.coverage)} percentile limits need {needed:,} subjects, not {size:,}. "
                "Use summary(), or a lower coverage=."
            )
        rows = {
            "median_difference": singles.centile(singles.difference, 0.5, prob),
            "lower_limit": -singles.centile(-singles.difference, share, prob)[[0, 2, 1]],
            "upper_limit": singles.centile(singles.difference, share, prob),
        }
        # A centile of rounded differences is known only to within half a step.
        rows = {name: row + self._step * np.array([0, -0.5, 0.5]) for name, row in rows.items()}
        if rows["lower_limit"][0] == rows["upper_limit"][0]:
            # Nearly all are tied, and so lie within half a step of their common value.
            half = self._step / 2 or np.sqrt(self.components.variances.sum())
            rows["lower_limit"], rows["upper_limit"] = rows["lower_limit"] - half, rows["upper_limit"] + half
        return pd.DataFrame(
            self._shown(np.array(list(rows.values()))), list(rows), ["estimate", "lower", "upper"]
        )

    @cached_property
    def _trend(self) -> Trend:
        subject, average, difference = (
            self.points[name].to_numpy() for name in ("subject", "average", "difference")
        )
        difference = np.log(difference) if self.scale == "ratio" else difference
        least = max(self._step / 12**0.5, LEAST_SHARE * np.sqrt(self.components.variances.sum()))
        return Trend(average, difference, pd.factorize(subject)[0], self._within, least)

    @property
    def _within(self) -> float:
        """Points that are means scatter less than single readings do, by this variance."""
        return self.components.variances[1:].sum() if self.pairing == "constant" else 0.0

    @cached_property
    def _step(self) -> float:
        return self.study.difference_step * (self.scale == "difference")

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
        trend = self._trend
        rows = [
            *trend.line.intervals(prob),
            *trend.sd_line.intervals(prob),
            [trend.residual_sd, np.nan, np.nan],
        ]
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
        kept = self.gross.kept(self.study)
        if self.pairing == "constant":
            reference, new = (
                m.within_variance * np.mean(1 / m.count[kept.seen_by_both]) for m in kept.methods.values()
            )
        else:  # A true value that varies adds the same to both, and cancels.
            reference, new = (method.within_variance for method in kept.pairs)
        return float((new - reference) / (2 * self.points["average"].var()))

    @checked
    def limits(
        self,
        at: Numbers = None,
        *,
        uniform_sd: bool = False,
        as_published: bool = False,
        prob: Probability = 0.95,
        simultaneous: bool = False,
    ) -> pd.DataFrame:
        """Return regression-based limits, for differences that change with the level.

        The SD follows a flexible curve, the line is weighted by it, and heavy tails widen the limits.

        Parameters
        ----------
        at : array_like, optional
            Averages of the two methods. By default, 51 across their range.
        uniform_sd : bool
            Let only the mean difference change.
        as_published : bool
            Use the two unweighted lines of `regression`, as Bland and Altman (1999) do.
        prob, simultaneous
            Of the confidence bands.

        Returns
        -------
        pandas.DataFrame
            Indexed by ``"mean_difference"``, ``"lower_limit"`` or ``"upper_limit"``, then by average.
        """
        trend, average = self._trend, self.points["average"]
        levels = as_levels(at, average.min(), average.max())
        terms, rng = np.array([np.ones(levels.size), levels]), np.random.default_rng(0)
        z, index = ndtri((1 + self.coverage) / 2), pd.Index(levels, name="average")
        line = trend.line if uniform_sd or as_published else trend.weighted[0]
        mean = line.with_draws(N_DRAWS, rng) @ terms
        if uniform_sd:
            within, df = self._within, self.components.dfs[0] - 1
            reach = (
                z
                * np.sqrt(within + trend.residual_sd**2 * np.r_[1, df / rng.chisquare(df, N_DRAWS)])[:, None]
            )
        elif as_published:
            reach = z * np.maximum(trend.sd_line.with_draws(N_DRAWS, rng) @ terms, 0)
            if not reach[0].all():
                raise DataError(
                    f"The line of the SD falls to zero at {number(levels[reach[0].argmin()], 3)}, "
                    "where its limits would have no width. Leave out as_published=."
                )
        else:
            reach = trend.reach(levels, self.coverage, rng)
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
        notes = described(self.outliers()) + left_out_notes({"readings without a partner": self.left_out})
        if self.interval == "robust":
            notes.append(
                "The differences have heavier tails than normal. The intervals allow for that, and the "
                f"limits are wider than {ndtri((1 + self.coverage) / 2):.2f} SDs if those would hold too few."
            )
        if (
            np.isfinite(expected := self.slope_from_precision)
            and self.components.dfs[0] + 1 >= MIN_FOR_REGRESSION
        ):
            notes.append(
                f"The differences have a slope of {number(self._trend.line.estimate[1], 2)} "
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
