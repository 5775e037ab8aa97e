"""Finding the wanted columns in a file or a DataFrame."""

import csv
import io
import unicodedata
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pandas as pd

from bayes_methcomp.atomic import PathLike
from bayes_methcomp.errors import DataError, listing
from bayes_methcomp.study.study import MAX_READINGS

MAX_BYTES = 500_000_000
MAX_WORKBOOK_BYTES = 50_000_000
HEADER_SEARCH_ROWS = 50
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
TYPED_READERS = {
    ".dta": pd.read_stata,
    ".sav": pd.read_spss,
    ".zsav": pd.read_spss,
    ".parquet": pd.read_parquet,
}
SUMMARY_WORDS = {"total", "totals", "grand total", "sum", "mean", "average", "median"}

type Source = PathLike | pd.DataFrame
type Header = int | Sequence[int] | None


@dataclass(frozen=True)
class Table:
    """The wanted columns, by the names that were asked for and indexed by row as the user sees it."""

    cells: pd.DataFrame
    separator: str = ""
    empty_rows: int = 0


def folded(name: object) -> str:
    """A name without differences of case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", as_text(name)).casefold().split())


def as_text(cell: Any) -> str:
    """A cell as a spreadsheet shows it: blank if missing, and whole numbers without a point."""
    if isinstance(cell, str):
        return cell.strip().strip("\0")
    if pd.isna(cell) is True:
        return ""
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)


def read_table(
    source: Source, wanted: Sequence[Hashable], sheet: str | int | None = None, header: Header = None
) -> Table:
    """Read the wanted columns, matching names in any letter case."""
    wanted = list(dict.fromkeys(wanted))
    if isinstance(source, pd.DataFrame):
        return _from_frame(source, wanted)
    path = Path(source)
    if not path.is_file():
        raise DataError(f"There is no file {path}. Check the name and the folder.")
    suffix = path.suffix.lower()
    limit = MAX_WORKBOOK_BYTES if suffix in WORKBOOKS else MAX_BYTES
    if path.stat().st_size > limit:
        raise DataError(
            f"{path.name} is over the limit of {limit // 10**6} MB. Keep only the columns you need."
        )
    if sheet is not None and suffix not in WORKBOOKS:
        raise DataError(f"sheet= is for workbooks, and {path.name} is not one. Leave it out.")
    try:
        if suffix in TYPED_READERS:
            frame = TYPED_READERS[suffix](path)
            frame = frame.reset_index(drop=frame.index.names == [None])
            return _from_frame(frame.set_axis(frame.index + 1), wanted)
        return (
            _from_workbook(path, wanted, sheet, header)
            if suffix in WORKBOOKS
            else _from_text(path, wanted, header)
        )
    except DataError:
        raise
    except Exception as error:  # Each library has its own errors for a damaged file.
        raise DataError(
            f"{path.name} cannot be read as a {suffix or 'text'} file ({error}). Save it again."
        ) from error


def _from_frame(frame: pd.DataFrame, wanted: list[Hashable]) -> Table:
    _require_size(len(frame))
    if any(name is not None and name in wanted and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    cells = frame.iloc[:, _positions(list(frame.columns), wanted, "Rename one of them.")]
    return Table(cells.set_axis(pd.Index(wanted, tupleize_cols=False), axis=1))


def _from_text(path: Path, wanted: list[Hashable], header: Header) -> Table:
    from charset_normalizer import from_path

    readings = from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0)
    decoded = (
        readings["utf_8"]
        if any("utf_8" in each.could_be_from_charset for each in readings)
        else readings.best()
    )
    if decoded is None:
        raise DataError(f"{path.name} is not text in UTF-8, UTF-16 or Windows-1252. Save it as 'CSV UTF-8'.")
    text = io.StringIO(str(decoded), newline="")

    def rows(separator: str) -> Iterator[list[str]]:
        text.seek(0)
        return csv.reader(text, delimiter=separator, skipinitialspace=True)

    def merit(separator: str) -> tuple[int, int]:
        top = list(islice(rows(separator), HEADER_SEARCH_ROWS))
        return _best_row(top, wanted)[1], min(map(len, top[-3:]), default=0) * 100 + max(
            map(len, top), default=0
        )

    # With one column, a comma inside a number must not pass for a separator.
    separator = max(
        (";", "\t", ",", "|"), key=lambda mark: merit(mark) if _heads(rows(mark)) else (merit(mark)[0], 0)
    )
    return _from_rows(rows(separator), wanted, header, separator)


def _heads(rows: Iterator[list[str]]) -> bool:
    """Whether any row of words, which could be a header, has several cells."""
    return any(
        len(row) > 1 and any(cell[:1].isalpha() for cell in row) for row in islice(rows, HEADER_SEARCH_ROWS)
    )


def _from_workbook(path: Path, wanted: list[Hashable], sheet: str | int | None, header: Header) -> Table:
    from python_calamine import CalamineWorkbook

    with CalamineWorkbook.from_path(path) as book:
        names = book.sheet_names
        if sheet is not None:
            chosen = [name for name in names if folded(name) == folded(sheet)]
            chosen = chosen or [name for number, name in enumerate(names, 1) if str(number) == str(sheet)]
            if not chosen:
                raise DataError(
                    f"{path.name} has no sheet {sheet!r}. It has {listing(names)}, numbered from 1."
                )
            names = chosen[:1]
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            for name in names
        }
    found = {name: _best_row(rows[:HEADER_SEARCH_ROWS], wanted)[1] for name, rows in sheets.items() if rows}
    if not found:
        raise DataError(f"{path.name} is empty.")
    best = [name for name in found if found[name] == max(found.values())]
    if len(best) > 1 and (found[best[0]] == len(wanted) or header is not None):
        raise DataError(
            f"The columns could come from any of the sheets {listing(best)}. Choose one with sheet=."
        )
    return _from_rows(iter(sheets[best[0]]), wanted, header, "")


def _best_row(rows: Sequence[Sequence[Any]], wanted: list[Hashable]) -> tuple[int, int]:
    """The position of the row that is most like the header, and how many wanted names it has."""
    names = {folded(name) for name in wanted}
    merits = [(len(names & set(map(folded, row))), sum(bool(as_text(cell)) for cell in row)) for row in rows]
    if not any(found for found, _ in merits):
        widest = max((filled for _, filled in merits), default=0)
        return next(
            (k for k, (_, filled) in enumerate(merits) if filled >= widest - 1 and filled > widest / 2), 0
        ), 0
    best = max(range(len(rows)), key=lambda k: merits[k][0])
    return best, merits[best][0]


def _from_rows(
    rows: Iterator[Sequence[Any]], wanted: list[Hashable], header: Header, separator: str
) -> Table:
    top = list(islice(rows, HEADER_SEARCH_ROWS))
    if not any(as_text(cell) for row in top for cell in row):
        raise DataError("The file is empty: it has no header and no readings.")
    numbers = (
        [_best_row(top, wanted)[0] + 1]
        if header is None
        else [header]
        if isinstance(header, int)
        else list(header)
    )
    if not all(1 <= number <= len(top) for number in numbers):
        raise DataError(
            f"header={header!r} is not among the file's first {len(top)} rows, which count from 1."
        )
    names, last = _joined([top[number - 1] for number in numbers]), max(numbers)
    remedy = "Rename one of them."
    if header is None and (rows_of_words := _header_block(top, last)):
        remedy = (
            f"The header seems to take several rows: header={rows_of_words} joins "
            "them into one name per column."
        )
    positions = _positions(names, wanted, remedy, several_rows=remedy.startswith("The header"))

    width, kept, row_numbers, empty = len(names), [], [], 0
    for number, row in enumerate(chain(top[last:], rows), last + 1):
        if len(row) != width:
            if any(as_text(cell) for cell in row[width:]):
                raise DataError(
                    f"Row {number} has {len(row)} cells and the header {width}. A decimal comma or a "
                    "separator inside a cell may need quotes."
                )
            row = [*row, *[""] * (width - len(row))]
        cells = [row[position] for position in positions]
        if not any(cell != "" for cell in cells) and not any(as_text(cell) for cell in row):
            empty += 1
            continue
        if (
            isinstance(row[0], str)
            and row[0].lower().strip(" :") in SUMMARY_WORDS
            and not _is_label(row[0], top[last:])
        ):
            raise DataError(
                f"Row {number} ({row[0]!r}) looks like a summary, not a reading. Delete it from the file."
            )
        kept.append(cells)
        row_numbers.append(number)
        if len(kept) > MAX_READINGS:
            _require_size(len(kept))
    frame = pd.DataFrame(
        kept, row_numbers, pd.Index(wanted, tupleize_cols=False), dtype=str if separator else object
    )
    return Table(frame, separator, empty)


def _is_label(word: str, rows: Iterable[Sequence[Any]]) -> bool:
    """A word such as "Total" may also be a method's name, in which case it heads many rows."""
    return sum(bool(row) and row[0] == word for row in rows) > 1


