"""A method comparison study: one long table, with a row per reading."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from bayes_methcomp.arrays import Floats, Ints, divide
from bayes_methcomp.display import Displayed, left_out_notes
from bayes_methcomp.exceptions import DataError
from bayes_methcomp.study.readings import Matched, OwnLine, Readings
from bayes_methcomp.study.rounding import common_step

MAX_READINGS = 10_000_000
NOTHING_LEFT_OUT = "Nothing was left out."
ROLES = ("reference", "new")
# Readings plainly move together if their correlation is so many standard errors above zero, and ignoring it
# would widen the limits of agreement by this share. Both set by judgement.
PLAIN_ERRORS, MATERIAL_WIDENING = 3.5, 0.1

type GrossErrorPolicy = Literal["exclude", "keep"]


@dataclass(frozen=True, eq=False, repr=False)
class Study(Displayed):
    """Readings of a reference and a new method, from `read_study` or `simulate`.

    Attributes
    ----------
    table : pandas.DataFrame
        A row per reading, method by method: its ``method`` and ``subject`` as positions, its
        ``value``, its ``replicate`` or occasion and, if known, its ``time`` and its ``row`` in the source.
    names, units : dict
        Of each method, by its role: ``"reference"`` or ``"new"``.
    subjects : numpy.ndarray
        The subjects' labels, as text.
    linked : bool
        Whether the study says which readings were simultaneous.
    paired : bool
        Whether the layout itself pairs the two methods' replicates, rather than the order of rows.
    time_units : str
        ``"day"`` if the times were dates.
    left_out : dict
        The count of rows or cells that were left out, by reason.
    gross_errors : {"exclude", "keep"}
        What analyses do with a reading that no error of measurement explains.
    truth : Truth or None
        What a simulated study was drawn from.
    """

    table: pd.DataFrame
    names: dict[str, str]
    units: dict[str, str]
    subjects: np.ndarray
    linked: bool = False
    paired: bool = True
    time_units: str = ""
    left_out: dict[str, int] = field(default_factory=dict)
    gross_errors: GrossErrorPolicy = "exclude"
    truth: Any = None

    @property
    def n_subjects(self) -> int:
        """Number of subjects with any reading."""
        return len(self.subjects)

    @cached_property
    def rows(self) -> dict[str, slice]:
        """Each method's stretch of the table, by role."""
        edges = np.searchsorted(self.table["method"], np.arange(len(self.names) + 1)).tolist()
        return dict(zip(self.names, map(slice, edges, edges[1:]), strict=True))

    @cached_property
    def methods(self) -> dict[str, Readings]:
        """Each method's name, units and readings, by role."""
        columns = {name: column.to_numpy() for name, column in self.table.items() if name != "method"}
        methods = {}
        for role, rows in self.rows.items():
            own = {name: column[rows] for name, column in columns.items()}
            methods[role] = Readings(self.names[role], self.units[role], self.n_subjects, **own)
        return methods

    @property
    def reference(self) -> Readings:
        """The reference's name, units and readings."""
        return self.methods["reference"]

    @property
    def new(self) -> Readings:
        """The new method's."""
        return self.methods["new"]

    @property
    def design(self) -> Literal["plain", "time", "linked"]:
        """``"time"``, ``"linked"`` or ``"plain"``."""
        return "time" if "time" in self.table else "linked" if self.linked else "plain"

    @property
    def same_units(self) -> bool:
        """Whether one method's readings can be subtracted from the other's."""
        return len(set(self.units.values())) == 1

    @property
    def difference_step(self) -> float:
        """What differences between the methods' readings are multiples of; zero if nothing."""
        return common_step(self.reference.value, self.new.value) if self.same_units else 0.0

    def require_same_units(self, remedy: str) -> None:
        """Raise a DataError with this remedy, unless the methods have the same units."""
        if not self.same_units:
            new, reference = (method.labelled(method.name) for method in (self.new, self.reference))
            raise DataError(
                f"{new} and {reference} have different units, so their readings cannot be subtracted. "
                + remedy
            )

    @cached_property
    def seen_by_both(self) -> np.ndarray:
        """Whether each subject has a reading by each method."""
        return (self.reference.count > 0) & (self.new.count > 0)

    @cached_property
    def partners(self) -> tuple[Ints, Ints]:
        """The positions of the reference and new readings that share a subject and a replicate, aligned."""
        stride = 1 + self.table["replicate"].max()
        keys = [method.subject * stride + method.replicate for method in self.methods.values()]
        return np.intersect1d(keys[0], keys[1], return_indices=True)[1:]

    @cached_property
    def pairs(self) -> tuple[Readings, Readings]:
        """Those readings."""
        return self.reference.select(self.partners[0]), self.new.select(self.partners[1])

    @cached_property
    def moves_together(self) -> bool:
        """Whether the readings that the layout pairs plainly follow one changing true value."""
        reference, new = self.pairs
        df, products = np.maximum(reference.count - 1, 0).sum(), self.paired_products.sum()
        if not (self.paired and self.design == "plain" and df):
            return False
        correlation = divide(products, np.sqrt(reference.sum_of_squares.sum() * new.sum_of_squares.sum()))
        # Between readings of different occasions, a difference's variance gains twice their covariance.
        material = 2 * products / df > ((1 + MATERIAL_WIDENING) ** 2 - 1) * np.var(
            new.value - reference.value
        )
        return bool(material and correlation**2 * (df - 1) > PLAIN_ERRORS**2 * (1 - correlation**2))

    def elapsed(self, method: Readings) -> Floats:
        """Time of each reading from the middle of its subject's reference readings."""
        if method.time is None or self.reference.time is None:
            return np.zeros(method.value.size)
        middle = np.where(
            self.reference.count > 0, self.reference.average(self.reference.time), method.average(method.time)
        )
        return method.time - middle[method.subject]

    @cached_property
    def paired_products(self) -> Floats:
        """Each subject's sum of products of its paired readings, each about its method's mean of them."""
        reference, new = self.pairs
        return reference.total(reference.centred(reference.value) * new.centred(new.value))

    @cached_property
    def lines(self) -> dict[str, OwnLine]:
        """Each subject's own line in time, and its scatter about that line, by role."""
        return {role: OwnLine.through(method, self.elapsed(method)) for role, method in self.methods.items()}

    @cached_property
    def matched(self) -> Matched:
        """The methods matched: by their means, their shared occasions, or the reference's line in time."""
        reference, new = self.pairs if self.linked else (self.reference, self.new)
        usable = (reference.count > 0) & (new.count > 0)
        value, weight = reference.mean, divide(1, reference.count)
        if self.design == "time":
            line, lag = self.lines["reference"], self.lines["new"].time_mean
            value = value + line.slope * lag
            weight = weight + divide(lag**2, line.time_squares)
            usable &= (line.time_squares > 0) | (lag == 0)
        subject = np.flatnonzero(usable)
        return Matched(subject, value[subject], new.mean[subject], weight[subject], 1 / new.count[subject])

    def _column(self, by_role: dict[str, Any], otherwise: Any) -> np.ndarray:
        column = np.array(np.broadcast_to(otherwise, len(self.table)))
        for role, values in by_role.items():
            column[self.rows[role]] = values
        return column

    def with_values(self, **by_role: Floats) -> Study:
        """Replace the readings of each method named, as in ``with_values(new=converted)``."""
        return replace(self, table=self.table.assign(value=self._column(by_role, self.table["value"])))

    def select(self, **by_role: Any) -> Study:
        """Keep only the marked readings of each method named, as in ``select(new=is_first)``."""
        return replace(self, table=self.table[self._column(by_role, True)])

    def take(self, subjects: Ints) -> Study:
        """Keep the subjects at these positions, in this order, with their readings sorted."""
        position = np.full(self.n_subjects, -1)
        position[subjects] = np.arange(len(subjects))
        table = self.table.assign(subject=position[self.table["subject"]])
        table = table[table["subject"] >= 0]
        ties = table.get("time", table["replicate"])
        order = np.lexsort((ties, table["value"], table["subject"], table["method"]))
        return replace(self, table=table.iloc[order], subjects=self.subjects[subjects], truth=None)

    @cached_property
    def order_by_level(self) -> Ints:
        """An order of the subjects that depends on their readings alone, not on rows or labels."""
        tidy = self.take(np.arange(self.n_subjects))
        keys = [
            # Single precision keeps ties tied when the units change.
            (key / (np.abs(key).max() or 1)).astype(np.float32)
            for method in reversed(tidy.methods.values())
            for key in (method.count, method.sum_of_squares, method.mean)
        ]
        return np.lexsort(keys)

    def to_frame(self) -> pd.DataFrame:
        """Return the readings in the long layout.

        Returns
        -------
        pandas.DataFrame
            Columns ``subject``, ``method``, ``replicate``, ``value`` and, if given, ``time``.
        """
        labelled = self.table.assign(
            subject=self.subjects[self.table["subject"]],
            method=np.array(list(self.names.values()))[self.table["method"]],
            replicate=self.table["replicate"] + 1,
        )
        return labelled.filter(["subject", "method", "replicate", "value", "time"]).reset_index(drop=True)

    def summary(self) -> pd.DataFrame:
        """Return each method's design and range.

        Returns
        -------
        pandas.DataFrame
            One row for the reference and one for the new method.
        """
        rows = {}
        for role, method in self.methods.items():
            counts = method.count[method.count > 0]
            rows[role] = {
                "method": method.name,
                "subjects": counts.size,
                "readings": method.value.size,
                "per_subject": " to ".join(str(n) for n in sorted({counts.min(), counts.max()})),
                "lowest": method.value.min(),
                "highest": method.value.max(),
                "replicate_sd": np.sqrt(method.within_variance),
                "units": method.units,
            }
        return pd.DataFrame.from_dict(rows, orient="index")

    def notes(self) -> list[str]:
        """Describe the design and every exclusion.

        Returns
        -------
        list of str
            Plain sentences.
        """
        notes = [f"{self.n_subjects:,} subjects, {self.seen_by_both.sum():,} of them seen by both methods."]
        for method in self.methods.values():
            if alone := int(((method.count > 0) & ~self.seen_by_both).sum()):
                notes.append(
                    f"Seen by {method.name} only: {alone:,}. They inform its precision, not the bias."
                )
        if self.design == "time":
            notes.append("Readings have times: each subject's true value follows its own line.")
        if self.linked:
            notes.append(f"{self.pairs[0].value.size:,} pairs of readings were simultaneous.")
        return notes + (left_out_notes(self.left_out) or [NOTHING_LEFT_OUT])

    def _parts(self) -> list[str | pd.DataFrame]:
        return [f"Study of {self.new.name} against {self.reference.name}", self.summary(), *self.notes()]
