"""One SD curve through subjects' variance estimates, and draws of it."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from bayes_methcomp.arrays import Floats
from bayes_methcomp.intervals.wald import matrix_root, solve_scaled
from bayes_methcomp.model.model import SD_LINKS, Model

MIN_SUBJECTS_FOR_SHAPE = 6
N_BINS = 30
# The levels and the line behind a scatter are estimates too. Set by simulation, on seeds the manual does
# not use.
GAP_ALLOWANCE = 1.15
REPLICATE_ALLOWANCE = 1.07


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


class Smoother:
    """An SD curve through a scatter, by gamma quasi-likelihood."""

    def __init__(self, model: Model, component: str, scatter: Scatter, levels: Floats, floor: float) -> None:
        self.model, self.component, self.link = model, component, SD_LINKS[model.sd]
        self.flat = scatter.df.size < MIN_SUBJECTS_FOR_SHAPE
        pooled = np.sqrt(np.average(scatter.variance, weights=scatter.df))
        self.scatter, self.levels = scatter, levels[scatter.subject]
        terms = self.terms(self.levels)
        self.floor = max(floor, 1e-4 * pooled)
        sd = np.full(scatter.df.size, max(pooled, self.floor))
        for _ in range(60):
            excess = (scatter.variance / sd**2 - 1) / 2
            gain = self.link * sd**self.link if self.link else np.ones_like(sd)
            weighted = terms.T * (2 * scatter.df / gain**2)
            self.coefficients = solve_scaled(weighted @ terms, weighted @ (self.to_link(sd) + gain * excess))
            # Short steps keep a line that dips below zero from taking all the weight.
            previous, sd = sd, np.clip(self.from_link(terms @ self.coefficients), sd / 1.5, sd * 3)
            if np.max(np.abs(sd / previous - 1)) < 1e-4:
                break
            sd = sd**0.8 * previous**0.2
        self.deviance = float(np.sum(scatter.df * (scatter.variance / sd**2 + 2 * np.log(sd))))
        # Heavier tails than normal widen the intervals; lighter ones by chance do not narrow them.
        self.dispersion = max(1.0, np.sum(2 * scatter.df * excess**2) / max(sd.size - terms.shape[1], 1))
        self.covariance = self.dispersion * solve_scaled(weighted @ terms, np.eye(terms.shape[1]))

    def terms(self, x: Floats, *, all_terms: bool = False) -> Floats:
        """The curve's regressors."""
        slopes = self.model.sd_terms(self.component, x).values() if all_terms or not self.flat else []
        return np.column_stack([np.ones_like(x), *slopes])

    def to_link(self, sd: Floats) -> Floats:
        """Move SDs to the scale on which the curve is linear."""
        return sd**self.link if self.link else np.log(sd)

    def from_link(self, linear: Floats) -> Floats:
        """Return from that scale."""
        return np.maximum(
            np.maximum(linear, 0) ** (1 / self.link) if self.link else np.exp(linear), self.floor
        )

    def __call__(self, x: Floats) -> Floats:
        """The fitted SD."""
        return self.from_link(self.terms(x) @ self.coefficients)

    def through(self, anchors: Floats, sds: Floats) -> Floats:
        """Coefficients of the curves that have these SDs at the anchors, a row each."""
        return np.linalg.solve(self.terms(anchors, all_terms=True), self.to_link(sds).T).T

    def interpolate(self, anchors: Floats, sds: Floats, x: Floats) -> Floats:
        """Those curves' SDs at other levels."""
        return self.from_link(self.through(anchors, sds) @ self.terms(x, all_terms=True).T)

    def draw(
        self, anchors: Floats, normals: Floats, rng: np.random.Generator, partner: Floats, covariance: float
    ) -> Floats:
        """Draws of the SD at the anchors, from rows of standard normals. Row 0 is the estimate.

        Wald intervals for an SD are too short in small studies, so each anchor's distribution is
        that of the quasi-likelihood, flat in the log SDs, found by importance sampling. The log
        SDs get the given covariance with `partner`, a standard normal of another estimate.
        """
        sd = self(anchors)
        jacobian = self.terms(anchors) / (self.link * sd[:, None] ** self.link if self.link else 1)
        root = matrix_root(jacobian @ self.covariance @ jacobian.T)
        log_sd = np.linalg.norm(root, axis=1)
        # A curve at its floor has no usable standard error, and the proposals then need a limit.
        limited = root * np.minimum(1, 1 / log_sd)[:, None]
        if self.flat:
            limited = np.minimum(log_sd, 1)[:, None]
        proposed = 1.3 * rng.standard_t(4, (len(normals), limited.shape[1]))
        proposals = sd * np.exp(np.clip(proposed @ limited.T, -4, 4))
        log_weight = 2.5 * np.log1p((proposed / 1.3) ** 2 / 4).sum(axis=1) + self._log_likelihood(
            anchors, proposals
        )
        weight = np.exp(log_weight - log_weight.max())
        loading = np.linalg.pinv(root) @ np.full(anchors.size, covariance)
        if (length := np.linalg.norm(loading)) > 0:
            direction, correlation = loading / length, min(length, 0.9)
            along = normals @ direction
            normals = normals + np.outer(
                correlation * partner + (np.sqrt(1 - correlation**2) - 1) * along, direction
            )
        ranks = ndtr(normals @ root.T / log_sd)
        draws = np.empty(normals.shape)
        for k, column in enumerate(proposals.T):
            order = np.argsort(column)
            below = np.cumsum(weight[order]) - weight[order] / 2
            draws[:, k] = np.interp(ranks[:, k], below / weight.sum(), column[order])
        draws[0] = sd
        return draws

    def _log_likelihood(self, anchors: Floats, sds: Floats) -> Floats:
        """Pooling neighbours, relative to the fitted curve, keeps the cost the same for any study."""
        scatter, levels, is_gap = self.scatter, self.levels, self.component in ("new", "subject_effect")
        dispersion = self.dispersion * (GAP_ALLOWANCE if is_gap else REPLICATE_ALLOWANCE)
        cuts = np.quantile(levels, np.arange(1, N_BINS) / N_BINS, method="inverted_cdf") + 1e-9 * np.ptp(
            levels
        )
        group = np.unique(np.searchsorted(cuts, levels), return_inverse=True)[1]
        fitted = self(levels)
        df = np.bincount(group, scatter.df)
        squares = np.bincount(group, scatter.df * scatter.variance / fitted**2)
        centres = np.bincount(group, scatter.df * levels) / df
        ratio = self.interpolate(anchors, sds, centres) / self(centres)
        log_likelihood = -(np.log(ratio) @ df + (1 / (ratio * ratio)) @ squares / 2) / dispersion
        # Pooling moves the maximum a little, which would matter in a very large study.
        shifts = self.through(anchors, sds) - self.through(anchors, self(anchors)[None])
        gain = self.link * self(centres) ** self.link if self.link else 1
        score = ((squares - df) / gain) @ self.terms(centres, all_terms=True) / dispersion
        return log_likelihood - shifts @ score if levels.size > 1000 else log_likelihood
