"""Weak priors scaled to the data, and a first guess at each free parameter."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from bayes_methcomp.estimators.eb.estimate import fit_eb
from bayes_methcomp.exceptions import DataError, listing
from bayes_methcomp.model.model import Model
from bayes_methcomp.model.priors import Gamma, LogNormal, Normal, Prior, Priors
from bayes_methcomp.study.study import Study

SD_LOG_SD = 1.5
# Lower understates a real subject effect, and higher invents one; the manual gives both errors.
EFFECT_SHAPE = 0.6


@dataclass(frozen=True)
class Start:
    """Priors, with a guess at each parameter, a rough size of its error, and its knee.

    The sampler sees a positive parameter on a log scale below its knee and a plain scale above. An
    SD that data can bound only from above has its knee at that bound.
    """

    priors: Priors
    guess: dict[str, float]
    error: dict[str, float]
    knee: dict[str, float]


def default_start(model: Model, study: Study, replaced: Mapping[str, Prior]) -> Start:
    """Scale the default priors to a study, and apply the user's replacements."""
    pilot = fit_eb(study, draws=100)
    estimate = pilot.point or {}
    levels = np.array([model.low, model.centre, model.high])
    basis = pilot.model.basis(levels)
    root_n = float(study.seen_by_both.sum()) ** 0.5
    reference_means, new_means = (method.mean[method.count > 0] for method in study.methods.values())
    reference_spread, new_spread = float(reference_means.std()), float(new_means.std())
    slope = estimate["proportional_bias"] or new_spread / reference_spread
    priors: dict[str, Prior] = {}
    guess: dict[str, float] = {}
    error: dict[str, float] = {}
    knee: dict[str, float] = {}

    def add(
        name: str, prior: Prior, start: float, rough_error: float = 1 / root_n, bend: float = 0.0
    ) -> None:
        priors[name], guess[name], error[name] = prior, float(start), float(rough_error)
        if not isinstance(prior, Normal):
            knee[name] = float(bend or 1e4 * start)

    pivot = 0.0 if "differential_bias" in replaced or model.bias != "linear" else model.centre
    new_centre = estimate["differential_bias"] + slope * model.centre
    intercept, gradient = (
        ("differential_bias", "proportional_bias")
        if model.bias == "linear"
        else ("curve_centre", "curve_slope")
    )
    gap_sd = np.hypot(
        pilot.model.total_sd("new", estimate, basis),
        slope * pilot.model.total_sd("reference", estimate, basis),
    )[1]
    start = estimate["differential_bias"] if model.bias == "linear" else new_centre
    add(intercept, Normal(float(np.median(new_means)), 2.5 * new_spread), start, gap_sd / root_n)
    add(gradient, Normal(0.0, 5 * new_spread / reference_spread), slope, gap_sd / root_n / reference_spread)
    for k in range(1, len(model.bias_knots) + 1):
        add(f"curve_shape_{k}", Normal(0.0, 1.5 / k), 0.0)

    # Over a wide positive range, an error proportional to the level must stay plausible.
    lowest = max(model.low, (model.high - model.low) / 1000) if model.low > -0.1 * model.high else model.high
    ratio_log_sd = max(1.25, 0.75 * float(np.log(model.high / lowest))) if model.high > 0 else 1.25
    reference_curve = pilot.model.component_sd("reference", estimate, basis)
    for component in model.components:
        known = component if component in pilot.model.components else None
        curve = (
            pilot.model.component_sd(known, estimate, basis)
            if known
            else pilot.model.total_sd("new", estimate, basis)
        )
        size = abs(gap_sd / slope) if component in ("reference", "occasion") else gap_sd
        # An SD found by subtraction is only known to within this.
        blur = size / root_n**0.5
        subtracted = component in ("subject_effect", "occasion") or model.design == "linked"
        subtracted |= component == "new" and bool(study.new.count.max() < 2)
        prior: Prior = LogNormal(float(max(curve[1], 2 * blur * subtracted)), SD_LOG_SD)
        if component in ("subject_effect", "occasion"):
            # It may well be absent, so the density peaks at zero.
            prior, curve = Gamma(float(2 * size), EFFECT_SHAPE), curve if known else 0 * curve
        elif subtracted:
            # No method is free of error; a prior that allowed it would pull a poorly seen SD toward zero.
            prior = Gamma(float(2 * size), 2.0)
        if subtracted and curve[1] < 2 * blur:
            curve = max(curve[1], blur / 2) * reference_curve / reference_curve[1]
        add(f"{component}_sd", prior, curve[1], bend=subtracted * blur / 2)
        if model.sd != "constant":
            limit = np.exp(ratio_log_sd) * 2
            ratio = LogNormal(1.0, ratio_log_sd)
            if component == "new" and subtracted:
                # One reading says little about shape, and methods for one analyte tend to share it.
                shared = float(np.clip(reference_curve[2] / reference_curve[0], 1 / limit**2, limit**2))
                ratio = LogNormal(shared, max(0.8, 0.6 * abs(float(np.log(shared)))))
            elif component == "subject_effect":
                ratio = LogNormal(1.0, max(0.6, ratio_log_sd - 0.8))
            add(f"{component}_sd_ratio", ratio, np.clip(curve[2] / curve[0], 1 / limit, limit), 3 / root_n)

    warped = model.trait_warp(reference_means)
    location, scale = float(warped.mean()), float(warped.std())
    add("trait_location", Normal(location, 2 * scale), location, scale / root_n)
    add("trait_scale", LogNormal(scale, 1.0), 0.9 * scale)
    for k in range(1, len(model.trait_knots) + 1):
        add(f"trait_shape_{k}", Normal(0.0, 0.6), 0.0, 2 / root_n)
    if model.errors == "student":
        add("excess_degrees_of_freedom", LogNormal(8.0, 1.0), 6.0, 0.5)
    if model.design == "time":
        time_spread = float(study.elapsed(study.reference).std())
        rate, blur = reference_spread / time_spread, reference_curve[1] / time_spread / root_n**0.5
        at_centre = estimate["trend_mean"] + estimate["trend_on_level"] * (model.centre - pilot.model.centre)
        add("trend_mean", Normal(0.0, 2.5 * rate), at_centre, blur / root_n**0.5)
        add(
            "trend_on_level",
            Normal(0.0, 1 / time_spread),
            estimate["trend_on_level"],
            blur / reference_spread,
        )
        add("trend_sd", Gamma(2 * rate, EFFECT_SHAPE), max(estimate["trend_sd"], blur / 2), bend=blur / 2)

    for name, prior in replaced.items():
        if name not in priors:
            raise DataError(
                f"There is no parameter {name!r} to give a prior. This model has {listing(priors, 30)}."
            )
        signed = isinstance(priors[name], Normal)
        if not isinstance(prior, Normal if signed else (LogNormal, Gamma)):
            wanted = (
                "bayes_methcomp.Normal" if signed else "bayes_methcomp.LogNormal or Gamma, as it is positive"
            )
            raise DataError(f"The prior of {name} must be a {wanted}; got {prior!r}.")
    return Start(Priors(priors | dict(replaced), pivot), guess, error, knee)
