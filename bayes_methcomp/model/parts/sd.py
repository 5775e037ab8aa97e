"""How an SD depends on the true value."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from bayes_methcomp.arrays import Floats, Tensor
from bayes_methcomp.model.parts.base import Free, Part, Rough, Values
from bayes_methcomp.model.parts.sd_priors import sd_parameters
from bayes_methcomp.model.shapes import fractional_terms

# Set by judgement, to keep a falling curve positive beyond the observed range: it stops at this share
# of its value at the range's end, and in any case at the second share of its value at the centre.
SHARE_OF_END = 0.5
SHARE_OF_CENTRE = 1e-3


@dataclass(frozen=True)
class SdForm(Part):
    """The curve ``sd ** link = sd_at_centre ** link + slope * (shape(x) - shape(centre))``.

    A link of 0 stands for the logarithm. `component` names the source of variation, and `floor` is
    the least SD that rounding allows.
    """

    link: ClassVar[int] = 1
    has_intercept: ClassVar[bool] = True

    component: str = ""
    floor: float = 0.0

    def shapes(self, x: Tensor, xp: Any = np) -> list[Tensor]:
        """The functions of the true value that have a slope each. `fit_bayes` takes at most one."""
        raise NotImplementedError

    @property
    def offered_as(self) -> str:
        """The `sd=` that gives this form."""
        return self.name

    @property
    def ends(self) -> Floats:
        """The two levels whose SDs the ratio compares."""
        return np.array([self.span.low, self.span.high])

    @cached_property
    def _at_centre(self) -> list[Floats]:
        return self.shapes(np.array(self.span.centre))

    @cached_property
    def slopes(self) -> list[str]:
        """The name of each shape's coefficient."""
        return [f"{self.component}_sd_slope" for _ in self._at_centre]

    @property
    def coefficients(self) -> list[str]:
        """The name of the SD at the centre, then the slopes'."""
        return [f"{self.component}_sd", *self.slopes]

    def centred(self, x: Tensor, xp: Any = np) -> list[Tensor]:
        """The shapes, made zero at the centre."""
        return [shape - zero for shape, zero in zip(self.shapes(x, xp), self._at_centre, strict=True)]

    def regressors(self, x: Floats, *, centred: bool = False) -> Floats:
        """A row for each level, in which the linked SD is linear."""
        shapes = self.centred(x) if centred else self.shapes(x)
        return np.column_stack([np.ones_like(x)] * self.has_intercept + shapes)

    def terms(self, x: Tensor, xp: Any = np) -> dict[str, Tensor]:
        """The shapes at these true values and at the ends of the range, and the floor."""
        terms = {f"{self.component}_floor": self.floor}
        for place, level, module in (("", x, xp), ("@low", self.span.low, np), ("@high", self.span.high, np)):
            names = [name + place for name in self.slopes]
            terms |= dict(zip(names, self.centred(level, module), strict=True))
        return terms

    def linked(self, sd: Tensor, xp: Any = np) -> Tensor:
        """An SD on the scale where the curve is linear."""
        return sd**self.link if self.link else xp.log(sd)

    def unlinked(self, linear: Tensor, xp: Any = np) -> Tensor:
        """Back from that scale."""
        return linear ** (1 / self.link) if self.link else xp.exp(linear)

    def __call__(self, params: Values, basis: Values, xp: Any = np) -> Tensor:
        """The SD at the basis's true values."""
        at_centre, rounding = params[f"{self.component}_sd"], basis[f"{self.component}_floor"]

        def change(place: str = "") -> Tensor:
            return sum(params[name] * basis[name + place] for name in self.slopes)

        if not self.slopes:
            return xp.maximum(at_centre, rounding)
        if self.link == 0:
            return xp.maximum(at_centre * xp.exp(change()), rounding)
        start = self.linked(at_centre)
        lower_end = start + xp.minimum(change("@low"), change("@high"))
        least = xp.maximum(lower_end * self.linked(SHARE_OF_END), start * self.linked(SHARE_OF_CENTRE))
        return self.unlinked(xp.maximum(start + change(), xp.maximum(least, self.linked(rounding))))

    def parameters(self, rough: Rough) -> dict[str, Free]:
        at_centre, ratio = sd_parameters(self.component, self.span, rough)
        free = {f"{self.component}_sd": at_centre}
        return free | {f"{self.component}_sd_ratio": ratio} if self.slopes else free

    def derived(self, free: Values, basis: Values, xp: Any = np) -> dict[str, Tensor]:
        """The slope that makes the SD at the top of the range `ratio` times that at the bottom."""
        if not self.slopes:
            return {}
        (slope,) = self.slopes
        low, high = basis[f"{slope}@low"], basis[f"{slope}@high"]
        ratio = self.linked(free[f"{self.component}_sd_ratio"], xp)
        if self.link == 0:
            return {slope: ratio / (high - low)}
        return {slope: self.linked(free[f"{self.component}_sd"]) * (ratio - 1) / (high - ratio * low)}


class SquareRootSd(SdForm):
    """Sevrukov et al. (2005): counting error, which vanishes at zero."""

    name, offered_by, has_intercept = "sqrt", ("fit_repeatability",), False

    def shapes(self, x: Tensor, xp: Any = np) -> list[Tensor]:
        return [xp.sqrt(xp.maximum(x, 0))]


class ProportionalSd(SdForm):
    """A constant coefficient of variation."""

    name, offered_by, has_intercept = "proportional", ("fit_repeatability",), False

    def shapes(self, x: Tensor, xp: Any = np) -> list[Tensor]:
        return [x]


class ConstantSd(SdForm):
    """The same at every level."""

    name, sentence = "constant", "constant"
    offered_by = ("fit_eb", "fit_bayes", "fit_repeatability")

    def shapes(self, x: Tensor, xp: Any = np) -> list[Tensor]:
        return []


class LinearSd(SdForm):
    """Taffé (2018), equation 6."""

    name, sentence = "linear", "a straight line in the true value"
    offered_by = ("fit_eb", "fit_bayes", "fit_repeatability")

    def shapes(self, x: Tensor, xp: Any = np) -> list[Tensor]:
        return [x]


class PowerSd(SdForm):
    """Level below half the lowest subject, since zero has no logarithm."""

    name, sentence = "power", "a power of the true value"
    link, needs_positive = 0, True

    def shapes(self, x: Tensor, xp: Any = np) -> list[Tensor]:
        return [xp.log(xp.maximum(x, self.span.low / 2))]


class TwoComponentSd(SdForm):
    """The variances of a constant error and of a proportional one add up."""

    name = "constant+proportional"
    sentence = "the root of a constant plus a multiple of the squared true value"
    link, needs_positive = 2, True

    def shapes(self, x: Tensor, xp: Any = np) -> list[Tensor]:
        return [xp.maximum(x, 0) ** 2]


@dataclass(frozen=True)
class FractionalSd(SdForm):
    """A fractional polynomial, whose powers the estimator chooses."""

    name = "fractional"
    sentence = "a fractional polynomial of the true value"
    offered_by = ("fit_eb", "fit_repeatability")

    powers: tuple[float, ...] = (1.0,)

    def shapes(self, x: Tensor, xp: Any = np) -> list[Tensor]:
        return fractional_terms(self.span.positive(x), self.powers)

    @cached_property
    def slopes(self) -> list[str]:
        return [f"{self.component}_sd_slope_{k}" for k in range(1, len(self.powers) + 1)]
