"""SD curves that are free of the BLUP's own error.

Replicates show each method's repeatability directly. The gap between the methods shows the sum of
all errors, from which the known ones are subtracted. Each curve is carried as its values at a few
anchor levels, where that subtraction is done.
"""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from bayes_methcomp.arrays import Floats, divide
from bayes_methcomp.estimators.line import weighted_line
from bayes_methcomp.estimators.smoother import Smoother
from bayes_methcomp.intervals.wald import Wald, matrix_root, robust_least_squares
from bayes_methcomp.model.model import Model
from bayes_methcomp.model.parts.base import Span, Values
from bayes_methcomp.model.parts.effect import RoundingEffect, shared_rounding
from bayes_methcomp.model.parts.flexible_sd import FlexibleSd, TabulatedSd
from bayes_methcomp.model.parts.sd import FractionalSd, LinearSd, SdForm
from bayes_methcomp.model.shapes import FIRST_DEGREE, SECOND_DEGREE
from bayes_methcomp.robust.profile import Profile, Scatter
from bayes_methcomp.study.readings import every_difference
from bayes_methcomp.study.study import Study

# The anchors' centiles, by the curve's number of coefficients. Set by judgement: far apart, yet with
# subjects on both sides.
ANCHORS = {1: [0.5], 2: [0.12, 0.88], 3: [0.08, 0.5, 0.92]}
# A flexible curve has at least so many anchors, and neighbours differ by at most this much in log level.
# Set by judgement, for the curve to be all but straight between them.
MIN_KNOTS, KNOT_SPACING = 7, 0.45
# The levels and the line behind a scatter are estimates too, so its variance is raised by these factors.
# Set by simulating the manual's designs, with other seeds, until the SDs' intervals covered.
GAP_ALLOWANCE = 1.15
REPLICATE_ALLOWANCE = 1.07
# A subject effect within this many standard errors of none is estimated as zero. Set by simulating
# the manual's designs, with other seeds: lower inflates the total SD where there is no effect.
CHANCE_ERRORS = 1.25
# The 95th centiles of chi-square on 3 and 2 degrees of freedom, for the closed test of powers.
AGAINST_LINE, AGAINST_FIRST_DEGREE = 7.815, 5.991
# Set by judgement, to keep what is found by subtraction positive: the least share of the reference
# means' variance that is true spread, of a whole SD that a part has, and of the replicate SD that a draw
# of the total has.
LEAST_TRUE_SHARE, LEAST_PART, LEAST_TOTAL = 1 / 4, 1 / 100, 1 / 3
# The levels and the curves are fitted in turn so many times. Set by judgement.
N_ROUNDS = 3


