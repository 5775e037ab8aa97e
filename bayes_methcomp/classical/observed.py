"""`observed`: how well the readings agreed, with no model."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np
import pandas as pd

from bayes_methcomp.arguments import Finite, Numbers, Probability, checked
from bayes_methcomp.arrays import Floats, as_numbers, divide
from bayes_methcomp.classical.differences import Singles
from bayes_methcomp.classical.indices import Moments, concordance_limits, icc, icc_limits, lins_deviation
from bayes_methcomp.classical.pairs import PAIRINGS, Pairs
from bayes_methcomp.display import Displayed, left_out_notes
from bayes_methcomp.exceptions import DataError
from bayes_methcomp.intervals.clustered import MIN_SUBJECTS, jackknife, share
from bayes_methcomp.robust.gross_errors import GrossErrors, described
from bayes_methcomp.study.requirements import require_varying
from bayes_methcomp.study.study import Study
from bayes_methcomp.study.tolerance import Tolerance

COLUMNS = ["estimate", "lower", "upper"]
MAX_BREAKS = 100
# Numbers count as equal within this share of their size, so that 0.4 - 0.1 is within 0.3 in any units.
SLACK = 1e-9


@checked
def observed(study: Study) -> "Observed":
    """Describe how well single readings of the two methods agreed, with no model.

    Every reading that has a partner counts, gross errors too.

    Parameters
    ----------
    study : Study
        Of any design, with both methods in the same units.

    Returns
    -------
    Observed

    Examples
    --------
    >>> import bayes_methcomp as bmc
    >>> seen = bmc.observed(bmc.datasets.blood_pressure())
    >>> print(seen.within(bmc.Tolerance(absolute=24)).at["all", "estimate"].round(2))
    0.8
    """
    study.require_same_units("Convert one, or fit the study and use method='recalibrated'.")
    pairs = Pairs.of(study)
    _require_enough(pairs)
    require_varying(study.reference.name, pairs.reference)
    require_varying(study.new.name, pairs.new)
    return Observed(study, pairs)


@dataclass(frozen=True, eq=False, repr=False)
class Observed(Displayed):
    """The result of `observed`. Its confidence intervals take subjects, not readings, as independent.

    Attributes
    ----------
    study : Study
        The data.
    """

    study: Study
    pairs: Pairs

    @checked
    def summary(
        self,
        prob: Probability = 0.95,
        *,
        coverage: Probability = 0.9,
        between: tuple[Finite, Finite] | None = None,
        as_published: bool = False,
    ) -> pd.DataFrame:
        """Return the indices of agreement.

        Parameters
        ----------
        prob : float
            Probability of each confidence interval.
        coverage : float
            The share of differences that the total deviation index holds.
        between : (float, float), optional
            Use only the pairs whose reference reading is in this range, ends included.
        as_published : bool
            For single pairs, give the normal-theory intervals of ``concordance`` and ``icc``, and Lin's
            approximation of ``tdi_normal``.

        Returns
        -------
        pandas.DataFrame
            Rows ``mean_difference``; ``arms``, the root mean square difference; ``mard``, the mean absolute
            difference in percent of the reference; Lin's ``concordance``; ``icc``, for the absolute agreement
            of single readings; and the total deviation index, as observed (``tdi``) and for normal
            differences (``tdi_normal``).
        """
        pairs = self.pairs
        if between:
            pairs = pairs.select(
                _at_least(pairs.reference, between[0]) & _at_least(-pairs.reference, -between[1])
            )
            _require_enough(pairs, f" with the reference from {between[0]:g} to {between[1]:g}")
        sizes, level = np.abs(pairs.new - pairs.reference), np.abs(pairs.reference)
        sums = pairs.sums(*Moments.terms(pairs.reference, pairs.new))
        relative = pairs.sums(divide(sizes, level), np.sign(level))
        size = sums[0].sum()

        def index(formula: Callable[[Moments], Floats]) -> Floats:
            return jackknife(lambda totals: formula(Moments.of(totals)), sums, prob)

        def correlation(formula: Callable[[Moments], Floats]) -> Floats:
            # On Fisher's scale, which the ICC of readings that run opposite ways can leave.
            limits = np.tanh(index(lambda moments: np.arctanh(formula(moments))))[1:]
            return np.r_[index(formula)[0], limits]

        rows = {
            "mean_difference": index(lambda moments: moments.mean_difference),
            "arms": np.exp(index(lambda moments: np.log(moments.mean_square) / 2)),
            "mard": 100 * np.exp(jackknife(lambda totals: np.log(totals[0] / totals[1]), relative, prob)),
            "concordance": correlation(lambda moments: moments.concordance),
            "icc": correlation(lambda moments: icc(*moments.mean_squares, moments.size)),
            "tdi": self._deviation(pairs, sizes, coverage, prob),
            "tdi_normal": np.exp(index(lambda moments: np.log(moments.normal_deviation(coverage)))),
        }
        if as_published:
            if sums.shape[1] < pairs.new.size:
                raise DataError("The published intervals are for single pairs. Leave out as_published=.")
            whole = Moments.of(sums.sum(axis=1))
            with np.errstate(all="ignore"):
                rows["concordance"][1:] = concordance_limits(whole, prob)
                rows["icc"][1:] = icc_limits(*whole.mean_squares, size, 2, prob)  # type: ignore[arg-type]
                rows["tdi_normal"] = lins_deviation(whole, coverage, prob)
        return pd.DataFrame(list(rows.values()), list(rows), COLUMNS)

    def _deviation(self, pairs: Pairs, sizes: Floats, coverage: float, prob: float) -> Floats:
        limits = Singles(sizes, pairs.subject).centile(sizes, coverage, prob)
        estimate = np.quantile(sizes, coverage * (1 - SLACK), weights=pairs.weight, method="inverted_cdf")
        if np.unique(pairs.subject).size < MIN_SUBJECTS:
            return np.array([estimate, np.nan, np.nan])
        # A centile of rounded differences is known only to within half a step.
        half = self.study.difference_step / 2
        return np.array([estimate, max(min(limits[1], estimate) - half, 0), max(limits[2], estimate) + half])

    @checked
    def within(
        self, tolerance: Tolerance, breaks: Numbers = None, *, prob: Probability = 0.95
    ) -> pd.DataFrame:
        """Return the share of pairs that agree within a tolerance, overall and by the reference's reading.

        Parameters
        ----------
        tolerance : Tolerance
            A percentage is of the reference's reading.
        breaks : array_like, optional
            The readings at which each further range starts. By default there are thirds.
        prob : float
            Probability of each confidence interval.

        Returns
        -------
        pandas.DataFrame
            A row ``all``, then one for each range, with the numbers of ``pairs`` and ``subjects``.
        """
        pairs = self.pairs
        if breaks is None:
            breaks = np.quantile(pairs.reference, [1 / 3, 2 / 3], method="higher")
            breaks = breaks[breaks > pairs.reference.min()]
        edges = np.unique(as_numbers(breaks, "breaks")) if np.size(breaks) else np.array([])
        if edges.size > MAX_BREAKS:
            raise DataError(f"breaks= has {edges.size:,} values and the limit is {MAX_BREAKS}. Use fewer.")
        allowed = tolerance.at(pairs.reference) + SLACK * np.abs(pairs.reference)
        agrees = _at_least(allowed, np.abs(pairs.new - pairs.reference))
        ranges = {"all": np.ones(agrees.size, bool)}
        for low, high in pairwise([-np.inf, *edges, np.inf] * bool(edges.size)):
            ends = [
                f"{word} {end:.10g}" for word, end in (("from", low), ("below", high)) if np.isfinite(end)
            ]
            ranges[", ".join(ends)] = _at_least(pairs.reference, low) & ~_at_least(pairs.reference, high)
        table = self._shares({name: (agrees, among) for name, among in ranges.items()}, prob)
        return table.assign(
            pairs=[among.sum() for among in ranges.values()],
            subjects=[np.unique(pairs.subject[among]).size for among in ranges.values()],
        ).rename_axis("reference")

    @checked
    def classification(
        self, threshold: Finite, *, positive: Literal["above", "below"] = "above", prob: Probability = 0.95
    ) -> pd.DataFrame:
        """Return how often the methods put a pair on the same side of a threshold.

        Parameters
        ----------
        threshold : float
            A reading that equals it counts as above.
        positive : {"above", "below"}
            The side that is a positive finding.
        prob : float
            Probability of each confidence interval.

        Returns
        -------
        pandas.DataFrame
            The two-by-two table as shares: ``both_positive``, ``reference_only``, ``new_only`` and
            ``both_negative``. Then ``agreement``; the new method's ``sensitivity`` and ``specificity`` for
            the reference's finding; and Cohen's ``kappa``. ``pairs`` counts the pairs in each share, and
            ``of`` those that it is a share of.
        """
        reference, new = (
            _at_least(values, threshold) == (positive == "above")
            for values in (self.pairs.reference, self.pairs.new)
        )
        if reference.all() or not reference.any():
            raise DataError(
                f"Every reading of {self.study.reference.name} is on one side of {threshold:g}. Choose a "
                f"threshold above {self.pairs.reference.min():g} and at most {self.pairs.reference.max():g}."
            )
        every = np.ones(new.size, bool)
        rows = {
            "both_positive": (reference & new, every),
            "reference_only": (reference & ~new, every),
            "new_only": (~reference & new, every),
            "both_negative": (~reference & ~new, every),
            "agreement": (reference == new, every),
            "sensitivity": (new, reference),
            "specificity": (~new, ~reference),
        }
        table = self._shares(rows, prob)
        # Kappa is one less the disagreement over what chance gives; only the first is taken as uncertain.
        first, second = (np.average(each, weights=self.pairs.weight) for each in (reference, new))
        table.loc["kappa"] = np.maximum(
            1 - (1 - table.loc["agreement"]) / (first + second - 2 * first * second), -1
        )
        counts = [[(marked & among).sum(), among.sum()] for marked, among in rows.values()]
        return table.join(pd.DataFrame(counts, list(rows), ["pairs", "of"], "Int64"))

    def _shares(self, rows: dict[str, tuple[np.ndarray, np.ndarray]], prob: float) -> pd.DataFrame:
        weight, subject = self.pairs.weight, self.pairs.subject
        shares = [
            share(marked[among], weight[among], subject[among], prob) for marked, among in rows.values()
        ]
        return pd.DataFrame(shares, list(rows), COLUMNS)

    def outliers(self) -> pd.DataFrame:
        """Return the gross errors, as `Fit.outliers` does. None is left out here."""
        return GrossErrors.find(self.study, keep=True).table(self.study)

    def notes(self) -> list[str]:
        """Return how the pairs were made, and what was left out."""
        pairs, n_subjects = self.pairs, np.unique(self.pairs.subject).size
        notes = [f"{pairs.new.size:,} pairs from {n_subjects:,} subjects. {PAIRINGS[pairs.pairing]}"]
        if n_subjects < MIN_SUBJECTS:
            notes.append(f"Intervals need {MIN_SUBJECTS} subjects.")
        elif self.summary().isna().any(axis=None):
            notes.append(
                "An index has no interval if subjects do not differ in it, or if one alone decides it."
            )
        return notes + left_out_notes(
            {
                "readings without a partner": pairs.unpaired,
                "from mard only, pairs whose reference reads zero": int(np.sum(pairs.reference == 0)),
            }
        )

    def _parts(self) -> list[str | pd.DataFrame]:
        title = f"Observed agreement of {self.study.new.name} with {self.study.reference.name}"
        gross = described(self.outliers(), kept_as="counted")
        return [title, self.summary(), "95% confidence intervals; each tdi holds 90%.", *self.notes(), *gross]


def _at_least(values: Floats, bound: Floats | float) -> np.ndarray:
    return values + SLACK * np.abs(values) >= bound


def _require_enough(pairs: Pairs, place: str = "") -> None:
    if pairs.new.size < MIN_SUBJECTS:
        raise DataError(f"Too few pairs: there are {pairs.new.size}{place}, and {MIN_SUBJECTS} are needed.")
