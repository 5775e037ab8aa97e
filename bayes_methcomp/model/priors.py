"""Prior distributions, in the user's units."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import gammainccinv, gammaincinv, ndtri

from bayes_methcomp.arguments import Finite, Positive, checked
from bayes_methcomp.arrays import Floats, Tensor
from bayes_methcomp.display import Displayed, number


@checked
@dataclass(frozen=True)
class Normal:
    """A normal prior.

    Parameters
    ----------
    mean, sd : float
        In the parameter's own units.
    """

    mean: Finite
    sd: Positive

    def quantile(self, prob: Tensor) -> Floats:
        """Return the value below which this share of the prior lies."""
        return self.mean + self.sd * ndtri(prob)

    def log_kernel(self, value: Floats) -> Floats:
        """Return the log density up to a constant."""
        return -(((value - self.mean) / self.sd) ** 2) / 2


@checked
@dataclass(frozen=True)
class LogNormal:
    """A log-normal prior, for a positive parameter.

    Parameters
    ----------
    median : float
        In the parameter's own units.
    log_sd : float
        SD of the natural logarithm: 0.35 puts 95% within a factor of two.
    """

    median: Positive
    log_sd: Positive

    def quantile(self, prob: Tensor) -> Floats:
        """Return the value below which this share of the prior lies."""
        return self.median * np.exp(self.log_sd * ndtri(prob))

    def log_kernel(self, value: Floats) -> Floats:
        """Return the log density of the logarithm, up to a constant."""
        return -((np.log(value / self.median) / self.log_sd) ** 2) / 2


@checked
@dataclass(frozen=True)
class Gamma:
    """A gamma prior, for a positive parameter that may be close to zero.

    Parameters
    ----------
    mean : float
        In the parameter's own units.
    shape : float
        Below one the density peaks at zero; above one it vanishes there.
    """

    mean: Positive
    shape: Positive

    def quantile(self, prob: Tensor) -> Floats:
        """Return the value below which this share of the prior lies."""
        return gammaincinv(self.shape, prob) * self.mean / self.shape

    def log_kernel(self, value: Floats) -> Floats:
        """Return the log density of the logarithm, up to a constant."""
        return self.shape * (np.log(value) - value / self.mean)


@checked
@dataclass(frozen=True)
class InverseGamma:
    """The prior of a positive parameter that may be very large, and whose reciprocal is gamma.

    Parameters
    ----------
    harmonic_mean : float
        In the parameter's own units.
    shape : float
        The lower it is, the longer the upper tail.
    """

    harmonic_mean: Positive
    shape: Positive

    def quantile(self, prob: Tensor) -> Floats:
        """Return the value below which this share of the prior lies."""
        return self.harmonic_mean * self.shape / gammainccinv(self.shape, prob)

    def log_kernel(self, value: Floats) -> Floats:
        """Return the log density of the logarithm, up to a constant."""
        return -self.shape * (np.log(value) + self.harmonic_mean / value)


type Prior = Normal | LogNormal | Gamma | InverseGamma
FAMILIES = {family.__name__: family for family in (Normal, LogNormal, Gamma, InverseGamma)}


def as_json(value: Any) -> Any:
    """For `json.dumps`: a prior with its family, or NumPy's numbers as plain ones."""
    return (
        {"family": type(value).__name__} | vars(value) if type(value) in FAMILIES.values() else value.tolist()
    )


def from_json(fields: dict[str, Any]) -> Any:
    """For `json.loads`: the reverse."""
    return FAMILIES[fields.pop("family")](**fields) if "family" in fields else fields


@dataclass(frozen=True, repr=False)
class Priors(Displayed):
    """The prior of each free parameter of a Bayesian fit.

    Attributes
    ----------
    distributions : dict
        A `Normal`, `LogNormal`, `Gamma` or `InverseGamma` for each name.
    pivot : float
        The prior listed for ``differential_bias`` is that of the new method's mean reading at this
        true value. It is the centre of the range by default, and zero once that prior is replaced.
    """

    distributions: Mapping[str, Prior]
    pivot: float = 0.0

    def summary(self) -> pd.DataFrame:
        """Return each prior's median and central 95% interval.

        Returns
        -------
        pandas.DataFrame
            Columns ``estimate``, ``lower``, ``upper`` and ``prior``.
        """
        rows = {}
        for name, prior in self.distributions.items():
            label = name
            if name == "differential_bias" and self.pivot:
                label += f" + {number(self.pivot)} * proportional_bias"
            text = f"{type(prior).__name__}({', '.join(number(value, 3) for value in vars(prior).values())})"
            rows[label] = [*prior.quantile(np.array([0.5, 0.025, 0.975])), text]
        return pd.DataFrame.from_dict(rows, orient="index", columns=["estimate", "lower", "upper", "prior"])

    def constants(self) -> dict[str, float]:
        """Return the priors' numbers, each under a name that tells its parameter and family."""
        return {"pivot": self.pivot} | {
            f"{name}@{type(prior).__name__}.{field}": value
            for name, prior in self.distributions.items()
            for field, value in vars(prior).items()
        }

    def sample(
        self, size: int, rng: np.random.Generator, fixed: Mapping[str, Floats] | None = None
    ) -> dict[str, Floats]:
        """Return draws of the free parameters, after those of any that are `fixed`."""
        draws = dict(fixed or {}) | {
            name: prior.quantile(rng.random(size)) for name, prior in self.distributions.items()
        }
        if "differential_bias" in self.distributions:
            draws["differential_bias"] -= self.pivot * draws["proportional_bias"]
        return draws

    def log_kernels(self, draws: Mapping[str, Floats]) -> dict[str, Floats]:
        """Return each prior's log density at these draws, up to a constant."""
        values = dict(draws)
        if "differential_bias" in values:
            values["differential_bias"] = draws["differential_bias"] + self.pivot * draws["proportional_bias"]
        return {name: prior.log_kernel(values[name]) for name, prior in self.distributions.items()}

    def _parts(self) -> list[str | pd.DataFrame]:
        return ["Priors, with their medians and 95% intervals", self.summary()]
