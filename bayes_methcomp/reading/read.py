"""`read_study`: from a table in any of the three layouts to a Study."""

from collections.abc import Collection, Hashable, Sequence
from typing import Literal

import numpy as np
import pandas as pd

from bayes_methcomp.arguments import checked
from bayes_methcomp.arrays import Ints
from bayes_methcomp.exceptions import DataError, listing
from bayes_methcomp.reading.cells import Censored, DecimalMark, Spelling, parse_readings
from bayes_methcomp.reading.files import Source, read_table
from bayes_methcomp.reading.labels import MISSING, cell_text, folded, parse_labels, places, unspaced
from bayes_methcomp.reading.pasted_rows import refuse_pasted_rows
from bayes_methcomp.reading.summary_rows import refuse_summary_rows
from bayes_methcomp.reading.table import Header, Table
from bayes_methcomp.reading.times import parse_times
from bayes_methcomp.study.requirements import require_distinct
from bayes_methcomp.study.study import MAX_READINGS, ROLES, GrossErrorPolicy, Study

type Columns = Hashable | Sequence[Hashable]


@checked
def read_study(
    source: Source,
    *,
    reference: Columns,
    new: Columns,
    subject: Hashable | None = None,
    method: Hashable | None = None,
    value: Hashable | None = None,
    replicate: Hashable | None = None,
    occasion: Hashable | None = None,
    time: Hashable | None = None,
    units: str = "",
    new_units: str | None = None,
    names: tuple[str, str] | None = None,
    sheet: str | int | None = None,
    header: Header = None,
    decimal: DecimalMark | None = None,
    missing: Collection[str | float] | None = None,
    censored: Censored = "error",
    dayfirst: bool | None = None,
    repeated_rows: Literal["error", "pool", "keep"] = "error",
    summary_rows: Literal["error", "keep"] = "error",
    label_case: Literal["error", "same", "different"] = "error",
    gross_errors: GrossErrorPolicy = "exclude",
) -> Study:
    """Read a study from a file or a table.

    There are three layouts. With a row per reading, give `subject`, `method` and `value`, and the
    two methods' names. With a column per method, give `subject` and the two columns. With a row
    per subject, give a list of columns for each method.

    Parameters
    ----------
    source : path, open file, dict or table
        CSV, TSV, Excel, OpenDocument, Stata, SPSS or Parquet; a dict of columns; or a table of
        pandas, Arrow or Polars.
    reference, new : str or list of str
        A name in the `method` column, a column, or a list of columns.
    subject : str, optional
        The column of subject labels. Without it, each row is a subject.
    method, value : str, optional
        The columns of method names and of readings, with a row per reading.
    replicate : str, optional
        The column that orders and pairs a subject's readings, for the checks. By default, the rows do.
    occasion : str or True, optional
        The column that says which readings were simultaneous. True means the k-th of each method.
    time : str, optional
        The column of times, as numbers or dates. Each true value then follows its own line.
    units, new_units : str
        Units of the reference, and of the new method if they differ.
    names : (str, str), optional
        What to call the reference and the new method in tables and plots.
    sheet : str or int, optional
        A workbook's sheet, by name or counting from 1. By default, the visible one that has the columns.
    header : int or list of int, optional
        The header's row or rows, counting from 1. By default, the first row that has the columns.
    decimal : {".", ","}, optional
        The decimal mark, where the numbers do not show it.
    missing : list, optional
        More words or codes, such as -999, that mean no reading.
    censored : {"error", "drop"}
        What to do with cells such as "<5". Those dropped are counted.
    dayfirst : bool, optional
        The order of day and month, where the dates do not show it.
    repeated_rows : {"error", "pool", "keep"}
        With a row per subject, "pool" takes a subject's further rows as more replicates. "keep"
        does so too, and also accepts a block of rows that repeats another exactly.
    summary_rows : {"error", "keep"}
        What to do with a row that holds the mean, SD or the like of the rows above.
    label_case : {"error", "same", "different"}
        Whether labels such as "p1" and "P1" are one subject.
    gross_errors : {"exclude", "keep"}
        Whether analyses leave out a reading that no error of measurement explains, or fit it like any
        other. Either way it stays in the study, and their ``outliers()`` names it.

    Returns
    -------
    Study

    Raises
    ------
    DataError
        If anything is missing, unreadable or ambiguous.

    Examples
    --------
    >>> import pandas as pd, bayes_methcomp as bmc
    >>> frame = pd.DataFrame({"lab1": [4.1, 6.0], "lab2": [4.3, None], "meter": [4.6, 6.4]})
    >>> bmc.read_study(frame, reference=["lab1", "lab2"], new="meter").left_out
    {'missing readings': 1}
    """
    if time is not None and occasion not in (None, False):
        raise DataError(
            "time= and occasion= cannot be combined. Use time= for a trend, occasion= for simultaneous pairs."
        )
    groups = [
        list(group) if isinstance(group, list | tuple | range) else [group] for group in (reference, new)
    ]
    long = _require_layout(groups, subject, method, value)
    order_column = replicate if occasion is None or isinstance(occasion, bool) else occasion
    value_columns = [value] if long else groups[0] + groups[1]
    roles = [name for name in (subject, method, order_column, time) if name is not None]
    if shared := [name for name in roles if name in value_columns]:
        raise DataError(
            f"The column {shared[0]!r} is given for readings and for something "
            "else. Give each column one role."
        )
    table = read_table(source, roles + value_columns, sheet, header)
    spelling = Spelling(decimal, censored, missing, table.separator)
    cells, left_out = table.cells, {"empty rows": table.empty_rows}

    if cells.empty:
        raise DataError("The table has a header but no readings. Check the file, or the sheet.")
    captions = [*([] if subject is None else [table.labelled(subject)]), table.margin]

    # `belongs` marks, for each method, the cells that are its readings.
    if long:
        is_method = _method_rows(table, method, value, [group[0] for group in groups], left_out)
        cells, *captions = (each[is_method.any(axis=0)] for each in (cells, *captions))
        belongs = is_method[:, is_method.any(axis=0), None]
    else:
        is_new = np.arange(len(value_columns)) >= len(groups[0])
        belongs = np.broadcast_to(np.array([~is_new, is_new])[:, None, :], (2, len(cells), is_new.size))
    values, was_censored = parse_readings(cells[value_columns], spelling)
    present = ~np.isnan(values)
    if present.sum() > MAX_READINGS:
        raise DataError(f"The table has more than {MAX_READINGS:,} readings, which is the limit.")
    left_out["missing readings"] = int((~present & ~was_censored).sum())
    left_out["readings beyond a limit of detection"] = int(was_censored.sum())
    used = present.any(axis=1)

    if repeated_rows != "keep":
        refuse_pasted_rows(values, cells[roles])
    if summary_rows == "error":
        refuse_summary_rows(np.where(belongs[:, :, 0].T, values, np.nan) if long else values, captions)
    if subject is None:
        codes, labels = np.arange(len(cells)), cells.index.map(str).to_numpy()
    else:
        codes, labels = _subjects(captions[0], used, label_case)
    series = codes * 2 + belongs[1, :, 0] if long else codes
    wide = len(value_columns) > 2
    if wide and repeated_rows == "error":
        _refuse_repeats(
            cells,
            used,
            codes,
            subject,
            "has several rows, in a layout with a row per subject",
            "Correct the label, or pass repeated_rows='pool' if the rows are further replicates",
        )
    has_reading = np.bincount(codes[used], minlength=labels.size) > 0
    left_out["subjects without any reading"] = int((~has_reading & (labels != "")).sum())
    renumbered = np.cumsum(has_reading) - 1

    if order_column is None:
        position = pd.Series(series).groupby(series).cumcount().to_numpy()
    else:
        position = _ranks(cells[order_column], used)
        _refuse_repeats(
            cells,
            used,
            series * (position.max(initial=0) + 1) + position,
            subject,
            f"has two readings by one method with the same {order_column!r}",
            "Give each reading its own, or average them",
        )
    times, time_units = np.full(used.size, np.nan), ""
    if time is not None and used.any():
        times[used], time_units = parse_times(
            cells[time][used], codes[used], series[used], spelling, dayfirst
        )

    of_method, rows, columns = np.nonzero(belongs & present)
    called = dict(zip(ROLES, names or map(_name, groups), strict=True))
    for index, name in enumerate(called.values()):
        if index not in of_method:
            raise DataError(f"{name} has no readings: every cell is empty or missing. Check the column.")
    if called["reference"] == called["new"]:
        called = {role: f"{name} ({role})" for role, name in called.items()}
    place = 0 if long else columns - of_method * len(groups[0])
    readings = {
        "method": of_method,
        "subject": renumbered[codes[rows]],
        "value": values[rows, columns],
        "replicate": position[rows] * max(map(len, groups)) + place,
        "row": cells.index.to_numpy(np.int64)[rows] if cells.index.dtype.kind in "iu" else rows,
    }
    study = Study(
        table=pd.DataFrame(readings | ({} if time is None else {"time": times[rows]}), copy=False),
        names=called,
        units={"reference": units, "new": units if new_units is None else new_units},
        subjects=labels[has_reading],
        linked=occasion is not None and occasion is not False,
        paired=not long or order_column is not None or occasion is True,
        time_units=time_units,
        left_out={reason: count for reason, count in left_out.items() if count},
        gross_errors=gross_errors,
    )
    require_distinct(study)
    return study


