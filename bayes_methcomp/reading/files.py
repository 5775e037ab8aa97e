"""From any source to the wanted columns."""

import io
import os
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from bayes_methcomp.exceptions import DataError
from bayes_methcomp.reading.labels import cell_text
from bayes_methcomp.reading.table import Header, Table, column_positions, from_frame, require_size
from bayes_methcomp.reading.text import from_text

MAX_BYTES = 500_000_000
MAX_WORKBOOK_BYTES = 50_000_000
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
# An open file may have no name to tell its format by.
SIGNATURES = {b"PK\x03\x04": ".xlsx", b"\xd0\xcf\x11\xe0": ".xls", b"PAR1": ".parquet", b"$FL": ".sav"}
SIGNATURES |= {b"<stata_dta>": ".dta"}

# A path, an open file, a dict of columns, or a table of pandas, Arrow or Polars.
type Source = Any


def read_table(
    source: Source, wanted: Sequence[Hashable], sheet: str | int | None = None, header: Header = None
) -> Table:
    """Read the wanted columns, matching names in any letter case."""
    wanted = list(dict.fromkeys(wanted))
    if not (isinstance(source, str | os.PathLike) or hasattr(source, "read")):
        return from_frame(_frame(source), wanted)
    data, name = _contents(source)
    suffix = Path(name).suffix.lower() or next(
        (ending for start, ending in SIGNATURES.items() if data.startswith(start)), ""
    )
    if sheet is not None and suffix not in WORKBOOKS:
        raise DataError(f"sheet= is for workbooks, and {name} is not one. Leave it out.")
    try:
        if suffix in WORKBOOKS:
            from bayes_methcomp.reading.workbooks import from_workbook

            _require_within(len(data), MAX_WORKBOOK_BYTES, name)
            return from_workbook(data, name, wanted, sheet, header)
        if suffix in (".dta", ".sav", ".zsav"):
            return _from_statistics_package(data, suffix, wanted)
        return _from_parquet(data, wanted) if suffix == ".parquet" else from_text(data, name, wanted, header)
    except (DataError, MemoryError):
        raise
    except Exception as error:  # Each library has its own errors for a damaged file.
        raise DataError(
            f"{name} cannot be read as a {suffix or 'text'} file ({error}). Save it again."
        ) from error


def _frame(source: Source) -> pd.DataFrame:
    if isinstance(source, pd.DataFrame):
        return source
    try:
        if isinstance(source, Mapping):
            return pd.DataFrame(dict(source))
        if hasattr(source, "__arrow_c_stream__"):
            import pyarrow

            return pyarrow.table(source).to_pandas()
    except (ValueError, TypeError) as error:
        raise DataError(f"The source is not a table ({error}). Give columns of equal length.") from None
    raise DataError(
        "source must be a path, an open file, a dict of columns, or a table of pandas, Arrow or Polars; "
        f"got an object of type {type(source).__name__}."
    )


def _contents(source: Source) -> tuple[bytes, str]:
    if hasattr(source, "read"):
        name = getattr(source, "name", None)
        name = Path(name).name if isinstance(name, str | os.PathLike) else "The file"
        try:
            data = source.read(MAX_BYTES + 1)
        except ValueError as error:
            raise DataError(
                f"{name} cannot be read ({error}). Pass its path, or open it with 'rb'."
            ) from None
        _require_within(len(data), MAX_BYTES, name)
        return data.encode() if isinstance(data, str) else data, name
    path = Path(source).expanduser()
    if not os.path.isfile(path):
        raise DataError(f"There is no file {str(path)[:300]}. Check the name and the folder.")
    _require_within(path.stat().st_size, MAX_BYTES, path.name)
    return path.read_bytes(), path.name


def _require_within(size: int, limit: int, name: str) -> None:
    if size > limit:
        raise DataError(f"{name} is over the limit of {limit // 10**6} MB. Keep only the columns you need.")


def _from_parquet(data: bytes, wanted: list[Hashable]) -> Table:
    from pyarrow.parquet import ParquetFile

    file = ParquetFile(io.BytesIO(data))
    require_size(file.metadata.num_rows)
    frame = file.read().to_pandas()
    frame = frame.reset_index(drop=frame.index.names == [None] and frame.index.dtype.kind == "i")
    return from_frame(frame.set_axis(frame.index + 1), wanted)


def _from_statistics_package(data: bytes, suffix: str, wanted: list[Hashable]) -> Table:
    """Stata's and SPSS's stored numbers, with their value labels kept apart."""
    import pyreadstat

    def read(**options: Any) -> Any:
        return (pyreadstat.read_dta if suffix == ".dta" else pyreadstat.read_sav)(io.BytesIO(data), **options)

    about = read(metadataonly=True)[1]
    require_size(about.number_rows or 0)
    names = [about.column_names[k] for k in column_positions(about.column_names, wanted)]
    frame = read(usecols=list({about.column_names[0], *names}))[0]
    for name in names:
        if about.original_variable_types[name].startswith(("TIME", "DTIME", "MTIME")):
            # The library would give these as times of day, and so lose their whole days.
            seconds = read(usecols=[name], disable_datetime_conversion=True)[0][name]
            clock = "{:.0f}:{:02.0f}:{:09.6f}".format
            frame[name] = [cell_text(s) and clock(s // 3600, s // 60 % 60, s % 60) for s in seconds]
    labels = {key: about.variable_value_labels.get(name, {}) for key, name in zip(wanted, names, strict=True)}
    return replace(from_frame(frame.set_axis(frame.index + 1), wanted), value_labels=labels)
