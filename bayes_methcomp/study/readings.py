"""One method's readings, and the statistics that every analysis takes from them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayes_methcomp.arrays import Floats, Ints, divide
from bayes_methcomp.study.rounding import common_step

# With an SD above this share of the step, replicates share under 1% of their rounding's variance.
TIED_BELOW = 0.45
# One, two or three replicates fill so many ranks equally, and more are well enough summed up by them.
N_RANKS = 6


@dataclass(frozen=True, eq=False)
class Readings:
    """One method's rows of a study's table, and their statistics by subject.

    `replicate` is a reading's place in its subject's series, or its occasion in a linked study.
    `row` is where its table had it.
    """

    name: str
    units: str
    n_subjects: int
    subject: Ints
    value: Floats
    replicate: Ints
    time: Floats | None = None
    row: Ints | None = None

    def labelled(self, quantity: str) -> str:
        """Name a quantity with this method's units."""
        return f"{quantity} ({self.units})" if self.units else quantity

    def total(self, values: np.ndarray) -> Floats:
        """Sum a quantity over each subject's readings."""
        return np.bincount(self.subject, values, self.n_subjects).astype(float)

    def average(self, values: Floats) -> Floats:
        """Average a quantity over each subject's readings; zero for a subject without any."""
        return divide(self.total(values), self.count)

    def centred(self, values: Floats) -> Floats:
        """Subtract each subject's own average from a quantity."""
        return values - self.average(values)[self.subject]

    @cached_property
    def count(self) -> Ints:
        """Number of readings of each subject."""
        return np.bincount(self.subject, minlength=self.n_subjects)

    @cached_property
    def mean(self) -> Floats:
        """Mean reading of each subject."""
        return self.average(self.value)

    @property
    def seen_means(self) -> Floats:
        """Those of the subjects that have any reading."""
        return self.mean[self.count > 0]

    @cached_property
    def sum_of_squares(self) -> Floats:
        """Sum of squares about each subject's mean."""
        return self.total(self.centred(self.value) ** 2)

    @property
    def within_variance(self) -> float:
        """Pooled variance of replicates; NaN without any."""
        return float(divide(self.sum_of_squares.sum(), np.maximum(self.count - 1, 0).sum(), np.nan))

    @cached_property
    def resolution(self) -> float:
        """The unit that the readings were rounded to; zero if they show none."""
        return common_step(self.value)

    @cached_property
    def often_tied(self) -> bool:
        """Whether, in some third of the range, replicates vary so little that they round alike."""
        replicated = np.flatnonzero(self.count > 1)
        variance = self.sum_of_squares[replicated] / (self.count[replicated] - 1)
        thirds = np.array_split(variance[np.lexsort((variance, self.mean[replicated]))], 3)
        return any(third.size and third.mean() < (TIED_BELOW * self.resolution) ** 2 for third in thirds)

    @property
    def place(self) -> Ints:
        """Each reading's rank among its subject's, by replicate."""
        rank = np.argsort(np.lexsort((self.replicate, self.subject)))
        return rank - (np.cumsum(self.count) - self.count)[self.subject]

    def evenly(self, values: Floats, subjects: Ints) -> Floats:
        """For each of these subjects, a quantity at `N_RANKS` evenly spaced ranks of its readings."""
        ordered, first = values[np.lexsort((values, self.subject))], np.cumsum(self.count) - self.count
        ranks = np.outer(self.count[subjects], (np.arange(N_RANKS) + 0.5) / N_RANKS).astype(int)
        return ordered[first[subjects, None] + ranks]

    def select(self, rows: Any) -> Readings:
        """Keep the given readings, in the given order."""
        return replace(
            self,
            subject=self.subject[rows],
            value=self.value[rows],
            replicate=self.replicate[rows],
            time=None if self.time is None else self.time[rows],
            row=None if self.row is None else self.row[rows],
        )


@dataclass(frozen=True)
class OwnLine:
    """Each subject's least-squares line in time through one method's readings; flat without times."""

    slope: Floats
    time_mean: Floats
    time_squares: Floats
    residual: Floats
    squares: Floats
    df: Floats

    @classmethod
    def through(cls, method: Readings, elapsed: Floats) -> OwnLine:
        """Fit the lines, given the time of each reading."""
        time, value = method.centred(elapsed), method.centred(method.value)
        time_squares = method.total(time**2)
        # Equal times leave rounding noise, which must not pass for spread.
        time_squares[time_squares < 1e-18 * np.max(elapsed**2, initial=0)] = 0
        slope = divide(method.total(time * value), time_squares)
        residual = value - slope[method.subject] * time
        df = np.maximum(method.count - 1.0 - (time_squares > 0), 0)
        return cls(slope, method.average(elapsed), time_squares, residual, method.total(residual**2), df)


@dataclass(frozen=True)
class Matched:
    """Each method's estimate of the same true value, for the subjects that have both.

    A weight is the estimate's error variance as a share of one reading's.
    """

    subject: Ints
    reference: Floats
    new: Floats
    reference_weight: Floats
    new_weight: Floats


def every_difference(first: Floats, second: Floats) -> Floats:
    """Row by row, each value of the first less each of the second."""
    return (first[:, :, None] - second[:, None, :]).reshape(len(first), -1)
