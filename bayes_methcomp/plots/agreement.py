"""Plots for decisions: agreement, the verdict and the true value behind a reading."""

import warnings
from functools import partial
from typing import Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayes_methcomp.arguments import Probability, checked
from bayes_methcomp.display import percent
from bayes_methcomp.exceptions import DataError, FitWarning
from bayes_methcomp.fit.calibration import Population
from bayes_methcomp.fit.curves import Compared
from bayes_methcomp.fit.fit import Fit
from bayes_methcomp.fit.verdict import VERDICTS, Verdict
from bayes_methcomp.plots.style import (
    COLOURS,
    GREY,
    Canvas,
    Fits,
    Overlay,
    method_name,
)
from bayes_methcomp.study.tolerance import Tolerance

type Index = Literal["limits", "percentage", "probability", "mse", "rmse", "precision_ratio"]


@checked
def plot_agreement(
    *fits: Fits,
    index: Index = "limits",
    method: Compared = "new",
    tolerance: Tolerance | None = None,
    prob: Probability = 0.95,
    simultaneous: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Draw an index of agreement against the true value.

    Parameters
    ----------
    *fits, prob, simultaneous, ax
        As in `plot_bias`.
    index : {"limits", "percentage", "probability", "mse", "rmse", "precision_ratio"}
        Which of the fit's tables to draw.
    method : {"new", "recalibrated"}
        Before or after recalibration.
    tolerance : Tolerance, optional
        Needed for "probability", and drawn beside "limits".

    Returns
    -------
    matplotlib.axes.Axes
    """
    canvas = Overlay(fits, ax, prob, simultaneous)
    reference, subject, levels = canvas.reference, method_name(canvas.first, method), canvas.levels
    band: dict = canvas.band | {"at": levels, "method": method}
    if index == "limits":
        limits = {fit: fit.limits_of_agreement(**band) for fit in canvas.fits.values()}
        canvas.each(lambda fit: limits[fit].loc["lower_limit"], "95% limits of agreement")
        canvas.each(lambda fit: limits[fit].loc["upper_limit"], "95% limits of agreement")
        no_bias = pd.DataFrame({"estimate": 0}, index=levels)
        canvas.each(lambda fit: fit.bias(levels) if method == "new" else no_bias, "Bias", "black", band=False)
        label = reference.labelled(f"{subject} − {reference.name}")
    elif index in ("mse", "rmse"):
        for role in ("reference", method):
            table = partial(Fit.mse, method=role, at=levels, root=index == "rmse", **canvas.band)
            canvas.each(table, f"{{{role}}}", COLOURS[role])
        label = reference.labelled("Root mean squared error") if index == "rmse" else "Mean squared error"
    elif index == "percentage":
        canvas.each(lambda fit: fit.percentage_agreement(**band))
        label = f"Agreement of {subject} (%)"
    elif index == "probability":
        if tolerance is None:
            raise DataError("index='probability' needs your own limits. Give tolerance=.")
        canvas.each(lambda fit: fit.probability_of_agreement(tolerance, **band))
        label = f"Chance that {subject} is within\n{tolerance.describe(reference.units)} of {reference.name}"
    else:
        canvas.each(lambda fit: fit.precision_ratio(**band))
        label = f"SD of {subject} / SD of {reference.name}"
    if index in ("limits", "precision_ratio"):
        canvas.ax.axhline(float(index == "precision_ratio"), color=GREY, linewidth=0.8)
    if index == "limits" and tolerance is not None:
        lines = canvas.ax.plot(
            levels,
            np.outer(tolerance.at(levels), [-1, 1]),
            color=COLOURS["recalibrated"],
            linestyle=":",
            linewidth=2,
        )
        canvas.add("Tolerance", lines[0])
    if index in ("mse", "rmse", "precision_ratio", "probability"):
        canvas.ax.set_ylim(0, 1.02 if index == "probability" else None)
    return canvas.finish_bands(label)


@checked
def plot_verdict(verdict: Verdict, *, ax: Axes | None = None) -> Axes:
    """Draw the probability that the limits are met, over the zones of the three verdicts.

    Parameters
    ----------
    verdict : Verdict
        From `Fit.verdict`.
    ax : matplotlib.axes.Axes, optional
        Where to draw.

    Returns
    -------
    matplotlib.axes.Axes
    """
    canvas = Canvas(ax)
    edges = [-0.03, 1 - verdict.prob, verdict.prob, 1.03]
    for k, colour in reversed(list(enumerate((COLOURS["new"], "#BBBBBB", COLOURS["reference"])))):
        canvas.add(
            VERDICTS[k].capitalize(),
            canvas.ax.axhspan(
                edges[k], edges[k + 1], color=colour, alpha=0.1 if k == 1 else 0.25, linewidth=0
            ),
        )
    canvas.ax.plot(verdict.curve.index, verdict.curve["probability"], color="black", linewidth=1.8)
    canvas.add(
        "Decision levels",
        canvas.ax.plot(verdict.table.index, verdict.table["probability"], "o", color="black")[0],
    )
    canvas.ax.set_ylim(edges[0], edges[-1])
    basis = "Probability" if verdict.interval_kind == "credible" else "Confidence"
    return canvas.finish(
        verdict.axis_label, f"{basis} that the limits are met", f"Limits: {verdict.criterion}"
    )


@checked
def plot_true_value(
    *fits: Fits, population: Population = "study", prob: Probability = 0.95, ax: Axes | None = None
) -> Axes:
    """Draw the true value behind each reading of the new method, with its interval.

    Parameters
    ----------
    *fits, prob, ax
        As in `plot_bias`.
    population : {"study", "flat"}
        As in `Fit.true_value`.

    Returns
    -------
    matplotlib.axes.Axes
    """

    def table(fit: Fit) -> pd.DataFrame:
        levels = np.linspace(np.nanmin(fit.levels), np.nanmax(fit.levels), 31)
        # The ends may fall a hair outside the range.
        with warnings.catch_warnings(action="ignore", category=FitWarning):
            return fit.true_value(fit.mean_reading(levels)["estimate"], population=population, prob=prob)

    canvas = Overlay(fits, ax, prob)
    canvas.each(table)
    study = canvas.first.study
    assumption = "like those studied" if population == "study" else "of any true value"
    note = f"{percent(prob)} intervals for one reading of a new subject {assumption}"
    return canvas.finish(
        study.new.labelled(f"Reading of {study.new.name}"), study.reference.labelled("True value"), note
    )
