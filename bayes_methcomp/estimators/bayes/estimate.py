"""`fit_bayes` and `pymc_model`."""

import secrets
import sys
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np

from bayes_methcomp.arguments import Probability, Seed, between, checked
from bayes_methcomp.arrays import Floats
from bayes_methcomp.estimators.bayes.defaults import default_start
from bayes_methcomp.estimators.bayes.loading import load_pytensor
from bayes_methcomp.estimators.bayes.posterior import Posterior
from bayes_methcomp.exceptions import (
    DataError,
    require_choice,
    warn,
)
from bayes_methcomp.fit.fit import Fit
from bayes_methcomp.fit.sampling import MAX_QUADRATURE_ERROR, MAX_R_HAT, MIN_ESS, Sampling, convergence
from bayes_methcomp.model.model import SD_LINKS
from bayes_methcomp.model.priors import Prior
from bayes_methcomp.model.setup import place_model
from bayes_methcomp.study.requirements import require_fittable
from bayes_methcomp.study.study import Study

MAX_SUBJECTS = 200_000
# Draws by subjects, for each of the log-likelihood and the true values.
MAX_STORED = 6_000_000
# With fewer, ArviZ cannot smooth the tails of its importance weights.
MIN_STORED_DRAWS = 400
MAX_RUNS = 3
LONG_RUN_NODES = 20_000


@checked
def fit_bayes(
    study: Study,
    *,
    trait: str = "flexible",
    sd: str = "linear",
    errors: str = "normal",
    subject_effect: str = "auto",
    bias: str = "linear",
    priors: Mapping[str, Prior] | None = None,
    draws: Annotated[int, between(50, 100_000)] = 750,
    tune: Annotated[int, between(50, 100_000)] = 150,
    chains: Annotated[int, between(2, 64)] = 4,
    target_accept: Probability = 0.85,
    seed: Seed | None = None,
    progress: bool | None = None,
) -> Fit:
    """Fit the joint model by NUTS, with each subject's true value integrated out.

    A run with divergences, poor mixing or too coarse a quadrature is repeated with more care, at
    most twice. Only the last run's draws are kept.

    Parameters
    ----------
    study : Study
        The reference must have replicates.
    trait : {"flexible", "normal", "lognormal"}
        Distribution of the true values.
    sd : {"linear", "constant", "power", "constant+proportional"}
        How each SD depends on the true value.
    errors : {"normal", "student"}
        Student t errors give less weight to outlying subjects.
    subject_effect : {"auto", "new", "both", "none"}
        Which methods have an error shared by a subject's readings. "auto" is "new" if the new
        method has replicates, and otherwise "none".
    bias : {"linear", "monotone"}
        A straight line, or a smooth monotone curve.
    priors : dict, optional
        A `Normal`, `LogNormal` or `Gamma` for any name in ``fit.priors``, in the study's units.
    draws, tune, chains : int
        Kept and warm-up draws per chain, and the number of chains.
    target_accept : float
        Higher values take smaller steps.
    seed : int, optional
        Makes the fit repeatable. If absent, one is chosen and kept in ``fit.settings``.
    progress : bool, optional
        Whether to show progress on stderr. By default, only for long runs.

    Returns
    -------
    Fit

    Raises
    ------
    DataError
        If the study cannot identify the model.

    Warns
    -----
    FitWarning
        If R-hat, the effective sample size, divergences or the quadrature leave doubt.

    Examples
    --------
    >>> import bayes_methcomp as bmc
    >>> fit = bmc.fit_bayes(bmc.simulate(seed=1), seed=1)
    >>> fit.bias(at=[15, 35]).columns.tolist()
    ['estimate', 'lower', 'upper']
    """
    seed = secrets.randbits(31) if seed is None else seed
    parts = {"trait": trait, "sd": sd, "errors": errors, "subject_effect": subject_effect, "bias": bias}
    sampler = {"draws": draws, "tune": tune, "chains": chains, "target_accept": target_accept, "seed": seed}
    fit = sample_joint_model(study, parts | {"priors": dict(priors or {})} | sampler, progress, MAX_R_HAT)
    if fit.sampling and (problems := fit.sampling.problems()):
        warn(" ".join(problems))
    return fit


