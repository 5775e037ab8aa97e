"""The column of times: numbers, dates, times of day or durations."""

import datetime
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from bayes_methcomp.arrays import Floats, Ints
from bayes_methcomp.exceptions import DataError
from bayes_methcomp.reading.cells import Spelling, parse_readings
from bayes_methcomp.reading.dates import day_numbers
from bayes_methcomp.reading.labels import MISSING, distinct_texts, places

_STAMP = (
    r"^(?P<date>.*?)[ t,:]*(?:(?P<hour>[0-9]+):(?P<minute>[0-5][0-9])"
    r"(?::(?P<second>[0-5][0-9](?:\.[0-9]+)?))? ?(?:(?P<half>[ap])\.?m\.?)? ?"
    r"(?P<zone>z|utc|gmt|(?P<zone_hour>[+-][0-9]{2}):?(?P<zone_minute>[0-9]{2})?)?)?$"
)
# Readings of one subject that are this many hours apart are more likely either side of midnight.
MAX_GAP_HOURS = 16


def parse_times(
    column: pd.Series, subject: Ints, series: Ints, spelling: Spelling, dayfirst: bool | None
) -> tuple[Floats, str]:
    """Return numbers as they are, or dates as days since the earliest, with that unit's name.

    `series` codes the runs of rows that would be in order of time: a subject's, or its method's.
    """
    if column.dtype == object:
        column = column.map(_from_spreadsheet)
    if column.dtype.kind in "mM":
        elapsed = column - column.min() if column.dtype.kind == "M" else column
        return _present(column, (elapsed / pd.Timedelta(days=1)).to_numpy(float, na_value=np.nan)), "day"
    codes, texts = distinct_texts(column)
    text = pd.Series(texts, dtype=str).str.lower().str.replace("[\\s\u00a0\u202f]+", " ", regex=True)
    _present(column, np.where(text.isin(MISSING).to_numpy()[codes], np.nan, 0))

    def place(flags: np.ndarray) -> str:
        return places(column, np.asarray(flags)[codes], 1)

    looks_like_dates = text.str.contains(r"\d[/:-]\d|\d\.\d+\.|[a-z]{3}|\d ?[ap]m").any()
    if not (looks_like_dates or _are_packed(text, r"\d{8}", "%Y%m%d")):
        _refuse_packed(text, place)
        return _present(column, parse_readings(column.to_frame(), spelling)[0][:, 0]), ""
    dates, hours, has_half = _split_stamps(text, place)
    if (dates == "").all():
        hours = hours[codes]
        if hours.max() < 24:
            _require_one_day(column, hours, subject, series, bool(hours.max() < 13) and not has_half)
        return (hours - hours.min()) / 24, "day"
    if (undated := (dates == "").to_numpy()).any():
        raise DataError(f"{place(undated)} has no date, unlike {place(~undated)}. Give it one.")
    date_codes, distinct = dates.factorize()
    _refuse_half_converted(column, distinct)
    days = day_numbers(list(distinct), dayfirst, lambda flags: place(flags[date_codes]))
    elapsed = (days - days.min())[date_codes] + hours / 24
    return (elapsed - elapsed.min())[codes], "day"


def _present(column: pd.Series, times: Floats) -> Floats:
    if np.isnan(times).any():
        raise DataError(f"A reading has no time: {places(column, np.isnan(times))}. Fill it in.")
    return times


