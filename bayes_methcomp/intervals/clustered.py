"""Confidence intervals that take subjects, and not their several readings, as independent."""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtri, stdtrit

from bayes_methcomp.arrays import Floats, Ints

# Fewer cannot show how subjects differ.
MIN_SUBJECTS = 3
# An interval narrower than this share of its estimate shows only that the subjects are all alike in it.
ROUNDING_NOISE = 1e-10


def jackknife(statistic: Callable[[Floats], Floats], sums: Floats, prob: float) -> Floats:
    """A statistic of some totals, then its limits. `sums` has a column of their terms for each subject.

    The degrees of freedom are Satterthwaite's for the jackknife's own variance, so heavy tails lower them.
    """
    total, size = sums.sum(axis=1, keepdims=True), sums.shape[1]
    with np.errstate(all="ignore"):
        estimate, without = statistic(total)[0], statistic(total - sums)
        squares = (without - without.mean()) ** 2
        df = np.fmin(2 * size * squares.mean() ** 2 / squares.var(), size - 1)
        reach = stdtrit(df, (1 + prob) / 2) * np.sqrt((size - 1) * squares.mean())
    shown = size >= MIN_SUBJECTS and reach > ROUNDING_NOISE * abs(estimate)
    return estimate + np.array([0, -reach, reach] if shown else [0, np.nan, np.nan])


def share(marked: np.ndarray, weight: Floats, subject: Ints, prob: float) -> Floats:
    """The weighted share that is marked, then Wilson's limits at the effective size (Kish 1965)."""
    if not marked.size:
        return np.full(3, np.nan)
    subject = np.unique(subject, return_inverse=True)[1]
    weight = weight / weight.sum()
    estimate, of_subjects = float(np.clip(weight @ marked, 0, 1)), np.bincount(subject, weight)
    least, most = 1 / (of_subjects @ of_subjects), 1 / (weight @ weight)
    size, score = least, ndtri((1 + prob) / 2)
    if of_subjects.size < marked.size and of_subjects.size < MIN_SUBJECTS:
        return np.array([estimate, np.nan, np.nan])
    # With all or none marked, nothing shows that a subject's readings are any more than one.
    if of_subjects.size < marked.size and marked.any() and not marked.all():
        # Bell and McCaffrey's (2002) correction for each subject's leverage.
        variance = np.sum(np.bincount(subject, weight * (marked - estimate)) ** 2 / (1 - of_subjects))
        variance *= (stdtrit(max(least - 1, 1), (1 + prob) / 2) / score) ** 2
        size = np.clip(estimate * (1 - estimate) / max(variance, 1e-300), least, most)
    pull = score**2 / size
    reach = np.sqrt(pull * estimate * (1 - estimate) + pull**2 / 4)
    lower, upper = (estimate + pull / 2 + np.array([-reach, reach])) / (1 + pull)
    return np.array([estimate, np.clip(lower, 0, estimate), np.clip(upper, estimate, 1)])