def sample_joint_model(
    study: Study, settings: dict[str, Any], progress: bool | None, max_r_hat: float
) -> Fit:
    """Run NUTS with `fit_bayes`'s settings, again and with more care if the draws are not sound."""
    parts = {name: settings[name] for name in ("trait", "sd", "errors", "subject_effect", "bias")}
    posterior = _posterior(study, settings["priors"], **parts)
    draws, chains, seed = (int(settings[name]) for name in ("draws", "chains", "seed"))
    if progress is None:
        progress = bool(posterior.grid.size.sum() * draws * chains > LONG_RUN_NODES * 3000)

    for run in range(MAX_RUNS):
        if progress:
            print(f"Sampling {chains} chains{' again, with more care' if run else ''}", file=sys.stderr)
        positions, statistics = posterior.sample(
            draws=draws,
            tune=int(settings["tune"]) * (1 + run),
            chains=chains,
            target_accept=1 - (1 - settings["target_accept"]) / 4**run,
            seed=seed + run,
            progress=progress,
        )
        parameters = posterior.parameters(positions)
        diagnostics = convergence({name: parameters[name] for name in posterior.names}, chains)
        typical = positions[:: max(1, len(positions) // 16)]
        error = posterior.grid.error(posterior.parameters(typical))
        # A run that was too short for enough effective draws would gain nothing from another.
        enough = (
            diagnostics[["ess_bulk", "ess_tail"]].min(axis=None) >= MIN_ESS or len(positions) < 5 * MIN_ESS
        )
        mixed = enough and diagnostics["r_hat"].max() <= max_r_hat
        # Without the mode, the first run only shows where the frame and the grid belong.
        placed = (posterior.found_mode or run > 0) and error <= MAX_QUADRATURE_ERROR
        if run == MAX_RUNS - 1 or (mixed and placed and not statistics["diverging"].any()):
            break
        posterior.refit_to(positions, _extremes(positions, typical))

    stride = min(
        -(-chains * draws * study.n_subjects // MAX_STORED), max(1, chains * draws // MIN_STORED_DRAWS)
    )
    thinned = {
        name: values.reshape(chains, draws)[:, ::stride].ravel() for name, values in parameters.items()
    }
    original_order = np.argsort(study.order_by_level)
    log_likelihood, true_values = (
        array[:, original_order] for array in posterior.grid.integrate(thinned, seed)
    )
    return Fit(
        study=study,
        model=posterior.model,
        estimator="bayes",
        settings=settings,
        draws=parameters,
        levels=true_values.mean(axis=0),
        priors=posterior.priors,
        sampling=Sampling(
            chains, run + 1, error, statistics, diagnostics, stride, log_likelihood, true_values
        ),
    )


@checked
def pymc_model(
    study: Study,
    *,
    trait: str = "flexible",
    sd: str = "linear",
    errors: str = "normal",
    subject_effect: str = "auto",
    bias: str = "linear",
    priors: Mapping[str, Prior] | None = None,
) -> Any:
    """Return the PyMC model that `fit_bayes` samples, to inspect, extend or sample yourself.

    The readings enter as one potential, ``"readings"``. Its quadrature grid is sized for this
    posterior, so the model is not accurate far from it, nor after its data are changed.

    Parameters
    ----------
    study, trait, sd, errors, subject_effect, bias, priors
        As in `fit_bayes`.

    Returns
    -------
    pymc.Model
        In the study's units, with the posterior mode as its initial point.
    """
    load_pytensor()
    from bayes_methcomp.estimators.bayes.graph import build_model

    posterior = _posterior(
        study, priors, trait=trait, sd=sd, errors=errors, subject_effect=subject_effect, bias=bias
    )
    if not posterior.found_mode:
        warn("The posterior's mode was not found, so this model's quadrature may be inexact. Use fit_bayes.")
    posterior.grid = posterior.grid.enlarged()
    joint, mode = build_model(posterior.inputs()), posterior.point()
    for name in posterior.names:
        joint.set_initval(joint[name], mode[name])
    return joint


def _posterior(
    study: Study,
    priors: Mapping[str, Prior] | None,
    *,
    trait: str,
    sd: str,
    errors: str,
    subject_effect: str,
    bias: str,
) -> Posterior:
    require_choice("trait", trait, ("flexible", "normal", "lognormal"))
    require_choice("sd", sd, [form for form in SD_LINKS if form != "fractional"])
    require_choice("errors", errors, ("normal", "student"))
    require_choice("subject_effect", subject_effect, ("auto", "new", "both", "none"))
    require_choice("bias", bias, ("linear", "monotone"))
    require_fittable(study)
    if study.n_subjects > MAX_SUBJECTS:
        raise DataError(
            f"fit_bayes takes up to {MAX_SUBJECTS:,} subjects, not {study.n_subjects:,}. Use fit_eb."
        )
    replicated = study.new.count.max() > 1
    if subject_effect == "auto":
        subject_effect = "new" if replicated else "none"
    if subject_effect != "none" and not replicated:
        raise DataError(
            f"subject_effect={subject_effect!r} needs replicates of {study.new.name}: with one reading it "
            "cannot be told from that reading's error. Use subject_effect='none', whose SD is then the total."
        )
    if errors == "student" and study.design != "plain":
        raise DataError("errors='student' cannot be combined with time= or occasion=. Use errors='normal'.")
    if subject_effect == "both" and bias != "linear":
        raise DataError(
            "subject_effect='both' needs one slope to put the methods on one scale. Use bias='linear'."
        )
    ordered = study.take(study.order_by_level)
    model = place_model(
        ordered, trait=trait, sd=sd, bias=bias, subject_effect=subject_effect, errors=errors, shaped=True
    )
    return Posterior(model, ordered, default_start(model, ordered, priors or {}))


def _extremes(positions: Floats, typical: Floats) -> Floats:
    """The draws that test a grid hardest, with some typical ones."""
    ranked = np.argsort(positions, axis=0)
    edge = len(positions) // 500
    return np.vstack([typical, positions[ranked[edge]], positions[ranked[-1 - edge]]])
