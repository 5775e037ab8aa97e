"""The joint model in PyMC. All data, down to the priors' constants, enter as replaceable arrays."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from bayes_methcomp.arrays import Floats, Tensor
from bayes_methcomp.estimators.bayes.collapsed.inputs import Inputs
from bayes_methcomp.estimators.bayes.collapsed.marginal import Marginal
from bayes_methcomp.estimators.bayes.variables import add_parameters
from bayes_methcomp.model.likelihood import weight_table
from bayes_methcomp.model.parts.base import Free
from bayes_methcomp.model.priors import Normal


def build_model(
    inputs: Inputs,
    starts: Mapping[str, Free] | None,
    container: Callable[[str, np.ndarray], Tensor] = pm.Data,
) -> Any:
    """Return the `pm.Model`; `container` turns each named array into a variable."""
    model = inputs.model
    with pytensor.config.change_flags(floatX="float64"), pm.Model(model=None) as joint:
        arrays = {name: container(name, array) for name, array in inputs.arrays.items()}
        basis = {name: arrays["constants"][k] for k, name in enumerate(inputs.constant_names)}
        basis |= {name: arrays["nodes"][k] for k, name in enumerate(inputs.node_names)}
        params = add_parameters(model, inputs.priors, basis, starts)

        columns = weight_table(model, params, basis, pt)[0]
        table = pt.stack([pt.broadcast_to(column, basis["x"].shape) for column in columns])
        df, rows = model.errors.for_kernels(params, arrays["scores"], pt)
        mixture = pt.stack(pt.broadcast_arrays(*rows)) if rows else np.zeros((3, 0))
        integrated = Marginal(bool(rows))(
            table, arrays["subject_statistics"], arrays["windows"], df, mixture
        )[0]
        count, frequency = arrays["reading_counts"][0], arrays["reading_counts"][1]
        pm.Potential(
            "readings", integrated + pt.sum(frequency * model.errors.log_normaliser(count, params, pt))
        )
    return joint


@pytensor.config.change_flags(floatX="float64")
def compile_density(inputs: Inputs, reuse_pieces: bool) -> Any:
    """Compile the model's log density and gradient on the sampler's scale.

    The function takes a position, the origin and axes of the frame that it is measured in, the
    knees of the positive parameters, and then `inputs.arrays`. `reuse_pieces` allows PyTensor's own
    cache of operations, which nearly halves the time for every structure after the first.
    """
    arrays: list[Tensor] = []

    def placeholder(name: str, array: Floats) -> Tensor:
        arrays.append(pt.tensor(name, dtype=array.dtype, shape=(None,) * array.ndim))
        return arrays[-1]

    joint = build_model(inputs, None, placeholder)
    n_free = len(inputs.priors.distributions)
    position, origin, knees = (pt.vector(name, shape=(n_free,)) for name in ("position", "origin", "knees"))
    axes = pt.matrix("axes", shape=(n_free, n_free))
    unbounded = origin + (axes * position).sum(axis=1)

    replacements, log_jacobian = {}, 0.0
    for k, (name, prior) in enumerate(inputs.priors.distributions.items()):
        value = unbounded[k]
        if not isinstance(prior, Normal):
            # PyMC's own variable is the logarithm.
            softened = pt.softplus(value)
            log_jacobian += value - softened - pt.log(softened)
            value = pt.log(knees[k] * softened)
        replacements[joint.rvs_to_values[joint[name]]] = value
    with joint, pytensor.config.change_flags(numba__cache=reuse_pieces):
        log_density = pm.pytensorf.rewrite_pregrad(joint.logp())
        log_density = pytensor.graph.graph_replace(log_density, replacements) + log_jacobian
        gradient = pytensor.grad(log_density, position)
        return pm.compile(
            [position, origin, axes, knees, *arrays],
            [log_density, gradient],
            mode="NUMBA",
            on_unused_input="ignore",
        )
