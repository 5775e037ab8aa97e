"""The PyMC model's density as a C function, cached by Numba.

nutpie's own `compile_pymc_model` derives the graph and links its wrapper anew in every process,
which takes longer than sampling. Here one density serves every model. It calls the model's own tables
through a pointer, and their graph is built only when Numba's cache misses.
"""

import ctypes
import hashlib
import logging
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from typing import Any
from uuid import uuid4

import numba
import numpy as np
from llvmlite import ir
from llvmlite.binding import Linkage
from numba import types
from numba.core.ccallback import CFunc
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.extending import intrinsic

from bayes_methcomp.arrays import Floats
from bayes_methcomp.estimators.bayes.collapsed.inputs import Inputs
from bayes_methcomp.estimators.bayes.loading import load_pytensor
from bayes_methcomp.model.cache import cached
from bayes_methcomp.model.kernels import total_and_gradient

_DOUBLES = types.CPointer(types.float64)
# A pass, the number of rows, then the pointers of `Rows.lower`.
_PASS_ARGUMENTS = (types.int64, types.int64, *[_DOUBLES] * 5)
# The tables of `density_tables`. Each number names a forward pass, and with the last added a backward one.
_PRIORS, _NODES, _COUNTS, _SCORES, _BACKWARD = range(5)
# The tables' functions by key, and the inputs of one that is being compiled.
_loaded: dict[str, Any] = {}
_requests: dict[str, Inputs] = {}
# The keys whose code proved wrong in this process, and those that they were compiled again under.
_replacements: dict[str, str] = {}


class Density:
    """The log density of one study, at positions in the frame ``origin + axes @ position``."""

    def __init__(self, inputs: Inputs, origin: Floats, axes: Floats, knees: Floats) -> None:
        self.n_free = origin.size
        names = [*(part.name for part in inputs.model.parts), *inputs.constant_names, *inputs.node_names]
        self._key = hashlib.sha256(" ".join([_versions(), *names]).encode()).hexdigest()[:32]
        self._function = _c_density(inputs.mixed, _replacements.get(self._key, ""))
        self._tables = _c_tables(_replacements.get(self._key, self._key), inputs)
        constants, nodes, statistics, windows, counts, scores = inputs.arrays.values()
        sizes = [constants.size, *nodes.shape, *statistics.shape, inputs.n_columns, inputs.split]
        header = np.array([self._tables.address, *sizes, counts.shape[1], scores.shape[1]])
        arrays = [header, origin, axes, knees, constants, nodes, statistics, windows, counts, scores]
        # Whole numbers travel as the bits of floats.
        self._packed = np.concatenate([array.view(float).ravel() for array in arrays])

    def __call__(self, position: Floats) -> tuple[float, Floats]:
        """Return the log density and its gradient."""
        arrays = np.array(position, dtype=float), np.empty(self.n_free), np.empty(1)
        pointers = (array.ctypes.data_as(ctypes.POINTER(ctypes.c_double)) for array in arrays)
        failed = self._function.ctypes(self.n_free, *pointers, self._packed.ctypes.data)
        return (-np.inf, np.zeros(self.n_free)) if failed else (float(arrays[2][0]), arrays[1])

    def discard(self) -> None:
        """Remove this code from the cache, so that the next Density is compiled afresh."""
        self._function._cache.flush()
        self._tables._cache.flush()
        _replacements[self._key] = uuid4().hex

    def for_nutpie(self, initial_point: Callable[[int], Floats]) -> Any:
        """Return the density as a nutpie model whose one variable is ``position``."""
        from nutpie.compile_pymc import CompiledPyMCModel

        return CompiledPyMCModel(
            dims={},
            compiled_logp_func=self._function,
            compiled_expand_func=_c_copy(),
            initial_point_func=initial_point,
            shared_data={},
            shared_var_keys={},
            user_data=self._packed,
            n_expanded=self.n_free,
            shape_info=(["position"], [slice(0, self.n_free)], [(self.n_free,)]),
            logp_func=None,
            expand_func=None,
            _n_dim=self.n_free,
            _shapes={"position": (self.n_free,)},
            _coords={},
        )


@cache
def _versions() -> str:
    return " ".join([version("pymc"), version("pytensor")])


def _c_tables(key: str, inputs: Inputs) -> Any:
    """A function that makes one pass over one of the model's tables, and returns the values saved per row."""

    def tables(which: int, size: int, shared: Any, terms: Any, table: Any, saved: Any, gradient: Any) -> int:
        return _lowered(key, (which, size, shared, terms, table, saved, gradient))  # type: ignore[call-arg]

    if key not in _loaded:
        # A cache file of its own for each structure, so that parallel processes cannot mix them up.
        tables.__qualname__, _requests[key] = f"tables_{key}", inputs
        try:
            _loaded[key] = _c_function(tables, _PASS_ARGUMENTS, keep=key not in _replacements.values())
        finally:
            _requests.pop(key, None)
    return _loaded[key]


