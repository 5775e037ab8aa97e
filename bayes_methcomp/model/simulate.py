"""Studies drawn from the measurement model."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
import pandas as pd
from numpy.polynomial import Polynomial
from numpy.typing import ArrayLike

from bayes_methcomp.arguments import Finite, Numbers, Positive, Seed, between, checked, conformed
from bayes_methcomp.arrays import Floats, as_numbers
from bayes_methcomp.exceptions import DataError, require_choice
from bayes_methcomp.model.mixture import STANDARD, Mixture, draw_from
from bayes_methcomp.model.model import Model
from bayes_methcomp.model.options import BayesSd, ErrorsName
from bayes_methcomp.model.parts.base import UNPLACED, random_latents
from bayes_methcomp.model.parts.error_law import ErrorLaw, StudentErrors
from bayes_methcomp.model.parts.movement import Trend
from bayes_methcomp.model.parts.sd import SdForm
from bayes_methcomp.model.priors import Normal
from bayes_methcomp.study.study import MAX_READINGS, ROLES, Study

type Curve = Callable[[Floats], Floats]
type SdSetting = float | tuple[float, float] | Curve
type Replicates = Annotated[int, between(1, MAX_READINGS)]
type Count = Replicates | tuple[Replicates, Replicates]
type TraitSetting = tuple[float, float] | Callable[[np.random.Generator, int], Floats] | Numbers


@dataclass(frozen=True, eq=False)
class Truth:
    """What a simulated study was drawn from.

    Attributes
    ----------
    true_values, trends : numpy.ndarray
        Each subject's true value, and its change per unit of time.
    differential_bias, proportional_bias : float
        NaN if the bias is a curve.
    new_mean, reference_sd, new_replicate_sd, subject_effect_sd, reference_effect_sd, occasion_sd : callable
        Functions of the true value.
    errors, error_parameters
        The error law, and its parameters by name.
    """

    true_values: Floats
    trends: Floats
    differential_bias: float
    proportional_bias: float
    new_mean: Curve
    reference_sd: Curve
    new_replicate_sd: Curve
    subject_effect_sd: Curve
    reference_effect_sd: Curve
    occasion_sd: Curve
    errors: ErrorLaw
    error_parameters: Mapping[str, float]

    @property
    def new_sd(self) -> Curve:
        """What `simulate` was given under this name: the replicate SD."""
        return self.new_replicate_sd

    @property
    def degrees_of_freedom(self) -> float | None:
        """Of Student t errors."""
        return self.error_parameters.get("degrees_of_freedom")

    def bias(self, at: ArrayLike) -> Floats:
        """Return the true bias at these true values."""
        levels = as_numbers(at, "at")
        return self.new_mean(levels) - levels

    def total_sd(self, at: ArrayLike) -> Floats:
        """Return the new method's true total SD at these true values."""
        levels = as_numbers(at, "at")
        return np.hypot(self.new_replicate_sd(levels), self.subject_effect_sd(levels))


