"""Everything that one study puts into the compiled model, packed into a few arrays."""

import numpy as np

from bayes_methcomp.arrays import Ints
from bayes_methcomp.model.parts.base import Values
from bayes_methcomp.model.parts.error_law import weighted
from bayes_methcomp.model.priors import Priors
from bayes_methcomp.model.quadrature import Grid


class Inputs:
    """A grid and priors as arrays, with the names of their rows. `powers` are as in `Free`."""

    def __init__(self, grid: Grid, priors: Priors, point: Values, powers: Ints) -> None:
        self.model, self.priors, self.powers = grid.subjects.model, priors, powers
        constants = {name: float(value) for name, value in grid.basis.items() if np.ndim(value) == 0}
        nodes = {name: value for name, value in grid.basis.items() if np.ndim(value)}
        constants |= priors.constants()
        self.constant_names, self.node_names = list(constants), list(nodes)
        table, data, _, self.split, _, mixture = grid.kernel_inputs(
            {name: np.atleast_1d(value) for name, value in point.items()}
        )
        self.n_columns, self.mixed = table.shape[2], mixture is not None
        self.arrays = {
            "constants": np.array(list(constants.values())),
            "nodes": np.array(list(nodes.values())),
            "subject_statistics": data,
            "windows": grid.windows,
            "reading_counts": np.vstack(np.unique(grid.subjects.counts, axis=1, return_counts=True)),
            "scores": weighted(grid.scores),
        }
