"""Mixtures of normal distributions, of which a single normal is the usual case."""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from bayes_methcomp.arrays import Floats, Tensor


class Group(NamedTuple):
    """A fixed share of the subjects, with their mean and SD."""

    share: float
    mean: Tensor
    sd: Tensor


type Mixture = list[Group]

STANDARD: Mixture = [Group(1.0, 0.0, 1.0)]


def draw_from(mixture: Mixture, rng: np.random.Generator, size: Any = None) -> Floats:
    """Random values, by default one for each mean."""
    size = size or np.shape(mixture[0].mean + mixture[0].sd)
    score = rng.standard_normal(size)
    values = [group.mean + group.sd * score for group in mixture]
    if len(values) == 1:
        return values[0]
    return np.choose(rng.choice(len(values), size, p=[group.share for group in mixture]), values)


def log_density_of(mixture: Mixture, value: Floats) -> Floats:
    """At each value."""
    terms = (np.log(share / sd) - ((value - mean) / sd) ** 2 / 2 for share, mean, sd in mixture)
    return reduce(np.logaddexp, terms) - np.log(2 * np.pi) / 2
