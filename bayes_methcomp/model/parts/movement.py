"""How a subject's true value moves from one reading to the next. The study's design chooses the kind."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from bayes_methcomp.arrays import Floats, Tensor, divide
from bayes_methcomp.model.parts.base import (
    MAY_VANISH_SHAPE,
    WEAK_SDS,
    Free,
    Latents,
    Part,
    Rough,
    Span,
    Values,
)
from bayes_methcomp.model.parts.sd import SdForm
from bayes_methcomp.model.priors import Gamma, Normal
from bayes_methcomp.study.readings import Readings
from bayes_methcomp.study.study import Study


class Context(NamedTuple):
    """What `Model.draw` is drawing from."""

    study: Study
    sds: Mapping[str, SdForm]
    params: Values
    basis: Values
    latent: Latents
    # What each subject's movement is multiplied by, in the method that is being drawn.
    scale: Tensor
    xp: Any


class Movement(Part):
    """A normal departure from the subject's own level, which both methods see."""

    # The SD curves that it needs.
    components: ClassVar[tuple[str, ...]] = ()

    def typical(self, elapsed: Floats | float) -> Floats | float:
        """How far subjects have typically moved by this time."""
        return 0.0

    def sd(self, params: Values, study: Study) -> float:
        """SD of the departure at one reading, for a subject at the centre."""
        return 0.0

    def at(self, readings: Readings, earlier: Tensor, context: Context) -> tuple[Tensor, Tensor]:
        """The departure's mean at one method's readings, and its SD if that is not zero.

        Once the reference is drawn, `earlier` has its residuals over their variances at a scale of one, and
        one over those.
        """
        return 0.0, None


class Steady(Movement):
    """Taffé (2018), equation 2."""

    name, sentence = "plain", "Each subject's true value was taken as constant"


class Occasions(Movement):
    """An independent departure on each occasion."""

    name, sentence = "linked", "The true value varied between occasions, on which both methods saw it"
    components = ("occasion",)

    def sd(self, params: Values, study: Study) -> float:
        return params["occasion_sd"]

    def at(self, readings: Readings, earlier: Tensor, context: Context) -> tuple[Tensor, Tensor]:
        study, basis, xp = context.study, context.basis, context.xp
        variance = context.sds["occasion"](context.params, basis, xp) ** 2 + 0 * context.scale
        variance, scale = variance[..., readings.subject], context.scale[..., readings.subject]
        if earlier is None:
            return 0.0, scale * xp.sqrt(variance)
        # The normal regression on the reference's reading of the same occasion, where there is one.
        partner = np.full(readings.value.size, -1)
        partner[study.partners[1]] = study.partners[0]
        pull, precision = (values[..., partner] * (partner >= 0) for values in earlier)
        return variance * pull, scale * xp.sqrt(variance * (1 - variance * precision))


@dataclass(frozen=True)
class Trend(Movement):
    """A line in time for each subject, as the discussion of Taffé (2018) proposes."""

    name, sentence = "time", "Each subject's true value followed its own line in time"
    reported = ("trend_mean", "trend_sd")

    typical_trend: float

    @classmethod
    def placed(cls, span: Span, study: Study) -> Self:
        line = study.lines["reference"]
        return cls(span, float(divide(line.slope @ line.time_squares, line.time_squares.sum())))

    def typical(self, elapsed: Floats | float) -> Floats | float:
        return self.typical_trend * elapsed

    def sd(self, params: Values, study: Study) -> float:
        return float(
            np.hypot(params["trend_mean"], params["trend_sd"]) * study.elapsed(study.reference).std()
        )

    @staticmethod
    def mean(params: Values, basis: Values) -> Tensor:
        """Mean change per unit of time among subjects at this true value."""
        return params["trend_mean"] + params["trend_on_level"] * (basis["x"] - basis["centre"])

    def at(self, readings: Readings, earlier: Tensor, context: Context) -> tuple[Tensor, Tensor]:
        params = context.params
        own = context.scale * params["trend_sd"] * context.latent("trend_score")
        trend = self.mean(params, context.basis) + own
        return trend[..., readings.subject] * context.study.elapsed(readings), None

    def parameters(self, rough: Rough) -> dict[str, Free]:
        reference, line = rough.study.reference, rough.study.lines["reference"]
        spread, time_spread = reference.seen_means.std(), rough.study.elapsed(reference).std()
        rate, reference_sd = spread / time_spread, rough.sds["reference"][1]
        # The subjects' own slopes, regressed on their levels; their scatter is partly error.
        level, weight = reference.mean - self.span.centre, line.time_squares
        on_level, at_centre = np.polyfit(level, line.slope, 1, w=np.sqrt(weight))
        squares = weight @ (line.slope - at_centre - on_level * level) ** 2
        variance = (squares - np.count_nonzero(weight) * line.squares.sum() / line.df.sum()) / weight.sum()
        # An SD of trends is known only to within this.
        blur = reference_sd / time_spread * rough.error**0.5
        return {
            "trend_mean": Free(Normal(0.0, WEAK_SDS * rate), at_centre, blur * rough.error**0.5),
            "trend_on_level": Free(Normal(0.0, 1 / time_spread), on_level, blur / spread),
            "trend_sd": Free(
                Gamma(2 * rate, MAY_VANISH_SHAPE),
                max(variance, blur**2 / 4) ** 0.5,
                rough.error,
                knee=blur / 2,
            ),
        }
