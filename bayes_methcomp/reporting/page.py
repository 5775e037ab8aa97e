"""A report's content, and its forms as a page and as files."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib.resources import files
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment
from matplotlib.figure import Figure

from bayes_methcomp.arguments import checked
from bayes_methcomp.atomic import PathLike, write_figure, write_whole
from bayes_methcomp.display import Displayed, number, with_interval
from bayes_methcomp.exceptions import require_choice
from bayes_methcomp.exports import FIGURE_FORMATS, TABLE_FORMATS, flattened, write_table
from bayes_methcomp.fit.fit import Fit


@dataclass
class Section:
    """One heading's sentences, tables as shown, and figures' captions by name."""

    key: str
    title: str
    sentences: list[str] = field(default_factory=list)
    shown: list[tuple[str, pd.DataFrame]] = field(default_factory=list)
    captions: dict[str, str] = field(default_factory=dict)


def words(name: object) -> str:
    """One of the package's names, as a reader would write it."""
    return " ".join({"sd": "SD", "elpd": "ELPD", "se": "SE"}.get(word, word) for word in str(name).split("_"))


def readable(table: pd.DataFrame) -> pd.DataFrame:
    """A table as text, with each estimate and its interval in one cell and the package's names as words."""

    def text(cell: Any) -> str:
        if isinstance(cell, bool):
            return "yes" if cell else "no"
        return number(cell, 3) if isinstance(cell, float) else str(cell)

    flat = flattened(table)
    if "estimate" in flat:
        flat = flat.assign(estimate=flat.apply(with_interval, axis=1)).drop(columns=["lower", "upper"])
    if "quantity" in flat:
        flat = flat.assign(quantity=flat["quantity"].map(words))
    own_names = table.attrs.get("named_by_user", ())
    return (
        flat.astype(object)
        .map(text)
        .rename(columns=lambda name: name if name in own_names else words(name).replace("quantity", ""))
    )


@dataclass(eq=False, repr=False)
class Report(Displayed):
    """The result of `report`.

    Attributes
    ----------
    title : str
        The page's heading.
    findings : list of str
        The main results, in sentences.
    fits : dict
        The fits, by name; empty if the data support none.
    tables : dict
        Every table, as a DataFrame at full precision.
    figures : dict
        Every figure, as a matplotlib Figure.
    """

    title: str
    fits: dict[str, Fit] = field(default_factory=dict)
    findings: list[str] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    figures: dict[str, Figure] = field(default_factory=dict)

    @cached_property
    def html(self) -> str:
        """The self-contained page."""
        images = {}
        for name, figure in self.figures.items():
            buffer = io.BytesIO()
            figure.savefig(buffer, format="png", dpi=150, pil_kwargs={"compress_level": 3})
            images[name] = base64.b64encode(buffer.getvalue()).decode()
        template = Environment(autoescape=True).from_string(
            (files(__package__) / "page.html").read_text("utf-8")
        )
        sections = [Section("findings", "Findings", self.findings), *self.sections]
        return template.render(title=self.title, sections=sections, images=images)

    @checked
    def save(self, path: PathLike) -> None:
        """Write the page.

        Parameters
        ----------
        path : path
            Replaced only once the new file is whole.
        """
        write_whole(path, self.html.encode())

    def export_paths(self, folder: PathLike, formats: Sequence[str]) -> list[Path]:
        """Return the files that `export` would write."""
        for ending in formats:
            require_choice("formats", ending, TABLE_FORMATS + FIGURE_FORMATS)
        return [
            Path(folder, f"{name}.{ending}")
            for ending in formats
            for name in (self.tables if ending in TABLE_FORMATS else self.figures)
        ]

    @checked
    def export(self, folder: PathLike, formats: Sequence[str] = TABLE_FORMATS + FIGURE_FORMATS) -> list[Path]:
        """Write every table and figure as a file of its own.

        Parameters
        ----------
        folder : path
            Created if need be. Files of the same names are replaced.
        formats : list of {"csv", "json", "png", "svg", "pdf"}
            By default, all.

        Returns
        -------
        list of pathlib.Path
            The files written.
        """
        paths = self.export_paths(folder, formats)
        Path(folder).mkdir(parents=True, exist_ok=True)
        for path in paths:
            if path.suffix[1:] in TABLE_FORMATS:
                write_table(self.tables[path.stem], path)
            else:
                write_figure(path, self.figures[path.stem])
        return paths

    def _parts(self) -> list[str | pd.DataFrame]:
        return [self.title, *self.findings]
