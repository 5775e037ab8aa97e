"""PyTensor graphs of scalars, and their gradients, as loops in a Numba function.

PyTensor's own backend compiles each operation by itself and then links them, which for a model's
thousands of scalar operations takes a minute or more. Here each becomes one instruction.
"""

import math
from collections.abc import Sequence
from functools import cache, reduce
from typing import Any

import pytensor
import pytensor.tensor as pt
from llvmlite import ir
from numba import types
from numba.core import cgutils
from pytensor.graph import Constant, FunctionGraph, ancestors
from pytensor.graph.rewriting.basic import MergeOptimizer
from pytensor.link.numba.dispatch import numba_funcify
from pytensor.tensor.elemwise import Elemwise

from bayes_methcomp.arrays import Tensor

# Truth values too are doubles, so that `and` is a product.
_DOUBLE = ir.DoubleType()
_ARITHMETIC = {"add": "fadd", "sub": "fsub", "mul": "fmul", "and": "fmul", "truediv": "fdiv"}
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "neq": "!="}
_EXTREMES = {"maximum": ">", "or": ">", "minimum": "<"}
_IN_MATH = {"abs": "fabs", "gammaln": "lgamma", "arcsinh": "asinh"}


class Rows:
    """A table's columns, as functions of the `shared` scalars and of one row's `terms`.

    The gradient is in the first `n_free` shared scalars.
    """

    def __init__(
        self, columns: Sequence[Tensor], shared: Sequence[Tensor], n_free: int, terms: Sequence[Tensor] = ()
    ) -> None:
        columns = [pt.cast(column, "float64") for column in columns]
        pulls = [pt.dscalar() for _ in columns]
        cost = sum(pull * column for pull, column in zip(pulls, columns, strict=True))
        gradient = pytensor.grad(cost, shared[:n_free], disconnected_inputs="ignore")
        graph = FunctionGraph([*shared, *terms, *pulls], [*columns, *gradient], clone=True)
        MergeOptimizer().rewrite(graph)
        inputs = iter(graph.inputs)
        self.shared, self.terms, self.pulls = (
            [next(inputs) for _ in each] for each in (shared, terms, pulls)
        )
        self.columns, self.gradient = graph.outputs[: len(columns)], graph.outputs[len(columns) :]
        self.nodes = graph.toposort()
        if any(node.out.ndim for node in self.nodes):
            raise TypeError(
                "A part's formula must work on scalars alone: write a sum over a vector as a loop."
            )
        self.varying = {*self.terms, *self.pulls}
        for node in self.nodes:
            if not self.varying.isdisjoint(node.inputs):
                self.varying.update(node.outputs)
        # The backward pass repeats the arithmetic, but not the calls.
        forward = self.varying.intersection(ancestors(self.columns))
        self.saved = [node.out for node in self.nodes if node.out in forward and _in_math(_name(node))]

    def lower(self, context: Any, builder: Any, arguments: Sequence[Any], *, backward: bool) -> None:
        """Emit the loop that fills the table, or the one that adds to the gradient given the table's.

        The arguments are the number of rows, then pointers to the shared scalars, the terms (a row each),
        the table, room for what is `saved`, and the gradient.
        """
        size, shared, terms, table, saved, gradient = arguments
        outputs = self.gradient if backward else self.columns
        needed = set(ancestors(outputs, self.saved if backward else None))

        def place(array: Any, index: int, stride: Any = 1, offset: Any = 0) -> Any:
            stride, offset = (size.type(each) if isinstance(each, int) else each for each in (stride, offset))
            return builder.gep(array, [builder.add(builder.mul(size.type(index), stride), offset)])

        def value(variable: Tensor) -> Any:
            return _DOUBLE(float(variable.data)) if isinstance(variable, Constant) else values[variable]

        def emit(varying: bool) -> None:
            for node in self.nodes:
                if node.out in needed and node.out not in values and (node.out in self.varying) == varying:
                    if not isinstance(node.op, Elemwise):
                        # A sum or a reshaping of one scalar.
                        values[node.out] = value(node.inputs[0])
                    else:
                        values[node.out] = _operation(context, builder, node, [*map(value, node.inputs)])

        values = {each: builder.load(place(shared, k)) for k, each in enumerate(self.shared)}
        emit(varying=False)
        with cgutils.for_range(builder, size) as loop:
            row, kept = (
                builder.gep(array, [builder.mul(loop.index, size.type(len(items)))])
                for array, items in ((table, self.columns), (saved, self.saved))
            )
            values |= {
                each: builder.load(place(terms, k, size, loop.index)) for k, each in enumerate(self.terms)
            }
            if backward:
                for array, items in ((row, self.pulls), (kept, self.saved)):
                    values |= {each: builder.load(place(array, k)) for k, each in enumerate(items)}
            emit(varying=True)
            for array, items in [(gradient, outputs)] if backward else [(row, outputs), (kept, self.saved)]:
                for k, each in enumerate(items):
                    target = place(array, k)
                    builder.store(
                        builder.fadd(builder.load(target), value(each)) if backward else value(each), target
                    )


def _name(node: Any) -> str:
    return type(getattr(node.op, "scalar_op", node.op)).__name__.lower()


def _in_math(name: str) -> Any:
    return getattr(math, _IN_MATH.get(name, name), None)


def _operation(context: Any, builder: Any, node: Any, values: list[Any]) -> Any:
    name, first, last = _name(node), values[0], values[-1]
    if name in ("identity", "second") or (name == "cast" and node.out.dtype.startswith("float")):
        return last
    if name in _ARITHMETIC:
        return reduce(lambda a, b: getattr(builder, _ARITHMETIC[name])(a, b, flags=["arcp", "nsz"]), values)
    if name in _COMPARISONS:
        return builder.uitofp(builder.fcmp_ordered(_COMPARISONS[name], first, last), _DOUBLE)
    if name in _EXTREMES:
        return reduce(lambda a, b: builder.select(builder.fcmp_ordered(_EXTREMES[name], b, a), b, a), values)
    if name == "switch":
        return builder.select(builder.fcmp_ordered("!=", first, _DOUBLE(0)), *values[1:])
    if name == "neg":
        return builder.fneg(first)
    signature = types.float64(*[types.float64] * len(values))
    if function := _in_math(name):
        return context.get_function(function, signature)(builder, values)
    return context.compile_internal(builder, _by_pytensor(node.op.scalar_op, len(values)), signature, values)


@cache
def _by_pytensor(op: Any, n_inputs: int) -> Any:
    """Any rarer operation, as PyTensor's backend has it."""
    return numba_funcify(op, node=op(*(pytensor.scalar.float64() for _ in range(n_inputs))).owner).py_func
