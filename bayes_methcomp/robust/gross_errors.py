"""The gross errors that an analysis found, and how it reports them."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayes_methcomp.arrays import Floats, Ints
from bayes_methcomp.display import number
from bayes_methcomp.exceptions import warn
from bayes_methcomp.robust.screening import expected_values
from bayes_methcomp.study.study import Study

# A message names at most so many.
MOST_NAMED = 6
OPENING = "No error of measurement explains"


@dataclass(frozen=True, eq=False)
class GrossErrors:
    """Their positions in a study's table, the values expected there, and whether they were left out."""

    position: Ints = field(default_factory=lambda: np.array([], dtype=int))
    expected: Floats = field(default_factory=lambda: np.array([]))
    left_out: bool = True

    @classmethod
    def of(cls, expected: Floats, left_out: bool) -> Self:
        """From a value for each reading, which is NaN for an ordinary one."""
        position = np.flatnonzero(~np.isnan(expected))
        return cls(position, expected[position], left_out)

    @classmethod
    def find(cls, study: Study, *, keep: bool = False) -> Self:
        """Screen a study. They are left out unless it, or the caller, says to keep them."""
        return cls.of(expected_values(study), not keep and study.gross_errors == "exclude")

    @property
    def dropped(self) -> Ints:
        """The positions of those that were left out."""
        return self.position[: None if self.left_out else 0]

    def kept(self, study: Study) -> Study:
        """The study without those that were left out. A fit of it leaves out no more."""
        if not self.dropped.size:
            return study
        table = study.table.iloc[np.delete(np.arange(len(study.table)), self.dropped)]
        return replace(study, table=table, gross_errors="keep")

    def table(self, study: Study) -> pd.DataFrame:
        """What each `outliers` method returns."""
        rows = study.table.iloc[self.position]
        return outlier_table(
            self,
            np.asarray(rows.get("row", self.position)),
            study.subjects[rows["subject"]],
            np.array(list(study.names.values()))[rows["method"]],
            rows["value"].to_numpy(),
        )


def outlier_table(
    found: GrossErrors,
    row: ArrayLike = (),
    subject: ArrayLike = (),
    method: ArrayLike = (),
    value: ArrayLike = (),
) -> pd.DataFrame:
    """A row for each gross error, in the order of the source."""
    columns = {"row": row, "subject": subject, "method": method, "value": value, "expected": found.expected}
    return (
        pd.DataFrame(columns)
        .assign(left_out=found.left_out)
        .sort_values("row", ignore_index=True, kind="stable")
    )


def described(table: pd.DataFrame, kept_as: str = "fitted") -> list[str]:
    """A sentence that names the gross errors in such a table; none if it is empty."""
    if table.empty:
        return []
    named = [
        f"{each.method} reads {each.value:g} in row {each.row}"
        f"{f' (subject {each.subject!r})' * (each.subject not in ('', str(each.row)))}, "
        f"where about {number(each.expected, 3)} was expected"
        for each in table.head(MOST_NAMED).astype({"subject": str}).itertuples()
    ]
    more = [f"outliers() lists {len(table) - MOST_NAMED:,} more"] * (len(table) > MOST_NAMED)
    count, verb = ("one reading", "It was") if len(table) == 1 else (f"{len(table):,} readings", "They were")
    fate = "left out of the estimates" if table["left_out"].all() else f"{kept_as} like any other"
    return [f"{OPENING} {count}: {'; '.join(named + more)}. {verb} {fate}."]


def announce(table: pd.DataFrame) -> None:
    """Warn of the gross errors in such a table, if they were left out."""
    if table["left_out"].any():
        warn(f"{described(table)[0]} Check the source, or pass gross_errors='keep'.")
