"""Compiled loops over subjects and their nodes.

`table` has a row per node, in the two blocks that `weight_table` lays out; the second starts at the column
`split`. `data` has a row per subject, with each block's number of readings and then its products of
statistics. `windows` holds each subject's first row and the row after its last.

The error law comes as `ErrorLaw.for_kernels` gives it. `df` has each block's degrees of freedom, which are
zero unless the law is Student's, standardised. `mixture` is None if it has a closed form, in which case
Numba compiles none of the code for it.
"""

from typing import Any

import numpy as np
from numba import njit

from bayes_methcomp.arrays import Floats, Ints
from bayes_methcomp.model.cache import cached

# The width of each block in the default model's table.
PLAIN_WIDTH = 5
_ROOT_HALF_BITS = int(np.sqrt(0.5).view(np.int64))
# Reordering sums is safe here; assuming away infinities and NaNs is not.
_FAST = {"reassoc", "contract", "arcp", "nsz"}
_compiled = njit(nogil=True, no_cfunc_wrapper=True, fastmath=_FAST, error_model="numpy")
# LLVM inlines these; Numba's own inlining would take seconds longer to compile.
_inlined = njit(
    forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, fastmath=_FAST, error_model="numpy"
)


@_inlined
def _log(x: float) -> float:
    """The logarithm of a positive number, within 1e-12. Unlike libm's, it vectorises."""
    # Subtracting the bits of sqrt(1/2) leaves the exponent that brings x within a factor of sqrt(2) of one.
    bits = np.float64(x).view(np.int64)
    exponent = (bits - _ROOT_HALF_BITS) >> 52
    near_one = np.int64(bits - (exponent << 52)).view(np.float64)
    # The series of 2 artanh(s).
    s = (near_one - 1) / (near_one + 1)
    q = s * s
    series = 1 + q * (1 / 3 + q * (1 / 5 + q * (1 / 7 + q * (1 / 9 + q * (1 / 11 + q / 13)))))
    return np.int32(exponent) * np.log(2) + 2 * s * series


@_inlined
def _log_integrand(
    table: Floats,
    data: Floats,
    windows: Ints,
    split: int,
    df: Floats,
    mixture: Floats | None,
    subject: int,
    work: Floats,
    width: int,
) -> tuple[Any, Any, float]:
    """Fill `work` for one subject; return the numbers of nodes and of groups, and the largest log integrand.

    Its rows are the log integrands, the penalties and the penalties' logarithms. Each has a stretch of nodes
    for each group, and then one for the first block.
    """
    first = np.uint64(windows[subject, 0])
    size = np.uint64(windows[subject, 1] - windows[subject, 0])
    groups = np.uint64((table.shape[1] - split) // width)
    end, peak = groups * size, -np.inf
    if mixture is not None:
        of_scales = np.empty(mixture.shape[0])
    for node in range(size):
        row, penalty = first + node, 0.0
        for column in range(1, split):
            penalty += table[row, np.uint64(column)] * data[subject, np.uint64(column)]
        work[0, end + node] = table[row, 0] * data[subject, 0]
        work[1, end + node] = 1 + penalty / (df[0] - 2)
    for group in range(groups):
        start = split + np.int64(group) * width
        for node in range(size):
            row, penalty = first + node, 0.0
            place: Any = group * size + node
            for column in range(1, width):
                penalty += table[row, np.uint64(start + column)] * data[subject, np.uint64(split + column)]
            if mixture is not None:
                work[1, place] = penalty
                penalty = -2 * _mixed(mixture, data[subject, split], penalty, of_scales)[0]
            elif df[1] > 0:
                work[1, place], penalty = 1 + penalty / (df[1] - 2), 0.0
            work[0, place] = table[row, np.uint64(start)] - penalty / 2
    if df[1] > 0:
        # In a loop of its own, this vectorises.
        for place in range(end + size * np.uint64(split > 1)):
            work[2, place] = _log(work[1, place])
    of_first, of_second = (df[0] + data[subject, 0]) / 2 * (split > 1), (df[1] + data[subject, split]) / 2
    for group in range(groups):
        for node in range(size):
            place = group * size + node
            work[0, place] += (
                work[0, end + node] - of_first * work[2, end + node] - of_second * work[2, place]
            )
    for place in range(end):
        peak = max(peak, work[0, place])
    return np.int64(size), np.int64(groups), peak


@_inlined
def _exponentiate(logs: Floats, size: int, peak: float, masses: Floats) -> float:
    total = 0.0
    for node in range(size):
        # exp(x) as a Taylor series of x / 64, squared six times: within 1e-11, and unlike libm's it
        # vectorises.
        x = max(logs[node] - peak, -40.0) / 64
        mass = 1 + x * (
            1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720 + x / 5040)))))
        )
        for _ in range(6):
            mass *= mass
        masses[node] = mass
        total += masses[node]
    return total


