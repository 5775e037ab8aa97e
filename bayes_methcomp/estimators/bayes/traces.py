"""From the samples of a PyMC model back to a Fit."""

import json
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayes_methcomp.arguments import checked
from bayes_methcomp.arrays import Floats
from bayes_methcomp.estimators.bayes.nuts import STATISTICS
from bayes_methcomp.estimators.bayes.problem import Problem, Run
from bayes_methcomp.estimators.bayes.record import OwnSampling
from bayes_methcomp.exceptions import DataError, warn
from bayes_methcomp.fit.fit import Fit, of_whole_study
from bayes_methcomp.model.priors import as_json, from_json
from bayes_methcomp.robust.gross_errors import GrossErrors
from bayes_methcomp.study.study import Study

# `pymc_model` gives a constant this dimension, whose one label says how the model was made.
MADE_WITH = "bayes_methcomp_options"


def made_with(study: Study, settings: dict[str, Any]) -> str:
    """That label: the options and priors, and a digest of the readings in any order."""
    labelled = study.table.assign(subject=study.subjects[study.table["subject"]]).sort_index(axis=1)
    labelled = labelled.drop(columns="row", errors="ignore")
    digest = pd.util.hash_pandas_object(labelled, index=False)
    label = {"settings": settings, "readings": str(digest.sum()), "gross_errors": study.gross_errors}
    return json.dumps(label, default=as_json)


@checked
def from_posterior(idata: Any, study: Study) -> Fit:
    """Make a Fit, with every table and plot, from your own sampling of `pymc_model`.

    You may have added terms to the model, or fixed parameters with ``pm.do``. The tables show the
    package's own parameters under that posterior, and so not any term that you added to a mean or an SD.

    Parameters
    ----------
    idata : xarray.DataTree
        From ``pm.sample``, with two or more chains.
    study : Study
        The one that the model was made from.

    Returns
    -------
    Fit

    Raises
    ------
    DataError
        If the samples are of another model or another study.

    Warns
    -----
    FitWarning
        As `fit_bayes` does.
    """
    try:
        label, posterior = idata["constant_data"][MADE_WITH].item(), idata["posterior"]
    except (LookupError, TypeError):
        raise DataError(
            "idata must be what pm.sample gave for a model from pymc_model, with its posterior and "
            "constant_data groups."
        ) from None
    made = json.loads(label, object_hook=from_json)
    settings = made["settings"]
    if json.loads(made_with(study, settings))["readings"] != made["readings"]:
        raise DataError("These samples are of another study. Pass the one that pymc_model was given.")
    if "gross_errors" not in made and settings["errors"] != "normal":
        raise DataError("These samples are from a release whose SDs were t scales. Sample the model again.")
    if posterior.sizes.get("chain", 1) < 2:
        raise DataError("One chain cannot show that the sampler converged. Sample with chains=2 or more.")
    study = replace(study, gross_errors=made.get("gross_errors", "keep"))
    gross = GrossErrors.find(study)
    problem = Problem.of(kept := gross.kept(study), settings)
    settings |= {"draws": posterior.sizes["draw"], "chains": posterior.sizes["chain"], "seed": None}
    fit = run_from_trace(idata, problem, seed=0).as_fit(kept, problem.model, OwnSampling, settings, runs=1)
    if fit.sampling and (problems := fit.sampling.problems()):
        warn(" ".join(problems))
    return of_whole_study(fit, study, gross)


def run_from_trace(trace: Any, problem: Problem, seed: int) -> Run:
    """Collect the model's variables from ArviZ's groups. One that `pm.do` fixed is among the constants."""
    posterior, model = trace["posterior"].to_dataset(), problem.model
    constants = trace["constant_data"].to_dataset() if "constant_data" in trace else {}
    chains, size = posterior.sizes["chain"], posterior.sizes["chain"] * posterior.sizes["draw"]

    def variable(name: str) -> Floats:
        if name not in posterior and name not in constants:
            raise DataError(f"The samples have no variable {name!r}. Sample the model without var_names=.")
        array = posterior[name] if name in posterior else constants[name]
        if "subject" in array.dims:
            array = array.sel(subject=problem.study.subjects)
        array = array.broadcast_like(posterior[["chain", "draw"]]).transpose("chain", "draw", ...)
        return np.array(array, dtype=float).reshape(size, *array.shape[2:])

    draws = model.with_derived({name: variable(name) for name in problem.free})
    draws |= {name: variable(name) for name in draws if name in constants}
    sampled = {name: prior for name, prior in problem.priors.distributions.items() if name in posterior}
    reported = trace["sample_stats"].to_dataset() if "sample_stats" in trace else {}
    statistics = {"diverging": np.zeros(size, dtype=bool)} | {
        ours: reported[name].values.ravel()
        for theirs, ours in STATISTICS.items()
        for name in (theirs, ours)
        if name in reported
    }
    run = partial(Run, replace(problem.priors, distributions=sampled), chains, draws, statistics)
    if "true_value" not in posterior and "true_value" not in constants:
        from bayes_methcomp.estimators.bayes.collapsed.posterior import Posterior

        return run(*Posterior(problem).for_users().by_subject_and_error(draws, seed))

    # Evaluating the model once shows which latent variables it has.
    latents = {"true_value": variable("true_value")}

    def recorded(name: str, **_: Any) -> Floats:
        if name not in latents:
            latents[name] = variable(name)
        return latents[name][0]

    first = {name: each[0] for name, each in draws.items()}
    model.draw(
        problem.study, first, latents["true_value"][0], recorded, lambda role, mixture: mixture[0].mean
    )
    return run(lambda kept: {name: array[kept] for name, array in latents.items()})
