"""From cells as people type them to numbers."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

import numpy as np
import pandas as pd

from bayes_methcomp.arrays import Floats
from bayes_methcomp.exceptions import DataError
from bayes_methcomp.reading.labels import MISSING, cell_text, places

type DecimalMark = Literal[".", ","]
type Censored = Literal["error", "drop"]

CENSORED = (
    r"(?:<|>|≤|≥).*|n\.?d\.?|b[dl]l|b?l?lo[dq]|blq|uloq|not detected|undetect\w+|lo|low|hi|high"
    r"|(?:below|above|under|over|out of) ?(?:range|limit|lo[dq])"
)
_CODES = [float("9" * whole + "." + "9" * decimals) for whole in range(2, 10) for decimals in range(4)]
_CODES += [float(digit * length) for digit in "78" for length in range(3, 7)]
MISSING_CODES = np.array([*_CODES, *(-code for code in _CODES)])
# Two readings in one cell make a number some hundreds of times too large; real gaps are far smaller.
MAX_LEAP = 20
_GROUP_MARKS = {".": ", '’", ",": ". '’"}


def _number_pattern(mark: str) -> str:
    groups = "|".join(f"(?:[{group}][0-9]{{3}})+" for group in _GROUP_MARKS[mark])
    whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{groups}))"
    return f"[+-]?(?:{whole}(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:e[+-]?[0-9]+)?"


@dataclass(frozen=True)
class Spelling:
    """The user's answers where cells are ambiguous."""

    decimal: DecimalMark | None = None
    censored: Censored = "error"
    missing: Collection[str | float] | None = None
    separator: str = ""


def parse_readings(cells: pd.DataFrame, spelling: Spelling) -> tuple[Floats, np.ndarray]:
    """As `parse_numbers`, but a code such as -999, far from every real reading, is not taken for one."""
    values, censored = parse_numbers(cells, spelling)
    coded = _is_among(values, MISSING_CODES)
    others = values[~coded & ~np.isnan(values)]
    if coded.any() and others.size > 5 and (spelling.missing is None or spelling.missing):
        reach = np.ptp(others)
        far = (values > others.max() + 2 * reach) | ((values < 0) & (values < others.min() - reach / 4))
        if (far := far & coded).any():
            codes = [*(spelling.missing or ()), *MISSING_CODES[_is_among(MISSING_CODES, values[far])]]
            listed = ", ".join(repr(code) if isinstance(code, str) else cell_text(code) for code in codes)
            raise DataError(
                f"{places(cells, far, 3)} looks like a code for a missing reading. "
                f"Pass missing=[{listed}] if it is. If it is a reading, "
                f"{'empty the cells that are missing, and ' * bool(spelling.missing)}pass missing=[]."
            )
    return values, censored


def _is_among(values: Floats, codes: Floats) -> np.ndarray:
    """Either side may have been stored in single precision, as Stata does by default."""
    with np.errstate(over="ignore"):
        single = values.astype(np.float32)
        return np.isin(values, np.r_[codes, codes.astype(np.float32)]) | np.isin(single, codes)


def parse_numbers(cells: pd.DataFrame, spelling: Spelling) -> tuple[Floats, np.ndarray]:
    """Return the cells as numbers, NaN where missing, and which of them were left out as censored."""
    values, censored = np.full(cells.shape, np.nan), np.zeros(cells.shape, dtype=bool)
    is_text = np.zeros(cells.shape, dtype=bool)
    texts = []
    for k in range(cells.shape[1]):
        column = cells.iloc[:, k]
        if pd.api.types.is_any_real_numeric_dtype(column) and column.dtype != object:
            values[:, k] = column.to_numpy(dtype=float, na_value=np.nan)
            continue
        is_text[:, k] = True
        if not isinstance(column.dtype, pd.StringDtype):
            column = column.astype(object)
            typed = column.map(_is_number).to_numpy(bool)
            values[typed, k] = column[typed].to_numpy(dtype=float)
            is_text[:, k], column = ~typed, column[~typed].map(cell_text)
        texts.append(column.astype(str).fillna(""))
    if is_text.any():
        codes, distinct = pd.concat(texts).factorize()

        def spread(per_distinct: np.ndarray) -> np.ndarray:
            full = np.zeros(cells.shape[::-1], dtype=per_distinct.dtype)
            full[is_text.T] = per_distinct[codes]
            return full.T

        numbers, beyond = _from_texts(
            pd.Series(distinct),
            values[~is_text],
            spelling,
            lambda flags, most: places(cells, spread(flags), most),
        )
        values, censored = np.where(is_text, spread(numbers), values), spread(beyond)
    if np.isinf(values).any():
        raise DataError(
            f"Not a finite number: {places(cells, np.isinf(values))}. Correct these cells or empty them."
        )
    given = pd.Series([cell_text(code).replace(",", ".") for code in spelling.missing or ()], dtype=object)
    values[_is_among(values, pd.to_numeric(given, errors="coerce").to_numpy(float))] = np.nan
    return values, censored


