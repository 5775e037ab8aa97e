"""Fixed functions of the true value from which the model's curves are built."""

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
from scipy.special import expit

from bayes_methcomp.arrays import Floats

FRACTIONAL_POWERS = (-2.0, -1.0, -0.5, 0.0, 0.5, 1.0, 2.0, 3.0)
FIRST_DEGREE = tuple((power,) for power in FRACTIONAL_POWERS)
SECOND_DEGREE = tuple(combinations_with_replacement(FRACTIONAL_POWERS, 2))


def fractional_terms(positive: Floats, powers: tuple[float, ...]) -> list[Floats]:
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

    def __call__(self, x: Floats) -> Floats:
        """Rescale true values."""
        if self.width == 0:
            return np.log(np.maximum(x - self.origin, 1e-300))
        return x - self.origin if np.isinf(self.width) else np.arcsinh((x - self.origin) / self.width)

    def inverse(self, warped: Floats) -> Floats:
        """Return to true values."""
        if np.isinf(self.width):
            return self.origin + warped
        bounded = np.clip(warped, -100, 100) if self.width else np.clip(warped, -300, 300)
        return self.origin + (self.width * np.sinh(bounded) if self.width else np.exp(bounded))

    def stretch(self, x: Floats) -> Floats:
        """Units of the true value per warped unit."""
        if np.isinf(self.width):
            return np.ones_like(x, dtype=float)
        return np.maximum(np.hypot(x - self.origin, self.width), 1e-300)


def symmetrising_warp(means: Floats, errors: Floats) -> Warp:
    """Find the warp under which the subjects' means look most normal; none unless clearly better."""
    order = np.argsort(means)
    # A few hundred quantiles show the shape as well as all the subjects would.
    order = order[np.linspace(0, order.size - 1, min(order.size, 500)).round().astype(int)]
    means, errors = means[order], errors[order]
    best, best_score = Warp(0.0, np.inf), 2 - means.size * np.log(means.std())
    tail = max(3, means.size // 10)
    for ends, side in ((slice(None, tail), -1), (slice(-tail, None), 1)):
        # The bend may be no sharper than the readings at that end can resolve.
        closest = max(np.ptp(means[ends]) / 4, float(np.median(errors[ends])), 1e-6 * np.ptp(means))
        for distance in np.geomspace(closest, 4 * np.ptp(means), 16):
            warp = Warp(float(means[0 if side < 0 else -1] + side * distance), float(distance / 2))
            score = -means.size * np.log(warp(means).std()) - np.log(warp.stretch(means)).sum()
            if score > best_score:
                best, best_score = warp, score
    return best


def ramps(x: Floats, knots: tuple[float, ...]) -> tuple[list[Floats], list[Floats]]:
    """Split x into smooth rising pieces, one per stretch between evenly spaced knots.

    Returns the pieces, which sum to x, and their slopes, which sum to one. Positive weights on
    the pieces give a monotone curve that is straight in both tails.
    """
    softness = (knots[1] - knots[0]) / 3
    beyond = [x, *(softness * np.logaddexp(0, (x - knot) / softness) for knot in knots), 0 * x]
    share = [1 + 0 * x, *(expit((x - knot) / softness) for knot in knots), 0 * x]
    pieces = range(len(knots) + 1)
    return [beyond[k] - beyond[k + 1] for k in pieces], [share[k] - share[k + 1] for k in pieces]


def contrasts(n_pieces: int) -> Floats:
    """Orthonormal patterns over the pieces that sum to zero: a tilt, a bend, and so on."""
    position = (np.arange(n_pieces)[:, None] + 0.5) / n_pieces
    return -np.sqrt(2 / n_pieces) * np.cos(np.pi * position * np.arange(1, n_pieces))
