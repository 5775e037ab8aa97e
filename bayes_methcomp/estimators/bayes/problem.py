"""What an engine is given, and what a run of it gives back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from bayes_methcomp.arrays import Floats
from bayes_methcomp.estimators.bayes.record import Joint
from bayes_methcomp.estimators.bayes.rough import rough_estimates
from bayes_methcomp.exceptions import DataError, listing
from bayes_methcomp.fit.fit import Fit
from bayes_methcomp.fit.sampling import Sampling, convergence
from bayes_methcomp.model.model import Model
from bayes_methcomp.model.options import Options
from bayes_methcomp.model.parts.base import Free
from bayes_methcomp.model.priors import Normal, Prior, Priors
from bayes_methcomp.study.requirements import require_fittable
from bayes_methcomp.study.study import Study

MAX_SUBJECTS = 200_000
# Draws by subjects, for each of the log-likelihood and the latent variables.
MAX_STORED = 6_000_000
# With fewer, ArviZ cannot smooth the tails of its importance weights.
MIN_STORED_DRAWS = 400


@dataclass(frozen=True)
class Problem:
    """A model and its priors, on a study whose subjects are in order of level.

    A straight bias is surest at the level `balance`.
    """

    study: Study
    model: Model
    free: dict[str, Free]
    priors: Priors
    balance: float

    @classmethod
    def of(cls, study: Study, settings: Mapping[str, Any]) -> Self:
        """From the options and priors among `fit_bayes`'s arguments."""
        require_fittable(study)
        if study.n_subjects > MAX_SUBJECTS:
            raise DataError(
                f"fit_bayes takes up to {MAX_SUBJECTS:,} subjects, not {study.n_subjects:,}. Use fit_eb."
            )
        options = Options(**{field.name: settings[field.name] for field in fields(Options)})
        ordered = study.take(study.order_by_level)
        return cls.placed(
            ordered, options.model(ordered, can_split=study.new.count.max() > 1), settings["priors"] or {}
        )

    @classmethod
    def placed(cls, study: Study, model: Model, given: Mapping[str, Prior]) -> Self:
        """Scale each part's priors to the study, and put the user's in their place."""
        rough = rough_estimates(model, study)
        free = {name: each for part in model.parts for name, each in part.parameters(rough).items()}
        for name, prior in given.items():
            if name not in free:
                raise DataError(
                    f"There is no parameter {name!r} to give a prior. This model has {listing(free, 30)}."
                )
            if (signed := isinstance(free[name].prior, Normal)) != isinstance(prior, Normal):
                wanted = "Normal" if signed else "LogNormal, Gamma or InverseGamma, as it is positive"
                raise DataError(f"The prior of {name} must be a bayes_methcomp.{wanted}; got {prior!r}.")
        pivot = model.span.centre if model.bias.straight and "differential_bias" not in given else 0.0
        priors = {name: given.get(name, each.prior) for name, each in free.items()}
        return cls(study, model, free, Priors(priors, pivot), rough.balance)


@dataclass(frozen=True)
class Run:
    """Every parameter's draws, chain after chain, and the sampler's statistics.

    `by_subject` takes the places of some draws. It gives arrays of those draws by subjects in order
    of level: ``true_value``, and either ``log_likelihood`` or the other latent variables.
    """

    priors: Priors
    chains: int
    draws: dict[str, Floats]
    statistics: dict[str, np.ndarray]
    by_subject: Callable[[np.ndarray], dict[str, Floats]]
    quadrature_error: float = 0.0

    @cached_property
    def diagnostics(self) -> pd.DataFrame:
        """Of the free parameters."""
        return convergence({name: self.draws[name] for name in self.priors.distributions}, self.chains)

    def as_fit(
        self, study: Study, model: Model, kind: type[Joint], settings: dict[str, Any], runs: int
    ) -> Fit:
        """The fit of the study in its own order of subjects."""
        size = len(self.draws["trait_scale"])
        stride = min(-(-size * study.n_subjects // MAX_STORED), max(1, size // MIN_STORED_DRAWS))
        kept = np.arange(size).reshape(self.chains, -1)[:, ::stride].ravel()
        own_order = np.argsort(study.order_by_level)
        latents = {name: array[:, own_order] for name, array in self.by_subject(kept).items()}
        sampling = Sampling(
            chains=self.chains,
            runs=runs,
            quadrature_error=self.quadrature_error,
            statistics=self.statistics,
            diagnostics=self.diagnostics,
            stride=stride,
            log_likelihood=latents.pop("log_likelihood", None),
            latents=latents,
        )
        record = kind(settings=settings, priors=self.priors, sampling=sampling)
        return Fit(study, model, self.draws, sampling.true_values.mean(axis=0), record)
