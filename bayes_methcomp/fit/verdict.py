"""Whether a method meets the user's limits."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from bayes_methcomp.arrays import Floats
from bayes_methcomp.display import Displayed, number, percent
from bayes_methcomp.exceptions import DataError
from bayes_methcomp.fit.curves import Curves, curve_table, levels_of, require_comparable, share_within
from bayes_methcomp.study.tolerance import Tolerance

if TYPE_CHECKING:
    from bayes_methcomp.fit.fit import Fit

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


def judge(
    fit: Fit, tolerance: Tolerance, at: Any, required: float, on: str, method: str, against: str, prob: float
) -> Verdict:
    """See `Fit.verdict`."""
    require_comparable(fit, method)
    if prob <= 0.5:
        raise DataError(f"A verdict needs prob above 0.5, such as 0.95; got {prob!r}.")
    model, reference = fit.model, fit.study.reference
    agreement = share_within(fit, tolerance, method, against)

    def quantity(curves: Curves) -> Floats:
        return curves.bias(method) if on == "bias" else agreement(curves)

    def judged(levels: Floats) -> pd.DataFrame:
        drawn = quantity(Curves.of(fit, levels))
        probability = np.mean(
            np.abs(drawn) <= tolerance.at(levels) if on == "bias" else drawn >= required, axis=0
        )
        return curve_table(fit, quantity, levels, prob, drawn=drawn).assign(
            probability=probability,
            verdict=np.array(VERDICTS)[1 + (probability >= prob).astype(int) - (probability <= 1 - prob)],
            extrapolated=model.span.excludes(levels),
        )

    low, high = model.trait.warp(np.array([model.span.low, model.span.high]))
    even = model.trait.warp.inverse(np.linspace(low, high, 101))
    decisions = levels_of(fit, fit.decision_levels if at is None else at)
    curve = judged(np.unique(np.clip(np.r_[even, decisions[:100]], model.span.low, model.span.high)))
    edges = np.flatnonzero(np.diff(np.r_[False, curve["verdict"] == VERDICTS[2], False])).reshape(-1, 2)
    name = f"{'recalibrated ' if method == 'recalibrated' else ''}{fit.study.new.name}"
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
        interval_kind=fit.interval_kind,
    )
