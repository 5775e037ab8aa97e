"""How far apart two readings may be and still agree."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from bayes_methcomp.arguments import Positive, checked
from bayes_methcomp.arrays import Floats
from bayes_methcomp.exceptions import DataError


@checked
@dataclass(frozen=True, kw_only=True)
class Tolerance:
    """The largest acceptable difference: absolute, a percentage, or the greater of the two.

    Parameters
    ----------
    absolute : float, optional
        In the reference's units.
    percent : float, optional
        Of the true value or, in `observed`, of the reference's reading; 15 means 15%.

    Examples
    --------
    >>> import bayes_methcomp as bmc
    >>> bmc.Tolerance(absolute=10, percent=15).at([40, 200]).tolist()
    [10.0, 30.0]
    """

    absolute: Positive | None = None
    percent: Positive | None = None

    def __post_init__(self) -> None:
        if self.absolute is None and self.percent is None:
            raise DataError("The tolerance is empty. Give absolute=, percent= or both.")

    def at(self, levels: ArrayLike, step: float = 0.0) -> Floats:
        """Return the acceptable difference at these true values.

        Given the `step` that differences are rounded to, return it as it is before that rounding:
        whole numbers within ±5 are continuous ones within ±5.5.
        """
        absolute = self.absolute or 0.0
        if step:
            absolute = (np.floor(absolute / step + 1e-6) + 0.5) * step
        return np.maximum(absolute, (self.percent or 0.0) * np.abs(np.asarray(levels)) / 100)

    def describe(self, units: str = "") -> str:
        """Return the tolerance in words."""
        parts = [f"±{self.absolute:g} {units}".strip()] if self.absolute else []
        parts += [f"±{self.percent:g}%"] if self.percent else []
        return parts[0] if len(parts) == 1 else f"the greater of {parts[0]} and {parts[1]}"
