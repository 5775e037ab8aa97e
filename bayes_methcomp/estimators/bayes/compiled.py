"""One compiled density per model structure, kept for the process and in PyTensor's cache folder."""

import hashlib
import pickle
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from threading import Lock
from typing import Any

import numba
import numpy as np
import pytensor

from bayes_methcomp.atomic import replacing
from bayes_methcomp.estimators.bayes.inputs import Inputs, source_key

_densities: dict[tuple[str, ...], Callable[..., Any]] = {}
_lock = Lock()


def compiled_density(inputs: Inputs) -> Callable[..., Any]:
    """Return `graph.compile_density` for this structure, as a function that releases the GIL."""
    structure = inputs.model.structure
    with _lock:
        if structure not in _densities:
            jitted = _function(inputs).vm.jit_fn
            density = numba.njit(nogil=True, cache=True, error_model="numpy")(jitted.py_func)
            n_free = len(inputs.priors.distributions)
            examples = [np.ones(n_free), np.ones(n_free), np.eye(n_free), np.ones(n_free), *inputs.arrays.values()]
            # Calling the entry point spares a check of the arguments' types at every step.
            _densities[structure] = density.compile((numba.typeof(tuple(examples)),))
        return _densities[structure]


def _function(inputs: Inputs) -> Any:
    """Deriving and rewriting the graph takes longer than sampling it, so the result is stored."""
    parts = [source_key(), *inputs.model.structure, *inputs.constant_names, *inputs.node_names, *inputs.arrays]
    parts += [version(name) for name in ("pymc", "pytensor", "numba")]
    path = Path(pytensor.config.compiledir, "bayes_methcomp", hashlib.sha256(" ".join(parts).encode()).hexdigest())
    if path.exists():
        return pickle.loads(path.read_bytes())
    from bayes_methcomp.estimators.bayes.graph import compile_density

    function = compile_density(inputs)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as temporary:
        temporary.write_bytes(pickle.dumps(function))
    return function
