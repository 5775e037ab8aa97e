"""The PyMC model's density as a C function, compiled once per model structure and cached by Numba.

nutpie's own `compile_pymc_model` derives the graph and links its wrapper anew in every process,
which takes longer than sampling. Here the graph is built only when Numba's cache misses.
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
from llvmlite.binding import Linkage
from numba import types
from numba.core.ccallback import CFunc
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.extending import overload

from bayes_methcomp import fingerprint
from bayes_methcomp.arrays import Floats
from bayes_methcomp.estimators.bayes.collapsed.inputs import Inputs
from bayes_methcomp.estimators.bayes.loading import load_pytensor
from bayes_methcomp.model.cache import cached

_DOUBLES = types.CPointer(types.float64)
# The arguments of `compile_density`, by key, while that key is being compiled.
_requests: dict[str, tuple[Inputs, bool]] = {}
# The keys whose code proved wrong in this process, and those that they were compiled again under.
_replacements: dict[str, str] = {}


class Density:
    """The log density of one study, at positions in the frame ``origin + axes @ position``."""

    def __init__(self, inputs: Inputs, origin: Floats, axes: Floats, knees: Floats) -> None:
        self.n_free = origin.size
        names = [*(part.name for part in inputs.model.parts), *inputs.constant_names, *inputs.node_names]
        self._key = hashlib.sha256(" ".join([_versions(), *names]).encode()).hexdigest()[:32]
        self._function = _load_or_compile(_replacements.get(self._key, self._key), inputs)
        constants, nodes, statistics, windows, counts, scores = inputs.arrays.values()
        header = np.array([constants.size, *nodes.shape, *statistics.shape, counts.shape[1]])
        arrays = [header, origin, axes, knees, constants, nodes, statistics, windows, counts, scores]
        # Whole numbers travel as the bits of floats.
        body = np.concatenate([array.view(float).ravel() for array in arrays])
        self._packed = np.concatenate([np.array([body.size + 1]).view(float), body])

    def __call__(self, position: Floats) -> tuple[float, Floats]:
        """Return the log density and its gradient."""
        arrays = np.array(position, dtype=float), np.empty(self.n_free), np.empty(1)
        pointers = (array.ctypes.data_as(ctypes.POINTER(ctypes.c_double)) for array in arrays)
        failed = self._function.ctypes(self.n_free, *pointers, self._packed.ctypes.data)
        return (-np.inf, np.zeros(self.n_free)) if failed else (float(arrays[2][0]), arrays[1])

    def discard(self) -> None:
        """Remove this code from the cache, so that the next Density is compiled afresh."""
        self._function._cache.flush()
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


def _load_or_compile(key: str, inputs: Inputs) -> Any:
    try:
        _requests[key] = inputs, key not in _replacements.values() and fingerprint.source_is_unchanged()
        return _c_density(key)
    except Exception:  # A damaged file in PyTensor's cache can raise anything.
        _requests[key] = inputs, False
        return _c_density(key)
    finally:
        _requests.pop(key, None)


def _graph(key: str, arguments: tuple[Any, ...]) -> Any:
    """Stands for the compiled graph; Numba puts `_graph_for` in its place."""
    raise NotImplementedError


@overload(_graph, prefer_literal=True)
def _graph_for(key, arguments):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
    # Numba wants this signature and the implementation's to match, annotations included.
    load_pytensor()
    from bayes_methcomp.estimators.bayes.collapsed.graph import compile_density

    logging.getLogger("bayes_methcomp").warning("Compiling this model, which happens once.")
    jitted = compile_density(*_requests[key.literal_value]).vm.jit_fn
    return lambda key, arguments: jitted(*arguments)


@cache
def _c_density(key: str) -> Any:
    def density(n_free: int, position: Any, gradient: Any, value: Any, packed: Any) -> int:
        size, n_constants, n_terms, n_nodes, n_subjects, n_columns, n_counts = numba.carray(
            packed, 7, np.int64
        )
        free = np.int64(n_free)
        rest = numba.carray(packed, size, np.float64)[7:]
        origin, rest = rest[:free], rest[free:]
        axes, rest = rest[: free * free].reshape(free, free), rest[free * free :]
        knees, rest = rest[:free], rest[free:]
        constants, rest = rest[:n_constants], rest[n_constants:]
        nodes, rest = rest[: n_terms * n_nodes].reshape(n_terms, n_nodes), rest[n_terms * n_nodes :]
        statistics, rest = (
            rest[: n_subjects * n_columns].reshape(n_subjects, n_columns),
            rest[n_subjects * n_columns :],
        )
        windows, rest = rest[: 2 * n_subjects].view(np.int64).reshape(n_subjects, 2), rest[2 * n_subjects :]
        arguments = (
            numba.carray(position, free),
            origin,
            axes,
            knees,
            constants,
            nodes,
            statistics,
            windows,
            rest[: 2 * n_counts].reshape(2, n_counts),
            rest[2 * n_counts :],
        )
        try:
            log_density, slopes = _graph(key, arguments)
        except Exception:
            return 1
        total = value[0] = log_density.item()
        for index in range(free):
            gradient[index] = slopes[index]
            total += slopes[index]
        # nutpie takes a positive code as a point to turn back from.
        return 0 if np.isfinite(total) else 1

    # A cache file of its own for each structure, so that parallel processes cannot mix them up.
    density.__qualname__ = f"density_{key}"
    arguments = (types.uint64, _DOUBLES, _DOUBLES, _DOUBLES, types.voidptr)
    return _c_function(density, arguments, keep=key not in _replacements.values())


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
