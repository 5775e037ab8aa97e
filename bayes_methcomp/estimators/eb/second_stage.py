"""Stage two: the new method's readings regressed on the BLUPs (Taffé 2018, section 2.2)."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bayes_methcomp.arrays import Floats, divide
from bayes_methcomp.estimators.eb.first_stage import FirstStage
from bayes_methcomp.intervals.wald import Wald, from_influence, least_squares, solve_scaled
from bayes_methcomp.model.parts.bias import Bias, FractionalBias
from bayes_methcomp.model.shapes import FRACTIONAL_POWERS, SECOND_DEGREE
from bayes_methcomp.study.study import Study


class SecondStage:
    """The new readings of subjects that have a BLUP."""

    def __init__(self, study: Study, first: FirstStage) -> None:
        self.study, self.first = study, first
        usable = study.reference.count[study.new.subject] > 0
        self.new, self.elapsed = study.new.select(usable), study.elapsed(study.new)[usable]
        self.blups = first.equations(first.vector)[1]

    def terms(self, bias: Bias, blups: Floats) -> Floats:
        """The regressors: the mean's terms at each reading's predicted true value."""
        levels = blups[self.new.subject, 0] + blups[self.new.subject, 1] * self.elapsed
        return bias.regressors(levels)

    def as_published(self, bias: Bias) -> Wald:
        """Least squares that takes the BLUPs as known and the readings as independent."""
        return least_squares(self.terms(bias, self.blups), self.new.value)

    def fractional(
        self, bias: Bias, fit: Callable[[Bias], Wald], size: int, rng: np.random.Generator
    ) -> tuple[Bias, Floats]:
        """Fit every second-degree fractional polynomial; return a curve of all their terms, and weights.

        Row 0 is the best polynomial. The draws below it come from each polynomial in proportion to
        its likelihood, so that bands carry the choice of powers.
        """
        candidates = [FractionalBias(bias.span, powers) for powers in SECOND_DEGREE]
        residuals = (
            self.new.value - self.terms(candidate, self.blups) @ self.as_published(candidate).estimate
            for candidate in candidates
        )
        squares, clustered = np.array([(r @ r, np.sum(self.new.total(r) ** 2)) for r in residuals]).T
        # Summing a subject's residuals before squaring allows for their correlation.
        likelihood = np.exp((squares.min() - squares) / (2 * clustered.min() / self.new.value.size))
        chosen = np.r_[squares.argmin(), rng.choice(len(candidates), size, p=likelihood / likelihood.sum())]
        weights = np.zeros((size + 1, 1 + 2 * len(FRACTIONAL_POWERS)))
        for index in np.unique(chosen):
            first, second = (1 + 2 * FRACTIONAL_POWERS.index(power) for power in SECOND_DEGREE[index])
            columns, rows = [0, first, second + (first == second)], np.flatnonzero(chosen == index)
            wald = fit(candidates[index])
            weights[np.ix_(rows, columns)] = wald.draw(rows.size, rng)
            if index == chosen[0]:
                weights[0, columns] = wald.estimate
        return FractionalBias(bias.span, tuple(np.repeat(FRACTIONAL_POWERS, 2).tolist())), weights

    def with_both_stages(self, bias: Bias) -> Wald:
        """The same regression, with a jackknife over subjects through both stages.

        Each subject is left out by one Newton step on the stacked estimating equations.
        """
        study, first = self.study, self.first
        # Orthonormal regressors and a standard response keep every derivative near one.
        rotation = (
            np.linalg.inv(np.linalg.qr(self.terms(bias, self.blups), mode="r")) * self.new.value.size**0.5
        )
        origin, unit = self.new.value.mean(), self.new.value.std()
        response = (self.new.value - origin) / unit
        n_first, n_terms = first.vector.size, len(rotation)
        shared_products, shared_df, shared_share = (np.zeros(study.n_subjects) for _ in range(3))
        if study.linked:
            # An occasion seen by both methods correlates the BLUP's error with the new reading's.
            new = study.pairs[1]
            shared_products, shared_df = (
                study.paired_products / (unit * first.unit),
                np.maximum(new.count - 1, 0),
            )
            shared_share = divide(new.count, study.reference.count) * first.unit

        def equations(vector: Floats) -> Floats:
            scores, blups, weight = first.equations(vector[:n_first])
            terms = self.terms(bias, blups) @ rotation
            residual = response - terms @ vector[n_first : n_first + n_terms]
            normal = np.column_stack([self.new.total(term * residual) for term in terms.T])
            if not study.linked:
                return np.column_stack([scores, normal])
            normal -= np.outer(vector[-1] * weight * shared_share, rotation[1])
            return np.column_stack([scores, normal, shared_products - shared_df * vector[-1]])

        shared = [shared_products.sum() / shared_df.sum()] if study.linked else []
        vector = np.r_[first.vector, np.zeros(n_terms), shared]
        second = slice(n_first, n_first + n_terms)
        terms = self.terms(bias, self.blups) @ rotation
        vector[second] = solve_scaled(terms.T @ terms, equations(vector)[:, second].sum(axis=0))

        at_estimate, step = equations(vector), 1e-6
        derivatives = np.empty((study.n_subjects, vector.size, vector.size))
        for index, nudge in enumerate(step * np.eye(vector.size)):
            derivatives[:, :, index] = (equations(vector + nudge) - at_estimate) / step
        # REML's scores are not quite those of the likelihood, so they are centred.
        centred = at_estimate - at_estimate.mean(axis=0)
        without = derivatives.sum(axis=0) - derivatives
        # Without an extreme subject the variances' curvature can vanish, so stage one keeps its full one.
        without[:, :n_first] = derivatives[:, :n_first].sum(axis=0)
        moves = np.linalg.solve(without, centred[:, :, None])[:, second, 0]
        estimate = unit * rotation @ vector[second]
        estimate[0] += origin
        wald = from_influence(estimate, unit * moves @ rotation.T)
        return replace(wald, df=min(wald.df, study.seen_by_both.sum() - n_terms))
