"""The parameters as PyMC variables, for both engines."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform

from bayes_methcomp.arrays import Tensor
from bayes_methcomp.model.model import Model
from bayes_methcomp.model.parts.base import Free, Values
from bayes_methcomp.model.priors import Gamma, LogNormal, Normal, Priors


class Standardised(Transform):
    """A value, or its logarithm, as rough errors from a guess: samplers then behave alike in any units."""

    name, ndim_supp = "standardised", 0

    def __init__(self, guess: Tensor, error: Tensor, positive: bool) -> None:
        self.guess, self.error, self.positive = guess, error, positive

    def forward(self, value: Tensor, *inputs: Any) -> Tensor:
        return (pt.log(value / self.guess) if self.positive else value - self.guess) / self.error

    def backward(self, value: Tensor, *inputs: Any) -> Tensor:
        return self.guess * pt.exp(self.error * value) if self.positive else self.guess + self.error * value

    def log_jac_det(self, value: Tensor, *inputs: Any) -> Tensor:
        return np.log(self.error) + (np.log(self.guess) + self.error * value if self.positive else 0 * value)


def started(name: str, *arguments: Tensor, start: Standardised, **options: Any) -> Tensor:
    """A variable that samplers start at a guess. PyMC's own `initval` would make `pm.do` refuse the model."""
    guess = np.asarray(start.guess, dtype=float)
    return pm.CustomDist(
        name, *arguments, support_point=lambda *_: pt.constant(guess), default_transform=start, **options
    )


def started_from(name: str, family: Any, *arguments: Tensor, start: Standardised, **options: Any) -> Tensor:
    """The same, for one of PyMC's distributions."""

    def dist(*parameters_and_size: Tensor) -> Tensor:
        return family.dist(*parameters_and_size[:-1], size=parameters_and_size[-1])

    return started(name, *arguments, start=start, dist=dist, class_name=family.__name__, **options)


def add_parameters(
    model: Model, priors: Priors, basis: Values, starts: Mapping[str, Free] | None, by_height: bool = False
) -> dict[str, Tensor]:
    """Add every parameter to the enclosing model. `basis` must also hold `Priors.constants`.

    `by_height` samples a line by its ``mean_at_centre``, which unlike its intercept is free of the slope.
    """
    free: dict[str, Tensor] = {}
    # The slope comes first, since the intercept's prior may turn about the centre.
    for name, prior in sorted(priors.distributions.items(), key=lambda item: item[0] == "differential_bias"):
        first, second = (basis[key] for key in priors.constants() if key.startswith(f"{name}@"))
        if isinstance(prior, Normal):
            turn = basis["pivot"] * free["proportional_bias"] if name == "differential_bias" else 0
            family, arguments = pm.Normal, (first - turn, second)
        elif isinstance(prior, LogNormal):
            family, arguments = pm.LogNormal, (pt.log(first), second)
        elif isinstance(prior, Gamma):
            family, arguments = pm.Gamma, (second, second / first)
        else:
            family, arguments = pm.InverseGamma, (second, second * first)
        if starts is None:
            free[name] = family(name, *arguments)
            continue
        start = Standardised(starts[name].guess, starts[name].error, positive=family is not pm.Normal)
        if by_height and priors.pivot and name == "differential_bias":
            start.guess += priors.pivot * starts["proportional_bias"].guess
            height = started_from("mean_at_centre", family, first, second, start=start)
            free[name] = pm.Deterministic(name, height - turn)
        else:
            free[name] = started_from(name, family, *arguments, start=start)
    params = model.with_derived(free, basis, pt)
    return {name: value if name in free else pm.Deterministic(name, value) for name, value in params.items()}
