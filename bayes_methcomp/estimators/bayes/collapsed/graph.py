"""The joint model in PyMC. All data, down to the priors' constants, enter as replaceable arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.logprob.utils import local_remove_check_parameter
from pytensor.graph import rewrite_graph
from pytensor.graph.rewriting.basic import dfs_rewriter

from bayes_methcomp.arrays import Tensor
from bayes_methcomp.estimators.bayes.collapsed.inputs import Inputs
from bayes_methcomp.estimators.bayes.collapsed.lowering import Rows
from bayes_methcomp.estimators.bayes.collapsed.marginal import Marginal
from bayes_methcomp.estimators.bayes.variables import add_parameters
from bayes_methcomp.model.likelihood import weight_table
from bayes_methcomp.model.model import Model
from bayes_methcomp.model.parts.base import Free, Values
from bayes_methcomp.model.priors import Normal


def _likelihood(
    model: Model, params: Values, basis: Values, counts: Tensor, scores: Tensor
) -> tuple[list[Tensor], list[Tensor], list[Tensor], Tensor]:
    """The table's columns, the kernels' `df` and mixture, and the term that is free of the readings."""
    law = model.errors
    df, mixture = law.for_kernels(params, scores, pt)
    return (
        weight_table(model, params, basis, pt)[0],
        [law.for_kernels(law.of_reference(params), scores, pt)[0], df],
        mixture,
        counts[2] * law.log_constant(counts, params, pt),
    )


@pytensor.config.change_flags(floatX="float64")
def build_model(inputs: Inputs, starts: Mapping[str, Free]) -> Any:
    """Return the `pm.Model`."""
    with pm.Model(model=None) as joint:
        arrays = {name: pm.Data(name, array) for name, array in inputs.arrays.items()}
        basis = {name: arrays["constants"][k] for k, name in enumerate(inputs.constant_names)}
        basis |= {name: arrays["nodes"][k] for k, name in enumerate(inputs.node_names)}
        params = add_parameters(inputs.model, inputs.priors, basis, starts)
        columns, df, mixture, constant = _likelihood(
            inputs.model, params, basis, arrays["reading_counts"], arrays["scores"]
        )
        integrated = Marginal(inputs.split, inputs.mixed)(
            pt.stack([pt.broadcast_to(column, basis["x"].shape) for column in columns]),
            arrays["subject_statistics"],
            arrays["windows"],
            pt.stack(df),
            pt.stack(pt.broadcast_arrays(*mixture), axis=1) if mixture else np.zeros((0, 3)),
        )[0]
        pm.Potential("readings", integrated + pt.sum(constant))
    return joint


@pytensor.config.change_flags(floatX="float64")
def density_tables(inputs: Inputs) -> list[Rows]:
    """The same model on the sampler's scale, as the four tables that `compiled` asks for.

    They share the unbounded parameters, the knees of the positive ones, and then the constants.
    """
    priors = inputs.priors.distributions
    unbounded, knees, counts, scores = (
        [pt.dscalar() for _ in range(n)] for n in (len(priors), len(priors), 3, 2)
    )
    constants, nodes = (
        {name: pt.dscalar() for name in each} for each in (inputs.constant_names, inputs.node_names)
    )
    with pm.Model(model=None) as joint:
        add_parameters(inputs.model, inputs.priors, constants, None)

    free, log_prior = {}, 0.0
    for (name, prior), value, knee, power in zip(
        priors.items(), unbounded, knees, inputs.powers, strict=True
    ):
        free[name] = value
        if not isinstance(prior, Normal):
            softened = pt.softplus(value)
            free[name] = knee * softened**power
            log_prior += value - softened + (power - 1) * pt.log(softened)
    terms = pytensor.graph.graph_replace(
        [pm.logp(joint[name], value) for name, value in free.items()],
        {joint["proportional_bias"]: free["proportional_bias"]} if "proportional_bias" in free else {},
        strict=False,
    )
    log_prior += sum(
        rewrite_graph(terms, include=(), custom_rewrite=dfs_rewriter(local_remove_check_parameter))
    )
    params = inputs.model.with_derived(free, constants, pt)
    columns, df, mixture, constant = _likelihood(inputs.model, params, constants | nodes, counts, scores)
    tables = [
        ([log_prior, *df], []),
        (columns, list(nodes.values())),
        ([constant], counts),
        (mixture or [0.0] * 3, scores),
    ]
    return [
        Rows(each, [*unbounded, *knees, *constants.values()], len(priors), terms) for each, terms in tables
    ]
