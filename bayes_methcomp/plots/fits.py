"""Taffé's plots: bias, total bias, precision and recalibration."""

from collections.abc import Sequence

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
    DASHES,
    GREY,
    MARKERS,
    SERIES,
    Canvas,
    Fits,
    as_plain_text,
    band_note,
    entry,
    method_name,
    named,
    shared_levels,
)
from bayes_methcomp.study.readings import Readings


def reading_levels(fit: Fit, method: Readings) -> Floats:
    """The estimated true value behind each reading."""
    levels, params = fit.levels[method.subject], fit.typical
    if fit.study.design != "time":
        return levels
    line, basis = fit.study.lines["reference"], fit.model.basis(fit.levels)
    expected = Trend.mean(params, basis)
    information = (
        line.time_squares * (params["trend_sd"] / fit.model.replicate_sd("reference", params, basis)) ** 2
    )
    trend = expected + (line.slope - expected) * information / (1 + information)
    return levels + trend[method.subject] * fit.study.elapsed(method)


def _readings(canvas: Canvas, fit: Fit) -> None:
    for role, method in fit.study.methods.items():
        canvas.points(reading_levels(fit, method), method.value, method.name, COLOURS[role], MARKERS[role])


def _finish_readings(canvas: Canvas, fit: Fit, note: str) -> Axes:
    reference, new = fit.study.reference, fit.study.new
    label = (
        reference.labelled("Reading") if fit.study.same_units else f"Reading ({reference.units}; {new.units})"
    )
    return canvas.finish(reference.labelled("Estimated true value"), label, note)


def _mean_lines(canvas: Canvas, fits: dict[str, Fit], prob: float, simultaneous: bool) -> None:
    levels, first = shared_levels(fits), next(iter(fits.values()))
    identity = canvas.ax.plot(levels, levels, color=COLOURS["reference"], linewidth=1.8)[0]
    canvas.add(f"Mean of {first.study.reference.name}", identity)
    for index, (name, fit) in enumerate(fits.items()):
        mean = fit.mean_reading(levels, prob=prob, simultaneous=simultaneous)
        canvas.curve(
            mean, entry(f"Mean of {fit.study.new.name}", name, fits), COLOURS["new"], DASHES[index % 4]
        )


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
    by_name, canvas = named(fits), Canvas(ax)
    first = next(iter(by_name.values()))
    _readings(canvas, first)
    _mean_lines(canvas, by_name, prob, simultaneous)
    if not first.study.same_units:
        return _finish_readings(canvas, first, band_note(by_name, prob, simultaneous))
    second = canvas.ax.twinx()
    for index, (name, fit) in enumerate(by_name.items()):
        table = fit.bias(shared_levels(by_name))
        canvas.curve(
            table,
            entry("Bias, right scale", name, by_name),
            "black",
            DASHES[index % 4],
            band=False,
            ax=second,
        )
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
    return _finish_readings(canvas, first, band_note(by_name, prob, simultaneous))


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
    by_name, canvas = named(fits), Canvas(ax)
    canvas.ax.axhline(0, color=GREY, linewidth=0.8)
    for index, (name, fit) in enumerate(by_name.items()):
        canvas.curve(
            fit.bias(prob=prob, simultaneous=simultaneous), name, SERIES[index % 7], DASHES[index % 4]
        )
    study = next(iter(by_name.values())).study
    labels = study.reference.labelled("True value"), study.reference.labelled(f"Bias of {study.new.name}")
    return canvas.finish(*labels, band_note(by_name, prob, simultaneous))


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
    by_name, canvas = named(fits), Canvas(ax)
    methods = methods or [
        "reference",
        "recalibrated" if all(fit.can_recalibrate for fit in by_name.values()) else "new",
    ]
    for method in methods:
        for index, (name, fit) in enumerate(by_name.items()):
            table = fit.precision(method, component=component, prob=prob, simultaneous=simultaneous)
            canvas.curve(
                table, entry(method_name(fit, method), name, by_name), COLOURS[method], DASHES[index % 4]
            )
    canvas.ax.set_ylim(bottom=0)
    study = next(iter(by_name.values())).study
    units = "; ".join(
        dict.fromkeys((study.new if method == "new" else study.reference).units for method in methods)
    )
    quantity = {
        "total": "SD of measurement error",
        "replicate": "SD of replicates",
        "subject": "SD of the subject effect",
    }[component]
    labels = study.reference.labelled("True value"), f"{quantity} ({units})" if units else quantity
    return canvas.finish(*labels, band_note(by_name, prob, simultaneous))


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
    by_name, canvas = named(fits), Canvas(ax)
    first = next(iter(by_name.values()))
    new = first.study.new
    recalibrated = inverse_band(first, new.value, prob)["estimate"].to_numpy()
    reached = np.isfinite(recalibrated)
    _readings(canvas, first)
    label = method_name(first, "recalibrated") + (
        "" if reached.all() else f" ({(~reached).sum()} beyond the curve)"
    )
    canvas.points(
        reading_levels(first, new)[reached],
        recalibrated[reached],
        label,
        COLOURS["recalibrated"],
        MARKERS["recalibrated"],
    )
    _mean_lines(canvas, by_name, prob, simultaneous)
    return _finish_readings(canvas, first, band_note(by_name, prob, simultaneous))
