"""Calendar dates as people write them. One order of day, month and year must suit the whole column."""

import re
from collections.abc import Callable
from datetime import date

import numpy as np

from bayes_methcomp.arrays import Floats
from bayes_methcomp.exceptions import DataError

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:length]: k for k, name in enumerate(_MONTH_NAMES.split(), 1) for length in (3, 4, 9)}
_IDLE_WORDS = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(?:st|nd|rd|th)\b|\b(?:of|at)\b")
# POSIX's rule for a year of two digits: 69 is 1969, and 68 is 2068.
_FIRST_SHORT_YEAR = 1969
_MAX_SHORT_YEAR_SPAN_DAYS = 50 * 365
_REMEDY = "Write dates as 2026-12-31."

type Place = Callable[[np.ndarray], str]


def day_numbers(texts: list[str], dayfirst: bool | None, place: Place) -> Floats:
    """Number the days of these dates, given in lower case. `place` names flagged ones for a message."""
    fields = [_fields(text) for text in texts]
    days = {order: np.array([_day(each, order) for each in fields]) for order in ("dmy", "mdy", "ymd")}
    if (unread := np.isnan(list(days.values())).all(axis=0)).any():
        if (yearless := unread & np.array([len(each) == 2 for each in fields])).any():
            raise DataError(f"{place(yearless)} lacks a year of four digits, or a day. {_REMEDY}")
        raise DataError(f"Not a date, a time or a number: {place(unread)}. {_REMEDY}")
    allowed = {None: list(days), True: ["dmy"], False: ["mdy"]}[dayfirst]
    valid = [order for order in allowed if not np.isnan(days[order]).any()]
    if not valid:
        closest = min(allowed, key=lambda order: np.isnan(days[order]).sum())
        raise DataError(
            f"{place(np.isnan(days[closest]))} does not have the order of day, month and year that "
            f"{'the other dates have' if dayfirst is None else 'dayfirst= gives'}. {_REMEDY}"
        )
    chosen = days[valid[0]]
    for rival in (order for order in valid[1:] if (days[order] != chosen).any()):
        if rival == "mdy":
            raise DataError(
                f"{place(days[rival] != chosen)} could have the day or the month first. "
                "If its year is last, pass dayfirst=True or dayfirst=False."
            )
        # Read the wrong way round, the days become years, which spreads a study over decades.
        if np.ptp(days[rival]) <= np.ptp(chosen):
            raise DataError(
                f"{place(days[rival] != chosen)} could have its year first or last. "
                f"{_REMEDY} If the year is last, pass dayfirst={valid[0] == 'dmy'}."
            )
    short = np.array([max(map(len, filter(str.isdigit, each))) < 4 for each in fields])
    if short.any() and np.ptp(chosen) > _MAX_SHORT_YEAR_SPAN_DAYS:
        raise DataError(f"{place(short)} has a year of two digits, in dates over 50 years apart. {_REMEDY}")
    return chosen


def _fields(text: str) -> list[str]:
    if re.fullmatch(r"[0-9]{8}", text):
        return [text[:4], text[4:6], text[6:]]
    text = _IDLE_WORDS.sub("", text).strip(" ,")
    fields = re.findall(r"[0-9]+|[a-z]+", text) if re.fullmatch(r"[0-9a-z][0-9a-z ,./'-]*", text) else []
    years = [field for field in fields if field.isdigit() and len(field) == 4]
    if len(fields) == 2 and len(years) == 1:  # A month stands for its first day.
        return [years[0], fields[1 - fields.index(years[0])], "1"]
    return fields


def _day(fields: list[str], order: str) -> float:
    """NaN if the fields are no date in this order. Where they show their own order, that is used."""
    if len(fields) != 3:
        return np.nan
    if fields[0].isdigit() and len(fields[0]) == 4:
        order = "ymd"
    elif fields[0].isalpha():
        order = "mdy"
    elif fields[1].isalpha() and (order == "mdy" or len(fields[2]) == 4):
        order = "dmy"
    year, month, day = (fields[order.index(part)] for part in "ymd")
    if len(year) not in (2, 4) or len(day) > 2 or (month.isdigit() and len(month) > 2):
        return np.nan
    try:
        whole = int(year) if len(year) == 4 else _FIRST_SHORT_YEAR + (int(year) - _FIRST_SHORT_YEAR) % 100
        return date(whole, _MONTHS.get(month) or int(month), int(day)).toordinal()
    except ValueError:
        return np.nan
