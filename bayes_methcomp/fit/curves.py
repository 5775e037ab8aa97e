"""Every curve of a fit, as a function of parameters and true values.

Parameters arrive as columns and levels as a row, so each result is draws by levels.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from bayes_methcomp.arrays import Floats, divide
from bayes_methcomp.fit.tolerance import Tolerance
from bayes_methcomp.model.model import Model, Values

type Method = Literal["reference", "new", "recalibrated"]
type Compared = Literal["new", "recalibrated"]
type Component = Literal["total", "replicate", "subject"]
type Against = Literal["reference", "truth"]


@dataclass(frozen=True)
class Curves:
    """The model's curves at some levels, under some parameters.

    Readings are recalibrated with the `applied` parameters, whose error is the bias that remains.
    """

    model: Model
    params: Values
    basis: Values
    applied: Values

    @property
    def x(self) -> Floats:
        """The true values."""
        return self.basis["x"]

    @property
    def slope(self) -> Floats:
        """New method's units per unit of the true value."""
        return self.model.new_slope(self.params, self.x)

    def mean(self) -> Floats:
        """The new method's mean reading."""
        return self.model.new_mean(self.params, self.basis)

    def bias(self, method: str = "new") -> Floats:
        """Mean reading less the true value."""
        if method == "recalibrated":
            return (self.mean() - self.model.new_mean(self.applied, self.basis)) / self._applied_slope()
        bias = self.mean() - self.x
        return bias if method == "new" else 0 * bias

    def _applied_slope(self) -> Floats:
        return self.model.new_slope(self.applied, self.x)

    def _reported_sd(self, method: str) -> Floats:
        return self.sd("new") / np.abs(self._applied_slope()) if method == "recalibrated" else self.sd(method)

    def sd(self, method: str, component: str = "total") -> Floats:
        """SD of a method's total error, of its replicates, or of its subject effect."""
        model, role = self.model, "reference" if method == "reference" else "new"
        if component == "total":
            sd = model.total_sd(role, self.params, self.basis)
        elif component == "replicate":
            sd = model.component_sd(model.new_component if role == "new" else role, self.params, self.basis)
        else:
            sd = model.effect_sd(role, self.params, self.basis)
        return sd / np.abs(self.slope) if method == "recalibrated" else sd + 0 * self.slope

    def occasion_sd(self) -> Floats:
        """SD of the true value between occasions."""
        return self.model.component_sd("occasion", self.params, self.basis) + 0 * self.x

    def difference_sd(self, method: str, against: str = "reference") -> Floats:
        """SD of one reading less one simultaneous reference reading, or less the true value."""
        sd = self._reported_sd(method)
        return sd if against == "truth" else np.sqrt(sd**2 + self.sd("reference") ** 2)

    def multiplier(self, coverage: float) -> Floats:
        """How many SDs either side of the mean hold this share of errors."""
        df, tail = self.params.get("degrees_of_freedom"), (1 + coverage) / 2
        return ndtri(tail) if df is None else stdtrit(df, tail)

    def limit(self, method: str, side: int, coverage: float) -> Floats:
        """A limit of agreement."""
        return self.bias(method) + side * self.multiplier(coverage) * self.difference_sd(method)

    def percentage_agreement(self, method: str, coverage: float) -> Floats:
        """Taffé's index, as a percentage; NaN within one reference SD of zero."""
        reach = self.multiplier(coverage) * self.difference_sd(method) + np.abs(self.bias(method))
        clear = np.abs(self.x) > self.model.total_sd("reference", self.applied, self.basis)
        return 100 * (1 - divide(reach, np.abs(self.x) * clear, np.nan))

    def mse(self, method: str) -> Floats:
        """Mean squared error about the true value."""
        df = self.params.get("degrees_of_freedom")
        return self.bias(method) ** 2 + self._reported_sd(method) ** 2 * (1 if df is None else df / (df - 2))

    def probability_within(self, tolerance: Tolerance, method: str, against: str) -> Floats:
        """Chance that a difference lies within the tolerance."""
        bias, sd, allowed = self.bias(method), self.difference_sd(method, against), tolerance.at(self.x)
        df = self.params.get("degrees_of_freedom")
        above, below = (divide(side * allowed - bias, sd, side * np.inf) for side in (1, -1))
        return ndtr(above) - ndtr(below) if df is None else stdtr(df, above) - stdtr(df, below)
