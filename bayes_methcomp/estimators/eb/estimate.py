"""`fit_eb`: both stages, put together as a Fit."""

from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np

from bayes_methcomp.arguments import Seed, between, checked
from bayes_methcomp.estimators.eb.first_stage import FirstStage
from bayes_methcomp.estimators.eb.published import half_normal_lines
from bayes_methcomp.estimators.eb.record import TwoStage
from bayes_methcomp.estimators.eb.sd_curves import SdCurves
from bayes_methcomp.estimators.eb.second_stage import SecondStage
from bayes_methcomp.exceptions import DataError
from bayes_methcomp.fit.calibration import WEIGHTED
from bayes_methcomp.fit.fit import Fit, of_whole_study
from bayes_methcomp.model.options import BIAS, ERRORS, SD, EbBias, EbErrors, EbSd, Options
from bayes_methcomp.model.parts.skewed_errors import SkewedStudentErrors
from bayes_methcomp.model.parts.trait import FlexibleTrait
from bayes_methcomp.robust.gross_errors import GrossErrors
from bayes_methcomp.robust.tails import tails_and_skew
from bayes_methcomp.study.requirements import require_fittable
from bayes_methcomp.study.study import Study


@checked
def fit_eb(
    study: Study,
    *,
    as_published: bool = False,
    first_stage: Literal["pooled", "deciles"] = "pooled",
    sd: EbSd = SD,
    errors: EbErrors = ERRORS,
    bias: EbBias = BIAS,
    draws: Annotated[int, between(100, 100_000)] = 4000,
    seed: Seed = 0,
) -> Fit:
    """Fit Taffé's two-stage empirical-Bayes estimator.

    Parameters
    ----------
    study : Study
        The reference must have replicates.
    as_published : bool
        Give the paper's procedure untouched: every reading, normal errors and, unless `sd` is given,
        straight SD lines. By default the bias line is the same, but the intervals carry both stages'
        uncertainty and the SDs exclude the BLUP's own error.
    first_stage : {"pooled", "deciles"}
        One error variance for the reference, or one for each tenth of its range.
    sd : {"flexible", "linear", "constant", "power", "constant+proportional", "fractional"}
        How each SD depends on the true value. "flexible" learns the shape.
    errors : {"student", "normal"}
        "student" takes the tails and the skew from the residuals, for limits and probabilities.
    bias : {"linear", "fractional"}
        A straight line, or the best second-degree fractional polynomial.
    draws : int
        Number of draws from the sampling distribution, from which bands are computed.
    seed : int
        Seed of those draws. Estimates do not depend on it.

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
        If a gross error was left out.

    Examples
    --------
    >>> import bayes_methcomp as bmc
    >>> fit = bmc.fit_eb(bmc.simulate(seed=1))
    >>> slope = fit.summary().loc["proportional_bias"]
    >>> bool(slope.lower < 1.2 < slope.upper)
    True
    """
    settings = dict(locals())
    del settings["study"]
    if as_published:
        settings |= {"sd": "linear" if sd == SD else sd, "errors": "normal"}
    gross = GrossErrors.find(study, keep=as_published)
    return of_whole_study(_fit(gross.kept(study), settings), study, gross)


def _fit(study: Study, settings: dict[str, Any]) -> Fit:
    require_fittable(study)
    as_published, draws, sd = settings["as_published"], settings["draws"], settings["sd"]
    options = Options("normal" if as_published else "flexible", sd, settings["errors"], bias=settings["bias"])
    can_split = not as_published and study.lines["new"].df.sum() > 0
    model = options.model(study, can_split=can_split, rounded=not as_published)
    if not model.bias.straight and study.design != "plain":
        raise DataError(
            "In fit_eb, non-linear bias cannot be combined with time= or occasion=. Use bias='linear', or "
            "fit_bayes."
        )
    if as_published and study.linked:
        raise DataError(
            "The paper has no linked replicates. Drop as_published=True, or read the study without occasion=."
        )
    if as_published and model.sd_form.link != 1:
        raise DataError(
            f"The paper has no sd={sd!r}. With as_published=True use 'linear', 'constant' or 'fractional'."
        )
    if isinstance(model.trait, FlexibleTrait):
        # Two moments leave nothing to bend the warp with.
        model = replace(model, trait=replace(model.trait, knots=()))
    first = FirstStage(study, by_decile=settings["first_stage"] == "deciles")
    second = SecondStage(study, first)
    fit_mean = second.as_published if as_published else second.with_both_stages

    # Element 0 of each array is the estimate, so one pass of arithmetic serves it and the draws.
    rng = np.random.default_rng(settings["seed"])
    line = None
    if model.bias.straight:
        line = fit_mean(model.bias)
        weights = line.with_draws(draws, rng)
    else:
        curve, weights = second.fractional(model.bias, fit_mean, draws, rng)
        model = replace(model, methods={**model.methods, "new": replace(model.methods["new"], bias=curve)})
    values = dict(zip(model.bias.coefficients, weights.T, strict=True))
    mean = {name: column[0] for name, column in values.items()}
    population = first.population()
    if as_published:
        model, lines = half_normal_lines(model, study, second.blups, mean)
        for role, sd_line in lines.items():
            values |= dict(zip(model.sds[role].coefficients, sd_line.with_draws(draws, rng).T, strict=True))
    else:
        curves = SdCurves(model, study, mean)
        model, population = curves.model, population | curves.trait
        values |= curves.draw(values, rng)
        if model.bias.straight:
            weighted = curves.weighted_line().with_draws(draws, rng).T
            values |= {WEIGHTED + name: each for name, each in zip(mean, weighted, strict=True)}
        if model.errors.free:
            model = replace(model, errors=SkewedStudentErrors(model.span, standardised=True))
            values |= tails_and_skew(curves.differences(), draws, rng)
    # The sampling distribution of a normal sample's SD, then of its mean.
    n_seen = int((study.reference.count > 0).sum())
    values |= {name: np.full(draws + 1, value) for name, value in population.items()}
    values["trait_scale"][1:] *= np.sqrt((n_seen - 1) / rng.chisquare(n_seen - 1, draws))
    values["trait_location"][1:] += values["trait_scale"][1:] * rng.standard_normal(draws) / n_seen**0.5

    # The total has draws of its own, but its estimate is the sum of its parts.
    point = {
        name: float(column[0])
        for name, column in values.items()
        if not (model.has_effect and name.startswith("new_sd"))
    }
    return Fit(
        study=study,
        model=model,
        draws={name: column[1:] for name, column in values.items()},
        levels=np.where(study.reference.count > 0, second.blups[:, 0], np.nan),
        record=TwoStage(settings=settings, point=point, wald=line),
    )
