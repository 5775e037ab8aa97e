"""One study's posterior: its mode and curvature, its quadrature grid, and NUTS."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy.optimize import minimize

from bayes_methcomp.arrays import Floats
from bayes_methcomp.estimators.bayes.collapsed.compiled import Density
from bayes_methcomp.estimators.bayes.collapsed.inputs import Inputs
from bayes_methcomp.estimators.bayes.nuts import STATISTICS, run_nuts
from bayes_methcomp.estimators.bayes.problem import Problem, Run
from bayes_methcomp.exceptions import DataError
from bayes_methcomp.model.parts.base import Free
from bayes_methcomp.model.priors import Normal
from bayes_methcomp.model.quadrature import first_grid

# A search that ends further than this from the mode, in posterior SDs, has failed. Sound ones
# ended within 0.15 on every simulation design.
MAX_SDS_FROM_MODE = 1.0
# A knee this many times its guess leaves a parameter on the log scale throughout.
NO_KNEE = 1e4
# The grid must serve points this many SDs out along every axis at once. Set by judgement: the
# quadrature's error is measured after each run, so too little only costs a second run.
PROBE_SDS = 1.25
# How much finer and wider than it seems to need a grid is made: at the first guess, and for a rerun.
# Set likewise.
FIRST_MARGIN, RERUN_MARGIN = (1.5, 0.6), (1.15, 0.1)
# A rerun's steps are at least this share of the last run's. That cuts the error severalfold, whereas serving
# the smallest SD that was drawn can take ten times the nodes.
LEAST_REFINED = 0.5
# The quadrature's error is measured at so many draws.
N_TYPICAL = 16
# These too steer only the search, and were set by judgement. A grid is kept after a move of fewer SDs
# than this, or if its error is then below this. The curvature is measured across each step in SDs,
# and taken as at least that step's floor; the second step suits a skewed or flat-topped posterior.
MAX_SEARCHES = 4
SHORT_MOVE, SERVICEABLE_ERROR = 3, 0.1
CURVATURE_STEPS = {0.05: 1e-3, 1.0: 0.25}


class Posterior:
    """The density in a frame where it is close to standard normal.

    A position in the frame stands for the unbounded parameters ``origin + axes @ position``.
    """

    max_runs = 3

    def __init__(self, problem: Problem) -> None:
        model = problem.model
        self.model, self.priors = model, problem.priors
        self.names, free = list(problem.free), problem.free.values()
        self._positive = np.array([not isinstance(each.prior, Normal) for each in free])
        self.knees = self._positive * np.array([each.knee or NO_KNEE * each.guess for each in free])
        self.powers = np.array([each.power for each in free])
        self._constants = model.basis(np.array(model.span.centre))
        self.origin = np.array([each.guess for each in free], dtype=float)
        # The inverse of the softplus in `parameters`.
        scaled = (self.origin[self._positive] / self.knees[self._positive]) ** self.powers[self._positive]
        self.origin[self._positive] = scaled + np.log(-np.expm1(-scaled))
        self.axes = np.diag([each.error for each in free])
        self.axes[self._positive] *= np.maximum(scaled, 1)[:, None]
        if model.bias.straight:
            # The line turns about its surest point, not about zero.
            self.axes[0, 1] = -problem.balance * self.axes[1, 1]
        self.grid = first_grid(model, problem.study, self.point())
        self.grid = self.grid.adapted(self.parameters(np.zeros((1, len(self.names))))).enlarged(*FIRST_MARGIN)

        self._require_right_density()

        # Fixed, so that the grid and hence the density do not depend on the seed.
        probes = np.random.default_rng(0).standard_normal((10, len(self.names)))
        probes = PROBE_SDS * np.vstack([probes, -probes])
        for _ in range(MAX_SEARCHES):
            moved, remaining = self._centre_on_mode()
            coarse = self.grid
            self.grid = self.grid.adapted(self.parameters(probes))
            settled = moved < SHORT_MOVE or coarse.error(self.parameters(probes / 2)) < SERVICEABLE_ERROR
            if settled and remaining < MAX_SDS_FROM_MODE:
                break
        self.found_mode = remaining < MAX_SDS_FROM_MODE
        self.cost = self.grid.size.sum()

    def parameters(self, positions: Floats) -> dict[str, Floats]:
        """The model's parameters, free and derived, at each position."""
        values = self.origin + positions @ self.axes.T
        softened = np.logaddexp(0, values[:, self._positive]) ** self.powers[self._positive]
        values[:, self._positive] = self.knees[self._positive] * softened
        free = {name: np.ascontiguousarray(column) for name, column in zip(self.names, values.T, strict=True)}
        return self.model.with_derived(free, self._constants)

    def point(self) -> dict[str, float]:
        """The parameters at the frame's origin."""
        return {
            name: float(value[0]) for name, value in self.parameters(np.zeros((1, len(self.names)))).items()
        }

    def inputs(self) -> Inputs:
        """The present grid and the priors, packed for the PyMC model."""
        return Inputs(self.grid, self.priors, self.point(), self.powers)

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
        for step, floor in CURVATURE_STEPS.items():
            slopes = np.array([loss(mode + step * axis)[1] - loss(mode - step * axis)[1] for axis in axes.T])
            curvature = slopes @ axes / (2 * step)
            values, vectors = np.linalg.eigh((curvature + curvature.T) / 2)
            axes = axes @ (vectors / np.sqrt(np.maximum(np.abs(values), floor))) @ vectors.T
        value, gradient = loss(mode)
        if not np.isfinite([value, *axes.ravel()]).all():
            raise DataError(
                "The search for the posterior's mode left the range where its density can be computed. "
                "Look for gross errors in the readings, and for priors far from them."
            )
        self.origin, self.axes = self.origin + shift, self.axes @ axes
        return float(np.abs(np.linalg.solve(axes, mode)).max()), float(np.linalg.norm(gradient @ axes))

    def for_users(self) -> Self:
        """Widen the grid, since a user's own terms may move the posterior."""
        self.grid = self.grid.enlarged()
        return self

    def starts(self) -> dict[str, Free]:
        """The mode, with each parameter's SD there: relative, if it is positive."""
        mode, steps = self.point(), self.parameters(np.eye(len(self.names)))
        starts = {}
        for (name, prior), positive in zip(self.priors.distributions.items(), self._positive, strict=True):
            moves = np.log(steps[name] / mode[name]) if positive else steps[name] - mode[name]
            starts[name] = Free(prior, mode[name], float(np.linalg.norm(moves)))
        return starts

    def by_subject_and_error(
        self, draws: dict[str, Floats], seed: int
    ) -> tuple[Callable[[np.ndarray], dict[str, Floats]], float]:
        """The last two fields of a `Run` of these draws."""
        grid, size = self.grid, len(draws["trait_scale"])

        def by_subject(kept: np.ndarray) -> dict[str, Floats]:
            arrays = grid.integrate({name: values[kept] for name, values in draws.items()}, seed)
            return dict(zip(("log_likelihood", "true_value"), arrays, strict=True))

        return by_subject, grid.error(
            {name: each[:: max(1, size // N_TYPICAL)] for name, each in draws.items()}
        )

    def run(self, *, seed: int, chains: int, tune: int, **options: Any) -> Run:
        """Run NUTS."""
        import pyarrow

        n_free = len(self.names)
        # Chains start up to 1.5 SDs from the mode, so that R-hat can tell if they never meet.
        target = self.density().for_nutpie(
            lambda seed: np.random.default_rng(seed).uniform(-1.5, 1.5, n_free)
        )
        trace = run_nuts(target, seed=seed, chains=chains, tune=tune, return_raw_trace=True, **options)
        drawn, reported = trace.get_arrow_trace()
        self._positions = np.concatenate(
            [
                np.asarray(pyarrow.array(chain.column("position")).flatten()).reshape(-1, n_free)[tune:]
                for chain in drawn
            ]
        )
        statistics = {
            name: np.concatenate([chain.column(column).to_numpy()[tune:] for chain in reported])
            for column, name in STATISTICS.items()
        }
        draws = self.parameters(self._positions)
        return Run(self.priors, chains, draws, statistics, *self.by_subject_and_error(draws, seed))

    def learn_from_run(self) -> None:
        """Adapt the grid to the last run's typical and extreme draws, and the frame to their spread."""
        positions = self._positions
        ranked, edge = np.argsort(positions, axis=0), len(positions) // 500
        typical = positions[:: max(1, len(positions) // N_TYPICAL)]
        probes = np.vstack([typical, positions[ranked[edge]], positions[ranked[-1 - edge]]])
        self.grid = (
            self.grid.enlarged()
            .adapted(self.parameters(probes), LEAST_REFINED * self.grid.step)
            .enlarged(*RERUN_MARGIN)
        )
        self.origin = self.origin + self.axes @ np.median(positions, axis=0)
        self.axes = self.axes @ np.linalg.cholesky(np.cov(positions.T) + 0.01 * np.eye(len(self.names)))
