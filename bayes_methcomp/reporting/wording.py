"""The report's findings and its methods paragraph, in plain sentences."""

import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import pandas as pd

from bayes_methcomp import __version__
from bayes_methcomp.classical.bland_altman import bland_altman
from bayes_methcomp.classical.differences import PAIRINGS, BlandAltman
from bayes_methcomp.display import number, percent, with_interval
from bayes_methcomp.exceptions import DataError, FitWarning
from bayes_methcomp.fit.fit import Fit
from bayes_methcomp.fit.verdict import Verdict
from bayes_methcomp.reporting.page import words
from bayes_methcomp.robust.gross_errors import described
from bayes_methcomp.study.study import Study

HEADLINE = [
    "differential_bias",
    "proportional_bias",
    "bias_at_centre",
    "slope_at_centre",
    "reference_sd",
    "new_sd",
]
# Enough for figures that are quoted to three digits beside their intervals.
REFIT_DRAWS = 2000


def _in(units: str) -> str:
    return f" {units}" if units else ""


def _by_interval(row: pd.Series, null: float, below: str, unclear: str, above: str) -> str:
    return above if row["lower"] > null else below if row["upper"] < null else unclear


def fit_findings(name: str, fit: Fit, prob: float) -> list[str]:
    """What one fit says of bias and precision."""
    reference, new, summary = fit.study.reference, fit.study.new, fit.summary(prob)
    centre, units = fit.model.span.centre, _in(reference.units)
    findings = [
        f"Figures are from the fit “{name}”, with {percent(prob)} {fit.interval_kind} intervals in brackets."
    ]
    if fit.study.same_units:
        bias = fit.bias(centre, prob=prob).iloc[0]
        direction = _by_interval(bias, 0, "reads low", "shows no clear bias", "reads high")
        findings.append(
            f"At a true value of {number(centre, 3)}{units}, {new.name} {direction}: its "
            f"bias is {with_interval(bias)}{units}."
        )
    if not fit.model.bias.straight:
        slope = with_interval(summary.loc["slope_at_centre"])
        findings.append(f"The bias follows a curve, whose slope at that level is {slope}.")
    else:
        findings.append(
            f"The differential bias is {with_interval(summary.loc['differential_bias'])}{_in(new.units)} and "
            f"the proportional bias {with_interval(summary.loc['proportional_bias'])}."
        )
    if not fit.can_recalibrate:
        return [*findings, f"The slope cannot be told from zero, so {new.name} cannot be recalibrated."]
    # The slope and the ratio of the SDs move one way with the effect, so its ends stand for all between.
    ends = [table.droplevel(0) for _, table in fit.sensitivity([0, 1], prob=prob).groupby(level=0)]
    findings[-1] += _on_slope(fit, ends)
    return [*findings, _on_precision(fit, ends), *_on_repeatability(fit, prob)]


def _whose(fit: Fit) -> list[str]:
    """The two ends of `Fit.sensitivity`, in words."""
    what = (
        "the disagreement particular to each subject" if fit.model.has_effect else "the unexplained scatter"
    )
    return [f"if {what} is all {fit.study.new.name}'s", f"if it is all {fit.study.reference.name}'s"]


def _on_slope(fit: Fit, ends: list[pd.DataFrame]) -> str:
    rows = [end.iloc[1] for end in ends]
    found = {_by_interval(row, 1, "falls as the level rises", "", "rises with the level") for row in rows}
    whose = _whose(fit)
    if not (fit.study.same_units and fit.model.bias.straight):
        return f" It is {with_interval(rows[0])} {whose[0]}, and {with_interval(rows[1])} {whose[1]}."
    if len(found) == 1:
        change = found.pop() or "may be the same at every level"
        return f" The bias {change}, whichever method the scatter is due to."
    return (
        f" Whether the bias changes with the level depends on what two methods cannot show: the proportional "
        f"bias is {with_interval(rows[0])} {whose[0]}, and {with_interval(rows[1])} {whose[1]}."
    )


