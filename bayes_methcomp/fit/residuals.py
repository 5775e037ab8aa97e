"""Each subject's departures from a fit, in units of what the fit expects."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from bayes_methcomp.arrays import Floats
from bayes_methcomp.intervals.wald import least_squares

if TYPE_CHECKING:
    from bayes_methcomp.fit.fit import Fit


@dataclass(frozen=True)
class Piece:
    """Variance estimates over their expectations, each chi-square on `df` degrees of freedom over `df`."""

    subject: np.ndarray
    ratio: Floats
    df: Floats


class Residuals:
    """The replicates of each method and the gap between them, which are independent given the true value."""

    def __init__(self, fit: Fit) -> None:
        study, model, params = fit.kept, fit.model, fit.typical
        pair = study.matched
        self.levels = np.where(study.reference.count > 0, fit.levels, model.rough_levels(study, params))
        new_time = study.lines["new"].time_mean
        self.gap = pair.new - model.bias.mean(params, pair.reference)
        for _ in range(3):
            basis, slope = (
                model.basis(self.levels, new_time),
                model.bias.slope(params, self.levels)[pair.subject],
            )
            replicate, effect = (
                {role: sd(role, params, basis) ** 2 + 0 * self.levels for role in model.methods}
                for sd in (model.replicate_sd, model.effect_sd)
            )
            of_reference = (
                replicate["reference"][pair.subject] * pair.reference_weight
                + effect["reference"][pair.subject]
            )
            of_new = replicate["new"][pair.subject] * pair.new_weight + effect["new"][pair.subject]
            self.gap_sd = np.sqrt(of_new + slope**2 * of_reference)
            # This combination of the methods is uncorrelated with their gap, so plots against it do not
            # mislead.
            gain = slope * of_reference / self.gap_sd**2
            self.gap_levels = pair.reference + gain * self.gap
            if not fit.record.weighted:
                # An unweighted line can miss by many SDs where errors are small: no fault of the data.
                terms = np.column_stack([np.ones(self.gap.size), self.gap_levels - model.span.centre])
                miss = least_squares(terms / self.gap_sd[:, None], self.gap / self.gap_sd).estimate
                self.gap = self.gap - terms @ miss
                self.gap_levels = pair.reference + gain * self.gap
            if study.design != "time":
                self.levels[pair.subject] = model.trait.shrunk(
                    params, self.gap_levels, of_reference * (1 - slope * gain)
                )

        self.pieces = {"gap": Piece(pair.subject, (self.gap / self.gap_sd) ** 2, np.ones(self.gap.size))}
        self.replicate_sd, self.standardised = {}, {}
        for role, method in study.methods.items():
            variance, line = replicate[role], study.lines[role]
            if study.linked:
                slope = model.methods[role].bias.slope(params, self.levels)
                variance = variance + (slope * model.sds["occasion"](params, basis)) ** 2
            self.replicate_sd[role] = np.sqrt(variance)
            self.standardised[role] = line.residual / self.replicate_sd[role][method.subject]
            if (subject := np.flatnonzero(line.df > 0)).size:
                self.pieces[role] = Piece(
                    subject, line.squares[subject] / (line.df * variance)[subject], line.df[subject]
                )
