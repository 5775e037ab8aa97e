"""Tables as files, in which users' text stays text."""

import json
from pathlib import Path
from typing import Any

import pandas as pd

from bayes_methcomp.atomic import PathLike, write_whole
from bayes_methcomp.exceptions import require_choice

TABLE_FORMATS = ("csv", "json")
FIGURE_FORMATS = ("png", "svg", "pdf")


def flattened(table: pd.DataFrame) -> pd.DataFrame:
    """A table with its index as leading columns, unless it only counts rows."""
    if isinstance(table.index, pd.RangeIndex):
        return table
    return table.rename_axis([name or "quantity" for name in table.index.names]).reset_index()


def as_csv(table: pd.DataFrame) -> str:
    """CSV in which no text can be taken for a spreadsheet formula."""

    def defused(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ")[:1] in tuple("=+-@\t\r") else cell

    flat = flattened(table)
    text = {name: flat[name].map(defused) for name in flat if not pd.api.types.is_numeric_dtype(flat[name])}
    return flat.assign(**text).rename(columns=defused).to_csv(index=False, lineterminator="\n")


def write_table(table: pd.DataFrame, path: PathLike) -> None:
    """Write CSV or JSON, by the file's ending."""
    suffix = Path(path).suffix.lower()
    require_choice("the table's file ending", suffix, (".csv", ".json"))
    if suffix == ".csv":
        # Excel reads UTF-8 only after a byte-order mark.
        write_whole(path, as_csv(table).encode("utf-8-sig"))
    else:
        flat = flattened(table).astype(object)
        records = flat.where(flat.notna() & ~flat.isin([float("inf"), -float("inf")]), None).to_dict(
            "records"
        )
        write_whole(path, json.dumps(records, indent=1, ensure_ascii=False).encode())
