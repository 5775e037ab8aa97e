"""Plots of Bland-Altman limits, repeatability limits and plans."""

from typing import Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayes_methcomp.arguments import Numbers, Probability, checked
from bayes_methcomp.classical.differences import BlandAltman
from bayes_methcomp.classical.repeatability import Repeatability
from bayes_methcomp.decisions.planning import Plan
from bayes_methcomp.display import percent
from bayes_methcomp.exceptions import DataError
from bayes_methcomp.plots.style import COLOURS, DASHES, GREY, SERIES, Canvas


@checked
def plot_bland_altman(
    result: BlandAltman, *, regression: bool = False, prob: Probability = 0.95, ax: Axes | None = None
) -> Axes:
    """Draw differences against averages, with the limits of agreement.

    Where replicates show it, a dotted line has the slope that unequal precision alone would give.

    Parameters
    ----------
    result : BlandAltman
        From `bland_altman`.
    regression : bool
        Draw the regression-based limits.
    prob, ax
        As in `plot_bias`.

    Returns
    -------
    matplotlib.axes.Axes
    """
    canvas, study = Canvas(ax), result.study
    average, difference = (result.points[name].to_numpy() for name in ("average", "difference"))
    ends = np.array([average.min(), average.max()])
    canvas.ax.axhline(float(result.scale == "ratio"), color=GREY, linewidth=0.8)
    canvas.points(average, difference, "Subjects' means" if result.pairing == "constant" else "Pairs", GREY)
    canvas.not_drawn(result.gross.dropped.size)
    source = result.limits(prob=prob) if regression else result.summary(prob)
    for row in ("mean_difference", "lower_limit", "upper_limit"):
        table = source.loc[row] if regression else pd.DataFrame([source.loc[row]] * 2, index=ends)
        if row == "mean_difference":
            canvas.curve(table, "Mean", COLOURS["reference"])
        else:
            canvas.curve(table, f"{percent(result.coverage)} limits of agreement", COLOURS["new"], "--")
    if np.isfinite(slope := result.slope_from_precision):
        line = canvas.ax.plot(
            ends, difference.mean() + slope * (ends - average.mean()), color="black", linestyle=":"
        )[0]
        canvas.add("Slope from unequal precision alone", line)
    label = study.reference.labelled(f"Average of {study.new.name} and {study.reference.name}")
    return canvas.finish(label, result.quantity, f"{percent(prob)} confidence bands")


@checked
def plot_repeatability(
    result: Repeatability, at: Numbers = None, *, prob: Probability = 0.95, ax: Axes | None = None
) -> Axes:
    """Draw test-retest differences against their mean, with the repeatability limits.

    Parameters
    ----------
    result : Repeatability
        From `fit_repeatability`, or from a coefficient.
    at : array_like, optional
        The levels to draw. By default, the observed range.
    prob, ax
        As in `plot_bias`.

    Returns
    -------
    matplotlib.axes.Axes
    """
    canvas = Canvas(ax)
    if result.pairs is not None:
        average = result.pairs["average"].to_numpy()
        canvas.points(average, result.pairs["difference"].to_numpy(), "Pairs", GREY)
        canvas.not_drawn(int(result.outliers()["left_out"].sum()))
        # Closer together at the low end, where a square root bends most.
        at = average.min() + np.ptp(average) * np.linspace(0, 1, 81) ** 2 if at is None else at
    table = result.coefficient(at, prob=prob)
    canvas.ax.axhline(0, color=GREY, linewidth=0.8)
    for side in (1, -1):
        canvas.curve(side * table, f"{percent(result.coverage)} repeatability limits", COLOURS["new"])
    units = f" ({result.units})" if result.units else ""
    return canvas.finish(
        f"Mean of the two readings{units}",
        f"Second − first reading{units}",
        f"{percent(prob)} {result.interval_kind} bands",
    )


@checked
def plot_plan(result: Plan, show: Literal["width", "chance"] = "width", *, ax: Axes | None = None) -> Axes:
    """Draw what each design delivers against the number of subjects.

    Parameters
    ----------
    result : Plan
        From `plan`.
    show : {"width", "chance"}
        The interval's median width, or the chance of success.
    ax : matplotlib.axes.Axes, optional
        Where to draw.

    Returns
    -------
    matplotlib.axes.Axes
    """
    if show == "chance" and not result.goal:
        raise DataError(
            "This plan has no goal, and so no chance of success. Give plan a width= or a tolerance=."
        )
    canvas = Canvas(ax)
    for index, (counts, table) in enumerate(result.table.groupby(level=[1, 2], sort=False)):
        table = table.droplevel([1, 2]).sort_index()
        if show == "chance":
            reach = 1.96 * table["chance_error"]
            table = table.assign(
                estimate=table["chance"], lower=table["chance"] - reach, upper=table["chance"] + reach
            )
        canvas.curve(
            table, "{} reference + {} new readings".format(*counts), SERIES[index % 7], DASHES[index % 4]
        )
        canvas.ax.plot(table.index, table["estimate"], "o", color=SERIES[index % 7], markersize=4)
    if show == "chance":
        canvas.ax.set_ylim(0, 1.02)
        return canvas.finish("Subjects", f"Chance of {result.goal}", "Bands: 95% Monte Carlo error")
    if result.width is not None:
        canvas.add("Wanted", canvas.ax.axhline(result.width, color="black", linewidth=1))
    canvas.ax.set_ylim(bottom=0)
    label = f"Width of the interval for {result.quantity.replace('_sd', ' SD').replace('_', ' ')}"
    return canvas.finish("Subjects", label, "Bands: 10th to 90th centile of simulated studies")
