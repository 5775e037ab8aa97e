"""An SD curve of a fixed form through subjects' variance estimates, and draws of it."""

import numpy as np
from scipy.special import ndtr

from bayes_methcomp.arrays import Floats
from bayes_methcomp.intervals.wald import matrix_root, solve_scaled
from bayes_methcomp.model.parts.sd import SdForm
from bayes_methcomp.robust.profile import MAX_CORRELATION, Scatter

# Set by judgement: fewer subjects get a constant SD.
MIN_SUBJECTS_FOR_SHAPE = 6
# Neighbours are pooled into this many groups, so that drawing costs the same for any study.
N_BINS = 30
# Importance sampling proposes from a t distribution on this many degrees of freedom, this much wider
# than Wald's. Set by judgement: they affect the draws' noise, not their distribution.
PROPOSAL_DF = 4
PROPOSAL_WIDTH = 1.3
# Set by judgement, for the scoring to converge: in one step an SD changes within these factors, and
# moves this share of the way on the log scale. Short steps keep a line that dips below zero from
# taking all the weight.
STEP_FACTORS = (1 / 1.5, 3)
DAMPING = 0.8
MAX_STEPS = 60
# With more subjects than this, the shift of the maximum by pooling is a noticeable part of its error.
MANY_SUBJECTS = 1000


class Smoother:
    """An SD curve through a scatter, by gamma quasi-likelihood: Fisher scoring on the form's linked scale."""

    def __init__(self, form: SdForm, scatter: Scatter, levels: Floats) -> None:
        self.form = form
        self.flat = scatter.df.size < MIN_SUBJECTS_FOR_SHAPE
        pooled = np.sqrt(np.average(scatter.variance, weights=scatter.df))
        self.scatter, self.levels = scatter, levels[scatter.subject]
        terms = self.terms(self.levels)
        self.floor = max(form.floor, 1e-4 * pooled)
        sd = np.full(scatter.df.size, max(pooled, self.floor))
        for _ in range(MAX_STEPS):
            excess = (scatter.variance / sd**2 - 1) / 2
            gain = self._gain(sd)
            weighted = terms.T * (2 * scatter.df / gain**2)
            self.coefficients = solve_scaled(
                weighted @ terms, weighted @ (self.form.linked(sd) + gain * excess)
            )
            previous, sd = sd, np.clip(self.from_link(terms @ self.coefficients), *np.outer(STEP_FACTORS, sd))
            if np.max(np.abs(sd / previous - 1)) < 1e-4:
                break
            sd = sd**DAMPING * previous ** (1 - DAMPING)
        self.deviance = float(np.sum(scatter.df * (scatter.variance / sd**2 + 2 * np.log(sd))))
        # Heavier tails than normal widen the intervals; lighter ones by chance do not narrow them.
        self.dispersion = max(1.0, np.sum(2 * scatter.df * excess**2) / max(sd.size - terms.shape[1], 1))
        self.covariance = self.dispersion * solve_scaled(weighted @ terms, np.eye(terms.shape[1]))

    def terms(self, x: Floats) -> Floats:
        """The regressors that are fitted."""
        return self.form.regressors(x, centred=True)[:, : 1 if self.flat else None]

    def _gain(self, sd: Floats) -> Floats:
        """The linked SD's derivative in the log SD."""
        return self.form.link * self.form.linked(sd) if self.form.link else np.ones_like(sd)

    def from_link(self, linear: Floats) -> Floats:
        """The SD from the linked scale, kept above the floor."""
        return np.maximum(self.form.unlinked(np.maximum(linear, 0) if self.form.link else linear), self.floor)

    def __call__(self, x: Floats) -> Floats:
        """The fitted SD."""
        return self.from_link(self.terms(x) @ self.coefficients)

    def through(self, anchors: Floats, sds: Floats) -> Floats:
        """Coefficients of the curves that have these SDs at the anchors, a row each."""
        return np.linalg.solve(self.form.regressors(anchors, centred=True), self.form.linked(sds).T).T

    def interpolate(self, anchors: Floats, sds: Floats, x: Floats) -> Floats:
        """Those curves' SDs at other levels."""
        return self.from_link(self.through(anchors, sds) @ self.form.regressors(x, centred=True).T)

    def draw(
        self,
        anchors: Floats,
        normals: Floats,
        rng: np.random.Generator,
        partner: Floats,
        covariance: float,
        allowance: float,
    ) -> Floats:
        """Draws of the SD at the anchors, from rows of standard normals. Row 0 is the estimate.

        Wald intervals for an SD are too short in small studies, so each anchor's distribution is
        that of the quasi-likelihood, flat in the log SDs, found by importance sampling. The log
        SDs get the given covariance with `partner`, a standard normal of another estimate, and
        `allowance` times their variance.
        """
        sd, normals = self(anchors), normals[:, : anchors.size]
        jacobian = self.terms(anchors) / self._gain(sd)[:, None]
        root = matrix_root(jacobian @ self.covariance @ jacobian.T)
        log_sd = np.linalg.norm(root, axis=1)
        # A curve at its floor has no usable standard error, and the proposals then need a limit.
        limited = root * np.minimum(1, 1 / log_sd)[:, None]
        if self.flat:
            limited = np.minimum(log_sd, 1)[:, None]
        proposed = rng.standard_t(PROPOSAL_DF, (len(normals), limited.shape[1]))
        proposals = sd * np.exp(np.clip(PROPOSAL_WIDTH * proposed @ limited.T, -4, 4))
        log_proposal = -(PROPOSAL_DF + 1) / 2 * np.log1p(proposed**2 / PROPOSAL_DF).sum(axis=1)
        log_weight = self._log_likelihood(anchors, proposals) / allowance - log_proposal
        weight = np.exp(log_weight - log_weight.max())
        # Mix the partner into the one direction of the normals that gives this covariance.
        loading = np.linalg.pinv(root) @ np.full(anchors.size, covariance)
        if (length := np.linalg.norm(loading)) > 0:
            direction, correlation = loading / length, min(length, MAX_CORRELATION)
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
        """Of each row's curve, from groups of neighbours pooled relative to the fitted curve."""
        scatter, levels, dispersion = self.scatter, self.levels, self.dispersion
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
        # Pooling moves the maximum a little, and this puts it back.
        shifts = self.through(anchors, sds) - self.through(anchors, self(anchors)[None])
        score = (
            ((squares - df) / self._gain(self(centres)))
            @ self.form.regressors(centres, centred=True)
            / dispersion
        )
        return log_likelihood - shifts @ score if levels.size > MANY_SUBJECTS else log_likelihood
