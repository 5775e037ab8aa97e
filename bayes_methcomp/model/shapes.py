"""Fixed functions of the true value from which the model's curves are built."""

from dataclasses import dataclass
from itertools import combinations_with_replacement, pairwise
from operator import mul
from typing import Any

import numpy as np

from bayes_methcomp.arrays import Floats, Tensor

# Set by judgement: a warp must gain this much log-likelihood, which is AIC's price for two constants.
WARP_PENALTY = 2.0
# Royston and Altman's powers.
FRACTIONAL_POWERS = (-2.0, -1.0, -0.5, 0.0, 0.5, 1.0, 2.0, 3.0)
FIRST_DEGREE = tuple((power,) for power in FRACTIONAL_POWERS)
SECOND_DEGREE = tuple(combinations_with_replacement(FRACTIONAL_POWERS, 2))
# Set by judgement: so many quantiles show the means' shape as well as all the subjects would, and
# this many warps are tried in each direction.
N_QUANTILES = 500
N_WARPS = 16


def fractional_terms(positive: Tensor, powers: tuple[float, ...]) -> list[Floats]:
    """Royston and Altman's terms: power 0 is the logarithm, and a repeat is multiplied by it."""
    terms: list[Floats] = []
    for index, power in enumerate(powers):
        if index and power == powers[index - 1]:
            terms.append(terms[-1] * np.log(positive))
        else:
            terms.append(positive**power if power else np.log(positive))
    return terms


@dataclass(frozen=True)
class Warp:
    """A smooth rescaling: linear within `width` of `origin` and logarithmic beyond.

    A width of zero gives the logarithm itself, and an infinite width a mere shift.
    """

    origin: float
    width: float

    def __call__(self, x: Tensor, xp: Any = np) -> Tensor:
        """Rescale true values."""
        if self.width == 0:
            return xp.log(xp.maximum(x - self.origin, 1e-300))
        return x - self.origin if np.isinf(self.width) else xp.arcsinh((x - self.origin) / self.width)

    def inverse(self, warped: Tensor, xp: Any = np) -> Tensor:
        """Return to true values, short of overflow."""
        if self.width == 0:
            return self.origin + xp.exp(xp.clip(warped, -300, 300))
        if np.isinf(self.width):
            return self.origin + warped
        return self.origin + self.width * xp.sinh(xp.clip(warped, -100, 100))

    def stretch(self, x: Tensor, xp: Any = np) -> Tensor:
        """Units of the true value per warped unit."""
        if np.isinf(self.width):
            return xp.ones_like(x, dtype="float64")
        return xp.maximum(xp.sqrt((x - self.origin) ** 2 + self.width**2), 1e-300)


def symmetrising_warp(means: Floats, standard_errors: Floats) -> Warp:
    """Find the warp under which the subjects' means look most normal; none unless clearly better."""
    order = np.argsort(means)
    order = order[np.linspace(0, order.size - 1, min(order.size, N_QUANTILES)).round().astype(int)]
    means, standard_errors = means[order], standard_errors[order]
    best, best_score = Warp(0.0, np.inf), WARP_PENALTY - means.size * np.log(means.std())
    tail = max(3, means.size // 10)
    for ends, side in ((slice(None, tail), -1), (slice(-tail, None), 1)):
        # The bend may be no sharper than the readings at that end can resolve.
        closest = max(np.ptp(means[ends]) / 4, float(np.median(standard_errors[ends])), 1e-6 * np.ptp(means))
        for distance in np.geomspace(closest, 4 * np.ptp(means), N_WARPS):
            warp = Warp(float(means[0 if side < 0 else -1] + side * distance), float(distance / 2))
            score = -means.size * np.log(warp(means).std()) - np.log(warp.stretch(means)).sum()
            if score > best_score:
                best, best_score = warp, score
    return best


def ramps(x: Tensor, knots: tuple[float, ...], zero_at: float, xp: Any = np) -> list[Tensor]:
    """Split ``x - zero_at`` into smooth rising pieces, one per stretch between evenly spaced knots.

    Positive weights on the pieces give a monotone curve that is straight in both tails.
    """
    softness = _softness(knots)
    beyond = [
        softness * (xp.logaddexp(0, (x - knot) / softness) - np.logaddexp(0, (zero_at - knot) / softness))
        for knot in knots
    ]
    return [first - second for first, second in pairwise([x - zero_at, *beyond, 0])]


def ramp_slopes(x: Tensor, knots: tuple[float, ...], xp: Any = np) -> list[Tensor]:
    """The slopes of those pieces, which sum to one."""
    beyond = [xp.exp(-xp.logaddexp(0, (knot - x) / _softness(knots))) for knot in knots]
    return [first - second for first, second in pairwise([1, *beyond, 0])]


def _softness(knots: tuple[float, ...]) -> float:
    """Set by judgement: a bend is 95% complete by the next knot."""
    return (knots[1] - knots[0]) / 3


def piece_weights(shapes: list[Tensor], xp: Any = np) -> list[Tensor]:
    """Positive weights with geometric mean one, whose logarithms have these sizes of tilt, bend and so on."""
    n_pieces = len(shapes) + 1
    position = (np.arange(n_pieces)[:, None] + 0.5) / n_pieces
    cosines = -np.sqrt(2 / n_pieces) * np.cos(np.pi * position * np.arange(1, n_pieces))
    return [xp.exp(sum(map(mul, row, shapes))) for row in cosines.tolist()]
