"""The user's choice of parts, and the model that it makes of a study."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Final, Literal

import numpy as np

from bayes_methcomp.exceptions import DataError
from bayes_methcomp.model.model import TIE_SHARE, MethodModel, Model
from bayes_methcomp.model.parts.base import Part, Span
from bayes_methcomp.model.parts.bias import Bias, NoBias
from bayes_methcomp.model.parts.effect import EqualEffect, NoEffect, OwnEffect, RoundingEffect, UnsplitEffect
from bayes_methcomp.model.parts.error_law import ErrorLaw, StudentErrors
from bayes_methcomp.model.parts.movement import Movement
from bayes_methcomp.model.parts.sd import SdForm
from bayes_methcomp.model.parts.separate_errors import SeparateStudentErrors
from bayes_methcomp.model.parts.trait import Trait
from bayes_methcomp.study.study import Study


def offered(family: type[Part], function: str) -> Any:
    """The `Literal` type of the kinds that a function takes."""
    return Literal[*(name for name, kind in family.kinds.items() if function in kind.offered_by)]


# The choices follow from the parts at import. Type checkers and editors cannot see that, so they get a list.
if TYPE_CHECKING:
    TraitName = Literal["flexible", "normal", "lognormal"]
    ErrorsName = Literal["normal", "student"]
    BayesSd = Literal["flexible", "constant", "linear", "power", "constant+proportional"]
    BayesBias = Literal["linear", "monotone"]
    EbSd = BayesSd | Literal["fractional"]
    EbErrors = Literal["normal", "student"]
    EbBias = Literal["linear", "fractional"]
    RetestSd = Literal["sqrt", "proportional", "constant", "linear", "fractional"]
else:
    TraitName, ErrorsName = offered(Trait, "fit_bayes"), offered(ErrorLaw, "fit_bayes")
    BayesSd, BayesBias = offered(SdForm, "fit_bayes"), offered(Bias, "fit_bayes")
    EbSd, EbBias = offered(SdForm, "fit_eb"), offered(Bias, "fit_eb")
    EbErrors = offered(ErrorLaw, "fit_eb")
    RetestSd = offered(SdForm, "fit_repeatability")

type SubjectEffect = Literal["auto", "new", "both", "none"]

# The reference's effect and the new method's.
EFFECTS = {"none": (NoEffect, NoEffect), "new": (NoEffect, OwnEffect), "both": (EqualEffect, OwnEffect)}

# The defaults of every function and command.
TRAIT: Final = "flexible"
SD: Final = "flexible"
ERRORS: Final = "student"
SUBJECT_EFFECT: Final = "auto"
BIAS: Final = "linear"


@dataclass(frozen=True)
class Options:
    """A name for each part."""

    trait: TraitName = TRAIT
    sd: BayesSd | EbSd = SD
    errors: ErrorsName = ERRORS
    subject_effect: SubjectEffect = SUBJECT_EFFECT
    bias: BayesBias | EbBias = BIAS

    def model(self, study: Study, *, can_split: bool | np.bool_, rounded: bool = True) -> Model:
        """Place the parts on a study.

        `can_split` says if the new method's error can be split in two, and `rounded` if rounding counts.
        """
        means = study.reference.seen_means
        span = Span(float(means.min()), float(np.median(means)), float(means.max()))
        for option, family in (("trait", Trait), ("sd", SdForm)):
            if family.kinds[name := getattr(self, option)].needs_positive and span.low <= 0:
                lowest = study.subjects[study.reference.count > 0][means.argmin()]
                raise DataError(
                    f"{option}={name!r} needs positive true values, but the reference's mean for subject "
                    f"{str(lowest)!r} is {span.low:g}. Use the default, which allows any sign."
                )
        if self.subject_effect in ("new", "both") and not can_split:
            raise DataError(
                f"subject_effect={self.subject_effect!r} needs replicates of {study.new.name}: with one "
                "reading it cannot be told from that reading's error. Use subject_effect='none', whose SD "
                "is then the total."
            )
        effects = EFFECTS.get(self.subject_effect, EFFECTS["new"]) if can_split else (NoEffect, UnsplitEffect)
        has_effect = effects[1].present
        biases = NoBias(span), Bias.kinds[self.bias].placed(span, study)
        components = "reference", "new_replicate" if has_effect else "new"
        methods, floors = {}, {}
        for role, bias, component, effect in zip(study.methods, biases, components, effects, strict=True):
            step = study.methods[role].resolution * rounded
            # Rounding adds a uniform error, whose SD is its step over the root of 12.
            methods[role], floors[component] = MethodModel(bias, component, effect(span)), step / 12**0.5
            if (
                step
                and study.design == "plain"
                and study.methods[role].often_tied
                and effect is not UnsplitEffect
            ):
                # Tied replicates share that error. A subject effect, if there is one, takes it in.
                shared = effect(span) if effect.present else RoundingEffect(span, step)
                methods[role] = MethodModel(bias, component, shared, TIE_SHARE * step**2 / 12)
                floors[component] = 0.0
        movement = Movement.kinds[study.design].placed(span, study)
        floors |= dict.fromkeys([*["subject_effect"] * has_effect, *movement.components], 0.0)
        errors = ErrorLaw.kinds[self.errors].placed(span, study)
        if self.errors == StudentErrors.name:
            # A trend, or the reference's effect in simultaneous pairs, is in both methods' readings at once.
            by_method = study.design == "plain" or (study.linked and not effects[0].present)
            errors = SeparateStudentErrors(span, True, by_method, skewed=effects[1] is not NoEffect)
        return Model(
            span=span,
            trait=Trait.kinds[self.trait].placed(span, study),
            movement=movement,
            errors=errors,
            methods=methods,
            sds={name: SdForm.kinds[self.sd](span, name, floor) for name, floor in floors.items()},
            difference_step=study.difference_step * rounded,
        )
