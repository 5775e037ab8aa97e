"""A method's mean reading, as a function of the true value."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from bayes_methcomp.arrays import Floats, Tensor
from bayes_methcomp.model.parts.base import WEAK_SDS, Free, Part, Rough, Span, Values
from bayes_methcomp.model.priors import Normal
from bayes_methcomp.model.shapes import fractional_terms, piece_weights, ramps
from bayes_methcomp.study.study import Study

# Set by judgement: five stretches follow a curve that saturates, and its k-th pattern has this SD over k.
N_STRETCHES = 5
CURVE_SHAPE_SD = 1.5
# The stretches span these centiles, so that a stray subject gets none of its own. Set by judgement.
INNER_RANGE = (0.02, 0.98)


class Bias(Part):
    """A mean that is linear in its terms, each named for its coefficient."""

    straight: ClassVar[bool] = False

    def terms(self, x: Tensor, xp: Any = np) -> dict[str, Tensor]:
        """The terms at these true values."""
        raise NotImplementedError

    @cached_property
    def coefficients(self) -> list[str]:
        """The terms' names."""
        return list(self.terms(np.array(self.span.centre)))

    def regressors(self, x: Floats) -> Floats:
        """The terms as columns."""
        return np.column_stack(np.broadcast_arrays(*self.terms(x).values()))

    def __call__(self, params: Values, basis: Values) -> Tensor:
        """The mean reading at the basis's true values."""
        return sum(params[name] * basis[name] for name in self.coefficients)

    def mean(self, params: Values, x: Tensor, xp: Any = np) -> Tensor:
        """The mean reading at these true values."""
        return self(params, self.terms(x, xp))

    def slope(self, params: Values, x: Tensor, xp: Any = np) -> Tensor:
        """Its change per unit of the true value."""
        step = 1e-6 * self.span.width
        return (self.mean(params, x + step, xp) - self.mean(params, x - step, xp)) / (2 * step)

    def _height_and_slope(self, rough: Rough, height: float) -> tuple[Free, Free]:
        reference, new = (method.seen_means for method in rough.study.methods.values())
        error = rough.gap_sd * rough.error
        errors = rough.line_errors if self.straight else (error, error / reference.std())
        return (
            Free(Normal(float(np.median(new)), WEAK_SDS * new.std()), height, errors[0]),
            Free(Normal(0.0, 2 * WEAK_SDS * new.std() / reference.std()), rough.slope, errors[1]),
        )


class NoBias(Bias):
    """The reference's, which defines the scale of the true value (Taffé 2018, equation 2)."""

    name, offered_by, straight = "none", (), True

    def terms(self, x: Tensor, xp: Any = np) -> dict[str, Tensor]:
        return {"x": x}

    def __call__(self, params: Values, basis: Values) -> Tensor:
        return basis["x"]

    def slope(self, params: Values, x: Tensor, xp: Any = np) -> Tensor:
        return 1.0


class LinearBias(Bias):
    """Taffé (2018), equation 2: a differential and a proportional bias."""

    name, sentence, straight = "linear", "a straight line in", True

    def terms(self, x: Tensor, xp: Any = np) -> dict[str, Tensor]:
        return {"differential_bias": 1.0, "proportional_bias": x}

    def slope(self, params: Values, x: Tensor, xp: Any = np) -> Tensor:
        return params["proportional_bias"] + 0 * x

    def parameters(self, rough: Rough) -> dict[str, Free]:
        intercept = rough.new_centre - rough.slope * self.span.centre
        return dict(zip(self.coefficients, self._height_and_slope(rough, intercept), strict=True))


@dataclass(frozen=True)
class MonotoneBias(Bias):
    """Smoothly joined stretches, whose slopes have one sign."""

    name, sentence, offered_by = "monotone", "a smooth monotone function of", ("fit_bayes",)

    knots: tuple[float, ...]

    @classmethod
    def placed(cls, span: Span, study: Study) -> Self:
        low, high = np.quantile(study.reference.seen_means, INNER_RANGE)
        return cls(span, tuple(np.linspace(low, high, N_STRETCHES + 1)[1:-1].tolist()))

    def terms(self, x: Tensor, xp: Any = np) -> dict[str, Tensor]:
        return {"curve_centre": 1.0} | _weights(ramps(x, self.knots, self.span.centre, xp))

    def parameters(self, rough: Rough) -> dict[str, Free]:
        height, slope = self._height_and_slope(rough, rough.new_centre)
        return {"curve_centre": height, "curve_slope": slope} | {
            f"curve_shape_{k}": Free(Normal(0.0, CURVE_SHAPE_SD / k), 0.0, rough.error)
            for k in range(1, len(self.knots) + 1)
        }

    def derived(self, free: Values, basis: Values, xp: Any = np) -> dict[str, Tensor]:
        shapes = [free[f"curve_shape_{k}"] for k in range(1, len(self.knots) + 1)]
        return _weights([free["curve_slope"] * weight for weight in piece_weights(shapes, xp)])


@dataclass(frozen=True)
class FractionalBias(Bias):
    """A fractional polynomial, whose powers the estimator chooses."""

    name, sentence, offered_by = "fractional", "a fractional polynomial of", ("fit_eb",)

    powers: tuple[float, ...] = ()

    def terms(self, x: Tensor, xp: Any = np) -> dict[str, Tensor]:
        terms, at_centre = (fractional_terms(level, self.powers) for level in (self.span.positive(x), 1.0))
        return {"curve_centre": 1.0} | _weights(list(map(np.subtract, terms, at_centre)))


def _weights(values: list[Tensor]) -> dict[str, Tensor]:
    return {f"curve_weight_{k}": value for k, value in enumerate(values, 1)}
