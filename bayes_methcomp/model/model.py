"""The measurement model: its parts, and its curves as functions of named parameters.

Each formula is written once for NumPy and PyTensor alike. Whatever depends on the true value but
not on a parameter is computed beforehand by `Model.basis`, so that a compiled graph holds no data.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayes_methcomp.arrays import Floats, Tensor
from bayes_methcomp.model.shapes import Warp, contrasts, fractional_terms, ramps

type Values = Mapping[str, Tensor]

# The power of the SD that is linear in the form's terms; 0 stands for the logarithm.
SD_LINKS = {"constant": 1, "linear": 1, "power": 0, "constant+proportional": 2, "fractional": 1}


@dataclass(frozen=True)
class Model:
    """The chosen parts, and the constants that place them on one study's scale."""

    low: float
    centre: float
    high: float
    design: str = "plain"
    trait: str = "normal"
    sd: str = "linear"
    errors: str = "normal"
    subject_effect: str = "none"
    bias: str = "linear"
    reference_rounding_sd: float = 0.0
    new_rounding_sd: float = 0.0
    typical_trend: float = 0.0
    trait_warp: Warp = Warp(0.0, np.inf)
    trait_knots: tuple[float, ...] = ()
    bias_knots: tuple[float, ...] = ()
    powers: Mapping[str, tuple[float, ...]] = field(default_factory=dict)

    @property
    def structure(self) -> tuple[str, ...]:
        """Everything that changes the formulas, as opposed to their constants."""
        return self.design, self.trait, self.sd, self.errors, self.subject_effect, self.bias

    @property
    def new_component(self) -> str:
        """Name of the new method's error that varies from reading to reading."""
        return "new" if self.subject_effect == "none" else "new_replicate"

    @property
    def components(self) -> list[str]:
        """The sources of variation that each have an SD curve."""
        effect = [] if self.subject_effect == "none" else ["subject_effect"]
        return ["reference", self.new_component, *effect, *(["occasion"] if self.design == "linked" else [])]

    def fractional(self, x: Floats, powers: tuple[float, ...]) -> list[Floats]:
        """Fractional polynomial terms that are zero at the centre."""
        # Powers need positive values, so a range that reaches zero is shifted clear of it.
        shift = 0 if self.low > 0 else (self.high - self.low) / 10 - self.low
        scaled = np.maximum(x + shift, (self.low + shift) / 2) / (self.centre + shift)
        at_centre = fractional_terms(np.ones(()), powers)
        return [term - zero for term, zero in zip(fractional_terms(scaled, powers), at_centre, strict=True)]

    def sd_terms(self, component: str, x: Floats) -> dict[str, Floats]:
        """The terms of an SD curve, zero at the centre, by the name of their coefficient."""
        name = f"{component}_sd_slope"
        match self.sd:
            case "constant":
                return {}
            case "linear":
                return {name: x - self.centre}
            case "power":
                return {name: np.log(np.maximum(x, self.low / 2) / self.centre)}
            case "constant+proportional":
                return {name: np.maximum(x, 0) ** 2 - self.centre**2}
        terms = self.fractional(x, self.powers[component])
        return {f"{name}_{k}": term for k, term in enumerate(terms, 1)}

    def mean_terms(self, x: Floats) -> dict[str, Floats]:
        """The terms of the new method's mean reading, by the name of their coefficient."""
        if self.bias == "linear":
            return {"differential_bias": np.ones(()), "proportional_bias": x}
        if self.bias == "fractional":
            terms = self.fractional(x, self.powers["bias"])
        else:
            terms = _zeroed_ramps(x, self.centre, self.bias_knots)[0]
        return {"curve_centre": np.ones(())} | {f"curve_weight_{k}": term for k, term in enumerate(terms, 1)}

    def trait_terms(self, x: Floats) -> dict[str, Floats]:
        """The true value on the scale where the trait is normal, in pieces if its shape is free."""
        warped = self.trait_warp(x)
        terms = {"trait_log_stretch": np.log(self.trait_warp.stretch(x))}
        if not self.trait_knots:
            return terms | {"trait_warped": warped}
        middle = float(self.trait_warp(np.array(self.centre)))
        for k, (piece, slope) in enumerate(
            zip(*_zeroed_ramps(warped, middle, self.trait_knots), strict=True)
        ):
            terms |= {f"trait_piece_{k}": piece, f"trait_piece_slope_{k}": slope}
        return terms | {"trait_middle": np.array(middle)}

    def basis(self, x: Floats, new_time: Floats | float = 0.0) -> dict[str, Floats]:
        """Everything the formulas need of these true values. Constants have no dimension.

        If the new method was used `new_time` later, its SDs are taken at the level typical by then.
        """
        basis = {
            "x": x,
            "centre": np.array(self.centre),
            "reference_floor": np.array(self.reference_rounding_sd),
            "new_floor": np.array(self.new_rounding_sd),
            "new_replicate_floor": np.array(self.new_rounding_sd),
        }
        for component in dict.fromkeys([*self.components, "new"]):
            basis |= self.sd_terms(
                component, x if component == "reference" else x + self.typical_trend * new_time
            )
            for end, level in (("low", self.low), ("high", self.high)):
                terms = self.sd_terms(component, np.array(level))
                basis |= {f"{name}@{end}": np.array(term) for name, term in terms.items()}
        return basis | self.mean_terms(x) | self.trait_terms(x)

    def component_sd(self, component: str, params: Values, basis: Values, xp: Any = np) -> Tensor:
        """SD of one source of variation."""
        at_centre, link = params[f"{component}_sd"], SD_LINKS[self.sd]
        names = list(self.sd_terms(component, np.array(self.centre)))

        def change(end: str = "") -> Tensor:
            return sum(params[name] * basis[name + end] for name in names)

        rounding = basis.get(f"{component}_floor", 0.0)
        if not names:
            return xp.maximum(at_centre, rounding)
        if link == 0:
            return xp.maximum(at_centre * xp.exp(change()), rounding)
        # Beyond the observed range, a falling curve stops at half its value at the range's end.
        start = at_centre**link
        lowest = (start + xp.minimum(change("@low"), change("@high"))) / 2**link
        floor = xp.maximum(xp.maximum(lowest, start / 1000**link), rounding**link)
        powered = xp.maximum(start + change(), floor)
        return powered if link == 1 else xp.sqrt(powered)

    def slope_from_ratio(
        self, component: str, at_centre: Tensor, ratio: Tensor, basis: Values, xp: Any = np
    ) -> Tensor:
        """The coefficient that makes the SD at the top of the range `ratio` times that at the bottom."""
        link = SD_LINKS[self.sd]
        low, high = (basis[f"{component}_sd_slope@{end}"] for end in ("low", "high"))
        if link == 0:
            return xp.log(ratio) / (high - low)
        return at_centre**link * (ratio**link - 1) / (high - ratio**link * low)

    def derived(self, free: Values, basis: Values, xp: Any = np) -> dict[str, Tensor]:
        """The curves' coefficients, from the parameters that have priors."""
        derived = {
            f"{name}_sd_slope": self.slope_from_ratio(
                name, free[f"{name}_sd"], free[f"{name}_sd_ratio"], basis, xp
            )
            for name in self.components
            if self.sd != "constant"
        }
        if self.errors == "student":
            derived["degrees_of_freedom"] = 2 + free["excess_degrees_of_freedom"]
        if self.bias == "monotone":
            weights = piece_weights("curve_shape", len(self.bias_knots) + 1, free, xp)
            derived |= {
                f"curve_weight_{k}": free["curve_slope"] * weight for k, weight in enumerate(weights, 1)
            }
        return derived

    def effect_sd(self, method: str, params: Values, basis: Values, xp: Any = np) -> Tensor:
        """SD of the error that all of a subject's readings by one method share."""
        if self.subject_effect not in (method, "both"):
            return 0.0
        sd = self.component_sd("subject_effect", params, basis, xp)
        return sd if method == "new" else sd / xp.abs(params["proportional_bias"])

    def total_sd(self, method: str, params: Values, basis: Values) -> Floats:
        """SD of one reading about its method's mean at the true value."""
        if method == "new" and "new_sd" in params:
            return self.component_sd("new", params, basis) + 0 * basis["x"]
        component = self.new_component if method == "new" else "reference"
        replicate, effect = self.component_sd(component, params, basis), self.effect_sd(method, params, basis)
        return np.sqrt(replicate**2 + effect**2) + 0 * basis["x"]

    def new_mean(self, params: Values, basis: Values) -> Tensor:
        """The new method's mean reading."""
        return sum(params[name] * basis[name] for name in self.mean_terms(np.array(self.centre)))

    def new_slope(self, params: Values, x: Floats) -> Floats:
        """Change in the new method's mean reading per unit of the true value."""
        if self.bias == "linear":
            return params["proportional_bias"] + 0 * x
        step = 1e-6 * (self.high - self.low)
        above, below = (self.new_mean(params, self.mean_terms(x + sign * step)) for sign in (1, -1))
        return (above - below) / (2 * step)

    def trait_score(self, params: Values, basis: Values, xp: Any = np) -> tuple[Tensor, Tensor]:
        """The true value's normal score, and that score's slope on the warped scale."""
        scale = params["trait_scale"]
        if not self.trait_knots:
            return (basis["trait_warped"] - params["trait_location"]) / scale, 1 / scale
        weights = piece_weights("trait_shape", len(self.trait_knots) + 1, params, xp)
        bent = sum(weight / scale * basis[f"trait_piece_{k}"] for k, weight in enumerate(weights))
        slope = sum(weight / scale * basis[f"trait_piece_slope_{k}"] for k, weight in enumerate(weights))
        return bent + (basis["trait_middle"] - params["trait_location"]) / scale, slope

    def trait_log_density(self, params: Values, basis: Values, xp: Any = np) -> Tensor:
        """Log density of the true value in the population."""
        score, slope = self.trait_score(params, basis, xp)
        return xp.log(slope) - score**2 / 2 - basis["trait_log_stretch"] - np.log(2 * np.pi) / 2

    def trait_quantiles(self, params: Mapping[str, float], scores: Floats) -> Floats:
        """The true values that have these normal scores, under one set of parameters."""
        spread = params["trait_scale"] * np.sinh(np.linspace(-4, 4, 801))
        x = self.trait_warp.inverse(params["trait_location"] + spread)
        return np.interp(scores, self.trait_score(params, self.trait_terms(x))[0], x)

    def shrunk(self, params: Values, levels: Floats, variance: Floats) -> Floats:
        """Pull estimates of true values toward the population, each as far as its error variance warrants."""
        warp, spread = self.trait_warp, params["trait_scale"] ** 2
        keep = spread / (spread + variance / np.maximum(warp.stretch(levels), 1e-100) ** 2)
        return warp.inverse(params["trait_location"] + keep * (warp(levels) - params["trait_location"]))

    def trend_mean(self, params: Values, basis: Values) -> Tensor:
        """Mean change per unit of time among subjects at this true value."""
        return params["trend_mean"] + params["trend_on_level"] * (basis["x"] - basis["centre"])


def piece_weights(name: str, n_pieces: int, params: Values, xp: Any = np) -> list[Tensor]:
    """Positive weights with geometric mean one, from the shape parameters `name_1`, `name_2`, ..."""
    return [
        xp.exp(sum(float(loading) * params[f"{name}_{k}"] for k, loading in enumerate(row, 1)))
        for row in contrasts(n_pieces)
    ]


def _zeroed_ramps(x: Floats, middle: float, knots: tuple[float, ...]) -> tuple[list[Floats], list[Floats]]:
    pieces, slopes = ramps(x, knots)
    return [
        piece - zero for piece, zero in zip(pieces, ramps(np.array(middle), knots)[0], strict=True)
    ], slopes
