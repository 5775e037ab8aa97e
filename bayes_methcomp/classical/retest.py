"""`fit_repeatability`: Sevrukov, Bland and Kondos's (2005) half-normal regression of test-retest pairs."""

from typing import Literal, get_args

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from bayes_methcomp.arguments import Numbers, Probability, Seed, checked
from bayes_methcomp.arrays import Floats, as_numbers, divide
from bayes_methcomp.classical.repeatability import (
    ANY_SIGN,
    GROSS,
    Repeatability,
    require_domain,
    require_equal_lengths,
    threshold_table,
)
from bayes_methcomp.exceptions import DataError, listing, warn
from bayes_methcomp.intervals.wald import (
    HALF_NORMAL,
    N_DRAWS,
    Wald,
    least_squares,
    residual_squares,
    robust_least_squares,
    solve_scaled,
)
from bayes_methcomp.model.options import RetestSd
from bayes_methcomp.model.parts.base import UNPLACED, Span
from bayes_methcomp.model.parts.sd import FractionalSd, LinearSd, SdForm
from bayes_methcomp.model.shapes import SECOND_DEGREE
from bayes_methcomp.robust.gross_errors import GrossErrors, announce, outlier_table
from bayes_methcomp.robust.screening import among_replicates, expected_values
from bayes_methcomp.robust.tails import widening
from bayes_methcomp.study.readings import Readings
from bayes_methcomp.study.requirements import require_varying
from bayes_methcomp.study.rounding import common_step
from bayes_methcomp.study.study import GrossErrorPolicy, Study

# Set by judgement, as for a fit's subjects.
MIN_PAIRS = 8
# A line that wins by chance would be biased where the true form bends, so it must win by this much AIC.
# Set by judgement: it doubles the line's penalty.
LINE_MARGIN = 4
# Squared coefficient of variation of a half-normal variable.
HALF_NORMAL_CV2 = np.pi / 2 - 1
# The prior SD of the log ratio of a line's two ends. Set by judgement, only to make the posterior proper.
LOG_RATIO_SD = 3


