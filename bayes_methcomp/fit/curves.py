"""Every curve of a fit, as a function of parameters and true values.

Parameters arrive as columns and levels as a row, so each result is draws by levels.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from scipy.special import gammaincinv

from bayes_methcomp.arrays import Floats, as_columns, as_levels, divide
from bayes_methcomp.display import number
from bayes_methcomp.exceptions import DataError
from bayes_methcomp.intervals.bands import interval_table
from bayes_methcomp.model.model import Model
from bayes_methcomp.model.parts.base import Values
from bayes_methcomp.model.parts.separate_errors import SeparateStudentErrors
from bayes_methcomp.study.tolerance import Tolerance

if TYPE_CHECKING:
    from bayes_methcomp.fit.fit import Fit

type Method = Literal["reference", "new", "recalibrated"]
type Compared = Literal["new", "recalibrated"]
type Component = Literal["total", "replicate", "subject"]
type Against = Literal["reference", "truth"]

# A limit's distance in SDs is slow to find and changes little with the level. For a whole curve it is found
# at so many levels in the observed range, and interpolated. Set so that the error is under 0.1%.
N_ANCHORS = 9


@dataclass(frozen=True)
class Curves:
    """The model's curves at some levels, under some parameters.

    Readings are recalibrated with the `applied` parameters, whose error is the bias that remains.
    """

    model: Model
    params: Values
    basis: Values
    applied: Values

    @classmethod
    def of(cls, fit: Fit, levels: Any, draws: Values | None = None) -> Curves:
        """A fit's curves, under its own draws or those given."""
        return cls(
            fit.model, as_columns(draws or fit.draws), fit.model.basis(np.atleast_1d(levels)), fit.typical
        )

    @property
    def x(self) -> Floats:
        """The true values."""
        return self.basis["x"]

    @property
    def slope(self) -> Floats:
        """New method's units per unit of the true value."""
        return self.model.bias.slope(self.params, self.x)

    def mean(self) -> Floats:
        """The new method's mean reading."""
        return self.model.bias(self.params, self.basis)

    def bias(self, method: str = "new") -> Floats:
        """Mean reading less the true value (Taffé 2018, equation 7)."""
        if method == "recalibrated":
            return (self.mean() - self.model.bias(self.applied, self.basis)) / self._applied_slope()
        bias = self.mean() - self.x
        return bias if method == "new" else 0 * bias

    def _applied_slope(self) -> Floats:
        return self.model.bias.slope(self.applied, self.x)

    def _reported_sd(self, method: str) -> Floats:
        return self.sd("new") / np.abs(self._applied_slope()) if method == "recalibrated" else self.sd(method)

    def sd(self, method: str, component: str = "total") -> Floats:
        """SD of a method's total error, of its replicates, or of its subject effect."""
        formulas: dict[str, Callable[..., Floats]] = {
            "total": self.model.total_sd,
            "replicate": self.model.replicate_sd,
            "subject": self.model.effect_sd,
        }
        sd = formulas[component]("new" if method == "recalibrated" else method, self.params, self.basis)
        return sd / np.abs(self.slope) if method == "recalibrated" else sd + 0 * self.slope

    def occasion_sd(self) -> Floats:
        """SD of the true value between occasions."""
        return self.model.sds["occasion"](self.params, self.basis) + 0 * self.x

    def difference_sd(self, method: str, against: str = "reference") -> Floats:
        """SD of one reading less one simultaneous reference reading, or less the true value."""
        sd = self._reported_sd(method)
        return sd if against == "truth" else np.sqrt(sd**2 + self.sd("reference") ** 2)

    def law(self, method: str, against: str = "reference", replicates: int = 1) -> Values:
        """The error law's parameters, for a difference or for the error of a mean of new readings."""
        model, law = self.model, dict(self.params)
        # Recalibrating by a negative slope turns any skew around.
        sign = np.sign(np.mean(self._applied_slope())) if method == "recalibrated" else 1.0
        if "skew" in law:
            law["skew"] = sign * law["skew"]
        if isinstance(model.errors, SeparateStudentErrors):
            of_reference, effect = np.zeros(1), np.ones(1)
            if against == "reference":
                variance = self.sd("reference") ** 2
                of_reference = variance / self.difference_sd(method) ** 2
                if model.movement.components:
                    # The reference's scale reaches only the part of a difference that its reading predicts.
                    law["reference_share"] = of_reference * variance / (variance + self.occasion_sd() ** 2)
            if model.has_effect:
                shared = self.sd("new", "subject") ** 2
                effect = shared / (shared + self.sd("new", "replicate") ** 2 / replicates)
            law.setdefault("reference_share", of_reference)
            law["effect_size"] = sign * np.sqrt(effect * (1 - of_reference))
        return law

    def limit(self, method: str, side: int, coverage: float) -> Floats:
        """A limit of agreement."""
        span = self.model.span
        outside = span.excludes(self.x)
        if isinstance(self.model.errors, SeparateStudentErrors) and self.x.size > 2 * N_ANCHORS:
            from scipy.interpolate import CubicSpline

            anchors = np.linspace(span.log_level(span.low), span.log_level(span.high), N_ANCHORS)
            few = replace(self, basis=self.model.basis(np.r_[span.from_log_level(anchors), self.x[outside]]))
            found = self.model.errors.limit(side, coverage, few.law(method))
            reach = CubicSpline(anchors, found[:, :N_ANCHORS], axis=1)(span.log_level(self.x))
            reach[:, outside] = found[:, N_ANCHORS:]
        else:
            reach = self.model.errors.limit(side, coverage, self.law(method))
        return self.bias(method) + reach * self.difference_sd(method)

    def percentage_agreement(self, method: str, coverage: float) -> Floats:
        """Taffé's index, as a percentage; NaN within one reference SD of zero."""
        reach = np.maximum(-self.limit(method, -1, coverage), self.limit(method, 1, coverage))
        clear = np.abs(self.x) > self.model.total_sd("reference", self.applied, self.basis)
        return 100 * (1 - divide(reach, np.abs(self.x) * clear, np.nan))

    def mse(self, method: str) -> Floats:
        """Mean squared error about the true value."""
        return self.bias(method) ** 2 + self._reported_sd(method) ** 2 * self.model.errors.variance(
            self.params
        )

    def probability_within(self, tolerance: Tolerance, method: str, against: str) -> Floats:
        """Chance that a difference lies within the tolerance, unless a reading is a gross error."""
        bias, sd = self.bias(method), self.difference_sd(method, against)
        step = self.model.difference_step * (method == "new" and against == "reference")
        allowed = tolerance.at(self.x, step)
        # Sheppard's correction: the difference before its own rounding varies less.
        sd = np.sqrt(np.maximum(sd**2 - step**2 / 12, sd**2 / 4))
        above, below = (divide(side * allowed - bias, sd, side * np.inf) for side in (1, -1))
        law = self.law(method, against)
        return self.model.errors.cdf(above, law) - self.model.errors.cdf(below, law)