@_inlined
def _mixed(mixture: Floats, count: float, penalty: float, masses: Floats) -> tuple[float, float]:
    """Fill `masses` for a mixture's scales; return the log density over all of them, and the masses' sum."""
    peak = -np.inf
    for k in range(masses.size):
        masses[k] = mixture[k, 0] + count * mixture[k, 1] - penalty * mixture[k, 2]
        peak = max(peak, masses[k])
    total = _exponentiate(masses, masses.size, peak, masses)
    return peak + np.log(total), total


@_inlined
def _scratch(table_width: int, data: Floats, windows: Ints, split: int) -> tuple[Floats, Floats]:
    size = 1
    for subject in range(windows.shape[0]):
        size = max(size, windows[subject, 1] - windows[subject, 0])
    size *= 1 + (table_width - split) // (data.shape[1] - split)
    return np.zeros((3, size)), np.empty(size)


@_inlined
def _by_node(work: Floats, size: int, groups: int, peak: float, masses: Floats) -> float:
    """Fill `masses` with the sum over each node's groups, and return their sum."""
    total = _exponentiate(work[0], size * groups, peak, masses)
    for group in range(1, groups):
        for node in range(size):
            masses[node] += masses[group * size + node]
    return total


@cached
@_compiled
def total_and_gradient(
    table: Floats, data: Floats, windows: Ints, split: int, df: Floats, mixture: Floats | None
) -> tuple[float, Floats, Floats, Floats]:
    """Return the log-likelihood of all subjects, and its gradient in the table, `df` and the mixture."""
    # With its sizes known, the default model's loops are unrolled.
    if split == PLAIN_WIDTH and data.shape[1] == 2 * PLAIN_WIDTH:
        return _total_and_gradient(table, data, windows, PLAIN_WIDTH, df, mixture, PLAIN_WIDTH)
    return _total_and_gradient(table, data, windows, split, df, mixture, data.shape[1] - split)


@_inlined
def _total_and_gradient(
    table: Floats, data: Floats, windows: Ints, split: int, df: Floats, mixture: Floats | None, width: int
) -> tuple[float, Floats, Floats, Floats]:
    work, masses = _scratch(table.shape[1], data, windows, split)
    logs, gradient, df_gradient = work[0], np.zeros(table.shape), np.zeros(2)
    mixture_gradient = np.zeros((0, 3) if mixture is None else mixture.shape)
    of_scales = np.empty(mixture_gradient.shape[0])
    log_likelihood = 0.0
    for subject in range(data.shape[0]):
        size, groups, peak = _log_integrand(table, data, windows, split, df, mixture, subject, work, width)
        total = _exponentiate(logs, size * groups, peak, masses)
        log_likelihood += peak + np.log(total)
        first, end = np.uint64(windows[subject, 0]), np.uint64(size * groups)
        # The logs have served, and make room for each node's pull: the derivative in its penalty, which is
        # linear in the table's weights. The first block's share at a node is that of all groups.
        for node in range(size):
            masses[end + np.uint64(node)] = 0.0
        for group in range(groups):
            for node in range(size):
                place: Any = np.uint64(group * size + node)
                masses[place] /= total
                masses[end + np.uint64(node)] += masses[place]
                logs[place] = -masses[place] / 2
        if split > 1:
            df_gradient[0] += _student_pulls(
                df[0], data[subject, 0], work, masses, end, end + np.uint64(size)
            )
        if mixture is not None:
            for place in range(end):
                logs[place], mass = 0.0, _mixed(mixture, data[subject, split], work[1, place], of_scales)[1]
                for k in range(of_scales.size):
                    joint_share = masses[place] * of_scales[k] / mass
                    mixture_gradient[k, 0] += joint_share
                    mixture_gradient[k, 1] += joint_share * data[subject, split]
                    mixture_gradient[k, 2] -= joint_share * work[1, place]
                    logs[place] -= joint_share * mixture[k, 2]
        elif df[1] > 0:
            df_gradient[1] += _student_pulls(df[1], data[subject, split], work, masses, np.uint64(0), end)
        for node in range(size):
            row, place = first + np.uint64(node), end + np.uint64(node)
            gradient[row, 0] += masses[place] * data[subject, 0]
            pull = logs[place]
            for column in range(1, split):
                gradient[row, np.uint64(column)] += pull * data[subject, np.uint64(column)]
        for group in range(groups):
            start = split + group * width
            for node in range(size):
                row, place = first + np.uint64(node), np.uint64(group * size + node)
                gradient[row, np.uint64(start)] += masses[place]
                pull = logs[place]
                for column in range(1, width):
                    gradient[row, np.uint64(start + column)] += (
                        pull * data[subject, np.uint64(split + column)]
                    )
    return log_likelihood, gradient, df_gradient, mixture_gradient


