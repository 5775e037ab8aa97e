"""What two methods cannot tell: whose the subject effect is.

The methods' long-run means for a subject are ``x + v`` and ``alpha + beta x + u``. The data fix their
variances and covariance, and not how the scatter about a line divides between `u` and `v`. Each division
gives one line, Deming's, with ``beta^2 var v`` as the reference's share of ``beta^2 var v + var u``.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayes_methcomp.arrays import Floats, divide
from bayes_methcomp.exceptions import DataError
from bayes_methcomp.fit.curves import Curves, require_method
from bayes_methcomp.intervals.bands import interval_table
from bayes_methcomp.model.parts.base import Values
from bayes_methcomp.model.parts.effect import EqualEffect

if TYPE_CHECKING:
    from bayes_methcomp.fit.fit import Fit

# The effect's variance is averaged over so many of the subjects' true values.
N_LEVELS = 25


def sensitivity(fit: Fit, shares: Floats, prob: float) -> pd.DataFrame:
    """See `Fit.sensitivity`."""
    if shares.min() < 0 or shares.max() > 1 or shares.size > 101:
        raise DataError("shares must be at most 101 numbers from 0 to 1, such as [0, 0.5, 1].")
    require_method(fit, "recalibrated")
    # The sampling distribution of the true values' variance.
    df = np.count_nonzero(fit.kept.reference.count) - 1
    chance = df / np.random.default_rng(0).chisquare(df, (fit.n_draws, 1))
    drawn = _moved(fit, fit.draws, shares, chance)
    point = fit.record.point and _moved(fit, fit.record.point, shares, np.ones((1, 1)))

    def by_share(rows: Values) -> Floats:
        return np.stack(list(rows.values()), axis=2).reshape(-1, shares.size * len(rows))

    index = pd.MultiIndex.from_product([shares, list(drawn)], names=["reference_share", "quantity"])
    return interval_table(by_share(drawn), index, prob, estimate=by_share(point)[0] if point else None)


def _moved(fit: Fit, params: Values, share: Floats, chance: Floats) -> dict[str, Floats]:
    """Each quantity, as draws by shares."""
    model, reference = fit.model, fit.kept.reference
    means, centre = reference.seen_means, Curves.of(fit, model.span.centre, params)
    across = Curves.of(fit, np.quantile(means, (np.arange(N_LEVELS) + 0.5) / N_LEVELS), params)
    both = isinstance(model.methods["reference"].effect, EqualEffect)

    def effect_variances(curves: Curves) -> tuple[Floats, Floats]:
        of_new = curves.sd("new") ** 2
        if model.has_effect:
            of_new = np.maximum(of_new - curves.sd("new", "replicate") ** 2, 0)
        return both * curves.sd("reference", "subject") ** 2, of_new

    fitted_v, fitted_u = (each.mean(axis=1, keepdims=True) for each in effect_variances(across))
    noise = fit.kept.lines["reference"].squares.sum() / fit.kept.lines["reference"].df.sum()
    noise *= np.mean(1 / reference.count[reference.count > 0])
    # The moments of the long-run means, which no division changes.
    of_reference = np.maximum(max(means.var(ddof=1) - noise, means.var() / 10) * chance, 2 * fitted_v)
    covariance = centre.slope * (of_reference - fitted_v)
    of_new = centre.slope * covariance + fitted_u

    # The root, of the covariance's sign, of (1 - share) beta^2 var v = share var u.
    size, middle = np.abs(covariance), (2 * share - 1) * np.abs(covariance)
    root = np.sqrt(middle**2 + 4 * share * (1 - share) * of_reference * of_new)
    steepness = np.where(
        share < 0.5,
        divide(root - middle, 2 * (1 - share) * of_reference),
        divide(2 * share * of_new, root + middle),
    )
    slope = np.sign(covariance) * steepness
    v, u = np.maximum(of_reference - size / steepness, 0), np.maximum(of_new - steepness * size, 0)

    # At the centre the effect is a multiple of its mean, and divides alike.
    centre_v, centre_u = effect_variances(centre)
    multiple = divide(centre_u, fitted_u)
    reference_sd = np.sqrt(np.maximum(centre.sd("reference") ** 2 - centre_v, 0) + multiple * v)
    new_sd = np.sqrt(np.maximum(centre.sd("new") ** 2 - centre_u, 0) + multiple * u)
    # Every line passes through the methods' overall means.
    at_centre = centre.mean() + (slope - centre.slope) * (model.span.centre - means.mean())
    if model.bias.straight:
        rows = {"differential_bias": at_centre - slope * model.span.centre, "proportional_bias": slope}
    elif fit.study.same_units:
        rows = {"bias_at_centre": at_centre - model.span.centre, "slope_at_centre": slope}
    else:
        rows = {"mean_at_centre": at_centre, "slope_at_centre": slope}
    sds = {"reference_sd": reference_sd, "new_sd": new_sd, "recalibrated_sd": new_sd / steepness}
    return rows | sds | {"precision_ratio": new_sd / steepness / reference_sd}