@checked
def fit_repeatability(
    first: Numbers,
    second: Numbers = "reference",
    *,
    form: Literal["auto"] | RetestSd = "auto",
    as_published: bool = False,
    bayesian: bool = False,
    non_negative: bool | None = None,
    coverage: Probability = 0.95,
    units: str = "",
    gross_errors: GrossErrorPolicy = "exclude",
    seed: Seed = 0,
) -> Repeatability:
    """Estimate how far two readings of an unchanged subject may differ, at each level.

    Parameters
    ----------
    first, second : array_like, or Study and str
        Test and retest readings; or a study and one of its methods, whose first two readings of
        each subject are then the pairs.
    form : {"auto", "sqrt", "proportional", "constant", "linear", "fractional"}
        How the mean absolute difference grows with the level. "auto" takes the best of the first
        four by AIC, or "sqrt" with `as_published`.
    as_published : bool
        Follow the paper: ordinary least squares on all pairs, and the baseline as the true value.
        By default the interval allows for unequal variance, pairs of two zeros carry no weight,
        heavy tails widen the coefficient, and a change is judged at the mean of its two readings.
    bayesian : bool
        Give the exact posterior of normal differences, flat in the log SDs at the range's ends.
    non_negative : bool, optional
        Whether the quantity cannot be negative. By default, whether no reading is.
    coverage : float
        The share of unchanged subjects that the limits hold.
    units : str
        For plots.
    gross_errors : {"exclude", "keep"}
        Whether to leave out a pair that no error of measurement explains. A study read with "keep" keeps it.
    seed : int
        Seed of the draws behind the intervals.

    Returns
    -------
    Repeatability

    Examples
    --------
    >>> import numpy as np, bayes_methcomp as bmc
    >>> rng = np.random.default_rng(1)
    >>> level = rng.uniform(50, 1000, 500)
    >>> first, second = rng.normal(level, level**0.5, (2, 500))
    >>> bmc.fit_repeatability(first, second).form.name
    'sqrt'
    """
    if bayesian and (as_published or form == "fractional"):
        raise DataError("bayesian=True cannot be combined with as_published=True or form='fractional'.")
    left_out: dict[str, int] = {}
    exclude = gross_errors == "exclude" and not as_published
    if isinstance(first, Study):
        exclude &= first.gross_errors == "exclude"
        before, after, units, gross, is_gross = _from_study(first, second, left_out, units, exclude)
    else:
        before, after = (
            as_numbers(first, "first", allow_missing=True),
            as_numbers(second, "second", allow_missing=True),
        )
        require_equal_lengths(before, after, "first and second")
        gross, is_gross = _screened(before, after, getattr(first, "index", None), exclude)
    pairs = pd.DataFrame(
        {"first": before, "second": after, "average": (before + after) / 2, "difference": after - before}
    ).dropna()
    pairs.attrs["given"] = before.size
    left_out["pairs with a missing reading"] = before.size - len(pairs)
    left_out[GROSS] = int(is_gross.sum()) * exclude
    pairs = pairs[~(is_gross & exclude)[pairs.index]]
    has_negative = bool((pairs[["first", "second"]] < 0).to_numpy().any())
    if non_negative and has_negative:
        raise DataError("non_negative=True, but some readings are negative. Leave it out.")
    non_negative = not has_negative if non_negative is None else non_negative
    if form == "auto" and as_published:
        form = "sqrt"
    if form != "auto":
        for name, values in (("first", before), ("second", after)):
            require_domain(
                form,
                np.where(is_gross & exclude, 0, values),
                name,
                first.index if isinstance(first, pd.Series) else None,
            )

    informative = ((pairs["first"] != 0) | (pairs["second"] != 0)).to_numpy() | has_negative
    if informative.sum() < MIN_PAIRS or pairs["average"][informative].nunique() < 4:
        raise DataError(
            f"Too few pairs: {informative.sum()} have a reading other than zero, and a fit "
            f"needs {MIN_PAIRS} at four or more levels."
        )
    if not pairs["difference"].any():
        raise DataError(
            "The two readings are identical in every pair, so they show no error. "
            "Check that one was not copied."
        )
    for name in ("first", "second"):
        require_varying(name, pairs[name].to_numpy())
    used = pairs if as_published else pairs[informative]
    left_out["pairs of two zeros, from the regression only"] = len(pairs) - len(used)
    level, spread = used["average"].to_numpy(), used["difference"].abs().to_numpy()
    candidates = _candidates(level, spread, has_negative, as_published)
    fits = {name: _regress(candidate, level, spread, as_published) for name, candidate in candidates.items()}
    forms = pd.DataFrame(
        {name: _merit(candidates[name], wald, level, spread) for name, wald in fits.items()}
    ).T
    # Readings that cannot be negative differ by at most twice their mean, so a wider limit excludes nothing.
    top, factor = level.max(keepdims=True), ndtri((1 + coverage) / 2) * HALF_NORMAL
    empty = [
        name
        for name, wald in fits.items()
        if name != "constant"
        and non_negative
        and factor * (candidates[name].regressors(top) @ wald.estimate)[0] >= 2 * top[0]
    ]
    # Heavy tails make chance gains in likelihood larger by their dispersion, and the line's price with them.
    squares = (
        divide(spread, np.maximum(candidates["linear"].regressors(level) @ fits["linear"].estimate, 0)) ** 2
    )
    price = (2 + LINE_MARGIN) * max(squares.var() / squares.mean() ** 2 / 2, 1) - 2
    simple = (forms["aic"] + price * (forms.index == "linear")).drop("fractional", errors="ignore")
    chosen = candidates[str(simple.drop(empty, errors="ignore").idxmin()) if form == "auto" else form]
    if chosen.name in empty:
        warn(
            f"With form={chosen.name!r} the limits are wider than any possible difference, so no "
            "change can be detected. Try form='sqrt'."
        )

    rng, wald = np.random.default_rng(seed), fits[chosen.name]
    estimate, draws = wald.estimate, wald.draw(N_DRAWS, rng)
    if bayesian:
        draws = _posterior(chosen, level, spread, rng)
        estimate = np.median(draws, axis=0)
    elif estimate.size == 1 and not as_published:
        draws = estimate * np.exp(draws / estimate - 1)
    # An estimated SD needs a t multiplier to hold its false-change rate.
    terms, tail = chosen.regressors(np.quantile(level, np.linspace(0.1, 0.9, 9))), (1 + coverage) / 2
    relative_variance = np.median(divide(np.var(draws @ terms.T, axis=0), (terms @ estimate) ** 2))
    allowance = (
        1.0 if as_published else float(stdtrit(max(1 / (2 * relative_variance), 3), tail) / ndtri(tail))
    )
    threshold = _zero_threshold(pairs, coverage) if non_negative else None
    limit = factor * chosen.regressors(level) @ estimate
    tails, least = np.ones(N_DRAWS + 1), 0.0
    if not as_published:
        # Where the curve reaches zero, rounding, the lowest pairs and those with a zero still show error.
        step = common_step(pairs["first"].to_numpy(), pairs["second"].to_numpy())
        least = max(
            step, limit[limit > 0].min() / 2, 0 if threshold is None else threshold["estimate"].item()
        )
        tails = widening(spread / np.maximum(limit, least), coverage, level.size, rng)
    announce(gross)
    return Repeatability(
        form=chosen,
        estimate=estimate,
        draws=draws,
        coverage=coverage,
        as_published=as_published,
        non_negative=non_negative,
        units=units,
        interval_kind="credible" if bayesian else "confidence",
        allowance=allowance,
        pairs=pairs,
        forms=forms,
        zero_threshold=threshold,
        tails=tails,
        least=least,
        gross=gross,
        left_out={reason: count for reason, count in left_out.items() if count},
    )


