"""The law that `fit_bayes` gives to Student errors: tails for each method, and a skewed subject effect.

With one law for every source, a heavy-tailed source would inflate the SDs of the others, and the bias
would be the typical difference rather than the mean.
"""

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import betaincinv, ndtr, stdtr

from bayes_methcomp.arrays import Floats, Tensor
from bayes_methcomp.model.mixture import STANDARD, Group, Mixture
from bayes_methcomp.model.parts.base import Free, Latents, Values
from bayes_methcomp.model.parts.error_law import StudentErrors
from bayes_methcomp.model.priors import Gamma, InverseGamma, LogNormal, Normal

# The share of subjects in the effect's second group. A free share would leave the groups unidentified
# whenever the effect is normal. It and the priors were set by simulating other designs than the manual's.
MINORITY = 0.2
TAILS = {"excess_degrees_of_freedom": Free(InverseGamma(4.5, 0.7), 8.0, 0.7, knee=15.0, power=-1)}
BY_METHOD = {"degrees_of_freedom_ratio": Free(LogNormal(1.0, 0.9), 1.0, 0.7)}
SKEW = {
    "minority_shift": Free(Normal(0.0, 1.2), 0.0, 0.5),
    "minority_excess_sd": Free(Gamma(0.7, 1.2), 0.6, 0.7, knee=0.7),
}
# Against exact integration, with at least 2.5 degrees of freedom, seven nodes put the 95% limits within
# 0.3% and the 99% limits within 2%.
_SCORES, _WEIGHTS = hermegauss(7)


@dataclass(frozen=True)
class SeparateStudentErrors(StudentErrors):
    """Each method has its own scale if `by_method`, and the new method's effect has two groups if `skewed`.

    An error's law then depends on its sources. `params` must also have the reference's share of its
    variance, ``reference_share``, and the SD of the effect in it over its own, ``effect_size``.
    """

    name, offered_by = "separate student", ()

    by_method: bool = False
    skewed: bool = False

    @property
    def sentence(self) -> str:  # type: ignore[override]
        traits = ["separate for each method"] * self.by_method + ["possibly skewed"] * self.skewed
        return super().sentence + f" ({', and '.join(traits)})" * bool(traits)

    @property
    def free(self) -> dict[str, Free]:  # type: ignore[override]
        return TAILS | (BY_METHOD if self.by_method else {}) | (SKEW if self.skewed else {})

    @property
    def reported(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("degrees_of_freedom", *["reference_degrees_of_freedom"] * self.by_method)

    def derived(self, free: Values, basis: Values, xp: Any = np) -> dict[str, Tensor]:
        if not self.by_method:
            return super().derived(free, basis, xp)
        excess, root = free["excess_degrees_of_freedom"], xp.sqrt(free["degrees_of_freedom_ratio"])
        return {"degrees_of_freedom": 2 + excess / root, "reference_degrees_of_freedom": 2 + excess * root}

    def of_reference(self, params: Values) -> Values:
        return {"degrees_of_freedom": params["reference_degrees_of_freedom"]} if self.by_method else params

    def draw_scales(self, params: Values, latent: Latents, xp: Any = np) -> dict[str, Tensor]:
        def own_latent(name: str, **options: Tensor) -> Tensor:
            return latent(f"reference_{name}", **options)

        scales = super().draw_scales(params, latent, xp)
        if self.by_method:
            scales["reference"] = self.draw_scale(self.of_reference(params), own_latent, xp)
        return scales

    def effect(self, params: Values, xp: Any = np) -> Mixture:
        """The minority's shift is in its own SDs, and its excess SD in the majority's."""
        if not self.skewed:
            return STANDARD
        sd = 1 + params["minority_excess_sd"]
        shift = sd * params["minority_shift"]
        unit = (1 - MINORITY + MINORITY * (sd**2 + (1 - MINORITY) * shift**2)) ** -0.5
        return [
            Group(1 - MINORITY, -MINORITY * shift * unit, unit),
            Group(MINORITY, (1 - MINORITY) * shift * unit, sd * unit),
        ]

    def _groups(self, params: Values) -> Mixture:
        """Of a whole error."""
        size = params["effect_size"]
        return [
            Group(share, size * mean, np.sqrt(1 + size**2 * (sd**2 - 1)))
            for share, mean, sd in self.effect(params)
        ]

    def _students(self, params: Values) -> tuple[Floats, Mixture]:
        """An error as a mixture of t distributions: their degrees of freedom, centres and scales.

        The sum of two t variables is t on the sum of their degrees of freedom, given the beta-distributed
        share that one has of their two chi-squares (Ruben 1960). That share is integrated numerically.
        """
        df, of_reference = params["degrees_of_freedom"], params["reference_share"]
        if not (self.by_method and np.any(of_reference)):
            return df, [group._replace(sd=group.sd * self.unit(params)) for group in self._groups(params)]
        other, mixture = params["reference_degrees_of_freedom"], []
        groups = self._groups(params)
        for score, weight in zip(_SCORES, _WEIGHTS / _WEIGHTS.sum(), strict=True):
            split = betaincinv(other / 2, df / 2, ndtr(score))
            first, second = (other - 2) / split / (df + other), (df - 2) / (1 - split) / (df + other)
            mixture += [
                Group(weight * share, mean, np.sqrt(of_reference * (first - second) + sd**2 * second))
                for share, mean, sd in groups
            ]
        return df + other, mixture

    def cdf(self, error: Floats, params: Values) -> Floats:
        return _mixed_cdf(error, *self._students(params))

    def limit(self, side: int, coverage: float, params: Values) -> Floats:
        from scipy.optimize.elementwise import find_root

        df, mixture = self._students(params)
        shares, means, sds = zip(*mixture, strict=True)

        def excess(error: Floats, df: Floats, *arrays: Floats) -> Floats:
            groups = list(map(Group, shares, arrays[: len(shares)], arrays[len(shares) :]))
            return side * (_mixed_cdf(error, df, groups) - 0.5) - coverage / 2

        # Cantelli's inequality gives the bracket.
        bracket = np.sort([-side, side * np.sqrt((1 + coverage) / (1 - coverage))])
        return find_root(excess, bracket, args=(df, *means, *sds), tolerances={"xatol": 1e-6}).x

    def log_density(self, error: Floats, params: Values) -> Floats:
        """Of an error of the new method alone."""
        kernel = super().log_density
        terms = (
            np.log(share / sd) + kernel((error - mean) / sd, params)
            for share, mean, sd in self._groups(params)
        )
        return reduce(np.logaddexp, terms)


def _mixed_cdf(error: Floats, df: Floats, mixture: Mixture) -> Tensor:
    cdf = stdtr if len(mixture) <= 2 else _quick_t_cdf
    return sum(share * cdf(df, (error - centre) / scale) for share, centre, scale in mixture)


def _quick_t_cdf(df: Floats, t: Floats) -> Floats:
    """The first terms of Hill's (1970) expansion: quick, and within 2e-4 above 4 degrees of freedom."""
    square = (df - 0.5) * np.log1p(np.minimum(t**2, 1e30) / df)
    return ndtr(np.copysign(np.sqrt(square) * (1 + (square + 3) / (48 * (df - 0.5) ** 2)), t))
