"""From cells as people type them to numbers, labels and times."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayes_methcomp.arrays import Floats, Ints
from bayes_methcomp.errors import DataError, require_choice
from bayes_methcomp.study.files import as_text

MISSING = {
    "",
    "na",
    "n/a",
    "n.a.",
    "#n/a",
    "<na>",
    "nan",
    "null",
    "none",
    "missing",
    "\\n",
    ".",
    "-",
    "--",
    "–",
    "—",
    "?",
}
MISSING_CODES = (-9999, -999, -99, 999, 9999)
CENSORED = r"(?:<|>|≤|≥).*|n\.?d\.?|b[dl]l|b?l?lo[dq]|blq|uloq|not detected"
_EXPONENT = r"(?:e[+-]?\d+)?"
_NUMBER = {
    mark: rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group} '’]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+){_EXPONENT}"
    for mark, group in ((".", ","), (",", "."))
}


@dataclass(frozen=True)
class Spelling:
    """The user's answers where cells are ambiguous."""

    decimal: str | None = None
    censored: str = "error"
    missing: Collection[str | float] | None = None
    separator: str = ""

    def __post_init__(self) -> None:
        require_choice("decimal", self.decimal, (".", ",", None))
        require_choice("censored", self.censored, ("error", "drop"))
        if isinstance(self.missing, str | float | int):
            object.__setattr__(self, "missing", [self.missing])


def places(cells: pd.DataFrame, flagged: np.ndarray, most: int = 5) -> str:
    """Name the first few flagged cells, by value, row and column."""
    rows, columns = np.nonzero(flagged.reshape(cells.shape))
    named = [
        f"{as_text(cells.iat[row, column])[:40]!r} in row {cells.index[row]}, "
        f"column {cells.columns[column]!r}"
        for row, column in zip(rows[:most], columns[:most], strict=True)
    ]
    return "; ".join(named) + (f"; and {rows.size - most:,} more" if rows.size > most else "")


def parse_numbers(cells: pd.DataFrame, spelling: Spelling) -> tuple[Floats, np.ndarray]:
    """Return the cells as numbers, NaN where missing, and which of them were left out as censored."""
    values, censored = np.full(cells.shape, np.nan), np.zeros(cells.shape, dtype=bool)
    is_text = np.zeros(cells.shape, dtype=bool)
    texts = []
    for k in range(cells.shape[1]):
        column = cells.iloc[:, k]
        if pd.api.types.is_any_real_numeric_dtype(column):
            values[:, k] = column.to_numpy(dtype=float, na_value=np.nan)
            continue
        if not isinstance(column.dtype, pd.StringDtype):
            column = column.astype(object)
            typed = column.map(
                lambda cell: isinstance(cell, int | float | np.number) and not isinstance(cell, bool)
            ).to_numpy(bool)
            values[typed, k] = column[typed].to_numpy(dtype=float)
            is_text[:, k], column = ~typed, column[~typed].map(as_text)
        else:
            is_text[:, k] = True
        texts.append(column.astype(str).fillna(""))
    if texts:
        codes, distinct = pd.concat(texts).factorize()

        def spread(per_distinct: np.ndarray) -> np.ndarray:
            full = np.zeros(cells.shape[::-1], dtype=per_distinct.dtype)
            full[is_text.T] = per_distinct[codes]
            return full.T

        text = (
            pd.Series(distinct)
            .str.replace("[\u00a0\u202f\u2009]", " ", regex=True)
            .str.replace("−", "-")
            .str.strip()
            .str.lower()
        )
        absent = text.isin(MISSING | {as_text(word).lower() for word in spelling.missing or ()}).to_numpy()
        censored = spread(text.str.fullmatch(CENSORED).to_numpy(bool) & ~absent)
        if censored.any() and spelling.censored == "error":
            raise DataError(
                f"Readings beyond a limit of detection are not numbers: {places(cells, censored)}. "
                "Pass censored='drop' to leave them out; they will be counted."
            )
        fits = {
            mark: text.str.fullmatch(pattern).to_numpy(bool) & ~absent for mark, pattern in _NUMBER.items()
        }
        mark = spelling.decimal or _decimal_mark(
            text, fits, spelling.separator, lambda flags: places(cells, spread(flags), 1)
        )
        unread = spread(~fits[mark] & ~absent) & ~censored
        if unread.any():
            raise DataError(
                f"Not a finite number: {places(cells, unread)}. Correct these cells or "
                "empty them. If they mean "
                "'no reading', list them in missing=; if they are a second header row, "
                "name both rows in header=."
            )
        plain = (
            text.where(fits[mark])
            .str.replace(f"[ '’{',' if mark == '.' else '.'}]", "", regex=True)
            .str.replace(",", ".")
        )
        values = np.where(is_text, spread(plain.astype(float).to_numpy()), values)
    if np.isinf(values).any():
        raise DataError(
            f"Not a finite number: {places(cells, np.isinf(values))}. Correct these cells or empty them."
        )
    codes_given = pd.to_numeric(pd.Series(list(spelling.missing or ()), dtype=object), errors="coerce")
    values[np.isin(values, codes_given.to_numpy(float))] = np.nan
    return values, censored