def _from_study(
    study: Study, name: object, left_out: dict[str, int], units: str, exclude: bool
) -> tuple[Floats, Floats, str, pd.DataFrame, np.ndarray]:
    """Each subject's first two readings, their units, their gross errors, and which pairs have one."""
    methods = {method.name: method for method in study.methods.values()} | study.methods
    if not isinstance(name, str) or name not in methods:
        raise DataError(f"The study has no method {name!r}. Choose from {listing(methods)}.")
    if study.design == "time":
        raise DataError(
            "Readings at different times are not test-retest pairs: their differences include real change."
        )
    method = methods[name]
    if (replicated := method.count > 1).sum() < MIN_PAIRS:
        raise DataError(
            f"{method.name} has replicates for {replicated.sum()} subjects, and "
            f"repeatability needs {MIN_PAIRS}."
        )
    readings = np.full((2, study.n_subjects), np.nan)
    used = replicated[method.subject] & (method.place < 2)
    readings[method.place[used], method.subject[used]] = method.value[used]
    left_out["readings after a subject's first two"] = int(np.maximum(method.count - 2, 0).sum())
    rows = next(rows for role, rows in study.rows.items() if study.methods[role] is method)
    expected = np.full(len(study.table), np.nan)
    expected[rows] = np.where(used, expected_values(study)[rows], np.nan)
    gross, is_gross = GrossErrors.of(expected, exclude), method.total(~np.isnan(expected[rows])) > 0
    return readings[0], readings[1], units or method.units, gross.table(study), is_gross


def _screened(before: Floats, after: Floats, index: object, exclude: bool) -> tuple[pd.DataFrame, np.ndarray]:
    """The gross errors, and which pairs have one."""
    whole = np.flatnonzero(~np.isnan(before + after))
    pair, place = np.tile(whole, 2), np.repeat([0, 1], whole.size)
    readings = Readings("", "", before.size, pair, np.r_[before[whole], after[whole]], place)
    gross = GrossErrors.of(among_replicates(readings), exclude)
    found = readings.select(gross.position)
    row = index[found.subject].to_numpy() if isinstance(index, pd.Index) else found.subject
    table = outlier_table(
        gross, row, np.full(row.size, ""), np.array(["first", "second"])[found.replicate], found.value
    )
    return table, found.count > 0


def _candidates(level: Floats, spread: Floats, has_negative: bool, as_published: bool) -> dict[str, SdForm]:
    names = ANY_SIGN if has_negative else get_args(RetestSd)
    candidates = {name: SdForm.kinds[name](UNPLACED) for name in names}
    if has_negative:
        return candidates
    # The powers are chosen with the weights that the fit will have, as a straight line gives them.
    weight = np.ones(level.size) if as_published else _weights(LinearSd(UNPLACED).regressors(level), spread)
    # With this span, zero counts as half the smallest level, and the levels keep their units.
    span = Span(float(level[level > 0].min()), 1.0, float(level.max()))
    candidates["fractional"] = min(
        (FractionalSd(span, powers=powers) for powers in SECOND_DEGREE),
        key=lambda form: residual_squares(form.regressors(level) * weight[:, None], spread * weight),
    )
    return candidates


def _weights(terms: Floats, spread: Floats) -> Floats:
    """Unweighted, a few high pairs would set the whole curve, and could push its low end below zero."""
    if terms.shape[1] == 1:
        return 1 / terms[:, 0]
    fitted, floor = (
        np.full(spread.size, spread.mean()),
        max(spread[spread > 0].min() / 2, spread.mean() / 100),
    )
    for _ in range(25):
        update = terms @ least_squares(terms / fitted[:, None], spread / fitted).estimate
        fitted = np.maximum(update, np.maximum(floor, fitted / 2))
    return 1 / fitted


