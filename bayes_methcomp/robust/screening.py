"""The rule for gross errors: readings that no error of measurement explains.

Each reading is set against its replicates or its partner, and then each subject's mean against the other
method's. A residual is gross if the tails that the other residuals show make it all but impossible.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayes_methcomp.arrays import Floats, Ints, divide
from bayes_methcomp.model.parts.base import Span
from bayes_methcomp.robust.profile import Profile, Scatter
from bayes_methcomp.robust.tails import exceedance
from bayes_methcomp.study.readings import Readings
from bayes_methcomp.study.study import Study

# The chance that one of a study's three screens names a reading wrongly, if the errors are Student t.
# Set by simulating other designs than the manual's, so that under 1% of clean studies have one named.
FALSE_ALARM = 0.002
# The SD curve is an estimate too: a suspect's is raised by this share over the degrees of freedom. Set alike.
CURVE_DOUBT = 6
# The rest were set by judgement. Fewer subjects than this are not screened.
MIN_SUBJECTS = 8
# Zeros are common if so many subjects have one.
MANY_ZEROS = 4
# In SDs: a residual is ordinary below the first size, is capped at it while the SD is fitted, and is left
# out of that fit above the second.
ORDINARY, SUSPECT = 3.0, 4.0
MAX_ROUNDS, MAX_LEVERAGE = 5, 0.7
# An SD is at least this share of that at the centre, and below the centre in proportion to the level.
LEAST_SHARE = 0.6
# Readings ten times too high are all in the top group, which must have many more subjects than them.
GROUP_SIZE, MAX_GROUPS = 13, 8
# A reading ten times off is taken for a slipped decimal only where errors are below this share of the
# level, and if moving the point brings it as near.
SLIP_SHARE = 0.3
# Tails seldom put a reading just there, so such a one is gross from so many SDs on, whatever the tails.
SURE_SLIP = 7.0
# A subject in this share of the range's ends follows a bend if its three inner neighbours lie so many
# SDs its way, or a run of so many lie on its side; but not from so many SDs on.
END_SHARE, BEND, RUN, BEYOND_BENDS = 0.1, 1.3, 7, 12
# About this share of unrelated outlying pairs would be mended by a swap.
MENDED_BY_CHANCE = 0.1
# A normal variable's SD over its median size.
MEDIAN_TO_SD = 1.4826


@dataclass(frozen=True)
class _Spread:
    """An SD curve that errs on the wide side beyond the levels that it was fitted to."""

    profile: Profile
    floor: float

    @classmethod
    def of(cls, residual: Floats, level: Floats, sd: Floats, floor: float) -> "_Spread":
        """Fit it to the residuals that are not suspect under an earlier SD."""
        kept = np.abs(residual) <= SUSPECT * sd
        low, centre, high = np.quantile(level[kept], [0, 0.5, 1])
        span = Span(low, centre, high if high > low else low + (abs(low) or 1))
        capped = np.minimum(np.abs(residual), ORDINARY * sd)[kept]
        return cls(Profile(span, Scatter.of_residuals(np.hypot(capped, floor / 2)), level[kept]), floor)

    def __call__(self, level: Floats) -> Floats:
        span = self.profile.span
        log_level = span.log_level(level)
        beyond = np.maximum(log_level - span.log_level(span.high), 0)
        below = np.minimum(log_level - span.log_level(span.centre), 0)
        least = np.maximum(LEAST_SHARE * self.profile(np.array(span.centre)) * np.exp(below), self.floor)
        return np.maximum(self.profile(np.clip(level, span.low, span.high)), least) * np.exp(beyond)


def _local_sd(residual: Floats, level: Floats, floor: float, per_subject: float = 1.0) -> Floats:
    """A first SD that gross errors cannot move: from the median size in a group of neighbours in level."""
    n_groups = np.clip(int(level.size / per_subject / GROUP_SIZE), 1, MAX_GROUPS)
    cuts = np.quantile(level, np.arange(1, n_groups) / n_groups, method="lower") + 1e-9 * np.ptp(level)
    sizes = pd.Series(np.abs(residual)).groupby(np.searchsorted(cuts, level))
    return np.maximum(MEDIAN_TO_SD * sizes.transform("median").to_numpy(), floor)


def _floor(method: Readings) -> float:
    """The least SD that a residual is judged by."""
    return max(method.resolution / 2, 1e-12 * np.abs(method.value).max(), 1e-300)


def _undetected(method: Readings) -> np.ndarray:
    """The subjects with a zero, where zeros are common: those mean "none found", and follow no error law."""
    zeros = method.total(method.value == 0)
    return (zeros > 0) & (np.count_nonzero(zeros) >= MANY_ZEROS and method.value.min() == 0)


def _slipped(value: Floats, expected: Floats, sd: Floats) -> np.ndarray:
    """Whether moving the decimal point makes each value ordinary."""
    with np.errstate(all="ignore"):
        moved = value / 10 ** np.round(np.log10(value / expected))
    near = SLIP_SHARE * np.abs(expected)
    return (moved != value) & (np.abs(moved - expected) < np.minimum(ORDINARY * sd, near)) & (sd < near)


def _beyond_chance(size: Floats, weight: Floats) -> np.ndarray:
    """Admit residuals from the smallest up, while those already in make the next one plausible."""
    admitted, doubt = SUSPECT, 1 + CURVE_DOUBT / weight.sum()
    while (size > admitted).any():
        # That nothing lies between those admitted and the next is evidence of light tails too.
        trials = size[size > admitted].min() * np.geomspace(1, 10, 25)
        possible = size.size * exceedance(size, weight, trials[0], trials / doubt) > FALSE_ALARM
        if not possible[0]:
            break
        admitted = trials[possible][-1]
    return size > admitted


def among_replicates(method: Readings, anchor: Floats | None = None) -> Floats:
    """The value expected of each reading that its subject's other readings contradict; NaN for the rest.

    Of two readings that disagree, it is the one further from its subject's `anchor`, or else the middle.
    """
    gross = np.zeros(method.value.size, dtype=bool)
    for _ in range(MAX_ROUNDS):
        rest = np.flatnonzero(~gross)
        if not (named := _worst_replicates(method.select(rest), anchor)).size:
            break
        gross[rest[named]] = True
    return np.where(gross, method.select(~gross).mean[method.subject], np.nan)


def _worst_replicates(method: Readings, anchor: Floats | None) -> Ints:
    """The positions of such readings, at most one for each subject."""
    rows = np.flatnonzero(((method.count > 1) & ~_undetected(method))[method.subject])
    replicated = method.select(rows)
    if (replicated.count > 0).sum() < MIN_SUBJECTS or not replicated.sum_of_squares.any():
        return rows[:0]
    subject, value, floor = replicated.subject, replicated.value, _floor(method)
    count, level = replicated.count[subject], replicated.mean[subject]
    others = level - (value - level) / (count - 1)
    width = np.sqrt(count / (count - 1))
    residual = (value - others) / width
    sd = _local_sd(residual, level, floor, count.mean())
    for _ in range(MAX_ROUNDS):
        # One wild reading moves the residuals of all of its subject's.
        suspect = replicated.total(np.abs(residual) > SUSPECT * sd)[subject] > 0
        spread = _Spread.of(residual, level, np.where(suspect, -1, sd), floor)
        sd = spread(level)
        if np.array_equal(suspect, replicated.total(np.abs(residual) > SUSPECT * sd)[subject] > 0):
            break
    # A wild reading also raises its subject's mean, and with it the SD that it is judged by.
    at_others = spread(others)
    slipped = _slipped(value, others, at_others * width)
    size = np.abs(residual) / np.where(slipped, at_others, sd)
    if size.max() <= SUSPECT:
        return rows[:0]

    middle = np.median(value) if anchor is None else np.nan_to_num(anchor, nan=np.median(value))[subject]
    if value.min() > 0 and np.min(middle) > 0:
        remoteness = np.abs(np.log(value / middle))
    else:
        remoteness = np.abs(value - middle)
    order = np.lexsort((value, np.where(count == 2, remoteness, np.abs(residual)), subject))
    worst = order[np.flatnonzero(np.diff(subject[order], append=-1))]
    # Only a subject's worst reading can be named, and the others of a suspect show nothing of the tails.
    counted = (size[worst] <= SUSPECT)[np.searchsorted(subject[worst], subject)]
    counted[worst] = True
    named = np.flatnonzero(counted)[_beyond_chance(size[counted], (1 - 1 / count)[counted])]
    named = np.intersect1d(np.r_[named, np.flatnonzero(slipped & (size > SURE_SLIP))], worst)
    return rows[named]


class _Gaps:
    """New values against a line through reference values, which gross errors do not move.

    Each gap's SD is `width` times that of a typical one.
    """

    def __init__(self, reference: Floats, new: Floats, width: Floats, floors: tuple[float, float]) -> None:
        self.reference, self.new, self.width = reference, new, width
        self.intercept, self.slope = _median_line(reference, new)
        spreads = [_spread_of(values) for values in (reference, new)]
        if abs(self.slope) * spreads[0] <= spreads[1] / 2:
            # With no line to speak of, this one still gives either method's gross error a residual.
            self.slope = np.copysign(spreads[1] / spreads[0], np.cov(reference, new)[0, 1])
            self.intercept = float(np.median(new - self.slope * reference))
        floor = max(floors[1], abs(self.slope) * floors[0])
        self.sd = _local_sd(self.gap / width, self.level, floor) * width
        kept = np.abs(self.gap) <= SUSPECT * self.sd
        for step in range(MAX_ROUNDS):
            # A weighted line of the gaps on the levels, with which they are nearly uncorrelated.
            weight = kept / (self.sd / self.sd.min()) ** 2
            level = self.level - (middle := np.average(self.level, weights=weight))
            tilt = float(divide(weight * level @ self.gap, weight @ level**2))
            residual = self.gap - np.average(self.gap, weights=weight) - tilt * level
            # The line is uncertain far out, but that excuses only a subject whom both methods put there.
            nearer = np.minimum(np.abs(reference - middle), np.abs(self.as_reference(new) - middle))
            distance = divide(np.where(kept, level, nearer) ** 2, weight @ level**2)
            leverage = (self.sd.min() / self.sd) ** 2 * (1 / weight.sum() + distance)
            self.residual = residual / np.sqrt(np.where(kept, np.maximum(1 - leverage, 0.05), 1 + leverage))
            self.intercept += np.average(self.gap, weights=weight) - tilt * np.average(
                reference, weights=weight
            )
            self.slope += tilt
            # A point that all but sets the line shows nothing of the scatter about it.
            trusted = np.where(kept & (leverage > MAX_LEVERAGE), -1, self.sd / width)
            self.spread = _Spread.of(self.residual / width, self.level, trusted, floor)
            self.sd, earlier = self.spread(self.level) * width, kept
            kept = np.abs(self.residual) <= SUSPECT * self.sd
            if step and np.array_equal(kept, earlier):
                break

    @property
    def gap(self) -> Floats:
        return self.new - self.as_new(self.reference)

    @property
    def level(self) -> Floats:
        return self.reference + divide(self.gap, self.slope) / 2

    def as_new(self, reference: Floats) -> Floats:
        return self.intercept + self.slope * reference

    def as_reference(self, new: Floats) -> Floats:
        return divide(new - self.intercept, self.slope, np.nan)

    def gross(self) -> tuple[np.ndarray, np.ndarray]:
        """Which reference values are gross errors, and which new values."""
        implied, size = self.as_reference(self.new), np.abs(self.residual) / self.sd
        if_new, if_reference = (self.spread(np.nan_to_num(x)) * self.width for x in (self.reference, implied))
        span = self.spread.profile.span
        # The value further outside the others' range is the one at fault; within it, the new method's.
        ends = span.log_level(np.array([span.low, span.high]))
        outside = [np.abs((t := span.log_level(x)) - np.clip(t, *ends)) for x in (self.reference, implied)]
        blames_reference = outside[0] > outside[1]
        slipped = np.where(
            blames_reference,
            _slipped(self.reference, implied, divide(if_reference, abs(self.slope), np.inf)),
            _slipped(self.new, self.as_new(self.reference), if_new),
        )
        slipped &= size > ORDINARY
        size = np.where(slipped, np.abs(self.gap) / np.where(blames_reference, if_reference, if_new), size)
        gross = (
            _beyond_chance(size, np.ones(size.size)) | slipped & (size > SURE_SLIP)
        ) & ~self._follows_bend()
        swapped = self._swapped(size, if_new)
        return gross & blames_reference & ~swapped, gross & ~blames_reference | swapped

    def _follows_bend(self) -> np.ndarray:
        order, score = np.argsort(self.level), self.residual / self.sd
        follows = np.zeros(score.size, dtype=bool)
        for inward in (order, order[::-1]):
            end = np.arange(max(int(END_SHARE * score.size), 1))
            neighbours = score[inward.take(np.add.outer(end, np.arange(1, RUN + 1)), mode="clip")]
            its_way = np.sign(score[inward[end], None]) * neighbours
            follows[inward[end]] = (np.median(its_way[:, :3], axis=1) > BEND) | (its_way > 0).all(axis=1)
        return follows & (np.abs(score) < BEYOND_BENDS)

    def _swapped(self, size: Floats, sd: Floats) -> np.ndarray:
        """The highest and lowest gaps, if exchanging new values mends both and chance gives no such pair."""
        two = np.array([np.argmax(size * np.sign(self.residual)), np.argmin(size * np.sign(self.residual))])
        named = np.isin(np.arange(size.size), two)
        mended = np.abs(self.new[two[::-1]] - self.as_new(self.reference[two])) < ORDINARY * sd[two]
        if not (mended.all() and size[two].min() > ORDINARY):
            return named & False
        chance = exceedance(size[~named], np.ones(size.size - 2), size[two].min(), size[two][None])
        return named & (chance * (size.size / 2) ** 2 * MENDED_BY_CHANCE < FALSE_ALARM)


def _spread_of(values: Floats) -> float:
    return float(np.subtract(*np.quantile(values, [0.75, 0.25])) or np.ptp(values) or 1)


def _median_line(x: Floats, y: Floats) -> tuple[float, float]:
    """Theil's (1950) incomplete method: the median slope between points half the sample apart."""
    order, half = np.lexsort((y, x)), x.size // 2
    rise, run = (values[order[-half:]] - values[order[:half]] for values in (y, x))
    slope = float(np.median(rise[run > 0] / run[run > 0])) if run.any() else 0.0
    return float(np.median(y - slope * x)), slope


