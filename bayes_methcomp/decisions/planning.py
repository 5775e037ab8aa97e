"""`plan`: how many subjects and replicates a study needs, by simulation."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from inspect import signature
from itertools import product
from reprlib import repr as brief
from typing import Any

import numpy as np
import pandas as pd

from bayes_methcomp.arguments import Numbers, Positive, Probability, Seed, checked
from bayes_methcomp.arrays import Floats
from bayes_methcomp.display import Displayed, number, percent
from bayes_methcomp.estimators.eb.estimate import fit_eb
from bayes_methcomp.exceptions import DataError, require_choice, require_count
from bayes_methcomp.fit.curves import Compared
from bayes_methcomp.fit.fit import Fit
from bayes_methcomp.fit.verdict import VERDICTS, Judged
from bayes_methcomp.model.parts.effect import UnsplitEffect
from bayes_methcomp.model.simulate import replicate_study, simulate
from bayes_methcomp.study.study import Study
from bayes_methcomp.study.tolerance import Tolerance

MAX_FITS = 200_000
NO_BIAS = {"differential_bias": 0.0, "proportional_bias": 1.0}
ALWAYS_STATED = ("trait", "reference_sd", "new_sd", "subject_effect_sd")
SIZES = ["n_subjects", "reference_replicates", "new_replicates"]


@dataclass(frozen=True, eq=False, repr=False)
class Plan(Displayed):
    """The result of `plan`.

    Attributes
    ----------
    table : pandas.DataFrame
        By design: the median width of the interval (``estimate``) with its 10th and 90th centile,
        the ``chance`` of success with its ``chance_error``, and the share of studies ``refused``.
        With a tolerance, also the chances that the method is ``accepted`` at every decision level,
        and that it is ``rejected`` at any.
    assumptions : str
        What the studies were drawn from.
    quantity : str
        The row of `Fit.summary` whose interval was measured.
    goal : str
        What counts as success; empty if nothing was asked.
    width : float or None
        The wanted width.
    """

    table: pd.DataFrame
    assumptions: str
    quantity: str
    goal: str
    width: float | None

    @checked
    def smallest(self, chance: Probability = 0.8) -> dict[str, int] | None:
        """Return the design with the fewest readings that succeeds this often, or None.

        Parameters
        ----------
        chance : float
            The chance of success that is wanted.

        Returns
        -------
        dict or None
        """
        if not self.goal:
            raise DataError("This plan has no goal. Give plan a width= or a tolerance=.")
        enough = self.table.index[self.table["chance"] >= chance]
        best = min(enough, key=lambda candidate: candidate[0] * (candidate[1] + candidate[2]), default=None)
        return None if best is None else dict(zip(SIZES, map(int, best), strict=True))

    def _parts(self) -> list[str | pd.DataFrame]:
        title = f"Width of the interval for {self.quantity}: median, 10th and 90th centile"
        if not self.goal:
            return [self.assumptions, title, self.table]
        best = self.smallest()
        candidate = (
            "none of these" if best is None else "{} subjects with {} + {} readings".format(*best.values())
        )
        return [
            self.assumptions,
            title,
            self.table,
            f"Smallest design with an {percent(0.8)} chance of {self.goal}: {candidate}.",
        ]


@checked
def plan(
    assumed: Fit | Mapping[str, Any] | None = None,
    *,
    n_subjects: Sequence[int] = (25, 50, 100, 200),
    replicates: Sequence[tuple[int, int]] = ((2, 2), (3, 3), (5, 5)),
    quantity: str = "proportional_bias",
    width: Positive | None = None,
    tolerance: Tolerance | None = None,
    at: Numbers = None,
    required: Probability = 0.95,
    on: Judged = "agreement",
    method: Compared = "new",
    studies: int = 100,
    prob: Probability = 0.95,
    seed: Seed = 0,
    executor: Executor | None = None,
) -> Plan:
    """Simulate candidate designs, fit each study by `fit_eb`, and report what they deliver.

    Parameters
    ----------
    assumed : Fit or dict, optional
        A pilot's fit, each simulated study taking one of its draws; or arguments of `simulate`.
        Those left out take its defaults, except that there is no bias.
    n_subjects : list of int
        The numbers of subjects to try.
    replicates : list of (int, int)
        The numbers of reference and new readings to try.
    quantity : str
        The row of `Fit.summary` whose interval is measured.
    width : float, optional
        Success needs an interval no wider than this.
    tolerance : Tolerance, optional
        Success needs a verdict of "acceptable" at every decision level.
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
    candidates = [(size, *counts) for counts, size in product(replicates, n_subjects)]
    require_count("studies", studies, 10, MAX_FITS // max(len(candidates), 1))
    if not candidates:
        raise DataError(
            "Give at least one number of subjects, and replicates as pairs such as [(3, 1), (2, 2)]."
        )
    for size, reference, _ in candidates:
        require_count("n_subjects", size, 8, 100_000)
        require_count("the reference's replicates", reference, 2, 1000)
    if isinstance(assumed, Fit):
        if assumed.study.design == "time":
            raise DataError(
                "A pilot with times does not say when new readings would be taken. Give "
                "assumed= as arguments of simulate."
            )
    else:
        for name in assumed or {}:
            require_choice(
                "assumed",
                name,
                [known for known in signature(simulate).parameters if known not in (*SIZES, "seed")],
            )
        assumed = NO_BIAS | dict(assumed or {})
    goals = [] if width is None else [f"a width of at most {width:g}"]
    verdict = None
    if tolerance is not None:
        goals.append("accepting the method")
        verdict = {
            "tolerance": tolerance,
            "at": at,
            "required": required,
            "on": on,
            "method": method,
            "prob": prob,
        }
    one_candidate = partial(_simulated, assumed, quantity, verdict, studies, prob, seed)
    rows = []
    for widths, outcomes in (executor.map if executor else map)(one_candidate, candidates):
        accepted = outcomes == "acceptable"
        chance = np.mean((accepted | (verdict is None)) & (widths <= (width or np.inf)))
        spread = np.quantile(
            np.nan_to_num(widths, nan=np.inf, posinf=np.inf), [0.5, 0.1, 0.9], method="nearest"
        )
        row = dict(zip(("estimate", "lower", "upper"), spread, strict=True))
        if goals:
            row |= {"chance": chance, "chance_error": np.sqrt(chance * (1 - chance) / studies)}
        if verdict:
            row |= {"accepted": accepted.mean(), "rejected": np.mean(outcomes == "not acceptable")}
        rows.append(row | {"refused": np.isnan(widths).mean()})
    table = pd.DataFrame(rows, pd.MultiIndex.from_tuples(candidates, names=SIZES))
    return Plan(table, _assumptions(assumed), quantity, " and ".join(goals), width)


def _assumptions(assumed: Fit | Mapping[str, Any]) -> str:
    if isinstance(assumed, Fit):
        estimates = assumed.summary()["estimate"]
        listed = ", ".join(f"{name} {number(value, 3)}" for name, value in estimates.items())
        unsplit = (
            " The pilot cannot show a subject effect, so none was assumed. With one, replicates of the new "
            "method would help less."
        ) * isinstance(assumed.model.methods["new"].effect, UnsplitEffect)
        return f"Assumed, with the uncertainty of the pilot ({assumed.label}): {listed}.{unsplit}"
    defaults = {name: signature(simulate).parameters[name].default for name in ALWAYS_STATED}
    settings = defaults | {name: value for name, value in assumed.items() if name not in NO_BIAS}
    settings = {name: assumed[name] for name in NO_BIAS if not assumed.get("new_mean")} | settings
    listed = ", ".join(
        f"{name}={getattr(value, '__name__', None) or brief(value)}" for name, value in settings.items()
    )
    return f"Assumed, as arguments of simulate: {listed}."


def _draw(assumed: Fit | Mapping[str, Any], candidate: tuple[int, ...], rng: np.random.Generator) -> Study:
    sizes: dict[str, Any] = dict(zip(SIZES, candidate, strict=True))
    if not isinstance(assumed, Fit):
        return simulate(**sizes, **assumed, seed=rng)
    blank = simulate(**sizes, occasion_sd=0.0 if assumed.study.linked else None, seed=rng)
    chosen = rng.integers(assumed.n_draws)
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
    candidate: tuple[int, ...],
) -> tuple[Floats, np.ndarray]:
    """Each study's interval width, NaN if it could not be fitted, and its worst verdict."""
    widths, outcomes = np.full(studies, np.nan), np.full(studies, "", dtype=object)
    options: dict[str, Any] = {}
    if isinstance(assumed, Fit):
        options = {
            "sd": assumed.model.sd_form.offered_as,
            "errors": "student" if assumed.model.errors.free else "normal",
            "bias": "linear" if assumed.model.bias.straight else "fractional",
        }
    for index in range(studies):
        study = _draw(assumed, candidate, np.random.default_rng([seed, index]))
        try:
            fit = fit_eb(replace(study, gross_errors="keep"), draws=500, **options)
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
            outcomes[index] = min(fit.verdict(**verdict).table["verdict"], key=VERDICTS.index)
    return widths, outcomes
