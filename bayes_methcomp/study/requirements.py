"""What a study must hold before the measurement model can be fitted to it."""

import numpy as np
import pandas as pd

from bayes_methcomp.arrays import Floats
from bayes_methcomp.exceptions import DataError
from bayes_methcomp.study.readings import OwnLine, Readings
from bayes_methcomp.study.study import Study

# Chosen, not fitted: the fewest subjects for a line and two SD curves, and for an SD from replicates.
MIN_SUBJECTS = 8
MIN_REPLICATED = 5
# Chosen: rounding alone seldom leaves this share of subjects with every reading at the lowest value.
MAX_SHARE_AT_FLOOR = 0.15


def require_distinct(study: Study) -> None:
    """Refuse a study whose two methods are the same column twice."""
    reference, new = study.pairs
    if reference.value.size > 1 and np.array_equal(reference.value, new.value):
        raise DataError(
            f"{reference.name} and {new.name} have identical readings, so there is nothing to compare. "
            "Check that one column was not copied into the other."
        )


def require_varying(name: str, values: Floats) -> None:
    """Refuse a method that reads the same throughout, as a dead channel does."""
    if np.ptp(values) == 0:
        raise DataError(
            f"Every reading of {name} is {values[0]:g}: there is no spread between subjects. "
            "Check the column, and include subjects from across the range."
        )


def require_fittable(study: Study) -> None:
    """Raise a DataError that names whatever keeps the model from being identified."""
    reference = study.reference
    if (both := int(study.seen_by_both.sum())) < MIN_SUBJECTS:
        raise DataError(
            f"Too few subjects: {both} were measured by both methods, and bias against level needs at least "
            f"{MIN_SUBJECTS}. Measure more subjects, spread over the range; more replicates do not help."
        )
    if (replicated := int((reference.count > 1).sum())) < MIN_REPLICATED:
        raise DataError(
            f"The reference {reference.name} has replicates for {replicated} "
            "subjects, so its error cannot be "
            f"told from the true values. Measure at least {MIN_REPLICATED} subjects "
            "twice or more with it, or "
            "use bland_altman, which needs no replicates."
        )
    require_distinct(study)
    if study.design == "time":
        _require_trend(study)
    if study.linked:
        _require_shared_occasions(study)
    for role, method in study.methods.items():
        _require_variation(method, study.lines[role])
        _require_no_floor(method)
    _require_spread(study)


def _require_trend(study: Study) -> None:
    line = study.lines["reference"]
    usable = int(((line.time_squares > 0) & (line.df > 0)).sum())
    if usable < MIN_REPLICATED or study.matched.subject.size < MIN_SUBJECTS:
        raise DataError(
            f"A trend in time needs at least {MIN_SUBJECTS} subjects with reference readings at two or more "
            f"different times, and {MIN_REPLICATED} of them with three or more readings; {usable} have both. "
            "Leave out time= to treat the true value as constant."
        )


def _require_shared_occasions(study: Study) -> None:
    shared = study.pairs[0].count
    if (shared > 1).sum() < MIN_REPLICATED or (shared > 0).sum() < MIN_SUBJECTS:
        raise DataError(
            f"Linked replicates need at least {MIN_SUBJECTS} subjects with an "
            "occasion shared by both methods, "
            f"and {MIN_REPLICATED} with two or more; the study has "
            f"{(shared > 0).sum()} and {(shared > 1).sum()}. "
            "Give simultaneous readings the same occasion, or leave out occasion=."
        )


def _require_variation(method: Readings, line: OwnLine) -> None:
    require_varying(method.name, method.value)
    if line.df.sum() >= MIN_REPLICATED and line.squares.sum() <= 1e-22 * np.sum(method.value**2):
        raise DataError(
            f"The replicates of {method.name} are identical for every subject, so they show nothing of its "
            "error. If one reading was copied into several rows or columns, give it once."
        )


def _require_no_floor(method: Readings) -> None:
    lowest = method.value.min()
    seen = method.count > 0
    at_floor = int((seen & (method.total(method.value - lowest) == 0)).sum())
    if at_floor >= MIN_REPLICATED and at_floor > MAX_SHARE_AT_FLOOR * seen.sum():
        mass = "zeros" if lowest == 0 else f"readings at {lowest:g}"
        raise DataError(
            f"{method.name} has a mass of {mass}: {np.mean(method.value == lowest):.0%} of its readings, and "
            f"every reading of {at_floor} subjects. That is a detection limit, not measurement error, and "
            "would distort bias and precision. Compare the methods on the subjects in whom the analyte is "
            "measurable; fit_repeatability handles a zero baseline."
        )


def _require_spread(study: Study) -> None:
    # One gross error can hide the spread from the readings, but not from their ranks.
    if not (_shows_spread(study) or _shows_spread(_ranked(study))):
        raise DataError(
            "There is no spread between subjects beyond the error of "
            f"{study.reference.name}, so a proportional bias "
            "cannot be estimated. Check the subject column, and include subjects from across the range."
        )


def _ranked(study: Study) -> Study:
    return study.with_values(reference=pd.Series(study.reference.value).rank().to_numpy())


def _shows_spread(study: Study) -> bool:
    """Whether the reference's means differ by two standard errors more than its error explains."""
    reference, line = study.reference, study.lines["reference"]
    seen = reference.count > 0
    count, mean = reference.count[seen], reference.mean[seen]
    between = np.sum(count * (mean - np.average(mean, weights=count)) ** 2) / (count.size - 1)
    noise = line.squares.sum() / line.df.sum()
    return between > noise * (1 + 2 * np.sqrt(2 / (count.size - 1) + 2 / line.df.sum()))
