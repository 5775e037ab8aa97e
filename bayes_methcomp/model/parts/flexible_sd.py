"""The default SD curve, whose shape is learned."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayes_methcomp.arrays import Floats, Tensor
from bayes_methcomp.model.parts.base import Free, Rough, Values
from bayes_methcomp.model.parts.sd import SHARE_OF_END, SdForm
from bayes_methcomp.model.parts.sd_priors import ACCELERATING, BORROWED_SHAPE_SD, sd_parameters, shape_prior
from bayes_methcomp.model.priors import Normal

# All set by judgement, for a posterior that NUTS crosses quickly. Variances add, so the link levels off a
# little above 2, and beyond that only the level's power goes on rising.
MAX_LINK = 2.4
# Few subjects lie near the ends of a wide range, so the ratio is taken this share further in at each, for
# the part of the range's logarithm beyond the second number.
INSET_SHARE, NARROW_RANGE = 0.15, 2.0
# A curve whose log ratio exceeds the range's by more than this takes a higher power of the level. A line
# would instead dive to zero at the bottom, where few subjects could deny it.
MAX_OVERSHOOT = 0.5


def log_rise(log_ratio: Tensor, shape: Tensor, place: Tensor, axis: Values, xp: Any = np) -> Tensor:
    """The logarithm of the SD at a `FlexibleSd.place` over that at the lower of its `ends`.

    ``sd ** link`` is a straight line in ``level ** shape``, where the link is the shape up to about 2: Box
    and Cox's transformation of both sides (Carroll and Ruppert 1988).
    """
    top, link = axis["place@top"], shape * (1 + (shape / MAX_LINK) ** 8) ** -0.125
    power = shape * xp.maximum(1, (log_ratio - axis["overshoot"]) / top)
    at_top = xp.exp(link * log_ratio)
    linked = 1 + xp.expm1(power * place) * ((at_top - 1) / xp.expm1(power * top))
    least = xp.minimum(at_top, 1) * xp.exp(axis["log_least"] * xp.abs(link))
    return xp.log(xp.maximum(linked, least)) / link


class FlexibleSd(SdForm):
    """A power of the level at shape 0, a straight line at 1, and constant plus proportional at 2."""

    name, sentence = "flexible", "a monotone curve in the true value, whose shape was estimated"

    def shapes(self, x: Tensor, xp: Any = np) -> list[Tensor]:
        return [x]

    @cached_property
    def _inset(self) -> float:
        return INSET_SHARE * max(self.span.log_level(self.span.high) - NARROW_RANGE, 0)

    @property
    def ends(self) -> Floats:
        return self.span.from_log_level(self._inset + np.array([0, self.axis["place@top"]]))

    def place(self, x: Tensor, xp: Any = np) -> Tensor:
        """The logarithm of a true value over the lower of the `ends`."""
        return self.span.log_level(x, xp) - self._inset

    @cached_property
    def axis(self) -> dict[str, float]:
        """The constants of `log_rise`. Beyond the ends, the SD may go as the square of the level."""
        return {
            "place@centre": self.place(self.span.centre),
            "place@top": self.place(self.span.high) - self._inset,
            "overshoot": MAX_OVERSHOOT * np.exp(-2 * self._inset),
            "log_least": np.log(SHARE_OF_END) - 2 * self._inset,
        }

    def terms(self, x: Tensor, xp: Any = np) -> dict[str, Tensor]:
        return {
            f"{self.component}_floor": self.floor,
            f"{self.component}_place": self.place(x, xp),
        } | self.axis

    def __call__(self, params: Values, basis: Values, xp: Any = np) -> Tensor:
        """The curve is that of the error before rounding, whose variance is added."""
        name = self.component
        log_ratio, shape = xp.log(params[f"{name}_sd_ratio"]), params[f"{name}_sd_shape"]
        here, at_centre = (
            log_rise(log_ratio, shape, basis[term], basis, xp) for term in (f"{name}_place", "place@centre")
        )
        variance = params[f"{name}_sd"] ** 2 * xp.exp(2 * (here - at_centre))
        return xp.sqrt(variance + basis[f"{name}_floor"] ** 2)

    def parameters(self, rough: Rough) -> dict[str, Free]:
        name = self.component
        at_centre, ratio = sd_parameters(name, self.span, rough)
        prior, guess = shape_prior(self.axis["place@top"], np.log(ratio.guess)), rough.shapes.get(name)
        if guess is None:
            # A source that is found by subtraction is expected to be shaped like the reference's error.
            guess = rough.shapes["reference"]
            prior = Normal(guess, min(prior.sd, BORROWED_SHAPE_SD))
        elif name in rough.accelerating:
            prior = ACCELERATING
        shape = Free(prior, guess, min(prior.sd, 3 * rough.error))
        return {f"{name}_sd": at_centre, f"{name}_sd_ratio": ratio, f"{name}_sd_shape": shape}

    def derived(self, free: Values, basis: Values, xp: Any = np) -> dict[str, Tensor]:
        return {}


@dataclass(frozen=True)
class TabulatedSd(SdForm):
    """Straight between knots. `fit_eb` holds flexible curves so, as their differences have no formula."""

    name, sentence, offered_by = "tabulated", FlexibleSd.sentence, ()

    knots: tuple[float, ...] = ()

    @property
    def offered_as(self) -> str:
        return FlexibleSd.name

    @property
    def coefficients(self) -> list[str]:
        """The name of the SD at each knot. One knot is the centre."""
        name = f"{self.component}_sd"
        return [name if x == self.span.centre else f"{name}_knot_{k}" for k, x in enumerate(self.knots, 1)]

    def terms(self, x: Tensor, xp: Any = np) -> dict[str, Tensor]:
        return {f"{self.component}_level": np.asarray(x, dtype=float)}

    def __call__(self, params: Values, basis: Values, xp: Any = np) -> Tensor:
        x, knots = basis[f"{self.component}_level"], np.array(self.knots)
        table = np.stack([params[name] for name in self.coefficients], axis=-1)
        below = np.clip(np.searchsorted(knots, x) - 1, 0, knots.size - 2)
        table = np.array(table, ndmin=x.ndim + 1, copy=None)

        def at_knot(index: Tensor) -> Floats:
            return np.take_along_axis(table, np.array(index[..., None], ndmin=table.ndim), axis=-1)[..., 0]

        left, right = at_knot(below), at_knot(below + 1)
        share = (x - knots[below]) / np.diff(knots)[below]
        return np.maximum(left + share * (right - left), SHARE_OF_END * np.minimum(left, right))
