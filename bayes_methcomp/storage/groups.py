"""The groups of `Fit.idata` that follow from the rest, and so are not saved."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from xarray.core import indexing

from bayes_methcomp.arrays import Floats, as_columns
from bayes_methcomp.fit.fit import Fit, prior_draws
from bayes_methcomp.model.parts.base import random_latents
from bayes_methcomp.model.priors import Normal

# Readings are drawn for so many draws at once that each array has about this many values.
_CHUNK_VALUES = 200_000


class _Later(xr.backends.BackendArray):
    """An array by chain, draw and reading that is made when it is first read."""

    def __init__(self, make: Callable[[str], Floats], role: str, shape: tuple[int, ...]) -> None:
        self.make, self.role, self.shape, self.dtype = make, role, shape, np.dtype(float)

    @cached_property
    def _values(self) -> Floats:
        return self.make(self.role).reshape(self.shape)

    def __getitem__(self, key: Any) -> Floats:
        support = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._values.__getitem__)

    def __deepcopy__(self, memo: dict) -> "_Later":
        return self


class DerivedGroups:
    """Predictions and log densities, at the draws that the tree's posterior has.

    If the true values were integrated out, a prediction is for a new subject in each one's place,
    and a reading's log-likelihood is its whole subject's. Otherwise both are given the subject's own
    latent variables, as in PyMC.
    """

    def __init__(self, fit: Fit, posterior: xr.Dataset) -> None:
        self.fit, self.coords = fit, dict(posterior.coords)
        self.shape = posterior.sizes["chain"], posterior.sizes["draw"]
        self.draws = {str(name): array.values.ravel() for name, array in posterior.items()}
        self.size = self.shape[0] * self.shape[1]

    def add_to(self, groups: dict[str, xr.Dataset]) -> None:
        """Add whichever groups the fit supports."""
        priors = self.fit.priors
        groups["posterior_predictive"] = self._by_reading(self._posterior_readings)
        if priors is None:
            return
        groups["prior"] = self._by_draw(self._prior)
        groups["prior_predictive"] = self._by_reading(self._prior_readings)
        # ArviZ wants a positive parameter's own density, where the kernel is its logarithm's.
        groups["log_prior"] = self._by_draw(
            {
                name: kernel
                if isinstance(priors.distributions[name], Normal)
                else kernel - np.log(self.draws[name])
                for name, kernel in priors.log_kernels(self.draws).items()
            }
        )
        if "log_likelihood" in groups:
            # As coordinates, `loo_pit` finds them by name, while `loo` and `psense` count each subject once.
            of_subjects = self._by_reading(self._subject_log_likelihood)
            groups["log_likelihood"] = groups["log_likelihood"].assign_coords(of_subjects.data_vars)
        else:
            groups["log_likelihood"] = self._by_reading(self._own_log_likelihood)

    def _by_draw(self, arrays: dict[str, Floats]) -> xr.Dataset:
        variables = {name: (("chain", "draw"), array.reshape(self.shape)) for name, array in arrays.items()}
        return xr.Dataset(variables, self.coords)

    def _by_reading(self, make: Callable[[str], Floats]) -> xr.Dataset:
        variables = {}
        for role, method in self.fit.study.methods.items():
            array = indexing.LazilyIndexedArray(_Later(make, role, (*self.shape, method.value.size)))
            variables[role] = xr.Variable(("chain", "draw", f"{role}_reading"), array)
        return xr.Dataset(variables, self.coords)

    @cached_property
    def _prior(self) -> dict[str, Floats]:
        return prior_draws(self.fit, self.size, np.random.default_rng(0))

    def _moments(self, role: str, draws: dict[str, Floats], stored: dict[str, Floats] | None) -> Floats:
        """The mean and SD of each reading. One seed gives both methods the same new subjects."""
        model, study, rng = self.fit.model, self.fit.study, np.random.default_rng(1)
        moments = np.empty((2, self.size, study.methods[role].value.size))
        for rows in np.array_split(
            np.arange(self.size), min(self.size, 1 + self.size * len(study.table) // _CHUNK_VALUES)
        ):
            if stored:
                x, latent = stored["true_value"][rows], lambda name, rows=rows, **_: stored[name][rows]
            else:
                points = ({name: values[row] for name, values in draws.items()} for row in rows)
                x = np.array(
                    [model.trait.quantiles(point, rng.standard_normal(study.n_subjects)) for point in points]
                )
                latent = random_latents(rng, *x.shape)
            params = as_columns({name: values[rows] for name, values in draws.items()})
            moments[:, rows] = model.readings(study, params, x, latent)[role]
        return moments

    def _readings(self, role: str, draws: dict[str, Floats], stored: dict[str, Floats] | None) -> Floats:
        noise = np.random.default_rng([2, list(self.fit.study.methods).index(role)])
        mean, sd = self._moments(role, draws, stored)
        return noise.normal(mean, sd)

    @property
    def _own_latents(self) -> dict[str, Floats] | None:
        sampling = self.fit.sampling
        return sampling.latents if sampling and sampling.log_likelihood is None else None

    def _posterior_readings(self, role: str) -> Floats:
        return self._readings(role, self.draws, self._own_latents)

    def _prior_readings(self, role: str) -> Floats:
        return self._readings(role, self._prior, None)

    def _own_log_likelihood(self, role: str) -> Floats:
        from scipy.stats import norm

        return norm.logpdf(
            self.fit.study.methods[role].value, *self._moments(role, self.draws, self._own_latents)
        )

    def _subject_log_likelihood(self, role: str) -> Floats:
        return self.fit.sampling.log_likelihood[:, self.fit.study.methods[role].subject]  # type: ignore
