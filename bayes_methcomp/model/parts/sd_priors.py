"""The priors of an SD curve, which depend on how directly the readings show it."""

import numpy as np

from bayes_methcomp.model.parts.base import MAY_VANISH_SHAPE, Free, Rough, Span
from bayes_methcomp.model.priors import Gamma, LogNormal, Prior

# Set by judgement, to be weak: 95% of the prior of an SD is within a factor of 19 of its rough value,
# and of the ratio between the range's ends within a factor of 12 of one.
SD_LOG_SD = 1.5
RATIO_LOG_SD = 1.25
# Over a wide range, this share of its logarithm keeps an SD proportional to the level within 1.3 SDs.
RATIO_PER_LOG_RANGE = 0.75
# These were set by simulating the manual's designs, with other seeds, until the SDs' intervals covered.
SUBTRACTED_SHAPE = 2.0
EFFECT_RATIO_NARROWING = 0.8
EFFECT_RATIO_LOG_SD = 0.6
BORROWED_LOG_SD = 0.8
BORROWED_PER_LOG_RATIO = 0.6
# Set by judgement: an SD found by subtraction has this many times the whole as its prior mean. A range
# counts as positive if it dips below zero by less than this share of its top, and spans at most this ratio.
WHOLES = 2
SLIGHT_DIP = 0.1
MAX_RANGE = 1000


def sd_parameters(component: str, span: Span, rough: Rough) -> tuple[Free, Free]:
    """The SD at the centre, and the ratio of the SDs at the ends of the range."""
    curve, reference = rough.sds[component], rough.sds["reference"]
    may_vanish = component in ("subject_effect", "occasion")
    unreplicated = component == "new" and rough.study.new.count.max() < 2
    subtracted = may_vanish or unreplicated or rough.study.linked
    whole = rough.gap_sd / (abs(rough.slope) if component in ("reference", "occasion") else 1)
    # An SD found by subtraction from the whole is known only to within this.
    blur = whole * rough.error**0.5 if subtracted else 0
    prior: Prior = LogNormal(float(curve[1]), SD_LOG_SD)
    if subtracted:
        # No method is free of error, and a prior that allowed it would pull a poorly seen SD to zero.
        prior = Gamma(WHOLES * whole, MAY_VANISH_SHAPE if may_vanish else SUBTRACTED_SHAPE)
    if curve[1] < 2 * blur:
        curve = max(curve[1], blur / 2) * reference / reference[1]

    log_sd = max(RATIO_LOG_SD, RATIO_PER_LOG_RANGE * _log_range(span))
    limit, ratio = 2 * np.exp(log_sd), LogNormal(1.0, log_sd)
    if component == "new" and subtracted:
        # One reading says little about shape, and methods for one analyte tend to share it.
        shared = float(np.clip(reference[2] / reference[0], 1 / limit**2, limit**2))
        ratio = LogNormal(shared, max(BORROWED_LOG_SD, BORROWED_PER_LOG_RATIO * abs(float(np.log(shared)))))
    elif component == "subject_effect":
        ratio = LogNormal(1.0, max(EFFECT_RATIO_LOG_SD, log_sd - EFFECT_RATIO_NARROWING))
    return (
        Free(prior, curve[1], rough.error, knee=blur / 2),
        Free(ratio, np.clip(curve[2] / curve[0], 1 / limit, limit), 3 * rough.error),
    )


def _log_range(span: Span) -> float:
    """The logarithm of top over bottom; zero unless the range is all but positive."""
    if span.high <= 0 or span.low <= -SLIGHT_DIP * span.high:
        return 0.0
    return float(np.log(span.high / max(span.low, span.width / MAX_RANGE)))