def _regress(form: SdForm, level: Floats, spread: Floats, as_published: bool) -> Wald:
    terms = form.regressors(level)
    if as_published:
        return least_squares(terms, spread)
    weight = np.ones(level.size) if form.name == "sqrt" else _weights(terms, spread)
    terms, spread = terms * weight[:, None], spread * weight
    robust = robust_least_squares(terms, spread)
    # The jackknife runs short when few pairs carry the fit; normal errors then set the least it can be.
    reach = solve_scaled(terms.T @ terms, terms.T)
    normal = HALF_NORMAL_CV2 * (reach * (terms @ robust.estimate) ** 2) @ reach.T
    larger = normal if np.prod(np.diag(normal) / np.diag(robust.covariance)) > 1 else robust.covariance
    return Wald(robust.estimate, larger, level.size - terms.shape[1])


def _merit(form: SdForm, wald: Wald, level: Floats, spread: Floats) -> dict[str, float]:
    """The paper's residual variance, and the AIC of normal differences at the best overall scale."""
    fitted, n_terms = form.regressors(level) @ wald.estimate, wald.estimate.size
    counted = (level != 0) | (spread != 0)
    sd = np.maximum(fitted[counted], 1e-6 * spread.mean())
    sd = sd * np.sqrt(np.mean((spread[counted] / sd) ** 2))
    n_parameters = n_terms + len(getattr(form, "powers", ()))
    return {
        "residual_variance": np.sum((spread - fitted) ** 2) / (level.size - n_terms),
        "aic": np.sum(np.log(2 * np.pi * sd**2) + 1) + 2 * n_parameters,
    }


def _posterior(form: SdForm, level: Floats, spread: Floats, rng: np.random.Generator) -> Floats:
    """The scale is conjugate, and a line's one remaining parameter is integrated on a grid."""
    terms, size = form.regressors(level), level.size
    shapes = np.ones((1, 1))
    if terms.shape[1] == 2:
        ends = form.regressors(np.array([level.min(), level.max()]))
        bounds = np.array([-8.0, 8.0])
        for _ in range(3):
            log_ratio = np.linspace(bounds[0], bounds[1], 201)
            shapes = np.linalg.solve(ends, np.exp(np.outer([-0.5, 0.5], log_ratio))).T
            log_mass = _marginal(shapes, terms, spread)[0] - (log_ratio / LOG_RATIO_SD) ** 2 / 2
            held = np.flatnonzero(log_mass > log_mass.max() - 12)
            bounds = log_ratio[[max(held[0] - 1, 0), min(held[-1] + 1, 200)]]
    else:
        log_mass = np.zeros(1)
    mass = np.exp(log_mass - log_mass.max())
    chosen = rng.choice(mass.size, N_DRAWS, p=mass / mass.sum())
    scale = np.sqrt(_marginal(shapes, terms, spread)[1][chosen] / rng.chisquare(size, N_DRAWS))
    return shapes[chosen] * scale[:, None] / HALF_NORMAL


def _marginal(shapes: Floats, terms: Floats, spread: Floats) -> tuple[Floats, Floats]:
    log_sds, squares = np.array(
        [(np.log(terms @ shape).sum(), np.sum((spread / (terms @ shape)) ** 2)) for shape in shapes]
    ).T
    return -log_sds - spread.size / 2 * np.log(squares), squares


def _zero_threshold(pairs: pd.DataFrame, coverage: float) -> pd.DataFrame | None:
    """A centile of the other reading in pairs with one zero, with the order statistics that bracket it."""
    values = np.sort(2 * pairs.loc[(pairs["first"] == 0) != (pairs["second"] == 0), "average"].to_numpy())
    size = values.size
    # With fewer, even the largest is exceeded more often than the limits promise.
    if (size + 1) * coverage > size + 1e-9:
        return None
    reach = ndtri(0.975) * np.sqrt(size * coverage * (1 - coverage))
    lower, upper = np.ceil(size * coverage + np.array([-reach, reach])).astype(int)
    estimate = float(np.quantile(values, coverage, method="weibull"))
    return threshold_table(
        estimate, values[max(lower, 1) - 1], values[upper - 1] if upper <= size else np.inf
    )
