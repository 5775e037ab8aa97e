"""Integrating each subject's true value out, by the trapezoid rule on shared nodes.

Nodes are evenly spaced on a warped scale that follows the size of the errors. Each subject uses a
window of them, as wide and as fine as its integrand needs under any plausible parameters. For a
smooth integrand the rule's error falls faster than any power of the step.
"""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np
from scipy.special import logsumexp

from bayes_methcomp.arrays import Floats, as_columns, divide
from bayes_methcomp.model import kernels
from bayes_methcomp.model.likelihood import Product, statistics, weight_table
from bayes_methcomp.model.model import Model
from bayes_methcomp.model.parts.base import Values
from bayes_methcomp.model.parts.error_law import SCORE_REACH, weighted
from bayes_methcomp.model.shapes import Warp
from bayes_methcomp.study.study import Study

# Both leave an error of about 1e-4 in a subject's likelihood, at the worst of the draws.
STEP_IN_SDS = 1.35
DEPTH = 8.0
# Set by judgement: it bounds the cost of one subject, and a grid that it leaves too coarse is reported.
MAX_NODES = 600
_CHUNK_VALUES = 400_000
# These steer only the search for a grid, whose error is then measured. Set by judgement. A first
# window reaches so many SDs each way. A pass changes a step within these factors, so that a peak
# between two nodes is found rather than guessed, and is the last unless a step shrank below this share.
FIRST_REACH = 8
STEP_FACTORS = (0.2, 4)
SETTLED_SHARE = 0.8
MAX_PASSES = 12


class Subjects:
    """A study's sufficient statistics, grouped by pattern."""

    def __init__(self, model: Model, study: Study) -> None:
        self.model, self.study = model, study
        self.statistics, of_subjects, self.origins = statistics(model, study)
        distinct, self.pattern = np.unique(
            np.column_stack(list(of_subjects.values())), axis=0, return_inverse=True
        )
        self.patterns = dict(zip(of_subjects, distinct.T, strict=True))
        self.counts = np.array([method.count for method in study.methods.values()], dtype=float)
        self._data: Floats | None = None

    def data(self, products: list[list[Product]]) -> Floats:
        """The kernels' matrix of data, for the table whose blocks have these products."""
        if self._data is None:
            first, second = ([self.statistics[a] * self.statistics[b] for a, b in each] for each in products)
            count = self.counts[1] if first else self.counts.sum(axis=0)
            self._data = np.column_stack([self.counts[0], *first, count, *second])
        return self._data


