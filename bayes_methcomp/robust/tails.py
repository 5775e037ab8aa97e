"""What residuals show of their own tails."""

import numpy as np
from scipy.special import betaincinv, betaln, softmax, stdtr

from bayes_methcomp.arrays import Floats
from bayes_methcomp.intervals.wald import HALF_NORMAL, N_DRAWS
from bayes_methcomp.model.parts.base import UNPLACED
from bayes_methcomp.model.parts.skewed_errors import SkewedStudentErrors
from bayes_methcomp.model.priors import LogNormal

_LAW = SkewedStudentErrors(UNPLACED, standardised=True)
# The prior of the degrees of freedom less 2 is wide, since the SDs do not rest on it. The skew's is Cauchy,
# with this scale plus the second over the degrees of freedom: tails are often heavy on one side alone. Set
# by judgement, to yield to the blood pressures and not to chance.
_PRIOR = LogNormal(10.0, 1.6)
SKEW_SCALES = 0.05, 1.0
# Tails count as heavy if Geary's ratio is so many standard errors above a normal sample's. Set by
# judgement: about 3% of normal samples pass it.
HEAVY_ERRORS = 2.0
# The values above this share show how fast their tail falls. Set by judgement.
TAIL_START = 0.85
# Degrees of freedom, and scales as multiples of the residuals' median size, for `exceedance`.
_DFS = np.geomspace(2, 100, 14)[:, None]
_SCALES = np.geomspace(0.5, 5, 41)
# The prior of those degrees of freedom is log-normal. Set by judgement: 95% of it is below 44.
_LOG_DF_MEAN, _LOG_DF_SD = np.log(10), 0.9


def _pooled(values: Floats, weight: Floats) -> tuple[Floats, Floats]:
    """The means and weights of cells 5% wide, so that the cost is the same for any study."""
    cell = np.floor(np.round(20 * np.arcsinh(2 * values), 6)).astype(int)
    total = np.bincount(cell := cell - cell.min(), weight)
    return np.bincount(cell, weight * values)[total > 0] / total[total > 0], total[total > 0]


def _narrowed(axis: Floats, mass: Floats) -> Floats:
    held = np.flatnonzero(mass > 1e-4)
    return np.linspace(axis[max(held[0] - 1, 0)], axis[min(held[-1] + 1, axis.size - 1)], axis.size)


def tails_and_skew(residuals: Floats, size: int, rng: np.random.Generator) -> dict[str, Floats]:
    """The parameters of `SkewedStudentErrors`: their medians, then `size` draws.

    Each row of residuals, in SDs, is one subject's, and counts as one observation.
    """
    means, weight = _pooled(residuals.ravel(), np.full(residuals.size, 1 / residuals.shape[1]))
    axes = [np.linspace(np.log(0.05), np.log(2000), 24), np.linspace(-0.9, 0.9, 19)]
    # The second grid covers only where the first found any mass.
    for first in (True, False):
        log_excess, skew = axes[0][:, None], axes[1]
        params = {"degrees_of_freedom": 2 + np.exp(log_excess)[..., None], "skew": skew[:, None]}
        scale = SKEW_SCALES[0] + SKEW_SCALES[1] / (2 + np.exp(log_excess))
        log_prior = _PRIOR.log_kernel(np.exp(log_excess)) - np.log(scale + skew**2 / scale)
        mass = softmax(_LAW.log_density(means, params) @ weight + log_prior)
        margins = mass.sum(axis=1), mass.sum(axis=0)
        if first:
            axes = [_narrowed(axis, margin) for axis, margin in zip(axes, margins, strict=True)]
    cells = np.unravel_index(rng.choice(mass.size, size, p=mass.ravel()), mass.shape)
    log_excess, skew = (
        np.r_[
            np.interp(0.5, np.cumsum(margin) - margin / 2, axis),
            axis[cell] + (axis[1] - axis[0]) * rng.uniform(-0.5, 0.5, size),
        ]
        for axis, margin, cell in zip(axes, margins, cells, strict=True)
    )
    return {"degrees_of_freedom": 2 + np.exp(log_excess), "skew": skew}


