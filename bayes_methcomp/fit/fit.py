"""`Fit`: the result of either estimator."""

from functools import cached_property
from typing import TYPE_CHECKING, Annotated

import numpy as np
import pandas as pd

from bayes_methcomp.arguments import Seed, between, checked
from bayes_methcomp.atomic import PathLike, write_whole
from bayes_methcomp.display import Displayed, number, percent
from bayes_methcomp.exceptions import DataError
from bayes_methcomp.fit.agreement import Agreement
from bayes_methcomp.fit.calibration import Calibration
from bayes_methcomp.fit.checks import Checks, run_checks
from bayes_methcomp.fit.integrity import seal
from bayes_methcomp.fit.predictive import replicate_study
from bayes_methcomp.study.study import Study

if TYPE_CHECKING:
    import xarray as xr


class Fit(Agreement, Calibration, Displayed):
    """A fitted model, from `fit_eb`, `fit_bayes` or `load`.

    Attributes
    ----------
    study : Study
        The data.
    estimator : str
        ``"eb"`` or ``"bayes"``.
    settings : dict
        The estimator's arguments, the seed included.
    draws : dict
        An array per parameter: posterior draws, or draws from the sampling distribution.
    levels : numpy.ndarray
        Each subject's estimated true value: its posterior mean, or its BLUP (NaN if it has none).
    priors : Priors or None
        Of a Bayesian fit.
    sampling : Sampling or None
        Of a Bayesian fit: ``diagnostics``, ``divergences``, ``runs`` and ``quadrature_error``.
    versions : dict
        Of the software that made the fit.
    """

    @cached_property
    def idata(self) -> "xr.DataTree":
        """The fit as an ArviZ DataTree."""
        from bayes_methcomp.fit.tree import to_tree

        return to_tree(self)

    @checked
    def save(self, path: PathLike) -> None:
        """Write the fit to one netCDF file, which `load` and ArviZ open.

        Parameters
        ----------
        path : path
            Replaced only once the new file is whole.
        """
        from bayes_methcomp.fit.tree import to_tree

        # HDF5 crashes the process if the disk fills under it, so it only writes to memory.
        content = to_tree(self).to_netcdf(engine="h5netcdf")
        write_whole(path, content, seal(content))

    def check(self) -> Checks:
        """Check convergence, linearity, SD shape, outliers, drift, linked replicates and priors.

        Returns
        -------
        Checks
            Prints a sentence for each, with a remedy where one is needed.
        """
        return run_checks(self)

    @checked
    def replicate_studies(
        self, size: Annotated[int, between(1, 10_000)] = 50, *, prior: bool = False, seed: Seed = 0
    ) -> list[Study]:
        """Draw studies of the same design, with new subjects, from the fit.

        Parameters
        ----------
        size : int
            Number of studies.
        prior : bool
            Draw the parameters from the priors instead.
        seed : int
            Makes them repeatable.

        Returns
        -------
        list of Study
        """
        rng = np.random.default_rng(seed)
        if not prior:
            chosen = rng.integers(len(self.draws["trait_scale"]), size=size)
            draws = {name: values[chosen] for name, values in self.draws.items()}
        elif self.priors is None:
            raise DataError("An empirical-Bayes fit has no priors to draw from. Use fit_bayes.")
        else:
            draws = self.priors.sample(size, rng)
            draws |= self.model.derived(draws, self.model.basis(np.array([self.model.centre])))
        return [
            replicate_study(self.model, self.study, {name: values[k] for name, values in draws.items()}, rng)
            for k in range(size)
        ]

    def _parts(self, prob: float = 0.95) -> list[str | pd.DataFrame]:
        study = self.study
        return [
            f"{self.label}: {study.new.name} against {study.reference.name}, {study.n_subjects:,} subjects",
            self.summary(prob),
            f"{percent(prob)} {self.interval_kind} intervals; SDs at a true value of "
            f"{number(self.model.centre)} {study.reference.units}".strip()
            + ".",
            *([self.sampling.describe(), *self.sampling.problems()] if self.sampling else []),
        ]
