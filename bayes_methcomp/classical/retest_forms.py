"""The ways in which a test-retest difference may grow with the level."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayes_methcomp.arrays import Floats
from bayes_methcomp.exceptions import DataError
from bayes_methcomp.model.shapes import fractional_terms

FORMS = ("sqrt", "proportional", "constant", "linear", "fractional")


@dataclass(frozen=True)
class Form:
    """The terms in which the mean absolute difference is linear."""

    name: str
    powers: tuple[float, ...] = ()
    smallest: float = 0.0

    @property
    def labels(self) -> list[str]:
        """A name for each term's coefficient."""
        if self.name == "fractional":
            repeated = self.powers[0] == self.powers[1]
            first, second = (f"level^{power:g}" if power else "ln(level)" for power in self.powers)
            return ["intercept", first, f"{second} * ln(level)" if repeated else second]
        return {"constant": ["intercept"], "linear": ["intercept", "slope"]}.get(self.name, ["slope"])

    def terms(self, level: Floats) -> Floats:
        """A row of regressors for each level."""
        one = np.ones_like(level)
        if self.name == "fractional":
            return np.column_stack([one, *fractional_terms(np.maximum(level, self.smallest), self.powers)])
        columns = {
            "sqrt": [np.sqrt(np.maximum(level, 0))],
            "proportional": [level],
            "constant": [one],
            "linear": [one, level],
        }
        return np.column_stack(columns[self.name])

    def require_domain(self, values: Floats, what: str, rows: pd.Index | None = None) -> None:
        """Refuse negative values where the form takes a root, a logarithm or a ratio."""
        if self.name not in ("constant", "linear") and (negative := np.flatnonzero(values < 0)).size:
            place = f"at position {negative[0]}" if rows is None else f"in row {rows[negative[0]]}"
            raise DataError(
                f"form={self.name!r} cannot take negative values, but {what} has {values[negative[0]]:g} "
                f"{place}. Use form='linear' or 'constant'."
            )
