"""The distribution of the errors: normal, times a random scale that all of a subject's errors share."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import gammaln, ndtr, ndtri, stdtr, stdtrit

from bayes_methcomp.arrays import Floats, Tensor
from bayes_methcomp.model.mixture import STANDARD, Mixture
from bayes_methcomp.model.parts.base import Free, Latents, Part, Rough, Span, Values
from bayes_methcomp.model.priors import LogNormal
from bayes_methcomp.study.study import ROLES, Study

# A subject's normal score is integrated this far out, which leaves 2e-9 of subjects beyond, by the
# trapezoid rule. A fit's tables use these nodes; the likelihood sizes its own.
SCORE_REACH = 6.0
SCORES = np.linspace(-SCORE_REACH, SCORE_REACH, 33)


@dataclass(frozen=True)
class ErrorLaw(Part):
    """A law needs only `free` and `scale`. The rest follows by quadrature, unless it has a closed form.

    A fitted law is `standardised`: its scale has a mean square of one, so that the SD curves are real
    SDs, and it multiplies the true value's movement too. `simulate`'s is not, nor that of some saved fits.
    """

    offered_by: ClassVar[tuple[str, ...]] = ("fit_bayes",)
    free: ClassVar[dict[str, Free]] = {}
    resists_outliers: ClassVar[bool] = True

    standardised: bool = False
    # Whether the reference has a Student scale of its own, and the new method's effect is not normal.
    by_method = skewed = False

    @classmethod
    def placed(cls, span: Span, study: Study) -> Self:
        return cls(span, standardised=True)

    def scale(self, score: Tensor, params: Values, xp: Any = np) -> Tensor:
        """What the errors of a subject with this standard normal score are multiplied by."""
        raise NotImplementedError

    def parameters(self, rough: Rough) -> dict[str, Free]:
        return self.free

    def mean_square(self, params: Values, xp: Any = np) -> Tensor:
        """Of `scale`."""
        # PyTensor's Python mode cannot add more than 31 terms at once.
        nodes = weighted(np.linspace(-7, 7, 25)).T
        return sum(np.exp(log_mass) * self.scale(score, params, xp) ** 2 for score, log_mass in nodes)

    def unit(self, params: Values, xp: Any = np) -> Tensor:
        """What `scale` is multiplied by."""
        return self.mean_square(params, xp) ** -0.5 if self.standardised else 1.0

    def draw_scale(self, params: Values, latent: Latents, xp: Any = np) -> Tensor:
        """Each subject's scale."""
        return self.unit(params, xp) * self.scale(latent("noise_score"), params, xp)

    def draw_scales(self, params: Values, latent: Latents, xp: Any = np) -> dict[str, Tensor]:
        """The same, for each method."""
        return dict.fromkeys(ROLES, self.draw_scale(params, latent, xp))

    def of_reference(self, params: Values) -> Values:
        """The parameters of the reference's scale."""
        return params

    def effect(self, params: Values, xp: Any = np) -> Mixture:
        """The new method's subject effect, in its SDs. A subject's scale multiplies its group's SD."""
        return STANDARD

    def variance(self, params: Values) -> Tensor:
        """Of an error whose SD curve is one."""
        return 1.0 if self.standardised else self.mean_square(params)

    def cdf(self, error: Floats, params: Values) -> Tensor:
        """Of such an error."""
        error = error / self.unit(params)
        nodes = zip(SCORES, _MASSES, strict=True)
        return sum(mass * ndtr(error / self.scale(score, params)) for score, mass in nodes)

    def quantile(self, prob: float, params: Values) -> Floats:
        """Of such an error, above its median."""
        from scipy.optimize.elementwise import find_root

        def excess(error: Floats, *values: Floats) -> Floats:
            return self.cdf(error, dict(zip(params, values, strict=True))) - prob

        # Chebyshev's inequality gives the bracket.
        return find_root(
            excess, (0.0, np.sqrt(self.variance(params) / (1 - prob))), args=tuple(params.values())
        ).x

    def limit(self, side: int, coverage: float, params: Values) -> Floats:
        """The lower or upper end of the central range that holds this share of such errors."""
        return side * self.quantile((1 + coverage) / 2, params)

    def log_density(self, error: Floats, params: Values) -> Floats:
        """Of one such error, up to a term that is free of it."""
        return self.log_kernel(error**2, 1, params)

    def log_kernel(self, squares: Floats, count: Tensor, params: Values, scores: Floats = SCORES) -> Floats:
        """The log density of `count` such errors with this sum of squares, less `log_normaliser`."""
        total, unit = -np.inf, self.unit(params)
        for score, log_mass in weighted(scores).T:
            scale = unit * self.scale(score, params)
            total = np.logaddexp(total, log_mass - count * np.log(scale) - squares / scale**2 / 2)
        return np.asarray(total)

    def log_normaliser(self, count: Tensor, params: Values, xp: Any = np) -> Tensor:
        """The part of that density that is free of the errors."""
        return -count / 2 * np.log(2 * np.pi)

    def log_constant(self, counts: Tensor, params: Values, xp: Any = np) -> Tensor:
        """The same for whole subjects, from their numbers of reference readings and of new ones."""
        if not self.by_method:
            return self.log_normaliser(counts[0] + counts[1], params, xp)
        of_reference = self.log_normaliser(counts[0], self.of_reference(params), xp)
        return of_reference + self.log_normaliser(counts[1], params, xp)

    def for_kernels(self, params: Values, scores: Tensor, xp: Any = np) -> tuple[Tensor, list[Tensor]]:
        """`log_kernel` as `kernels` takes it: degrees of freedom, or else the columns of a mixture.

        `scores` come `weighted`.
        """
        scale = self.unit(params, xp) * self.scale(scores[0], params, xp)
        return 0.0, [scores[1], -xp.log(scale), 0.5 / scale**2]


