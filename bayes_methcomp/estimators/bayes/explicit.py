"""The explicit engine: ordinary PyMC, with a true value per subject and observed readings."""

from functools import cached_property
from typing import Any

import numpy as np
import nutpie
import pymc as pm
import pytensor
import pytensor.tensor as pt

from bayes_methcomp.arrays import Floats, Tensor
from bayes_methcomp.estimators.bayes.nuts import run_nuts
from bayes_methcomp.estimators.bayes.problem import Problem, Run
from bayes_methcomp.estimators.bayes.traces import run_from_trace
from bayes_methcomp.estimators.bayes.variables import Standardised, add_parameters, started, started_from
from bayes_methcomp.exceptions import DataError
from bayes_methcomp.model.mixture import STANDARD, Group, Mixture
from bayes_methcomp.model.model import Model
from bayes_methcomp.model.parts.base import Values
from bayes_methcomp.model.parts.effect import RoundingEffect
from bayes_methcomp.study.study import Study

# Hundreds of latent variables mix more slowly than a dozen parameters, so warm-up is this many times
# as long as asked, and only one draw in so many is kept. Set by judgement; benchmarks/explicit.py
# gives the ESS that results.
WARM_UP_FACTOR = 6
THINNING = 4
# Likewise, the sampler aims at this share of the rejections that were asked for.
REJECTION_SHARE = 1 / 3
# An effect this many times the error of a subject's gap cannot be near zero, where the centred form
# has a funnel. Set between linked designs that mixed badly at about 1, and the blood pressures, at 3.
WELL_SEEN = 2
# The draws of the latent variables take about 0.3 MB for each subject.
MAX_SUBJECTS = 10_000


@pytensor.config.change_flags(floatX="float64")
def build_model(problem: Problem, study: Study) -> Any:
    """Return the `pm.Model` of the problem's study, with its subjects in any order."""
    model, trait = problem.model, problem.model.trait
    guess = model.with_derived({name: each.guess for name, each in problem.free.items()})
    level, sd = model.rough_true_values(study, guess)
    centred = _well_seen_effects(model, study, guess, level)
    coords = {f"{role}_reading": np.arange(method.value.size) for role, method in study.methods.items()}
    with pm.Model(model=None, coords={"subject": study.subjects.tolist()} | coords) as joint:
        constants = model.basis(np.array(model.span.centre)) | problem.priors.constants()
        params = add_parameters(model, problem.priors, constants, problem.free, by_height=True)
        names = [name for name in params if name.startswith("trait_")]

        def drawn(*arguments: Tensor) -> Tensor:
            return trait.quantiles(
                dict(zip(names, arguments, strict=False)), pm.Normal.dist(size=arguments[-1]), pt
            )

        def log_density(x: Tensor, *arguments: Tensor) -> Tensor:
            return trait.log_density(dict(zip(names, arguments, strict=True)), trait.terms(x, pt), pt)

        def latent(
            name: str,
            *,
            gamma_shape: Tensor = None,
            mixture: Mixture = STANDARD,
            occasions: int = 0,
            **hints: Tensor,
        ) -> Tensor:
            if name in joint.named_vars:
                return joint[name]
            if gamma_shape is not None:
                score = pm.CustomDist(
                    f"{name}_score", gamma_shape, dist=_log_gamma_score, support_point=_zero, dims="subject"
                )
                return pm.Deterministic(name, pt.exp(score / pt.sqrt(gamma_shape)), dims="subject")
            if occasions:
                joint.add_coord("occasion", np.arange(occasions))
            dims = ("subject", "occasion") if occasions else "subject"
            if name not in centred:
                return _mixed(name, mixture, dims=dims)
            mean, sd = hints["added_to"], hints["times"]
            sum_name = name.replace("effect_score", "subject_mean")
            of_sum = [Group(group.share, mean + sd * group.mean, sd * group.sd) for group in mixture]
            total = _mixed(sum_name, of_sum, centred[name], dims=dims)
            return pm.Deterministic(name, (total - mean) / sd, dims=dims)

        def observed(role: str, mixture: Mixture) -> Tensor:
            method = study.methods[role]
            if tie_variance := model.methods[role].tie_variance:
                added = tie_variance * (1 - 1 / method.count[method.subject])
                pm.Potential(f"{role}_ties", -added / mixture[0].sd ** 2 / 2, dims=f"{role}_reading")
            return _mixed(role, mixture, observed=method.value, dims=f"{role}_reading")

        start = Standardised(level, sd / level if trait.needs_positive else sd, trait.needs_positive)
        x = started(
            "true_value",
            *(params[name] for name in names),
            start=start,
            dist=drawn,
            logp=log_density,
            class_name=type(trait).__name__,
            dims="subject",
        )
        model.draw(study, params, x, latent, observed, pt)
    return joint


