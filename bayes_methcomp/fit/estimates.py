"""The core of a fit: its draws, and the tables of bias and precision."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import fdtrc, stdtr

from bayes_methcomp import __version__
from bayes_methcomp.arguments import Numbers, Probability, checked
from bayes_methcomp.arrays import Floats, as_numbers
from bayes_methcomp.display import number
from bayes_methcomp.exceptions import DataError
from bayes_methcomp.fit.curves import Component, Curves, Method
from bayes_methcomp.fit.sampling import Sampling
from bayes_methcomp.intervals.bands import interval_table
from bayes_methcomp.intervals.wald import Wald
from bayes_methcomp.model.model import Model
from bayes_methcomp.model.priors import Priors
from bayes_methcomp.study.study import Study

N_LEVELS = 51
MAX_LEVELS = 2_000


@cache
def installed_versions() -> dict[str, str]:
    """The versions of this package and of the libraries behind its numbers."""
    libraries = ("numpy", "scipy", "pandas", "numba", "pymc", "nutpie", "arviz")
    return {"bayes_methcomp": __version__} | {name: version(name) for name in libraries}


@dataclass(frozen=True, eq=False, repr=False)
class Estimates:
    """A study, a model and draws of its parameters. `Fit` documents the attributes."""

    study: Study
    model: Model
    estimator: str
    settings: dict[str, Any]
    draws: dict[str, Floats]
    levels: Floats
    point: dict[str, float] | None = None
    wald: Wald | None = None
    priors: Priors | None = None
    sampling: Sampling | None = None
    versions: dict[str, str] = field(default_factory=lambda: dict(installed_versions()))

    @property
    def interval_kind(self) -> str:
        """``"credible"`` or ``"confidence"``."""
        return "credible" if self.estimator == "bayes" else "confidence"

    @property
    def label(self) -> str:
        """The estimator's name, as plots show it."""
        if self.estimator == "bayes":
            return "Full Bayes"
        return "Empirical Bayes" + (", as published" if self.settings["as_published"] else "")

    @cached_property
    def typical(self) -> dict[str, float]:
        """One value of each parameter: the estimate, or the posterior median."""
        return self.point or {name: float(np.median(values)) for name, values in self.draws.items()}

    @property
    def decision_levels(self) -> Floats:
        """The 10th, 50th and 90th centile of the subjects' estimated true values."""
        return np.nanquantile(self.levels, [0.1, 0.5, 0.9])

    def thinned(self, most: int) -> dict[str, Floats]:
        """Return at most this many draws of each parameter, evenly spaced."""
        stride = -(-len(self.draws["trait_scale"]) // most)
        return {name: values[::stride] for name, values in self.draws.items()}

    def _levels(self, at: ArrayLike | None) -> Floats:
        levels = (
            np.linspace(self.model.low, self.model.high, N_LEVELS) if at is None else as_numbers(at, "at")
        )
        if levels.size > MAX_LEVELS:
            raise DataError(
                f"at= has {levels.size:,} levels and the limit is {MAX_LEVELS:,}. Use fewer, and interpolate."
            )
        return levels

    def _curves(self, levels: Floats, draws: dict[str, Any] | None = None) -> Curves:
        params = {name: np.reshape(values, (-1, 1)) for name, values in (draws or self.draws).items()}
        return Curves(self.model, params, self.model.basis(levels), self.typical)

    def _table(
        self, curve: Callable[[Curves], Floats], at: ArrayLike | None, prob: float, simultaneous: bool = False
    ) -> pd.DataFrame:
        levels = self._levels(at)
        return interval_table(
            curve(self._curves(levels)),
            pd.Index(levels, name="true_value"),
            prob,
            estimate=curve(self._curves(levels, self.point))[0] if self.point else None,
            simultaneous=simultaneous,
        )

    def _require_method(self, method: str) -> None:
        if method != "recalibrated":
            return
        # A fitted curve is least certain at its ends, where readings are judged one by one.
        inner = np.nanquantile(self.levels, np.linspace(0.1, 0.9, 1 if self.model.bias == "linear" else 9))
        slope = self._table(lambda curves: curves.slope, inner, 0.95)
        if not ((slope["lower"] > 0).all() or (slope["upper"] < 0).all()):
            worst = slope.iloc[int(np.argmin(slope["lower"] * slope["upper"]))]
            place = "" if self.model.bias == "linear" else f" near {number(float(worst.name))}"
            raise DataError(
                f"The slope of {self.study.new.name} on the true value cannot be told from zero{place} (95% "
                f"interval {number(worst['lower'])} to {number(worst['upper'])}), so its readings cannot be "
                "recalibrated. Study more subjects, over a range in which the method responds."
            )

    @cached_property
    def can_recalibrate(self) -> bool:
        """Whether the new method's slope is clearly not zero."""
        try:
            self._require_method("recalibrated")
        except DataError:
            return False
        return True

    @checked
    def summary(self, prob: Probability = 0.95) -> pd.DataFrame:
        """Return the biases, and the SDs at the median true value.

        Parameters
        ----------
        prob : float
            Probability of each interval.

        Returns
        -------
        pandas.DataFrame
            Columns ``estimate``, ``lower`` and ``upper``. ``new_sd`` is the total. A curved bias
            has ``bias_at_centre`` and ``slope_at_centre`` in place of the two biases; with different
            units, ``mean_at_centre``.
        """
        model = self.model
        rows: dict[str, Callable[[Curves], Floats]] = {}

        def parameter(name: str) -> Callable[[Curves], Floats]:
            return lambda curves: curves.params[name]

        if model.bias == "linear":
            rows |= {name: parameter(name) for name in ("differential_bias", "proportional_bias")}
        else:
            rows |= (
                {"bias_at_centre": Curves.bias} if self.study.same_units else {"mean_at_centre": Curves.mean}
            )
            rows["slope_at_centre"] = lambda curves: curves.slope
        rows |= {
            "reference_sd": lambda curves: curves.sd("reference"),
            "new_sd": lambda curves: curves.sd("new"),
        }
        if self.can_recalibrate:
            rows["recalibrated_sd"] = lambda curves: curves.sd("recalibrated")
        if model.subject_effect == "both":
            rows["reference_replicate_sd"] = lambda curves: curves.sd("reference", "replicate")
        if model.subject_effect != "none":
            rows["new_replicate_sd"] = lambda curves: curves.sd("new", "replicate")
            rows["subject_effect_sd"] = lambda curves: curves.sd("new", "subject")
        if model.design == "linked":
            rows["occasion_sd"] = Curves.occasion_sd
        if self.estimator == "bayes":
            rows |= {
                name: parameter(name)
                for name in ("trend_mean", "trend_sd", "degrees_of_freedom")
                if name in self.draws
            }

        def stacked(draws: dict[str, Any] | None) -> Floats:
            curves = self._curves(np.array([model.centre]), draws)
            return np.hstack([row(curves) for row in rows.values()])

        table = interval_table(
            stacked(None), list(rows), prob, estimate=stacked(self.point)[0] if self.point else None
        )
        if self.wald and model.bias == "linear":
            table.iloc[:2] = self.wald.intervals(prob)
        return table

    def bias_tests(self) -> pd.DataFrame:
        """Return the Wald tests of an empirical-Bayes fit.

        Returns
        -------
        pandas.DataFrame
            The null value, statistic, degrees of freedom and p-value for no differential bias (t),
            no proportional bias (t), and neither (F).
        """
        if self.wald is None or self.model.bias != "linear":
            raise DataError(
                "Wald tests need fit_eb with a linear bias. For other fits, read the intervals of summary()."
            )
        self.study.require_same_units("A slope of one means nothing then; read summary().")
        errors = np.sqrt(np.diag(self.wald.covariance))
        scores, df = (self.wald.estimate - [0, 1]) / errors, self.wald.df
        joint = scores @ np.linalg.solve(self.wald.covariance / np.outer(errors, errors), scores) / 2
        columns = {
            "null": [0, 1, np.nan],
            "statistic": [*scores, joint],
            "df": df,
            "p_value": [*(2 * stdtr(df, -np.abs(scores))), fdtrc(2, df, joint)],
        }
        return pd.DataFrame(columns, index=["differential_bias", "proportional_bias", "both"])

    @checked
    def bias(
        self, at: Numbers = None, *, prob: Probability = 0.95, simultaneous: bool = False
    ) -> pd.DataFrame:
        """Return the new method's mean reading less the true value.

        Parameters
        ----------
        at : array_like, optional
            True values. By default, 51 across the observed range.
        prob : float
            Probability of the band.
        simultaneous : bool
            Make the band hold at all these levels at once.

        Returns
        -------
        pandas.DataFrame
            Columns ``estimate``, ``lower`` and ``upper``, indexed by true value.

        Raises
        ------
        DataError
            If the methods have different units.
        """
        self.study.require_same_units("Use mean_reading(), or recalibrate.")
        return self._table(Curves.bias, at, prob, simultaneous)

    @checked
    def mean_reading(
        self, at: Numbers = None, *, prob: Probability = 0.95, simultaneous: bool = False
    ) -> pd.DataFrame:
        """Return the new method's mean reading, in its own units.

        Parameters
        ----------
        at, prob, simultaneous
            As in `bias`.

        Returns
        -------
        pandas.DataFrame
            As in `bias`.
        """
        return self._table(Curves.mean, at, prob, simultaneous)

    @checked
    def precision(
        self,
        method: Method = "new",
        at: Numbers = None,
        *,
        component: Component = "total",
        prob: Probability = 0.95,
        simultaneous: bool = False,
    ) -> pd.DataFrame:
        """Return a method's error SD against the true value.

        Parameters
        ----------
        method : {"new", "reference", "recalibrated"}
            The recalibrated method is the new one on the reference's scale.
        at, prob, simultaneous
            As in `bias`.
        component : {"total", "replicate", "subject"}
            All of the error, the part that varies between replicates, or the subject effect.

        Returns
        -------
        pandas.DataFrame
            As in `bias`.
        """
        self._require_method(method)
        if component != "total" and method != "reference" and self.model.subject_effect == "none":
            modelled = self.estimator == "bayes" and self.study.new.count.max() > 1
            if not modelled:
                raise DataError(
                    f"This fit has only the total error of {self.study.new.name}. "
                    "Splitting it needs replicates "
                    "of that method (three or more with time=) and as_published=False. Use component='total'."
                )
        return self._table(lambda curves: curves.sd(method, component), at, prob, simultaneous)

    @checked
    def sd_lines(self, prob: Probability = 0.95) -> pd.DataFrame:
        """Return the intercept and slope of each straight SD line, as the paper reports them.

        Parameters
        ----------
        prob : float
            Probability of each interval.

        Returns
        -------
        pandas.DataFrame
            Indexed by source of error and term.
        """
        if self.model.sd != "linear":
            raise DataError(f"sd={self.model.sd!r} does not give straight lines. Use precision(at=...).")
        lines = {name: name for name in self.model.components}
        if self.model.bias == "linear" and self.can_recalibrate:
            lines[self.model.new_component.replace("new", "recalibrated")] = self.model.new_component

        def stacked(params: dict[str, Any]) -> Floats:
            columns = []
            for label, name in lines.items():
                scale = 1 if label == name else np.abs(params["proportional_bias"])
                slope = params[f"{name}_sd_slope"] / scale
                columns += [params[f"{name}_sd"] / scale - slope * self.model.centre, slope]
            return np.column_stack(columns)

        index = pd.MultiIndex.from_product([list(lines), ["intercept", "slope"]])
        return interval_table(
            stacked(self.draws), index, prob, estimate=stacked(self.point)[0] if self.point else None
        )
