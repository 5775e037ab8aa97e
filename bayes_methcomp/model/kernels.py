"""Compiled loops over subjects and their nodes.

`table` has a row per node, as `weight_table` lays it out. `data` has a row per subject: its number
of readings, its number of reference readings, then its products of statistics. `windows` holds each
subject's first row and the row after its last. The error law comes as `ErrorLaw.for_kernels` gives
it: `df` is zero unless it is Student's, standardised, and `mixture` is None if it has a closed form, in
which case Numba compiles none of the code for it.
"""

import numpy as np
from numba import njit

from bayes_methcomp.arrays import Floats, Ints
from bayes_methcomp.model.cache import cached

# The width of the default model's table.
PLAIN_COLUMNS = 10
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
    df: float,
    mixture: Floats | None,
    subject: int,
    logs: Floats,
    penalties: Floats,
    columns: int,
) -> tuple[int, float]:
    """Fill `logs` for one subject's nodes; return their number and the largest."""
    first = np.uint64(windows[subject, 0])
    size = windows[subject, 1] - windows[subject, 0]
    peak = -np.inf
    if mixture is not None:
        of_scales = np.empty(mixture.shape[1])
    for node in range(size):
        row = first + np.uint64(node)
        penalty = 0.0
        for column in range(2, columns):
            penalty += table[row, np.uint64(column)] * data[subject, np.uint64(column)]
        if mixture is not None:
            penalties[node] = penalty
            penalty = -2 * _mixed(mixture, data[subject, 0], penalty, of_scales)[0]
        elif df > 0:
            penalties[node], penalty = 1 + penalty / (df - 2), 0.0
        logs[node] = table[row, 0] + table[row, 1] * data[subject, 1] - penalty / 2
    if df > 0:
        # In a loop of its own, this vectorises.
        for node in range(size):
            logs[node] -= (df + data[subject, 0]) / 2 * _log(penalties[node])
    for node in range(size):
        peak = max(peak, logs[node])
    return size, peak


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
        masses[k] = mixture[0, k] + count * mixture[1, k] - penalty * mixture[2, k]
        peak = max(peak, masses[k])
    total = _exponentiate(masses, masses.size, peak, masses)
    return peak + np.log(total), total


@_inlined
def _scratch(windows: Ints) -> tuple[Floats, Floats, Floats]:
    size = 1
    for subject in range(windows.shape[0]):
        size = max(size, windows[subject, 1] - windows[subject, 0])
    return np.empty(size), np.empty(size), np.empty(size)


@cached
@_compiled
def total_and_gradient(
    table: Floats, data: Floats, windows: Ints, df: float, mixture: Floats | None
) -> tuple[float, Floats, float, Floats]:
    """Return the log-likelihood of all subjects, and its gradient in the table, `df` and the mixture."""
    # With its sizes known, the default model's loops are unrolled.
    if table.shape[1] == PLAIN_COLUMNS:
        return _total_and_gradient(table, data, windows, df, mixture, PLAIN_COLUMNS)
    return _total_and_gradient(table, data, windows, df, mixture, table.shape[1])


@_inlined
def _total_and_gradient(
    table: Floats, data: Floats, windows: Ints, df: float, mixture: Floats | None, columns: int
) -> tuple[float, Floats, float, Floats]:
    logs, penalties, masses = _scratch(windows)
    gradient = np.zeros(table.shape)
    mixture_gradient = np.zeros((3, 0) if mixture is None else mixture.shape)
    of_scales = np.empty(mixture_gradient.shape[1])
    log_likelihood = df_gradient = 0.0
    for subject in range(data.shape[0]):
        size, peak = _log_integrand(table, data, windows, df, mixture, subject, logs, penalties, columns)
        total = _exponentiate(logs, size, peak, masses)
        log_likelihood += peak + np.log(total)
        first = np.uint64(windows[subject, 0])
        if df > 0:
            exponent = (df + data[subject, 0]) / (df - 2)
            for node in range(size):
                # The logs have served, and make room for the t law's factor on each node's pull.
                logs[node] = exponent / penalties[node]
                df_gradient += masses[node] / total * (exponent - logs[node] - _log(penalties[node])) / 2
        for node in range(size):
            row, share = first + np.uint64(node), masses[node] / total
            gradient[row, 0] += share
            gradient[row, 1] += share * data[subject, 1]
            # The derivative in the penalty, which is linear in the table's other columns.
            pull = -share / 2
            if mixture is not None:
                pull, mass = 0.0, _mixed(mixture, data[subject, 0], penalties[node], of_scales)[1]
                for k in range(of_scales.size):
                    joint_share = share * of_scales[k] / mass
                    mixture_gradient[0, k] += joint_share
                    mixture_gradient[1, k] += joint_share * data[subject, 0]
                    mixture_gradient[2, k] -= joint_share * penalties[node]
                    pull -= joint_share * mixture[2, k]
            elif df > 0:
                pull *= logs[node]
            for column in range(2, columns):
                gradient[row, np.uint64(column)] += pull * data[subject, np.uint64(column)]
    return log_likelihood, gradient, df_gradient, mixture_gradient


@cached
@_compiled
def by_subject(
    tables: Floats,
    data: Floats,
    windows: Ints,
    dfs: Floats,
    mixtures: Floats | None,
    uniforms: Floats,
    normals: Floats,
) -> Floats:
    """For each table and subject: the log-likelihood, and a draw of the position in its window."""
    logs, penalties, masses = _scratch(windows)
    results = np.empty((2, tables.shape[0], data.shape[0]))
    for draw in range(tables.shape[0]):
        table, mixture = tables[draw], None if mixtures is None else mixtures[draw]
        for subject in range(data.shape[0]):
            size, peak = _log_integrand(
                table, data, windows, dfs[draw], mixture, subject, logs, penalties, table.shape[1]
            )
            total = _exponentiate(logs, size, peak, masses)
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
    tables: Floats, data: Floats, windows: Ints, dfs: Floats, mixtures: Floats | None, depth: float
) -> Floats:
    """For each subject, over all tables: the first and last node that matter, and the sharpest bend."""
    logs, penalties, masses = _scratch(windows)
    results = np.zeros((3, data.shape[0]))
    results[0] = np.inf
    for draw in range(tables.shape[0]):
        table, mixture = tables[draw], None if mixtures is None else mixtures[draw]
        for subject in range(data.shape[0]):
            size, peak = _log_integrand(
                table, data, windows, dfs[draw], mixture, subject, logs, penalties, table.shape[1]
            )
            total = _exponentiate(logs, size, peak, masses)
            bend = 0.0
            for node in range(size):
                if logs[node] > peak - depth:
                    results[0, subject] = min(results[0, subject], node)
                    results[1, subject] = max(results[1, subject], node)
                    if 0 < node < size - 1:
                        bend += masses[node] / total * abs(logs[node - 1] - 2 * logs[node] + logs[node + 1])
            results[2, subject] = max(results[2, subject], bend)
    return results