def _log_gamma_score(shape: Tensor, size: Tensor) -> Tensor:
    """The log of a gamma variable of mean one, in about its SDs. The variable itself would form a funnel."""
    return pt.log(pm.Gamma.dist(shape, shape, size=size)) * pt.sqrt(shape)


def _zero(variable: Tensor, *arguments: Tensor) -> Tensor:
    return pt.zeros_like(variable)


def _mixed(name: str, mixture: Mixture, start: Standardised | None = None, **options: Any) -> Tensor:
    """A variable of the enclosing model."""
    shares, *arguments = zip(*mixture, strict=True)
    family, weights = (pm.NormalMixture, [np.array(shares)]) if len(mixture) > 1 else (pm.Normal, [])
    arguments = [pt.stack(each, axis=-1) if weights else each[0] for each in arguments]
    if start is None:
        return family(name, *weights, *arguments, **options)
    return started_from(name, family, *weights, *arguments, start=start, **options)


def _well_seen_effects(model: Model, study: Study, guess: Values, level: Floats) -> dict[str, Standardised]:
    """Starts for the effects that far outweigh the error of the methods' means. They mix best centred."""
    basis, pair, slope = model.basis(level), study.matched, model.bias.slope(guess, level)
    sd = {role: model.replicate_sd(role, guess, basis) + 0 * level for role in study.methods}
    of_gap = (sd["new"] ** 2)[pair.subject] * pair.new_weight
    of_gap += ((slope * sd["reference"]) ** 2)[pair.subject] * pair.reference_weight
    effect = model.effect_sd("new", guess, basis) + 0 * level
    if np.median(effect[pair.subject] / np.sqrt(of_gap)) < WELL_SEEN:
        return {}
    starts = {}
    for role, method in study.methods.items():
        mean = np.where(method.count > 0, method.mean, model.methods[role].bias(guess, basis))
        error = sd[role] / np.sqrt(np.maximum(method.count, 1))
        if not isinstance(model.methods[role].effect, RoundingEffect):
            starts[f"{role}_effect_score"] = Standardised(mean, error, positive=False)
    return starts


class ExplicitEngine:
    """Samples that model, for the combinations of parts that cannot be collapsed."""

    # A third run's steps would be so small that it took many minutes.
    max_runs, cost, found_mode = 2, np.inf, True

    def __init__(self, problem: Problem) -> None:
        if problem.study.n_subjects > MAX_SUBJECTS:
            raise DataError(
                f"With these parts each true value is sampled, for up to {MAX_SUBJECTS:,} subjects, not "
                f"{problem.study.n_subjects:,}. Use a straight bias, or fit_eb."
            )
        self.problem = problem

    @cached_property
    def _compiled(self) -> Any:
        joint = build_model(self.problem, self.problem.study)
        with joint, pytensor.config.change_flags(floatX="float64"):
            return nutpie.compile_pymc_model(joint)

    def run(self, *, draws: int, tune: int, seed: int, target_accept: float, **options: Any) -> Run:
        """Run NUTS."""
        trace = run_nuts(
            self._compiled,
            draws=THINNING * draws,
            tune=WARM_UP_FACTOR * tune,
            seed=seed,
            save_warmup=False,
            target_accept=1 - REJECTION_SHARE * (1 - target_accept),
            **options,
        )
        diverging = trace["sample_stats"]["diverging"].coarsen(draw=THINNING).max().values
        trace = trace.isel(draw=slice(None, None, THINNING))
        # A divergence counts even if its own draw is not kept.
        trace["sample_stats"]["diverging"].values = diverging
        return run_from_trace(trace, self.problem, seed)

    def learn_from_run(self) -> None:
        """The sampler adapts afresh in each run."""
