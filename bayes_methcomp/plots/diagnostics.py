"""Plots that compare fits and show how well they describe the data."""

from typing import Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayes_methcomp.arguments import Probability, Seed, checked
from bayes_methcomp.arrays import Floats
from bayes_methcomp.decisions.comparison import Comparison
from bayes_methcomp.display import percent
from bayes_methcomp.exceptions import DataError, require_choice
from bayes_methcomp.fit.fit import Fit
from bayes_methcomp.fit.residuals import Residuals
from bayes_methcomp.intervals.bands import interval_table
from bayes_methcomp.intervals.wald import HALF_NORMAL
from bayes_methcomp.plots.style import COLOURS, GREY, SERIES, Canvas, Fits, named
from bayes_methcomp.study.study import Study

NULLS = {"differential_bias": 0, "proportional_bias": 1, "bias_at_centre": 0, "slope_at_centre": 1}


@checked
def plot_forest(
    *fits: Fits | Comparison,
    parameters: list[str] | None = None,
    prob: Probability = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Draw the fits' estimates and intervals, each parameter on a scale of its own.

    Parameters
    ----------
    *fits : Fit, dict of Fit or Comparison
        What to compare.
    parameters : list of str, optional
        Rows of `Fit.summary`. By default, all.
    prob, ax
        As in `plot_bias`.

    Returns
    -------
    matplotlib.axes.Axes
        Its ``child_axes`` hold the parameters.
    """
    by_name = named(tuple(item.fits if isinstance(item, Comparison) else item for item in fits))
    first = next(iter(by_name.values()))
    summaries = {name: fit.summary(prob) for name, fit in by_name.items()}
    known = list(dict.fromkeys(row for summary in summaries.values() for row in summary.index))
    for parameter in parameters or ():
        require_choice("parameters", parameter, known)
    rows = parameters or known
    canvas = Canvas(ax, (6.8, 1.2 + len(rows) * (0.4 + 0.13 * len(by_name))))
    for position, parameter in enumerate(rows):
        strip = canvas.ax.inset_axes((0, 1 - (position + 0.62) / len(rows), 1, 0.62 / len(rows)))
        if parameter in NULLS and first.study.same_units:
            strip.axvline(NULLS[parameter], color=GREY, linewidth=0.8, linestyle=":")
        for index, (name, summary) in enumerate(summaries.items()):
            if parameter in summary.index:
                estimate, lower, upper = summary.loc[parameter]
                style: dict = {"fmt": "osD^vPX"[index % 7], "color": SERIES[index % 7], "markersize": 5}
                canvas.add(
                    name,
                    strip.errorbar(estimate, -index, xerr=[[estimate - lower], [upper - estimate]], **style),
                )
        strip.set(ylim=(0.3 - len(by_name), 0.7), yticks=[])
        strip.set_ylabel(
            parameter.replace("_sd", " SD").replace("_", " "), rotation=0, ha="right", va="center"
        )
        strip.spines[["top", "right", "left"]].set_visible(False)
        strip.tick_params(labelsize="small")
    kinds = " and ".join(dict.fromkeys(fit.interval_kind for fit in by_name.values()))
    where = f"{first.model.span.centre:.4g} {first.study.reference.units}".strip()
    canvas.finish("", "", f"{percent(prob)} {kinds} intervals; SDs at {where}", gap=0)
    canvas.ax.set_axis_off()
    return canvas.ax


@checked
def plot_residuals(
    fit: Fit, method: Literal["reference", "new", "gap"] = "reference", *, ax: Axes | None = None
) -> Axes:
    """Draw absolute residuals against the true value, scaled so that their mean is the SD.

    Parameters
    ----------
    fit : Fit
        Its SD curve is drawn over them.
    method : {"reference", "new", "gap"}
        A method's replicates, or the gap between the methods' means, which shows all errors
        together. Without replicates, "new" gives the gap.
    ax : matplotlib.axes.Axes, optional
        Where to draw.

    Returns
    -------
    matplotlib.axes.Axes
    """
    canvas, residuals, study = Canvas(ax), Residuals(fit), fit.kept
    if method not in residuals.pieces or method == "gap":
        subject, size, sd = residuals.pieces["gap"].subject, np.abs(residuals.gap), residuals.gap_sd
        colour, label = GREY, study.new.labelled(f"Gap between {study.new.name} and {study.reference.name}")
    else:
        readings = study.methods[method]
        line = study.lines[method]
        usable = line.df[readings.subject] > 0
        subject = readings.subject[usable]
        size = np.abs(line.residual[usable]) * np.sqrt(readings.count[subject] / line.df[subject])
        sd, colour, label = (
            residuals.replicate_sd[method][subject],
            COLOURS[method],
            readings.labelled(f"Absolute residual of {readings.name}"),
        )
    frame = pd.DataFrame(
        {"level": residuals.levels[subject], "size": HALF_NORMAL * size, "sd": sd}
    ).sort_values("level")
    canvas.points(frame["level"].to_numpy(), frame["size"].to_numpy(), "Absolute residual × √(π/2)", colour)
    groups = frame.groupby(
        np.arange(len(frame)) * min(10, max(np.unique(subject).size // 8, 2)) // len(frame)
    ).mean()
    # The gap's SD also depends on each subject's number of readings, so it is averaged too.
    fitted = frame if method in residuals.pieces and method != "gap" else groups
    canvas.add("Fitted SD", canvas.ax.plot(fitted["level"], fitted["sd"], color="black", linewidth=1.8)[0])
    canvas.add(
        "Mean of neighbours",
        canvas.ax.plot(groups["level"], groups["size"], "D", color="black", markerfacecolor="white")[0],
    )
    canvas.ax.set_ylim(bottom=0)
    return canvas.finish(study.reference.labelled("Estimated true value"), label)


@checked
def plot_predictive(
    fit: Fit,
    quantity: Literal["gap", "reference", "new", "levels"] = "gap",
    *,
    prior: bool = False,
    studies: int = 200,
    prob: Probability = 0.95,
    seed: Seed = 0,
    ax: Axes | None = None,
) -> Axes:
    """Draw the centiles of a quantity in the data, over those in studies drawn from the fit.

    Parameters
    ----------
    fit : Fit
        With `prior`, a Bayesian one.
    quantity : {"gap", "reference", "new", "levels"}
        Per subject: the difference of the methods' means, a method's replicate SD, or the reference's mean.
    prior : bool
        Draw from the priors rather than the posterior.
    studies, seed : int
        How many studies to draw, and their seed.
    prob, ax
        As in `plot_bias`.

    Returns
    -------
    matplotlib.axes.Axes
    """
    centiles = pd.Index(np.linspace(1, 99, 50))

    def profile(study: Study) -> Floats:
        if quantity in ("gap", "levels"):
            pair = study.matched
            expected = pair.reference
            if not study.same_units:
                expected = fit.model.bias.mean(fit.typical, pair.reference)
            return np.percentile(pair.new - expected if quantity == "gap" else pair.reference, centiles)
        line = study.lines[quantity]
        if not line.df.any():
            raise DataError(f"{study.methods[quantity].name} has no replicates to show. Use quantity='gap'.")
        return np.percentile(np.sqrt(line.squares[line.df > 0] / line.df[line.df > 0]), centiles)

    observed, canvas = profile(fit.kept), Canvas(ax)
    drawn = np.array([profile(study) for study in fit.replicate_studies(studies, prior=prior, seed=seed)])
    source = "the priors" if prior else f"the {fit.record.draws_from}"
    canvas.curve(interval_table(drawn, centiles, prob), f"Studies drawn from {source}", SERIES[0])
    canvas.add("Observed", canvas.ax.plot(centiles, observed, "o", color="black", markersize=3.5)[0])
    reference, new = fit.study.reference, fit.study.new
    labels = {
        "gap": new.labelled(
            f"Mean of {new.name} − {'converted ' * (not fit.study.same_units)}mean of {reference.name}"
        ),
        "levels": reference.labelled(f"Mean of {reference.name}"),
    } | {
        role: method.labelled(f"SD of replicates of {method.name}")
        for role, method in fit.study.methods.items()
    }
    return canvas.finish("Centile of subjects", labels[quantity], f"Band: {percent(prob)} of drawn studies")