def _on_precision(fit: Fit, ends: list[pd.DataFrame]) -> str:
    reference, new = fit.study.reference, fit.study.new
    where, whose = f"{number(fit.model.span.centre, 3)}{_in(reference.units)}", _whose(fit)
    kinds = "more precise than", "not clearly different in precision from", "less precise than"
    found = {_by_interval(end.loc["precision_ratio"], 1, *kinds) for end in ends}
    sds = [
        f"{with_interval(end.loc['recalibrated_sd'])} and {with_interval(end.loc['reference_sd'])}"
        f"{_in(reference.units)} {condition}"
        for end, condition in zip(ends, whose, strict=True)
    ]
    opening = (
        f"After recalibration, {new.name} is {found.pop()} {reference.name} at {where}, whichever method the "
        "scatter is due to."
        if len(found) == 1
        else f"Which method is the more precise at {where} depends on what two methods cannot show."
    )
    return (
        f"{opening} The error SDs of recalibrated {new.name} and of {reference.name} are {sds[0]}; {sds[1]}."
    )


def _on_repeatability(fit: Fit, prob: float) -> list[str]:
    if not fit.model.has_effect:
        return []
    sds = []
    for role in ("new", "reference"):
        method = fit.study.methods[role]
        row = fit.precision(role, fit.model.span.centre, component="replicate", prob=prob).iloc[0]
        sds.append(f"{with_interval(row)}{_in(method.units)} for {method.name}")
    return [f"Repeatability does not depend on that. The SD of replicates there is {' and '.join(sds)}."]


def gross_findings(table: pd.DataFrame, study: Study, fit: Fit | None, prob: float) -> list[str]:
    """The gross errors by name, and the headline figures with those that were left out."""
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        findings = [f"ATTENTION: {sentence}" for sentence in described(table)]
        if not table["left_out"].any():
            return findings
        whole, them, figures = replace(study, gross_errors="keep"), "it" if len(table) == 1 else "them", []
        if fit and fit.record.repeatable:
            try:
                rows = fit.record.refit(whole, REFIT_DRAWS).summary(prob).filter(HEADLINE, axis=0)
                listed = (f"{words(name)} {with_interval(row)}" for name, row in rows.iterrows())
                figures.append(f"the fit gives {', '.join(listed)}")
            except DataError:
                figures.append("the study cannot be fitted")
        with suppress(DataError):
            lower, upper = bland_altman(whole).summary()["estimate"][["lower_limit", "upper_limit"]]
            figures.append(f"Bland and Altman's limits are {number(lower, 3)} to {number(upper, 3)}")
    counted = f"Shares and verdicts still count {them}." if fit else ""
    return [*findings, " ".join([*(f"With {them} kept, {figure}." for figure in figures), counted]).strip()]


def observed_finding(share: pd.Series, allowed: str) -> str:
    """The observed share of pairs within a tolerance."""
    limits = f" [{share['lower']:.1%}, {share['upper']:.1%}]" if share.notna().all() else ""
    count = f"Of the {share['pairs']:,.0f} pairs of readings"
    return f"{count}, {share['estimate']:.1%}{limits} were within {allowed}."


def agreement_finding(limits: BlandAltman, prob: float) -> str:
    """What the classical limits say."""
    summary = limits.summary(prob)
    return (
        f"By Bland and Altman's method, {limits.quantity} averages "
        f"{with_interval(summary.loc['mean_difference'])}, and "
        f"{percent(limits.coverage)} of single comparisons lie between "
        f"{number(summary.at['lower_limit', 'estimate'], 3)} "
        f"and {number(summary.at['upper_limit', 'estimate'], 3)}."
    )


def methods_paragraph(
    fits: Mapping[str, Fit], limits: BlandAltman | None, verdict: Verdict | None, opening: str, prob: float
) -> str:
    """A paragraph for a paper's methods section."""
    sentences = [opening]
    if fits:
        first = next(iter(fits.values()))
        sentences.append(f"{first.model.movement.sentence}, and the reference as unbiased.")
        sentences += [fit.record.describe(fit.model) for fit in fits.values()]
    if limits:
        sentences.append(
            f"Limits of agreement followed Bland and Altman for {PAIRINGS[limits.pairing]}, with "
            f"{limits.interval.replace('mover', 'MOVER')} intervals."
        )
    if first_fit := next((fit for fit in fits.values() if fit.gross.dropped.size), None):
        sentences.append(
            f"Readings that no error of measurement explained ({first_fit.gross.dropped.size:,}) were left "
            "out of the estimates, and counted in the shares of agreement."
        )
    if verdict:
        sentences.append(f"The criterion of acceptability was {verdict.criterion}.")
    return " ".join(
        [*sentences, f"Intervals are {percent(prob)}. Analyses used bayes_methcomp {__version__}."]
    )
