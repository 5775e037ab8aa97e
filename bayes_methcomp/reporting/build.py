"""`report`: every analysis that a study supports, on one page."""

import platform
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from inspect import signature
from typing import Any

import pandas as pd
from numpy.typing import ArrayLike

from bayes_methcomp.arguments import Numbers, Probability, Seed, checked
from bayes_methcomp.atomic import PathLike, require_writable
from bayes_methcomp.classical.bland_altman import bland_altman
from bayes_methcomp.classical.differences import BlandAltman
from bayes_methcomp.classical.observed import observed
from bayes_methcomp.classical.retest import fit_repeatability
from bayes_methcomp.decisions.comparison import (
    SCORES,
    compare,
    estimates_table,
    require_same_data,
    side_by_side,
)
from bayes_methcomp.display import percent, with_interval
from bayes_methcomp.estimators.eb.estimate import fit_eb
from bayes_methcomp.exceptions import DataError, FitWarning
from bayes_methcomp.fit.fit import Fit
from bayes_methcomp.fit.record import installed_versions
from bayes_methcomp.fit.verdict import Verdict
from bayes_methcomp.plots import agreement, classical, diagnostics, fits as fit_plots
from bayes_methcomp.plots.style import Fits, as_figure, named
from bayes_methcomp.reporting import wording
from bayes_methcomp.reporting.page import Report, Section, readable
from bayes_methcomp.robust.gross_errors import OPENING, GrossErrors
from bayes_methcomp.study.requirements import require_fittable
from bayes_methcomp.study.study import NOTHING_LEFT_OUT, Study
from bayes_methcomp.study.tolerance import Tolerance

# The page lists at most so many gross errors; the exported table has them all.
MOST_SHOWN = 50


@checked
def report(
    source: Study | Fits,
    path: PathLike | None = None,
    *,
    tolerance: Tolerance | None = None,
    at: Numbers = None,
    required: Probability = 0.95,
    prob: Probability = 0.95,
    title: str | None = None,
    seed: Seed = 1,
) -> Report:
    """Analyse a study and write one self-contained page.

    Parameters
    ----------
    source : Study, Fit or dict of Fit
        A study is fitted by both estimators, with their defaults, if it supports them. Findings
        quote the last Bayesian fit, or else the last fit.
    path : path, optional
        Where to write the page.
    tolerance : Tolerance, optional
        Limits set beforehand. Without them there is no verdict.
    at, required
        As in `Fit.verdict`. Bias and precision are tabulated at the same levels.
    prob : float
        Probability of every interval.
    title : str, optional
        The page's heading.
    seed : int
        Of the Bayesian fit, if one is made here.

    Returns
    -------
    Report
    """
    if path is not None:
        require_writable(path)
    fits, missing = _fitted(source, seed) if isinstance(source, Study) else (named((source,)), "")
    study = source if isinstance(source, Study) else next(iter(fits.values())).study
    page = _Builder(
        Report(title or f"Method comparison: {study.new.name} against {study.reference.name}", fits),
        study,
        prob,
    )
    page.readings()
    verdict = None
    if fits:
        require_same_data(fits)
        name = max(reversed(fits), key=lambda name: fits[name].record.joint)
        levels = fits[name].decision_levels if at is None else at
        page.gross_errors(fits[name])
        page.report.findings += wording.fit_findings(name, fits[name], prob)
        page.estimates()
        page.curves(fits[name], levels)
        page.sensitivity(fits[name])
        verdict = page.agreement(fits[name], levels, tolerance, required)
    else:
        page.gross_errors(None)
        also = ", and so a verdict," if tolerance else ""
        page.report.findings.append(
            f"Bias and precision against the true value{also} could not be estimated. {missing}"
        )
    # The findings already name any gross error.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", OPENING, FitWarning)
        limits = page.bland_altman()
        page.observed(tolerance)
        page.repeatability()
    if fits:
        page.checks(name)
    page.methods(limits, verdict)
    if path is not None:
        page.report.save(path)
    return page.report


