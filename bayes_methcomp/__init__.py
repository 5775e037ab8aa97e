"""Method comparison studies: bias, precision and agreement by empirical and full Bayes."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bayes_methcomp import fingerprint as fingerprint  # Taken now, before any upgrade.

__version__ = "0.1.0"

# Each name is imported on first use, so that nobody waits for a library they do not need.
_MODULES = {
    "errors": ["DataError", "FitWarning"],
    "study.study": ["Study"],
    "reading.read": ["read_study"],
    "study.simulate": ["Truth", "simulate"],
    "model.priors": ["Gamma", "LogNormal", "Normal", "Priors"],
    "fit.fit": ["Fit"],
    "fit.checks": ["Checks"],
    "fit.storage": ["load"],
    "fit.tolerance": ["Tolerance"],
    "fit.agreement": ["Verdict"],
    "estimators.eb.estimate": ["fit_eb"],
    "estimators.bayes.estimate": ["fit_bayes", "pymc_model"],
    "decisions.comparison": ["Comparison", "compare"],
    "decisions.differences": ["BlandAltman"],
    "decisions.pairing": ["bland_altman"],
    "decisions.repeatability": ["Repeatability"],
    "decisions.retest": ["fit_repeatability"],
    "decisions.planning": ["Plan", "plan"],
    "plots.fits": ["plot_bias", "plot_precision", "plot_recalibration", "plot_total_bias"],
    "plots.agreement": ["plot_agreement", "plot_true_value", "plot_verdict"],
    "plots.diagnostics": ["plot_forest", "plot_predictive", "plot_residuals"],
    "plots.classical": ["plot_bland_altman", "plot_plan", "plot_repeatability"],
    "reporting.build": ["Report", "report"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}

__all__ = [
    "BlandAltman",
    "Checks",
    "Comparison",
    "DataError",
    "Fit",
    "FitWarning",
    "Gamma",
    "LogNormal",
    "Normal",
    "Plan",
    "Priors",
    "Repeatability",
    "Report",
    "Study",
    "Tolerance",
    "Truth",
    "Verdict",
    "bland_altman",
    "compare",
    "fit_bayes",
    "fit_eb",
    "fit_repeatability",
    "load",
    "plan",
    "plot_agreement",
    "plot_bias",
    "plot_bland_altman",
    "plot_forest",
    "plot_plan",
    "plot_precision",
    "plot_predictive",
    "plot_recalibration",
    "plot_repeatability",
    "plot_residuals",
    "plot_total_bias",
    "plot_true_value",
    "plot_verdict",
    "pymc_model",
    "read_study",
    "report",
    "simulate",
]

if TYPE_CHECKING:
    from bayes_methcomp.decisions.comparison import Comparison, compare
    from bayes_methcomp.decisions.differences import BlandAltman
    from bayes_methcomp.decisions.pairing import bland_altman
    from bayes_methcomp.decisions.planning import Plan, plan
    from bayes_methcomp.decisions.repeatability import Repeatability
    from bayes_methcomp.decisions.retest import fit_repeatability
    from bayes_methcomp.errors import DataError, FitWarning
    from bayes_methcomp.estimators.bayes.estimate import fit_bayes, pymc_model
    from bayes_methcomp.estimators.eb.estimate import fit_eb
    from bayes_methcomp.fit.agreement import Verdict
    from bayes_methcomp.fit.checks import Checks
    from bayes_methcomp.fit.fit import Fit
    from bayes_methcomp.fit.storage import load
    from bayes_methcomp.fit.tolerance import Tolerance
    from bayes_methcomp.model.priors import Gamma, LogNormal, Normal, Priors
    from bayes_methcomp.plots.agreement import plot_agreement, plot_true_value, plot_verdict
    from bayes_methcomp.plots.classical import plot_bland_altman, plot_plan, plot_repeatability
    from bayes_methcomp.plots.diagnostics import plot_forest, plot_predictive, plot_residuals
    from bayes_methcomp.plots.fits import plot_bias, plot_precision, plot_recalibration, plot_total_bias
    from bayes_methcomp.reading.read import read_study
    from bayes_methcomp.reporting.build import Report, report
    from bayes_methcomp.study.simulate import Truth, simulate
    from bayes_methcomp.study.study import Study


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
