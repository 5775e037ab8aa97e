"""`fit_bayes` and `pymc_model`."""

import secrets
import sys
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from bayes_methcomp.arguments import Probability, Seed, between, checked
from bayes_methcomp.estimators.bayes.loading import load_pytensor
from bayes_methcomp.estimators.bayes.problem import Problem
from bayes_methcomp.estimators.bayes.record import Joint
from bayes_methcomp.estimators.bayes.traces import MADE_WITH, made_with
from bayes_methcomp.exceptions import DataError, warn
from bayes_methcomp.fit.fit import Fit, of_whole_study
from bayes_methcomp.fit.sampling import MAX_QUADRATURE_ERROR, MAX_R_HAT, MIN_ESS
from bayes_methcomp.model.likelihood import can_collapse
from bayes_methcomp.model.options import (
    BIAS,
    ERRORS,
    SD,
    SUBJECT_EFFECT,
    TRAIT,
    BayesBias,
    BayesSd,
    ErrorsName,
    SubjectEffect,
    TraitName,
)
from bayes_methcomp.model.priors import Prior
from bayes_methcomp.robust.gross_errors import GrossErrors, announce
from bayes_methcomp.study.study import Study

# Nodes times draws. More than this takes some seconds, and so shows its progress.
LONG_RUN = 60_000_000
# Set by judgement: each repeat for poor mixing aims at this share of the last run's rejections.
MORE_CARE = 1 / 4


@checked
def fit_bayes(
    study: Study,
    *,
    trait: TraitName = TRAIT,
    sd: BayesSd = SD,
    errors: ErrorsName = ERRORS,
    subject_effect: SubjectEffect = SUBJECT_EFFECT,
    bias: BayesBias = BIAS,
    priors: Mapping[str, Prior] | None = None,
    draws: Annotated[int, between(50, 100_000)] = 750,
    tune: Annotated[int, between(50, 100_000)] = 150,
    chains: Annotated[int, between(2, 64)] = 4,
    target_accept: Probability = 0.85,
    seed: Seed | None = None,
    progress: bool | None = None,
) -> Fit:
    """Fit the joint model by NUTS.

    Each subject's true value is integrated out wherever the parts allow, and is otherwise sampled,
    which is slower. A run with divergences, poor mixing or too coarse a quadrature is repeated with
    more care, at most twice. Only the last run's draws are kept.

    Parameters
    ----------
    study : Study
        The reference must have replicates.
    trait : {"flexible", "normal", "lognormal"}
        Distribution of the true values.
    sd : {"flexible", "linear", "constant", "power", "constant+proportional"}
        How each SD depends on the true value. "flexible" learns the shape, and includes the others.
    errors : {"student", "normal"}
        "student" learns how heavy each method's tails are, and whether the subject effect is skewed.
        Either way, the SDs are real SDs.
    subject_effect : {"auto", "new", "both", "none"}
        Which methods have an error shared by a subject's readings. "auto" is "new" if the new
        method has replicates, and otherwise "none".
    bias : {"linear", "monotone"}
        A straight line, or a smooth monotone curve.
    priors : dict, optional
        A `Normal`, `LogNormal`, `Gamma` or `InverseGamma` for any name in ``fit.priors``, in the
        study's units.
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
        If R-hat, the effective sample size, divergences or the quadrature leave doubt, and if a gross
        error was left out.

    Examples
    --------
    >>> import bayes_methcomp as bmc
    >>> fit = bmc.fit_bayes(bmc.simulate(seed=1), seed=1)
    >>> fit.bias(at=[15, 35]).columns.tolist()
    ['estimate', 'lower', 'upper']
    """
    settings = dict(locals(), priors=dict(priors or {}), seed=secrets.randbits(31) if seed is None else seed)
    del settings["study"], settings["progress"]
    gross = GrossErrors.find(study)
    fit = sample_joint_model(gross.kept(study), settings, progress, MAX_R_HAT)
    if fit.sampling and (problems := fit.sampling.problems()):
        warn(" ".join(problems))
    return of_whole_study(fit, study, gross)