def _header_block(top: Sequence[Sequence[Any]], row: int) -> list[int]:
    """The numbers of the adjoining rows of words around this one, if there are several."""

    def is_words(number: int) -> bool:
        cells = [
            text for cell in (top[number - 1] if 1 <= number <= len(top) else ()) if (text := as_text(cell))
        ]
        return len(cells) > 1 and all(any(map(str.isalpha, cell)) for cell in cells)

    block = [number for number in (row - 1, row, row + 1) if is_words(number)]
    return block if len(block) > 1 else []


def _joined(rows: Sequence[Sequence[Any]]) -> list[str]:
    """One name per column. An upper cell that was merged over several columns serves them all."""
    texts = pd.DataFrame([[as_text(cell) or None for cell in row] for row in rows], dtype=object)
    texts.iloc[:-1] = texts.iloc[:-1].ffill(axis=1)
    return [" ".join(texts[column].dropna()) for column in texts]


def _positions(
    names: list[Any], wanted: list[Hashable], remedy: str, several_rows: bool = False
) -> list[int]:
    positions = []
    for name in wanted:
        matches = [k for k, found in enumerate(names) if as_text(found) == as_text(name)]
        matches = matches or [k for k, found in enumerate(names) if folded(found) == folded(name)]
        if not matches:
            present = listing(dict.fromkeys(filter(None, map(as_text, names))), 40)
            raise DataError(
                f"There is no column {name!r}. The columns are "
                f"{present}.{f' {remedy}' if several_rows else ''}"
            )
        if len(matches) > 1:
            raise DataError(f"{len(matches)} columns are named {name!r}. {remedy}")
        if matches[0] in positions:
            raise DataError(
                f"The column {name!r} is given twice, in different spellings. Give each column one role."
            )
        positions.append(matches[0])
    return positions


def _require_size(n_rows: int) -> None:
    if n_rows > MAX_READINGS:
        raise DataError(f"The table has more than {MAX_READINGS:,} rows, which is the limit.")
