"""Delimited text."""

import csv
import re
from collections.abc import Hashable, Iterator
from itertools import islice
from operator import itemgetter

from bayes_methcomp.exceptions import DataError
from bayes_methcomp.reading.table import (
    HEADER_SEARCH_ROWS,
    Header,
    Table,
    from_rows,
    header_merit,
    require_size,
)

# The first in which the whole file is valid is taken.
ENCODINGS = ["ascii", "utf_8", "utf_16", "cp1252"]
# The first serves a file of one column, in which a comma is then part of a number.
SEPARATORS = ("\t", ";", ",", "|")
# A file that was twice converted for Windows ends its lines with two returns.
_LINE = re.compile(r"[^\r\n]*(?:\r\r?\n|[\r\n])|[^\r\n]+")
_NUMBER = re.compile(r"\s*[+-]?[\d.,]*\d\s*")


def from_text(data: bytes, name: str, wanted: list[Hashable], header: Header) -> Table:
    """Read the wanted columns of a CSV file or its like."""
    from charset_normalizer import from_bytes

    require_size((data.count(b"\n") or data.count(b"\r")) - 1)
    valid = from_bytes(data, cp_isolation=ENCODINGS, threshold=float("inf"), enable_fallback=False)
    text = str(min(valid, key=lambda match: ENCODINGS.index(match.encoding), default="\0"))
    if "\0" in text.rstrip("\0") or not valid:
        raise DataError(
            f"{name} is not text in UTF-8, Windows-1252, or UTF-16 with a byte-order mark. "
            "Save it as 'CSV UTF-8'."
        )
    text = text.rstrip("\0\x1a")
    top = [line[: csv.field_size_limit()] for line in islice(_lines(text), HEADER_SEARCH_ROWS)]

    def merit(separator: str) -> tuple[int, int]:
        rows = (next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in top)
        return max((header_merit(row, wanted) for row in rows), default=(0, 0))

    separator = max(SEPARATORS, key=merit)
    return from_rows(_rows(text, separator), wanted, header, separator)


def _lines(text: str) -> Iterator[str]:
    return map(itemgetter(0), _LINE.finditer(text))


def _rows(text: str, separator: str) -> Iterator[list[str]]:
    reader = csv.reader(_lines(text), delimiter=separator, skipinitialspace=True, strict=True)
    number = lines = 0
    try:
        for row in reader:
            if reader.line_num > lines + 1 and _holds_rows(row, separator):
                raise csv.Error("it runs over the rows below")
            number, lines = number + 1, reader.line_num
            yield row
    except csv.Error as error:
        raise DataError(
            f"A quotation mark in row {number + 1} is not closed at the end of its cell ({error}). "
            "Close it or delete it. If it is a ditto mark, write the label instead."
        ) from None


def _holds_rows(row: list[str], separator: str) -> bool:
    """Whether a cell of several lines is really rows of numbers, between two stray quotation marks."""
    inside = (re.split(f"[{separator}\r\n]", cell) for cell in row if "\n" in cell or "\r" in cell)
    return any(len(parts) >= max(len(row), 3) and any(map(_NUMBER.fullmatch, parts)) for parts in inside)
