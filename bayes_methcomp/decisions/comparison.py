"""`compare`: fits side by side, and ranked on subjects that they have not seen."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from bayes_methcomp.arguments import Probability, checked
from bayes_methcomp.arrays import Floats
from bayes_methcomp.display import Displayed, percent, with_interval
from bayes_methcomp.exceptions import DataError, require_count
from bayes_methcomp.fit.fit import Fit
from bayes_methcomp.model.likelihood import can_collapse
from bayes_methcomp.robust.gross_errors import GrossErrors
from bayes_methcomp.study.study import Study

SCORES = {
    "new": "log density of a held-out subject's new readings, given its reference readings",
    "all": "log density of all of a held-out subject's readings",
}
# A mean of densities needs far fewer draws than an interval does.
REFIT_DRAWS = 400
# Below this, a difference in log density is too small for its standard error to be trusted, as ArviZ holds.
LEAST_DIFFERENCE = 4


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Displayed):
    """The result of `compare`.

    Attributes
    ----------
    fits : dict
        The fits, by name.
    estimates : pandas.DataFrame
        ``estimate``, ``lower``, ``upper`` and the kind of ``interval``, by parameter and fit.
    predictive : pandas.DataFrame
        The table of ``arviz.compare``, best first.
    pointwise : pandas.DataFrame
        Each held-out subject's score under each fit.
    score, folds, prob
        As they were used.
    """

    fits: dict[str, Fit]
    estimates: pd.DataFrame
    predictive: pd.DataFrame
    pointwise: pd.DataFrame
    score: str
    folds: int
    prob: float

    def conclusion(self) -> str:
        """Return the ranking as a sentence."""
        best, second = self.predictive.index[:2]
        gap, error = abs(self.predictive["elpd_diff"].iloc[1]), self.predictive["dse"].iloc[1]
        if gap > max(LEAST_DIFFERENCE, 2 * error):
            return (
                f"{best} predicts held-out subjects better than {second}, by {gap:.1f} "
                f"(standard error {error:.1f})."
            )
        return (
            f"{best} and {second} cannot be told apart on held-out subjects (difference "
            f"{gap:.1f}, standard error {error:.1f})."
        )

    def _parts(self) -> list[str | pd.DataFrame]:
        kinds = "; ".join(f"{name}: {fit.interval_kind}" for name, fit in self.fits.items())
        return [
            f"Estimates with {percent(self.prob)} intervals ({kinds})",
            side_by_side(self.fits, self.prob),
            f"Prediction in {self.folds} folds: {SCORES[self.score]}",
            self.predictive[["rank", "elpd", "se", "elpd_diff", "dse"]],
            self.conclusion(),
        ]


def estimates_table(fits: Mapping[str, Fit], prob: float) -> pd.DataFrame:
    """The fits' summaries as numbers, by parameter and fit."""
    summaries = {name: fit.summary(prob).assign(interval=fit.interval_kind) for name, fit in fits.items()}
    table = pd.concat(summaries, names=["fit", "parameter"]).swaplevel()
    return table.loc[table.index.unique("parameter")]


def side_by_side(fits: Mapping[str, Fit], prob: float) -> pd.DataFrame:
    """The fits' summaries as text, a column each."""
    columns = {name: fit.summary(prob).apply(with_interval, axis=1) for name, fit in fits.items()}
    return pd.concat(columns, axis=1, sort=False).fillna("")


