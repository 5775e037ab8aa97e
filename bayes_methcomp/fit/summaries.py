"""The tables of a fit that are not curves."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import fdtrc, stdtr

from bayes_methcomp.arrays import Floats
from bayes_methcomp.exceptions import DataError
from bayes_methcomp.fit.curves import Curves, curve_table
from bayes_methcomp.model.parts.base import Values
from bayes_methcomp.model.parts.flexible_sd import FlexibleSd
from bayes_methcomp.model.parts.sd import LinearSd

if TYPE_CHECKING:
    from bayes_methcomp.fit.fit import Fit


def summary(fit: Fit, prob: float) -> pd.DataFrame:
    """See `Fit.summary`."""
    model, wald = fit.model, fit.record.wald

    def parameter(name: str) -> Callable[[Curves], Floats]:
        return lambda curves: curves.params[name]

    def sd(method: str, component: str = "total") -> Callable[[Curves], Floats]:
        return lambda curves: curves.sd(method, component)

    rows: dict[str, Callable[[Curves], Floats]]
    if model.bias.straight:
        rows = {name: parameter(name) for name in model.bias.coefficients}
    else:
        rows = {"bias_at_centre": Curves.bias} if fit.study.same_units else {"mean_at_centre": Curves.mean}
        rows["slope_at_centre"] = lambda curves: curves.slope
    rows |= {
        f"{method}_sd": sd(method) for method in [*model.methods, *["recalibrated"] * fit.can_recalibrate]
    }
    rows |= {
        f"{role}_replicate_sd": sd(role, "replicate")
        for role, each in model.methods.items()
        if each.effect.present
    }
    if model.has_effect:
        rows["subject_effect_sd"] = sd("new", "subject")
    if fit.study.linked:
        rows["occasion_sd"] = Curves.occasion_sd
    # A parameter without an interval is no finding.
    reported = [*model.movement.reported, *(model.errors.reported or model.errors.free)]
    rows |= {name: parameter(name) for name in reported if np.ptp(fit.draws[name]) > 0}
    table = curve_table(
        fit,
        lambda curves: np.hstack([row(curves) for row in rows.values()]),
        model.span.centre,
        prob,
        index=list(rows),
    )
    if wald:
        table.iloc[:2] = wald.intervals(prob)
    return table


def bias_tests(fit: Fit) -> pd.DataFrame:
    """See `Fit.bias_tests`."""
    if (wald := fit.record.wald) is None:
        raise DataError(
            "Wald tests need fit_eb with a linear bias. For other fits, read the intervals of summary()."
        )
    fit.study.require_same_units("A slope of one means nothing then; read summary().")
    standard_errors = np.sqrt(np.diag(wald.covariance))
    scores, df = (wald.estimate - [0, 1]) / standard_errors, wald.df
    joint = scores @ np.linalg.solve(wald.covariance / np.outer(standard_errors, standard_errors), scores) / 2
    columns = {
        "null": [0, 1, np.nan],
        "statistic": [*scores, joint],
        "df": df,
        "p_value": [*(2 * stdtr(df, -np.abs(scores))), fdtrc(2, df, joint)],
    }
    return pd.DataFrame(columns, index=["differential_bias", "proportional_bias", "both"])


def sd_lines(fit: Fit, prob: float) -> pd.DataFrame:
    """See `Fit.sd_lines`."""
    model = fit.model
    if model.sd_form.offered_as not in (LinearSd.name, FlexibleSd.name):
        raise DataError(f"sd={model.sd_form.name!r} does not give straight lines. Use precision(at=...).")
    lines, of_new = {name: name for name in model.components}, model.methods["new"].component
    if model.bias.straight and fit.can_recalibrate:
        lines[of_new.replace("new", "recalibrated")] = of_new

    levels = np.quantile(fit.kept.reference.seen_means, np.linspace(0.02, 0.98, 25))
    basis = model.basis(levels)

    def line(name: str, params: Values) -> Floats:
        form = model.sds[name]
        if isinstance(form, LinearSd):
            at_centre, slope = (params[key] for key in form.coefficients)
            return np.hstack([at_centre - slope * model.span.centre, slope])
        # An effect may be zero, and so is weighted as the whole.
        weight = 1 / model.total_sd(
            "reference" if name in ("reference", "occasion") else "new", fit.typical, basis
        )
        return np.polynomial.polynomial.polyfit(levels, form(params, basis).T, 1, w=weight).T

    def coefficients(curves: Curves) -> Floats:
        columns = []
        for label, name in lines.items():
            scale = 1 if label == name else np.abs(curves.slope)
            columns.append(line(name, curves.params) / scale)
        return np.hstack(columns)

    index = pd.MultiIndex.from_product([list(lines), ["intercept", "slope"]])
    return curve_table(fit, coefficients, model.span.centre, prob, index=index)
