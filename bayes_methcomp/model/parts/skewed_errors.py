"""The law that `fit_eb` gives its differences. Its bias line is a mean, which skew moves off their peak."""

import numpy as np

from bayes_methcomp.arrays import Floats
from bayes_methcomp.model.parts.base import Values
from bayes_methcomp.model.parts.error_law import StudentErrors


class SkewedStudentErrors(StudentErrors):
    """Hansen's (1994) skewed t, with mean zero and variance one.

    Its halves are Student's, stretched by ``1 - skew`` and ``1 + skew``. It serves limits, probabilities and
    true values; whole subjects are drawn and scored as Student's.
    """

    name, sentence, offered_by = "skewed student", "skewed Student t errors fitted to the residuals", ()
    reported = ("degrees_of_freedom", "skew")

    def _moments(self, params: Values) -> tuple[Floats, Floats]:
        """The mean and SD of the two halves joined at zero: Hansen's a and b."""
        df, skew = params["degrees_of_freedom"], params["skew"]
        mean = 4 * skew * np.exp(self.log_normaliser(1, params)) * (df - 2) / (df - 1)
        return mean, np.sqrt(1 + 3 * skew**2 - mean**2)

    def _unskewed(self, error: Floats, params: Values) -> tuple[Floats, Floats]:
        """An error as one of Student's, and the stretch of its half."""
        mean, sd = self._moments(params)
        stretch = 1 + params["skew"] * np.where(mean + sd * error < 0, -1, 1)
        return (mean + sd * error) / stretch, stretch

    def cdf(self, error: Floats, params: Values) -> Floats:
        unskewed, stretch = self._unskewed(error, params)
        return (1 - params["skew"]) / 2 + stretch * (super().cdf(unskewed, params) - 0.5)

    def limit(self, side: int, coverage: float, params: Values) -> Floats:
        mean, sd = self._moments(params)
        above_peak = (side * coverage + params["skew"]) / 2
        stretch = 1 + params["skew"] * np.sign(above_peak)
        return (stretch * self.quantile(0.5 + above_peak / stretch, params) - mean) / sd

    def log_density(self, error: Floats, params: Values) -> Floats:
        """Whole, so that it can rank the parameters too."""
        kernel = super().log_density(self._unskewed(error, params)[0], params)
        return kernel + self.log_normaliser(1, params) + np.log(self._moments(params)[1])
