"""Agreement against the true value, and the verdict."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from bayes_methcomp.arguments import Numbers, Probability, checked
from bayes_methcomp.arrays import Floats
from bayes_methcomp.display import Displayed, number, percent
from bayes_methcomp.exceptions import DataError
from bayes_methcomp.fit.curves import Against, Compared, Curves, Method
from bayes_methcomp.fit.estimates import Estimates
from bayes_methcomp.fit.tolerance import Tolerance
from bayes_methcomp.intervals.bands import interval_table

type Judged = Literal["agreement", "bias"]

VERDICTS = ("not acceptable", "inconclusive", "acceptable")


@dataclass(frozen=True, eq=False, repr=False)
class Verdict(Displayed):
    """Whether a method meets the user's limits.

    Attributes
    ----------
    table : pandas.DataFrame
        At each decision level: the judged quantity with its interval, the ``probability`` that it
        meets the limits, the ``verdict``, and whether the level is ``extrapolated``.
    curve : pandas.DataFrame
        The same across the observed range.
    acceptable_ranges : list of (float, float)
        The stretches of that range in which each level, judged by itself, is acceptable.
    criterion : str
        The limits, in words.
    prob : float
        The probability that a clear verdict needs.
    axis_label, interval_kind : str
        For plots and text.
    """

    table: pd.DataFrame
    curve: pd.DataFrame
    acceptable_ranges: list[tuple[float, float]]
    criterion: str
    prob: float
    axis_label: str
    interval_kind: str

    def conclusion(self) -> str:
        """Return the acceptable range as a sentence."""
        stretches = " and ".join(
            f"from {number(low, 3)} to {number(high, 3)}" for low, high in self.acceptable_ranges
        )
        if stretches:
            return f"The method is acceptable at true values {stretches}."
        if (self.curve["verdict"] == VERDICTS[0]).all():
            return "The method is not acceptable anywhere in the observed range."
        return "The method is not shown to be acceptable anywhere in the observed range."

    def _parts(self) -> list[str | pd.DataFrame]:
        basis = "posterior probability" if self.interval_kind == "credible" else "one-sided confidence"
        return [
            f"Limits: {self.criterion}. A clear verdict needs {percent(self.prob)} {basis}.",
            self.table,
            self.conclusion(),
        ]


class Agreement(Estimates):
    """The methods of a Fit that compare the new method's readings with the reference's."""

    def _require_comparable(self, method: str) -> None:
        self._require_method(method)
        if method == "new":
            self.study.require_same_units("Use method='recalibrated'.")

    @checked
    def limits_of_agreement(
        self,
        method: Compared = "new",
        at: Numbers = None,
        *,
        coverage: Probability = 0.95,
        prob: Probability = 0.95,
        simultaneous: bool = False,
    ) -> pd.DataFrame:
        """Return the limits, ``bias(x) ± 1.96 sd_d(x)``, of a new-minus-reference difference.

        Parameters
        ----------
        method : {"new", "recalibrated"}
            After recalibration the bands still carry the uncertainty of the calibration.
        at, prob, simultaneous
            As in `bias`. Each limit has its own band.
        coverage : float
            The share of differences between the limits.

        Returns
        -------
        pandas.DataFrame
            Indexed by ``"lower_limit"`` or ``"upper_limit"``, then by true value.
        """
        self._require_comparable(method)

        def limit(side: int) -> pd.DataFrame:
            return self._table(lambda curves: curves.limit(method, side, coverage), at, prob, simultaneous)

        return pd.concat({"lower_limit": limit(-1), "upper_limit": limit(1)}, names=["limit"])

    @checked
    def percentage_agreement(
        self,
        method: Compared = "new",
        at: Numbers = None,
        *,
        coverage: Probability = 0.95,
        prob: Probability = 0.95,
        simultaneous: bool = False,
    ) -> pd.DataFrame:
        """Return Taffé's index, ``100 * (1 - (1.96 sd_d + |bias|) / |x|)``.

        Parameters
        ----------
        method, at, coverage, prob, simultaneous
            As in `limits_of_agreement`.

        Returns
        -------
        pandas.DataFrame
            In percent. NaN where the true value is within one reference SD of zero.
        """
        self._require_comparable(method)
        return self._table(
            lambda curves: curves.percentage_agreement(method, coverage), at, prob, simultaneous
        )

    @checked
    def mse(
        self,
        method: Method = "new",
        at: Numbers = None,
        *,
        root: bool = False,
        prob: Probability = 0.95,
        simultaneous: bool = False,
    ) -> pd.DataFrame:
        """Return a method's mean squared error about the true value.

        Parameters
        ----------
        method : {"new", "recalibrated", "reference"}
            Whose error.
        at, prob, simultaneous
            As in `bias`.
        root : bool
            Return the square root, which is in the reference's units.

        Returns
        -------
        pandas.DataFrame
        """
        self._require_comparable(method)
        return self._table(lambda curves: curves.mse(method) ** (0.5 if root else 1), at, prob, simultaneous)

    @checked
    def precision_ratio(
        self,
        method: Compared = "recalibrated",
        at: Numbers = None,
        *,
        prob: Probability = 0.95,
        simultaneous: bool = False,
    ) -> pd.DataFrame:
        """Return the new method's total SD over the reference's. Below one, it is the more precise.

        Parameters
        ----------
        method : {"recalibrated", "new"}
            Only the recalibrated SD is on the reference's scale.
        at, prob, simultaneous
            As in `bias`.

        Returns
        -------
        pandas.DataFrame
            With a further column, ``probability_more_precise``.
        """
        self._require_comparable(method)

        def ratio(curves: Curves) -> Floats:
            return curves.sd(method) / curves.sd("reference")

        more_precise = np.mean(ratio(self._curves(self._levels(at))) < 1, axis=0)
        return self._table(ratio, at, prob, simultaneous).assign(probability_more_precise=more_precise)

    @checked
    def probability_of_agreement(
        self,
        tolerance: Tolerance,
        at: Numbers = None,
        *,
        method: Compared = "new",
        against: Against = "reference",
        prob: Probability = 0.95,
        simultaneous: bool = False,
    ) -> pd.DataFrame:
        """Return the chance that a new reading lies within the tolerance of a reference reading.

        Parameters
        ----------
        tolerance : Tolerance
            The acceptable difference.
        at, prob, simultaneous
            As in `bias`.
        method : {"new", "recalibrated"}
            Before or after recalibration.
        against : {"reference", "truth"}
            Compare with one reference reading, error and all, or with the true value.

        Returns
        -------
        pandas.DataFrame
        """
        self._require_comparable(method)
        return self._table(
            lambda curves: curves.probability_within(tolerance, method, against), at, prob, simultaneous
        )

    @checked
    def overall_agreement(
        self,
        tolerance: Tolerance,
        *,
        method: Compared = "new",
        against: Against = "reference",
        prob: Probability = 0.95,
    ) -> pd.DataFrame:
        """Return the probability of agreement for a subject drawn from the study's population.

        Parameters
        ----------
        tolerance, method, against, prob
            As in `probability_of_agreement`.

        Returns
        -------
        pandas.DataFrame
            One row, ``overall``.
        """
        self._require_comparable(method)
        levels = self.model.trait_quantiles(self.typical, np.linspace(-4, 4, 81))

        def overall(draws: dict | None) -> Floats:
            curves = self._curves(levels, draws)
            weight = np.exp(self.model.trait_log_density(curves.params, curves.basis)) * np.gradient(levels)
            return np.average(curves.probability_within(tolerance, method, against), axis=1, weights=weight)

        return interval_table(
            overall(None)[:, None], ["overall"], prob, estimate=overall(self.point) if self.point else None
        )

    @checked
    def verdict(
        self,
        tolerance: Tolerance,
        at: Numbers = None,
        *,
        required: Probability = 0.95,
        on: Judged = "agreement",
        method: Compared = "new",
        against: Against = "reference",
        prob: Probability = 0.95,
    ) -> Verdict:
        """Judge the new method against limits that were set beforehand.

        Parameters
        ----------
        tolerance : Tolerance
            The limits. There is no default.
        at : array_like, optional
            Decision levels. By default, the 10th, 50th and 90th centile of the true values.
        required : float
            The share of readings that must lie within the tolerance.
        on : {"agreement", "bias"}
            Judge single readings, or only whether the bias lies within the tolerance.
        method, against
            As in `probability_of_agreement`.
        prob : float
            The probability that "acceptable" or "not acceptable" needs.

        Returns
        -------
        Verdict
        """
        self._require_comparable(method)
        if prob <= 0.5:
            raise DataError(f"A verdict needs prob above 0.5, such as 0.95; got {prob!r}.")
        model, reference = self.model, self.study.reference

        def quantity(curves: Curves) -> Floats:
            return (
                curves.bias(method) if on == "bias" else curves.probability_within(tolerance, method, against)
            )

        def judged(levels: Floats) -> pd.DataFrame:
            drawn = quantity(self._curves(levels))
            probability = np.mean(
                np.abs(drawn) <= tolerance.at(levels) if on == "bias" else drawn >= required, axis=0
            )
            return self._table(quantity, levels, prob).assign(
                probability=probability,
                verdict=np.array(VERDICTS)[1 + (probability >= prob).astype(int) - (probability <= 1 - prob)],
                extrapolated=(levels < model.low) | (levels > model.high),
            )

        low, high = model.trait_warp(np.array([model.low, model.high]))
        even = model.trait_warp.inverse(np.linspace(low, high, 101))
        decisions = self._levels(self.decision_levels if at is None else at)
        curve = judged(np.unique(np.clip(np.r_[even, decisions[:100]], model.low, model.high)))
        edges = np.flatnonzero(np.diff(np.r_[False, curve["verdict"] == VERDICTS[2], False])).reshape(-1, 2)
        name = f"{'recalibrated ' if method == 'recalibrated' else ''}{self.study.new.name}"
        target = "the true value" if against == "truth" else f"a reading of {reference.name}"
        within = tolerance.describe(reference.units)
        return Verdict(
            table=judged(decisions),
            curve=curve,
            acceptable_ranges=[
                (float(curve.index[start]), float(curve.index[stop - 1])) for start, stop in edges
            ],
            criterion=f"the bias of {name} within {within}"
            if on == "bias"
            else f"{percent(required)} of readings of {name} within {within} of {target}",
            prob=prob,
            axis_label=reference.labelled("True value"),
            interval_kind=self.interval_kind,
        )
