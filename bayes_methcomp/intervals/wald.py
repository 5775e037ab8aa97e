"""Draws from the sampling distributions of classical estimators."""

from dataclasses import dataclass

import numpy as np
from scipy.special import fdtri, stdtrit

from bayes_methcomp.arrays import Floats, Ints, divide

# Enough for an interval's ends to within about 1% of its width.
N_DRAWS = 4000
# A normal variable's SD over its mean absolute value.
HALF_NORMAL = np.sqrt(np.pi / 2)
# Set by judgement: leaving out one cluster inflates its residuals at most tenfold.
MAX_LEVERAGE = 0.9


@dataclass(frozen=True)
class Wald:
    """Estimates whose errors follow a multivariate t distribution."""

    estimate: Floats
    covariance: Floats
    df: float

    def intervals(self, prob: float) -> Floats:
        """Return a row of estimate, lower and upper limit for each term."""
        reach = stdtrit(self.df, (1 + prob) / 2) * np.sqrt(np.diag(self.covariance))
        return self.estimate[:, None] + np.outer(reach, [0, -1, 1])

    def draw(self, size: int, rng: np.random.Generator) -> Floats:
        """Return a row per draw. They are evenly spread, so that their quantiles are nearly exact."""
        n_terms, index = self.estimate.size, np.arange(size)
        radius = np.sqrt(n_terms * fdtri(n_terms, self.df, (index + 0.5) / size))
        if n_terms <= 2:
            # Steps of the golden angle fill a disc evenly.
            angle = index * np.pi * (1 if n_terms == 1 else 3 - np.sqrt(5))
            direction = np.column_stack([np.cos(angle), np.sin(angle)])[:, :n_terms]
        else:
            direction = rng.standard_normal((size, n_terms))
            direction /= np.linalg.norm(direction, axis=1, keepdims=True)
        return self.estimate + rng.permutation(radius[:, None] * direction) @ matrix_root(self.covariance).T

    def with_draws(self, size: int, rng: np.random.Generator) -> Floats:
        """The estimate in row 0 and draws below it, so that one pass of arithmetic serves both."""
        return np.vstack([self.estimate, self.draw(size, rng)])


def matrix_root(covariance: Floats) -> Floats:
    """A square root of a covariance matrix that only rescales when the units do."""
    sd = np.sqrt(np.diag(covariance))
    values, vectors = np.linalg.eigh(divide(covariance, np.outer(sd, sd)))
    return sd[:, None] * (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T


def solve_scaled(gram: Floats, right: Floats) -> Floats:
    """Solve normal equations whose terms may differ in size by many orders."""
    scale = np.sqrt(np.abs(np.diag(gram)))
    scale[scale == 0] = 1
    return np.linalg.pinv(gram / np.outer(scale, scale), rcond=1e-13) / np.outer(scale, scale) @ right


def least_squares(terms: Floats, values: Floats) -> Wald:
    """Ordinary least squares, with its textbook covariance."""
    inverse = solve_scaled(terms.T @ terms, np.eye(terms.shape[1]))
    estimate = inverse @ (terms.T @ values)
    df = values.size - terms.shape[1]
    return Wald(estimate, inverse * np.sum((values - terms @ estimate) ** 2) / df, df)


def residual_squares(terms: Floats, values: Floats) -> float:
    """The sum of squares that least squares leaves."""
    return float(np.sum((values - terms @ least_squares(terms, values).estimate) ** 2))


def from_influence(estimate: Floats, influence: Floats) -> Wald:
    """The jackknife covariance, given how far the estimates move when each unit is left out.

    A few units with most of the influence make that covariance itself uncertain, and so lower the
    degrees of freedom (Satterthwaite's rule, with each squared influence on one degree of freedom).
    """
    n_units = len(influence)
    squares = divide(influence, np.abs(influence).max(axis=0)) ** 2
    df = 3 * divide(squares.sum(axis=0) ** 2, (squares**2).sum(axis=0), n_units).min()
    covariance = influence.T @ influence * (n_units - 1) / n_units
    return Wald(estimate, covariance, float(max(min(df, n_units - estimate.size), 1)))


def robust_least_squares(terms: Floats, values: Floats, cluster: Ints | None = None) -> Wald:
    """Ordinary least squares, with a covariance that allows for unequal variances and for clusters."""
    reach = solve_scaled(terms.T @ terms, terms.T).T
    estimate = reach.T @ values
    cluster = np.arange(values.size) if cluster is None else cluster
    leverage = np.minimum(np.bincount(cluster, np.sum(reach * terms, axis=1)), MAX_LEVERAGE)
    moves = [np.bincount(cluster, column * (values - terms @ estimate)) for column in reach.T]
    return from_influence(estimate, np.column_stack(moves) / (1 - leverage)[:, None])