class SdCurves:
    """Fits every SD curve of a model, given the estimated mean of the new method."""

    def __init__(self, model: Model, study: Study, mean: Values) -> None:
        self.model, self.study, self.mean, self.line = model, study, mean, mean
        self.scatters = {
            model.methods[role].component: Scatter.of(line.squares, line.df)
            for role, line in study.lines.items()
            if role == "reference" or model.has_effect
        }
        if not model.has_effect and study.design == "time":
            # Two readings and a trend leave no replicate, so only the earlier shows the total error.
            order = np.lexsort((study.elapsed(study.new), study.new.subject))
            earliest = order[np.unique(study.new.subject[order], return_index=True)[1]]
            study = study.select(new=np.isin(np.arange(order.size), earliest))
        self.gap_name = "subject_effect" if model.has_effect else "new"
        self.matched = study.matched
        self.drift = model.movement.typical(study.lines["new"].time_mean)
        self.levels = model.rough_levels(self.study, mean)
        self.weights = np.median(self.matched.reference_weight), np.median(self.matched.new_weight)
        self.smoothers: dict[str, Smoother | Profile] = {}
        # Powers are chosen at the end, at the levels that straight lines lead to.
        fractional = isinstance(model.sd_form, FractionalSd)
        self.forms = {
            name: LinearSd(model.span, name) if fractional else sd for name, sd in model.sds.items()
        }
        self._iterate()
        if fractional:
            powers = {name: self._best_powers(name) for name in self.scatters}
            if study.linked:  # These curves are differences of one another, so they share anchors.
                powers = dict.fromkeys(powers, powers["reference"])
            self.forms = {
                name: FractionalSd(model.span, name, sd.floor, powers[name]) for name, sd in model.sds.items()
            }
            self._smooth(*self.scatters)
        if isinstance(model.sd_form, FlexibleSd):
            self.forms = {name: TabulatedSd(model.span, name, knots=_knots(model.span)) for name in model.sds}
        if model.has_effect:
            self.forms["new"] = replace(self.forms[self.gap_name], component="new", floor=self._floor("new"))
        self.model = replace(model, sds=self.forms)

    def _slope(self, x: Floats) -> Floats:
        return self.model.bias.slope(self.line, x)

    def _floor(self, name: str) -> float:
        """Every scatter but the reference's holds the new method's rounding."""
        return self.model.sds[
            self.model.methods["reference" if name == "reference" else "new"].component
        ].floor

    def _scatter(self, name: str) -> tuple[Scatter, Floats]:
        return self.scatters[name], self.levels if name == "reference" else self.levels + self.drift

    def _smoother(self, form: SdForm) -> Smoother:
        return Smoother(replace(form, floor=self._floor(form.component)), *self._scatter(form.component))

    def _smooth(self, *names: str) -> None:
        for name in names:
            if isinstance(form := self.forms[name], FlexibleSd):
                padding = self.model.padding("reference" if name == "reference" else "new")
                self.smoothers[name] = Profile.of(form.span, *self._scatter(name), padding)
            else:
                self.smoothers[name] = self._smoother(form)

    def _best_powers(self, name: str) -> tuple[float, ...]:
        """Royston's closed test: a line, unless a first or second degree is clearly better."""
        fits: dict[tuple[float, ...], Smoother] = {
            powers: self._smoother(FractionalSd(self.model.span, name, powers=powers))
            for powers in FIRST_DEGREE + SECOND_DEGREE
        }
        first, second = (
            min(family, key=lambda powers: fits[powers].deviance) for family in (FIRST_DEGREE, SECOND_DEGREE)
        )
        for simpler, critical in (((1.0,), AGAINST_LINE), (first, AGAINST_FIRST_DEGREE)):
            if fits[simpler].deviance - fits[second].deviance < critical * fits[second].dispersion:
                return simpler
        return second

    def _iterate(self) -> None:
        """Alternate between the curves and each subject's level, as both methods show it."""
        pair, study = self.matched, self.study
        if study.linked:
            new = study.pairs[1]
            squares = new.total(self._pair_differences() ** 2)
            self.scatters["occasion"] = Scatter.of(squares, np.maximum(new.count - 1.0, 0))
        within = list(self.scatters)
        for _ in range(N_ROUNDS):
            self._smooth(*within)
            x = (self.levels + self.drift)[pair.subject]
            slope = self._slope(x)
            known = self._known(x, pair.reference_weight, pair.new_weight)
            reference_variance = self._of_reference(self.smoothers["reference"](x), pair.reference_weight)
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
            if self.model.bias.straight:
                self.line = weighted_line(pair, 1 / variance, covariance) or self.line
                known, typical = (
                    self._known(x, pair.reference_weight, pair.new_weight),
                    self._known(x, *self.weights),
                )
                variance = rest + known
            self.attenuation = covariance.mean() / max(
                pair.reference.var() - reference_variance.mean(), LEAST_TRUE_SHARE * pair.reference.var()
            )
            gap = pair.new - self.model.bias.mean(self.line, pair.reference)
            # A curve's two powers count as estimates too.
            free = gap.size / (gap.size - (2 if self.model.bias.straight else 4))
            rescaled = gap**2 * free * (rest + typical) / variance
            self.scatters[self.gap_name] = Scatter(pair.subject, rescaled, np.ones(gap.size))
            self._smooth(self.gap_name)
            variance = np.maximum(self.smoothers[self.gap_name](x) ** 2 - typical, 0) + known
            self._update_levels(gap * covariance / variance, covariance**2 / variance)
        self._smooth(*self.scatters)

    def _pair_differences(self) -> Floats:
        """Within each subject, the new reading less its partner on the same scale: the occasion cancels."""
        reference, new = (method.centred(method.value) for method in self.study.pairs)
        return new - self.mean["proportional_bias"] * reference

    def _of_reference(self, sd: Floats, weight: Floats | float) -> Floats:
        """The error variance of the reference's estimate of a true value, given its replicate SD."""
        effect = self.model.methods["reference"].effect
        return sd**2 * weight + (
            shared_rounding(sd, effect.step) ** 2 if isinstance(effect, RoundingEffect) else 0
        )

    def _known(
        self,
        x: Floats,
        reference_weight: Floats | float,
        new_weight: Floats | float,
        sds: Values | None = None,
    ) -> Floats:
        """The part of the gap's variance that replicates account for, by the fitted SDs or those given."""
        sds = sds or {name: each(x) for name, each in self.smoothers.items() if name != self.gap_name}
        if self.study.linked:
            return sds["occasion"] ** 2 * new_weight
        known = self._slope(x) ** 2 * self._of_reference(sds["reference"], reference_weight)
        return known + sds["new_replicate"] ** 2 * new_weight if "new_replicate" in sds else known

    def _shared(self, x: Floats) -> Floats:
        sds = (self.smoothers[name](x) for name in ("reference", "new_replicate", "occasion"))
        return _pair_covariance(self.mean["proportional_bias"], *sds)

    def _update_levels(self, correction: Floats, explained: Floats) -> None:
        """Combine the methods so that a level is uncorrelated with its gap, and shrink it by its error."""
        reference, subject = self.study.reference, self.matched.subject
        seen = reference.count > 0
        variance = divide(self.smoothers["reference"](self.levels) ** 2, reference.count)
        combined = self.model.rough_levels(self.study, self.mean)
        if self.study.design != "time":
            combined[subject] += correction
            variance[subject] = np.maximum(variance[subject] - explained, 0)
        self.trait = self.model.trait.moments(combined[seen], variance[seen])
        self.levels = self.model.trait.shrunk(self.trait, combined, variance)

    def _gaps(self) -> tuple[Floats, Floats]:
        """Each subject's gap between the methods about their line, and its variance."""
        pair = self.matched
        x = (self.levels + self.drift)[pair.subject]
        rest = np.maximum(self.smoothers[self.gap_name](x) ** 2 - self._known(x, *self.weights), 0)
        gap = pair.new - self.model.bias.mean(self.line, pair.reference)
        return gap, rest + self._known(x, pair.reference_weight, pair.new_weight)

    def weighted_line(self) -> Wald:
        """The line that weights each subject by its precision, with a jackknife covariance."""
        gap, variance = self._gaps()
        terms = self.model.bias.regressors((self.levels + self.drift)[self.matched.subject])
        wald = robust_least_squares(terms / np.sqrt(variance)[:, None], gap / np.sqrt(variance))
        return replace(wald, estimate=np.array(list(self.line.values())))

    def differences(self) -> Floats:
        """A row for each subject, of single differences between the methods about their line, in SDs."""
        study, pair = self.study, self.matched
        subject, x = pair.subject, (self.levels + self.drift)[pair.subject]
        gap, variance = self._gaps()
        if study.linked:
            within = study.pairs[1].evenly(self._pair_differences(), subject)
            variance += self.smoothers["occasion"](x) ** 2 * (1 - pair.new_weight)
        else:
            parts = []
            for role, scale in (("new", 1 + 0 * x), ("reference", self._slope(x))):
                method, line, name = (
                    study.methods[role],
                    study.lines[role],
                    self.model.methods[role].component,
                )
                parts.append(scale[:, None] * method.evenly(line.residual, subject))
                variance += (scale * self.smoothers[name](x)) ** 2 * line.df[subject] / method.count[subject]
            within = every_difference(*parts)
        return (gap[:, None] + within) / np.sqrt(variance)[:, None]

    def draw(self, mean_draws: Values, rng: np.random.Generator) -> dict[str, Floats]:
        """Draws of every SD parameter. Element 0, like that of `mean_draws`, is the estimate."""
        size = len(next(iter(mean_draws.values())))
        normals = dict(zip(self.smoothers, rng.standard_normal((len(self.smoothers), size, 3)), strict=True))
        if self.study.linked:
            normals |= self._correlated(normals)
        anchors = {name: self._anchors(name) for name in self.smoothers}
        slopes = self.model.bias.slope(mean_draws, self.model.span.centre)
        slope_score = ndtri((np.argsort(np.argsort(slopes)) + 0.5) / size)
        # Chance excess in the reference's errors widens the gap and flattens the slope together.
        pull = {self.gap_name: -1.0, "reference": 0.0 if self.study.linked else 1.0}
        sds = {}
        for name, at in anchors.items():
            covariance = pull.get(name, 0.0) * self.attenuation / self.scatters[name].df.sum() / slopes.std()
            allowance = GAP_ALLOWANCE if name == self.gap_name else REPLICATE_ALLOWANCE
            if isinstance(self.smoothers[name], Profile):  # Its uncertain shape is allowance enough.
                allowance = 1.0
            sds[name] = self.smoothers[name].draw(at, normals[name], rng, slope_score, covariance, allowance)

        def at_gap(name: str) -> Floats:
            if isinstance(smoother := self.smoothers[name], Profile):
                return sds[name]
            return smoother.interpolate(anchors[name], sds[name], anchors[self.gap_name])

        # The estimated slope is right here: to first order its error cancels out of the difference.
        known = self._known(anchors[self.gap_name], *self.weights, {name: at_gap(name) for name in sds})
        shares = self._shares(anchors[self.gap_name])
        whole = sds[self.gap_name]
        remainder = whole**2 - known
        # Fitting the curve's shape costs degrees of freedom, which the draws already allow for.
        tabulated = isinstance(self.model.sd_form, TabulatedSd)
        n_shapes = 1 if tabulated else whole.shape[1] - 1
        remainder[0] += whole[0] ** 2 * n_shapes / self.matched.subject.size
        if self.study.linked:
            slope = mean_draws["proportional_bias"][:, None]
            reference, new = sds["reference"], sds["new_replicate"]
            swing = np.maximum(_pair_covariance(slope[0], reference, new, sds["occasion"]) / slope, 0)
            sds["occasion"] = _root(swing, reference)
            sds["reference"] = _root(reference**2 - swing, reference)
            sds["new_replicate"] = _root(new**2 - slope**2 * swing, new)
        remainder[0] = _steadied(remainder / whole[0] ** 2, shares) * whole[0] ** 2
        if "new_replicate" in sds:
            # Clipping noise at zero would inflate the total, so the estimate of the effect is zero unless
            # its variance, as a share of the known one, is clearly more than that share's standard error.
            standard_error = np.sqrt(2 / self.matched.subject.size + 2 / self.scatters["reference"].df.sum())
            if not shares @ (remainder[0] / known[0]) > CHANCE_ERRORS * standard_error:
                remainder[0] = 0
        if tabulated:
            # Rounding alone leaves the total this much variance.
            least = self.study.new.resolution**2 / 12 - sds.get("new_replicate", 0.0) ** 2
            remainder = np.where(least > 0, np.maximum(remainder, least), remainder)
        # A curve that is linear in the logarithm cannot reach zero.
        may_vanish = "new_replicate" in sds and self.model.sd_form.link != 0
        sds[self.gap_name] = _root(remainder, 0 * whole if may_vanish else whole)
        if "new_replicate" in sds:
            sds["new"] = _total_sd(at_gap("new_replicate"), remainder, whole, pointwise=tabulated)

        draws: dict[str, Floats] = {}
        for name, values in sds.items():
            source = name if name in self.smoothers else self.gap_name
            form, coefficients = self.forms[name], values.T
            if isinstance(smoother := self.smoothers[source], Smoother):
                coefficients = smoother.through(anchors[source], values).T
                coefficients[0] = form.unlinked(
                    np.maximum(coefficients[0], 0) if form.link else coefficients[0]
                )
            draws |= dict(zip(form.coefficients, np.ascontiguousarray(coefficients), strict=True))
        return draws

    def _anchors(self, name: str) -> Floats:
        if isinstance(form := self.forms[name], TabulatedSd):
            return np.array(form.knots)
        levels = self.levels[self.study.reference.count > 0]
        anchors = np.quantile(levels, ANCHORS[len(form.coefficients)])
        return (
            anchors
            if np.unique(anchors).size == anchors.size
            else np.linspace(levels.min(), levels.max(), anchors.size)
        )

    def _shares(self, anchors: Floats) -> Floats:
        """Each anchor's weight in a mean: for knots, the share of the subjects that lie about it."""
        if not isinstance(self.model.sd_form, TabulatedSd):
            return np.full(anchors.size, 1 / anchors.size)
        levels = np.quantile(self.levels[self.matched.subject], np.linspace(0.01, 0.99, 50))
        return np.array([np.interp(levels, anchors, unit).mean() for unit in np.eye(anchors.size)])

    def _correlated(self, normals: Values) -> dict[str, Floats]:
        """The three scatters of linked pairs come from two errors, so their estimates move together."""
        names = ("reference", "new_replicate", "occasion")
        reference, new = self.study.pairs
        departures = [reference.centred(reference.value), new.centred(new.value), self._pair_differences()]
        scale = self.smoothers["reference"](self.levels)[new.subject]
        # Squares of normal variables have the square of their correlation.
        mixing = matrix_root(np.asarray(np.corrcoef(np.array(departures) / scale)) ** 2)
        return dict(zip(names, np.tensordot(mixing, [normals[name] for name in names], 1), strict=True))


