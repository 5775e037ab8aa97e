"""How results show themselves, in a terminal and in a notebook."""

from collections.abc import Mapping
from html import escape

import numpy as np
import pandas as pd


def number(value: float, digits: int = 4) -> str:
    """Format to significant digits, in positional notation wherever that is readable."""
    if not np.isfinite(value):
        return "n/a" if np.isnan(value) else str(value)
    if value == 0:
        return "0"
    if not 1e-4 <= abs(value) < 1e9:
        return f"{value:.{digits - 1}e}"
    return f"{value:.{max(0, digits - 1 - int(np.floor(np.log10(abs(value)))))}f}"


def with_interval(row: pd.Series, digits: int = 3) -> str:
    """Format a table's row as ``estimate [lower, upper]``, with digits enough to tell them apart."""
    width = row["upper"] - row["lower"]
    if width > 0:
        digits = max(digits, min(12, 2 + int(np.log10(max(abs(row["estimate"]) / width, 1)))))
    estimate, lower, upper = (number(row[column], digits) for column in ("estimate", "lower", "upper"))
    return f"{estimate} [{lower}, {upper}]"


def percent(share: float) -> str:
    """Format a nominal probability, such as 0.95, as a percentage."""
    return f"{100 * share:.6g}%"


def left_out_notes(counts: Mapping[str, int]) -> list[str]:
    """A sentence for each reason that anything was left out for."""
    return [f"Left out, {reason}: {count:,}." for reason, count in counts.items() if count]


def as_text(parts: list[str | pd.DataFrame]) -> str:
    """Join sentences and tables, a line or a block each."""
    return "\n".join(part if isinstance(part, str) else part.to_string(float_format=number) for part in parts)


class Displayed:
    """Gives a result its text and notebook forms from one list of sentences and tables."""

    def _parts(self) -> list[str | pd.DataFrame]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return as_text(self._parts())

    def _repr_html_(self) -> str:
        return "\n".join(
            f"<p>{escape(part)}</p>" if isinstance(part, str) else part.to_html(float_format=number)
            for part in self._parts()
        )
