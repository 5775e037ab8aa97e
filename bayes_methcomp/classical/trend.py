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
# A line that passes through every point leaves this share of the differences' SD. Set by judgement.
LEAST_SHARE = 1e-3


class Trend:
    """The two lines of Bland and Altman (1999), section 3.2, and a weighted line with a flexible SD.

    One reading's SD is `single` times that of a point, and `overall_sd` if the level is ignored.
    """

    def __init__(
        self, average: Floats, difference: Floats, cluster: Ints, single: float, overall_sd: float
    ) -> None:
        if cluster.max() + 1 < MIN_FOR_REGRESSION or np.ptp(average) == 0:
            raise DataError(
                f"Regression-based limits need {MIN_FOR_REGRESSION} or more subjects at "
                "different levels. Use summary()."
            )
        self.average, self.difference, self.cluster, self.single = average, difference, cluster, single
        self.terms = np.column_stack([np.ones(average.size), average])
        self.line = robust_least_squares(self.terms, difference, cluster)
        residual = difference - self.terms @ self.line.estimate
        self.sd_line = robust_least_squares(self.terms, single * HALF_NORMAL * np.abs(residual), cluster)
        self.residual_sd = float(np.sqrt(residual @ residual / (residual.size - 2)))
        self._least = overall_sd * (self.residual_sd < LEAST_SHARE * overall_sd)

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
        return Profile.of(self._span, Scatter.of_residuals(np.hypot(residual, self._least)), self.average)

    def reach(self, levels: Floats, coverage: float, rng: np.random.Generator) -> Floats:
        """How far the limits lie from the weighted line: the estimate in row 0, and draws below it."""
        profile = self._profile(residual := self.weighted[1])
        sizes = np.hypot(residual, self._least) / profile(self.average)
        size, z = effective_size(sizes, self.cluster), ndtri((1 + coverage) / 2)
        sd = profile.draw(levels, rng.standard_normal((N_DRAWS + 1, 2)), rng, allowance=sizes.size / size)
        return self.single * z * sd * widening(sizes / z, coverage, size, rng)[:, None]
