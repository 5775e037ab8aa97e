"""How far a workbook's sheets reach, found without laying them out.

The reader takes 32 bytes for every cell of a sheet's rectangle, filled or not. So one stray cell in
a small file could take gigabytes.
"""

import io
import re
import zipfile
from collections.abc import Iterator
from xml.etree import ElementTree

from bayes_methcomp.exceptions import DataError

MAX_CELLS = 20_000_000
_DECLARED_CORNER = re.compile(rb'dimension ref="(?:[A-Z]+\d+:)?([A-Z]+)(\d+)"')
_XLSX_CELL = re.compile(rb'c r="([A-Z]+)(\d+)"[^>/]*>')
_ODS_TAG = re.compile(rb"<table:(?:covered-)?table(-row|-cell|)((?: [^>]*)?)/?>")
_ODS_REPEATS = re.compile(rb'-repeated="(\d+)"')


def too_large(place: str) -> DataError:
    """The error for a sheet that is past the limit."""
    return DataError(
        f"{place} spans more than {MAX_CELLS:,} cells, which is the limit. Ctrl+End shows a sheet's last "
        "cell: delete any stray cells far from the table."
    )


def require_small_xlsx(data: bytes, title: str) -> None:
    """Refuse this sheet, if the workbook is xlsx and the sheet is past the limit."""
    if not (archive := _archive(data, "xl/workbook.xml")):
        return
    sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    sheet = next(each for each in sheets if each.get("name") == title)
    link = next(value for key, value in sheet.items() if key.endswith("}id"))
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = next(each.attrib["Target"] for each in links if each.get("Id") == link)
    column = b"A"
    for text in _whole_tags(archive, target[1:] if target.startswith("/") else f"xl/{target}"):
        # The declared corner also counts cells that only have a format, which cost nothing.
        if (declared := _DECLARED_CORNER.search(text)) and 1 < _area(*declared.groups()) <= MAX_CELLS:
            return
        if cells := _XLSX_CELL.findall(text):
            column = max({column, *(letters for letters, _ in cells)}, key=lambda name: (len(name), name))
            if _area(column, cells[-1][1]) > MAX_CELLS:
                raise too_large(f"The sheet {title!r} reaches to {(column + cells[-1][1]).decode()}, and so")


def require_small_ods(data: bytes) -> None:
    """Refuse an OpenDocument workbook that has any sheet past the limit, since all are read at once."""
    if not (archive := _archive(data, "content.xml")):
        return
    row = column = width = 0
    for text in _whole_tags(archive, "content.xml"):
        for kind, attributes in _ODS_TAG.findall(text):
            repeats = _ODS_REPEATS.search(attributes)
            count = int(repeats[1]) if repeats else 1
            if kind == b"-cell":
                column += count
                if b"value-type" in attributes and row * (width := max(width, column)) > MAX_CELLS:
                    raise too_large(f"A sheet reaches to row {row} and column {width}, and so")
            else:
                row, column, width = (row + count, 0, width) if kind else (0, 0, 0)


def _archive(data: bytes, part: str) -> zipfile.ZipFile | None:
    archive = zipfile.ZipFile(io.BytesIO(data)) if data.startswith(b"PK") else None
    return archive if archive and part in archive.namelist() else None


def _whole_tags(archive: zipfile.ZipFile, name: str) -> Iterator[bytes]:
    """A part's XML, in pieces that each end with a tag."""
    with archive.open(name) as part:
        rest = b""
        while more := part.read(2**20):
            text, mark, rest = (rest + more).rpartition(b">")
            yield text + mark


def _area(column: bytes, row: bytes) -> int:
    return int(row) * sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(column[::-1]))
