"""The paper's SD lines: absolute residuals about the BLUPs, regressed on the BLUPs."""

from dataclasses import replace

import numpy as np

from bayes_methcomp.arrays import Floats
from bayes_methcomp.intervals.wald import HALF_NORMAL, Wald, least_squares, residual_squares
from bayes_methcomp.model.model import Model
from bayes_methcomp.model.parts.base import Values
from bayes_methcomp.model.parts.sd import FractionalSd
from bayes_methcomp.model.shapes import SECOND_DEGREE
from bayes_methcomp.study.study import Study


def half_normal_lines(
    model: Model, study: Study, blups: Floats, mean: Values
) -> tuple[Model, dict[str, Wald]]:
    """Fit equations 5 and 6 for each method. The model is returned with any powers that were chosen."""
    forms, lines = {}, {}
    for role, method in study.methods.items():
        usable = study.reference.count[method.subject] > 0
        levels = (blups[method.subject, 0] + blups[method.subject, 1] * study.elapsed(method))[usable]
        value = method.value[usable]
        if role == "new":
            fitted = model.bias.mean(mean, levels)
        else:
            regressors = np.column_stack([np.ones_like(levels), levels])
            fitted = regressors @ least_squares(regressors, value).estimate
        spread = HALF_NORMAL * np.abs(value - fitted)
        # The paper sets no floor for rounding.
        candidates = [form := replace(model.sds[role], floor=0.0)]
        if isinstance(form, FractionalSd):
            candidates = [replace(form, powers=powers) for powers in SECOND_DEGREE]
        forms[role] = min(
            candidates, key=lambda each: residual_squares(each.regressors(levels, centred=True), spread)
        )
        lines[role] = least_squares(forms[role].regressors(levels, centred=True), spread)
    return replace(model, sds=forms), lines
