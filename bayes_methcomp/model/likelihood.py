"""A subject's likelihood given its true value, as a table shared by subjects of like pattern.

Given the true value, readings are jointly normal, so their log density is a weighted sum of a few
products of sufficient statistics. The weights, one row per true value and pattern, hold every
parameter and every logarithm. The products, one row per subject, hold the data. A subject's
pattern is its numbers of readings and, if they have any, their times.
"""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np

from bayes_methcomp.arrays import Floats, Tensor
from bayes_methcomp.model.model import Model
from bayes_methcomp.model.parts.base import Values
from bayes_methcomp.model.parts.effect import EqualEffect
from bayes_methcomp.model.parts.movement import Occasions, Steady, Trend
from bayes_methcomp.study.readings import Readings
from bayes_methcomp.study.study import Study

type Product = tuple[str, str]

# A normal curve narrower than this share of the grid's step would slip between the nodes. The
# trapezoid rule's error is 2 exp(-2 pi^2 share^2), which is 0.2% here.
NARROWEST = 0.6


def can_collapse(model: Model) -> bool:
    """Whether a subject's readings are normal given its true value and scale, as the table needs."""
    # A movement does not stay normal through a curve, and an equal effect needs the curve's slope.
    return model.bias.straight or (
        isinstance(model.movement, Steady) and not isinstance(model.methods["reference"].effect, EqualEffect)
    )


class Quadratic:
    """Minus twice a normal log density: a weight for each product of statistics, and the rest.

    A statistic that is `known` for each row of the table enters by its value.
    """

    def __init__(self, xp: Any, known: Values) -> None:
        self.xp, self.known = xp, known
        self.weights: dict[Product, Tensor] = {}
        self.log_determinant: Tensor = 0.0
        self.determinant: Tensor = 1.0

    def add(self, weight: Tensor, first: str, second: str = "one") -> None:
        """Add a multiple of one statistic, or of the product of two."""
        if first in self.known:
            weight, first = weight * self.known[first], "one"
        key = (min(first, second), max(first, second))
        self.weights[key] = self.weights[key] + weight if key in self.weights else weight

    def add_square(self, weight: Tensor, terms: Values) -> None:
        """Add a multiple of the square of a linear combination of statistics."""
        for name in [name for name in terms if name in self.known]:
            rest = {other: term for other, term in terms.items() if other != name}
            terms = _combine(rest, {"one": terms[name]}, self.known[name])
        names = list(terms)
        for index, first in enumerate(names):
            scaled = weight * terms[first]
            self.add(scaled * terms[first], first, first)
            for second in names[index + 1 :]:
                self.add(2 * scaled * terms[second], first, second)

    def integrate(self, effect: str) -> None:
        """Integrate out a standard normal effect, by completing the square.

        With z the effect, the form holds ``a z^2 + 2 z b``, where b is linear in the statistics. Adding
        z's own ``z^2`` and integrating leaves ``-b^2 / (1 + a)``, and ``1 + a`` in the determinant.
        """
        if (effect, effect) not in self.weights:
            return
        precision = 1 + self.weights.pop((effect, effect))
        partners = {}
        for first, second in [key for key in self.weights if effect in key]:
            partners[second if first == effect else first] = self.weights.pop((first, second)) / 2
        self.add_square(-1 / precision, partners)
        self.determinant = self.determinant * precision

    def columns(self) -> list[Tensor]:
        """The weights, in the order of their products' names."""
        return [self.weights[key] for key in sorted(self.weights)]


def statistics(model: Model, study: Study) -> tuple[dict[str, Floats], dict[str, Floats], dict[str, Floats]]:
    """Return each subject's sufficient statistics and pattern, and the origins of the readings."""
    # Measuring from the middle keeps the expanded squares from cancelling.
    new_origin = float(np.median(study.new.value)) if study.new.value.size else 0.0
    origins = {"reference": model.span.centre, "new": new_origin}
    data: dict[str, Floats] = {"one": np.ones(study.n_subjects)}
    pattern: dict[str, Floats] = {}

    def describe(name: str, method: Readings, origin: float) -> None:
        pattern[f"{name}_count"] = method.count.astype(float)
        data[f"{name}_mean"] = np.where(method.count > 0, method.mean - origin, 0)
        data[f"{name}_squares"] = method.sum_of_squares

    for index, (role, method) in enumerate(study.methods.items()):
        if isinstance(model.movement, Occasions):
            paired = study.pairs[index]
            describe(f"paired_{role}", paired, origins[role])
            keys = [part.replicate * study.n_subjects + part.subject for part in (method, paired)]
            method = method.select(~np.isin(keys[0], keys[1]))
        describe(role, method, origins[role])
        ties = model.methods[role].tie_variance * study.lines[role].df
        data[f"{role}_squares"] = data[f"{role}_squares"] + ties
        if isinstance(model.movement, Trend):
            line = study.lines[role]
            data |= {f"{role}_squares": line.squares, f"{role}_slope": line.slope}
            pattern |= {f"{role}_time": line.time_mean, f"{role}_time_squares": line.time_squares}
    if isinstance(model.movement, Occasions):
        data["paired_products"] = study.paired_products
    if isinstance(model.movement, Trend):
        # Subjects seldom share their times, and so their rows; the table is then cheaper with the data in it.
        pattern |= {name: data.pop(name) for name in list(data) if name != "one"}
    if _count_is_data(model):
        data["root_count"] = np.sqrt(pattern.pop("reference_count"))
        data["reference_mean"] = data["reference_mean"] * data["root_count"]
    return data, pattern, {f"{role}_origin": np.array(origin) for role, origin in origins.items()}


