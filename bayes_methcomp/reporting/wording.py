"""The report's findings and its methods paragraph, in plain sentences."""

from collections.abc import Mapping

import pandas as pd

from bayes_methcomp import __version__
from bayes_methcomp.classical.differences import PAIRINGS, BlandAltman
from bayes_methcomp.display import number, percent, with_interval
from bayes_methcomp.fit.fit import Fit
from bayes_methcomp.fit.verdict import Verdict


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
    if fit.model.bias.straight:
        slope = summary.loc["proportional_bias"]
        changes = "changes with the level"
        change = _by_interval(slope, 1, changes, "may be the same at every level", changes)
        findings.append(
            "The differential bias is "
            f"{with_interval(summary.loc['differential_bias'])}{_in(new.units)} and the "
            "proportional "
            f"bias {with_interval(slope)}" + (f", so the bias {change}." if fit.study.same_units else ".")
        )
    else:
        findings.append(
            "The bias follows a curve, whose slope at that level is "
            f"{with_interval(summary.loc['slope_at_centre'])}."
        )
    if not fit.can_recalibrate:
        return [*findings, f"The slope cannot be told from zero, so {new.name} cannot be recalibrated."]
    ratio = fit.precision_ratio(at=centre, prob=prob).iloc[0]
    verdict = _by_interval(
        ratio, 1, "more precise than", "not clearly different in precision from", "less precise than"
    )
    findings.append(
        f"After recalibration, {new.name} is {verdict} {reference.name} at "
        f"{number(centre, 3)}{units}: their error SDs are "
        f"{with_interval(summary.loc['recalibrated_sd'])} and "
        f"{with_interval(summary.loc['reference_sd'])}{units}."
    )
    return findings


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
    if verdict:
        sentences.append(f"The criterion of acceptability was {verdict.criterion}.")
    return " ".join(
        [*sentences, f"Intervals are {percent(prob)}. Analyses used bayes_methcomp {__version__}."]
    )
