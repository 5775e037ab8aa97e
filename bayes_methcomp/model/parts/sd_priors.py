"""The priors of an SD curve, which depend on how directly the readings show it."""

import numpy as np

from bayes_methcomp.model.parts.base import MAY_VANISH_SHAPE, Free, Rough, Span
from bayes_methcomp.model.priors import Gamma, LogNormal, Normal, Prior

# Set by judgement, to be weak: 95% of the prior of an SD is within a factor of 19 of its rough value,
# and of the ratio between the range's ends within a factor of 12 of one.
SD_LOG_SD = 1.5
RATIO_LOG_SD = 1.25
# Over a wide range, this share of its logarithm keeps an SD proportional to the level within 1.3 SDs.
RATIO_PER_LOG_RANGE = 0.75
# These were set by simulating the manual's designs, with other seeds, until the SDs' intervals covered.
SUBTRACTED_SHAPE = 2.0
EFFECT_PER_LOG_RATIO = 0.25
BORROWED_SHAPE_SD = 0.5
EFFECT_RATIO_LOG_SD = 0.7
BORROWED_LOG_SD = 1.0
BORROWED_PER_LOG_RATIO = 0.6
# A log ratio that is poorly seen is expected to be half the reference's, or within this much of it.
MAX_SHRINKAGE = 0.7
# The prior SD of a flexible curve's shape, per unit of the range's logarithm and at most. A narrow range
# cannot tell the shapes apart, nor needs to. A falling curve's is divided by 1 + this many times its
# fall. Set by simulating other designs than the manual's, until intervals covered and grew by under 25%.
SHAPE_SD_PER_LOG_RANGE = 0.25
MAX_SHAPE_SD = 1.0
FALL_NARROWING = 4
PROPORTIONAL_SHARE = 0.35
# For an SD that is level and then outgrows the level, as a constant plus a square does, at shape 4.
ACCELERATING = Normal(3.5, 0.7)
# Set by judgement: an SD found by subtraction has this many times the whole as its prior mean.
WHOLES = 2


def ratio_log_sd(span: Span) -> float:
    """The prior SD of the logarithm of the ratio of the SDs at the ends of the range."""
    return max(RATIO_LOG_SD, RATIO_PER_LOG_RANGE * span.log_level(span.high))


def shape_prior(top: float, log_ratio: float) -> Normal:
    """Of a flexible curve that rises by about this much while the log level rises by `top`.

    It is centred on the straight line, and moves to a power as the SD comes to outgrow the level.
    """
    shortfall = (top - log_ratio) / max(top, 1)
    sd = min(SHAPE_SD_PER_LOG_RANGE * max(top, log_ratio), MAX_SHAPE_SD)
    # Every shape gives the same curve when the SD is proportional to the level, and a wide prior then
    # only slows the sampler.
    sd *= np.clip(PROPORTIONAL_SHARE + 3 * abs(shortfall), 0, 1) / (1 + FALL_NARROWING * max(-log_ratio, 0))
    return Normal(float(np.clip(0.5 + 5 * shortfall, 0.1, 1)), float(sd))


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

    log_sd = ratio_log_sd(span)
    limit, ratio = 2 * np.exp(2 * log_sd), LogNormal(1.0, log_sd)
    # One reading says little about shape, and methods for one analyte tend to share it.
    shared = float(np.log(np.clip(reference[2] / reference[0], 1 / limit, limit)))
    expected = float(np.exp(shared - np.clip(shared / 2, -MAX_SHRINKAGE, MAX_SHRINKAGE)))
    if component == "new" and subtracted:
        ratio = LogNormal(expected, max(BORROWED_LOG_SD, BORROWED_PER_LOG_RATIO * abs(shared)))
    elif component == "subject_effect":
        ratio = LogNormal(expected, max(EFFECT_RATIO_LOG_SD, EFFECT_PER_LOG_RATIO * abs(shared)))
        # What subtraction leaves at the ends of the range is too noisy to start from.
        curve = curve[1] * np.array([1, 1, expected])
    return (
        Free(prior, curve[1], rough.error, knee=blur / 2),
        Free(ratio, np.clip(curve[2] / curve[0], 1 / limit, limit), 3 * rough.error),
    )
