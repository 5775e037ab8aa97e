"""Colours, bands, labels and legends that every plot shares."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import ScaledTranslation

from bayes_methcomp.arrays import Floats
from bayes_methcomp.display import percent
from bayes_methcomp.exceptions import DataError
from bayes_methcomp.fit.fit import Fit

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
COLOURS = {"reference": "#0072B2", "new": "#D55E00", "recalibrated": "#009E73"}
SERIES = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = {"reference": "o", "new": "^", "recalibrated": "s"}
DASHES = ("-", "--", ":", "-.")
GREY = "#555555"
SIZE = (6.8, 5.0)

type Fits = Fit | Mapping[str, Fit]


class Canvas:
    """An Axes and the entries of its legend."""

    def __init__(self, ax: Axes | None, size: tuple[float, float] = SIZE) -> None:
        if ax is None:
            import matplotlib.pyplot as plt

            ax = plt.subplots(figsize=size, layout="constrained")[1]
        self.ax = ax
        self.entries: dict[str, Any] = {}

    def curve(
        self,
        table: pd.DataFrame,
        label: str,
        colour: str,
        dash: str = "-",
        *,
        band: bool = True,
        ax: Axes | None = None,
    ) -> None:
        """Draw a table's estimate, and its band with edges in the same dashes."""
        ax, x = ax or self.ax, table.index.to_numpy()
        if band:
            ax.fill_between(x, table["lower"], table["upper"], color=colour, alpha=0.11, linewidth=0)
            ax.plot(
                x,
                table[["lower", "upper"]].to_numpy(),
                color=colour,
                linestyle=dash,
                linewidth=0.6,
                alpha=0.6,
            )
        self.add(
            label, ax.plot(x, table["estimate"].to_numpy(), color=colour, linestyle=dash, linewidth=1.8)[0]
        )

    def points(self, x: Floats, y: Floats, label: str, colour: str, marker: str = "o") -> None:
        """Draw every point, smaller and fainter the more there are."""
        crowd = max(len(x) / 150, 1)
        style: dict[str, Any] = {"linestyle": "none", "marker": marker, "color": colour, "markeredgewidth": 0}
        self.ax.plot(
            x,
            y,
            markersize=max(4.5 / crowd**0.2, 1.5),
            alpha=max(0.6 / crowd**0.3, 0.1),
            rasterized=len(x) > 3000,
            zorder=1,
            **style,
        )
        self.add(label, self.ax.plot([], [], markersize=5, alpha=0.7, **style)[0])

    def not_drawn(self, n_gross: int) -> None:
        """Count in the legend any gross errors, which would squeeze the other points into a line."""
        if n_gross:
            self.add(f"Gross errors, not drawn: {n_gross:,}", self.ax.plot([], [], linestyle="none")[0])

    def add(self, label: str, handle: Any) -> None:
        """Give an artist a legend entry, unless the label is empty or taken."""
        if label:
            self.entries.setdefault(label, handle)

    def finish(self, x_label: str, y_label: str, note: str = "", gap: float = 32) -> Axes:
        """Label the axes, and put the legend below them, where it hides no data."""
        ax = self.ax
        texts = [ax.set_xlabel(x_label), ax.set_ylabel(y_label)]
        ax.spines[["top", "right"]].set_visible(False)
        ax.grid(color="#E6E6E6", linewidth=0.6)
        ax.set_axisbelow(True)
        if self.entries:
            below = ax.transAxes + ScaledTranslation(0, -gap / 72, ax.figure.dpi_scale_trans)
            legend = ax.legend(
                list(self.entries.values()),
                list(self.entries),
                loc="upper center",
                bbox_to_anchor=(0.5, 0),
                bbox_transform=below,
                ncols=2 if max(map(len, self.entries)) < 45 else 1,
                frameon=False,
                fontsize="small",
                title=note or None,
                title_fontsize="small",
            )
            texts += [*legend.get_texts(), legend.get_title()]
        as_plain_text(*texts)
        return ax


class Overlay(Canvas):
    """A canvas for the curves of several fits, which the first places."""

    def __init__(
        self, fits: tuple[Fits, ...], ax: Axes | None, prob: float, simultaneous: bool = False
    ) -> None:
        self.fits = named(fits)
        super().__init__(ax)
        self.first, self.last = (list(self.fits.values())[end] for end in (0, -1))
        self.reference, self.new = self.first.kept.reference, self.first.kept.new
        self.levels = np.linspace(self.first.model.span.low, self.first.model.span.high, 61)
        self.band: dict[str, Any] = {"prob": prob, "simultaneous": simultaneous}

    def each(
        self, table: Callable[[Fit], pd.DataFrame], quantity: str = "", colour: str = "", **options: Any
    ) -> None:
        """Draw a table of each fit, in that fit's dashes and, unless one is given, its colour.

        In `quantity`, a method's role in braces stands for that fit's name of it.
        """
        for index, (name, fit) in enumerate(self.fits.items()):
            what = quantity.format(**fit.study.names, recalibrated=method_name(fit, "recalibrated"))
            label = f"{what} ({name})" if what and len(self.fits) > 1 else what or name
            self.curve(table(fit), label, colour or SERIES[index % 7], DASHES[index % 4], **options)

    def finish_bands(self, y_label: str, x_label: str = "True value") -> Axes:
        """Finish, with a note of what the bands are."""
        kinds = " and ".join(dict.fromkeys(fit.interval_kind for fit in self.fits.values()))
        reach = "simultaneous" if self.band["simultaneous"] else "pointwise"
        note = f"{percent(self.band['prob'])} {reach} {kinds} bands"
        return self.finish(self.reference.labelled(x_label), y_label, note)


def as_figure(plot: Callable[..., Axes], *arguments: Any, **options: Any) -> Figure:
    """Draw a plot in a figure of its own, which pyplot does not hold on to."""
    figure = Figure(figsize=SIZE, layout="constrained")
    plot(*arguments, ax=figure.subplots(), **options)
    return figure


def as_plain_text(*texts: Any) -> None:
    """Keep a ``$`` or ``_`` in a user's names from being read as mathematics."""
    for text in texts:
        text.set(parse_math=False, usetex=False)


def named(fits: tuple[Fits, ...]) -> dict[str, Fit]:
    """Name the fits that a plot was given, numbering any that would share a name."""
    result: dict[str, Fit] = {}
    for item in fits:
        for name, fit in ({item.label: item} if isinstance(item, Fit) else item).items():
            result[f"{name} {len(result) + 1}" if name in result else name] = fit
    if not result:
        raise DataError("Give at least one fit to plot.")
    return result


def method_name(fit: Fit, method: str) -> str:
    """What a legend calls a method."""
    return (
        f"{fit.study.new.name} recalibrated" if method == "recalibrated" else fit.study.methods[method].name
    )
