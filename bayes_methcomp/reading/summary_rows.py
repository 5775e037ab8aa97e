"""Rows that hold the mean, SD or the like of the rows above, found by their numbers.

A real row can match a statistic too. So a match counts only if it is too close to be chance, or if
the row also has a caption where the others have numbered labels.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayes_methcomp.arrays import Floats, divide
from bayes_methcomp.exceptions import DataError
from bayes_methcomp.reading.labels import cell_text

MAX_BLOCK_ROWS = 16
MIN_ROWS_ABOVE = 3
# A summary may be rounded, or a little out of date: it may miss by this share of its column's middle half.
MAX_MISS = 0.03
# `benchmarks/misreads.py` measures the false alarms and the misses that these two give.
MAX_CHANCE = 1e-4
MAX_CHANCE_WITH_CAPTION = 0.1
_MAX_SUSPECTS = 20


def refuse_summary_rows(values: Floats, labels: Sequence[pd.Series]) -> None:
    """Name every summary row. `values` has a column per quantity, and `labels` any columns of captions."""
    rows = np.flatnonzero(~np.isnan(values).all(axis=1))
    captioned = np.logical_or.reduce([_is_caption(column.iloc[rows]) for column in labels])
    found: list[int] = []
    start = 0
    # A table may go on below a summary, and then have another.
    while len(found) < 100 and (
        block := _first_block(np.asfortranarray(values[rows[start:]]), captioned[start:])
    ):
        found += [rows[start + k] for k in block]
        start += block[-1] + 1
    if found:
        captions = [cell_text(labels[0].iloc[k]) or cell_text(labels[-1].iloc[k]) for k in found]
        named = ", ".join(
            f"{labels[0].index[k]} ({text[:40]!r})" for k, text in zip(found, captions, strict=True)
        )
        raise DataError(
            f"{'Row' if len(found) == 1 else 'Rows'} {named}: the numbers are a summary of the rows above, "
            "such as their mean or SD. Delete what is not a reading, or pass summary_rows='keep' if all are."
        )


def _is_caption(column: pd.Series) -> np.ndarray:
    """Labels without a digit, in a column where most have one."""
    text = column.map(cell_text) if column.dtype == object else column
    if not isinstance(text.dtype, pd.StringDtype):
        return column.isna().to_numpy() & (column.isna().mean() < 0.5)
    plain = ~text.str.contains(r"\d", na=False).to_numpy(bool)
    return plain & (plain.mean() < 0.5)


def _first_block(values: Floats, captioned: np.ndarray) -> list[int]:
    n_rows = len(values)
    starts = {
        *range(n_rows - MAX_BLOCK_ROWS, n_rows),
        *np.flatnonzero(captioned & ~np.r_[False, captioned[:-1]])[:_MAX_SUSPECTS],
        *_near_running_mean(values),
    }
    for start in sorted(k for k in starts if k >= MIN_ROWS_ABOVE):
        above, chances = _Above(values[:start], captioned[start]), {}
        block = range(start, min(start + MAX_BLOCK_ROWS, n_rows))
        for row in block:
            if match := above.match(values[row]):
                chances[row] = match
            elif not (chances and captioned[start] and captioned[row : row + 4].any()):
                break
            elif captioned[row]:
                chances[row] = (), 1.0
        # Rows that match the same statistic are one piece of evidence.
        chance = np.prod(list(dict(chances.values()).values()))
        # A row or two of unknown statistics may follow.
        at_foot = max(chances, default=0) >= n_rows - 3
        if captioned[start] and chances:
            is_summary = chance < MAX_CHANCE_WITH_CAPTION or (
                at_foot and np.isfinite(values[start]).sum() > 1
            )
        else:
            is_summary = chance * (1 if at_foot else n_rows) < MAX_CHANCE
        if is_summary:
            return list(chances)
    return []


def _near_running_mean(values: Floats) -> list[int]:
    """The rows that are closest to the mean and to the total of those above."""
    if len(values) <= MAX_BLOCK_ROWS:
        return []
    misses = np.zeros((2, len(values) - 1))
    for column in values.T:
        total, count = np.nancumsum(column[:-1]), np.cumsum(~np.isnan(column[:-1]))
        for miss, statistic in zip(misses, (divide(total, count), total), strict=True):
            np.fmax(miss, divide(np.abs(column[1:] - statistic), np.abs(statistic), np.inf), out=miss)
    return list(MIN_ROWS_ABOVE + misses[:, MIN_ROWS_ABOVE - 1 :].argmin(axis=1))


class _Above:
    """The statistics of the rows above a suspect one."""

    def __init__(self, values: Floats, rare_too: bool) -> None:
        self.values = values
        self.count = np.sum(~np.isnan(values), axis=0)
        ordered = np.sort(values, axis=0)
        ranks = np.outer([0, 0.25, 0.5, 0.75, 1], np.maximum(self.count - 1, 0))
        below, beyond = (
            np.take_along_axis(ordered, side(ranks).astype(int), 0) for side in (np.floor, np.ceil)
        )
        lowest, *quartiles, highest = below + (beyond - below) * (ranks % 1)
        total = np.nansum(values, axis=0)
        mean = divide(total, self.count)
        sd = np.sqrt(divide(np.nansum((values - mean) ** 2, axis=0), self.count - 1.0))
        common = [lowest, highest, self.count, mean, total, quartiles[1], sd]
        rare = [quartiles[0], quartiles[2], sd**2, divide(sd, self.count**0.5), divide(100 * sd, mean)]
        self.statistics = np.array(common + rare * bool(rare_too))
        self.median, self.middle_half = quartiles[1], quartiles[2] - quartiles[0]

    def match(self, row: Floats) -> tuple[tuple[int, ...], float] | None:
        """The statistic and columns that a row matches, if any, and a real row's chance of doing so."""
        filled = np.flatnonzero(~np.isnan(row) & (self.count > 1))
        if filled.size == 0:
            return None
        row, last_digit = row[filled], np.array([_last_digit(value) for value in row[filled]])
        misses = np.abs(row - self.statistics[:, filled])
        allowed = np.tile(
            np.maximum(last_digit / 2, MAX_MISS * self.middle_half[filled]), (len(self.statistics), 1)
        )
        allowed[:3] = 1e-6 * np.abs(row)  # Extremes and counts are not rounded.
        matches = np.flatnonzero((misses <= allowed * (1 + 1e-9)).all(axis=1))
        if matches.size == 0:
            return None
        values = self.values[:, filled]
        densities, steps = self._densities(values, row, self.median[filled])
        # Readings in fives or tens match more easily, if this row is in fives or tens too.
        on_step = np.abs(divide(row, steps) - np.round(divide(row, steps))) < 1e-6
        widths = np.maximum(2 * misses[matches], np.maximum(last_digit, steps * on_step))
        shares = np.minimum(widths * densities, 1)
        # In sorted rows the last is always an extreme, and only its tie is by chance.
        first = values[~np.isnan(values[:, 0]), 0]
        is_sorted = abs(np.corrcoef(first.argsort(), np.arange(first.size))[0, 1]) > 0.7
        shares[matches < 2, 0] = 1 - (np.unique(first).size - 1) / first.size
        if not is_sorted:
            shares[matches < 2, 0] *= np.mean(first == row[0])
        best = shares.prod(axis=1).argmin()
        # Readings cluster, so the rows above that match as closely count too; one may hold every extreme.
        closeness = np.maximum(misses[matches[best]], last_digit / 2)
        as_close = (np.abs(values - self.statistics[matches[best], filled]) <= closeness).all(axis=1).sum()
        chance = max(len(self.statistics) * shares[best].prod(), (as_close - 1) / len(values))
        return (matches[best], *filled), min(chance, 1.0)

    @staticmethod
    def _densities(values: Floats, row: Floats, medians: Floats) -> tuple[Floats, Floats]:
        """How densely real readings lie near each of a row's, given the one before; and their steps."""
        densities, steps, spreads = [], [], [_spread(column) for column in values.T]
        for k, column in enumerate(values.T):
            distinct = np.diff(np.unique(column[~np.isnan(column)]))
            steps.append(distinct.min() if distinct.size else 0.0)
            if k == 0:  # A Cauchy tail, since readings may be skewed.
                spread = spreads[0] + float(divide((row[0] - medians[0]) ** 2, 4 * spreads[0]))
            else:
                slope = float(divide(spreads[k], spreads[k - 1]))
                spread = min(_spread(column - each * values[:, k - 1]) for each in (1, slope, -slope))
            densities.append(float(divide(1, np.sqrt(2 * np.pi) * spread, 1e300)))
        return np.array(densities), np.array(steps)


def _spread(values: Floats) -> float:
    """The SD, for a normal distribution, from the median absolute deviation."""
    values = values[~np.isnan(values)]
    return 1.4826 * float(np.median(np.abs(values - np.median(values)))) if values.size else 0.0


def _last_digit(value: float) -> float:
    """The place of a number's last digit: 0.1 for 129.5, and 1 for any whole number."""
    return 10.0 ** -len(np.format_float_positional(value, 7, fractional=False, trim="-").partition(".")[2])