@checked
def simulate(
    n_subjects: Annotated[int, between(1, MAX_READINGS)] = 100,
    *,
    reference_replicates: Count = (10, 15),
    new_replicates: Count = 1,
    trait: TraitSetting = (10, 40),
    differential_bias: Finite = -4.0,
    proportional_bias: Finite = 1.2,
    new_mean: Curve | None = None,
    reference_sd: SdSetting = (2, 0.2),
    new_sd: SdSetting = (1, 0.1),
    subject_effect_sd: SdSetting = 0.0,
    reference_effect_sd: SdSetting = 0.0,
    occasion_sd: SdSetting | None = None,
    trend: tuple[float, float] | None = None,
    reference_times: tuple[float, float] = (0, 1),
    new_times: tuple[float, float] = (0, 1),
    sd: BayesSd = "linear",
    errors: ErrorsName = "normal",
    error_parameters: Mapping[str, Finite] | None = None,
    degrees_of_freedom: Positive | None = None,
    resolution: tuple[float, float] = (0, 0),
    units: str = "",
    seed: Seed | np.random.Generator | None = None,
) -> Study:
    """Draw a study. The defaults are equation 12 of Taffé (2018).

    Parameters
    ----------
    n_subjects : int
        Number of subjects.
    reference_replicates, new_replicates : int or (int, int)
        Readings per subject, or the ends of a range to draw that number from.
    trait : (float, float), callable or numpy.ndarray
        The ends of a uniform distribution of true values, a function ``(rng, n)`` that draws
        them, or an array of the values themselves.
    differential_bias, proportional_bias : float
        The new method reads ``differential_bias + proportional_bias * x`` on average.
    new_mean : callable, optional
        A curve in place of that line.
    reference_sd, new_sd : float, (float, float) or callable
        Replicate SD: a constant, an intercept and slope, or a function of the true value.
    subject_effect_sd, reference_effect_sd : float, (float, float) or callable
        SD of an error shared by a subject's new readings, or by its reference readings.
    occasion_sd : float, (float, float) or callable, optional
        SD of the true value between occasions. Makes the k-th readings simultaneous.
    trend : (float, float), optional
        Mean and SD of the subjects' change per unit of time. Gives the readings times.
    reference_times, new_times : (float, float)
        The period over which each method's times are drawn, uniformly.
    sd : str
        The form, as in `fit_bayes`, of each SD given as a pair ``(a, b)``: ``a + b x`` if linear or
        flexible, ``a`` if constant, ``a x^b`` for a power, and ``sqrt(a² + b x²)`` for constant plus
        proportional.
    errors : str
        The error law, as in `fit_bayes`. The SDs are its scales, which a fit's real SDs exceed.
    error_parameters : dict, optional
        Its parameters by name, in place of its typical ones.
    degrees_of_freedom : float, optional
        Short for Student t errors with this parameter.
    resolution : (float, float)
        The units to which reference and new readings are rounded; 0 for none.
    units : str
        Units of both methods.
    seed : int or numpy.random.Generator, optional
        Makes the study repeatable.

    Returns
    -------
    Study
        With what it was drawn from in ``truth``.

    Examples
    --------
    >>> import bayes_methcomp as bmc
    >>> bmc.simulate(40, reference_replicates=3, new_replicates=2, seed=1).reference.value.size
    120
    """
    if trend is not None and occasion_sd is not None:
        raise DataError("trend= and occasion_sd= cannot be combined. Give one of them.")
    if n_subjects * (np.max(reference_replicates) + np.max(new_replicates)) > MAX_READINGS:
        raise DataError(f"The design has more than {MAX_READINGS:,} readings, which is the limit.")
    rng = np.random.default_rng(seed)
    law, given = ErrorLaw.kinds[errors](UNPLACED), dict(error_parameters or {})
    if degrees_of_freedom is not None:
        if errors not in ("normal", StudentErrors.name):
            raise DataError(
                f"degrees_of_freedom= is for Student errors, not {errors!r}. Use error_parameters=."
            )
        law, given["degrees_of_freedom"] = StudentErrors(UNPLACED), degrees_of_freedom
    free = {name: given.get(name, each.guess) for name, each in law.free.items()}
    typical = free | law.derived(free, {})
    for name, value in given.items():
        require_choice("error_parameters", name, typical)
        if name not in law.free or not isinstance(law.free[name].prior, Normal):
            conformed(name, value, Positive)
    form = SdForm.kinds[sd](UNPLACED)
    true_values = _true_values(trait, n_subjects, rng)

    def curve(name: str, setting: SdSetting) -> Curve:
        function = setting if callable(setting) else _SdCurve(form, *np.atleast_1d(setting))
        with np.errstate(all="ignore"):
            if not np.all(function(true_values) >= 0):
                raise DataError(
                    f"{name} is negative or undefined for some true values. Change it or the trait."
                )
        return function

    truth = Truth(
        true_values=true_values,
        trends=np.zeros(n_subjects) if trend is None else rng.normal(*trend, n_subjects),
        differential_bias=np.nan if new_mean else differential_bias,
        proportional_bias=np.nan if new_mean else proportional_bias,
        new_mean=new_mean or Polynomial([differential_bias, proportional_bias]),
        reference_sd=curve("reference_sd", reference_sd),
        new_replicate_sd=curve("new_sd", new_sd),
        subject_effect_sd=curve("subject_effect_sd", subject_effect_sd),
        reference_effect_sd=curve("reference_effect_sd", reference_effect_sd),
        occasion_sd=curve("occasion_sd", occasion_sd or 0.0),
        errors=law,
        error_parameters=typical | given,
    )

    def blank_rows(method: int, replicates: Count, period: tuple[float, float]) -> pd.DataFrame:
        count = rng.integers(np.min(replicates), np.max(replicates), n_subjects, endpoint=True)
        subject = np.repeat(np.arange(n_subjects), count)
        replicate = np.arange(subject.size) - (np.cumsum(count) - count)[subject]
        rows = {"method": method, "subject": subject, "value": 0.0, "replicate": replicate}
        if trend is not None:
            share = (replicate + rng.random(subject.size)) / count[subject]
            rows["time"] = period[0] + (period[1] - period[0]) * share
        return pd.DataFrame(rows)

    rows = [blank_rows(0, reference_replicates, reference_times), blank_rows(1, new_replicates, new_times)]
    blank = Study(
        pd.concat(rows),
        names={role: role for role in ROLES},
        units=dict.fromkeys(ROLES, units),
        subjects=np.arange(1, n_subjects + 1).astype(str),
        linked=occasion_sd is not None,
    )
    scales = law.draw_scales(truth.error_parameters, random_latents(rng, n_subjects))
    return draw_readings(blank, truth, scales, rng, resolution)


