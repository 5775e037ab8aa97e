"""Taffé's plots: bias, total bias, precision and recalibration."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from bayes_methcomp.arguments import Probability, checked
from bayes_methcomp.arrays import Floats
from bayes_methcomp.fit.calibration import inverse_band
from bayes_methcomp.fit.curves import Component, Method
from bayes_methcomp.fit.fit import Fit
from bayes_methcomp.model.parts.movement import Trend
from bayes_methcomp.plots.style import (
    COLOURS,
    GREY,
    MARKERS,
    Fits,
    Overlay,
    as_plain_text,
    method_name,
)
from bayes_methcomp.study.readings import Readings


def reading_levels(fit: Fit, method: Readings) -> Floats:
    """The estimated true value behind each reading."""
    levels, params = fit.levels[method.subject], fit.typical
    if fit.kept.design != "time":
        return levels
    line, basis = fit.kept.lines["reference"], fit.model.basis(fit.levels)
    expected = Trend.mean(params, basis)
    information = (
        line.time_squares * (params["trend_sd"] / fit.model.replicate_sd("reference", params, basis)) ** 2
    )
    trend = expected + (line.slope - expected) * information / (1 + information)
    return levels + trend[method.subject] * fit.kept.elapsed(method)


def _readings(canvas: Overlay) -> None:
    for role, method in canvas.first.kept.methods.items():
        levels = reading_levels(canvas.first, method)
        canvas.points(levels, method.value, method.name, COLOURS[role], MARKERS[role])
    canvas.not_drawn(canvas.first.gross.dropped.size)


def _mean_lines(canvas: Overlay) -> None:
    levels = canvas.levels
    identity = canvas.ax.plot(levels, levels, color=COLOURS["reference"], linewidth=1.8)[0]
    canvas.add(f"Mean of {canvas.reference.name}", identity)
    canvas.each(lambda fit: fit.mean_reading(levels, **canvas.band), "Mean of {new}", COLOURS["new"])


def _finish_readings(canvas: Overlay) -> Axes:
    return canvas.finish_bands(_labelled("Reading", canvas.reference, canvas.new), "Estimated true value")


def _labelled(quantity: str, *methods: Readings) -> str:
    units = "; ".join(dict.fromkeys(method.units for method in methods))
    return f"{quantity} ({units})" if units else quantity


@checked
def plot_bias(
    *fits: Fits, prob: Probability = 0.95, simultaneous: bool = False, ax: Axes | None = None
) -> Axes:
    """Draw the bias plot: both methods against the estimated true value, with bias on a second scale.

    Methods with different units have no bias to draw, and so no second scale.

    Parameters
    ----------
    *fits : Fit or dict of Fit
        The first places the points.
    prob, simultaneous
        Of the bands about the new method's line.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    canvas = Overlay(fits, ax, prob, simultaneous)
    first = canvas.first
    _readings(canvas)
    _mean_lines(canvas)
    if not first.study.same_units:
        return _finish_readings(canvas)
    second = canvas.ax.twinx()
    canvas.each(lambda fit: fit.bias(canvas.levels), "Bias, right scale", "black", band=False, ax=second)
    # With zero and the uncertainty in view, a trivial slope does not fill the frame.
    reach = first.bias(prob=prob)
    second.update_datalim(
        [(first.model.span.centre, value) for value in (0, reach["lower"].min(), reach["upper"].max())]
    )
    second.autoscale_view()
    if reach["estimate"].iloc[-1] > reach["estimate"].iloc[0]:
        # A rising bias would otherwise lie along the diagonal, on top of the other lines.
        bottom, top = second.get_ylim()
        second.set_ylim(bottom, bottom + 2.4 * (top - bottom))
    second.spines["top"].set_visible(False)
    as_plain_text(second.set_ylabel(first.study.reference.labelled(f"Bias of {first.study.new.name}")))
    return _finish_readings(canvas)