def _fitted(study: Study, seed: int) -> tuple[dict[str, Fit], str]:
    try:
        require_fittable(GrossErrors.find(study).kept(study))
    except DataError as error:
        return {}, str(error)
    from bayes_methcomp.estimators.bayes.estimate import fit_bayes

    return named((fit_eb(study), fit_bayes(study, seed=seed))), ""


class _Builder:
    """Adds the sections of a report, one method each."""

    def __init__(self, result: Report, study: Study, prob: float) -> None:
        self.report, self.study, self.prob = result, study, prob
        self.fits: Mapping[str, Fit] = result.fits

    def _section(self, key: str, title: str, *sentences: str) -> None:
        self.report.sections.append(Section(key, title, list(sentences)))

    def _say(self, *sentences: str) -> None:
        self.report.sections[-1].sentences += sentences

    def _table(self, name: str, caption: str, table: pd.DataFrame, shown: pd.DataFrame | None = None) -> None:
        self.report.tables[name] = table
        self.report.sections[-1].shown.append((caption, readable(table if shown is None else shown)))

    def _figure(
        self, name: str, caption: str, plot: Callable[..., Any], *arguments: Any, **options: Any
    ) -> None:
        if "prob" in signature(plot).parameters:
            options["prob"] = self.prob
        self.report.figures[name] = as_figure(plot, *arguments, **options)
        self.report.sections[-1].captions[name] = caption

    @contextmanager
    def _unless_refused(self, what: str) -> Iterator[None]:
        try:
            yield
        except DataError as error:
            self._say(f"{what} is not shown. {error}")

    def readings(self) -> None:
        self._section("design", "Design and exclusions", *self.study.notes())
        self._table("design", "Readings", self.study.summary())

    def gross_errors(self, fit: Fit | None) -> None:
        table = fit.outliers() if fit else GrossErrors.find(self.study).table(self.study)
        self.report.findings += wording.gross_findings(table, self.study, fit, self.prob)
        if table["left_out"].any():
            design = self.report.sections[-1]
            design.sentences = [each for each in design.sentences if each != NOTHING_LEFT_OUT]
        if len(table):
            self._table("outliers", "Gross errors", table, table.head(MOST_SHOWN))

    def sensitivity(self, fit: Fit) -> None:
        if not fit.can_recalibrate:
            return
        charged = "half" if fit.settings.get("subject_effect") == "both" else "all"
        table = fit.sensitivity([0, 0.5, 1], prob=self.prob)
        shown = table.apply(with_interval, axis=1).unstack(0, sort=False).rename(columns=percent)
        self._say(
            "Some disagreement is particular to a subject, and two methods cannot show which of them it is "
            f"due to. The curves charge {charged} of it to {self.study.new.name}."
        )
        self._table(
            "sensitivity",
            f"As that disagreement is moved to {self.study.reference.name}",
            table,
            shown,
        )

    def estimates(self) -> None:
        fits, first = self.fits, next(iter(self.fits.values()))
        self._section("estimates", "The fits side by side")
        shown = side_by_side(fits, self.prob)
        shown.attrs["named_by_user"] = list(fits)
        kinds = ", ".join(f"{fit.interval_kind} for {name}" for name, fit in fits.items())
        where = f"{first.model.span.centre:.4g} {self.study.reference.units}".strip()
        self._table(
            "estimates",
            f"Estimates with {percent(self.prob)} intervals ({kinds}); SDs at {where}",
            estimates_table(fits, self.prob),
            shown,
        )
        self._figure(
            "forest",
            "The same estimates." + " Dotted lines mark no bias." * self.study.same_units,
            diagnostics.plot_forest,
            fits,
        )
        if len(fits) > 1:
            with self._unless_refused("Cross-validation"):
                comparison = compare(fits, prob=self.prob)
                self._say(comparison.conclusion())
                predictive = comparison.predictive.rename_axis("fit")
                self._table(
                    "predictive",
                    f"Cross-validation: {SCORES[comparison.score]}",
                    predictive,
                    predictive[["elpd", "se"]],
                )

    def curves(self, fit: Fit, levels: ArrayLike) -> None:
        fits = self.fits
        self._section("curves", "Bias and precision")
        methods: list[Any] = ["reference", "new", *["recalibrated"] * fit.can_recalibrate]
        same_units = self.study.same_units
        name, curve = ("bias", fit.bias) if same_units else ("mean_reading", fit.mean_reading)
        tables = {name: curve(levels, prob=self.prob)} | {
            f"{method}_sd": fit.precision(method, levels, prob=self.prob) for method in methods
        }
        if not same_units:
            new, reference = self.study.new, self.study.reference
            self._say(
                f"The methods have different units, so there is no bias in either. The mean reading and the "
                f"new SD are in those of {new.labelled(new.name)}, and the rest in those of "
                f"{reference.labelled(reference.name)}."
            )
        self._table("by_level", f"By true value ({fit.label})", pd.concat(tables, names=["quantity"]))
        self._figure(
            "bias",
            "Bias plot. The gap between the two coloured lines is the bias, drawn "
            "in black on the right scale."
            if same_units
            else "Each method's readings, in its own units.",
            fit_plots.plot_bias,
            fits,
        )
        if same_units:
            self._figure(
                "total_bias",
                "Bias against the true value. The bands hold across the whole range at once.",
                fit_plots.plot_total_bias,
                fits,
                simultaneous=True,
            )
            self._figure(
                "precision",
                "Precision before recalibration. Lower is more precise.",
                fit_plots.plot_precision,
                fits,
                methods=methods[:2],
            )
        if all(each.can_recalibrate for each in fits.values()):
            self._figure(
                "precision_recalibrated",
                "Precision after recalibration, with both methods on one scale.",
                fit_plots.plot_precision,
                fits,
            )
            self._figure(
                "recalibration",
                "Recalibrated readings should scatter about the reference's line.",
                fit_plots.plot_recalibration,
                fit,
            )
            with self._unless_refused("The true value behind a reading"):
                self._figure(
                    "true_value",
                    "The true value behind a new reading, with measurement error.",
                    agreement.plot_true_value,
                    fit,
                )

    def agreement(
        self, fit: Fit, levels: ArrayLike, tolerance: Tolerance | None, required: float
    ) -> Verdict | None:
        self._section("agreement", "Agreement and verdict" if tolerance else "Agreement")
        if tolerance is None:
            self._say("No limits of acceptability were given, so there is no verdict.")
        methods: list[Any] = ["new"] * self.study.same_units + ["recalibrated"] * fit.can_recalibrate
        verdicts = []
        for method in methods:
            when = "before recalibration" if method == "new" else "after recalibration"
            self._figure(
                f"limits_{method}",
                f"Limits of agreement against the true value, {when}.",
                agreement.plot_agreement,
                fit,
                method=method,
                tolerance=tolerance,
            )
            if tolerance is not None:
                verdict = fit.verdict(tolerance, levels, required=required, method=method, prob=self.prob)
                verdicts.append(verdict)
                self.report.findings.append(f"The limits ask for {verdict.criterion}. {verdict.conclusion()}")
                self._say(self.report.findings[-1])
                self._table(
                    f"verdict_{method}",
                    f"Share of readings within the tolerance, and the probability that it is enough, {when}",
                    verdict.table,
                )
                self._figure(
                    f"verdict_{method}",
                    f"The verdict across the range, {when}.",
                    agreement.plot_verdict,
                    verdict,
                )
        return verdicts[0] if verdicts else None

    def bland_altman(self) -> BlandAltman | None:
        self._section("bland-altman", "Bland-Altman")
        with self._unless_refused("The Bland-Altman analysis"):
            limits = bland_altman(self.study)
            self.report.findings.append(wording.agreement_finding(limits, self.prob))
            self._say(*limits.notes())
            self._table(
                "bland_altman",
                f"{limits.quantity}, with {percent(self.prob)} confidence intervals",
                limits.summary(self.prob),
            )
            with self._unless_refused("The table of percentile limits"):
                self._table("percentile_limits", "Percentile limits", limits.percentile_limits(self.prob))
            self._figure(
                "bland_altman",
                "Limits of agreement, the same at every level.",
                classical.plot_bland_altman,
                limits,
            )
            with self._unless_refused("The regression"):
                self._figure(
                    "bland_altman_regression",
                    "Limits that follow the level, by regression.",
                    classical.plot_bland_altman,
                    limits,
                    regression=True,
                )
            return limits
        return None

    def observed(self, tolerance: Tolerance | None) -> None:
        self._section("observed", "What was observed")
        with self._unless_refused("The observed agreement"):
            seen, intervals = observed(self.study), f"with {percent(self.prob)} confidence intervals"
            self._say(*seen.notes(), "These figures rest on no model, and include any gross error.")
            if tolerance:
                table, allowed = (
                    seen.within(tolerance, prob=self.prob),
                    tolerance.describe(self.study.new.units),
                )
                self.report.findings.append(wording.observed_finding(table.loc["all"], allowed))
                self._table("observed_within", f"Share of pairs within {allowed}, {intervals}", table)
            self._table(
                "observed",
                f"Indices of agreement, {intervals}. Arms is the root mean square difference and mard the "
                "mean absolute difference in percent; 90% of differences are within the tdi",
                seen.summary(self.prob),
            )

    def repeatability(self) -> None:
        self._section("repeatability", "Repeatability")
        for role, method in self.study.methods.items():
            with self._unless_refused(f"The repeatability of {method.name}"):
                result = fit_repeatability(self.study, role)
                best = f"{method.name}: the form that fits best is {result.form.name!r}."
                self._say(" ".join([best, *result.notes()]))
                table = result.table(prob=self.prob)
                self._table(
                    f"repeatability_{role}",
                    method.labelled(f"Repeatability coefficient and limits for a follow-up, {method.name}"),
                    table,
                    table.iloc[::2],
                )
                self._figure(
                    f"repeatability_{role}",
                    f"Test-retest differences of {method.name}.",
                    classical.plot_repeatability,
                    result,
                )

    def checks(self, name: str) -> None:
        fit = self.fits[name]
        checks = fit.check()
        self._section("checks", "Checks", f"Of the fit “{name}”.", *checks.sentences())
        self.report.tables["checks"] = checks.table
        failed = ", ".join(checks.table.index[~checks.table["passed"]]).replace("_", " ")
        self.report.findings.append(
            f"ATTENTION: read the checks before relying on these figures ({failed})."
            if failed
            else "The fit passed every check."
        )
        for role, method in self.study.methods.items():
            self._figure(
                f"residuals_{role}",
                f"Absolute residuals of {method.name}. The diamonds should follow the line.",
                diagnostics.plot_residuals,
                fit,
                role,
            )
        self._figure(
            "predictive", "The observed centiles should lie in the band.", diagnostics.plot_predictive, fit
        )

    def methods(self, limits: BlandAltman | None, verdict: Verdict | None) -> None:
        counts = self.study.summary()["per_subject"]
        opening = (
            f"We compared {self.study.new.name} with the reference {self.study.reference.name} "
            f"in {self.study.n_subjects:,} subjects, "
            f"with {counts['new']} and {counts['reference']} readings per subject."
        )
        self._section(
            "methods", "Methods", wording.methods_paragraph(self.fits, limits, verdict, opening, self.prob)
        )
        versions = next(iter(self.fits.values())).versions if self.fits else installed_versions()
        software = ", ".join(f"{name} {version}" for name, version in versions.items())
        seeds = [
            f"{name}: seed {fit.settings['seed']}."
            for name, fit in self.fits.items()
            if fit.settings["seed"] is not None
        ]
        self._section(
            "versions",
            "Versions and seed",
            f"{software}; Python {platform.python_version()}.",
            *([" ".join(seeds)] if self.fits else ["No result depends on a seed."]),
        )
        for index, (name, fit) in enumerate(self.fits.items(), 1):
            if fit.priors:
                priors = fit.priors.summary().rename_axis("parameter")
                self._table(
                    f"priors_{index}",
                    f"Priors of “{name}”, with their medians and 95% intervals",
                    priors,
                )