def _require_layout(groups: list[list[Hashable]], subject: object, method: object, value: object) -> bool:
    """Return whether the layout has a row per reading."""
    names = groups[0] + groups[1]
    if not all(groups):
        raise DataError("reference= and new= must each name at least one column or method.")
    if len(set(names)) < len(names):
        raise DataError(
            f"reference= and new= name the same thing twice ({listing(names)}): "
            "identical columns cannot be compared."
        )
    if method is None and value is None:
        return False
    if None in (subject, method, value) or len(names) > 2:
        raise DataError(
            "With a row per reading, give subject=, method= and value=, and one name "
            "each for reference= and new=."
        )
    return True


def _method_rows(
    table: Table, method: Hashable, value: Hashable, names: list[Hashable], left_out: dict[str, int]
) -> np.ndarray:
    cells = table.cells
    codes, labels, _ = parse_labels(table.labelled(method))

    def spelled(label: object) -> str:
        text = unspaced(cell_text(label)) if folded(names[0]) == folded(names[1]) else folded(label)
        return text.removesuffix(".0") if text[:-2].isdigit() else text

    spellings = np.array([spelled(label) for label in labels], dtype=object)
    rows = np.zeros((len(names), codes.size), dtype=bool)
    for row, name in zip(rows, names, strict=True):
        # A method with a value label answers to its number too.
        by_number = {spelled(number): label for number, label in table.value_labels.get(method, {}).items()}
        sought = spelled(name if spelled(name) in spellings else by_number.get(spelled(name), name))
        if sought not in spellings:
            raise DataError(
                f"There is no method {name!r} in the column {method!r}. It has "
                f"{listing(filter(None, labels))}."
            )
        row[:] = (spellings == sought)[codes]
    blank = (labels == "")[codes]
    if blank.any() and (orphan := blank & ~cells[value].map(folded).isin(MISSING).to_numpy()).any():
        raise DataError(
            f"A reading has no method: {places(cells[[value]], orphan)}. Fill in the column {method!r}."
        )
    left_out["rows without a method or a reading"] = int(blank.sum())
    if (other := ~rows.any(axis=0) & ~blank).any():
        left_out[f"rows of other methods ({listing(labels[np.unique(codes[other])], 8)})"] = int(other.sum())
    return rows