def weighted(scores: Floats) -> Floats:
    """Evenly spaced normal scores, above the logarithms of their masses."""
    return np.array([scores, np.log(scores[1] - scores[0]) - scores**2 / 2 - np.log(2 * np.pi) / 2])


_MASSES = np.exp(weighted(SCORES)[1])


class NormalErrors(ErrorLaw):
    """Taffé (2018), equation 2."""

    name, sentence, resists_outliers = "normal", "normal errors", False
    offered_by = ("fit_eb", "fit_bayes")

    def draw_scale(self, params: Values, latent: Latents, xp: Any = np) -> Tensor:
        return 1.0

    def mean_square(self, params: Values, xp: Any = np) -> Tensor:
        return 1.0

    def cdf(self, error: Floats, params: Values) -> Floats:
        return ndtr(error)

    def quantile(self, prob: float, params: Values) -> Floats:
        return ndtri(prob)

    def log_kernel(self, squares: Floats, count: Tensor, params: Values, scores: Floats = SCORES) -> Floats:
        return -squares / 2

    def for_kernels(self, params: Values, scores: Tensor, xp: Any = np) -> tuple[Tensor, list[Tensor]]:
        return 0.0, []


class StudentErrors(ErrorLaw):
    """A gamma precision, which makes a subject's errors multivariate t (Lange, Little and Taylor 1989)."""

    name, sentence = "student", "Student t errors"
    reported: ClassVar[tuple[str, ...]] = ("degrees_of_freedom",)
    offered_by: ClassVar[tuple[str, ...]] = ("fit_eb", "fit_bayes")
    # The excess over 2 keeps the variance finite. 95% of the prior is from 2.8 to 28. Set by simulating
    # other designs than the manual's: with lighter tails expected, the SDs of heavy ones were understated.
    free = {"excess_degrees_of_freedom": Free(LogNormal(4.5, 0.9), 6.0, 0.5)}

    def derived(self, free: Values, basis: Values, xp: Any = np) -> dict[str, Tensor]:
        return {"degrees_of_freedom": 2 + free["excess_degrees_of_freedom"]}

    def draw_scale(self, params: Values, latent: Latents, xp: Any = np) -> Tensor:
        precision = latent("noise_precision", gamma_shape=params["degrees_of_freedom"] / 2)
        return self.unit(params) * precision**-0.5

    def mean_square(self, params: Values, xp: Any = np) -> Tensor:
        return params["degrees_of_freedom"] / (params["degrees_of_freedom"] - 2)

    def cdf(self, error: Floats, params: Values) -> Floats:
        return stdtr(params["degrees_of_freedom"], error / self.unit(params))

    def quantile(self, prob: float, params: Values) -> Floats:
        return self.unit(params) * stdtrit(params["degrees_of_freedom"], prob)

    def log_kernel(self, squares: Floats, count: Tensor, params: Values, scores: Floats = SCORES) -> Floats:
        df = params["degrees_of_freedom"]
        return -(df + count) / 2 * np.log1p(squares / (df - 2 * self.standardised))

    def log_normaliser(self, count: Tensor, params: Values, xp: Any = np) -> Tensor:
        df, log_gamma = params["degrees_of_freedom"], gammaln if xp is np else xp.gammaln
        return (
            log_gamma((df + count) / 2)
            - log_gamma(df / 2)
            - count / 2 * xp.log((df - 2 * self.standardised) * np.pi)
        )

    def for_kernels(self, params: Values, scores: Tensor, xp: Any = np) -> tuple[Tensor, list[Tensor]]:
        return params["degrees_of_freedom"], []