def sample_joint_model(
    study: Study, settings: dict[str, Any], progress: bool | None, max_r_hat: float
) -> Fit:
    """Run NUTS with `fit_bayes`'s settings, again and with more care if the draws are not sound."""
    problem = Problem.of(study, settings)
    engine = _engine(problem)
    draws, chains = settings["draws"], settings["chains"]
    if progress is None:
        progress = bool(engine.cost * draws * chains > LONG_RUN)
    care = 0
    for attempt in range(engine.max_runs):
        if attempt:
            engine.learn_from_run()
        if progress:
            print(f"Sampling {chains} chains{' again, with more care' if attempt else ''}", file=sys.stderr)
        run = engine.run(
            draws=draws,
            tune=settings["tune"] * (1 + care),
            chains=chains,
            target_accept=1 - (1 - settings["target_accept"]) * MORE_CARE**care,
            seed=settings["seed"] + attempt,
            progress_bar=progress,
        )
        # A run that was too short for enough effective draws would gain nothing from another.
        enough = (
            run.diagnostics[["ess_bulk", "ess_tail"]].min(axis=None) >= MIN_ESS
            or draws * chains < 5 * MIN_ESS
        )
        mixed = enough and run.diagnostics["r_hat"].max() <= max_r_hat
        # Without the mode, the first run only shows where the frame and the grid belong.
        placed = (engine.found_mode or attempt > 0) and run.quadrature_error <= MAX_QUADRATURE_ERROR
        if not mixed or run.statistics["diverging"].any():
            care += 1
        elif placed:
            break
    return run.as_fit(study, problem.model, Joint, settings, runs=attempt + 1)


def _engine(problem: Problem) -> Any:
    if can_collapse(problem.model):
        from bayes_methcomp.estimators.bayes.collapsed.posterior import Posterior

        return Posterior(problem)
    load_pytensor()
    from bayes_methcomp.estimators.bayes.explicit import ExplicitEngine

    return ExplicitEngine(problem)


@checked
def pymc_model(
    study: Study,
    *,
    trait: TraitName = TRAIT,
    sd: BayesSd = SD,
    errors: ErrorsName = ERRORS,
    subject_effect: SubjectEffect = SUBJECT_EFFECT,
    bias: BayesBias = BIAS,
    priors: Mapping[str, Prior] | None = None,
    true_values: Literal["collapsed", "explicit"] = "collapsed",
) -> Any:
    """Return the joint model in PyMC, to inspect, extend or sample yourself.

    `from_posterior` makes a Fit of its samples.

    Parameters
    ----------
    study, trait, sd, errors, subject_effect, bias, priors
        As in `fit_bayes`.
    true_values : {"collapsed", "explicit"}
        "explicit" is ordinary PyMC: a ``true_value`` for each subject, and the observed readings
        ``reference`` and ``new``. "collapsed" has only the parameters, and the readings as one potential,
        ``readings``. Its quadrature is sized for this posterior, and is not accurate far from it.

    Returns
    -------
    pymc.Model
        In the study's units. Samplers start at estimates from the data.
    """
    settings = dict(locals(), priors=dict(priors or {}))
    del settings["study"], settings["true_values"]
    gross = GrossErrors.find(study)
    problem = Problem.of(kept := gross.kept(study), settings)
    announce(gross.table(study))
    load_pytensor()
    import pymc as pm

    from bayes_methcomp.estimators.bayes import explicit
    from bayes_methcomp.estimators.bayes.collapsed import graph

    if true_values == "explicit":
        joint = explicit.build_model(problem, kept)
    elif not can_collapse(problem.model):
        raise DataError(
            "With these parts the true values cannot be integrated out. Use true_values='explicit'."
        )
    else:
        posterior = _engine(problem).for_users()
        if not posterior.found_mode:
            warn("The mode was not found, so this model's quadrature may be inexact. Use fit_bayes.")
        joint = graph.build_model(posterior.inputs(), posterior.starts())
    pm.Data(
        "bayes_methcomp", [0], dims=MADE_WITH, coords={MADE_WITH: [made_with(study, settings)]}, model=joint
    )
    return joint
