"""The checks that a reviewer asks for, each answered in a sentence."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import fdtrc, softmax, stdtr

from bayes_methcomp.arrays import Floats, divide
from bayes_methcomp.display import Displayed, number
from bayes_methcomp.exceptions import listing
from bayes_methcomp.fit.curves import Curves
from bayes_methcomp.fit.residuals import Residuals
from bayes_methcomp.intervals.wald import least_squares
from bayes_methcomp.robust.gross_errors import described

if TYPE_CHECKING:
    from bayes_methcomp.fit.fit import Fit

# Each check's false-alarm rate. A fault must also be large enough to matter, since a large study detects
# anything. The sizes were set by judgement; the manual's validation page gives how often each check fires.
ALARM = 0.01
MIN_BEND = 0.15
MIN_SD_MISFIT = 0.1
MIN_DRIFT = 0.1
MIN_CORRELATION = 0.1
MAX_PRIOR_SHIFT = 0.5
MAX_PRIOR_SHARE = 0.3
# ArviZ's own step.
POWER_STEP = 0.01


class Finding(NamedTuple):
    """One check's answer."""

    passed: bool
    finding: str
    remedy: str = ""
    p_value: float = np.nan


@dataclass(frozen=True, eq=False, repr=False)
class Checks(Displayed):
    """The result of `Fit.check`.

    Attributes
    ----------
    table : pandas.DataFrame
        A row per check that applies: ``passed``, ``finding``, ``remedy`` and ``p_value``.
    outliers : list of str
        Labels of the outlying subjects, the most extreme first.
    """

    table: pd.DataFrame
    outliers: list[str]

    @property
    def passed(self) -> bool:
        """Whether every check passed."""
        return bool(self.table["passed"].all())

    def sentences(self) -> list[str]:
        """Return a line per check."""
        return [
            (
                f"{'Passed' if row.passed else 'ATTENTION'}, "
                f"{str(row.Index).replace('_', ' ')}: {row.finding} {row.remedy}"
            ).strip()
            for row in self.table.itertuples()
        ]

    def _parts(self) -> list[str | pd.DataFrame]:
        return list(self.sentences())


def run_checks(fit: Fit) -> Checks:
    """Run every check that applies to this fit."""
    residuals = Residuals(fit)
    outlying, outliers = _outliers(fit, residuals)
    findings = {
        "convergence": _convergence(fit),
        "linearity": _linearity(fit, residuals),
        "sd_shape": _sd_shape(fit, residuals),
        "outliers": outlying,
        "drift": _drift(fit, residuals),
        "linked_replicates": _linkage(fit, residuals),
        "prior_sensitivity": _prior_sensitivity(fit),
    }
    applied = {name: finding for name, finding in findings.items() if finding is not None}
    return Checks(pd.DataFrame(list(applied.values()), index=list(applied)), outliers)


def _convergence(fit: Fit) -> Finding | None:
    if fit.sampling is None:
        return None
    problems = fit.sampling.problems()
    return Finding(not problems, fit.sampling.describe(), " ".join(problems))


def _polynomial(levels: Floats) -> Floats:
    """Powers of the centred ranks, which no extreme level can dominate."""
    rank = 2 * pd.Series(levels).rank().to_numpy() / (levels.size + 1) - 1
    return rank[:, None] ** np.arange(4)


def _added_terms(values: Floats, kept: Floats, added: Floats) -> tuple[float, Floats]:
    """The F test of further regressors, and the change that they make to the fitted values."""
    both = np.hstack([kept, added])
    df = values.size - both.shape[1]
    if df < 3:
        return 1.0, 0 * values
    small, large = (terms @ least_squares(terms, values).estimate for terms in (kept, both))
    statistic = divide(np.sum((large - small) ** 2) / added.shape[1], np.sum((values - large) ** 2) / df)
    return float(fdtrc(added.shape[1], df, statistic)), large - small


