"""How Bland and Altman's differences, and their spread, change with the average."""

from functools import cached_property

import numpy as np
from scipy.special import ndtri

from bayes_methcomp.arrays import Floats, Ints
from bayes_methcomp.exceptions import DataError
from bayes_methcomp.intervals.wald import HALF_NORMAL, N_DRAWS, Wald, robust_least_squares
from bayes_methcomp.model.parts.base import Span
from bayes_methcomp.robust.profile import Profile, Scatter
from bayes_methcomp.robust.tails import effective_size, widening

MIN_FOR_REGRESSION = 8
# The line and the SD curve are fitted in turn so many times. Set by judgement.
N_ROUNDS = 4


class Trend:
    """The two lines of Bland and Altman (1999), section 3.2, and a weighted line with a flexible SD.

    A difference of single readings has `within` more variance than a point. No SD is below `least`.
    """

    def __init__(
        self, average: Floats, difference: Floats, cluster: Ints, within: float, least: float
    ) -> None:
        if cluster.max() + 1 < MIN_FOR_REGRESSION or np.ptp(average) == 0:
            raise DataError(
                f"Regression-based limits need {MIN_FOR_REGRESSION} or more subjects at "
                "different levels. Use summary()."
            )
        self.average, self.difference, self.cluster, self._least = average, difference, cluster, least
        self.terms = np.column_stack([np.ones(average.size), average])
        self.line = robust_least_squares(self.terms, difference, cluster)
        residual = difference - self.terms @ self.line.estimate
        self.residual_sd = float(np.sqrt(residual @ residual / (residual.size - 2)))
        self._single = np.sqrt(1 + within / max(self.residual_sd, least) ** 2)
        self.sd_line = robust_least_squares(
            self.terms, self._single * HALF_NORMAL * np.abs(residual), cluster
        )
        # Two readings of zero agree whatever the error.
        self._informative = (average != 0) | (difference != 0) | (average.min() < 0)

    @cached_property
    def weighted(self) -> tuple[Wald, Floats]:
        """The weighted line, and the residuals about it."""
        # Weighting by the level first keeps the highest of many decades from setting the line for the lowest.
        sd = np.exp(self._span.log_level(self.average))
        for _ in range(N_ROUNDS):
            line = robust_least_squares(self.terms / sd[:, None], self.difference / sd, self.cluster)
            residual = (self.difference - self.terms @ line.estimate) * np.sqrt(sd.size / (sd.size - 2))
            sd = self._profile(residual)(self.average)
        return line, residual

    @property
    def _span(self) -> Span:
        return Span(*np.quantile(self.average, [0, 0.5, 1]))

    def _profile(self, residual: Floats) -> Profile:
        return Profile.of(
            self._span,
            Scatter.of(np.maximum(residual**2, self._least**2), 1.0 * self._informative),
            self.average,
        )

    def reach(self, levels: Floats, coverage: float, rng: np.random.Generator) -> Floats:
        """How far the limits lie from the weighted line: the estimate in row 0, and draws below it."""
        profile = self._profile(residual := self.weighted[1])
        sizes = (np.maximum(np.abs(residual), self._least) / profile(self.average))[self._informative]
        size, z = effective_size(sizes, self.cluster[self._informative]), ndtri((1 + coverage) / 2)
        sd = profile.draw(levels, rng.standard_normal((N_DRAWS + 1, 2)), rng, allowance=sizes.size / size)
        return self._single * z * sd * widening(sizes / z, coverage, size, rng)[:, None]