def _from_spreadsheet(cell: Any) -> Any:
    """A duration as hours and minutes. Formatted as a time of day, a long one arrives as a date in 1900."""
    if isinstance(cell, str) and (parts := re.fullmatch(r"PT(\d+)H(\d\d)M([\d.]+)S", cell)):  # OpenDocument
        return ":".join(parts.groups())
    if isinstance(cell, datetime.date) and cell.year == 1900:
        # Spreadsheets count a 29 February in that year.
        cell = pd.Timestamp(cell) - pd.Timestamp("1899-12-31") + pd.Timedelta(days=int(cell.month > 2))
    if isinstance(cell, datetime.timedelta) and cell >= datetime.timedelta(0):
        minutes, seconds = divmod(cell.total_seconds(), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
    return cell


def _are_packed(text: pd.Series, digits: str, layout: str) -> bool:
    """Whether every cell is a date or a time without separators."""
    if not text.str.fullmatch(digits).all():
        return False
    padded = text.str.zfill(len(datetime.datetime(2000, 1, 1).strftime(layout)))
    return bool(pd.to_datetime(padded, format=layout, errors="coerce").notna().all())


def _refuse_packed(text: pd.Series, place: Callable[[np.ndarray], str]) -> None:
    """Taken as plain numbers, these would be out of order or unevenly spaced."""
    layouts = [(r"\d{6}", "%y%m%d"), (r"\d{5,6}", "%d%m%y"), (r"\d{5,6}", "%m%d%y")]
    layouts += [(r"\d{7,8}", "%d%m%Y"), (r"\d{7,8}", "%m%d%Y"), (r"\d{4}", "%H%M")]
    for digits, layout in layouts:
        # Fewer cells, or round ones, could fit a layout by chance; and 2019 is a year, unlike 0930.
        chance = text.size < 3 or ("%y" in layout and text.str.endswith("00").all())
        if layout == "%H%M":
            chance = not text.str.startswith("0").any() or text.str.startswith("00").all()
        if not chance and _are_packed(text, digits, layout):
            raise DataError(
                f"{place(np.full(text.size, True))} looks like a date or a time of day without separators. "
                "Write it as 2026-12-31 or 23:30; if the times are plain numbers, count them from the first."
            )


def _split_stamps(text: pd.Series, place: Callable[[np.ndarray], str]) -> tuple[pd.Series, Floats, bool]:
    """Each cell's date as text and its hours in universal time, and whether any says a.m. or p.m."""
    import pyarrow.compute

    text = text.str.replace(r"(^| )([0-9]{1,2}) ?([ap]\.?m\.?)$", r"\1\2:00\3", regex=True)
    found = pyarrow.compute.extract_regex(pyarrow.chunked_array(pyarrow.array(text)).combine_chunks(), _STAMP)
    parts = pyarrow.Table.from_struct_array(found).to_pandas()
    hour, minute, second, zone_hour, zone_minute = (
        parts[name].replace("", "0").str.removeprefix("+").astype(float).to_numpy()
        for name in ("hour", "minute", "second", "zone_hour", "zone_minute")
    )
    has_half, zoned, dated = (parts[name].to_numpy() != "" for name in ("half", "zone", "date"))
    unread = (
        (has_half & ((hour < 1) | (hour > 12))) | (dated & (hour > 24)) | (~dated & (parts["hour"] == ""))
    )
    if unread.any():
        raise DataError(f"Not a date, a time or a number: {place(unread)}. Write it as 2026-12-31 23:30.")
    if zoned.any() and not zoned.all():
        raise DataError(
            f"{place(zoned)} has a time zone and {place(~zoned)} has none. Give all one, or none."
        )
    hour = np.where(has_half, hour % 12 + 12 * (parts["half"] == "p"), hour)
    offset = zone_hour + np.copysign(zone_minute, zone_hour) / 60
    return parts["date"], hour + minute / 60 + second / 3600 - offset, bool(has_half.any())


def _require_one_day(
    column: pd.Series, hours: Floats, subject: Ints, series: Ints, twelve_hour: bool
) -> None:
    """Without dates, times of day are in order only if no subject's readings pass midnight."""
    clock = pd.Series(hours)
    by_subject = clock.groupby(subject)
    span = (by_subject.transform("max") - by_subject.transform("min")).to_numpy()
    # Rows in any order are safe while they span under half the clock's face.
    goes_back = (clock.groupby(series).diff() < 0).to_numpy() & (span >= (6 if twelve_hour else 12))
    order = np.argsort(hours)
    leaps = (clock.iloc[order].groupby(subject[order]).diff() > MAX_GAP_HOURS).sort_index().to_numpy()
    if (flagged := goes_back if goes_back.any() else leaps).any():
        raise DataError(
            f"The times of day seem to pass {'noon or ' * twelve_hour}midnight, at "
            f"{places(column, flagged, 1)}. Give each its day, as in 2026-12-31 23:30, or give the hours "
            "since the start."
        )


def _refuse_half_converted(column: pd.Series, dates: pd.Index) -> None:
    """A spreadsheet set for another country swaps day and month where it can, and leaves the rest as text."""
    if column.dtype == object and dates.str.fullmatch(r"\d{1,2}[./-]\d{1,2}[./-]\d+").any():
        converted = column.map(lambda cell: isinstance(cell, datetime.date)).to_numpy(bool)
        if converted.any() and all(cell.day <= 12 for cell in column[converted]):
            raise DataError(
                f"{places(column, converted, 1)} is stored as a date and {places(column, ~converted, 1)} as "
                "text, so the spreadsheet may have swapped day and month. Enter them again as 2026-12-31."
            )
