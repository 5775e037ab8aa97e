"""`bland_altman`: from a study's readings to differences and their variance."""

from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd

from bayes_methcomp.arguments import Probability, checked
from bayes_methcomp.arrays import Floats
from bayes_methcomp.classical.differences import BlandAltman, Components, Singles
from bayes_methcomp.exceptions import DataError
from bayes_methcomp.robust.gross_errors import GrossErrors, announce
from bayes_methcomp.study.readings import Readings, every_difference
from bayes_methcomp.study.requirements import require_varying
from bayes_methcomp.study.study import Study

MIN_SUBJECTS = 3


@checked
def bland_altman(
    study: Study,
    *,
    scale: Literal["difference", "ratio", "log", "percent"] = "difference",
    true_value: Literal["auto", "constant", "varying"] = "auto",
    interval: Literal["auto", "exact", "mover", "approximate"] = "auto",
    coverage: Probability = 0.95,
) -> BlandAltman:
    """Compute Bland and Altman's limits of agreement. No replicates are needed.

    Parameters
    ----------
    study : Study
        The data.
    scale : {"difference", "ratio", "log", "percent"}
        New less reference; their ratio, analysed by its logarithm; that logarithm; or the
        difference as a percentage of their average.
    true_value : {"auto", "constant", "varying"}
        Whether a subject's true value is the same for all its replicates, or only for each pair.
        "auto" is "varying" for a study with occasions or times.
    interval : {"auto", "exact", "mover", "approximate"}
        Intervals for the limits. "auto" is exact for single pairs and MOVER for replicates, unless the
        tails are plainly heavy: limits that hold too few differences are then widened, and the intervals
        allow for the tails. The others assume normal differences; "approximate" is Bland and Altman's.
    coverage : float
        The share of differences between the limits.

    Returns
    -------
    BlandAltman

    Warns
    -----
    FitWarning
        If a gross error was left out.

    Examples
    --------
    >>> import bayes_methcomp as bmc
    >>> bmc.bland_altman(bmc.simulate(seed=1)).summary().index.tolist()
    ['mean_difference', 'lower_limit', 'upper_limit', 'sd_difference']
    """
    if scale in ("difference", "percent"):
        study.require_same_units("Use scale='ratio'.")
    gross = GrossErrors.find(whole := study)
    study = gross.kept(whole)
    pairing: str = (
        true_value if true_value != "auto" else "constant" if study.design == "plain" else "varying"
    )
    if pairing == "constant":
        raw = [method.select(study.seen_by_both[method.subject]) for method in study.methods.values()]
    else:
        raw = list(_simultaneous(study))
    if (n_subjects := int((raw[0].count > 0).sum())) < MIN_SUBJECTS:
        raise DataError(
            f"Too few subjects: {n_subjects} have readings of both methods that can be "
            f"paired, and limits need {MIN_SUBJECTS}."
        )
    for method in raw:
        require_varying(method.name, method.value)
    if max(method.count.max() for method in raw) == 1:
        pairing = "single"
        raw = [method.select(np.argsort(method.subject)) for method in raw]
    if interval == "exact" and pairing != "single":
        raise DataError("Exact intervals exist only for single pairs. With replicates use interval='mover'.")

    seen = raw[0].count > 0
    subject = np.flatnonzero(seen) if pairing == "constant" else raw[0].subject
    average = (
        (raw[0].mean + raw[1].mean)[seen] / 2 if pairing == "constant" else (raw[0].value + raw[1].value) / 2
    )
    reference, new = (_rescaled(study, method, scale, subject, average, pairing) for method in raw)
    if pairing == "constant":
        difference = (new.mean - reference.mean)[seen]
        components = _of_means(difference, reference, new)
        crossed = every_difference(new.evenly(new.value, subject), reference.evenly(reference.value, subject))
        singles = Singles(crossed.ravel(), np.repeat(subject, crossed.shape[1]))
    else:
        difference = new.value - reference.value
        components = _of_pairs(replace(new, value=difference))
        singles = Singles(difference, subject)
    if np.ptp(singles.difference) <= 1e-12 * np.abs(new.value).max():
        components = _of_rounding(components, study.difference_step * (scale == "difference"))
    elif interval == "auto" and singles.heavy_tailed(components.mean):
        interval = "robust"  # type: ignore[assignment]
    if interval == "auto":
        interval = "exact" if pairing == "single" else "mover"
    points = pd.DataFrame(
        {
            "subject": study.subjects[subject],
            "average": average,
            "difference": np.exp(difference) if scale == "ratio" else difference,
        }
    )
    announce(gross.table(whole))
    left_out = len(study.table) - reference.value.size - new.value.size
    return BlandAltman(
        whole, points, pairing, scale, interval, coverage, left_out, components, singles, gross
    )


def _simultaneous(study: Study) -> tuple[Readings, Readings]:
    if study.design == "time":
        moments = np.unique(study.table["time"], return_inverse=True)[1]
        return replace(study, table=study.table.assign(replicate=moments)).pairs
    if not study.paired:
        raise DataError(
            "A varying true value needs to know which readings are pairs. Read the study with occasion=."
        )
    return study.pairs


def _rescaled(
    study: Study, method: Readings, scale: str, subject: np.ndarray, average: Floats, pairing: str
) -> Readings:
    if scale == "difference":
        return method
    basis = method.value
    if scale == "percent":
        basis = average[np.searchsorted(subject, method.subject)] if pairing == "constant" else average
    if (bad := np.flatnonzero(basis <= 0)).size:
        raise DataError(
            f"scale={scale!r} needs positive "
            f"{'averages' if scale == 'percent' else 'readings, for their logarithm'}, but "
            "subject "
            f"{str(study.subjects[method.subject[bad[0]]])!r} has {basis[bad[0]]:g}. Use scale='difference'."
        )
    return replace(method, value=100 * method.value / basis if scale == "percent" else np.log(method.value))


def _of_means(difference: Floats, *methods: Readings) -> Components:
    """Bland and Altman (1999), section 5.2: add back what averaging the replicates took away."""
    variances, dfs = [difference.var(ddof=1)], [difference.size - 1]
    for method in methods:
        count = method.count[method.count > 0]
        if count.max() > 1:
            variances.append((1 - np.mean(1 / count)) * method.within_variance)
            dfs.append(int(count.sum()) - count.size)
    return Components(difference.mean(), variances[0] / difference.size, np.array(variances), np.array(dfs))


def _of_rounding(components: Components, step: float) -> Components:
    """Differences that are all equal still hide as much as their rounding does."""
    if not step:
        raise DataError(
            "Every difference is the same. Check that one method was not computed from the other."
        )
    variance = step**2 / 12
    return Components(
        components.mean, variance / (components.dfs[0] + 1), np.array([variance]), components.dfs[:1]
    )


def _of_pairs(differences: Readings) -> Components:
    """Bland and Altman (2007): a one-way analysis of variance of the pairs' differences."""
    seen = differences.count > 0
    count, mean, total = differences.count[seen], differences.value.mean(), differences.value.size
    between = np.sum(count * (differences.mean[seen] - mean) ** 2) / (count.size - 1)
    if total == count.size:
        return Components(mean, between / total, np.array([between]), np.array([total - 1]))
    within, typical_count = differences.within_variance, (total - count @ count / total) / (count.size - 1)
    mean_variance = (
        max(between - within, 0) / typical_count * (count @ count) / total + min(within, between)
    ) / total
    variances = np.array([between, (typical_count - 1) * within]) / typical_count
    return Components(mean, mean_variance, variances, np.array([count.size - 1, total - count.size]))
