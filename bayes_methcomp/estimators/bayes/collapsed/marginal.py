"""The integral over each subject's true value, as a PyTensor operation."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key

from bayes_methcomp import fingerprint
from bayes_methcomp.arrays import Floats, Ints, Tensor
from bayes_methcomp.model.kernels import total_and_gradient


def _evaluator(split: int, mixed: bool) -> Any:
    def evaluate(
        columns: Floats, data: Floats, windows: Ints, df: Floats, mixture: Floats
    ) -> tuple[Floats, ...]:
        total, gradient, df_gradient, mixture_gradient = total_and_gradient(
            np.ascontiguousarray(columns.T),
            np.ascontiguousarray(data),
            np.ascontiguousarray(windows),
            split,
            np.ascontiguousarray(df),
            np.ascontiguousarray(mixture) if mixed else None,
        )
        return np.array(total), np.ascontiguousarray(gradient.T), df_gradient, mixture_gradient

    return evaluate


class Marginal(Op):
    """Gives the log-likelihood of all subjects, then its gradients in the table, `df` and the mixture."""

    __props__ = ("split", "mixed")

    def __init__(self, split: int, mixed: bool) -> None:
        self.split, self.mixed = split, mixed

    def make_node(self, columns: Tensor, data: Tensor, windows: Tensor, df: Tensor, mixture: Tensor) -> Any:
        """Declare the outputs."""
        inputs = [columns, *map(pt.as_tensor, (data, windows)), pt.cast(df, "float64"), pt.as_tensor(mixture)]
        return Apply(self, inputs, [pt.dscalar(), columns.type(), inputs[-2].type(), inputs[-1].type()])

    def perform(self, node: Any, inputs: list[Any], outputs: list[list[Any]]) -> None:
        """Evaluate outside a compiled graph."""
        for output, value in zip(outputs, _evaluator(self.split, self.mixed)(*inputs), strict=True):
            output[0] = value

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        """Only the log-likelihood is differentiable, and not in the data."""
        return [[connected, False, False, False] for connected in (True, False, False, True, True)]

    def pullback(self, inputs: list[Tensor], outputs: list[Tensor], cotangents: list[Tensor]) -> list[Tensor]:
        """Reuse the gradients that the same pass produced."""
        table, df, mixture = (cotangents[0] * gradient for gradient in outputs[1:])
        return [table, DisconnectedType()(), DisconnectedType()(), df, mixture]


@register_funcify_and_cache_key(Marginal)
def _compiled_marginal(op: Marginal, **kwargs: Any) -> tuple[Any, str | None]:
    key = f"{fingerprint.AT_IMPORT}{op.split}{op.mixed}" if fingerprint.source_is_unchanged() else None
    return numba_njit(_evaluator(op.split, op.mixed)), key
