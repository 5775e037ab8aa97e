"""`plan`: how many subjects and replicates a study needs, by simulation."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from inspect import signature
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayes_methcomp.arrays import Floats, as_numbers
from bayes_methcomp.display import Displayed, percent
from bayes_methcomp.errors import DataError, require_choice, require_count, require_probability
from bayes_methcomp.estimators.eb.estimate import fit_eb
from bayes_methcomp.fit.fit import Fit
from bayes_methcomp.fit.predictive import replicate_study
from bayes_methcomp.fit.tolerance import Tolerance, require_tolerance
from bayes_methcomp.study.simulate import simulate
from bayes_methcomp.study.study import Study

MAX_FITS = 200_000
DESIGN = ["n_subjects", "reference_replicates", "new_replicates"]


@dataclass(frozen=True, eq=False, repr=False)
class Plan(Displayed):
    """The result of `plan`.

    Attributes
    ----------
    table : pandas.DataFrame
        By design: the median width of the interval (``estimate``) with its 10th and 90th centile,
        the ``chance`` of success with its ``chance_error``, and the share of studies ``refused``.
    quantity : str
        The row of `Fit.summary` whose interval was measured.
    goal : str
        What counts as success; empty if nothing was asked.
    width : float or None
        The wanted width.
    """

    table: pd.DataFrame
    quantity: str
    goal: str
    width: float | None

    def smallest(self, chance: float = 0.8) -> dict[str, int] | None:
        """Return the design with the fewest readings that succeeds this often, or None.

        Parameters
        ----------
        chance : float
            The chance of success that is wanted.

        Returns
        -------
        dict or None
        """
        require_probability(chance, "chance")
        if not self.goal:
            raise DataError("This plan has no goal. Give plan a width= or a tolerance=.")
        enough = self.table.index[self.table["chance"] >= chance]
        best = min(enough, key=lambda design: design[0] * (design[1] + design[2]), default=None)
        return None if best is None else dict(zip(DESIGN, map(int, best), strict=True))

    def _parts(self) -> list[str | pd.DataFrame]:
        title = f"Width of the interval for {self.quantity}: median, 10th and 90th centile"
        if not self.goal:
            return [title, self.table]
        best = self.smallest()
        design = (
            "none of these" if best is None else "{} subjects with {} + {} readings".format(*best.values())
        )
        return [title, self.table, f"Smallest design with an {percent(0.8)} chance of {self.goal}: {design}."]


def plan(
    assumed: Fit | Mapping[str, Any] | None = None,
    *,
    n_subjects: Sequence[int] = (25, 50, 100, 200),
    replicates: Sequence[tuple[int, int]] = ((2, 2), (3, 3), (5, 5)),
    quantity: str = "proportional_bias",
    width: float | None = None,
    tolerance: Tolerance | None = None,
    at: ArrayLike | None = None,
    required: float = 0.95,
    on: str = "agreement",
    method: str = "new",
    studies: int = 100,
    prob: float = 0.95,
    seed: int = 0,
    executor: Executor | None = None,
) -> Plan:
    """Simulate candidate designs, fit each study by `fit_eb`, and report what they deliver.

    Parameters
    ----------
    assumed : Fit or dict, optional
        A pilot's fit, each simulated study taking one of its draws; or arguments of `simulate`.
    n_subjects : list of int
        The numbers of subjects to try.
    replicates : list of (int, int)
        The numbers of reference and new readings to try.
    quantity : str
        The row of `Fit.summary` whose interval is measured.
    width : float, optional
        Success needs an interval no wider than this.
    tolerance : Tolerance, optional
        Success needs a clear verdict, either way, at every decision level.
    at, required, on, method
        As in `Fit.verdict`.
    studies : int
        Simulated studies per design.
    prob : float
        Of the interval and of the verdict.
    seed : int
        Makes the plan repeatable.
    executor : concurrent.futures.Executor, optional
        Runs the designs in parallel.

    Returns
    -------
    Plan
    """
    designs = [(size, *counts) for counts, size in product(replicates, np.atleast_1d(n_subjects).tolist())]
    require_count("studies", studies, 10, MAX_FITS // max(len(designs), 1))
    require_probability(prob)
    if not designs or any(len(design) != 3 for design in designs):
        raise DataError(
            "Give at least one number of subjects, and replicates as pairs such as [(3, 1), (2, 2)]."
        )
    for size, reference, _ in designs:
        require_count("n_subjects", size, 8, 100_000)
        require_count("the reference's replicates", reference, 2, 1000)
    if isinstance(assumed, Fit):
        if assumed.model.design == "time":
            raise DataError(
                "A pilot with times does not say when new readings would be taken. Give "
                "assumed= as arguments of simulate."
            )
    else:
        for name in assumed or {}:
            require_choice(
                "assumed",
                name,
                [known for known in signature(simulate).parameters if known not in (*DESIGN, "seed")],
            )
    goals = [] if width is None else [f"a width of at most {as_numbers(width, 'width')[0]:g}"]
    verdict = None
    if tolerance is not None:
        require_tolerance(tolerance)
        goals.append("a clear verdict")
        verdict = {
            "tolerance": tolerance,
            "at": at,
            "required": required,
            "on": on,
            "method": method,
            "prob": prob,
        }
    one_design = partial(_simulated, assumed or {}, quantity, verdict, studies, prob, seed)
    rows = []
    for widths, clear in (executor.map if executor else map)(one_design, designs):
        chance = np.mean(clear & (widths <= (np.inf if width is None else width)))
        spread = np.quantile(np.nan_to_num(widths, nan=np.inf), [0.5, 0.1, 0.9], method="nearest")
        rows.append([*spread, chance, np.sqrt(chance * (1 - chance) / studies), np.isnan(widths).mean()])
    columns = ["estimate", "lower", "upper", "chance", "chance_error", "refused"]
    table = pd.DataFrame(rows, pd.MultiIndex.from_tuples(designs, names=DESIGN), columns)
    return Plan(
        table if goals else table.drop(columns=["chance", "chance_error"]),
        quantity,
        " and ".join(goals),
        width,
    )


def _draw(assumed: Fit | Mapping[str, Any], design: tuple[int, ...], rng: np.random.Generator) -> Study:
    sizes: dict[str, Any] = dict(zip(DESIGN, design, strict=True))
    if not isinstance(assumed, Fit):
        return simulate(**sizes, **assumed, seed=rng)
    blank = simulate(**sizes, occasion_sd=0.0 if assumed.study.linked else None, seed=rng)
    chosen = rng.integers(len(assumed.draws["trait_scale"]))
    return replicate_study(
        assumed.model, blank, {name: values[chosen] for name, values in assumed.draws.items()}, rng
    )


def _simulated(
    assumed: Fit | Mapping[str, Any],
    quantity: str,
    verdict: dict[str, Any] | None,
    studies: int,
    prob: float,
    seed: int,
    design: tuple[int, ...],
) -> tuple[Floats, np.ndarray]:
    """Each study's interval width, NaN if it could not be fitted, and whether its verdict was clear."""
    widths, clear = np.full(studies, np.nan), np.full(studies, verdict is None)
    options: dict[str, Any] = {}
    if isinstance(assumed, Fit):
        options = {
            "sd": assumed.model.sd,
            "bias": "linear" if assumed.model.bias == "linear" else "fractional",
        }
    for index in range(studies):
        study = _draw(assumed, design, np.random.default_rng([seed, index]))
        try:
            fit = fit_eb(study, draws=500, **options)
        except DataError:
            continue
        if not fit.can_recalibrate and (
            quantity == "recalibrated_sd" or (verdict and verdict["method"] == "recalibrated")
        ):
            continue
        summary = fit.summary(prob)
        require_choice("quantity", quantity, summary.index)
        widths[index] = summary.at[quantity, "upper"] - summary.at[quantity, "lower"]
        if verdict:
            clear[index] = (fit.verdict(**verdict).table["verdict"] != "inconclusive").all()
    return widths, clear