@intrinsic(prefer_literal=True)
def _lowered(typing: Any, key: Any, arguments: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        logging.getLogger("bayes_methcomp").warning("Compiling this model, which happens once.")
        load_pytensor()
        from bayes_methcomp.estimators.bayes.collapsed.graph import density_tables

        tables = density_tables(_requests[key.literal_value])
        which, *rest = (builder.extract_value(values[1], k) for k in range(len(arguments)))
        for number, table in enumerate(2 * tables):
            with builder.if_then(builder.icmp_signed("==", which, which.type(number))):
                table.lower(context, builder, rest, backward=number >= _BACKWARD)
        return which.type(max(len(table.saved) for table in tables))

    return types.int64(key, arguments), lower


@intrinsic
def _call(typing: Any, address: Any, arguments: Any) -> Any:
    """Call `_c_tables`'s function at this address. Arrays stand for their pointers."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        given = [builder.extract_value(values[1], k) for k in range(len(arguments))]
        given[2:] = (context.make_array(arguments[k])(context, builder, given[k]).data for k in range(2, 7))
        function = ir.FunctionType(given[0].type, [each.type for each in given])
        return builder.call(builder.inttoptr(values[0], function.as_pointer()), given)

    return types.int64(address, arguments), lower


@cache
def _c_density(mixed: bool, replacement: str) -> Any:
    def density(n_free: int, position: Any, gradient: Any, value: Any, packed: Any) -> int:
        address, n_constants, n_terms, n_nodes, n_subjects, width, n_columns, split, n_counts, n_scores = (
            numba.carray(packed, 10, np.int64)
        )
        free = np.int64(n_free)
        # Where each array starts, after that header and the origin.
        axes = 10 + free
        knees = axes + free * free
        nodes = knees + free + n_constants
        data = nodes + n_terms * n_nodes
        windows = data + n_subjects * width
        counts = windows + 2 * n_subjects
        scores = counts + 3 * n_counts
        given = numba.carray(packed, scores + 2 * n_scores, np.float64)

        shared, slopes = np.empty(2 * free + n_constants), np.zeros(free)
        for row in range(free):
            shared[row] = given[10 + row]
            for column in range(free):
                shared[row] += given[axes + row * free + column] * position[column]
        for index in range(free + n_constants):
            shared[free + index] = given[knees + index]

        call: Any = _call
        # A pass over no rows only says how much room the others need.
        n_saved = call(address, (_PRIORS, 0, shared, given, slopes, slopes, slopes))
        # The first table has one row: the log prior, then each block's degrees of freedom.
        few, table, constants = np.empty(3), np.empty((n_nodes, n_columns)), np.empty(n_counts)
        n_scores *= mixed
        mixture, saved = np.empty((n_scores, 3)), np.empty(n_saved * (n_nodes + n_counts + n_scores))
        of_counts, of_scores = saved[n_saved * n_nodes :], saved[n_saved * (n_nodes + n_counts) :]
        call(address, (_PRIORS, 1, shared, given, few, saved, slopes))
        call(address, (_NODES, n_nodes, shared, given[nodes:], table, saved, slopes))
        call(address, (_COUNTS, n_counts, shared, given[counts:], constants, of_counts, slopes))
        call(address, (_SCORES, n_scores, shared, given[scores:], mixture, of_scores, slopes))
        total, table, df_slopes, of_mixture = total_and_gradient(
            table,
            given[data:windows].reshape(n_subjects, width),
            given[windows:counts].view(np.int64).reshape(n_subjects, 2),
            split,
            few[1:],
            mixture if mixed else None,
        )
        # Each table now holds the derivatives in its own entries, for the backward passes.
        total += few[0]
        few[0], few[1], few[2] = 1, df_slopes[0], df_slopes[1]
        for index in range(n_counts):
            total, constants[index] = total + constants[index], 1
        call(address, (_PRIORS + _BACKWARD, 1, shared, given, few, saved, slopes))
        call(address, (_NODES + _BACKWARD, n_nodes, shared, given[nodes:], table, saved, slopes))
        call(address, (_COUNTS + _BACKWARD, n_counts, shared, given[counts:], constants, of_counts, slopes))
        call(address, (_SCORES + _BACKWARD, n_scores, shared, given[scores:], of_mixture, of_scores, slopes))

        value[0] = total
        for column in range(free):
            gradient[column] = 0
            for row in range(free):
                gradient[column] += given[axes + row * free + column] * slopes[row]
            total += gradient[column]
        # nutpie takes a positive code as a point to turn back from.
        return 0 if np.isfinite(total) else 1

    density.__qualname__ = f"density_{mixed}"
    arguments = (types.uint64, _DOUBLES, _DOUBLES, _DOUBLES, types.voidptr)
    return _c_function(density, arguments, keep=not replacement)


@cache
def _c_copy() -> Any:
    def copy(n_free: int, n_expanded: int, position: Any, expanded: Any, packed: Any) -> int:
        for index in range(n_free):
            expanded[index] = position[index]
        return 0

    return _c_function(copy, (types.uint64, types.uint64, _DOUBLES, _DOUBLES, types.voidptr))


class _ClosedLibrary(JITCodeLibrary):
    """Code that calls only its own copies of the functions linked into it.

    Otherwise the process that compiles it calls the originals, which round differently, and the same
    seed gives other draws there than in every process that loads it from the cache.
    """

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.linkage == Linkage.linkonce_odr and not function.name.startswith("NRT_"):
                # An internal one keeps its name, and later code in the process would call it.
                function.linkage = Linkage.private
        super()._optimize_final_module()


class _ClosedCompiler(Compiler):
    def define_pipelines(self) -> Any:
        self.state.library = _ClosedLibrary(self.state.targetctx.codegen(), "density")
        self.state.library.enable_object_caching()
        return super().define_pipelines()


def _c_function(function: Callable[..., int], arguments: tuple[Any, ...], keep: bool = True) -> Any:
    compiled = CFunc(function, (arguments, types.int64), {}, {"error_model": "numpy"}, _ClosedCompiler)
    (cached(compiled) if keep else compiled).compile()
    return compiled