def _count_is_data(model: Model) -> bool:
    """Whether subjects with different numbers of reference readings can share rows of the table."""
    return isinstance(model.movement, Steady) and not model.methods["reference"].effect.present


def weight_table(
    model: Model, params: Values, basis: Values, xp: Any = np
) -> tuple[list[Tensor], list[list[Product]]]:
    """Return the table's columns, and the products of statistics that each of its two blocks multiplies.

    Each block starts with a column of logarithms. The first has the log density per reference reading, then
    the reference's weights if it has a scale of its own. The second has the log of all that is free of data,
    then the other weights. It is repeated for each group of the effect.
    """
    sds = {role: model.effect_sd(role, params, basis, xp) for role in model.methods}
    variances = {role: model.working_variance(role, params, basis, xp) for role in model.methods}
    misses = {
        role: basis[f"{role}_origin"] - each.bias(params, basis) for role, each in model.methods.items()
    }
    constant = basis["log_step"] + model.trait.log_density(params, basis, xp)
    columns = []
    for effect, own in product(*model.mixtures("new", params, xp)):
        shift, variance = effect.mean * sds["new"], variances["new"]
        if not model.has_effect:
            shift = own.mean * xp.sqrt(variance) if model.errors.skewed else 0.0
            # Only an error seen through one reading can shrink this far; the grid is then refined.
            slope = params.get("proportional_bias", params.get("curve_slope", 0.0))
            variance = own.sd**2 * xp.maximum(variance, (NARROWEST * slope * basis["step"]) ** 2)
        first, second = _forms(
            model,
            params,
            basis,
            misses | {"new": misses["new"] - shift},
            sds | {"new": effect.sd * sds["new"]},
            variances | {"new": variance},
            xp,
        )
        log_determinant = sum(form.log_determinant + xp.log(form.determinant) for form in (first, second))
        columns += [constant + np.log(effect.share * own.share) - log_determinant / 2, *second.columns()]
    per_reference_reading = -xp.log(variances["reference"]) / 2 if _count_is_data(model) else 0.0
    return [per_reference_reading, *first.columns(), *columns], [
        sorted(first.weights),
        sorted(second.weights),
    ]


def _forms(
    model: Model, params: Values, basis: Values, misses: Values, effect_sds: Values, variance: Values, xp: Any
) -> tuple[Quadratic, Quadratic]:
    """The two blocks, for one group. `misses` has each method's origin less its mean."""
    first, second = Quadratic(xp, basis), Quadratic(xp, basis)
    forms = {"reference": first if model.errors.by_method else second, "new": second}

    def miss(role: str, statistic: str) -> dict[str, Tensor]:
        """A mean reading less what the true value and the subject effect explain."""
        terms = {statistic: 1.0, "one": misses[role]}
        if model.methods[role].effect.present:
            terms[f"{role}_effect"] = -effect_sds[role]
        return terms

    if isinstance(model.movement, Occasions):
        variance = _add_pairs(forms, model, params, basis, variance, miss)
    for role, form in forms.items():
        precision, terms = 1 / variance[role], miss(role, f"{role}_mean")
        form.add(precision, f"{role}_squares")
        if role == "reference" and _count_is_data(model):
            form.add_square(precision, {"reference_mean": 1.0, "root_count": terms["one"]})
            continue
        if isinstance(model.movement, Trend):
            scale = params["proportional_bias"] if role == "new" else 1.0
            trend = {"one": -scale * Trend.mean(params, basis), "trend": -scale * params["trend_sd"]}
            form.add_square(basis[f"{role}_time_squares"] * precision, {f"{role}_slope": 1.0} | trend)
            if role == "new":  # The reference's mean time is zero by definition.
                terms = _combine(terms, trend, basis["new_time"])
        form.add_square(basis[f"{role}_count"] * precision, terms)
        form.log_determinant = form.log_determinant + basis[f"{role}_count"] * xp.log(variance[role])
    for role, form in forms.items():
        form.integrate(f"{role}_effect")
    second.integrate("trend")
    return first, second


def _add_pairs(
    forms: dict[str, Quadratic],
    model: Model,
    params: Values,
    basis: Values,
    variance: Values,
    miss: Callable[[str, str], dict[str, Tensor]],
) -> dict[str, Tensor]:
    """Add the simultaneous pairs, as reference and then new given reference.

    Returns the variances of the readings that have no partner.
    """
    slope, count = params["proportional_bias"], basis["paired_reference_count"]
    first, form = forms.values()
    swing = model.sds["occasion"](params, basis, form.xp) ** 2
    # The bivariate normal's regression of the new reading on the reference's, and what it leaves.
    marginal = variance["reference"] + swing
    gain = slope * swing / marginal
    conditional = variance["new"] + slope * gain * variance["reference"]
    reference = miss("reference", "paired_reference_mean")
    first.add_square(count / marginal, reference)
    first.add(1 / marginal, "paired_reference_squares")
    form.add_square(count / conditional, _combine(miss("new", "paired_new_mean"), reference, -gain))
    form.add(gain**2 / conditional, "paired_reference_squares")
    form.add(-2 * gain / conditional, "paired_products")
    form.add(1 / conditional, "paired_new_squares")
    form.log_determinant = form.log_determinant + count * form.xp.log(marginal * conditional)
    return {"reference": marginal, "new": variance["new"] + slope**2 * swing}


def _combine(first: Values, second: Values, factor: Tensor) -> dict[str, Tensor]:
    return dict(first) | {name: first.get(name, 0.0) + factor * term for name, term in second.items()}
