"""Estimates by moments, with a straight bias and flexible SD curves, whatever the model's own parts."""

import numpy as np

from bayes_methcomp.arrays import Floats, divide
from bayes_methcomp.estimators.line import weighted_line
from bayes_methcomp.model.model import Model
from bayes_methcomp.model.parts.base import Rough
from bayes_methcomp.robust.profile import Profile, Scatter
from bayes_methcomp.study.study import Study

# A variance found by subtraction keeps this share of the whole, so that it has a logarithm.
LEAST_SHARE = 1e-4


def rough_estimates(model: Model, study: Study) -> Rough:
    """Replicates show each method's own error. The gap between the methods shows the sum of all."""
    span, pair, reference = model.span, study.matched, study.reference
    seen = reference.count > 0
    levels = np.where(seen, reference.mean, span.centre)

    def smoothed(role: str, scatter: Scatter | None = None) -> Profile:
        line = study.lines[role]
        return Profile.of(span, scatter or Scatter.of(line.squares, line.df), levels, model.padding(role))

    # The means' own error would flatten every line, so they are shrunk first.
    noise = divide(smoothed("reference")(levels) ** 2, reference.count)
    levels = model.trait.shrunk(model.trait.moments(levels[seen], noise[seen]), levels, noise)
    reference_sd, x = smoothed("reference"), levels[pair.subject]
    # Over many decades an unweighted line would miss the lowest subjects by far more than their errors.
    slope, intercept = np.polyfit(pair.reference, pair.new, 1, w=1 / reference_sd(x))
    for _ in range(3):
        gap = pair.new - intercept - slope * pair.reference
        gap_sd = smoothed("new", Scatter(pair.subject, gap**2, np.ones(gap.size)))
        covariance = slope * reference_sd(x) ** 2 * pair.reference_weight
        if line := weighted_line(pair, gap_sd(x) ** -2, covariance):
            intercept, slope = line.values()
    slope = slope or study.new.seen_means.std() / reference.seen_means.std()

    at = np.insert(model.sd_form.ends, 1, span.centre)
    whole, of_reference = gap_sd(at) ** 2, reference_sd(at) ** 2
    new_sd = smoothed("new") if study.lines["new"].df.any() else None
    replicate = new_sd(at) ** 2 if new_sd else 0 * at
    shown = {"reference": reference_sd, "new_replicate": new_sd, "new": new_sd or gap_sd}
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
    weight = gap_sd(x) ** -2
    balance = float(np.average(x, weights=weight))
    return Rough(
        study,
        new_centre=intercept + slope * span.centre,
        slope=slope,
        gap_sd=float(np.sqrt(variances["new"] + slope**2 * of_reference)[1]),
        sds={name: np.sqrt(variance) for name, variance in variances.items()},
        shapes={name: curve.shape for name, curve in shown.items() if curve},
        accelerating=tuple(name for name, curve in shown.items() if curve and curve.accelerating),
        balance=balance,
        line_errors=(weight.sum() ** -0.5, np.sum(weight * (x - balance) ** 2) ** -0.5),
    )


def _shared_part(study: Study, slope: float) -> float:
    """The share of the reference's replicate variance that simultaneous new readings follow."""
    if not study.linked:
        return 0.0
    share = divide(study.paired_products.sum(), slope * study.pairs[0].sum_of_squares.sum())
    return float(np.clip(share, LEAST_SHARE, 1))


def _less(whole: Floats, part: Floats) -> Floats:
    return np.maximum(whole - part, LEAST_SHARE * whole)
