from . import datasets as datasets
from .classical.bland_altman import bland_altman as bland_altman
from .classical.differences import BlandAltman as BlandAltman
from .classical.observed import Observed as Observed, observed as observed
from .classical.repeatability import Repeatability as Repeatability
from .classical.retest import fit_repeatability as fit_repeatability
from .decisions.comparison import Comparison as Comparison, compare as compare
from .decisions.planning import Plan as Plan, plan as plan
from .estimators.bayes.estimate import fit_bayes as fit_bayes, pymc_model as pymc_model
from .estimators.bayes.traces import from_posterior as from_posterior
from .estimators.eb.estimate import fit_eb as fit_eb
from .exceptions import DataError as DataError, FitWarning as FitWarning
from .fit.checks import Checks as Checks
from .fit.fit import Fit as Fit
from .fit.verdict import Verdict as Verdict
from .model.priors import (
    Gamma as Gamma,
    InverseGamma as InverseGamma,
    LogNormal as LogNormal,
    Normal as Normal,
    Priors as Priors,
)
from .model.simulate import Truth as Truth, simulate as simulate
from .plots.agreement import (
    plot_agreement as plot_agreement,
    plot_true_value as plot_true_value,
    plot_verdict as plot_verdict,
)
from .plots.classical import (
    plot_bland_altman as plot_bland_altman,
    plot_plan as plot_plan,
    plot_repeatability as plot_repeatability,
)
from .plots.diagnostics import (
    plot_forest as plot_forest,
    plot_predictive as plot_predictive,
    plot_residuals as plot_residuals,
)
from .plots.fits import (
    plot_bias as plot_bias,
    plot_precision as plot_precision,
    plot_recalibration as plot_recalibration,
    plot_total_bias as plot_total_bias,
)
from .reading.read import read_study as read_study
from .reporting.build import Report as Report, report as report
from .storage.files import load as load
from .study.study import Study as Study
from .study.tolerance import Tolerance as Tolerance

__version__: str
