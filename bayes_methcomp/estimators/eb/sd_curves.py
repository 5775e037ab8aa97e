"""SD curves that are free of the BLUP's own error.

Replicates show each method's repeatability directly. The gap between the methods shows the sum of
all errors, from which the known ones are subtracted. Each curve is carried as its values at a few
anchor levels, where that subtraction is done.
"""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from bayes_methcomp.arrays import Floats, divide
from bayes_methcomp.estimators.eb.smoother import Scatter, Smoother
from bayes_methcomp.intervals.wald import matrix_root
from bayes_methcomp.model.model import SD_LINKS, Model, Values
from bayes_methcomp.model.shapes import FIRST_DEGREE, SECOND_DEGREE
from bayes_methcomp.study.readings import Matched
from bayes_methcomp.study.study import Study

ANCHORS = {1: [0.5], 2: [0.12, 0.88], 3: [0.08, 0.5, 0.92]}


class SdCurves:
    """Fits every SD curve of a model, given the estimated mean of the new method."""

    def __init__(self, model: Model, study: Study, mean: Values) -> None:
        self.study, self.mean, self.line = study, mean, mean
        lines = study.lines
        self.scatters = {"reference": Scatter.of(lines["reference"].squares, lines["reference"].df)}
        if model.subject_effect != "none":
            self.scatters["new_replicate"] = Scatter.of(lines["new"].squares, lines["new"].df)
        elif study.design == "time":
            # Two readings and a trend leave no replicate, so only the earlier shows the total error.
            order = np.lexsort((study.elapsed(study.new), study.new.subject))
            earliest = order[np.unique(study.new.subject[order], return_index=True)[1]]
            study = study.select(new=np.isin(np.arange(order.size), earliest))
        self.gap_name = "new" if model.subject_effect == "none" else "subject_effect"
        self.matched = study.matched
        self.drift = model.typical_trend * study.lines["new"].time_mean
        self.model = replace(model, sd="linear") if model.sd == "fractional" else model
        self.levels = self._rough_levels()
        self.weights = np.median(self.matched.reference_weight), np.median(self.matched.new_weight)
        self.smoothers: dict[str, Smoother] = {}
        self._iterate()
        if model.sd == "fractional":
            powers = {name: self._best_powers(model, name) for name in self.scatters}
            if study.linked:  # These curves are differences of one another, so they share anchors.
                powers = dict.fromkeys(powers, powers["reference"])
            self.model = replace(model, powers={**model.powers, **powers, "new": powers[self.gap_name]})
            self._smooth(*self.scatters)

    def _slope(self, x: Floats) -> Floats:
        return self.model.new_slope(self.line, x)

    def _rough_levels(self) -> Floats:
        model, study = self.model, self.study
        centre = np.array(model.centre)
        shift = divide(
            study.new.mean - model.new_mean(self.mean, model.mean_terms(centre)), self._slope(centre)
        )
        return np.where(
            study.reference.count > 0, study.reference.mean, np.clip(centre + shift, model.low, model.high)
        )

    def _smoother(self, model: Model, name: str) -> Smoother:
        floor = model.reference_rounding_sd if name == "reference" else model.new_rounding_sd
        return Smoother(
            model, name, self.scatters[name], self.levels + (name != "reference") * self.drift, floor
        )

    def _smooth(self, *names: str) -> None:
        self.smoothers |= {name: self._smoother(self.model, name) for name in names}

    def _best_powers(self, model: Model, name: str) -> tuple[float, ...]:
        """Royston's closed test: a line, unless a first or second degree is clearly better."""
        fits: dict[tuple[float, ...], Smoother] = {
            powers: self._smoother(replace(model, powers={name: powers}), name)
            for powers in FIRST_DEGREE + SECOND_DEGREE
        }
        first, second = (
            min(family, key=lambda powers: fits[powers].deviance) for family in (FIRST_DEGREE, SECOND_DEGREE)
        )
        for simpler, critical in (((1.0,), 7.815), (first, 5.991)):
            if fits[simpler].deviance - fits[second].deviance < critical * fits[second].dispersion:
                return simpler
        return second

    def _iterate(self) -> None:
        """Alternate between the curves and each subject's level, as both methods show it."""
        pair, study = self.matched, self.study
        if study.linked:
            reference, new = study.pairs
            difference = new.centred(new.value) - self.mean["proportional_bias"] * reference.centred(
                reference.value
            )
            self.scatters["occasion"] = Scatter.of(new.total(difference**2), np.maximum(new.count - 1.0, 0))
        within = list(self.scatters)
        for _ in range(3):
            self._smooth(*within)
            x = (self.levels + self.drift)[pair.subject]
            slope = self._slope(x)
            known = self._known(x, pair.reference_weight, pair.new_weight)
            reference_variance = self.smoothers["reference"](x) ** 2 * pair.reference_weight
            typical = self._known(x, *self.weights)
            rest = (
                np.maximum(self.smoothers[self.gap_name](x) ** 2 - typical, 0)
                if self.gap_name in self.smoothers
                else typical
            )
            variance = rest + known
            # The gap's covariance with the reference's error; an occasion that both see cancels.
            covariance = slope * reference_variance
            if study.linked:
                covariance = covariance - self._shared(x) * pair.reference_weight
            if self.model.bias == "linear":
                self.line = _weighted_line(pair, 1 / variance, covariance) or self.line
                known, typical = (
                    self._known(x, pair.reference_weight, pair.new_weight),
                    self._known(x, *self.weights),
                )
                variance = rest + known
            self.attenuation = covariance.mean() / max(
                pair.reference.var() - reference_variance.mean(), pair.reference.var() / 4
            )
            gap = pair.new - self.model.new_mean(self.line, self.model.mean_terms(pair.reference))
            free = gap.size / (gap.size - (2 if self.model.bias == "linear" else 4))
            rescaled = gap**2 * free * (rest + typical) / variance
            self.scatters[self.gap_name] = Scatter(pair.subject, rescaled, np.ones(gap.size))
            self._smooth(self.gap_name)
            variance = np.maximum(self.smoothers[self.gap_name](x) ** 2 - typical, 0) + known
            self._update_levels(gap * covariance / variance, covariance**2 / variance)
        self._smooth(*self.scatters)

    def _known(self, x: Floats, reference_weight: Floats | float, new_weight: Floats | float) -> Floats:
        """The part of the gap's variance that replicates account for."""
        if self.study.linked:
            return self.smoothers["occasion"](x) ** 2 * new_weight
        known = (self._slope(x) * self.smoothers["reference"](x)) ** 2 * reference_weight
        if "new_replicate" in self.smoothers:
            known = known + self.smoothers["new_replicate"](x) ** 2 * new_weight
        return known

    def _shared(self, x: Floats) -> Floats:
        sds = (self.smoothers[name](x) for name in ("reference", "new_replicate", "occasion"))
        return _pair_covariance(self.mean["proportional_bias"], *sds)

    def _update_levels(self, correction: Floats, explained: Floats) -> None:
        """Combine the methods so that a level is uncorrelated with its gap, and shrink it by its error."""
        reference, subject = self.study.reference, self.matched.subject
        seen = reference.count > 0
        variance = divide(self.smoothers["reference"](self.levels) ** 2, reference.count)
        combined = self._rough_levels()
        if self.study.design != "time":
            combined[subject] += correction
            variance[subject] = np.maximum(variance[subject] - explained, 0)
        self.trait = self._trait(combined[seen], variance[seen])
        self.levels = self.model.shrunk(self.trait, combined, variance)

    def _trait(self, levels: Floats, variance: Floats) -> dict[str, float]:
        warp = self.model.trait_warp
        warped = warp(levels)
        spread = warped.var(ddof=1)
        true_spread = max(spread - np.mean(variance / warp.stretch(levels) ** 2), spread / 10)
        return {"trait_location": warped.mean(), "trait_scale": true_spread**0.5}

    def draw(self, mean_draws: Values, rng: np.random.Generator) -> dict[str, Floats]:
        """Draws of every SD parameter. Element 0, like that of `mean_draws`, is the estimate."""
        size = len(next(iter(mean_draws.values())))
        normals = dict(zip(self.smoothers, rng.standard_normal((len(self.smoothers), size, 3)), strict=True))
        if self.study.linked:
            normals |= self._correlated(normals)
        anchors = {name: self._anchors(name) for name in self.smoothers}
        slopes = self.model.new_slope(mean_draws, np.array(self.model.centre))
        slope_score = ndtri((np.argsort(np.argsort(slopes)) + 0.5) / size)
        # Chance excess in the reference's errors widens the gap and flattens the slope together.
        pull = {self.gap_name: -1.0, "reference": 0.0 if self.study.linked else 1.0}
        sds = {}
        for name, at in anchors.items():
            covariance = pull.get(name, 0.0) * self.attenuation / self.scatters[name].df.sum() / slopes.std()
            sds[name] = self.smoothers[name].draw(
                at, normals[name][:, : at.size], rng, slope_score, covariance
            )

        def at_gap(name: str) -> Floats:
            return self.smoothers[name].interpolate(anchors[name], sds[name], anchors[self.gap_name])

        # The estimated slope is right here: to first order its error cancels out of the difference.
        if self.study.linked:
            known = at_gap("occasion") ** 2 * self.weights[1]
        else:
            known = (self._slope(anchors[self.gap_name]) * at_gap("reference")) ** 2 * self.weights[0]
            if "new_replicate" in sds:
                known = known + at_gap("new_replicate") ** 2 * self.weights[1]
        whole = sds[self.gap_name]
        remainder = whole**2 - known
        # Fitting the curve's shape costs degrees of freedom, which the draws already allow for.
        remainder[0] += whole[0] ** 2 * (whole.shape[1] - 1) / self.matched.subject.size
        if self.study.linked:
            slope = mean_draws["proportional_bias"][:, None]
            reference, new = sds["reference"], sds["new_replicate"]
            swing = np.maximum(_pair_covariance(slope[0], reference, new, sds["occasion"]) / slope, 0)
            sds["occasion"] = _root(swing, reference)
            sds["reference"] = _root(reference**2 - swing, reference)
            sds["new_replicate"] = _root(new**2 - slope**2 * swing, new)
        remainder[0] = _steadied(remainder / whole[0] ** 2) * whole[0] ** 2
        if "new_replicate" in sds:
            # Clipping noise at zero would inflate the total, so an excess that chance explains counts as
            # none.
            chance = np.sqrt(2 / self.matched.subject.size + 2 / self.scatters["reference"].df.sum())
            remainder[0] *= np.mean(remainder[0] / known[0]) > 1.25 * chance
        may_vanish = "new_replicate" in sds and self.model.sd != "power"
        sds[self.gap_name] = _root(remainder, 0 * whole if may_vanish else whole)
        if "new_replicate" in sds:
            sds["new"] = _total_sd(at_gap("new_replicate"), remainder, whole)

        draws = {}
        for name, values in sds.items():
            source = name if name in self.smoothers else self.gap_name
            link, coefficients = (
                SD_LINKS[self.model.sd],
                self.smoothers[source].through(anchors[source], values),
            )
            centre = coefficients[:, 0]
            draws[f"{name}_sd"] = np.maximum(centre, 0) ** (1 / link) if link else np.exp(centre)
            draws |= dict(zip(self.model.sd_terms(name, self.levels[:1]), coefficients[:, 1:].T, strict=True))
        return draws

    def _anchors(self, name: str) -> Floats:
        levels = self.levels[self.study.reference.count > 0]
        anchors = np.quantile(levels, ANCHORS[1 + len(self.model.sd_terms(name, levels[:1]))])
        return (
            anchors
            if np.unique(anchors).size == anchors.size
            else np.linspace(levels.min(), levels.max(), anchors.size)
        )

    def _correlated(self, normals: Values) -> dict[str, Floats]:
        """The three scatters of linked pairs come from two errors, so their estimates move together."""
        names = ("reference", "new_replicate", "occasion")
        reference, new = self.study.pairs
        errors = [reference.centred(reference.value), new.centred(new.value)]
        errors.append(errors[1] - self.mean["proportional_bias"] * errors[0])
        scale = self.smoothers["reference"](self.levels)[new.subject]
        mixing = matrix_root(np.asarray(np.corrcoef(np.array(errors) / scale)) ** 2)
        return dict(zip(names, np.tensordot(mixing, [normals[name] for name in names], 1), strict=True))


