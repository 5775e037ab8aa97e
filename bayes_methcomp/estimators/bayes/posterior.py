"""One study's posterior: its mode and curvature, its quadrature grid, and NUTS."""

from typing import Any

import numpy as np
from scipy.optimize import minimize

from bayes_methcomp.arrays import Floats
from bayes_methcomp.estimators.bayes.compiled import Density
from bayes_methcomp.estimators.bayes.defaults import Start
from bayes_methcomp.estimators.bayes.inputs import Inputs
from bayes_methcomp.exceptions import DataError
from bayes_methcomp.model.model import Model
from bayes_methcomp.model.quadrature import first_grid
from bayes_methcomp.study.study import Study

# A search that ends further than this from the mode, in posterior SDs, has failed. Sound ones
# ended within 0.15 on every simulation design.
MAX_SDS_FROM_MODE = 1.0
STATISTICS = {
    "diverging": "diverging",
    "energy": "energy",
    "step_size": "step_size",
    "depth": "tree_depth",
    "n_steps": "n_steps",
    "mean_tree_accept": "acceptance_rate",
}


class Posterior:
    """The density in a frame where it is close to standard normal.

    A position in the frame stands for the unbounded parameters ``origin + axes @ position``.
    """

    def __init__(self, model: Model, study: Study, start: Start) -> None:
        self.model, self.priors = model, start.priors
        self.names = list(start.guess)
        self.knees = np.array([start.knee.get(name, 0.0) for name in self.names])
        self._positive = self.knees > 0
        self._constants = model.basis(np.array([model.centre]))
        self.origin = np.array(list(start.guess.values()))
        scaled = self.origin[self._positive] / self.knees[self._positive]
        self.origin[self._positive] = scaled + np.log(-np.expm1(-scaled))
        self.axes = np.diag(list(start.error.values()))
        self.axes[self._positive] *= np.maximum(scaled, 1)[:, None]
        if model.bias == "linear":
            self.axes[0, 1] = -model.centre * self.axes[1, 1]
        self.grid = first_grid(model, study, self.point())
        self.grid = self.grid.adapted(self.parameters(np.zeros((1, len(self.names))))).enlarged(1.5, 0.6)

        self._require_right_density()

        # Fixed, so that the grid and hence the density do not depend on the seed.
        probes = np.random.default_rng(0).standard_normal((10, len(self.names)))
        probes = 1.25 * np.vstack([probes, -probes])
        for _ in range(4):
            moved, remaining = self._centre_on_mode()
            coarse = self.grid
            self.grid = self.grid.adapted(self.parameters(probes))
            settled = moved < 3 or coarse.error(self.parameters(probes / 2)) < 0.1
            if settled and remaining < MAX_SDS_FROM_MODE:
                break
        self.found_mode = remaining < MAX_SDS_FROM_MODE

    def parameters(self, positions: Floats) -> dict[str, Floats]:
        """The model's parameters, free and derived, at each position."""
        values = self.origin + positions @ self.axes.T
        values[:, self._positive] = self.knees[self._positive] * np.logaddexp(0, values[:, self._positive])
        free = {name: np.ascontiguousarray(column) for name, column in zip(self.names, values.T, strict=True)}
        return free | self.model.derived(free, self._constants)

    def point(self) -> dict[str, float]:
        """The parameters at the frame's origin."""
        return {
            name: float(value[0]) for name, value in self.parameters(np.zeros((1, len(self.names)))).items()
        }

    def inputs(self) -> Inputs:
        """The present grid and the priors, packed for the PyMC model."""
        return Inputs(self.grid, self.priors, self.point())

    def density(self) -> Density:
        """The log density and its gradient, in the present frame and on the present grid."""
        return Density(self.inputs(), self.origin, self.axes, self.knees)

    def _require_right_density(self) -> None:
        """Check the compiled density against NumPy's, from one point to another, and rebuild it if wrong."""
        positions = np.outer([0, 0.5], np.cos(1 + np.arange(len(self.names))))
        draws, unbounded = (
            self.parameters(positions),
            (self.origin + positions @ self.axes.T)[:, self._positive],
        )
        softened = np.logaddexp(0, unbounded)
        expected = self.grid.plain_log_likelihood(draws) + sum(self.priors.log_kernels(draws).values())
        expected += np.sum(unbounded - softened - np.log(softened), axis=1)
        allowed = 1e-5 + 1e-9 * abs(expected[0]) + self.grid.rounding_error(draws)
        for _ in range(2):
            density = self.density()
            excess = [density(position)[0] for position in positions] - expected
            if abs(excess[1] - excess[0]) <= allowed:
                return
            density.discard()
        raise RuntimeError(
            "The compiled model does not give the density that NumPy does, even when compiled again. If "
            "bayes_methcomp or PyMC was upgraded while this process ran, restart it."
        )

    def _centre_on_mode(self) -> tuple[float, float]:
        """Move the frame to the mode and scale it by the curvature.

        Returns the move and the Newton step that remains, in posterior SDs. BFGS's own status is no
        guide, since it reports lost precision at many a true mode.
        """
        density = self.density()

        def loss(position: Floats) -> tuple[float, Floats]:
            value, gradient = density(position)
            return -value, -gradient

        identity = np.eye(len(self.names))
        result = minimize(loss, 0 * identity[0], jac=True, method="BFGS", options={"gtol": 1e-2})
        mode = result.x
        shift, axes = self.axes @ mode, identity
        # The second pass measures across a whole SD, which suits a skewed or flat-topped posterior.
        for step in (0.05, 1.0):
            slopes = np.array([loss(mode + step * axis)[1] - loss(mode - step * axis)[1] for axis in axes.T])
            curvature = slopes @ axes / (2 * step)
            values, vectors = np.linalg.eigh((curvature + curvature.T) / 2)
            axes = (
                axes @ (vectors / np.sqrt(np.maximum(np.abs(values), 1e-3 if step < 1 else 0.25))) @ vectors.T
            )
        value, gradient = loss(mode)
        if not np.isfinite([value, *axes.ravel()]).all():
            raise DataError(
                "The search for the posterior's mode left the range where its density can be computed. "
                "Look for gross errors in the readings, and for priors far from them."
            )
        self.origin, self.axes = self.origin + shift, self.axes @ axes
        return float(np.abs(np.linalg.solve(axes, mode)).max()), float(np.linalg.norm(gradient @ axes))

    def refit_to(self, positions: Floats, probes: Floats) -> None:
        """Adapt the grid and the frame to draws from an earlier run."""
        self.grid = self.grid.enlarged().adapted(self.parameters(probes)).enlarged(1.15, 0.1)
        self.origin = self.origin + self.axes @ np.median(positions, axis=0)
        self.axes = self.axes @ np.linalg.cholesky(np.cov(positions.T) + 0.01 * np.eye(len(self.names)))

    def sample(self, *, seed: int, progress: bool, **options: Any) -> tuple[Floats, dict[str, np.ndarray]]:
        """Run NUTS; return the positions, chain after chain, and the sampler's statistics."""
        import nutpie
        import pyarrow

        n_free = len(self.names)
        target = self.density().for_nutpie(
            lambda seed: np.random.default_rng(seed).uniform(-1.5, 1.5, n_free)
        )
        # A blocking call would swallow Ctrl-C and hand back part of the draws.
        run = nutpie.sample(
            target, seed=seed, progress_bar=progress, blocking=False, return_raw_trace=True, **options
        )
        try:
            draws, statistics = run.wait().get_arrow_trace()
        except BaseException:
            run.cancel()
            raise
        kept = slice(options["tune"], None)
        positions = [
            np.asarray(pyarrow.array(chain.column("position")).flatten()).reshape(-1, n_free)[kept]
            for chain in draws
        ]
        return np.concatenate(positions), {
            name: np.concatenate([chain.column(column).to_numpy()[kept] for chain in statistics])
            for column, name in STATISTICS.items()
        }