@checked
def compare(
    fits: Mapping[str, Fit],
    *,
    score: Literal["auto", "new", "all"] = "auto",
    folds: int = 5,
    prob: Probability = 0.95,
) -> Comparison:
    """Compare fits of one study by their estimates, and by cross-validation through ArviZ.

    Each fit is repeated with its own settings, leaving out each fold of subjects in turn.

    Parameters
    ----------
    fits : dict
        Two or more fits, by name.
    score : {"auto", "new", "all"}
        Score the new readings given the reference's, or all readings. Only "all" can rank models
        of the trait, so "auto" takes it when every fit is Bayesian.
    folds : int
        Number of folds. Each spans the whole range of true values.
    prob : float
        Probability of the estimates' intervals.

    Returns
    -------
    Comparison

    Raises
    ------
    DataError
        If the fits are of different data.
    """
    if len(fits) < 2:
        raise DataError("compare needs two or more fits by name, such as {'EB': eb, 'Bayes': bayes}.")
    require_same_data(fits)
    for name, fit in fits.items():
        if not (fit.record.repeatable and can_collapse(fit.model)):
            cause = (
                "its true values cannot be integrated out"
                if fit.record.repeatable
                else "only you can repeat it"
            )
            raise DataError(
                f"{name!r} cannot be scored on held-out subjects, since {cause}. Use plot_forest to set the "
                "estimates side by side."
            )
    first = next(iter(fits.values()))
    require_count("folds", folds, 2, min(100, first.study.n_subjects))
    if score == "auto":
        score = "all" if all(fit.record.joint for fit in fits.values()) else "new"
    labels = first.study.subjects[first.study.order_by_level]
    pointwise = pd.DataFrame(
        {name: _held_out(name, fit, score, folds) for name, fit in fits.items()},
        pd.Index(labels, name="subject"),
    )
    if score == "new":
        pointwise = pointwise[first.study.new.count[first.study.order_by_level] > 0]
    return Comparison(
        dict(fits), estimates_table(fits, prob), _ranked(pointwise, folds), pointwise, score, folds, prob
    )


def require_same_data(fits: Mapping[str, Fit]) -> None:
    """Refuse fits of different readings."""
    (first_name, first), *others = fits.items()
    for name, fit in others:
        if fit.study is not first.study and not _same_readings(first.study, fit.study):
            raise DataError(
                f"{first_name!r} and {name!r} are fits of different data, so they cannot be "
                "compared. Fit both to one study."
            )


def _same_readings(first: Study, second: Study) -> bool:
    """Labels, order, times and occasions may differ, so an extension can meet the plain model."""
    one, other = (
        study.take(study.order_by_level).table[["method", "subject", "value"]] for study in (first, second)
    )
    return np.array_equal(one, other)


def _held_out(name: str, fit: Fit, score: str, folds: int) -> Floats:
    order = fit.study.order_by_level
    fold = np.arange(order.size) % folds
    scores = np.empty(order.size)
    # Every fit is scored on the same readings, whether or not it left gross errors out.
    sound = GrossErrors.find(replace(fit.study, gross_errors="exclude")).kept(fit.study)
    fitted = replace(fit.kept, gross_errors="keep")
    for k in range(folds):
        try:
            refit = fit.record.refit(fitted.take(order[fold != k]), REFIT_DRAWS)
        except DataError as error:
            raise DataError(
                f"{name!r} cannot be refitted without fold {k + 1} of {folds}; more folds leave out less. "
                f"{error}"
            ) from None
        unseen = sound.take(order[fold == k])
        scores[fold == k] = log_predictive(refit, unseen)
        if score == "new":
            seen = np.flatnonzero(unseen.reference.count > 0)
            alone = unseen.select(new=False).take(seen)
            scores[np.flatnonzero(fold == k)[seen]] -= log_predictive(refit, alone) if seen.size else 0
    return scores


def log_predictive(fit: Fit, study: Study) -> Floats:
    """Log density of each subject's readings, averaged over the fit's draws."""
    from bayes_methcomp.model.quadrature import first_grid

    # Sized on a few draws, with a margin for the rest.
    grid = first_grid(fit.model, study, fit.typical).adapted(fit.thinned(20)).enlarged(finer=1.3, wider=0.3)
    log_likelihood = grid.integrate(fit.thinned(REFIT_DRAWS))[0]
    return logsumexp(log_likelihood, axis=0) - np.log(len(log_likelihood))


def _ranked(pointwise: pd.DataFrame, folds: int) -> pd.DataFrame:
    import xarray as xr
    from arviz_stats import compare as arviz_compare
    from arviz_stats.utils import ELPDDataLOOKFold

    # ArviZ's stacking exponentiates these. A subject's best score can be taken from all without changing it.
    relative = pointwise.sub(pointwise.max(axis=1), axis=0)
    results = {
        name: ELPDDataLOOKFold(
            n_folds=folds,
            elpd=scores.sum(),
            se=scores.std(ddof=0) * len(scores) ** 0.5,
            p=np.nan,
            n_samples=REFIT_DRAWS,
            n_data_points=len(scores),
            scale="log",
            warning=False,
            good_k=np.nan,
            elpd_i=xr.DataArray(relative[name].to_numpy(), dims="subject"),
        )
        for name, scores in pointwise.items()
    }
    return arviz_compare(results, round_to="none").drop(columns="p")