def _pair_covariance(slope: Floats, reference_sd: Floats, new_sd: Floats, difference_sd: Floats) -> Floats:
    return ((slope * reference_sd) ** 2 + new_sd**2 - difference_sd**2) / (2 * slope)


def _root(variance: Floats, whole_sd: Floats) -> Floats:
    """The SD of a variance found by subtraction, kept above zero."""
    return np.sqrt(np.maximum(variance, (whole_sd / 100) ** 2))


def _steadied(shares: Floats) -> Floats:
    """The estimate of a remainder's share of the gap at each anchor, given it in row 0 and its draws.

    Clipping a noisy difference at zero would bias the curve, so shares that barely differ are pooled.
    """
    pooled = shares.mean(axis=1, keepdims=True)
    spread = np.subtract(*np.quantile(shares - pooled, [0.84, 0.16], axis=0)) / 2
    departure = shares[0] - pooled[0]
    return pooled[0] + departure * max(0.0, 1 - float(divide(np.sum(spread**2), np.sum(departure**2), 1.0)))


def _total_sd(replicate: Floats, effect_variance: Floats, whole: Floats) -> Floats:
    """Draws of the total, raised where a quantile of its size would fall below that of the replicate SD.

    Clipping each draw of the effect at zero instead would lift the lower limit above the truth
    whenever there is no effect.
    """
    total = np.sqrt(np.maximum(replicate**2 + effect_variance, (replicate / 3) ** 2))
    size, least = ((sd / whole[0]).mean(axis=1) for sd in (total, replicate))
    return total * np.maximum(1, np.sort(least)[np.argsort(np.argsort(size))] / size)[:, None]


def _weighted_line(pair: Matched, weight: Floats, covariance: Floats) -> dict[str, float] | None:
    """An efficient errors-in-variables line, so that its own error does not pass for the methods'."""
    reference_mean, new_mean = (np.average(values, weights=weight) for values in (pair.reference, pair.new))
    reference, new = pair.reference - reference_mean, pair.new - new_mean
    products = np.sum(weight * reference * new)
    corrected = products + np.sum(weight * covariance)
    if abs(np.sum(weight * covariance)) > abs(products):
        return None
    slope = corrected / np.sum(weight * reference**2)
    return {"differential_bias": new_mean - slope * reference_mean, "proportional_bias": slope}