def expected_values(study: Study) -> Floats:
    """For each row of the study's table: the value expected, if the reading is a gross error, or else NaN."""
    expected = np.full(len(study.table), np.nan)
    own = {role: expected[rows] for role, rows in study.rows.items()}
    if study.seen_by_both.sum() < MIN_SUBJECTS:
        return np.concatenate([among_replicates(method) for method in study.methods.values()])
    floors = _floor(study.reference), _floor(study.new)
    medians = [
        pd.Series(method.value).groupby(method.subject).median().reindex(range(study.n_subjects)).to_numpy()
        for method in study.methods.values()
    ]
    intercept, slope = _median_line(*(each[study.seen_by_both] for each in medians))
    anchors = divide(medians[1] - intercept, slope, np.nan), intercept + slope * medians[0]
    for (role, method), anchor in zip(study.methods.items(), anchors, strict=True):
        own[role][:] = among_replicates(method, anchor)
    if study.linked:
        _judge_pairs(study, own, medians, floors)

    detected = ~(_undetected(study.reference) | _undetected(study.new))
    sound = study.select(
        **{role: np.isnan(own[role]) & detected[each.subject] for role, each in study.methods.items()}
    )
    if sound.seen_by_both.sum() < MIN_SUBJECTS or (pair := sound.matched).subject.size < MIN_SUBJECTS:
        return expected
    weights = (each / np.median(each) for each in (pair.reference_weight, pair.new_weight))
    gaps = _Gaps(pair.reference, pair.new, np.sqrt(np.maximum(np.maximum(*weights), 1)), floors)
    implied = gaps.as_reference(pair.new), gaps.as_new(pair.reference)
    sds = gaps.spread(np.nan_to_num(implied[0])) / (abs(gaps.slope) or 1), gaps.spread(pair.reference)
    for (role, method), gross, values, sd in zip(
        study.methods.items(), gaps.gross(), implied, sds, strict=True
    ):
        by_subject = np.full((2, study.n_subjects), np.nan)
        by_subject[:, pair.subject[gross]] = values[gross], sd[gross]
        wanted, reach = by_subject[:, method.subject]
        # If most of a subject's readings are wrong alike, the one that they contradicted may be right.
        cleared = (np.abs(method.value - wanted) < ORDINARY * reach) & ~np.isnan(own[role])
        own[role][:] = np.where(np.isnan(wanted), own[role], np.where(cleared, np.nan, wanted))
    return expected


def _judge_pairs(
    study: Study, own: dict[str, Floats], medians: list[Floats], floors: tuple[float, float]
) -> None:
    """The true value may swing between occasions, so a reading that has a partner is judged by that alone."""
    reference, new = study.pairs
    if (reference.count > 0).sum() < MIN_SUBJECTS:
        return
    gaps = _Gaps(reference.value, new.value, np.ones(new.value.size), floors)
    by_range = gaps.gross()
    moved = [
        np.abs(slope * (method.value - median[method.subject]))
        for method, median, slope in zip(study.pairs, medians, (gaps.slope, 1), strict=True)
    ]
    # Among three or more, the reading that strays from its own method's is at fault.
    blames_reference = np.where(
        (new.count[new.subject] > 2) & (np.maximum(*moved) > np.abs(gaps.gap) / 2),
        moved[0] > moved[1],
        by_range[0],
    )
    gross = by_range[0] | by_range[1]
    places: tuple[Ints, Ints] = study.partners
    own["reference"][places[0]] = np.where(gross & blames_reference, gaps.as_reference(new.value), np.nan)
    own["new"][places[1]] = np.where(gross & ~blames_reference, gaps.as_new(reference.value), np.nan)
