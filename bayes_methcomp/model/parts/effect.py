"""The error that all of a subject's readings by one method share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from bayes_methcomp.arrays import Tensor
from bayes_methcomp.model.parts.base import Part, Values

if TYPE_CHECKING:
    from bayes_methcomp.model.model import Model


class Effect(Part):
    """A normal effect, whose SD follows the curve ``subject_effect``."""

    present: ClassVar[bool] = True

    def terms(self, role: str) -> dict[str, Tensor]:
        """Its constants, for the basis."""
        return {}

    def __call__(self, model: Model, role: str, params: Values, basis: Values, xp: Any = np) -> Tensor:
        """Its SD at the basis's true values."""
        return model.sds["subject_effect"](params, basis, xp) if self.present else 0.0


class NoEffect(Effect):
    """Taken to be absent."""

    name, sentence, present = "none", "no separate subject effect", False


class UnsplitEffect(NoEffect):
    """Not told apart from the readings' own error, whose SD is then the total."""

    name = "unsplit"


class OwnEffect(Effect):
    """The new method's."""

    name, sentence = "own", "a subject effect for the new method"


class EqualEffect(Effect):
    """The reference's, as large as the new method's once both are on one scale."""

    name, sentence = "equal", "equal subject effects for both methods"

    def __call__(self, model: Model, role: str, params: Values, basis: Values, xp: Any = np) -> Tensor:
        return super().__call__(model, role, params, basis, xp) / xp.abs(
            model.bias.slope(params, basis["x"], xp)
        )


@dataclass(frozen=True)
class RoundingEffect(Effect):
    """The part of the error of rounding to this step that tied replicates share."""

    name, sentence = "rounding", NoEffect.sentence

    step: float

    def terms(self, role: str) -> dict[str, Tensor]:
        return {f"{role}_rounding_step": self.step}

    def __call__(self, model: Model, role: str, params: Values, basis: Values, xp: Any = np) -> Tensor:
        return shared_rounding(
            model.replicate_sd(role, params, basis, xp), basis[f"{role}_rounding_step"], xp
        )


def shared_rounding(replicate_sd: Tensor, step: Tensor, xp: Any = np) -> Tensor:
    """That part's SD, given the SD of the replicates as they are reported.

    With normal errors of SD s, its variance is the sum over k of ``exp(-(2 pi k s / step)^2)`` times
    ``step^2 / (2 pi^2 k^2)``. The first two terms below are that sum's expansion. The third was fitted
    to it, and a test compares the result with exact integration.
    """
    ratio = xp.minimum(12 * (replicate_sd / step) ** 2, 10)
    return step / 12**0.5 * xp.exp(-ratio * (1 + ratio * (0.5 - np.pi / 12 + 0.11 * ratio)) / 2)
