"""The independent pieces of each subject's readings that show each source of error."""

from dataclasses import dataclass

import numpy as np

from bayes_methcomp.arrays import Floats, divide
from bayes_methcomp.study.study import Readings, Study


@dataclass(frozen=True)
class OwnLine:
    """Each subject's least-squares line in time through one method's readings; flat without times."""

    slope: Floats
    time_mean: Floats
    time_squares: Floats
    residual: Floats
    squares: Floats
    df: Floats


def own_line(study: Study, method: Readings) -> OwnLine:
    """Fit each subject's own line."""
    elapsed = study.elapsed(method)
    time, value = method.centred(elapsed), method.centred(method.value)
    time_squares = method.total(time**2)
    # Equal times leave rounding noise, which must not pass for spread.
    time_squares[time_squares < 1e-18 * np.max(elapsed**2, initial=0)] = 0
    slope = divide(method.total(time * value), time_squares)
    residual = value - slope[method.subject] * time
    df = np.maximum(method.count - 1.0 - (time_squares > 0), 0)
    return OwnLine(slope, method.average(elapsed), time_squares, residual, method.total(residual**2), df)


@dataclass(frozen=True)
class Matched:
    """Each method's estimate of the same true value, for the subjects that have both.

    A weight is the estimate's error variance as a share of one reading's.
    """

    subject: np.ndarray
    reference: Floats
    new: Floats
    reference_weight: Floats
    new_weight: Floats


def matched(study: Study) -> Matched:
    """Match the methods: by their means, their shared occasions, or the reference's line in time."""
    reference, new = study.pairs if study.linked else (study.reference, study.new)
    usable = (reference.count > 0) & (new.count > 0)
    value, weight = reference.mean, divide(1, reference.count)
    if study.design == "time":
        line, gap = own_line(study, reference), new.average(study.elapsed(new))
        value = value + line.slope * gap
        weight = weight + divide(gap**2, line.time_squares)
        usable &= (line.time_squares > 0) | (gap == 0)
    subject = np.flatnonzero(usable)
    return Matched(subject, value[subject], new.mean[subject], weight[subject], 1 / new.count[subject])