def share_within(fit: Fit, tolerance: Tolerance, method: str, against: str) -> Callable[[Curves], Floats]:
    """The chance of agreement, with gross errors as often as the study had them.

    The reference's own do not count against the true value.
    """
    study, gross = fit.study, fit.gross
    rows = study.table.iloc[gross.dropped]
    of_new, error = rows["method"].to_numpy() == 1, rows["value"].to_numpy() - gross.expected[: len(rows)]
    counted = (of_new | (against == "reference")) & study.seen_by_both[rows["subject"]]
    # A gross error spoils its share of its subject's comparisons.
    share = 1 / np.where(
        of_new, *(study.methods[role].count[rows["subject"]] for role in ("new", "reference"))
    )
    share, n_events = share * counted / study.seen_by_both.sum(), rows["subject"][counted].nunique()

    def within(curves: Curves) -> Floats:
        sound = curves.probability_within(tolerance, method, against)
        if not n_events:
            return sound
        typical = Curves.of(fit, curves.x, fit.typical)
        scale = np.abs(typical.slope) if method == "recalibrated" else 1.0
        differences = typical.bias(method) + np.where(
            of_new[:, None], error[:, None] / scale, -error[:, None]
        )
        agreeing = share @ (np.abs(differences) <= tolerance.at(curves.x))
        # So few events leave their rate uncertain: it is gamma, as a Poisson count's is.
        ranks = np.random.default_rng(0).permutation(len(sound))[:, None] + 0.5
        factor = gammaincinv(n_events + 1 / 3, ranks / len(sound)) / n_events if len(sound) > 1 else 1.0
        return np.clip(sound + factor * (agreeing - share.sum() * sound), 0, 1)

    return within


def levels_of(fit: Fit, at: Any) -> Floats:
    """The levels asked for, or else some across the observed range."""
    return as_levels(at, fit.model.span.low, fit.model.span.high)


def curve_table(
    fit: Fit,
    curve: Callable[[Curves], Floats],
    at: Any,
    prob: float,
    simultaneous: bool = False,
    index: Any = None,
    drawn: Floats | None = None,
) -> pd.DataFrame:
    """A quantity with its intervals: a row for each level, or else for each name in `index`.

    `drawn` saves computing its draws again.
    """
    levels, point = levels_of(fit, at), fit.record.point
    return interval_table(
        curve(Curves.of(fit, levels)) if drawn is None else drawn,
        pd.Index(levels, name="true_value") if index is None else index,
        prob,
        estimate=curve(Curves.of(fit, levels, point))[0] if point else None,
        simultaneous=simultaneous,
    )


def require_method(fit: Fit, method: str) -> None:
    """Refuse to recalibrate by a slope that may be zero."""
    if method != "recalibrated":
        return
    # A fitted curve is least certain at its ends, where readings are judged one by one.
    inner = np.nanquantile(fit.levels, np.linspace(0.1, 0.9, 1 if fit.model.bias.straight else 9))
    slope = curve_table(fit, lambda curves: curves.slope, inner, 0.95)
    if not ((slope["lower"] > 0).all() or (slope["upper"] < 0).all()):
        worst = slope.iloc[int(np.argmin(slope["lower"] * slope["upper"]))]
        place = "" if fit.model.bias.straight else f" near {number(float(worst.name))}"
        raise DataError(
            f"The slope of {fit.study.new.name} on the true value cannot be told from zero{place} (95% "
            f"interval {number(worst['lower'])} to {number(worst['upper'])}), so its readings cannot be "
            "recalibrated. Study more subjects, over a range in which the method responds."
        )


def require_comparable(fit: Fit, method: str) -> None:
    """Also refuse to set readings beside the reference's in other units."""
    require_method(fit, method)
    if method == "new":
        fit.study.require_same_units("Use method='recalibrated'.")
