"""`Fit`: the result of every estimator. Its methods check their arguments, and other modules compute."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import pandas as pd

from bayes_methcomp.arguments import Numbers, Probability, Seed, between, checked
from bayes_methcomp.arrays import Floats, as_numbers
from bayes_methcomp.atomic import PathLike
from bayes_methcomp.display import Displayed, number, percent
from bayes_methcomp.exceptions import DataError
from bayes_methcomp.fit import summaries
from bayes_methcomp.fit.calibration import Population, inverse_band, true_values
from bayes_methcomp.fit.checks import Checks, run_checks
from bayes_methcomp.fit.curves import (
    Against,
    Compared,
    Component,
    Curves,
    Method,
    curve_table,
    levels_of,
    require_comparable,
    require_method,
    share_within,
)
from bayes_methcomp.fit.record import Record
from bayes_methcomp.fit.sampling import Sampling
from bayes_methcomp.fit.sensitivity import sensitivity
from bayes_methcomp.fit.verdict import Judged, Verdict, judge
from bayes_methcomp.model.model import Model
from bayes_methcomp.model.parts.effect import UnsplitEffect
from bayes_methcomp.model.priors import Priors
from bayes_methcomp.model.simulate import replicate_study
from bayes_methcomp.robust.gross_errors import GrossErrors, announce, described
from bayes_methcomp.study.study import Study
from bayes_methcomp.study.tolerance import Tolerance

if TYPE_CHECKING:
    import xarray as xr

# Set by judgement: no sound estimate of a true value lies so many errors from the subject's own mean.
FAR_SDS = 4


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Displayed):
    """A fitted model, from `fit_eb`, `fit_bayes`, `from_posterior` or `load`.

    Attributes
    ----------
    study : Study
        The data, with any gross errors.
    model : Model
        The parts that were fitted.
    draws : dict
        An array per parameter: posterior draws, or draws from the sampling distribution.
    levels : numpy.ndarray
        Each subject's estimated true value: its posterior mean, or its BLUP (NaN if it has none).
    record : Record
        How the draws were made.
    gross : GrossErrors
        What `outliers` shows.
    """

    study: Study
    model: Model
    draws: dict[str, Floats]
    levels: Floats
    record: Record
    gross: GrossErrors = field(default_factory=GrossErrors)

    @cached_property
    def kept(self) -> Study:
        """The readings that were fitted."""
        return self.gross.kept(self.study)

    def outliers(self) -> pd.DataFrame:
        """Return the gross errors: readings that no error of measurement explains.

        Returns
        -------
        pandas.DataFrame
            A row for each: its ``row`` in the source, its ``subject``, ``method`` and ``value``, the value
            ``expected``, and whether it was ``left_out`` of the fit.
        """
        return self.gross.table(self.study)

    @property
    def estimator(self) -> str:
        """``"eb"`` or ``"bayes"``."""
        return self.record.estimator

    @property
    def label(self) -> str:
        """The estimator's name, as plots show it."""
        return self.record.label

    @property
    def interval_kind(self) -> str:
        """``"credible"`` or ``"confidence"``."""
        return self.record.interval_kind

    @property
    def settings(self) -> dict[str, Any]:
        """The estimator's arguments, the seed included."""
        return self.record.settings

    @property
    def priors(self) -> Priors | None:
        """Of a Bayesian fit."""
        return self.record.priors

    @property
    def sampling(self) -> Sampling | None:
        """Of a Bayesian fit: ``diagnostics``, ``divergences``, ``runs`` and ``quadrature_error``."""
        return self.record.sampling

    @property
    def versions(self) -> dict[str, str]:
        """Of the software that made the fit."""
        return self.record.versions

    @property
    def n_draws(self) -> int:
        """Of each parameter, over all chains."""
        return len(self.draws["trait_scale"])

    @cached_property
    def typical(self) -> dict[str, float]:
        """One value of each parameter: the estimate, or the posterior median."""
        return self.record.point or {name: float(np.median(values)) for name, values in self.draws.items()}

    @property
    def decision_levels(self) -> Floats:
        """The 10th, 50th and 90th centile of the subjects' estimated true values."""
        # The paper's BLUPs share one error variance, which over many decades lifts the lowest far too high.
        level, sd = self.model.rough_true_values(self.kept, self.typical)
        is_far = np.abs(self.levels - level) > FAR_SDS * sd
        return np.nanquantile(np.where(is_far, level, self.levels), [0.1, 0.5, 0.9])

    def thinned(self, most: int) -> dict[str, Floats]:
        """Return at most this many draws of each parameter, evenly spaced."""
        stride = -(-self.n_draws // most)
        return {name: values[::stride] for name, values in self.draws.items()}

    @cached_property
    def can_recalibrate(self) -> bool:
        """Whether the new method's slope is clearly not zero."""
        try:
            require_method(self, "recalibrated")
        except DataError:
            return False
        return True

    @cached_property
    def idata(self) -> "xr.DataTree":
        """An ArviZ DataTree of the fitted readings. Its predictive groups are made when first read."""
        from bayes_methcomp.storage.tree import to_tree

        return to_tree(replace(self, study=self.kept, gross=GrossErrors()), derived=True)

    @checked
    def save(self, path: PathLike) -> None:
        """Write the fit to one netCDF file, which `load` and ArviZ open.

        Parameters
        ----------
        path : path
            Replaced only once the new file is whole.
        """
        from bayes_methcomp.storage.files import save

        save(self, path)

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
        return summaries.summary(self, prob)

    def bias_tests(self) -> pd.DataFrame:
        """Return the Wald tests of an empirical-Bayes fit.

        Returns
        -------
        pandas.DataFrame
            The null value, statistic, degrees of freedom and p-value for no differential bias (t),
            no proportional bias (t), and neither (F).
        """
        return summaries.bias_tests(self)

    @checked
    def sd_lines(self, prob: Probability = 0.95) -> pd.DataFrame:
        """Return the intercept and slope of each straight SD line, as the paper reports them.

        For a flexible curve, it is the line closest to it in ratio, over the subjects' true values.

        Parameters
        ----------
        prob : float
            Probability of each interval.

        Returns
        -------
        pandas.DataFrame
            Indexed by source of error and term.
        """
        return summaries.sd_lines(self, prob)

    @checked
    def sensitivity(
        self, shares: Numbers = (0, 0.25, 0.5, 0.75, 1), *, prob: Probability = 0.95
    ) -> pd.DataFrame:
        """Return the biases and SDs as the subject effect moves from the new method to the reference.

        Two methods cannot show whose the effect is. Every other table charges it to the new method,
        as Taffé's definition of the true value does. With one new reading per subject, all of that
        reading's error is moved, since any of it may be a subject effect.

        Parameters
        ----------
        shares : array_like
            Shares of the effect's variance that are the reference's, from 0 to 1.
        prob : float
            Probability of each interval.

        Returns
        -------
        pandas.DataFrame
            Indexed by ``reference_share``, then by the biases and SDs of `summary` and ``precision_ratio``.

        Raises
        ------
        DataError
            If the slope cannot be told from zero.
        """
        return sensitivity(self, as_numbers(shares, "shares"), prob)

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
        return curve_table(self, Curves.bias, at, prob, simultaneous)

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
        return curve_table(self, Curves.mean, at, prob, simultaneous)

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
        require_method(self, method)
        if (
            component != "total"
            and method != "reference"
            and isinstance(self.model.methods["new"].effect, UnsplitEffect)
        ):
            raise DataError(
                f"This fit has only the total error of {self.study.new.name}. Splitting it needs replicates "
                "of that method (three or more with time=) and as_published=False. Ask for the total "
                "error of one reading."
            )
        return curve_table(self, lambda curves: curves.sd(method, component), at, prob, simultaneous)

    @checked
    def limits_of_agreement(
        self,
        method: Compared = "new",
        at: Numbers = None,
        *,
        coverage: Probability = 0.95,
        prob: Probability = 0.95,
        simultaneous: bool = False,
    ) -> pd.DataFrame:
        """Return the limits, ``bias(x) ± k sd_d(x)``, of a new-minus-reference difference.

        ``k`` is the fitted error law's: 1.96 for normal errors, and unequal on the two sides under skew.

        Parameters
        ----------
        method : {"new", "recalibrated"}
            After recalibration the bands still carry the uncertainty of the calibration.
        at, prob, simultaneous
            As in `bias`. Each limit has its own band.
        coverage : float
            The share of differences between the limits.

        Returns
        -------
        pandas.DataFrame
            Indexed by ``"lower_limit"`` or ``"upper_limit"``, then by true value.
        """
        require_comparable(self, method)

        def limit(side: int) -> pd.DataFrame:
            return curve_table(
                self, lambda curves: curves.limit(method, side, coverage), at, prob, simultaneous
            )

        return pd.concat({"lower_limit": limit(-1), "upper_limit": limit(1)}, names=["limit"])

    @checked
    def percentage_agreement(
        self,
        method: Compared = "new",
        at: Numbers = None,
        *,
        coverage: Probability = 0.95,
        prob: Probability = 0.95,
        simultaneous: bool = False,
    ) -> pd.DataFrame:
        """Return Taffé's index, ``100 * (1 - (k sd_d + |bias|) / |x|)``.

        Parameters
        ----------
        method, at, coverage, prob, simultaneous
            As in `limits_of_agreement`.

        Returns
        -------
        pandas.DataFrame
            In percent. NaN where the true value is within one reference SD of zero.
        """
        require_comparable(self, method)
        return curve_table(
            self, lambda curves: curves.percentage_agreement(method, coverage), at, prob, simultaneous
        )

    @checked
    def mse(
        self,
        method: Method = "new",
        at: Numbers = None,
        *,
        root: bool = False,
        prob: Probability = 0.95,
        simultaneous: bool = False,
    ) -> pd.DataFrame:
        """Return a method's mean squared error about the true value.

        Parameters
        ----------
        method : {"new", "recalibrated", "reference"}
            Whose error.
        at, prob, simultaneous
            As in `bias`.
        root : bool
            Return the square root, which is in the reference's units.

        Returns
        -------
        pandas.DataFrame
        """
        require_comparable(self, method)
        return curve_table(
            self, lambda curves: curves.mse(method) ** (0.5 if root else 1), at, prob, simultaneous
        )

    @checked
    def precision_ratio(
        self,
        method: Compared = "recalibrated",
        at: Numbers = None,
        *,
        prob: Probability = 0.95,
        simultaneous: bool = False,
    ) -> pd.DataFrame:
        """Return the new method's total SD over the reference's. Below one, it is the more precise.

        Parameters
        ----------
        method : {"recalibrated", "new"}
            Only the recalibrated SD is on the reference's scale.
        at, prob, simultaneous
            As in `bias`.

        Returns
        -------
        pandas.DataFrame
            With a further column, ``probability_more_precise``.
        """
        require_comparable(self, method)

        def ratio(curves: Curves) -> Floats:
            return curves.sd(method) / curves.sd("reference")

        more_precise = np.mean(ratio(Curves.of(self, levels_of(self, at))) < 1, axis=0)
        return curve_table(self, ratio, at, prob, simultaneous).assign(probability_more_precise=more_precise)

    @checked
    def probability_of_agreement(
        self,
        tolerance: Tolerance,
        at: Numbers = None,
        *,
        method: Compared = "new",
        against: Against = "reference",
        prob: Probability = 0.95,
        simultaneous: bool = False,
    ) -> pd.DataFrame:
        """Return the chance that a new reading lies within the tolerance of a reference reading.

        It allows for the readings' rounding, and counts gross errors as often as the study had them.

        Parameters
        ----------
        tolerance : Tolerance
            The acceptable difference.
        at, prob, simultaneous
            As in `bias`.
        method : {"new", "recalibrated"}
            Before or after recalibration.
        against : {"reference", "truth"}
            Compare with one reference reading, error and all, or with the true value.

        Returns
        -------
        pandas.DataFrame
        """
        require_comparable(self, method)
        return curve_table(self, share_within(self, tolerance, method, against), at, prob, simultaneous)

    @checked
    def overall_agreement(
        self,
        tolerance: Tolerance,
        *,
        method: Compared = "new",
        against: Against = "reference",
        prob: Probability = 0.95,
    ) -> pd.DataFrame:
        """Return the probability of agreement for a subject drawn from the study's population.

        Parameters
        ----------
        tolerance, method, against, prob
            As in `probability_of_agreement`.

        Returns
        -------
        pandas.DataFrame
            One row, ``overall``.
        """
        require_comparable(self, method)
        levels = self.model.trait.quantiles(self.typical, np.linspace(-4, 4, 81))

        def overall(curves: Curves) -> Floats:
            weight = np.exp(self.model.trait.log_density(curves.params, curves.basis)) * np.gradient(levels)
            within = share_within(self, tolerance, method, against)(curves)
            return np.average(within, axis=1, weights=weight, keepdims=True)

        return curve_table(self, overall, levels, prob, index=["overall"])

    @checked
    def verdict(
        self,
        tolerance: Tolerance,
        at: Numbers = None,
        *,
        required: Probability = 0.95,
        on: Judged = "agreement",
        method: Compared = "new",
        against: Against = "reference",
        prob: Probability = 0.95,
    ) -> Verdict:
        """Judge the new method against limits that were set beforehand.

        Parameters
        ----------
        tolerance : Tolerance
            The limits. There is no default.
        at : array_like, optional
            Decision levels. By default, the 10th, 50th and 90th centile of the true values.
        required : float
            The share of readings that must lie within the tolerance.
        on : {"agreement", "bias"}
            Judge single readings, or only whether the bias lies within the tolerance.
        method, against
            As in `probability_of_agreement`.
        prob : float
            The probability that "acceptable" or "not acceptable" needs.

        Returns
        -------
        Verdict
        """
        return judge(self, tolerance, at, required, on, method, against, prob)

    @checked
    def recalibrate(self, readings: Numbers, *, prob: Probability = 0.95) -> pd.DataFrame:
        """Put readings of the new method on the reference's scale: ``(y - alpha) / beta``.

        The interval carries only the uncertainty of the calibration. For the true value behind a
        reading, with its measurement error, use `true_value`.

        Parameters
        ----------
        readings : array_like
            Readings of the new method. A NaN gives a row of NaN.
        prob : float
            Probability of each interval.

        Returns
        -------
        pandas.DataFrame
            A row per reading: ``estimate``, ``lower``, ``upper`` and ``extrapolated``.

        Raises
        ------
        DataError
            If the slope cannot be told from zero, or a fitted curve never gives the reading.
        """
        table = inverse_band(self, as_numbers(readings, "readings", allow_missing=True), prob)
        if (unreached := np.isinf(table["estimate"])).any():
            raise DataError(
                f"The fitted curve cannot be inverted for {unreached.sum()} of the readings, such as "
                f"{number(table.index[unreached][0])}: it levels off, turns back or "
                "ends before reaching them. "
                "Leave them out, or extend the study's range."
            )
        return table

    @checked
    def true_value(
        self,
        readings: Numbers,
        *,
        population: Population = "study",
        replicates: Annotated[int, between(1, 10_000)] = 1,
        prob: Probability = 0.95,
    ) -> pd.DataFrame:
        """Return the true value behind each new reading, with measurement and parameter uncertainty.

        Parameters
        ----------
        readings : array_like
            One reading of the new method for each new subject. A NaN gives a row of NaN.
        population : {"study", "flat"}
            "study" assumes that new subjects are like those studied, and pulls estimates toward
            their middle. "flat" takes every true value as equally likely beforehand.
        replicates : int
            How many readings each value is the mean of.
        prob : float
            Probability of each interval.

        Returns
        -------
        pandas.DataFrame
            A row per reading: ``estimate``, ``lower``, ``upper``, ``extrapolated`` and ``population``.

        Warns
        -----
        FitWarning
            If any reading points outside the range that was studied.
        """
        return true_values(self, readings, population, replicates, prob)

    def check(self) -> Checks:
        """Check convergence, linearity, SD shape, outliers, drift, linked replicates and priors.

        Returns
        -------
        Checks
            Prints a sentence for each, with a remedy where one is needed.
        """
        return run_checks(self)

    @checked
    def replicate_studies(
        self, size: Annotated[int, between(1, 10_000)] = 50, *, prior: bool = False, seed: Seed = 0
    ) -> list[Study]:
        """Draw studies of the same design, with new subjects, from the fit.

        Parameters
        ----------
        size : int
            Number of studies.
        prior : bool
            Draw the parameters from the priors instead.
        seed : int
            Makes them repeatable.

        Returns
        -------
        list of Study
        """
        rng = np.random.default_rng(seed)
        draws = prior_draws(self, size, rng) if prior else self.draws
        chosen = np.arange(size) if prior else rng.integers(self.n_draws, size=size)
        return [
            replicate_study(self.model, self.kept, {name: values[k] for name, values in draws.items()}, rng)
            for k in chosen
        ]

    def _parts(self, prob: float = 0.95) -> list[str | pd.DataFrame]:
        study = self.study
        return [
            f"{self.label}: {study.new.name} against {study.reference.name}, {study.n_subjects:,} subjects",
            self.summary(prob),
            f"{percent(prob)} {self.interval_kind} intervals; SDs at a true value of "
            f"{number(self.model.span.centre)} {study.reference.units}".strip()
            + ".",
            *described(self.outliers()),
            *([self.sampling.describe(), *self.sampling.problems()] if self.sampling else []),
        ]


def of_whole_study(fit: Fit, study: Study, gross: GrossErrors) -> Fit:
    """Give a fit of the readings that were kept its whole study back, and warn of any that were not."""
    announce(gross.table(study))
    return replace(fit, study=study, gross=gross)


def prior_draws(fit: Fit, size: int, rng: np.random.Generator) -> dict[str, Floats]:
    """Draws of every parameter from a fit's priors. One that the user fixed keeps its value."""
    if fit.priors is None:
        raise DataError("An empirical-Bayes fit has no priors to draw from. Use fit_bayes.")
    fixed = {name: np.full(size, value) for name, value in fit.typical.items()}
    return fit.model.with_derived(fit.priors.sample(size, rng, fixed))