@_inlined
def _student_pulls(df: float, count: float, work: Floats, shares: Floats, start: Any, end: Any) -> float:
    """Put the pulls of a stretch of nodes in the first row of `work`, and return the derivative in `df`."""
    exponent, derivative = (df + count) / (df - 2), 0.0
    for place in range(start, end):
        factor = exponent / work[1, place]
        derivative += shares[place] * (exponent - factor - work[2, place]) / 2
        work[0, place] = -shares[place] * factor / 2
    return derivative


@cached
@_compiled
def by_subject(
    tables: Floats,
    data: Floats,
    windows: Ints,
    split: int,
    dfs: Floats,
    mixtures: Floats | None,
    uniforms: Floats,
    normals: Floats,
) -> Floats:
    """For each table and subject: the log-likelihood, and a draw of the position in its window."""
    work, masses = _scratch(tables.shape[2], data, windows, split)
    results = np.empty((2, tables.shape[0], data.shape[0]))
    for draw in range(tables.shape[0]):
        table, df, mixture = tables[draw], dfs[draw], None if mixtures is None else mixtures[draw]
        for subject in range(data.shape[0]):
            size, groups, peak = _log_integrand(
                table, data, windows, split, df, mixture, subject, work, data.shape[1] - split
            )
            total = _by_node(work, size, groups, peak, masses)
            results[0, draw, subject] = peak + np.log(total)
            mean = square = below = 0.0
            chosen = 0
            for node in range(size):
                mean += node * masses[node] / total
                square += node * node * masses[node] / total
                below += masses[node] / total
                chosen += below < uniforms[draw, subject]
            # Blur the chosen node by half a step, then shrink back so that mean and variance stay exact.
            variance = max(square - mean**2, 0.0)
            blurred = chosen + normals[draw, subject] / 2
            results[1, draw, subject] = mean + (blurred - mean) * np.sqrt(variance / (variance + 0.25))
    return results


@cached
@_compiled
def extents(
    tables: Floats,
    data: Floats,
    windows: Ints,
    split: int,
    dfs: Floats,
    mixtures: Floats | None,
    depth: float,
) -> Floats:
    """For each subject, over all tables: the first and last node that matter, and the sharpest bend."""
    work, masses = _scratch(tables.shape[2], data, windows, split)
    results = np.zeros((3, data.shape[0]))
    results[0] = np.inf
    for draw in range(tables.shape[0]):
        table, df, mixture = tables[draw], dfs[draw], None if mixtures is None else mixtures[draw]
        for subject in range(data.shape[0]):
            size, groups, peak = _log_integrand(
                table, data, windows, split, df, mixture, subject, work, data.shape[1] - split
            )
            total, bend = _exponentiate(work[0], size * groups, peak, masses), 0.0
            for place in range(size * groups):
                if work[0, place] > peak - depth:
                    node = place % size
                    results[0, subject] = min(results[0, subject], node)
                    results[1, subject] = max(results[1, subject], node)
                    if 0 < node < size - 1:
                        second_difference = work[0, place - 1] - 2 * work[0, place] + work[0, place + 1]
                        bend += masses[place] / total * abs(second_difference)
            results[2, subject] = max(results[2, subject], bend)
    return results
