"""From draws to the package's one table shape."""

from typing import Any

import numpy as np
import pandas as pd

from bayes_methcomp.arrays import Floats


def interval_table(
    draws: Floats, index: Any, prob: float, *, estimate: Floats | None = None, simultaneous: bool = False
) -> pd.DataFrame:
    """Summarise a column of draws per row of the table; the estimate defaults to their median.

    A simultaneous band is the narrowest pointwise one that holds `prob` of the drawn curves whole.
    """
    curves = np.ascontiguousarray(draws.T)
    ordered = np.sort(curves, axis=1)
    size = ordered.shape[1]
    rank = max(size * (1 - prob) / 2 - 0.5, 0)
    if simultaneous and len(curves) > 1:
        inside, outside = 0, int(rank) + 1
        while outside - inside > 1:
            trial = (inside + outside) // 2
            escapes = (curves < ordered[:, [trial]]) | (curves > ordered[:, [-1 - trial]])
            inside, outside = (trial, outside) if escapes.any(axis=0).mean() <= 1 - prob else (inside, trial)
        rank = inside

    def at_rank(position: float) -> Floats:
        below = int(position)
        share = position - below
        return ordered[:, below] * (1 - share) + ordered[:, below + 1] * share if share else ordered[:, below]

    lower, upper = at_rank(rank), at_rank(size - 1 - rank)
    middle = at_rank((size - 1) / 2) if estimate is None else estimate
    # A plug-in estimate on a boundary, such as an SD of zero, belongs inside its own interval.
    columns = {"estimate": middle, "lower": np.minimum(lower, middle), "upper": np.maximum(upper, middle)}
    return pd.DataFrame(columns, index=index)