class Grid:
    """Nodes for every subject, covering `lower` to `upper` in steps of at most `step` on the warped scale."""

    def __init__(self, subjects: Subjects, warp: Warp, lower: Floats, upper: Floats, step: Floats) -> None:
        self.subjects, self.warp = subjects, warp
        # A subject's n readings fix the logarithm of its scale to within 1 / sqrt(2 n).
        n_steps = 2 * SCORE_REACH * np.sqrt(1 + 2 * subjects.counts.sum(axis=0).max()) / STEP_IN_SDS
        self.scores = np.linspace(-SCORE_REACH, SCORE_REACH, min(int(n_steps) + 2, MAX_NODES))
        step = np.clip(step, (upper - lower) / MAX_NODES, (upper - lower) / 4)
        # Steps differ by powers of two, so that most subjects fall on one lattice.
        typical = np.quantile(step, 0.1)
        octave = np.floor(np.log2(step / typical) + 0.1).astype(np.int64)
        self.step = typical * 2.0**octave
        first = np.floor(lower / self.step).astype(np.int64)
        self.size = np.ceil(upper / self.step).astype(np.int64) - first + 1
        self.lower = first * self.step

        # Lay the windows of each lattice and pattern end to end, merging those that overlap.
        group = subjects.pattern * (np.ptp(octave) + 1) + octave - octave.min()
        start = first - first.min() + group * (np.ptp(first) + self.size.max() + 1)
        order = np.argsort(start, kind="stable")
        reach = np.maximum.accumulate((start + self.size)[order])
        added = reach - np.maximum(start[order], np.r_[0, reach[:-1]])
        rows_so_far = np.cumsum(added)
        first_row = np.empty_like(start)
        first_row[order] = rows_so_far - (reach - start[order])
        self.windows = np.column_stack([first_row, first_row + self.size])
        self._owner = np.repeat(order, added)

    @property
    def upper(self) -> Floats:
        """Each subject's last node."""
        return self.lower + (self.size - 1) * self.step

    @cached_property
    def basis(self) -> dict[str, Floats]:
        """What the table's formulas need, for each of its rows."""
        owner, subjects = self._owner, self.subjects
        node = np.arange(owner.size) - self.windows[owner, 0]
        x = self.warp.inverse(self.lower[owner] + node * self.step[owner])
        step = self.step[owner] * self.warp.stretch(x)
        patterns = {name: values[subjects.pattern[owner]] for name, values in subjects.patterns.items()}
        return (
            subjects.model.basis(x, patterns.get("new_time", 0.0))
            | patterns
            | subjects.origins
            | {"step": step, "log_step": np.log(step)}
        )

    def kernel_inputs(self, draws: Values) -> tuple[Floats, Floats, np.ndarray, int, Floats, Floats | None]:
        """The kernels' first six arguments, with a table for each draw."""
        model = self.subjects.model
        params = as_columns(draws)
        columns, products = weight_table(model, params, self.basis)
        n_draws = len(draws["trait_scale"])
        tables = np.empty((n_draws, self._owner.size, len(columns)))
        for index, column in enumerate(columns):
            tables[:, :, index] = column
        laws = model.errors.of_reference(params), params
        (reference_df, _), (df, rows) = (model.errors.for_kernels(law, weighted(self.scores)) for law in laws)
        dfs = np.zeros((n_draws, 2)) + np.column_stack([reference_df, df])
        mixtures = np.stack(np.broadcast_arrays(dfs[:, :1], *rows)[1:], axis=2) if rows else None
        return tables, self.subjects.data(products), self.windows, 1 + len(products[0]), dfs, mixtures

    def _chunks(self, draws: Values) -> Iterator[Values]:
        size = max(1, _CHUNK_VALUES // max(15 * self._owner.size, 2 * self.size.size))
        for start in range(0, len(draws["trait_scale"]), size):
            yield {name: values[start : start + size] for name, values in draws.items()}

    def integrate(self, draws: Values, seed: int = 0) -> tuple[Floats, Floats]:
        """Return each subject's log-likelihood and a draw of its true value, for each draw of parameters."""
        counts, inverse = np.unique(self.subjects.counts, axis=1, return_inverse=True)

        def one_chunk(index: int, chunk: Values) -> tuple[Floats, Floats]:
            rng = np.random.default_rng([seed, index])
            inputs = self.kernel_inputs(chunk)
            shape = (len(inputs[0]), self.size.size)
            log_likelihood, position = kernels.by_subject(
                *inputs, rng.random(shape), rng.standard_normal(shape)
            )
            log_likelihood += self.subjects.model.errors.log_constant(counts, as_columns(chunk))[..., inverse]
            return log_likelihood, self.warp.inverse(self.lower + position * self.step)

        chunks = list(self._chunks(draws))
        with ThreadPoolExecutor(2) as pool:
            parts = list(pool.map(one_chunk, range(len(chunks)), chunks))
        return np.concatenate([part[0] for part in parts]), np.concatenate([part[1] for part in parts])

    def plain_log_likelihood(self, draws: Values) -> Floats:
        """The study's log-likelihood by NumPy alone, to check compiled code against."""
        tables, data, windows, split, *_ = self.kernel_inputs(draws)
        law, params = (
            self.subjects.model.errors,
            {name: values[:, None, None, None] for name, values in draws.items()},
        )
        totals = np.zeros(len(tables))
        for size in np.unique(self.size):
            same = np.flatnonzero(self.size == size)
            for subject in np.array_split(same, 1 + same.size * size * tables.shape[2] // _CHUNK_VALUES):
                rows = tables[:, windows[subject, :1] + np.arange(size)]
                first, own = rows[..., None, :split], data[subject, None, None]
                second = rows[..., split:].reshape(*rows.shape[:3], -1, data.shape[1] - split)
                logs = first[..., 0] * own[..., 0] + second[..., 0]
                logs += law.log_constant(self.subjects.counts[:, subject, None, None], params)
                for block, values, each in (
                    (first, own[..., :split], law.of_reference(params)),
                    (second, own[..., split:], params),
                )[split == 1 :]:
                    penalty = np.einsum("...c,...c", block[..., 1:], values[..., 1:])
                    logs += law.log_kernel(penalty, values[..., 0], each, self.scores)
                totals += logsumexp(logs, axis=(2, 3)).sum(axis=1)
        return totals

    def rounding_error(self, draws: Values) -> float:
        """A bound on the log-likelihood's rounding error: its expanded squares can be huge, and cancel."""
        tables, data, windows, *_ = self.kernel_inputs(draws)
        terms = tables[:, windows.sum(axis=1) // 2, : data.shape[1]] * data
        return float(16 * np.finfo(float).eps * np.abs(terms).sum())

    def adapted(self, draws: Values, least_step: Floats | float = 0.0) -> Grid:
        """Return the smallest grid that serves all these draws of the parameters, if its steps may."""
        grid = self
        for _ in range(MAX_PASSES):
            parts = np.array(
                [kernels.extents(*grid.kernel_inputs(chunk), DEPTH) for chunk in grid._chunks(draws)]
            )
            first, last, bend = parts[:, 0].min(axis=0), parts[:, 1].max(axis=0), parts[:, 2].max(axis=0)
            first = np.minimum(first, last)
            cut_below, cut_above = first == 0, last == grid.size - 1
            width = (last - first + 2) * grid.step
            lower = grid.lower + (first - 0.5) * grid.step - cut_below * width / 2
            upper = grid.lower + (last + 0.5) * grid.step + cut_above * width / 2
            step = grid.step * np.clip(divide(STEP_IN_SDS, np.sqrt(bend), 1.0), *STEP_FACTORS)
            step = np.maximum(step, least_step)
            too_coarse = (step < SETTLED_SHARE * grid.step) & (grid.size < MAX_NODES / 2)
            grid = Grid(grid.subjects, grid.warp, lower, upper, step)
            if not (cut_below | cut_above | too_coarse).any():
                break
        return grid

    def enlarged(self, finer: float = 2.0, wider: float = 0.5) -> Grid:
        """Return a grid with smaller steps and each window extended by a share of its width."""
        margin = wider * (self.upper - self.lower) / 2
        grid = Grid(self.subjects, self.warp, self.lower - margin, self.upper + margin, self.step / finer)
        reach = (1 + wider) * self.scores[-1]
        grid.scores = np.linspace(-reach, reach, int(self.scores.size * finer * (1 + wider)))
        return grid

    def error(self, draws: Values) -> float:
        """Root mean square change, across draws, of the study's log-likelihood on a larger grid."""
        change = self.enlarged().integrate(draws)[0].sum(axis=1) - self.integrate(draws)[0].sum(axis=1)
        return float(change.std())


def first_grid(model: Model, study: Study, point: Values) -> Grid:
    """A generous grid about each subject's readings, given a rough value of each parameter."""
    span = model.span
    sd_low, sd_high = model.total_sd("reference", point, model.basis(np.array([span.low, span.high])))
    # The origin lies where a line through the SDs at both ends would reach zero.
    distance = span.width * min(sd_low, sd_high) / max(abs(sd_high - sd_low), 0.01 * sd_low)
    warp = Warp(
        float(span.low - distance if sd_high >= sd_low else span.high + distance), float(distance / 2)
    )
    if model.trait.needs_positive:
        warp = model.trait.warp
    level, sd = model.rough_true_values(study, point)
    middle, sd = warp(level), sd / warp.stretch(level)
    return Grid(Subjects(model, study), warp, middle - FIRST_REACH * sd, middle + FIRST_REACH * sd, sd / 2)