def _is_number(cell: object) -> bool:
    return isinstance(cell, int | float | Decimal | np.integer | np.floating) and not isinstance(cell, bool)


def _from_texts(
    text: pd.Series, typed: Floats, spelling: Spelling, place: Callable[[np.ndarray, int], str]
) -> tuple[Floats, np.ndarray]:
    """Parse each distinct text. `typed` holds the cells that were numbers already."""
    text = text.str.replace("[\u00a0\u202f\u2009]", " ", regex=True).str.replace("−", "-")
    text = text.str.strip().str.lower()
    absent = text.isin(MISSING | {cell_text(word).lower() for word in spelling.missing or ()}).to_numpy()
    censored = text.str.fullmatch(CENSORED).to_numpy(bool) & ~absent
    if censored.any() and spelling.censored == "error":
        raise DataError(
            f"Readings beyond a limit of detection or of the range are not numbers: {place(censored, 5)}. "
            "Pass censored='drop' to leave them out; they will be counted."
        )
    fits = {mark: text.str.fullmatch(_number_pattern(mark)).to_numpy(bool) & ~absent for mark in ".,"}
    mark = spelling.decimal or _decimal_mark(text, fits, spelling.separator, place)
    if (unread := ~fits[mark] & ~absent & ~censored).any():
        raise DataError(
            f"Not a finite number: {place(unread, 5)}. Correct these cells or empty them. If they mean "
            "'no reading', list them in missing=; if they are a second header row, name both rows in header=."
        )
    text, group_mark = text.where(fits[mark]), f"[{_GROUP_MARKS[mark]}]"
    numbers = text.str.replace(group_mark, "", regex=True).str.replace(",", ".").astype(float).to_numpy()
    grouped = text.str.contains(" " if spelling.decimal else group_mark, na=False).to_numpy(bool)
    if (doubled := _far_above(np.abs(numbers), grouped, np.abs(typed))).any():
        raise DataError(
            f"{place(doubled, 3)} is far above the other readings, and may be two numbers. Give each "
            "reading its own cell, or write a large one without a mark between its thousands."
        )
    return numbers, censored


def _far_above(sizes: Floats, grouped: np.ndarray, typed: Floats) -> np.ndarray:
    """The numbers written in groups of three digits that lie beyond a leap from all the others."""
    largest = np.nanmax(np.r_[sizes[~grouped], typed, 0])
    ladder = np.unique(np.r_[largest, sizes[grouped & (sizes > largest)]])
    beyond = grouped & (sizes >= ladder[1:][ladder[1:] > MAX_LEAP * ladder[:-1]].min(initial=np.inf))
    # As many as a third are no slips, but a method with other units.
    return beyond & (3 * beyond.sum() < sizes.size + typed.size)


def _decimal_mark(
    text: pd.Series, fits: dict[str, np.ndarray], separator: str, place: Callable[[np.ndarray, int], str]
) -> DecimalMark:
    only_point, only_comma = fits["."] & ~fits[","], fits[","] & ~fits["."]
    if only_point.any() and only_comma.any():
        raise DataError(
            f"Decimal points and commas are mixed: {place(only_point, 1)}; {place(only_comma, 1)}. "
            "Use one of them."
        )
    if only_point.any() or only_comma.any():
        return "." if only_point.any() else ","
    with_comma, with_point = (
        fits["."] & text.str.contains(mark, regex=False).to_numpy(bool) for mark in ",."
    )
    # "1.234" is an ordinary decimal, unless the file or whole hundreds beside it suggest thousands.
    suspicious = separator == ";" or text.str.fullmatch(r"\d{3}").any()
    if (unsure := with_comma | (with_point & suspicious)).any():
        raise DataError(
            f"{place(unsure, 1)} is ambiguous: its mark could separate decimals or thousands. "
            "Pass decimal='.' or decimal=',' to say which is the decimal mark."
        )
    return "."
