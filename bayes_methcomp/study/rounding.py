"""The unit that readings were rounded to."""

import numpy as np

from bayes_methcomp.arrays import Floats

# Set by judgement: so many of the readings must lie within this share of a step of a multiple of it,
# which allows for a few typed with more digits, and for single precision.
SHARE_ON_STEPS = 0.95
NEARNESS = 0.02
# Sparse readings may be up to so many steps from their nearest neighbour.
MAX_STEPS_APART = 10
# So many readings show the step as well as all would.
N_TRIED = 2000


def common_step(*series: Floats) -> float:
    """The largest step whose multiples, from one origin, hold each series of readings; zero if none does."""
    series = tuple(np.sort(values)[:: 1 + values.size // N_TRIED] for values in series if values.size)
    distinct, counts = np.unique(np.concatenate([[], *series]), return_counts=True)
    gaps = np.diff(distinct)
    gaps = np.sort(gaps[gaps > 1e-12 * np.abs(distinct).max(initial=0)])
    if not gaps.size:
        return 0.0
    origin = distinct[counts.argmax()]
    for gap in (gaps[gaps.size // 2], gaps[gaps.size // 4], *gaps[0] / np.arange(1, MAX_STEPS_APART + 1)):
        # The whole range fixes the step more exactly than one gap does.
        multiples = np.round(gaps / gap)
        fits = (np.abs(gaps / gap - multiples) < NEARNESS) & (multiples > 0)
        step = gaps[fits].sum() / multiples[fits].sum()
        in_steps = ((values - origin) / step for values in series)
        if all(np.mean(np.abs(each - np.round(each)) < NEARNESS) >= SHARE_ON_STEPS for each in in_steps):
            return float(step)
    return 0.0
