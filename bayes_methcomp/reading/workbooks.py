"""Excel and OpenDocument workbooks."""

import io
from collections.abc import Hashable, Iterator
from itertools import islice

from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from bayes_methcomp.exceptions import DataError, listing
from bayes_methcomp.reading.labels import folded
from bayes_methcomp.reading.sheet_size import require_small_ods, require_small_xlsx, too_large
from bayes_methcomp.reading.table import HEADER_SEARCH_ROWS, Header, Row, Table, from_rows, header_merit


def from_workbook(
    data: bytes, name: str, wanted: list[Hashable], sheet: str | int | None, header: Header
) -> Table:
    """Read the wanted columns from the chosen sheet, or from the one visible sheet that has them."""
    require_small_ods(data)
    with CalamineWorkbook.from_filelike(io.BytesIO(data)) as book:
        sheets = [each for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
        candidates = [each.name for each in sheets if each.visible == SheetVisibleEnum.Visible]
        if sheet is not None:
            chosen = [each.name for each in sheets if folded(each.name) == folded(sheet)]
            chosen.sort(key=lambda title: title != sheet)
            chosen += [title for number, title in enumerate(candidates, 1) if str(number) == str(sheet)]
            if not chosen:
                raise DataError(
                    f"{name} has no sheet {sheet!r}. It has {listing(candidates)}, numbered from 1."
                )
            candidates = chosen[:1]
        if len(candidates) > 1:
            tops = {title: list(islice(_rows(book, data, title), HEADER_SEARCH_ROWS)) for title in candidates}
            found = {
                title: max(header_merit(row, wanted)[0] for row in top) for title, top in tops.items() if top
            }
            candidates = [title for title in found if found[title] == max(found.values())]
            if len(candidates) > 1 and (found[candidates[0]] == len(wanted) or header):
                raise DataError(
                    f"The columns could come from any of the sheets {listing(candidates)}. "
                    "Choose one with sheet=."
                )
        if not candidates:
            raise DataError(f"{name} is empty.")
        return from_rows(_rows(book, data, candidates[0]), wanted, header)


def _rows(book: CalamineWorkbook, data: bytes, title: str) -> Iterator[Row]:
    """A sheet's rows from row 1, with an error as the text that the cell shows."""
    require_small_xlsx(data, title)
    try:
        sheet = book.get_sheet_by_name(title, load_merged_cells=False)
    except CalamineError as error:
        if "limit exceeded" in str(error):
            raise too_large(f"The sheet {title!r}") from None
        raise
    for row in sheet.iter_rows(preserve_errors=True) if sheet.start else ():
        yield [cell.value if isinstance(cell, CellError) else cell for cell in row] if any(row) else row
