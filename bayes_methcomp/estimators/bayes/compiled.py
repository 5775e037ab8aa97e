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

import numba
import numpy as np
from numba import types
from numba.extending import overload

from bayes_methcomp.arrays import Floats
from bayes_methcomp.estimators.bayes.inputs import Inputs, source_key

_DOUBLES = types.CPointer(types.float64)
_first_inputs: dict[str, Inputs] = {}


class Density:
    """The log density of one study, at positions in the frame ``origin + axes @ position``."""

    def __init__(self, inputs: Inputs, origin: Floats, axes: Floats, knees: Floats) -> None:
        self.n_free = origin.size
        names = [*inputs.model.structure, *inputs.constant_names, *inputs.node_names]
        key = hashlib.sha256(" ".join([_versions(), *names]).encode()).hexdigest()[:32]
        _first_inputs.setdefault(key, inputs)
        self._function = _c_density(key)
        _first_inputs.pop(key, None)
        constants, nodes, statistics, windows, counts = inputs.arrays.values()
        header = [constants.size, *nodes.shape, *statistics.shape, counts.shape[1]]
        arrays = [
            np.array(header).view(float),
            origin,
            axes,
            knees,
            constants,
            nodes,
            statistics,
            windows.view(float),
            counts,
        ]
        body = np.concatenate([array.ravel() for array in arrays])
        self._packed = np.concatenate([np.array([body.size + 1]).view(float), body])

    def __call__(self, position: Floats) -> tuple[float, Floats]:
        """Return the log density and its gradient."""
        arrays = np.array(position, dtype=float), np.empty(self.n_free), np.empty(1)
        pointers = (array.ctypes.data_as(ctypes.POINTER(ctypes.c_double)) for array in arrays)
        failed = self._function.ctypes(self.n_free, *pointers, self._packed.ctypes.data)
        return (-np.inf, np.zeros(self.n_free)) if failed else (float(arrays[2][0]), arrays[1])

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
    return " ".join([source_key(), version("pymc"), version("pytensor")])


def _graph(key: str, arguments: tuple[Any, ...]) -> Any:
    """Stands for the compiled graph; Numba puts `_graph_for` in its place."""
    raise NotImplementedError


@overload(_graph, prefer_literal=True)
def _graph_for(key, arguments):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
    # Numba wants this signature and the implementation's to match, annotations included.
    from bayes_methcomp.estimators.bayes.graph import compile_density

    logging.getLogger("bayes_methcomp").warning("Compiling this model, which happens once.")
    jitted = compile_density(_first_inputs[key.literal_value]).vm.jit_fn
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
            rest.reshape(2, n_counts),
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
    signature = types.int64(types.uint64, _DOUBLES, _DOUBLES, _DOUBLES, types.voidptr)
    return numba.cfunc(signature, cache=True, error_model="numpy")(density)


@cache
def _c_copy() -> Any:
    def copy(n_free: int, n_expanded: int, position: Any, expanded: Any, packed: Any) -> int:
        for index in range(n_free):
            expanded[index] = position[index]
        return 0

    return numba.cfunc(
        types.int64(types.uint64, types.uint64, _DOUBLES, _DOUBLES, types.voidptr), cache=True
    )(copy)
