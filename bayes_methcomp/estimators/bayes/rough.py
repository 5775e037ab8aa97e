"""Estimates by moments, with a straight bias and straight SD lines, whatever the model's own parts."""

import numpy as np

from bayes_methcomp.arrays import Floats, divide
from bayes_methcomp.estimators.line import weighted_line
from bayes_methcomp.estimators.smoother import Scatter, Smoother
from bayes_methcomp.model.model import Model
from bayes_methcomp.model.parts.base import Rough
from bayes_methcomp.model.parts.sd import LinearSd
from bayes_methcomp.study.study import Study

# A variance found by subtraction keeps this share of the whole, so that it has a logarithm.
LEAST_SHARE = 1e-4


def rough_estimates(model: Model, study: Study) -> Rough:
    """Replicates show each method's own error. The gap between the methods shows the sum of all."""
    span, pair, reference = model.span, study.matched, study.reference
    seen = reference.count > 0
    levels = np.where(seen, reference.mean, span.centre)

    def smoothed(role: str, scatter: Scatter | None = None) -> Smoother:
        line, form = study.lines[role], LinearSd(span, role, model.sds[model.methods[role].component].floor)
        return Smoother(form, scatter or Scatter.of(line.squares, line.df), levels)

    # The means' own error would flatten every line, so they are shrunk first.
    noise = divide(smoothed("reference")(levels) ** 2, reference.count)
    levels = model.trait.shrunk(model.trait.moments(levels[seen], noise[seen]), levels, noise)
    reference_sd, x = smoothed("reference"), levels[pair.subject]
    slope, intercept = np.polyfit(pair.reference, pair.new, 1)
    for _ in range(3):
        gap = pair.new - intercept - slope * pair.reference
        gap_sd = smoothed("new", Scatter(pair.subject, gap**2, np.ones(gap.size)))
        covariance = slope * reference_sd(x) ** 2 * pair.reference_weight
        if line := weighted_line(pair, gap_sd(x) ** -2, covariance):
            intercept, slope = line.values()
    slope = slope or study.new.seen_means.std() / reference.seen_means.std()

    at = np.array([span.low, span.centre, span.high])
    whole, of_reference = gap_sd(at) ** 2, reference_sd(at) ** 2
    replicate = smoothed("new")(at) ** 2 if study.lines["new"].df.any() else 0 * at
    occasion = of_reference * _shared_part(study, slope)
    of_reference, replicate = _less(of_reference, occasion), _less(replicate, slope**2 * occasion)
    effect = _less(
        whole, slope**2 * of_reference * pair.reference_weight.mean() + replicate * pair.new_weight.mean()
    )
    variances = {
        "reference": of_reference,
        "occasion": occasion,
        "new": replicate + effect,
        "new_replicate": replicate if replicate.any() else effect,
        "subject_effect": effect,
    }
    return Rough(
        study,
        new_centre=intercept + slope * span.centre,
        slope=slope,
        gap_sd=float(np.sqrt(variances["new"] + slope**2 * of_reference)[1]),
        sds={name: np.sqrt(variance) for name, variance in variances.items()},
    )


def _shared_part(study: Study, slope: float) -> float:
    """The share of the reference's replicate variance that simultaneous new readings follow."""
    if not study.linked:
        return 0.0
    share = divide(study.paired_products.sum(), slope * study.pairs[0].sum_of_squares.sum())
    return float(np.clip(share, LEAST_SHARE, 1))


def _less(whole: Floats, part: Floats) -> Floats:
    return np.maximum(whole - part, LEAST_SHARE * whole)
