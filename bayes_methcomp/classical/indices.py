"""Indices of agreement from the moments of pairs, and their textbook intervals for normal single pairs."""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import chndtrix, fdtri, ndtri

from bayes_methcomp.arrays import Floats, Tensor

# Beyond this many SDs from zero, the far tail of a normal difference holds under 1e-15.
ONE_SIDED_SDS = 8


class Moments(NamedTuple):
    """Of some pairs, with `size` as the divisor."""

    size: Floats
    mean_difference: Floats
    difference_variance: Floats
    reference_variance: Floats
    new_variance: Floats

    @staticmethod
    def terms(reference: Floats, new: Floats) -> list[Floats]:
        """What `of` needs the totals of."""
        # Measuring from the middle keeps the squares from cancelling.
        centred = new - reference, reference - reference.mean(), new - new.mean()
        return [np.ones(new.size), *centred, *(each**2 for each in centred)]

    @classmethod
    def of(cls, totals: Floats) -> Self:
        """From those totals."""
        means, squares = totals[1:4] / totals[0], totals[4:7] / totals[0]
        return cls(totals[0], means[0], *np.maximum(squares - means**2, 0))

    @property
    def mean_square(self) -> Floats:
        """Of the differences."""
        return self.mean_difference**2 + self.difference_variance

    @property
    def concordance(self) -> Floats:
        """Lin (1989)."""
        return 1 - self.mean_square / (self.reference_variance + self.new_variance + self.mean_difference**2)

    @property
    def mean_squares(self) -> tuple[Floats, Floats, Floats]:
        """Of subjects, methods and error, in a two-way analysis of variance."""
        error, factor = self.difference_variance / 2, self.size / (self.size - 1)
        subjects = self.reference_variance + self.new_variance - error
        return factor * subjects, self.size * self.mean_difference**2 / 2, factor * error

    def normal_deviation(self, coverage: float) -> Floats:
        """The size that this share of normal differences stay within (Lin 2000, before his approximation)."""
        mean, sd = np.abs(self.mean_difference), np.sqrt(2 * self.mean_squares[2])
        shift = np.minimum(mean / np.maximum(sd, 1e-300), ONE_SIDED_SDS)
        # The quantile is slow, and a jackknife's many shifts differ little.
        knots = np.linspace(shift.min(), shift.max(), 65)
        return mean + sd * np.interp(shift, knots, np.sqrt(chndtrix(coverage, 1, knots**2)) - knots)


def icc(subjects: Tensor, methods: Tensor, error: Tensor, size: Tensor, n_methods: int = 2) -> Tensor:
    """McGraw and Wong's (1996) ICC(A,1), from the mean squares."""
    return (subjects - error) / (subjects + (n_methods - 1) * error + n_methods * (methods - error) / size)


def icc_limits(
    subjects: float, methods: float, error: float, size: float, n_methods: int, prob: float
) -> Floats:
    """Their table 7: the same formula, with the subjects' mean square at its F limits."""
    estimate = icc(subjects, methods, error, size, n_methods)
    weight = n_methods * estimate / (size * (1 - estimate))
    parts = np.array([weight * methods, (1 + weight * (size - 1)) * error])
    df = parts.sum() ** 2 / np.sum(parts**2 / ((n_methods - 1) * np.array([1, size - 1])))
    ratios = fdtri(size - 1, df, np.array([1 + prob, 1 - prob]) / 2)
    return icc(subjects / ratios, methods, error, size, n_methods)


def concordance_limits(moments: Moments, prob: float) -> Floats:
    """Lin (1989, corrected in 2000), on Fisher's scale."""
    value, sds = moments.concordance, np.sqrt(moments.reference_variance * moments.new_variance)
    correlation = (moments.reference_variance + moments.new_variance - moments.difference_variance) / (
        2 * sds
    )
    shift, rest = moments.mean_difference**2 / sds, 1 - value**2
    variance = (
        (1 - correlation**2) * value**2 / (rest * correlation**2)
        + 2 * value**3 * (1 - value) * shift / (correlation * rest**2)
        - value**4 * shift**2 / (2 * correlation**2 * rest**2)
    ) / (moments.size - 2)
    return np.tanh(np.arctanh(value) + np.array([-1, 1]) * ndtri((1 + prob) / 2) * np.sqrt(variance))


def lins_deviation(moments: Moments, coverage: float, prob: float) -> Floats:
    """The total deviation index and its limits, as Lin, Hedayat, Sinha and Yang (2002) approximate them."""
    square = moments.mean_square * moments.size / (moments.size - 1)
    error = np.sqrt(2 * (1 - moments.mean_difference**4 / square**2) / (moments.size - 2))
    reach = np.array([0, -1, 1]) * ndtri((1 + prob) / 2) * error
    return ndtri((1 + coverage) / 2) * np.sqrt(square * np.exp(reach))
