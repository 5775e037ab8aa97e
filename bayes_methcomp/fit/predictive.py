"""Studies of the same design as the one fitted, drawn from its prior or its posterior."""

from collections.abc import Callable

import numpy as np

from bayes_methcomp.arrays import Floats
from bayes_methcomp.model.model import Model
from bayes_methcomp.model.simulate import Truth, draw_readings
from bayes_methcomp.study.study import Study


def replicate_study(model: Model, design: Study, params: dict[str, float], rng: np.random.Generator) -> Study:
    """Draw new subjects and readings under one set of parameters."""

    def curve(formula: Callable[..., Floats], name: str) -> Callable[[Floats], Floats]:
        return lambda x: formula(name, params, model.basis(x)) + 0 * x

    levels = model.trait_quantiles(params, rng.standard_normal(design.n_subjects))
    trends: Floats = np.zeros(levels.size)
    if model.design == "time":
        trends = rng.normal(model.trend_mean(params, model.basis(levels)), params["trend_sd"], levels.size)
    truth = Truth(
        true_values=levels,
        trends=trends,
        differential_bias=params.get("differential_bias", np.nan),
        proportional_bias=params.get("proportional_bias", np.nan),
        new_mean=lambda x: model.new_mean(params, model.mean_terms(x)),
        reference_sd=curve(model.component_sd, "reference"),
        new_sd=curve(model.component_sd, model.new_component),
        subject_effect_sd=curve(model.effect_sd, "new"),
        reference_effect_sd=curve(model.effect_sd, "reference"),
        occasion_sd=curve(model.component_sd, "occasion") if model.design == "linked" else np.zeros_like,
        degrees_of_freedom=params.get("degrees_of_freedom"),
    )
    return draw_readings(design, truth, rng)
