"""Stage one: a mixed model of the reference alone, by REML, and each subject's BLUP.

The BLUP is equation 4 of Taffé (2018).
Each subject has a random intercept, and with times a random slope too.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from bayes_methcomp.arrays import Floats, Ints, divide
from bayes_methcomp.exceptions import DataError
from bayes_methcomp.study.study import Study

# Of the deviance per subject, in standard units. Converged fits of the simulation designs end below 1e-6.
MAX_GRADIENT = 1e-4


@dataclass(frozen=True)
class Variances:
    """The mixed model's parameters, with an array element per effect or per group of subjects."""

    mean: Floats
    between: Floats
    within: Floats


class FirstStage:
    """The reference's readings as each subject's own coefficients, in standard units.

    Times count from each subject's mean, so the own intercept and slope are uncorrelated.
    """

    def __init__(self, study: Study, by_decile: bool) -> None:
        reference, line = study.reference, study.lines["reference"]
        seen = reference.count > 0
        self.origin, self.unit = reference.seen_means.mean(), reference.seen_means.std()
        self.time_unit = np.sqrt(line.time_squares.sum() / reference.value.size) or 1.0
        self.n_effects = 2 if study.design == "time" else 1
        own = [np.where(seen, reference.mean - self.origin, 0), line.slope * self.time_unit]
        information = [reference.count, line.time_squares / self.time_unit**2]
        self.own = np.column_stack(own[: self.n_effects]) / self.unit
        self.information = np.column_stack(information[: self.n_effects]).astype(float)
        self.squares, self.df = line.squares / self.unit**2, line.df
        self.group = (
            _deciles(study, line.df, line.squares) if by_decile else np.zeros(seen.size, dtype=np.int64)
        )
        self.n_groups = self.group.max() + 1
        self._triangle = np.tril_indices(self.n_effects)
        self.estimate = self._reml()

    def _precision(self, between: Floats, within: Floats) -> tuple[Floats, Floats]:
        """Inverse covariance of each subject's own coefficients, and its scaled determinant."""
        ratio = self.information / within[self.group, None]
        spread = 1 + ratio * np.diag(between)
        if self.n_effects == 1:
            return (ratio / spread)[:, :, None], spread[:, 0]
        both = ratio[:, 0] * ratio[:, 1]
        determinant = spread[:, 0] * spread[:, 1] - both * between[0, 1] ** 2
        cross = -both * between[0, 1]
        entries = np.column_stack([ratio[:, 0] * spread[:, 1], cross, cross, ratio[:, 1] * spread[:, 0]])
        return entries.reshape(-1, 2, 2) / determinant[:, None, None], determinant

    def _scores(
        self, precision: Floats, pull: Floats, within: Floats, extra: Floats | float = 0.0
    ) -> tuple[Floats, Floats]:
        """Twice each subject's score for the between covariance and for the log within variance."""
        between = pull[:, :, None] * pull[:, None, :] - precision + extra
        variance = within[self.group]
        through_own = np.sum(divide(np.einsum("ijj->ij", between), self.information), axis=1) * variance
        return between, self.squares / variance - self.df + through_own

    def _reml(self) -> Variances:
        n_entries = len(self._triangle[0])

        def unpack(vector: Floats) -> tuple[Floats, Floats]:
            root = np.zeros((self.n_effects, self.n_effects))
            root[self._triangle] = vector[:n_entries]
            return root, np.exp(vector[n_entries:])

        def mean_of(precision: Floats) -> tuple[Floats, Floats]:
            covariance = np.linalg.inv(precision.sum(axis=0))
            return covariance @ np.einsum("ijk,ik->j", precision, self.own), covariance

        def deviance(vector: Floats) -> tuple[float, Floats]:
            """Minus twice the restricted log-likelihood per subject, and its gradient."""
            root, within = unpack(vector)
            precision, determinant = self._precision(root @ root.T, within)
            mean, covariance = mean_of(precision)
            pull = np.einsum("ijk,ik->ij", precision, self.own - mean)
            variance = within[self.group]
            value = (
                np.sum(
                    np.log(determinant) + self.information[:, 0] * np.log(variance) + self.squares / variance
                )
                + np.sum(pull * (self.own - mean))
                - np.linalg.slogdet(covariance)[1]
            )
            extra = np.einsum("ijk,ikl->ijl", np.tensordot(precision, covariance, 1), precision)
            between_score, within_score = self._scores(precision, pull, within, extra)
            gradient = np.r_[
                (2 * between_score.sum(axis=0) @ root)[self._triangle],
                np.bincount(self.group, within_score, self.n_groups),
            ]
            return value / len(pull), -gradient / len(pull)

        pooled = np.bincount(self.group, self.squares) / np.bincount(self.group, self.df)
        spread = np.sqrt(np.average(self.own**2, weights=self.information, axis=0))
        start = np.r_[np.diag(spread)[self._triangle], np.log(pooled)]
        # BFGS reports lost precision at many a true maximum, so the gradient is the judge.
        for method in ("BFGS", "L-BFGS-B"):
            found = minimize(
                deviance, start, jac=True, method=method, tol=1e-8 if method == "BFGS" else 1e-14
            ).x
            if np.abs(deviance(found)[1]).max() < MAX_GRADIENT:
                break
        else:
            raise DataError(
                "The mixed model of the reference did not converge. Look for gross errors in its readings."
            )
        root, within = unpack(found)
        between = root @ root.T
        return Variances(mean_of(self._precision(between, within)[0])[0], between, within)

    @property
    def vector(self) -> Floats:
        """The estimates as one vector, which `equations` takes."""
        return np.r_[self.estimate.mean, self.estimate.between[self._triangle], np.log(self.estimate.within)]

    def equations(self, vector: Floats) -> tuple[Floats, Floats, Floats]:
        """Return each subject's scores, its BLUPs of level and trend, and its mean's weight in the level."""
        mean, entries, log_within = np.split(vector, [self.n_effects, vector.size - self.n_groups])
        between = np.zeros((self.n_effects, self.n_effects))
        between[self._triangle] = between.T[self._triangle] = entries
        within = np.exp(log_within)
        precision = self._precision(between, within)[0]
        pull = np.einsum("ijk,ik->ij", precision, self.own - mean)
        between_score, within_score = self._scores(precision, pull, within)
        by_group = within_score[:, None] * (self.group[:, None] == np.arange(self.n_groups))
        scores = np.column_stack([pull, between_score[:, self._triangle[0], self._triangle[1]], by_group])
        blups = np.zeros((len(pull), 2))
        blups[:, : self.n_effects] = mean + pull @ between
        blups = blups * [self.unit, self.unit / self.time_unit] + [self.origin, 0]
        return scores, blups, between[0, 0] * precision[:, 0, 0]

    def population(self) -> dict[str, float]:
        """The distribution of true values and trends, by the model's names."""
        mean, between = self.estimate.mean, self.estimate.between
        named = {
            "trait_location": self.origin + self.unit * mean[0],
            "trait_scale": self.unit * between[0, 0] ** 0.5,
        }
        if self.n_effects == 2:
            on_level = between[0, 1] / between[0, 0]
            rate = self.unit / self.time_unit
            named |= {
                "trend_mean": rate * (mean[1] - on_level * mean[0]),
                "trend_on_level": on_level / self.time_unit,
                "trend_sd": rate * max(between[1, 1] - on_level * between[0, 1], 0) ** 0.5,
            }
        return named


def _deciles(study: Study, df: Floats, squares: Floats) -> Ints:
    reference = study.reference
    seen = reference.count > 0
    # Rounding keeps tied means on one side of a cut, whatever order they were summed in.
    level = np.round((reference.mean - reference.mean[seen].min()) / np.ptp(reference.mean[seen]), 10)
    cuts = np.quantile(level[seen], np.arange(1, 10) / 10, method="inverted_cdf")
    group = np.unique(np.searchsorted(cuts, np.maximum(level, 0)), return_inverse=True)[1]
    if np.bincount(group, (df > 0) & (squares > 0)).min() < 2:
        raise DataError(
            "first_stage='deciles' needs two or more subjects with differing reference replicates in every "
            "tenth of the range. Use first_stage='pooled'."
        )
    return group
