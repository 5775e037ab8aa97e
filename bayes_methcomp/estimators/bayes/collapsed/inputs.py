"""Everything that one study puts into the compiled model, packed into a few arrays."""

import numpy as np

from bayes_methcomp.model.parts.base import Values
from bayes_methcomp.model.priors import Priors
from bayes_methcomp.model.quadrature import Grid


class Inputs:
    """A grid and priors as arrays, with the names of their rows."""

    def __init__(self, grid: Grid, priors: Priors, point: Values) -> None:
        self.model, self.priors = grid.subjects.model, priors
        constants = {name: float(value) for name, value in grid.basis.items() if np.ndim(value) == 0}
        nodes = {name: value for name, value in grid.basis.items() if np.ndim(value)}
        constants |= priors.constants()
        self.constant_names, self.node_names = list(constants), list(nodes)
        self.arrays = {
            "constants": np.array(list(constants.values())),
            "nodes": np.array(list(nodes.values())),
            "subject_statistics": grid.kernel_inputs(
                {name: np.atleast_1d(value) for name, value in point.items()}
            )[1],
            "windows": grid.windows,
            "reading_counts": np.array(np.unique(grid.subjects.count, return_counts=True)),
            "scores": grid.scores,
        }
