"""A flexible SD curve through variance estimates, by gamma quasi-likelihood on a grid.

The curve's scale has a closed form. Its ratio and shape, under their priors, are summed over a grid that
follows them. Under heavy tails they are fitted with Student's weights, so that a few subjects do not bend
the curve; the scale still counts every subject in full.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr

from bayes_methcomp.arrays import Floats
from bayes_methcomp.model.parts.base import Span
from bayes_methcomp.model.parts.flexible_sd import FlexibleSd, log_rise
from bayes_methcomp.model.parts.sd_priors import ACCELERATING, ratio_log_sd, shape_prior

# Neighbours are pooled into this many cells, so that the cost is the same for any study.
N_CELLS = 48
# The grid's nodes, in SDs. They are off centre, since a shape of exactly zero would divide by zero.
NODES = np.linspace(-3.9, 3.9, 13) + 1e-3
# These steer only the search, and were set by judgement. A pass narrows the grid to no less than this
# share, and is the last if it moved the grid by less than this many SDs.
NARROWING = 0.3
SETTLED = 0.4
MAX_PASSES = 15
# Keeps the draws from being tied wholly to those of another estimate. Set by judgement.
MAX_CORRELATION = 0.9
# Under heavy tails most samples lack the rare errors that make up much of the variance, so the draws are
# stretched upward, after Hall (1992). Set by simulating other designs than the manual's.
UNSEEN_TAIL = 2.5
# That at most multiplies an SD by this. Set by judgement: with a few subjects it would run to thirtyfold.
MAX_STRETCH = 1.5
# Student's weights have at least this many degrees of freedom. Set by judgement, as real studies have.
LEAST_DF = 3
# An SD keeps this share of its padded value. Set by judgement.
LEAST_SHARE = 0.1
# An accelerating curve is tried if the log ratio is this share of the range's, and taken if it gains this
# much log-likelihood. Set by judgement: the gain is AIC's price for two constants.
STEEP, CLEAR_GAIN = 0.75, 2.0


@dataclass(frozen=True)
class Scatter:
    """Variance estimates by subject, each a multiple of chi-square on `df` degrees of freedom."""

    subject: np.ndarray
    variance: Floats
    df: Floats

    @classmethod
    def of(cls, squares: Floats, df: Floats) -> "Scatter":
        """Keep the subjects that have any degrees of freedom."""
        subject = np.flatnonzero(df > 0)
        return cls(subject, squares[subject] / df[subject], df[subject].astype(float))

    @classmethod
    def of_residuals(cls, residuals: Floats) -> "Scatter":
        """Each on one degree of freedom."""
        return cls.of(residuals**2, np.ones(residuals.size))


class Profile:
    """The curve through a scatter whose subjects have these levels.

    `dispersion` is the scatter's variance over what normal errors would give, and at least one.
    `padding` is added to each variance and taken from the curve, so that ties cannot pull it to zero.
    """

    def __init__(
        self, span: Span, scatter: Scatter, levels: Floats, padding: float = 0.0, accelerating: bool = False
    ) -> None:
        self.span, self._form, self.accelerating = span, FlexibleSd(span), accelerating
        self._top = self._form.axis["place@top"]
        log_level, df = self._form.place(levels[scatter.subject]), scatter.df
        cell = np.round((log_level - log_level.min()) / (np.ptp(log_level) or 1) * (N_CELLS - 1), 6).astype(
            int
        )
        self._padding, self._unit = padding, np.average(scatter.variance + padding, weights=df) or 1e-300
        # Variances of zero throughout one end would leave the likelihood without a maximum.
        self._variance, self._own_df = (scatter.variance + padding) / self._unit + 1e-24, df
        self._cell = (np.cumsum(np.bincount(cell) > 0) - 1)[cell]
        self._df, self._squares = self._sum(1.0), self._sum(self._variance)
        self._places, self._fourths = self._sum(log_level) / self._df, self._sum(self._variance**2)
        # The squares after weighting, and the dispersion that is left in them.
        self._weighted, self._weighted_dispersion = self._squares, 1.0
        self._search(1.0)

    @classmethod
    def of(cls, span: Span, scatter: Scatter, levels: Floats, padding: float = 0.0) -> "Profile":
        """The curve under the usual prior of its shape, unless an accelerating one fits clearly better."""
        usual = cls(span, scatter, levels, padding)
        if usual._point[0] < STEEP * usual._top:
            return usual
        other = cls(span, scatter, levels, padding, accelerating=True)
        return other if other._merit - usual._merit > CLEAR_GAIN * other.dispersion else usual

    def _sum(self, values: Floats | float) -> Floats:
        return np.bincount(self._cell, self._own_df * values)

    def _search(self, allowance: float) -> None:
        """Move the grid onto the posterior. Each of its rows has one shape, and its own range of ratios."""
        log_variance = np.log(self._weighted / self._df + 1e-3 * np.quantile(self._weighted / self._df, 0.2))
        centred = self._places - np.average(self._places, weights=self._df)
        tilt = (self._df * centred) @ log_variance / 2 / (self._df @ centred**2 + 1e-2 * self._top**2)
        prior = ACCELERATING if self.accelerating else shape_prior(self._top, float(tilt * self._top))
        ratio_sd = ratio_log_sd(self.span)
        shape, shape_sd = prior.mean, prior.sd
        ratio, spread = np.full(NODES.size, tilt * self._top), np.full(NODES.size, ratio_sd / 2)
        for _ in range(MAX_PASSES):
            self._shapes, self._ratios = shape + shape_sd * NODES, ratio[:, None] + spread[:, None] * NODES
            rise = log_rise(
                self._ratios[..., None], self._shapes[:, None, None], self._places, self._form.axis
            )
            squares = np.exp(-2 * rise) @ np.column_stack([self._squares, self._weighted])
            self._log_squares = np.log(squares[..., 0])
            log_mass = -(rise @ self._df + self._df.sum() / 2 * np.log(squares[..., 1]))
            log_mass /= allowance * self._weighted_dispersion
            log_mass += prior.log_kernel(self._shapes)[:, None] - (self._ratios / ratio_sd) ** 2 / 2
            peaks = log_mass.max(axis=1)
            within = np.exp(log_mass - peaks[:, None])
            self._shape_mass = within.sum(axis=1) * spread * np.exp(peaks - peaks.max())
            self._shape_mass /= self._shape_mass.sum()
            self._ratio_mass = within / within.sum(axis=1, keepdims=True)

            (shift, factor), (shifts, factors) = _zoom(self._shape_mass), _zoom(self._ratio_mass)
            shape, shape_sd = float(shape + shift * shape_sd), float(shape_sd * factor)
            ratio, spread = ratio + shifts * spread, spread * factors
            reweighted = self._estimate(np.interp(shape, self._shapes, ratio), shape)
            moves: list[Any] = [
                reweighted,
                shift,
                np.log(factor),
                *(self._shape_mass @ np.abs([shifts, np.log(factors)]).T),
            ]
            if np.abs(moves).max() < SETTLED:
                break
            ratio, spread = (
                np.interp(shape + shape_sd * NODES, self._shapes, each) for each in (ratio, spread)
            )

    def _estimate(self, log_ratio: float, shape: float) -> float:
        """Take this curve, and weight the subjects anew. Returns how far that may move it, in SDs."""
        relative = np.exp(-2 * log_rise(log_ratio, shape, self._places, self._form.axis))
        variance = relative @ self._squares / self._df.sum()
        self._point = log_ratio, shape, np.sqrt(self._unit * variance)
        self._merit = self._df @ np.log(relative / variance) / 2
        pearson = (relative / variance) ** 2 @ self._fourths - self._df.sum()
        self.dispersion = max(1.0, pearson / 2 / max(self._cell.size - 2, 1))
        inverse_df = (1 - 1 / self.dispersion) / LEAST_DF
        earlier = relative * self._weighted
        ratio = self._variance * relative[self._cell] * self._df.sum() / earlier.sum()
        weight = (1 + inverse_df * self._own_df) / (1 + inverse_df * self._own_df * ratio)
        self._weighted = self._sum(weight * self._variance)
        # Student's information about a scale is the normal's over this (Lange, Little and Taylor 1989).
        self._weighted_dispersion = 1 + inverse_df * (2 + self._own_df.mean())
        later, centred = relative * self._weighted, self._places - self._df @ self._places / self._df.sum()
        pull = centred @ (later / later.sum() - earlier / earlier.sum()) * self._df.sum()
        return float(pull / NARROWING / np.sqrt(2 * self._df @ centred**2 + 1e-12))

    @property
    def shape(self) -> float:
        """The fitted shape."""
        return self._point[1]

    def __call__(self, x: Floats) -> Floats:
        """The fitted SD."""
        log_ratio, shape, at_bottom = self._point
        return self._unpadded(
            at_bottom * np.exp(log_rise(log_ratio, shape, self._form.place(x), self._form.axis))
        )

    def _unpadded(self, sd: Floats) -> Floats:
        return np.sqrt(np.maximum(sd**2 - self._padding, (LEAST_SHARE * sd) ** 2))

    def draw(
        self,
        at: Floats,
        normals: Floats,
        rng: np.random.Generator,
        partner: Floats | float = 0.0,
        covariance: float = 0.0,
        allowance: float = 1.0,
    ) -> Floats:
        """Draws of the SD at these levels, from rows of two standard normals. Row 0 is the estimate.

        The log SDs get the given covariance with `partner`, a standard normal of another estimate, and
        `allowance` times their variance.
        """
        estimate = self(at)
        self._search(allowance)
        df = self._df.sum() / (allowance * self.dispersion)
        correlation = np.clip(covariance * np.sqrt(2 * df), -MAX_CORRELATION, MAX_CORRELATION)
        score = correlation * partner + np.sqrt(1 - correlation**2) * normals[:, 0]
        excess = (1 - 1 / self.dispersion) / np.sqrt(self.dispersion * self._df.sum())
        stretched = score + UNSEEN_TAIL * excess * np.maximum(score + 1, 0) ** 2
        row = np.searchsorted(np.cumsum(self._shape_mass)[:-1], rng.random(len(normals)))
        log_ratio, log_squares = np.empty((2, len(normals)))
        for k in np.unique(row):
            mass, chosen = self._ratio_mass[k], row == k
            log_ratio[chosen] = np.interp(
                ndtr(normals[chosen, 1]), np.cumsum(mass) - mass / 2, self._ratios[k]
            )
            log_squares[chosen] = np.interp(log_ratio[chosen], self._ratios[k], self._log_squares[k])
        # Wilson and Hilferty's chi-square over its degrees of freedom.
        plain, chance = (
            np.maximum(1 - 2 / (9 * df) - np.array([score, stretched]) * np.sqrt(2 / (9 * df)), 0.1) ** 3
        )
        chance = np.maximum(chance, plain / MAX_STRETCH**2)
        at_bottom = np.sqrt(self._unit * np.exp(log_squares) / self._df.sum() / chance)
        rise = log_rise(log_ratio[:, None], self._shapes[row, None], self._form.place(at), self._form.axis)
        draws = self._unpadded(at_bottom[:, None] * np.exp(rise))
        draws[0] = estimate
        return draws


def _zoom(mass: Floats) -> tuple[Floats, Floats]:
    """The mean and SD of these masses on the nodes. A grid whose mass is at its edge is not narrowed."""
    mean = mass @ NODES
    sd = np.sqrt(np.maximum(mass @ NODES**2 - mean**2, NARROWING**2))
    return mean, np.where(np.abs(mean) > NODES[-2], np.maximum(sd, 1), sd)
