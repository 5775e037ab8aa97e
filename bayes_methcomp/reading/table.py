"""Finding the header and the wanted columns among a file's rows."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import batched, chain, islice
from operator import itemgetter
from typing import Any

import pandas as pd

from bayes_methcomp.exceptions import DataError, listing
from bayes_methcomp.reading.labels import cell_text, folded
from bayes_methcomp.study.study import MAX_READINGS

HEADER_SEARCH_ROWS = 50
# Rows are packed into columns this many at a time, since Python's own strings take ten times the room.
_BATCH_ROWS = 20_000

type Header = Sequence[int] | None
type Row = Sequence[Any]


@dataclass(frozen=True)
class Table:
    """The wanted columns, by the names that were asked for and indexed by row as the user sees it.

    `margin` is the leftmost cell of each row, where a summary row has its caption. `value_labels`
    holds the names that Stata and SPSS give to a column's numbers.
    """

    cells: pd.DataFrame
    margin: pd.Series
    separator: str = ""
    empty_rows: int = 0
    value_labels: Mapping[Hashable, Mapping[Any, str]] = field(default_factory=dict)

    def labelled(self, name: Hashable) -> pd.Series:
        """A column with its value labels in place of its numbers, unless that would merge any."""
        column, labels = self.cells[name], self.value_labels.get(name, {})
        named = column.map(lambda cell: labels.get(cell, cell)) if labels else column
        return (
            named if not labels or named.map(cell_text).nunique() == column.nunique(dropna=False) else column
        )


def require_size(n_rows: int) -> None:
    """Refuse a table that is past the limit."""
    if n_rows > MAX_READINGS:
        raise DataError(f"The table has more than {MAX_READINGS:,} rows, which is the limit. Split it.")


def from_frame(frame: pd.DataFrame, wanted: list[Hashable]) -> Table:
    """Take the wanted columns of a DataFrame, or of its index."""
    require_size(len(frame))
    index = frame.index
    if any(name is not None and name in wanted and name not in frame.columns for name in index.names):
        frame = frame.reset_index(allow_duplicates=True).set_axis(index)
    cells = frame.iloc[:, column_positions(list(frame.columns), wanted)]
    # `frame.loc["Mean"] = ...` puts its caption in the index.
    margin = frame.iloc[:, 0] if index.nlevels > 1 or index.dtype.kind in "iufM" else index.to_series()
    return Table(cells.set_axis(pd.Index(wanted, tupleize_cols=False), axis=1), margin)


def header_merit(row: Row, wanted: list[Hashable]) -> tuple[int, int]:
    """How like the header a row is: its number of wanted names, and then of cells with words."""
    texts = [folded(cell) for cell in row if cell != ""]
    return len({folded(name) for name in wanted} & set(texts)), sum(map(_has_letters, texts))


def _has_letters(text: str) -> bool:
    return any(map(str.isalpha, text))


def from_rows(rows: Iterator[Row], wanted: list[Hashable], header: Header, separator: str = "") -> Table:
    """Find the header among the first rows, and take the wanted columns from those below it."""
    top = list(islice(rows, HEADER_SEARCH_ROWS))
    names, last, remedy = _header(top, wanted, header)
    positions, width = column_positions(names, wanted, remedy), len(names)
    leftmost = next(k for k, name in enumerate(names) if name)
    batches, n_rows, taken = [], 0, itemgetter(leftmost, *positions)
    for batch in batched(enumerate(chain(top[last:], rows), last + 1), _BATCH_ROWS):
        n_rows, kept = n_rows + len(batch), {}
        for number, row in batch:
            if len(row) != width:
                if any(map(cell_text, row[width:])):
                    raise DataError(
                        f"Row {number} has {len(row)} cells and the header {width}. A decimal comma or a "
                        "separator inside a cell may need quotes."
                    )
                row = [*row, *[""] * (width - len(row))]
            if "".join(row).strip() if separator else row.count("") < width and any(map(cell_text, row)):
                caption = next(filter(None, row[:leftmost]), None) if leftmost else None
                kept[number] = (caption, *taken(row)[1:]) if caption else taken(row)
        kind = str if separator else object
        batches.append(
            pd.DataFrame(dict(enumerate(zip(*kept.values(), strict=True))), list(kept), dtype=kind)
        )
    if not any(map(len, batches)):
        raise DataError("The table has a header but no readings. Check the file, or the sheet.")
    frame = pd.concat(filter(len, batches))
    cells = frame.iloc[:, 1:].set_axis(pd.Index(wanted, tupleize_cols=False), axis=1)
    return Table(cells, frame[0], separator, n_rows - len(frame))


def _header(top: list[Row], wanted: list[Hashable], header: Header) -> tuple[list[str], int, str]:
    """The columns' names, the number of the header's last row, and advice if it may have several."""
    if not any(cell_text(cell) for row in top for cell in row):
        raise DataError("The file is empty: it has no header and no readings.")
    if header:
        if not all(1 <= number <= len(top) for number in header):
            raise DataError(
                f"header={header!r} is not among the file's first {len(top)} rows, which count from 1."
            )
        return _joined([top[number - 1] for number in header]), max(header), ""
    merits = [header_merit(row, wanted) for row in top]
    ranks = [found for found, _ in merits] if max(merits)[0] else [words for _, words in merits]
    best = 1 + ranks.index(max(ranks))

    def is_words(number: int) -> bool:
        texts = list(filter(None, map(cell_text, top[number - 1]))) if 1 <= number <= len(top) else []
        return len(texts) > 1 and all(map(_has_letters, texts))

    block = [number for number in (best - 1, best, best + 1) if is_words(number)]
    advice = f"The header seems to take several rows: header={block} joins them into one name per column."
    return _joined([top[best - 1]]), best, advice if len(block) > 1 else ""


def _joined(rows: Sequence[Row]) -> list[str]:
    """One name per column. An upper cell that was merged over several columns serves them all."""
    texts = pd.DataFrame([[cell_text(cell) or None for cell in row] for row in rows], dtype=object)
    texts.iloc[:-1] = texts.iloc[:-1].ffill(axis=1)
    return [" ".join(filter(None, column)) for column in texts.fillna("").T.to_numpy()]


def column_positions(names: list[Any], wanted: list[Hashable], advice: str = "") -> list[int]:
    """Where each wanted column is, by its exact name or else in any letter case and spacing."""
    positions, texts, foldings = [], list(map(cell_text, names)), list(map(folded, names))
    for name in wanted:
        spellings, sought = (texts, cell_text(name)) if cell_text(name) in texts else (foldings, folded(name))
        if sought not in spellings:
            present = listing(dict.fromkeys(filter(None, texts)), 40)
            raise DataError(f"There is no column {name!r}. The columns are {present}. {advice}".strip())
        if (count := spellings.count(sought)) > 1:
            raise DataError(f"{count} columns are named {name!r}. {advice or 'Rename one of them.'}")
        if spellings.index(sought) in positions:
            raise DataError(
                f"The column {name!r} is given twice, in different spellings. Give each column one role."
            )
        positions.append(spellings.index(sought))
    return positions
