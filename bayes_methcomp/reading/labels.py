"""Cells as names: of columns, subjects, methods and occasions."""

import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd

from bayes_methcomp.arrays import Ints
from bayes_methcomp.exceptions import DataError

MISSING = {
    *("", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none", "missing"),
    *("\\n", ".", "-", "--", "–", "—", "?"),
}
DITTO = r"""[-–—]*(?:["“”„″〃↑^]+|['’,]{2})[-–—]*|dit?to\.?|idem|same|(?:same)?asabove"""
SPREADSHEET_ERROR = r"#(?:ref!|div/0!|value!|name\?|num!|null!|spill!|calc!)"
_SPACE = "[\\s\u200b\u2060\ufeff]"
# A space between digits stays, since "1 11" and "11 1" are two labels.
_IDLE_SPACE = re.compile(r"(?<!\d) | (?!\d)")
_SPACES = re.compile(f"{_SPACE}+")


def cell_text(cell: Any) -> str:
    """A cell as a spreadsheet shows it: blank if missing, and whole numbers without a point."""
    if isinstance(cell, str):
        return cell.strip()
    if pd.isna(cell) is True:
        return ""
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)


def unspaced(text: str) -> str:
    """A label without differences of spacing or of Unicode form."""
    return (
        text if text.isascii() and text.isalnum() else _IDLE_SPACE.sub("", _SPACES.sub(" ", _composed(text)))
    )


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def folded(name: object) -> str:
    """A name without differences of spacing, Unicode form or letter case."""
    return unspaced(unicodedata.normalize("NFKC", cell_text(name))).casefold()


def places(cells: pd.DataFrame | pd.Series, flagged: np.ndarray, most: int = 5) -> str:
    """Name the first few flagged cells, by value, row and column."""
    cells = cells.to_frame() if isinstance(cells, pd.Series) else cells
    rows, columns = np.nonzero(flagged.reshape(cells.shape))
    named = [
        f"{cell_text(cells.iat[row, column])[:40]!r} in row {cells.index[row]}, "
        f"column {cells.columns[column]!r}"
        for row, column in zip(rows[:most], columns[:most], strict=True)
    ]
    return "; ".join(named) + (f"; and {rows.size - most:,} more" if rows.size > most else "")


def distinct_texts(column: pd.Series) -> tuple[Ints, list[str]]:
    """Return each cell's code, and the text of each distinct cell."""
    try:
        codes, distinct = column.factorize(use_na_sentinel=False)
    except TypeError:  # Lists in cells have no hash.
        codes, distinct = column.map(str).factorize()
    if isinstance(column.dtype, pd.StringDtype):
        return codes.astype(np.int64), distinct.fillna("").str.strip().tolist()
    return codes.astype(np.int64), [cell_text(cell) for cell in distinct.tolist()]


def parse_labels(column: pd.Series) -> tuple[Ints, pd.Index, pd.Index]:
    """Return each cell's code, the labels as first written, and those without spaces or capitals."""
    codes, texts = distinct_texts(column)
    merged, keys = pd.Index([unspaced(text) for text in texts], dtype=str).factorize()
    codes, keys = merged[codes].astype(np.int64), keys.str.lower()
    for pattern, fault in ((DITTO, "A ditto mark"), (SPREADSHEET_ERROR, "A spreadsheet's error")):
        if (flagged := np.asarray(keys.str.fullmatch(pattern))[codes]).any():
            raise DataError(
                f"{fault} is not a label: {places(column, flagged, 3)}. Write the label in each row."
            )
    return codes, pd.Index(texts, dtype=str)[np.unique(merged, return_index=True)[1]], keys
