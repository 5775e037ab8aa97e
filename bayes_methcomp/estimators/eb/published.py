"""The paper's SD lines: absolute residuals about the BLUPs, regressed on the BLUPs."""

from dataclasses import replace

import numpy as np

from bayes_methcomp.arrays import Floats
from bayes_methcomp.intervals.wald import HALF_NORMAL, Wald, least_squares
from bayes_methcomp.model.model import Model, Values
from bayes_methcomp.model.shapes import SECOND_DEGREE
from bayes_methcomp.study.study import Study


def half_normal_lines(
    model: Model, study: Study, blups: Floats, mean: Values
) -> tuple[Model, dict[str, Wald]]:
    """Fit equations 5 and 6 for each method. The model is returned with any powers that were chosen."""
    lines = {}
    for role, method in study.methods.items():
        usable = study.reference.count[method.subject] > 0
        levels = (blups[method.subject, 0] + blups[method.subject, 1] * study.elapsed(method))[usable]
        value = method.value[usable]
        if role == "new":
            fitted = model.new_mean(mean, model.mean_terms(levels))
        else:
            regressors = np.column_stack([np.ones_like(levels), levels])
            fitted = regressors @ least_squares(regressors, value).estimate
        spread = HALF_NORMAL * np.abs(value - fitted)
        candidates = [model]
        if model.sd == "fractional":
            candidates = [replace(model, powers={**model.powers, role: powers}) for powers in SECOND_DEGREE]
        fits = [_line(candidate, role, levels, spread) for candidate in candidates]
        best = int(np.argmin([squares for squares, _ in fits]))
        model, lines[role] = candidates[best], fits[best][1]
    return model, lines


def _line(model: Model, role: str, levels: Floats, spread: Floats) -> tuple[float, Wald]:
    terms = np.column_stack([np.ones_like(levels), *model.sd_terms(role, levels).values()])
    line = least_squares(terms, spread)
    return float(np.sum((spread - terms @ line.estimate) ** 2)), line
