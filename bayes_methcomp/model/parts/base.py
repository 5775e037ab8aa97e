"""What every part has, and what it is given.

Each formula is written once, for `xp` as NumPy or as PyTensor. Whatever depends on the true value but
not on a parameter is one of a part's `terms`. Together they are the `basis`, which the collapsed
engine computes beforehand, so that its compiled graph holds no data.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from bayes_methcomp.arrays import Floats, Tensor
from bayes_methcomp.model.mixture import STANDARD, Mixture, draw_from
from bayes_methcomp.model.priors import Prior
from bayes_methcomp.study.study import Study

type Values = Mapping[str, Tensor]
# Gives each subject's value of a named latent variable, the same each time that it is asked for.
# `random_latents` shows its arguments.
type Latents = Callable[..., Tensor]

# The gamma shape for an SD that may well be zero. Set by simulation: lower understates a real
# subject effect, and higher invents one. The manual's validation page gives both errors.
MAY_VANISH_SHAPE = 0.6
# Set by judgement: a weak prior for a location is this many of the data's SDs wide.
WEAK_SDS = 2.5
# Set by judgement: a range that reaches zero is shifted to start this share of its width above zero.
CLEARANCE = 0.1
# Set by judgement: a range counts as positive if it dips below zero by less than this share of its top.
# One that starts at zero exactly is taken to start at this share of its width.
SLIGHT_DIP = 0.1
NEAR_ZERO = 1e-4


@dataclass(frozen=True)
class Span:
    """The lowest, median and highest of the subjects' reference means."""

    low: float
    centre: float
    high: float

    @property
    def width(self) -> float:
        """From the lowest to the highest."""
        return self.high - self.low

    def positive(self, x: Floats) -> Floats:
        """True values as positive multiples of the centre, for powers and logarithms."""
        shift = 0 if self.low > 0 else CLEARANCE * self.width - self.low
        return np.maximum(x + shift, (self.low + shift) / 2) / (self.centre + shift)

    @property
    def signed(self) -> bool:
        """Whether the range reaches further below zero than error alone would take it."""
        return self.low <= -SLIGHT_DIP * self.high

    @property
    def _zero_and_bottom(self) -> tuple[float, float]:
        if self.signed:
            return self.low - self.width, self.width
        return 0.0, abs(self.low) or NEAR_ZERO * self.width

    def log_level(self, x: Tensor, xp: Any = np) -> Tensor:
        """The logarithm of a true value over the bottom of the range; level below half of that bottom."""
        zero, bottom = self._zero_and_bottom
        return xp.log(xp.maximum((x - zero) / bottom, 0.5))

    def from_log_level(self, log_level: Floats) -> Floats:
        """The reverse."""
        zero, bottom = self._zero_and_bottom
        return zero + bottom * np.exp(log_level)

    def excludes(self, levels: Floats) -> np.ndarray:
        """Whether each level is an extrapolation."""
        return (levels < self.low) | (levels > self.high)


# For a part that has no study's scale to be placed on.
UNPLACED = Span(0.0, 1.0, 1.0)


@dataclass(frozen=True)
class Free:
    """A free parameter: its default prior, a first guess, and that guess's rough error.

    A positive parameter's error is relative. The sampler sees it on a log scale below its `knee`,
    if it has one, and a plain scale above: an SD that data bound only from above has it at that bound.
    With a `power` of -1 the same holds for its reciprocal, which suits one that is bounded only from below.
    """

    prior: Prior
    guess: float
    error: float
    knee: float = 0.0
    power: int = 1


@dataclass(frozen=True)
class Rough:
    """Estimates by moments, which scale the priors and start the search for the mode.

    `sds` has each source of variation at its curve's lower end, the centre and the upper end. `shapes` has
    the flexible shape of those that the readings show directly, and `accelerating` those that outgrow the
    level. `gap_sd` is that of one new reading about its prediction from one reference reading, at the
    centre. The line is surest at the level `balance`, and `line_errors` are those of its height there and
    of its slope.
    """

    study: Study
    new_centre: float
    slope: float
    gap_sd: float
    sds: Mapping[str, Floats]
    shapes: Mapping[str, float]
    accelerating: tuple[str, ...]
    balance: float
    line_errors: tuple[float, float]

    @property
    def error(self) -> float:
        """The standard error of a mean over the subjects, as a share of their SD."""
        return float(self.study.seen_by_both.sum()) ** -0.5


@dataclass(frozen=True)
class Part:
    """A direct subclass is a family, and each of its own subclasses is a kind that users can name.

    A part's fields are its constants, which saved fits hold.
    """

    kinds: ClassVar[dict[str, Any]]
    name: ClassVar[str]
    # What the methods paragraph says of it.
    sentence: ClassVar[str]
    offered_by: ClassVar[tuple[str, ...]] = ("fit_eb", "fit_bayes")
    needs_positive: ClassVar[bool] = False
    # Its parameters that have a row in `Fit.summary`.
    reported: ClassVar[tuple[str, ...]] = ()

    span: Span

    def __init_subclass__(cls) -> None:
        if Part in cls.__bases__:
            cls.kinds = {}
        else:
            cls.kinds[vars(cls)["name"]] = cls

    @classmethod
    def placed(cls, span: Span, study: Study) -> Self:
        """The part, with any constants that put it on this study's scale."""
        return cls(span)

    def parameters(self, rough: Rough) -> dict[str, Free]:
        """Its parameters that have priors."""
        return {}

    def derived(self, free: Values, basis: Values, xp: Any = np) -> dict[str, Tensor]:
        """Its other parameters, from those."""
        return {}


def random_latents(rng: np.random.Generator, *size: int) -> Latents:
    """Latent variables drawn afresh, with subjects on the last axis of `size`."""
    drawn: dict[str, Floats] = {}

    def latent(
        name: str,
        *,
        gamma_shape: Tensor = None,
        mixture: Mixture = STANDARD,
        occasions: int = 0,
        **hints: Any,
    ) -> Floats:
        """From the mixture, or else gamma with mean one; one for each subject, or for each occasion."""
        if name not in drawn and gamma_shape is not None:
            drawn[name] = rng.standard_gamma(gamma_shape, size) / gamma_shape
        elif name not in drawn:
            drawn[name] = draw_from(mixture, rng, (*size, occasions) if occasions else size)
        return drawn[name]

    return latent