def _subjects(column: pd.Series, used: np.ndarray, label_case: str) -> tuple[Ints, np.ndarray]:
    codes, labels, lowered = parse_labels(column)
    rows = np.bincount(codes[used], minlength=labels.size)
    # "NA" may be someone's initials, unless it has more rows than any one subject.
    doubtful = lowered.isin(MISSING)
    unlabelled = (labels == "") | (doubtful & (rows > rows[~doubtful].max(initial=0)))
    if (flagged := unlabelled[codes] & used).any():
        raise DataError(
            f"A reading has no subject: {places(column, flagged)}. Give every row its subject's label."
        )
    if label_case == "different" or lowered.is_unique:
        return codes, labels.to_numpy()
    if label_case == "error":
        raise DataError(
            "The subject labels "
            f"{listing(labels[lowered.isin(lowered[lowered.duplicated()][:1])])} differ only "
            "in letter case. "
            "Pass label_case='same' if they are one subject, or label_case='different'."
        )
    return lowered.factorize()[0][codes], labels[~lowered.duplicated()].to_numpy()


def _refuse_repeats(
    cells: pd.DataFrame, used: np.ndarray, keys: Ints, subject: Hashable, fault: str, remedy: str
) -> None:
    repeated = pd.Index(keys[used]).duplicated()
    if repeated.any():
        rows = cells[used & (keys == keys[used][repeated][0])]
        raise DataError(
            f"Subject {cell_text(rows[subject].iloc[0])!r} {fault} "
            f"(rows {', '.join(map(str, rows.index[:5]))}). {remedy}."
        )


def _ranks(column: pd.Series, used: np.ndarray) -> Ints:
    """Number the labels in their natural order, so that 10 follows 9."""
    codes, _, lowered = parse_labels(column)
    merged, lowered = lowered.factorize()
    codes = merged[codes]
    if (flagged := lowered.isin(MISSING)[codes] & used).any():
        raise DataError(f"A reading has no {column.name}: {places(column, flagged)}. Fill it in.")
    padded = lowered.str.replace(r"\d+", lambda digits: digits[0].zfill(20), regex=True)
    return np.argsort(np.lexsort((lowered.to_numpy(str), padded.to_numpy(str))))[codes]


def _name(columns: list[Hashable]) -> str:
    """What a list of columns has in common, such as "J" for J1 and J2."""
    texts = [cell_text(column) for column in columns]
    length = next(
        (k for k, letters in enumerate(zip(*texts, strict=False)) if len(set(letters)) > 1),
        min(map(len, texts)),
    )
    return texts[0] if len(texts) == 1 else texts[0][:length].rstrip(" ._-(#") or "/".join(texts)
