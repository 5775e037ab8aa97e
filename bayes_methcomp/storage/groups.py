"""The groups of `Fit.idata` that follow from the rest, and so are not saved."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
import xarray as xr
from xarray.core import indexing

from bayes_methcomp.arrays import Floats, as_columns
from bayes_methcomp.fit.fit import Fit, prior_draws
from bayes_methcomp.model.mixture import Mixture, draw_from, log_density_of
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
        groups["posterior_predictive"] = self._by_reading(partial(self._run, draws=self.draws, own=True))
        if priors is None:
            return
        prior = prior_draws(self.fit, self.size, np.random.default_rng(0))
        groups["prior"] = self._by_draw(prior)
        groups["prior_predictive"] = self._by_reading(partial(self._run, draws=prior, own=False))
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
            groups["log_likelihood"] = self._by_reading(
                partial(self._run, draws=self.draws, own=True, simulated=False)
            )

    def _by_draw(self, arrays: dict[str, Floats]) -> xr.Dataset:
        variables = {name: (("chain", "draw"), array.reshape(self.shape)) for name, array in arrays.items()}
        return xr.Dataset(variables, self.coords)

    def _by_reading(self, make: Callable[[str], Floats]) -> xr.Dataset:
        variables = {}
        for role, method in self.fit.study.methods.items():
            array = indexing.LazilyIndexedArray(_Later(make, role, (*self.shape, method.value.size)))
            variables[role] = xr.Variable(("chain", "draw", f"{role}_reading"), array)
        return xr.Dataset(variables, self.coords)

    def _run(self, wanted: str, draws: dict[str, Floats], own: bool, simulated: bool = True) -> Floats:
        """One method's simulated readings, or its real ones' log densities. One seed serves every method."""
        model, study, sampling = self.fit.model, self.fit.study, self.fit.sampling
        stored = sampling.latents if own and sampling and sampling.log_likelihood is None else None
        rng, results = np.random.default_rng(1), []

        def reading(role: str, mixture: Mixture) -> Floats:
            value = draw_from(mixture, rng) if simulated else study.methods[role].value
            if role == wanted:
                results.append(value if simulated else log_density_of(mixture, value))
            return value

        n_chunks = min(self.size, 1 + self.size * len(study.table) // _CHUNK_VALUES)
        for rows in np.array_split(np.arange(self.size), n_chunks):
            if stored:
                x, latent = stored["true_value"][rows], lambda name, rows=rows, **_: stored[name][rows]
            else:
                points = ({name: values[row] for name, values in draws.items()} for row in rows)
                x = np.array(
                    [model.trait.quantiles(each, rng.standard_normal(study.n_subjects)) for each in points]
                )
                latent = random_latents(rng, *x.shape)
            model.draw(
                study, as_columns({name: values[rows] for name, values in draws.items()}), x, latent, reading
            )
        return np.concatenate(results)

    def _subject_log_likelihood(self, role: str) -> Floats:
        return self.fit.sampling.log_likelihood[:, self.fit.study.methods[role].subject]  # type: ignore