def _mean_is_zero(values: Floats) -> float:
    if values.size < 3:
        return 1.0
    return float(
        2 * stdtr(values.size - 1, -divide(abs(values.mean()) * values.size**0.5, values.std(ddof=1)))
    )


def _linearity(fit: Fit, residuals: Residuals) -> Finding:
    levels, sd = residuals.gap_levels, residuals.gap_sd
    line = np.column_stack([1 / sd, (levels - fit.model.span.centre) / sd])
    p_value, bend = _added_terms(residuals.gap / sd, line, _polynomial(levels)[:, 2:])
    shape = "straight line" if fit.model.bias.straight else "fitted curve"
    worst = np.abs(bend).argmax()
    if p_value > ALARM or abs(bend[worst]) < MIN_BEND:
        return Finding(True, f"The bias follows the {shape}.", "", p_value)
    finding = (
        f"The bias departs from the {shape}, by about "
        f"{number(abs(bend[worst]) * sd[worst], 2)} near {number(levels[worst], 3)}."
    )
    remedy = "Report bias level by level, or restrict the range."
    if fit.model.bias.straight and fit.kept.design == "plain":
        remedy = f"Refit with bias={fit.record.curved_bias!r}, or restrict the range."
    return Finding(False, finding, remedy, p_value)


def _sd_shape(fit: Fit, residuals: Residuals) -> Finding:
    tests = []
    for name, piece in residuals.pieces.items():
        # The cube root makes a chi-square nearly normal (Wilson and Hilferty). An SD goes as its power 1.5.
        mean, weight = 1 - 2 / (9 * piece.df), np.sqrt(4.5 * piece.df)
        terms = _polynomial(residuals.levels[piece.subject]) * weight[:, None]
        p_value, change = _added_terms((np.cbrt(piece.ratio) - mean) * weight, terms[:, :1], terms[:, 1:])
        misfit = 1.5 * np.abs(change / weight / mean).max()
        tests.append((min(1.0, p_value * len(residuals.pieces)), misfit, name))
    p_value, misfit, name = min([test for test in tests if test[1] >= MIN_SD_MISFIT] or tests)
    if p_value > ALARM or misfit < MIN_SD_MISFIT:
        return Finding(
            True, f"The SDs follow the {fit.model.sd_form.offered_as} form across the range.", "", p_value
        )
    source = (
        "the gap between the methods" if name == "gap" else f"the replicates of {fit.kept.methods[name].name}"
    )
    return Finding(
        False,
        f"The scatter of {source} departs from the {fit.model.sd_form.offered_as} SD form, "
        f"by up to about {misfit:.0%}.",
        "Look at plot_residuals, try other forms with sd=, and rank them with compare.",
        p_value,
    )


def _outliers(fit: Fit, residuals: Residuals) -> tuple[Finding, list[str]]:
    p_values = np.ones(fit.kept.n_subjects)
    for piece in residuals.pieces.values():
        # The expected variance is itself estimated, and less well than a pooled one would be.
        tail = fdtrc(piece.df, max(piece.df.sum() / 2, 2), piece.ratio)
        p_values[piece.subject] = np.minimum(p_values[piece.subject], tail)
    p_values *= sum(piece.df.size for piece in residuals.pieces.values())
    order = np.argsort(p_values, kind="stable")
    labels = [str(label) for label in fit.kept.subjects[order[p_values[order] <= ALARM]]]
    p_value = min(1.0, p_values.min())
    if len(gross := fit.outliers()):
        labels = list(dict.fromkeys([*map(str, gross["subject"]), *labels]))
        return Finding(False, described(gross)[0], "Check the source.", p_value), labels
    if not labels:
        return Finding(True, "No subject lies further out than chance allows.", "", p_value), labels
    finding = f"Outlying subjects: {listing(labels, 10)}."
    if (law := fit.model.errors).resists_outliers and fit.record.weighted:
        return Finding(True, f"{finding} The {law.sentence} give them less weight.", "", p_value), labels
    remedy = "Check their readings for mistakes, and compare with fit_bayes(errors='student')."
    return Finding(False, finding, remedy, p_value), labels


