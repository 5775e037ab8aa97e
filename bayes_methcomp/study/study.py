"""A method comparison study: two methods' readings on a set of subjects."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayes_methcomp.arrays import Floats, Ints, divide
from bayes_methcomp.display import Displayed
from bayes_methcomp.errors import DataError

MAX_READINGS = 10_000_000


@dataclass(frozen=True, eq=False)
class Readings:
    """One method's readings, an array element each.

    `replicate` is a reading's place in its subject's series, or its occasion in a linked study.
    """

    name: str
    units: str
    n_subjects: int
    subject: Ints
    value: Floats
    replicate: Ints
    time: Floats | None = None

    def labelled(self, quantity: str) -> str:
        """Name a quantity with this method's units."""
        return f"{quantity} ({self.units})" if self.units else quantity

    def total(self, values: Floats) -> Floats:
        """Sum a quantity over each subject's readings."""
        return np.bincount(self.subject, values, self.n_subjects).astype(float)

    def average(self, values: Floats) -> Floats:
        """Average a quantity over each subject's readings; zero for a subject without any."""
        return divide(self.total(values), self.count)

    def centred(self, values: Floats) -> Floats:
        """Subtract each subject's own average from a quantity."""
        return values - self.average(values)[self.subject]

    @cached_property
    def count(self) -> Ints:
        """Number of readings of each subject."""
        return np.bincount(self.subject, minlength=self.n_subjects)

    @cached_property
    def mean(self) -> Floats:
        """Mean reading of each subject."""
        return self.average(self.value)

    @cached_property
    def sum_of_squares(self) -> Floats:
        """Sum of squares about each subject's mean."""
        return self.total(self.centred(self.value) ** 2)

    @property
    def within_variance(self) -> float:
        """Pooled variance of replicates; NaN without any."""
        return float(divide(self.sum_of_squares.sum(), np.maximum(self.count - 1, 0).sum(), np.nan))

    @cached_property
    def resolution(self) -> float:
        """The smallest step between distinct readings, which is the unit they were rounded to."""
        steps = np.diff(np.unique(self.value))
        steps = steps[steps > 1e-12 * np.abs(self.value).max(initial=0)]
        return float(steps.min()) if steps.size else 0.0

    def select(self, rows: Any) -> Readings:
        """Keep the given readings, in the given order."""
        return replace(
            self,
            subject=self.subject[rows],
            value=self.value[rows],
            replicate=self.replicate[rows],
            time=None if self.time is None else self.time[rows],
        )


@dataclass(frozen=True, eq=False, repr=False)
class Study(Displayed):
    """Readings of a reference and a new method, from `read_study` or `simulate`.

    Attributes
    ----------
    reference, new : Readings
        Each method's name, units and readings.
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
    truth : Truth or None
        What a simulated study was drawn from.
    """

    reference: Readings
    new: Readings
    subjects: np.ndarray
    linked: bool = False
    paired: bool = True
    time_units: str = ""
    left_out: dict[str, int] = field(default_factory=dict)
    truth: Any = None

    @property
    def n_subjects(self) -> int:
        """Number of subjects with any reading."""
        return len(self.subjects)

    @property
    def methods(self) -> dict[str, Readings]:
        """Both methods' readings, by role."""
        return {"reference": self.reference, "new": self.new}

    @property
    def design(self) -> str:
        """``"time"``, ``"linked"`` or ``"plain"``."""
        return "time" if self.reference.time is not None else "linked" if self.linked else "plain"

    @property
    def same_units(self) -> bool:
        """Whether one method's readings can be subtracted from the other's."""
        return self.reference.units == self.new.units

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
    def pairs(self) -> tuple[Readings, Readings]:
        """The reference and new readings that share a subject and a replicate, aligned."""
        stride = 1 + max(method.replicate.max(initial=0) for method in self.methods.values())
        keys = [method.subject * stride + method.replicate for method in self.methods.values()]
        _, of_reference, of_new = np.intersect1d(keys[0], keys[1], return_indices=True)
        return self.reference.select(of_reference), self.new.select(of_new)

    def elapsed(self, method: Readings) -> Floats:
        """Time of each reading from the middle of its subject's reference readings."""
        if method.time is None or self.reference.time is None:
            return np.zeros(method.value.size)
        middle = np.where(
            self.reference.count > 0, self.reference.average(self.reference.time), method.average(method.time)
        )
        return method.time - middle[method.subject]

    def take(self, subjects: Ints) -> Study:
        """Keep the subjects at these positions, in this order, with their readings sorted."""
        position = np.full(self.n_subjects, -1)
        position[subjects] = np.arange(len(subjects))

        def taken(method: Readings) -> Readings:
            kept = method.select(position[method.subject] >= 0)
            kept = replace(kept, subject=position[kept.subject], n_subjects=len(subjects))
            ties = kept.replicate if kept.time is None else kept.time
            return kept.select(np.lexsort((ties, kept.value, kept.subject)))

        return replace(
            self,
            reference=taken(self.reference),
            new=taken(self.new),
            subjects=self.subjects[subjects],
            truth=None,
        )

    @cached_property
    def order_by_level(self) -> Ints:
        """An order of the subjects that depends on their readings alone, not on rows or labels."""
        tidy = self.take(np.arange(self.n_subjects))
        keys = [
            # Single precision keeps ties tied when the units change.
            (key / (np.abs(key).max() or 1)).astype(np.float32)
            for method in (tidy.new, tidy.reference)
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
        frames = [
            pd.DataFrame(
                {
                    "subject": self.subjects[method.subject],
                    "method": method.name,
                    "replicate": method.replicate + 1,
                    "value": method.value,
                }
                | ({} if method.time is None else {"time": method.time})
            )
            for method in self.methods.values()
        ]
        return pd.concat(frames, ignore_index=True)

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
        left_out = [f"Left out, {reason}: {count:,}." for reason, count in self.left_out.items()]
        return notes + (left_out or ["Nothing was left out."])

    def _parts(self) -> list[str | pd.DataFrame]:
        return [f"Study of {self.new.name} against {self.reference.name}", self.summary(), *self.notes()]
