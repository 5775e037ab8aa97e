"""The package's error and warning, and checks of arguments that many functions share."""

import os
import warnings
from collections.abc import Collection, Iterable


class DataError(ValueError):
    """Input that cannot be analysed. The message names the cause, the place and the remedy."""


class FitWarning(UserWarning):
    """A result that was computed but is doubtful."""


def warn(message: str) -> None:
    """Raise a FitWarning at the user's own line."""
    warnings.warn(message, FitWarning, skip_file_prefixes=(os.path.dirname(__file__),))


def require_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Refuse a value that is not among the choices."""
    if value not in choices:
        raise DataError(f"{name}={value!r} is not known. Choose from {listing(choices)}.")


def require_count(name: str, value: float, least: int, most: int) -> None:
    """Refuse anything but a whole number within the limits."""
    if not (least <= value <= most and value == int(value)):
        raise DataError(f"{name} must be a whole number from {least:,} to {most:,}; got {value!r}.")


def listing(items: Iterable[object], most: int = 20) -> str:
    """Quote the first few items for a message, and count the rest."""
    names = list(items)
    shown = ", ".join(repr(str(name)) for name in names[:most])
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")