def draw_readings(
    study: Study,
    truth: Truth,
    scales: Mapping[str, Floats],
    rng: np.random.Generator,
    resolution: tuple[float, float] = (0, 0),
    mixtures: tuple[Mixture, Mixture] = (STANDARD, STANDARD),
) -> Study:
    """Replace every reading of a study with one drawn from the truth, given each subject's scales.

    `mixtures` are the new method's, as `Model.mixtures` gives them.
    """
    n_subjects, level, table = study.n_subjects, truth.true_values, study.table
    occasions, occasion = np.unique(table["replicate"] * n_subjects + table["subject"], return_inverse=True)
    swings = np.split(rng.standard_normal(occasions.size)[occasion], [study.reference.value.size])
    curves: dict[str, tuple[Curve, Curve, Curve]] = {
        "reference": (np.asarray, truth.reference_sd, truth.reference_effect_sd),
        "new": (truth.new_mean, truth.new_replicate_sd, truth.subject_effect_sd),
    }
    values, moving = {}, scales["reference"] ** truth.errors.standardised

    def errors(mixture: Mixture, scale: Floats) -> Floats:
        return draw_from([group._replace(sd=group.sd * scale) for group in mixture], rng)

    for (role, method), swing, step in zip(study.methods.items(), swings, resolution, strict=True):
        subject, (mean, replicate_sd, effect_sd) = method.subject, curves[role]
        on_line = level[subject] + truth.trends[subject] * study.elapsed(method)
        current = on_line + (truth.occasion_sd(level) * moving)[subject] * swing
        scale = scales[role] + 0 * level
        of_effect, of_readings = mixtures if role == "new" else (STANDARD, STANDARD)
        effect = effect_sd(level) * errors(of_effect, scale)
        value = mean(current) + (
            effect[subject] + replicate_sd(current) * errors(of_readings, scale[subject])
        )
        values[role] = np.round(value / step) * step if step else value
    return replace(study.with_values(**values), truth=truth)


def replicate_study(model: Model, study: Study, params: dict[str, float], rng: np.random.Generator) -> Study:
    """Draw new subjects and readings in a study's places, under one set of a model's parameters."""

    def curve(formula: Callable[..., Floats], *role: str) -> Curve:
        return lambda x: formula(*role, params, model.basis(x)) + 0 * x

    levels = model.trait.quantiles(params, rng.standard_normal(study.n_subjects))
    scales = model.errors.draw_scales(params, random_latents(rng, levels.size))
    trends = np.zeros(levels.size)
    if study.design == "time":
        trend_sd = params["trend_sd"] * scales["reference"] ** model.errors.standardised
        trends = rng.normal(curve(Trend.mean)(levels), trend_sd)
    truth = Truth(
        true_values=levels,
        trends=trends,
        differential_bias=params.get("differential_bias", np.nan),
        proportional_bias=params.get("proportional_bias", np.nan),
        new_mean=curve(model.bias),
        reference_sd=curve(model.replicate_sd, "reference"),
        new_replicate_sd=curve(model.replicate_sd, "new"),
        subject_effect_sd=curve(model.effect_sd, "new"),
        reference_effect_sd=curve(model.effect_sd, "reference"),
        occasion_sd=curve(model.sds["occasion"]) if study.linked else np.zeros_like,
        errors=model.errors,
        error_parameters=params,
    )
    return draw_readings(study, truth, scales, rng, mixtures=model.mixtures("new", params))


@dataclass(frozen=True)
class _SdCurve:
    """A class, not a closure, so that simulated studies can be sent to other processes."""

    form: SdForm
    intercept: float
    slope: float = 0.0

    def __call__(self, levels: Floats) -> Floats:
        levels = np.asarray(levels, dtype=float)
        if not self.slope:
            return self.intercept + 0 * levels
        change = self.slope * sum(self.form.shapes(levels)) + 0 * levels
        return self.form.unlinked(self.form.linked(self.intercept) + change)


def _true_values(trait: TraitSetting, n_subjects: int, rng: np.random.Generator) -> Floats:
    if isinstance(trait, tuple | list) and len(trait) == 2:
        return rng.uniform(trait[0], trait[1], n_subjects)
    values = as_numbers(trait(rng, n_subjects) if callable(trait) else trait, "trait")
    if values.size != n_subjects:
        raise DataError(f"trait gives {values.size} true values for {n_subjects} subjects. Make them equal.")
    return values
