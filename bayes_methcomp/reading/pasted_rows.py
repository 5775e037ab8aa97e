"""A block of rows that was pasted twice."""

import numpy as np
import pandas as pd

from bayes_methcomp.arrays import Floats
from bayes_methcomp.exceptions import DataError
from bayes_methcomp.reading.labels import distinct_texts

# Tied replicates also repeat rows, so a block counts only if fewer than this many are expected by chance.
# `benchmarks/misreads.py` measures the false alarms and the misses that it gives.
MAX_EXPECTED = 1e-6
_WINDOW = 3
_N_SUSPECTS = 5


def refuse_pasted_rows(values: Floats, other_cells: pd.DataFrame) -> None:
    """Name a run of rows that repeats an earlier run, in its readings and in its other cells."""
    used = ~np.isnan(values).all(axis=1)
    values, row_numbers, labels = values[used], other_cells.index[used], np.zeros(used.sum(), dtype=np.uint64)
    for _, column in other_cells.items():
        labels = _combined(labels, distinct_texts(column)[0][used])
    readings = pd.util.hash_pandas_object(pd.DataFrame(values), index=False).to_numpy()
    rows = _combined(readings, labels)
    for offset in _suspect_offsets(rows):
        repeats = np.r_[np.zeros(offset, dtype=bool), rows[offset:] == rows[:-offset], False]
        starts, stops = (np.flatnonzero(np.diff(repeats)) + 1).reshape(-1, 2).T
        # A stretch of equal readings, such as zeros, is one piece of evidence.
        changes = np.r_[0, np.cumsum(readings[1:] != readings[:-1])]
        lengths = 1 + changes[stops - 1] - changes[starts]
        start, stop = starts[lengths.argmax()], stops[lengths.argmax()]
        outside = np.r_[:start, stop : rows.size]
        # Without other replicates to go by, they are taken to tie far more often than strangers do.
        prior = np.sqrt((_pairs(readings[outside]) + 1) / (outside.size * (outside.size - 1) / 2 + 1))
        tie_rate = (_pairs(rows[outside]) + prior) / (_pairs(labels[outside]) + 1)
        # A second round of the same samples ties at one offset throughout.
        tie_rate = max(tie_rate, repeats[outside].sum() / max(outside.size - offset, 1))
        if _pairs(labels) * tie_rate ** lengths.max() < MAX_EXPECTED:
            copy, original = (
                f"{row_numbers[start - shift]} to {row_numbers[stop - 1 - shift]}" for shift in (0, offset)
            )
            raise DataError(
                f"Rows {copy} repeat rows {original} exactly, like a block pasted twice. Delete the copy, "
                "or pass repeated_rows='keep' if they are readings of their own."
            )


def _combined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return pd.util.hash_array(first.astype(np.uint64)) * np.uint64(31) + second.astype(np.uint64)


def _pairs(codes: np.ndarray) -> float:
    """The number of pairs of equal elements."""
    counts = np.bincount(pd.factorize(codes)[0])
    return float(counts @ (counts - 1.0) / 2)


def _suspect_offsets(rows: np.ndarray) -> list[int]:
    """How far the longest repeated runs lie below their first appearance."""
    if rows.size < 2 * _WINDOW:
        return []
    windows = rows
    for _ in range(_WINDOW - 1):
        windows = _combined(windows[:-1], rows[rows.size - windows.size + 1 :])
    codes = pd.factorize(windows)[0]
    first_seen = np.flatnonzero(codes > np.maximum.accumulate(np.r_[-1, codes[:-1]]))
    offsets = np.arange(codes.size) - first_seen[codes]
    starts = np.flatnonzero(np.diff(offsets, prepend=-1))
    lengths = np.diff(starts, append=offsets.size) * (offsets[starts] > 0)
    longest = np.argsort(-lengths[lengths > 0], kind="stable")[:_N_SUSPECTS]
    return np.unique(offsets[starts[lengths > 0][longest]]).tolist()
