"""Which single readings of the two methods are set against each other."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from bayes_methcomp.arrays import Floats, Ints
from bayes_methcomp.exceptions import DataError
from bayes_methcomp.study.study import Study

MAX_PAIRS = 10_000_000
# Gaps in time count as equal within this share, since dates lose digits as they become days.
EQUAL_GAPS = 1e-4
PAIRINGS = {
    "single": "Each subject has one pair of readings.",
    "simultaneous": "Readings were paired by their occasion or time.",
    "rows": "Readings were paired as the table has them, since they plainly move together.",
    "nearest": "Each reading of the less frequent method was paired with the other's nearest in time.",
    "every": "A subject's readings were paired in every way, and subjects count equally.",
}


@dataclass(frozen=True)
class Pairs:
    """The pairs' readings, subjects and weights; how they were made, and how many readings are in none."""

    reference: Floats
    new: Floats
    subject: Ints
    weight: Floats
    pairing: str
    unpaired: int

    @classmethod
    def of(cls, study: Study) -> Self:
        """Simultaneous readings where there are any, and otherwise every pair that a subject has."""
        reference, new = study.reference, study.new
        pairing, first, second, unit = _positions(study)
        if not first.size:
            raise DataError(
                "No reading has a partner by the other method. Check the subjects' labels and any occasions."
            )
        subject = reference.subject[first]
        return cls(
            reference.value[first],
            new.value[second],
            subject,
            1 / np.bincount(unit)[unit],
            "single" if np.bincount(subject).max() == 1 and study.design == "plain" else pairing,
            len(study.table) - np.unique(first).size - np.unique(second).size,
        )

    def select(self, rows: np.ndarray) -> Self:
        """Keep the marked pairs."""
        arrays = {name: each[rows] for name, each in vars(self).items() if isinstance(each, np.ndarray)}
        return replace(self, **arrays)  # type: ignore[arg-type]

    def sums(self, *quantities: Floats) -> Floats:
        """Each quantity's weighted sum, as a row with a column for each subject."""
        subject = np.unique(self.subject, return_inverse=True)[1]
        return np.array([np.bincount(subject, self.weight * each) for each in quantities])


def _positions(study: Study) -> tuple[str, Ints, Ints, Ints]:
    """The pairing, each pair's two readings, and a number shared by pairs that count as one."""
    if study.linked or study.moves_together:
        return "simultaneous" if study.linked else "rows", *study.partners, study.partners[0]
    frames = {
        role: pd.DataFrame(
            {"subject": each.subject, "time": 0.0 if each.time is None else each.time}
        ).reset_index(names=role)
        for role, each in study.methods.items()
    }
    pairing, unit, other = "every", *sorted(["new", "reference"], key=lambda role: len(frames[role]))
    if study.design == "time":
        pairing, frames[unit] = _at_nearest_times(frames[unit], frames[other])
    keys = ["subject", "time"]
    if (size := int((frames[unit].value_counts(keys) * frames[other].value_counts(keys)).sum())) > MAX_PAIRS:
        raise DataError(
            f"Pairing every reading of a subject with every other gives {size:,} pairs, and the limit is "
            f"{MAX_PAIRS:,}. Say which were simultaneous, with occasion=."
        )
    joined = frames[unit].merge(frames[other], on=keys)
    columns = ["reference", "new", "subject" if pairing == "every" else unit]
    return pairing, *(joined[column].to_numpy() for column in columns)  # type: ignore[return-value]


def _at_nearest_times(readings: pd.DataFrame, others: pd.DataFrame) -> tuple[str, pd.DataFrame]:
    """The readings, moved to the nearest of the others' times, or to both if two are equally near."""
    times = others[["subject", "time"]].assign(nearest=others["time"]).sort_values("time")
    found = pd.concat(
        pd.merge_asof(readings.sort_values("time"), times, on="time", by="subject", direction=direction)
        for direction in ("backward", "forward")
    )
    found = found.dropna().drop_duplicates()
    gap = (found["time"] - found["nearest"]).abs()
    least = gap.groupby(level=0).transform("min")
    simultaneous = bool((least.groupby(level=0).min() == 0).mean() >= 0.5)
    found = found[gap <= (0 if simultaneous else least * (1 + EQUAL_GAPS))]
    return "simultaneous" if simultaneous else "nearest", found.drop(columns="time").rename(
        columns={"nearest": "time"}
    )
