"""The distribution of the true values."""

from dataclasses import dataclass
from operator import mul
from typing import Any, Self

import numpy as np

from bayes_methcomp.arrays import Floats, Tensor
from bayes_methcomp.model.parts.base import Free, Part, Rough, Span, Values
from bayes_methcomp.model.priors import LogNormal, Normal
from bayes_methcomp.model.shapes import Warp, piece_weights, ramp_slopes, ramps, symmetrising_warp
from bayes_methcomp.study.study import Study

# Set by judgement. The knots, in SDs, leave about a seventh of the subjects in each tail, and shapes
# of this size let the stretches' slopes differ about twofold.
KNOTS = np.array([-1.1, 0, 1.1])
TRAIT_SHAPE_SD = 0.6
# Set by judgement: error is never credited with all of the means' variance, and true values keep this share.
LEAST_TRUE_SHARE = 0.1


class Trait(Part):
    """True values that are normal after a fixed warp."""

    @property
    def warp(self) -> Warp:
        """To the scale where they are normal."""
        return Warp(0.0, np.inf)

    def terms(self, x: Tensor, xp: Any = np) -> dict[str, Tensor]:
        """The true value on that scale, and the logarithm of the warp's Jacobian."""
        return {"trait_warped": self.warp(x, xp), "trait_log_stretch": xp.log(self.warp.stretch(x, xp))}

    def score(self, params: Values, basis: Values, xp: Any = np) -> tuple[Tensor, Tensor]:
        """The true value's normal score, and that score's slope on the warped scale."""
        return (basis["trait_warped"] - params["trait_location"]) / params["trait_scale"], 1 / params[
            "trait_scale"
        ]

    def log_density(self, params: Values, basis: Values, xp: Any = np) -> Tensor:
        """Log density of the true value in the population: the score's, with both Jacobians."""
        score, slope = self.score(params, basis, xp)
        return xp.log(slope) - basis["trait_log_stretch"] - score**2 / 2 - np.log(2 * np.pi) / 2

    def quantiles(self, params: Values, scores: Tensor, xp: Any = np) -> Tensor:
        """The true values that have these normal scores, under one set of parameters."""
        # A table that is fine in the middle and reaches 27 scales out, to invert the score.
        offsets = params["trait_scale"] * np.sinh(np.linspace(-4, 4, 801))
        x = self.warp.inverse(params["trait_location"] + offsets, xp)
        return xp.interp(scores, self.score(params, self.terms(x, xp), xp)[0], x)

    def moments(self, levels: Floats, variance: Floats) -> dict[str, float]:
        """The location and scale of true values, given estimates of them with these error variances."""
        warped = self.warp(levels)
        spread = warped.var(ddof=1)
        true_spread = max(
            spread - np.mean(variance / self.warp.stretch(levels) ** 2), LEAST_TRUE_SHARE * spread
        )
        return {"trait_location": warped.mean(), "trait_scale": true_spread**0.5}

    def shrunk(self, params: Values, levels: Floats, variance: Floats) -> Floats:
        """Pull such estimates toward the population: Taffé's equation 4, on the warped scale."""
        warp, location, spread = self.warp, params["trait_location"], params["trait_scale"] ** 2
        keep = spread / (spread + variance / np.maximum(warp.stretch(levels), 1e-100) ** 2)
        return warp.inverse(location + keep * (warp(levels) - location))

    def parameters(self, rough: Rough) -> dict[str, Free]:
        warped = self.warp(rough.study.reference.seen_means)
        location, scale = float(warped.mean()), float(warped.std())
        return {
            "trait_location": Free(Normal(location, 2 * scale), location, scale * rough.error),
            # Some of the means' spread is error.
            "trait_scale": Free(LogNormal(scale, 1.0), 0.9 * scale, rough.error),
        }


@dataclass(frozen=True)
class FlexibleTrait(Trait):
    """The warp that suits the subjects' means, if any does, then bent between the knots, if there are any."""

    name, sentence = "flexible", "a flexible distribution of true values"

    origin: float = 0.0
    width: float | None = None
    knots: tuple[float, ...] = ()

    @classmethod
    def placed(cls, span: Span, study: Study) -> Self:
        reference, line = study.reference, study.lines["reference"]
        pooled = line.squares.sum() / line.df.sum()
        variance = np.where(line.df > 0, line.squares / np.maximum(line.df, 1), pooled)
        seen = reference.count > 0
        warp = symmetrising_warp(reference.seen_means, np.sqrt(variance[seen] / reference.count[seen]))
        warped = warp(reference.seen_means)
        knots = tuple((warped.mean() + warped.std() * KNOTS).tolist())
        return cls(span, warp.origin, warp.width if np.isfinite(warp.width) else None, knots)

    @property
    def warp(self) -> Warp:
        return Warp(self.origin, self.width or np.inf)

    def terms(self, x: Tensor, xp: Any = np) -> dict[str, Tensor]:
        terms = super().terms(x, xp)
        if self.knots:
            warped, middle = terms.pop("trait_warped"), float(self.warp(self.span.centre))
            terms["trait_middle"] = middle
            terms |= {
                f"trait_piece_{k}": each for k, each in enumerate(ramps(warped, self.knots, middle, xp))
            }
            terms |= {f"trait_slope_{k}": each for k, each in enumerate(ramp_slopes(warped, self.knots, xp))}
        return terms

    def score(self, params: Values, basis: Values, xp: Any = np) -> tuple[Tensor, Tensor]:
        if not self.knots:
            return super().score(params, basis, xp)
        scale = params["trait_scale"]
        weights = [each / scale for each in piece_weights([params[name] for name in self._shapes], xp)]
        pieces, slopes = (
            [basis[f"trait_{term}_{k}"] for k in range(len(weights))] for term in ("piece", "slope")
        )
        at_middle = (basis["trait_middle"] - params["trait_location"]) / scale
        return at_middle + sum(map(mul, weights, pieces)), sum(map(mul, weights, slopes))

    @property
    def _shapes(self) -> list[str]:
        return [f"trait_shape_{k}" for k in range(1, len(self.knots) + 1)]

    def parameters(self, rough: Rough) -> dict[str, Free]:
        shape = Free(Normal(0.0, TRAIT_SHAPE_SD), 0.0, 2 * rough.error)
        return super().parameters(rough) | dict.fromkeys(self._shapes, shape)


class NormalTrait(Trait):
    """As Taffé's equation 4 has it."""

    name, sentence = "normal", "a normal distribution of true values"


class LogNormalTrait(Trait):
    """For a positive, skewed analyte."""

    name, sentence, needs_positive = "lognormal", "a lognormal distribution of true values", True

    @property
    def warp(self) -> Warp:
        return Warp(0.0, 0.0)