@checked
def plot_total_bias(
    *fits: Fits, prob: Probability = 0.95, simultaneous: bool = False, ax: Axes | None = None
) -> Axes:
    """Draw the bias against the true value, with its band.

    Parameters
    ----------
    *fits, prob, simultaneous, ax
        As in `plot_bias`.

    Returns
    -------
    matplotlib.axes.Axes
    """
    canvas = Overlay(fits, ax, prob, simultaneous)
    canvas.ax.axhline(0, color=GREY, linewidth=0.8)
    canvas.each(lambda fit: fit.bias(**canvas.band))
    return canvas.finish_bands(canvas.reference.labelled(f"Bias of {canvas.new.name}"))


@checked
def plot_precision(
    *fits: Fits,
    methods: Sequence[Method] | None = None,
    component: Component = "total",
    prob: Probability = 0.95,
    simultaneous: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Draw the precision plot: each method's error SD against the true value.

    Where a total includes a subject effect, the last fit's repeatability is drawn beside it.

    Parameters
    ----------
    *fits, prob, simultaneous, ax
        As in `plot_bias`.
    methods : list of {"reference", "new", "recalibrated"}, optional
        By default, the reference and the recalibrated method, which share a scale; or the new
        method as it reads, if it cannot be recalibrated.
    component : {"total", "replicate", "subject"}
        As in `Fit.precision`.

    Returns
    -------
    matplotlib.axes.Axes
    """
    canvas = Overlay(fits, ax, prob, simultaneous)
    recalibrated = all(fit.can_recalibrate for fit in canvas.fits.values())
    methods = methods or ["reference", "recalibrated" if recalibrated else "new"]
    for method in methods:
        table = partial(Fit.precision, method=method, component=component, **canvas.band)
        canvas.each(table, f"{{{method}}}", COLOURS[method])
        # Unlike the total, repeatability does not depend on whose the subject effect is.
        role = "reference" if method == "reference" else "new"
        if component == "total" and canvas.last.model.methods[role].effect.present:
            own = canvas.last.precision(method, component="replicate")["estimate"]
            style: dict = {"marker": "o", "markersize": 4, "markevery": 5, "markerfacecolor": "white"}
            line = canvas.ax.plot(own.index, own, color=COLOURS[method], linewidth=0.9, **style)[0]
            which = f" ({list(canvas.fits)[-1]})" * (len(canvas.fits) > 1)
            canvas.add(f"{method_name(canvas.last, method)}, repeatability{which}", line)
    canvas.ax.set_ylim(bottom=0)
    quantity = {"total": "measurement error", "replicate": "replicates", "subject": "the subject effect"}
    scales = (canvas.new if method == "new" else canvas.reference for method in methods)
    return canvas.finish_bands(_labelled(f"SD of {quantity[component]}", *scales))


@checked
def plot_recalibration(
    *fits: Fits, prob: Probability = 0.95, simultaneous: bool = False, ax: Axes | None = None
) -> Axes:
    """Draw the reference, the new method and its recalibrated readings, as in Taffé's figure 5.

    Parameters
    ----------
    *fits, prob, simultaneous, ax
        As in `plot_bias`. The first fit recalibrates.

    Returns
    -------
    matplotlib.axes.Axes
    """
    canvas = Overlay(fits, ax, prob, simultaneous)
    recalibrated = inverse_band(canvas.first, canvas.new.value, prob)["estimate"].to_numpy()
    reached = np.isfinite(recalibrated)
    _readings(canvas)
    label = method_name(canvas.first, "recalibrated")
    if not reached.all():
        label += f" ({(~reached).sum()} beyond the curve)"
    levels = reading_levels(canvas.first, canvas.new)[reached]
    canvas.points(levels, recalibrated[reached], label, COLOURS["recalibrated"], MARKERS["recalibrated"])
    _mean_lines(canvas)
    return _finish_readings(canvas)
