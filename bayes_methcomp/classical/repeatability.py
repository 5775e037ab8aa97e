"""Repeatability limits: the smallest change that measurement error does not explain."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import fdtrc, ndtri

from bayes_methcomp.arguments import Numbers, Probability, checked
from bayes_methcomp.arrays import Floats, as_levels, as_numbers, divide
from bayes_methcomp.display import Displayed, left_out_notes, number, percent
from bayes_methcomp.exceptions import DataError
from bayes_methcomp.intervals.bands import interval_table
from bayes_methcomp.intervals.wald import (
    HALF_NORMAL,
    N_DRAWS,
    least_squares,
    robust_least_squares,
    solve_scaled,
)
from bayes_methcomp.model.parts.base import UNPLACED
from bayes_methcomp.model.parts.sd import FractionalSd, SdForm
from bayes_methcomp.robust.gross_errors import GrossErrors, described, outlier_table

# The forms that need no root, logarithm or ratio of the level.
ANY_SIGN = ("constant", "linear")
GROSS = "pairs with a gross error"
# A shift between test and retest is reported if it is clear at this level. It is that of a fit's checks.
SHIFT_PROB = 0.99
# Coefficient, its interval, and the zero-baseline threshold with its interval.
SEVRUKOV = {
    "agatston": ((4.930, 4.77, 5.08), (11.6, 9.1, 14.7)),
    "volume": ((3.445, 3.33, 3.56), (9.5, 8.4, 14.0)),
}


@dataclass(frozen=True, eq=False, repr=False)
class Repeatability(Displayed):
    """The result of `fit_repeatability`, or limits built from a published coefficient.

    Attributes
    ----------
    form : SdForm
        ``form.name`` says how the error grows with the level.
    pairs : pandas.DataFrame or None
        ``first``, ``second``, ``average`` and ``difference`` of each pair.
    forms : pandas.DataFrame or None
        How well each form fits: its ``residual_variance`` and its ``aic``.
    zero_threshold : pandas.DataFrame or None
        A centile of the other reading in pairs with one zero, with its binomial interval. Unless
        `as_published`, no smaller change counts from any baseline.
    as_published : bool
        Whether limits take the baseline for the true value, as the paper does.
    non_negative : bool
        Whether lower limits stop at zero.
    coverage : float
        The share of unchanged subjects that the limits hold.
    left_out : dict
        Counts of what was left out, by reason.
    """

    form: SdForm
    estimate: Floats
    draws: Floats
    coverage: float = 0.95
    as_published: bool = False
    non_negative: bool = True
    units: str = ""
    interval_kind: str = "confidence"
    allowance: float = 1.0
    pairs: pd.DataFrame | None = None
    forms: pd.DataFrame | None = None
    zero_threshold: pd.DataFrame | None = None
    left_out: dict[str, int] = field(default_factory=dict)
    # What heavy tails multiply the coefficient by: the estimate, then draws. It is never below `least`.
    tails: Floats = field(default_factory=lambda: np.ones(N_DRAWS + 1))
    least: float = 0.0
    gross: pd.DataFrame = field(default_factory=lambda: outlier_table(GrossErrors()))

    def outliers(self) -> pd.DataFrame:
        """Return the gross errors, as `Fit.outliers` does."""
        return self.gross

    @classmethod
    @checked
    def from_coefficient(
        cls,
        coefficient: float,
        *,
        form: Literal["sqrt", "proportional", "constant"] = "sqrt",
        interval: tuple[float, float] | None = None,
        zero_threshold: float | tuple[float, float, float] | None = None,
        as_published: bool = False,
        non_negative: bool = True,
        units: str = "",
    ) -> Repeatability:
        """Build 95% limits from a published repeatability coefficient.

        Parameters
        ----------
        coefficient : float
            The multiple of the level's square root, of the level, or of one.
        form : {"sqrt", "proportional", "constant"}
            Which of those.
        interval : (float, float), optional
            The coefficient's 95% interval. Without it, intervals are NaN.
        zero_threshold : float or (float, float, float), optional
            The threshold for a zero baseline, alone or followed by its interval.
        as_published, non_negative, units
            As in `fit_repeatability`.

        Returns
        -------
        Repeatability
        """
        lower, upper = interval or (np.nan, np.nan)
        if not 0 < coefficient < np.inf or (interval and not 0 < lower <= coefficient <= upper):
            raise DataError(
                "The coefficient must be positive and inside its interval; got "
                f"{coefficient!r} and {interval!r}."
            )
        scores = ndtri((np.arange(N_DRAWS) + 0.5) / N_DRAWS) / ndtri(0.975)
        draws = coefficient + scores * np.where(scores < 0, coefficient - lower, upper - coefficient)
        factor, threshold = ndtri(0.975) * HALF_NORMAL, None
        if zero_threshold is not None:
            threshold = threshold_table(
                *np.r_[as_numbers(zero_threshold, "zero_threshold"), np.nan, np.nan][:3]
            )
        return cls(
            SdForm.kinds[form](UNPLACED),
            np.array([coefficient / factor]),
            draws[:, None] / factor,
            0.95,
            as_published,
            non_negative,
            units,
            zero_threshold=threshold,
            least=0.0 if as_published or threshold is None else threshold["estimate"].item(),
        )

    @classmethod
    @checked
    def sevrukov_2005(
        cls, score: Literal["agatston", "volume"] = "agatston", *, as_published: bool = True
    ) -> Repeatability:
        """Return the paper's limits for coronary calcium, which hold for its scanner and protocol.

        Parameters
        ----------
        score : {"agatston", "volume"}
            Which of its two equations.
        as_published : bool
            Whether to take the baseline for the true value, as its worked cases do.

        Returns
        -------
        Repeatability

        Examples
        --------
        >>> import bayes_methcomp as bmc
        >>> bmc.Repeatability.sevrukov_2005().assess([10, 100], [30, 120])["verdict"].tolist()
        ['increase', 'within error']
        """
        (coefficient, lower, upper), threshold = SEVRUKOV[score]
        units = "Agatston units" if score == "agatston" else "mm³"
        return cls.from_coefficient(
            coefficient,
            interval=(lower, upper),
            zero_threshold=threshold,
            as_published=as_published,
            units=units,
        )

    @property
    def _factors(self) -> Floats:
        """The coefficient over the mean absolute difference: the estimate, then draws."""
        return ndtri((1 + self.coverage) / 2) * HALF_NORMAL * self.tails

    def _curve(self, level: Floats, allowance: float = 1.0) -> Floats:
        return np.maximum(
            allowance * self._factors[0] * self.form.regressors(level) @ self.estimate, self.least
        )

    def _allowed(self, level: Floats) -> Floats:
        return self._curve(level, self.allowance)

    def _levels(self, at: ArrayLike | None) -> Floats:
        if at is None and self.pairs is None:
            raise DataError("Limits built from a coefficient have no observed range. Give at=.")
        observed = [np.nan] if self.pairs is None else self.pairs["average"]
        levels = as_levels(at, np.min(observed), np.max(observed))
        require_domain(self.form.name, levels, "at")
        return levels

    @checked
    def summary(self, prob: Probability = 0.95) -> pd.DataFrame:
        """Return the regression of the absolute difference on the mean, and the coefficient's equation.

        Parameters
        ----------
        prob : float
            Probability of each interval.

        Returns
        -------
        pandas.DataFrame
            A row per term of the regression, then that term in the repeatability coefficient.
        """
        labels = _labels(self.form)
        scaled = ["coefficient"] if len(labels) == 1 else [f"coefficient {label}" for label in labels]
        values = np.vstack([self.estimate, self.draws])
        values = np.hstack([values, self._factors[:, None] * values])
        return interval_table(values[1:], labels + scaled, prob, estimate=values[0])

    @checked
    def coefficient(
        self, at: Numbers = None, *, prob: Probability = 0.95, simultaneous: bool = False
    ) -> pd.DataFrame:
        """Return the repeatability coefficient, which the difference between two readings seldom exceeds.

        For normal errors and 95% limits, it is 1.96 SDs of that difference.

        Parameters
        ----------
        at : array_like, optional
            Levels. By default, 51 across the observed range.
        prob, simultaneous
            Of the band.

        Returns
        -------
        pandas.DataFrame
        """
        levels = self._levels(at)
        # The floor is no surer than the curve's highest point.
        terms = self.form.regressors(
            levels if self.pairs is None else np.r_[levels, self.pairs["average"].max()]
        )
        curves = self._factors[:, None] * np.vstack([self.estimate, self.draws]) @ terms.T
        least = self.least * np.maximum(divide(curves[1:, -1:], curves[0, -1], 1.0), 0)
        draws, estimate = np.maximum(curves[1:, : levels.size], least), self._curve(levels)
        return interval_table(
            draws, pd.Index(levels, name="level"), prob, estimate=estimate, simultaneous=simultaneous
        )

    def _limits(self, baseline: Floats) -> tuple[Floats, Floats]:
        from scipy.optimize.elementwise import bracket_root, find_root

        def limit(side: int) -> Floats:
            """Solve ``change = coefficient(mean of the pair)``; infinite if no change is ever too large."""
            if self.as_published:
                return baseline + side * self._allowed(baseline)

            def excess(change: Floats, start: Floats) -> Floats:
                return change - self._allowed((start + side * change / 2).ravel()).reshape(change.shape)

            # No change at all is a root too where the coefficient is zero, so the search starts just above.
            least = 1e-9 * np.abs(self.estimate).max()
            first = np.maximum(self._allowed(baseline), 2 * least)
            bracket = bracket_root(excess, least, first, xmin=least, args=(baseline,), maxiter=60)
            change = np.where(bracket.success, find_root(excess, bracket.bracket, args=(baseline,)).x, np.inf)
            return baseline + side * np.where(excess(least + 0 * baseline, baseline) > 0, 0, change)

        lower, upper = limit(-1), limit(1)
        if self.as_published and self.zero_threshold is not None:
            upper = np.where(baseline == 0, self.zero_threshold["estimate"].iloc[0], upper)
        return (np.maximum(lower, 0) if self.non_negative else lower), upper

    @checked
    def table(self, at: Numbers = None, *, prob: Probability = 0.95) -> pd.DataFrame:
        """Return the look-up table: for each baseline, the coefficient and the limits for a follow-up.

        Parameters
        ----------
        at : array_like, optional
            Baselines. By default, round numbers across the observed range.
        prob : float
            Probability of the coefficient's interval.

        Returns
        -------
        pandas.DataFrame
            The coefficient with its interval, then ``lower_limit`` and ``upper_limit``.
        """
        if at is None:
            observed = self._levels(None) if self.pairs is None else self.pairs["average"].unique()
            digits = 2 + int(np.log10(max(np.abs(observed).max() / np.ptp(observed), 1)))
            at = np.unique(
                [float(f"{level:.{digits}g}") for level in np.quantile(observed, np.linspace(0, 1, 11))]
            )
        table = self.coefficient(at, prob=prob).rename_axis("baseline")
        table["lower_limit"], table["upper_limit"] = self._limits(table.index.to_numpy())
        return table

    @checked
    def assess(self, baseline: Numbers, follow_up: Numbers) -> pd.DataFrame:
        """Say whether each subject has changed by more than measurement error.

        Parameters
        ----------
        baseline, follow_up : array_like
            One reading of each per subject.

        Returns
        -------
        pandas.DataFrame
            The readings, the ``change``, the limits, and a ``verdict`` of ``"increase"``,
            ``"decrease"`` or ``"within error"``. It is ``"no limit"`` for a rise from zero, if a published
            coefficient allows no error there and has no zero threshold.
        """
        before, after = as_numbers(baseline, "baseline"), as_numbers(follow_up, "follow_up")
        require_equal_lengths(before, after, "baseline and follow_up")
        for name, values in (("baseline", before), ("follow_up", after)):
            require_domain(self.form.name, values, name)
            if self.non_negative and values.min() < 0:
                raise DataError(
                    f"{name} has {values.min():g}, but these limits are for a quantity that cannot be "
                    "negative. Fit with non_negative=False."
                )
        lower, upper = self._limits(before)
        verdict = np.select(
            [(upper == 0) & (after > 0), after > upper, after < lower],
            ["no limit", "increase", "decrease"],
            "within error",
        )
        columns = {
            "baseline": before,
            "follow_up": after,
            "change": after - before,
            "lower_limit": lower,
            "upper_limit": upper,
        }
        return pd.DataFrame(columns | {"verdict": verdict})

    def _require_pairs(self) -> pd.DataFrame:
        if self.pairs is None:
            raise DataError("Limits built from a coefficient have no pairs. Use fit_repeatability.")
        return self.pairs

    @checked
    def share_inside(self, prob: Probability = 0.95) -> pd.DataFrame:
        """Return the share of pairs whose difference is within the coefficient at their mean.

        Parameters
        ----------
        prob : float
            Probability of the exact binomial interval.

        Returns
        -------
        pandas.DataFrame
            For ``all`` pairs and for those ``without_zeros``, with the number of ``pairs``. A pair
            with a gross error counts as outside.
        """
        from scipy.stats import binomtest

        pairs = self._require_pairs()
        inside = pairs["difference"].abs() <= self._curve(pairs["average"].to_numpy()) * (1 + 1e-9)
        rows = {}
        for name, kept in (
            ("all", inside),
            ("without_zeros", inside[(pairs["first"] != 0) & (pairs["second"] != 0)]),
        ):
            if kept.size:
                held, size = int(kept.sum()), kept.size + self.left_out.get(GROSS, 0)
                rows[name] = [held / size, *binomtest(held, size).proportion_ci(prob), size]
        return pd.DataFrame.from_dict(rows, orient="index", columns=["estimate", "lower", "upper", "pairs"])

    @checked
    def shift(self, prob: Probability = 0.95) -> pd.DataFrame:
        """Return the systematic shift from test to retest, which the limits take to be zero.

        Parameters
        ----------
        prob : float
            Probability of the confidence interval.

        Returns
        -------
        pandas.DataFrame
            One row, ``shift``: the second reading less the first, for a pair at the median level. It is
            taken to grow as the error does.
        """
        pairs = self._require_pairs()
        pairs = pairs[(pairs["first"] != 0) | (pairs["second"] != 0)]
        scale = self._curve(pairs["average"].to_numpy())
        relative = divide(pairs["difference"].to_numpy(), scale) * np.median(scale)
        row = least_squares(np.ones((scale.size, 1)), relative).intervals(prob)
        return pd.DataFrame(row, ["shift"], ["estimate", "lower", "upper"])

    @checked
    def group_test(self, groups: Numbers) -> pd.Series:
        """Test whether repeatability differs between groups, such as the sexes.

        Parameters
        ----------
        groups : array_like
            A label for each pair as it was given, or for each subject of the study.

        Returns
        -------
        pandas.Series
            The F ``statistic``, ``df_groups``, ``df_residual`` and ``p_value``.
        """
        pairs, labels = self._require_pairs(), np.atleast_1d(np.asarray(groups, dtype=object))
        if labels.shape != (pairs.attrs["given"],):
            raise DataError(
                f"There are {labels.size} group labels for {pairs.attrs['given']} pairs. Give one for each."
            )
        codes = pd.factorize(labels[pairs.index])[0]
        terms, spread = (
            self.form.regressors(pairs["average"].to_numpy()),
            pairs["difference"].abs().to_numpy(),
        )
        fitted = terms @ self.estimate
        used = (
            np.full(codes.size, True)
            if self.as_published
            else (fitted > 0) & ((pairs["first"] != 0) | (pairs["second"] != 0)).to_numpy()
        )
        sizes = np.bincount(codes[used] + 1)
        if (codes < 0).any() or sizes.size < 3 or sizes[1:].min() < 3:
            raise DataError(
                "group_test needs a label for every pair, and two or more groups with "
                "three or more non-zero pairs each."
            )
        dummies = (codes[used, None] == np.arange(1, sizes.size - 1)).astype(float)
        if self.as_published:
            wald = least_squares(np.hstack([terms, dummies]), spread)
        else:  # Each group's differences as a multiple of what the common curve expects.
            wald = robust_least_squares(
                np.column_stack([np.ones(len(dummies)), dummies]), divide(spread, fitted)[used]
            )
        tested = slice(-dummies.shape[1], None)
        statistic = (
            wald.estimate[tested]
            @ solve_scaled(wald.covariance[tested, tested], wald.estimate[tested])
            / dummies.shape[1]
        )
        p_value = fdtrc(dummies.shape[1], wald.df, statistic)
        return pd.Series(
            {
                "statistic": statistic,
                "df_groups": dummies.shape[1],
                "df_residual": wald.df,
                "p_value": p_value,
            }
        )

    def notes(self) -> list[str]:
        """Return any gross errors or shift, how the limits are applied, and what was left out."""
        notes = described(self.gross)
        shift, lower, upper = (0, 0, 0) if self.pairs is None else self.shift(SHIFT_PROB).iloc[0]
        if lower * upper > 0:
            notes.append(
                f"The second reading is systematically {'higher' if shift > 0 else 'lower'} than the first, "
                f"by {number(abs(shift), 2)} at the median level. The limits count that as error, which "
                "widens them. Check that the two readings were made alike."
            )
        if self.tails[0] > 1:
            notes.append(
                f"Heavy tails make the coefficient {self.tails[0] - 1:.0%} wider than normal errors would."
            )
        level = "the baseline" if self.as_published else "the mean of baseline and follow-up"
        notes.append(f"A change is judged against the coefficient at {level}.")
        if self.zero_threshold is not None:
            threshold = number(self._limits(np.zeros(1))[1].item(), 3)
            notes.append(f"From a baseline of zero, a follow-up above {threshold} is an increase.")
        return notes + left_out_notes(self.left_out)

    def _parts(self, prob: float = 0.95) -> list[str | pd.DataFrame]:
        source = "a published coefficient" if self.pairs is None else f"{len(self.pairs):,} pairs"
        title = (
            f"{percent(self.coverage)} repeatability from {source}, form {self.form.name!r}, with "
            f"{percent(prob)} {self.interval_kind} intervals"
        )
        return [title, self.summary(prob), *self.notes()]


def _labels(form: SdForm) -> list[str]:
    """A name for each regressor's coefficient."""
    if not isinstance(form, FractionalSd):
        return ["intercept"] * form.has_intercept + ["slope"] * len(form.slopes)
    first, second = (f"level^{power:g}" if power else "ln(level)" for power in form.powers)
    return ["intercept", first, f"{second} * ln(level)" if first == second else second]


def require_domain(form: str, values: Floats, what: str, rows: pd.Index | None = None) -> None:
    """Refuse negative values where the form cannot take them."""
    if form not in ANY_SIGN and (negative := np.flatnonzero(values < 0)).size:
        place = f"at position {negative[0]}" if rows is None else f"in row {rows[negative[0]]}"
        raise DataError(
            f"form={form!r} cannot take negative values, but {what} has {values[negative[0]]:g} "
            f"{place}. Use form='linear' or 'constant'."
        )


def threshold_table(estimate: float, lower: float, upper: float) -> pd.DataFrame:
    """The zero-baseline threshold in the package's table shape."""
    return pd.DataFrame({"estimate": estimate, "lower": lower, "upper": upper}, index=["zero_threshold"])


def require_equal_lengths(first: Floats, second: Floats, names: str) -> None:
    """Refuse two series that cannot be pairs."""
    if first.size != second.size:
        raise DataError(
            f"{names} have unequal lengths, {first.size} and {second.size}. Give one of each per subject."
        )
