"""Array types, and the conversion of users' numbers to them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bayes_methcomp.exceptions import DataError

type Floats = NDArray[np.float64]
type Ints = NDArray[np.int64]
# A number, a NumPy array or a PyTensor variable: the model's formulas take all three.
type Tensor = Any

N_LEVELS = 51
MAX_LEVELS = 2_000


def as_numbers(values: ArrayLike, name: str, *, allow_missing: bool = False) -> Floats:
    """Return one number or a list of them as a flat array, or say what is wrong with them."""
    try:
        numbers = np.atleast_1d(np.asarray(values, dtype=float))
    except (TypeError, ValueError) as error:
        raise DataError(f"{name} must hold numbers only ({error}).") from None
    if numbers.ndim != 1 or numbers.size == 0:
        raise DataError(f"{name} must be one number or a flat list of them; got shape {numbers.shape}.")
    bad = np.flatnonzero(np.isinf(numbers) if allow_missing else ~np.isfinite(numbers))
    if bad.size:
        raise DataError(f"{name} holds {numbers[bad[0]]} at position {bad[0]}. Give finite numbers.")
    return numbers


def as_levels(at: ArrayLike | None, low: float, high: float) -> Floats:
    """The levels of a curve: those asked for, or else some evenly across a range."""
    levels = np.linspace(low, high, N_LEVELS) if at is None else as_numbers(at, "at")
    if levels.size > MAX_LEVELS:
        raise DataError(
            f"at= has {levels.size:,} levels and the limit is {MAX_LEVELS:,}. Use fewer, and interpolate."
        )
    return levels


def as_columns(draws: Mapping[str, Tensor]) -> dict[str, Floats]:
    """Give each draw a row, so that a formula at a row of levels gives draws by levels."""
    return {name: np.reshape(values, (-1, 1)) for name, values in draws.items()}


def divide(numerator: Tensor, denominator: Tensor, otherwise: float = 0.0) -> Floats:
    """Divide elementwise, giving `otherwise` where the denominator is zero."""
    result = np.full(np.broadcast(numerator, denominator).shape, otherwise, dtype=float)
    return np.divide(numerator, denominator, out=result, where=np.asarray(denominator) != 0)
