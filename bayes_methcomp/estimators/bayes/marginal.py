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


def _evaluate(columns: Floats, data: Floats, windows: Ints, df: Any) -> tuple[Floats, Floats, Floats]:
    total, gradient, df_gradient = total_and_gradient(
        np.ascontiguousarray(columns.T), np.ascontiguousarray(data), np.ascontiguousarray(windows), df.item()
    )
    return np.array(total), np.ascontiguousarray(gradient.T), np.array(df_gradient)


class Marginal(Op):
    """Gives the log-likelihood of all subjects, then its gradients in the table and in `df`."""

    __props__ = ()

    def make_node(self, columns: Tensor, data: Tensor, windows: Tensor, df: Tensor) -> Any:
        """Declare the outputs."""
        inputs = [columns, pt.as_tensor(data), pt.as_tensor(windows), pt.as_tensor(df).astype("float64")]
        return Apply(self, inputs, [pt.dscalar(), columns.type(), pt.dscalar()])

    def perform(self, node: Any, inputs: list[Any], outputs: list[list[Any]]) -> None:
        """Evaluate outside a compiled graph."""
        for output, value in zip(outputs, _evaluate(*inputs), strict=True):
            output[0] = value

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        """Only the log-likelihood is differentiable, and not in the data."""
        return [[connected, False, False] for connected in (True, False, False, True)]

    def pullback(self, inputs: list[Tensor], outputs: list[Tensor], cotangents: list[Tensor]) -> list[Tensor]:
        """Reuse the gradients that the same pass produced."""
        return [
            cotangents[0] * outputs[1],
            DisconnectedType()(),
            DisconnectedType()(),
            cotangents[0] * outputs[2],
        ]


@register_funcify_and_cache_key(Marginal)
def _compiled_marginal(op: Marginal, **kwargs: Any) -> tuple[Any, str | None]:
    return numba_njit(_evaluate), fingerprint.AT_IMPORT if fingerprint.source_is_unchanged() else None
