"""The error that all of a subject's readings by one method share."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from bayes_methcomp.arrays import Tensor
from bayes_methcomp.model.parts.base import Part, Values

if TYPE_CHECKING:
    from bayes_methcomp.model.model import Model


class Effect(Part):
    """A normal effect, whose SD follows the curve ``subject_effect``."""

    present: ClassVar[bool] = True

    def __call__(self, model: Model, params: Values, basis: Values, xp: Any = np) -> Tensor:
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

    def __call__(self, model: Model, params: Values, basis: Values, xp: Any = np) -> Tensor:
        return super().__call__(model, params, basis, xp) / xp.abs(model.bias.slope(params, basis["x"], xp))