def _drift(fit: Fit, residuals: Residuals) -> Finding | None:
    if fit.kept.design == "time":
        return None
    tests = []
    for role, method in fit.kept.methods.items():
        place = method.centred(method.replicate.astype(float))
        spread = method.total(place**2)
        if (usable := spread > 0).any():
            scores = method.total(place * residuals.standardised[role])[usable] / np.sqrt(spread[usable])
            step = float(place @ fit.kept.lines[role].residual / spread.sum())
            tests.append(
                (_mean_is_zero(scores) if abs(scores.mean()) >= MIN_DRIFT else 1.0, step, method.name)
            )
    p_value, step, name = min(tests)
    p_value = min(1.0, p_value * len(tests))
    if p_value > ALARM:
        return Finding(True, "Readings do not drift from one replicate to the next.", "", p_value)
    return Finding(
        False,
        f"Readings of {name} {'rise' if step > 0 else 'fall'} by {number(abs(step), 2)} "
        "per replicate, which inflates its SD.",
        "If the subjects changed, read the study with time= or occasion=; if the "
        "instrument settled, drop its first reading.",
        p_value,
    )


def _linkage(fit: Fit, residuals: Residuals) -> Finding | None:
    pairs = fit.kept.pairs
    if fit.kept.design != "plain" or (usable := pairs[0].count > 1).sum() < 3:
        return None
    reference, new = (
        method.centred(method.value) / residuals.replicate_sd[role][method.subject]
        for role, method in zip(("reference", "new"), pairs, strict=True)
    )
    direction = np.sign(fit.model.bias.slope(fit.typical, fit.model.span.centre))
    correlation = float(direction * divide(reference @ new, np.sqrt((reference @ reference) * (new @ new))))
    p_value = (
        _mean_is_zero(pairs[0].total(reference * new)[usable]) / 2 if correlation > MIN_CORRELATION else 1.0
    )
    if p_value > ALARM:
        return Finding(True, "The two methods' replicates vary independently.", "", p_value)
    return Finding(
        False,
        "The k-th readings of the two methods move together (correlation "
        f"{correlation:.2f}), so the true value "
        "changed between them and both SDs are overstated.",
        "If they were simultaneous, read the study with occasion=.",
        p_value,
    )


def _prior_sensitivity(fit: Fit) -> Finding | None:
    """How far each result's mean and precision move per unit of a prior's power, by ArviZ's power scaling."""
    if fit.priors is None:
        return None
    from arviz_stats.base import array_stats

    curves = Curves.of(fit, fit.model.span.centre)
    results = {
        "the bias": curves.bias(),
        "the slope": curves.slope,
        "the reference's SD": curves.sd("reference"),
        "the new method's SD": curves.sd("new"),
    }
    # A prior that pins its parameter down no longer moves the others, so that parameter is watched too.
    results |= {
        name: fit.draws[name][:, None] for name in fit.settings["priors"] if name in fit.priors.distributions
    }
    scores = np.hstack(list(results.values()))
    scores = (scores - scores.mean(axis=0)) / scores.std(axis=0).clip(1e-300)
    kernels = fit.priors.log_kernels(fit.draws)
    weights = softmax(
        array_stats.power_scale_lw(np.array(list(kernels.values())), alpha=1 + POWER_STEP), axis=1
    )
    change = (weights - 1 / len(scores)) / POWER_STEP
    influence = np.maximum(np.abs(change @ scores) / MAX_PRIOR_SHIFT, -(change @ scores**2) / MAX_PRIOR_SHARE)
    prior, result = np.unravel_index(influence.argmax(), influence.shape)
    if influence.max() < 1:
        return Finding(True, "No prior has much influence on the bias, the slope or the total SDs.")
    return Finding(
        False,
        f"The prior of {list(kernels)[prior]} has a marked influence on {list(results)[result]}.",
        "Justify that prior, or refit with another in priors= and report both.",
    )
