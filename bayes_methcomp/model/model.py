"""The measurement model: its parts, and what is computed from several of them at once."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayes_methcomp.arrays import Floats, Tensor, divide
from bayes_methcomp.model.mixture import STANDARD, Group, Mixture
from bayes_methcomp.model.parts.base import Latents, Part, Span, Values
from bayes_methcomp.model.parts.bias import Bias
from bayes_methcomp.model.parts.effect import Effect
from bayes_methcomp.model.parts.error_law import ErrorLaw
from bayes_methcomp.model.parts.movement import Context, Movement
from bayes_methcomp.model.parts.sd import SdForm
from bayes_methcomp.model.parts.trait import Trait
from bayes_methcomp.study.study import Study

# Without this share of the rounding's variance added, tied replicates would pull an SD to zero. It is the
# share that brings the variance of their squares closest to a chi-square's.
TIE_SHARE = 0.5


@dataclass(frozen=True)
class MethodModel:
    """One method's parts. `component` names the SD curve of the error that varies between its readings.

    Where replicates are often tied, the likelihood adds `tie_variance` to their variance and the model's.
    """

    bias: Bias
    component: str
    effect: Effect
    tie_variance: float = 0.0


@dataclass(frozen=True)
class Model:
    """The parts, placed on one study's scale. `sds` has a curve for each source of variation, by name.

    Differences between the methods' readings are multiples of `difference_step`, unless it is zero.
    """

    span: Span
    trait: Trait
    movement: Movement
    errors: ErrorLaw
    methods: Mapping[str, MethodModel]
    sds: Mapping[str, SdForm]
    difference_step: float = 0.0

    @property
    def bias(self) -> Bias:
        """The new method's."""
        return self.methods["new"].bias

    @property
    def sd_form(self) -> SdForm:
        """One of the SD curves, which are all of one kind."""
        return self.sds["reference"]

    @property
    def has_effect(self) -> bool:
        """Whether the new method has a subject effect."""
        return "subject_effect" in self.sds

    @property
    def components(self) -> list[str]:
        """The sources of variation. `sds` may also have a curve for a method's total."""
        own = [method.component for method in self.methods.values()]
        return [*own, *["subject_effect"] * self.has_effect, *self.movement.components]

    @property
    def parts(self) -> list[Part]:
        """Every part, in the order of their parameters."""
        of_methods = [part for method in self.methods.values() for part in (method.bias, method.effect)]
        sds = [self.sds[name] for name in self.components]
        return [*of_methods, *sds, self.trait, self.errors, self.movement]

    def basis(self, x: Tensor, new_time: Floats | float = 0.0, xp: Any = np) -> dict[str, Tensor]:
        """Every part's terms at these true values. Constants have no dimension.

        If the new method was used `new_time` later, its SDs are taken at the level typical by then.
        """
        basis = {"centre": self.span.centre}
        for name, sd in self.sds.items():
            basis |= sd.terms(x if name == "reference" else x + self.movement.typical(new_time), xp)
        for role, method in self.methods.items():
            basis |= method.bias.terms(x, xp) | method.effect.terms(role)
            if method.tie_variance:
                basis[f"{role}_tie_variance"] = method.tie_variance
        return basis | self.trait.terms(x, xp)

    def with_derived(self, free: Values, basis: Values | None = None, xp: Any = np) -> dict[str, Tensor]:
        """Every parameter, from those that have priors. Only the basis's constants are used."""
        params, basis = dict(free), basis or self.basis(np.array(self.span.centre))
        for part in self.parts:
            params |= part.derived(free, basis, xp)
        return params

    def replicate_sd(self, role: str, params: Values, basis: Values, xp: Any = np) -> Tensor:
        """SD of the error that varies between a subject's readings by one method."""
        return self.sds[self.methods[role].component](params, basis, xp)

    def working_variance(self, role: str, params: Values, basis: Values, xp: Any = np) -> Tensor:
        """The variance that the likelihood gives that error."""
        variance = self.replicate_sd(role, params, basis, xp) ** 2
        return variance + basis[f"{role}_tie_variance"] if self.methods[role].tie_variance else variance

    def padding(self, role: str) -> float:
        """What a smoother adds to the variances of a method's replicates, lest ties pull them to zero."""
        method = self.methods[role]
        return method.tie_variance or TIE_SHARE * self.sds[method.component].floor ** 2

    def effect_sd(self, role: str, params: Values, basis: Values, xp: Any = np) -> Tensor:
        """SD of the error that they share."""
        return self.methods[role].effect(self, role, params, basis, xp)

    def mixtures(self, role: str, params: Values, xp: Any = np) -> tuple[Mixture, Mixture]:
        """The laws of a method's effect and of its readings' own error, which holds an unsplit effect."""
        mixture = self.errors.effect(params, xp) if role == "new" else STANDARD
        return (mixture, STANDARD) if self.has_effect else (STANDARD, mixture)

    def total_sd(self, role: str, params: Values, basis: Values) -> Floats:
        """SD of one reading about its method's mean at the true value."""
        if role not in self.components and f"{role}_sd" in params:
            return self.sds[role](params, basis) + 0 * basis["x"]
        variance = self.replicate_sd(role, params, basis) ** 2 + self.effect_sd(role, params, basis) ** 2
        return np.sqrt(variance) + 0 * basis["x"]

    def draw(
        self, study: Study, params: Values, x: Tensor, latent: Latents, reading: Latents, xp: Any = np
    ) -> None:
        """The whole model given the true values `x`, whose last axis is the subjects.

        A method's readings are normal given the latent variables and the methods before it, but for single
        readings that hold a skewed effect. ``reading(role, mixture)`` makes them: as random numbers, or as
        an observed variable of PyMC.
        """
        basis = self.basis(x, study.lines["new"].time_mean, xp)
        scales, earlier = self.errors.draw_scales(params, latent, xp), None
        for role, method in self.methods.items():
            readings, scale = study.methods[role], scales[role] + 0 * x
            subject, moving = readings.subject, scale if self.errors.standardised else 1 + 0 * x
            context = Context(study, self.sds, params, basis, latent, moving, xp)
            moved, moved_sd = self.movement.at(readings, earlier, context)
            current, swing = x[..., subject] + moved, 0.0
            if moved_sd is not None and method.bias.straight:
                swing = (method.bias.slope(params, current) * moved_sd) ** 2
            elif moved_sd is not None:
                place = readings.place
                score = latent(f"{role}_occasion_score", occasions=place.max() + 1)
                current = current + moved_sd * score[..., subject, place]
            mean = method.bias.mean(params, current, xp)
            of_effect, of_readings = self.mixtures(role, params, xp)
            if method.effect.present:
                effect_sd = scale * self.effect_sd(role, params, basis, xp)
                score = latent(
                    f"{role}_effect_score",
                    mixture=[group._replace(mean=group.mean / scale) for group in of_effect],
                    # These hints say what the effect is added to, so that a sampler can take the sum instead.
                    added_to=method.bias(params, basis),
                    times=effect_sd,
                )
                mean = mean + (effect_sd * score)[..., subject]
            own_sd = (xp.sqrt(self.working_variance(role, params, basis, xp)) + 0 * x)[..., subject]
            mixture = [
                Group(share, mean + own_sd * shift, xp.sqrt((scale[..., subject] * own_sd * sd) ** 2 + swing))
                for share, shift, sd in of_readings
            ]
            precision = (moving[..., subject] / mixture[0].sd) ** 2
            earlier = (reading(role, mixture) - mean) * precision, precision

    def rough_levels(self, study: Study, params: Values) -> Floats:
        """Each subject's reference mean, or else the level in the span that its new mean implies."""
        span = self.span
        offset = study.new.mean - self.bias.mean(params, span.centre)
        implied = span.centre + divide(offset, self.bias.slope(params, span.centre))
        return np.where(
            study.reference.count > 0, study.reference.mean, np.clip(implied, span.low, span.high)
        )

    def rough_true_values(self, study: Study, params: Values) -> tuple[Floats, Floats]:
        """Those levels, kept within the trait's support, and the SD of each one's error."""
        level, count = self.rough_levels(study, params), study.reference.count
        basis, slope = self.basis(level), abs(self.bias.slope(params, self.span.centre))
        sd = np.where(
            count > 0,
            self.total_sd("reference", params, basis) / np.sqrt(np.maximum(count, 1)),
            np.minimum(self.total_sd("new", params, basis) / slope, self.span.width),
        )
        return np.maximum(level, sd / 2) if self.trait.needs_positive else level, sd

    def describe_curves(self) -> str:
        """The mean and the SDs, for a methods paragraph."""
        return (
            f"the new method's mean as {self.bias.sentence} the true value and each error SD as "
            f"{self.sd_form.sentence}"
        )