def _decimal_mark(
    text: pd.Series, fits: dict[str, np.ndarray], separator: str, place: Callable[[np.ndarray], str]
) -> str:
    only_point, only_comma = fits["."] & ~fits[","], fits[","] & ~fits["."]
    if only_point.any() and only_comma.any():
        raise DataError(
            f"Decimal points and commas are mixed: {place(only_point)}; {place(only_comma)}. Use one of them."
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
            f"{place(unsure)} is ambiguous: its mark could separate decimals or thousands. "
            "Pass decimal='.' or decimal=',' to say which is the decimal mark."
        )
    return "."


def refuse_missing_codes(cells: pd.DataFrame, values: Floats) -> None:
    """A code such as -999, far from every real reading, must not be analysed as one."""
    coded = np.isin(values, MISSING_CODES)
    others = values[~coded & ~np.isnan(values)]
    if coded.any() and others.size > 5:
        reach = np.ptp(others)
        far = coded & (
            (values > others.max() + 2 * reach) | ((values < 0) & (values < others.min() - reach / 4))
        )
        if far.any():
            raise DataError(
                f"{places(cells, far, 3)} looks like a code for a missing reading. Pass "
                f"missing=[{values[far][0]:.0f}] if it is, or missing=[] if it is a reading."
            )


def parse_labels(column: pd.Series) -> tuple[Ints, np.ndarray]:
    """Return each cell's code and the distinct labels, as text, in order of appearance."""
    codes, distinct = column.factorize(use_na_sentinel=False)
    merged, labels = pd.Index([as_text(cell) for cell in distinct.tolist()], dtype=object).factorize()
    return merged[codes].astype(np.int64), labels.to_numpy()


def parse_times(column: pd.Series, spelling: Spelling, dayfirst: bool | None) -> tuple[Floats, str]:
    """Return numbers as they are, or dates as days since the earliest, with that unit's name."""
    if pd.api.types.is_timedelta64_dtype(column):
        return (column / pd.Timedelta(days=1)).to_numpy(float), "day"
    if not pd.api.types.is_datetime64_any_dtype(column):
        codes, labels = parse_labels(column)
        text = pd.Series(labels, dtype=str)
        text = text.mask(text.str.lower().isin(MISSING))
        if (
            pd.api.types.is_any_real_numeric_dtype(column)
            or not text.str.contains(r"\d[/:-]\d|\d\.\d+\.\d|[A-Za-z]{3}", na=False).any()
        ):
            numbers = parse_numbers(column.to_frame(), spelling)[0][:, 0]
            if (
                pd.to_datetime(text.dropna(), format="%Y%m%d", errors="coerce").isna().any()
                or (text.dropna().str.len() != 8).any()
            ):
                return numbers, ""
        column = pd.Series(_dates(text, codes, column, dayfirst).array[codes])
    return ((column - column.min()) / pd.Timedelta(days=1)).to_numpy(float, na_value=np.nan), "day"


def _dates(text: pd.Series, codes: Ints, column: pd.Series, dayfirst: bool | None) -> pd.Series:
    parts = text.str.extract(r"^(\d{1,2})[./-](\d{1,2})[./-]\d{2,4}").astype(float)
    numeric = parts[0].notna()
    if dayfirst is None and numeric.any():
        dayfirst = bool((parts[0] > 12).any())
        if not dayfirst and not (parts[1] > 12).any():
            raise DataError(
                f"{places(column.to_frame(), numeric.to_numpy()[codes], 1)} could have "
                "the day or the month first. "
                "Pass dayfirst=True or dayfirst=False."
            )
    dates = pd.to_datetime(text.where(~numeric), format="mixed", errors="coerce", utc=True)
    ordered = pd.to_datetime(
        text.where(numeric), format="mixed", dayfirst=bool(dayfirst), errors="coerce", utc=True
    )
    dates = dates.where(~numeric, ordered)
    # The parser swaps day and month without a word when the stated order is impossible.
    unread = (dates.isna() & text.notna()) | (parts[1 if dayfirst else 0] > 12)
    if unread.any():
        raise DataError(
            "Not a date or a number: "
            f"{places(column.to_frame(), unread.to_numpy()[codes])}. Write dates as "
            "2026-12-31."
        )
    return dates