def _knots(span: Span) -> tuple[float, ...]:
    """Evenly spaced in log level from end to end, but with one moved onto the centre."""
    top = span.log_level(span.high)
    knots = span.from_log_level(np.linspace(0, top, max(int(top / KNOT_SPACING) + 2, MIN_KNOTS)))
    if span.low < knots[0] / 2 > 0:  # The curve is level from here down.
        knots = np.r_[span.low, knots[0] / 2, knots]
    knots[np.abs(knots - span.centre).argmin()] = span.centre
    return tuple(knots.tolist())


def _pair_covariance(
    slope: Floats, reference_sd: Floats, replicate_sd: Floats, difference_sd: Floats
) -> Floats:
    return ((slope * reference_sd) ** 2 + replicate_sd**2 - difference_sd**2) / (2 * slope)


def _root(variance: Floats, whole_sd: Floats) -> Floats:
    """The SD of a variance found by subtraction, kept above zero."""
    return np.sqrt(np.maximum(variance, (LEAST_PART * whole_sd) ** 2))


def _steadied(shares: Floats, weights: Floats) -> Floats:
    """The estimate of a remainder's share of the gap at each anchor, given it in row 0 and its draws.

    Clipping a noisy difference at zero would bias the curve, so shares that barely differ are pooled.
    """
    pooled = (shares @ weights)[:, None]
    # James and Stein's factor, with each departure's standard error from the draws' central 68%.
    spread = np.subtract(*np.quantile(shares - pooled, [0.84, 0.16], axis=0)) / 2
    departure = shares[0] - pooled[0]
    return pooled[0] + departure * max(
        0.0, 1 - float(divide(weights @ spread**2, weights @ departure**2, 1.0))
    )


def _total_sd(replicate: Floats, effect_variance: Floats, whole: Floats, pointwise: bool) -> Floats:
    """Draws of the total, raised where a quantile of its size would fall below that of the replicate SD.

    Clipping each draw of the effect at zero instead would lift the lower limit above the truth
    whenever there is no effect. The size is taken at each anchor, or else over all, to keep a form's shape.
    """
    total = np.sqrt(np.maximum(replicate**2 + effect_variance, (LEAST_TOTAL * replicate) ** 2))
    size, replicate_size = (
        sd if pointwise else (sd / whole[0]).mean(axis=1, keepdims=True) for sd in (total, replicate)
    )
    at_same_rank = np.empty_like(size)
    np.put_along_axis(at_same_rank, np.argsort(size, axis=0), np.sort(replicate_size, axis=0), axis=0)
    return total * np.maximum(1, at_same_rank / size)
