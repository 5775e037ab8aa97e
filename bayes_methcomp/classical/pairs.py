"""Which single readings of the two methods are set against each other."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from bayes_methcomp.arrays import Floats, Ints
from bayes_methcomp.exceptions import DataError
from bayes_methcomp.study.study import Study

MAX_PAIRS = 10_000_000
PAIRINGS = {
    "single": "Each subject has one pair of readings.",
    "simultaneous": "Readings were paired by their occasion or time.",
    "rows": "Readings were paired as the table has them, since they plainly move together.",
    "nearest": "No readings were simultaneous, so each new one was paired with the nearest in time.",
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
        pairing, (first, second) = _positions(study)
        if not first.size:
            raise DataError(
                "No reading has a partner by the other method. Check the subjects' labels and any occasions."
            )
        subject = reference.subject[first]
        count = np.bincount(subject)
        return cls(
            reference.value[first],
            new.value[second],
            subject,
            1 / count[subject] if pairing == "every" else np.ones(subject.size),
            "single" if count.max() == 1 and study.design == "plain" else pairing,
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


def _positions(study: Study) -> tuple[str, tuple[Ints, Ints]]:
    if study.linked or study.moves_together:
        return "simultaneous" if study.linked else "rows", study.partners
    if study.design == "time" and study.by_moment.partners[0].size:
        return "simultaneous", study.by_moment.partners
    reference, new = (
        pd.DataFrame({"subject": each.subject, role: np.arange(each.value.size), "time": each.time})
        for role, each in study.methods.items()
    )
    if study.design == "time":
        joined = pd.merge_asof(
            new.sort_values("time"),
            reference.sort_values("time"),
            on="time",
            by="subject",
            direction="nearest",
        ).dropna()
        return "nearest", (joined["reference"].to_numpy(int), joined["new"].to_numpy(int))
    if (size := int(study.reference.count @ study.new.count)) > MAX_PAIRS:
        raise DataError(
            f"Pairing every reading of a subject with every other gives {size:,} pairs, and the limit is "
            f"{MAX_PAIRS:,}. Say which were simultaneous, with occasion=."
        )
    joined = reference.drop(columns="time").merge(new.drop(columns="time"), on="subject")
    return "every", (joined["reference"].to_numpy(), joined["new"].to_numpy())
