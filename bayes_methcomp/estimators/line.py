"""A first line between the methods, by moments."""

import numpy as np

from bayes_methcomp.arrays import Floats
from bayes_methcomp.study.readings import Matched


def weighted_line(pair: Matched, weight: Floats, covariance: Floats) -> dict[str, float] | None:
    """An efficient errors-in-variables line, so that its own error does not pass for the methods'.

    `covariance` is the slope times the error variance of each reference mean, which is what least
    squares loses. The result is None where that correction would outweigh the data.
    """
    reference_mean, new_mean = (np.average(values, weights=weight) for values in (pair.reference, pair.new))
    reference, new = pair.reference - reference_mean, pair.new - new_mean
    products = np.sum(weight * reference * new)
    corrected = products + np.sum(weight * covariance)
    if abs(np.sum(weight * covariance)) > abs(products):
        return None
    slope = corrected / np.sum(weight * reference**2)
    return {"differential_bias": new_mean - slope * reference_mean, "proportional_bias": slope}