def are_heavy(sizes: Floats, n_effective: float) -> bool:
    """Whether these absolute residuals have plainly heavier tails than normal, by Geary's (1935) ratio."""
    ratio = HALF_NORMAL * sizes.mean() / np.sqrt(np.mean(sizes**2))
    return bool(1 - ratio > HEAVY_ERRORS * np.sqrt((np.pi - 3) / 2 / n_effective))


def centile(values: Floats, share: float, n_effective: float, ranks: Floats | None = None) -> Floats:
    """The value that a new one stays below with this chance, then its confidence limits at these `ranks`.

    They come from the order statistics' beta distribution, and by default are `N_DRAWS` sorted draws.
    Beyond the largest value the tail is taken as exponential.
    """
    ranks = (np.arange(N_DRAWS) + 0.5) / N_DRAWS if ranks is None else ranks
    order = share * (n_effective + 1)
    shares = np.r_[share, betaincinv(order, n_effective + 1 - order, ranks)]
    # Values that are not independent reach no further than so many independent ones would.
    last = n_effective / (n_effective + 1)
    inner, top = np.quantile(values, [last * TAIL_START, last], method="weibull")
    rate = (top - inner) / np.log((1 - last * TAIL_START) / (1 - last))
    beyond = np.maximum(np.log((1 - last) / np.maximum(1 - shares, 1e-12)), 0)
    places = np.minimum(shares, last) * (values.size + 1) - 1
    return np.interp(places, np.arange(values.size), np.sort(values, axis=None)) + rate * beyond


def widening(sizes: Floats, coverage: float, n_effective: float, rng: np.random.Generator) -> Floats:
    """What a limit must be multiplied by to hold its coverage: the estimate, then `N_DRAWS` draws.

    `sizes` are absolute residuals over that limit. Unless their tails are heavy, it is one.
    """
    if not are_heavy(sizes, n_effective):
        return np.ones(N_DRAWS + 1)
    factor = centile(sizes, coverage, n_effective)
    if factor[0] <= 1:
        return np.ones(N_DRAWS + 1)
    # The limit's own draws already carry the uncertainty of the sizes' scale.
    departure = np.log(np.maximum(factor[1:] / factor[0], 0.1))
    own = max(1 - sizes.var() / sizes.mean() ** 2 / n_effective / max(departure.var(), 1e-12), 0)
    return factor[0] * np.exp(np.r_[0, np.sqrt(own) * rng.permutation(departure)])


def effective_size(values: np.ndarray, cluster: np.ndarray) -> float:
    """How many independent values would give their mean as exactly: from one a cluster to all of them."""
    centred, n_clusters = values - values.mean(), np.unique(cluster).size
    between = np.sum(np.bincount(cluster, centred) ** 2)
    return float(
        np.clip(values.size * (centred @ centred) / between if between else 0, n_clusters, values.size)
    )


def exceedance(sizes: Floats, weight: Floats, cut: float, beyond: Floats) -> Floats:
    """The chance that one more residual is larger than each of `beyond`, given the sizes below `cut`.

    Given a matrix, it is the chance that as many more residuals are larger than each of a row.
    """
    means, weight = _pooled(sizes[sizes < cut], weight[sizes < cut])
    typical = np.interp(0.5, (np.cumsum(weight) - weight / 2) / weight.sum(), means)
    # A median of zero, as ties give, says nothing of the scale.
    scale, df = _SCALES * max(typical, np.average(means, weights=weight) / 2, 1e-3), _DFS
    kernel = -(df + 1) / 2 * (np.log1p((means / scale[:, None]) ** 2 / df[..., None]) @ weight)
    normaliser = np.log(scale * np.sqrt(df) * (1 - 2 * stdtr(df, -cut / scale))) + betaln(df / 2, 0.5)
    mass = softmax(kernel - weight.sum() * normaliser - ((np.log(df) - _LOG_DF_MEAN) / _LOG_DF_SD) ** 2 / 2)
    held = np.nonzero(mass > 1e-9)
    chances = 2 * stdtr(df[held[0], 0], -np.reshape(beyond, (len(beyond), -1, 1)) / scale[held[1]])
    return chances.prod(axis=1) @ mass[held]
