"""Ordinary files that could be read as a wrong study."""

import datetime
import io
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import polars
import pyarrow
import pyreadstat
import pytest

import bayes_methcomp as bmc
from bayes_methcomp.reading import table
from benchmarks import misreads
from tests.conftest import LONG

WIDE = {"subject": "id", "reference": ["a1", "a2"], "new": ["b1", "b2"]}
BY_READING = {"subject": "id", "method": "variable", "value": "value", "reference": "a", "new": "b"}
PAIRS = {"reference": "a", "new": "b"}


@pytest.fixture
def wide():
    rng = np.random.default_rng(1)
    readings = np.round(rng.normal(130, 25, (30, 1)) + rng.normal(0, 5, (30, 4)))
    return pd.DataFrame(readings, pd.RangeIndex(1, 31, name="id"), ["a1", "a2", "b1", "b2"]).reset_index()


@pytest.fixture
def long(wide):
    melted = wide.melt("id").sort_values("id", kind="stable", ignore_index=True)
    return melted.assign(variable=melted["variable"].str[0])


def from_text(text, **options):
    return bmc.read_study(io.StringIO(text), **options)


def workbook(path, sheets, hidden=()):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title in hidden else "visible"
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def rows_of(frame):
    return [list(frame.columns), *frame.to_numpy().tolist()]


@pytest.mark.parametrize(
    "notes", [{20: '"cuff slipped'}, {20: '"cuff', 60: '"again'}, {20: '"cuff', 60: 'of 12"'}, {20: '"a" b'}]
)
def test_a_stray_quote_names_its_row(long, notes):
    lines = long.assign(note="").to_csv(index=False).splitlines()
    text = "\n".join(line + notes.get(row, "") for row, line in enumerate(lines, 1))
    with pytest.raises(bmc.DataError, match="quotation mark in row 20 "):
        from_text(text, **BY_READING)


def test_a_note_of_several_lines_is_one_row(long):
    long = long.assign(note="").astype(object)
    long.loc[0, "id"] = "1\n"
    long.loc[3, "note"] = 'Slipped, so "redone",\non 3 May, at 10'
    assert from_text(long.to_csv(index=False), **BY_READING).n_subjects == 30
    long.loc[8, "value"] = "fail"
    with pytest.raises(bmc.DataError, match="'fail' in row 10,"):
        from_text(long.to_csv(index=False), **BY_READING)


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", "\r\r\n"])
def test_row_numbers_whatever_ends_a_line(ending):
    with pytest.raises(bmc.DataError, match="'fail' in row 5,"):
        from_text(ending.join(["Title", "a;b", "5,1;5,3", "", "8,0;fail", ""]), **PAIRS)


def test_row_numbers_of_a_frame_are_its_index():
    frame = pd.DataFrame({"a": [1, 2], "b": [3, "x"]}, pd.Index(["p", "q"], name="id"))
    with pytest.raises(bmc.DataError, match="'x' in row q,"):
        bmc.read_study(frame, subject="id", **PAIRS)


@pytest.mark.parametrize("statistic", ["mean", "std", "sum", "count", "min", "max", "median"])
@pytest.mark.parametrize("caption", ["Mittelwert", "", 31])
def test_a_summary_row_whatever_it_is_called(wide, statistic, caption):
    wide = wide.astype({"id": object})
    wide.loc[30] = [caption, *wide.iloc[:, 1:].agg(statistic).round(1)]
    for columns in (WIDE, WIDE | {"subject": None}):
        with pytest.raises(bmc.DataError, match=r"^Rows? 30 .*summary"):
            bmc.read_study(wide, **columns)
        with pytest.raises(bmc.DataError, match=r"^Rows? 32 .*summary"):
            from_text(wide.to_csv(index=False), **columns)


def test_every_summary_row_is_named_wherever_it_sits(wide, long, tmp_path):
    readings = wide.set_index("id")
    with pytest.raises(bmc.DataError, match=r"count \('count'\).*std.*25%.*75%.*max"):
        bmc.read_study(pd.concat([readings, readings.describe()]), **WIDE | {"subject": None})
    rows = [["Spring study"], [], *([None, None, *row] for row in rows_of(readings[:20]))]
    rows += [[], [None, "Moyenne", *readings[:20].mean()], []]
    rows += [
        [None, "Écart", *readings[:20].std()],
        *([None, None, *row] for row in rows_of(readings[20:])[1:]),
    ]
    rows += [[None, "Moyenne", *readings[20:].mean()]]
    path = workbook(tmp_path / "book.xlsx", {"data": rows})
    with pytest.raises(bmc.DataError, match=r"Rows 25 \('Moyenne'\), 27 \('Écart'\), 38 \('Moyenne'\):"):
        bmc.read_study(path, **WIDE | {"subject": None})
    assert bmc.read_study(path, **WIDE | {"subject": None}, summary_rows="keep").n_subjects == 33
    means = long.groupby("variable", as_index=False)["value"].mean().round(1).assign(id="all")
    with pytest.raises(bmc.DataError, match=r"Rows 120 \('all'\), 121"):
        bmc.read_study(pd.concat([long, means], ignore_index=True), **BY_READING)


def test_names_alone_make_no_summary(wide, long):
    total = long[["variable", "id", "value"]].replace({"a": "Total"}).drop_duplicates(["variable", "id"])
    for rows in (total, total.sort_values("variable", ascending=False)):
        assert from_text(rows.to_csv(index=False), **BY_READING | {"reference": "Total"}).n_subjects == 30
    assert bmc.read_study(wide.replace({"id": {30: "Mean"}}), **WIDE).subjects[-1] == "Mean"


@pytest.mark.parametrize("kind", misreads.KINDS)
def test_clean_tables_with_ties_are_read(kind):
    assert not any(misreads.refused(kind, "clean", seed) for seed in range(10_000, 10_024))


def test_a_block_pasted_twice(wide, long):
    twice = pd.concat([long, long[40:80]]).to_csv(index=False)
    with pytest.raises(bmc.DataError, match="Rows 122 to 161 repeat rows 42 to 81"):
        from_text(twice, **BY_READING)
    assert from_text(twice, **BY_READING, repeated_rows="keep").new.value.size == 80
    for options in ({}, {"subject": None}, {"repeated_rows": "pool"}):
        with pytest.raises(bmc.DataError, match="Rows 32 to 61 repeat rows 2 to 31"):
            from_text(pd.concat([wide, wide]).to_csv(index=False), **WIDE | options)


@pytest.mark.parametrize("mark", ['"', "''", "〃", "-„-", "Ditto", "as above"])
@pytest.mark.parametrize("column", ["id", "variable"])
def test_ditto_marks(long, mark, column):
    marked = long.assign(**{column: long[column].astype(str).mask(long.index % 2 == 1, mark)})
    with pytest.raises(bmc.DataError, match=f"ditto mark.* in row 3, column '{column}'"):
        from_text(marked.to_csv(index=False), **BY_READING)
    with pytest.raises(bmc.DataError, match="row 3"):
        from_text(marked.to_csv(index=False).replace('""""', '"'), **BY_READING)


def test_spaces_do_not_part_labels_unless_between_digits():
    labels = ["P 1", "P\xa01", "P  1", "P1", " P\u200b1", "1 11", "11 1"]
    study = bmc.read_study({"id": labels, "a": range(7), "b": range(1, 15, 2)}, subject="id", **PAIRS)
    assert (study.subjects.tolist(), study.new.count.tolist()) == (["P 1", "1 11", "11 1"], [5, 1, 1])


@pytest.mark.parametrize("write", [pyreadstat.write_dta, pyreadstat.write_sav])
def test_value_labels_name_methods_and_subjects_but_never_readings(tmp_path, write):
    path = tmp_path / f"scores.{write.__name__[-3:]}"
    frame = pd.DataFrame({"id": [1, 1, 2, 2], "variable": [1, 2, 1, 2], "value": [0, 5, 3, 0]})
    labels = {"id": {1: "Ann"}, "variable": {1: "a", 2: "b"}, "value": {0: "None", 5: "Worst"}}
    write(frame, path, variable_value_labels=labels)
    for names in ({}, {"reference": 1, "new": 2}):
        study = bmc.read_study(path, **BY_READING | names)
        assert (study.reference.value.tolist(), study.new.value.tolist()) == ([0, 3], [5, 0])
        assert (study.subjects.tolist(), study.left_out) == (["Ann", "2"], {})


@pytest.mark.parametrize("code", [-999, 99999, -999.9, -99.9, 9999.99, 8888])
@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_missing_codes(wide, tmp_path, code, precision):
    wide.loc[4, "b1"] = code
    wide.astype(precision).to_stata(tmp_path / "study.dta")
    for source in (wide.astype(precision), tmp_path / "study.dta"):
        with pytest.raises(bmc.DataError, match=rf"missing=\[{code}\]"):
            bmc.read_study(source, **WIDE)
        assert bmc.read_study(source, **WIDE, missing=[code]).left_out == {"missing readings": 1}
    with pytest.raises(bmc.DataError, match=rf"missing=\['lost', {code}\]"):
        bmc.read_study(wide, **WIDE, missing="lost")
    assert bmc.read_study(wide, **WIDE, missing=[]).left_out == {}


def test_two_readings_in_one_cell_are_not_one_large_one(wide):
    wide = wide.astype(object)
    for cell in ("108 110", "98\xa0110"):
        wide.loc[4, "b1"] = cell
        with pytest.raises(bmc.DataError, match="in row 4, column 'b1' .*may be two numbers"):
            bmc.read_study(wide, **WIDE)
    loads = bmc.read_study({"a": ["950", "1 200", "12 500", "108 110"], "b": [1, 2, 3, 4]}, **PAIRS)
    assert loads.reference.value.tolist() == [950, 1200, 12500, 108110]


def test_low_and_high_are_beyond_the_range():
    with pytest.raises(bmc.DataError, match="beyond a limit.*'Low' in row 2.*'HI' in row 4"):
        from_text("a,b\n38,Low\n72,77\n420,HI\n", **PAIRS)


def test_error_cells_as_in_a_csv(wide, tmp_path):
    rows = rows_of(wide)
    rows[2][1] = "#N/A"
    assert bmc.read_study(workbook(tmp_path / "a.xlsx", {"s": rows}), **WIDE).left_out == {
        "missing readings": 1
    }
    rows[3][2] = "#DIV/0!"
    with pytest.raises(bmc.DataError, match="'#DIV/0!' in row 4, column 'a2'"):
        bmc.read_study(workbook(tmp_path / "a.xlsx", {"s": rows}), **WIDE)
    rows[3][:3] = ["#REF!", 100, 100]
    with pytest.raises(bmc.DataError, match="'#REF!' in row 4, column 'id'"):
        bmc.read_study(workbook(tmp_path / "a.xlsx", {"s": rows}), **WIDE)


def test_a_hidden_sheet_is_read_only_by_name(wide, tmp_path):
    sheets = {"old": rows_of(wide[:10]), "data": rows_of(wide.rename(columns={"b2": "b 2nd"})), "blank": []}
    path = workbook(tmp_path / "book.xlsx", sheets, hidden=["old"])
    for sheet in (None, 1):
        with pytest.raises(bmc.DataError, match="no column 'b2'.*'b 2nd'"):
            bmc.read_study(path, **WIDE, sheet=sheet)
    assert bmc.read_study(path, **WIDE, sheet="old").n_subjects == 10


@pytest.mark.parametrize("corner", ["XFD1048576", "XFD5000"])
def test_a_stray_cell_far_from_the_table(wide, tmp_path, corner):
    book = openpyxl.load_workbook(path := workbook(tmp_path / "book.xlsx", {"data": rows_of(wide)}))
    book.active[corner].number_format = "0.0"
    book.save(path)
    assert corner.encode() in zipfile.ZipFile(path).read("xl/worksheets/sheet1.xml")
    assert bmc.read_study(path, **WIDE).n_subjects == 30
    book.active[corner] = "x"
    book.save(path)
    with pytest.raises(bmc.DataError, match=f"'data' reaches to {corner}.*limit"):
        bmc.read_study(path, **WIDE)


def test_a_stray_cell_in_an_opendocument_sheet(tmp_path):
    cell = '<table:table-cell office:value-type="float" office:value="1"/>'
    rows = f"""<table:table table:name="a"><table:table-row table:number-rows-repeated="4999"/>
        <table:table-row><table:table-cell table:number-columns-repeated="16383"/>{cell}"""
    with zipfile.ZipFile(tmp_path / "book.ods", "w") as archive:
        archive.writestr("content.xml", rows)
    with pytest.raises(bmc.DataError, match="row 5000 and column 16384.*limit"):
        bmc.read_study(tmp_path / "book.ods", **WIDE)


def test_rows_past_the_limit_are_refused_before_they_are_parsed(monkeypatch):
    monkeypatch.setattr(table, "MAX_READINGS", 3)
    assert from_text("a,b\n1,2\n3,5\n4,4\n", **PAIRS).n_subjects == 3
    with pytest.raises(bmc.DataError, match="more than 3 rows"):
        from_text('a,b\n"1,2\n3,5\n4,4\n5,6\n', **PAIRS)


def test_other_sources(wide, tmp_path):
    expected = bmc.read_study(wide, **WIDE).to_frame()
    wide.to_excel(book := io.BytesIO())
    wide.to_csv(tmp_path / "study.csv")
    labelled = polars.from_pandas(wide).with_columns(polars.col("id").cast(str).cast(polars.Categorical))
    sources = [wide.to_dict("list"), pyarrow.table(wide), labelled, io.BytesIO(book.getvalue())]
    with open(tmp_path / "study.csv") as text, open(tmp_path / "study.csv", "rb") as binary:
        for source in (*sources, io.BytesIO(wide.to_parquet()), text, binary):
            pd.testing.assert_frame_equal(bmc.read_study(source, **WIDE).to_frame(), expected)
    for source, message in (({"a": [1, 2], "b": [1]}, "equal length"), (np.eye(2), "source must be a path")):
        with pytest.raises(bmc.DataError, match=message):
            bmc.read_study(source, **PAIRS)


def times_of(cells, **options):
    source = {"id": 1, "t": cells, "a": range(len(cells)), "b": range(2, 2 + len(cells))}
    return bmc.read_study(source, subject="id", time="t", **PAIRS, **options).reference.time


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["15-Dec", "5-Jan", "20-Jan"], "lacks a year"),
        (["15/12", "5/1", "20/1"], "lacks a year"),
        (["Dec-25", "Jan-26", "Feb-26"], "lacks a year of four digits, or a day"),
        (["26/01/05", "26/02/03", "26/03/20"], "year first or last"),
        (["30/12/68", "13/01/69"], "50 years"),
        (["13/01/2026", "01/14/2026"], "order of day, month and year"),
        ([251230, 260105, 260203], "without separators"),
        (["2330", "2350", "0010"], "without separators"),
        (["23:30", "23:50", "00:10"], "midnight, at '00:10' in row 2"),
        (["00:10", "23:30", "23:50"], "midnight"),
        (["08:00", "16:00", "00:00", "07:00"], "midnight"),
        (["11:30", "12:15", "1:00"], "noon or midnight"),
        (["2026-01-05 10:00", "11:00"], "no date"),
        (["2026-01-05 10:00+01:00", "2026-01-05 10:30"], "time zone"),
        ([datetime.date(2026, 12, 1), "13/01/2026"], "swapped day and month"),
        (["2026-02-30", "2026-03-01"], "Not a date"),
        ([1, None, 3], "no time"),
    ],
)
def test_times_that_cannot_be_ordered(cells, message):
    with pytest.raises(bmc.DataError, match=message):
        times_of(cells)


@pytest.mark.parametrize(
    ("cells", "hours"),
    [
        (["08:00", "12:30", "22:00"], [0, 4.5, 14]),
        (["17:00", "08:00", "12:30"], [9, 0, 4.5]),
        (["11:30 AM", "12:15 PM", "1 pm"], [0, 0.75, 1.5]),
        (["0:30", "23:30", "36:30:00"], [0, 23, 36]),
        ([datetime.time(12), "PT36H30M00S"], [0, 24.5]),
        (["31-Dec-99", "2-Jan-00"], [0, 48]),
        (["30/12/25", "02/01/26"], [0, 72]),
        (["Dec 2025", "2026-01"], [0, 31 * 24]),
        (["Monday, 5th January 2026", "Jan 6, 2026 6:00 pm"], [0, 42]),
        (["2026-03-29T01:30+01:00", "2026-03-29T03:30+02:00", "2026-03-29T00:00-03:30"], [0, 1, 3]),
    ],
)
def test_times(cells, hours):
    np.testing.assert_allclose(24 * times_of(cells), hours)


@pytest.mark.parametrize("layout", ["[h]:mm:ss", "h:mm"])
def test_durations_of_more_than_a_day(tmp_path, layout):
    days = [0, 0.5, 1, 1.25, 70.25]
    book = openpyxl.Workbook()
    book.active.append(["id", "t", "a", "b"])
    for day in days:
        book.active.append([1, day, day, 2 * day])
        book.active.cell(book.active.max_row, 2).number_format = layout
    book.save(tmp_path / "study.xlsx")
    frame = pd.DataFrame({"id": 1, "t": np.multiply(days, 86400), "a": days, "b": 1})
    pyreadstat.write_sav(frame, tmp_path / "study.sav", variable_format={"t": "TIME8"})
    for name in ("study.xlsx", "study.sav"):
        assert bmc.read_study(tmp_path / name, subject="id", time="t", **PAIRS).new.time.tolist() == days


def test_any_spelling_of_numbers_is_read_rightly_or_refused():
    rng, read = np.random.default_rng(0), 0
    for _ in range(250):
        decimals, mark = rng.integers(4), rng.choice([".", ","])
        group = rng.choice(["", " ", "\xa0", "'", ",."[mark == ","]])
        truth = np.round(rng.choice([1, 1, 1, -1], 6) * 10 ** (rng.uniform(-1, 5) + rng.random(6)), decimals)
        marks = str.maketrans({",": group, ".": mark, "-": rng.choice(["-", "−"])})
        cells = [f"{number:,.{decimals}f}".translate(marks) for number in truth]
        text = pd.DataFrame({"a": cells, "b": range(6)}).to_csv(sep=rng.choice([";", ",", "\t"]), index=False)
        try:
            values = from_text(text, **PAIRS).reference.value
        except bmc.DataError:
            continue
        read += 1
        # With nothing to show otherwise, 1.234 is the decimal that it seems to be.
        unknowable = group == "." and decimals == 0 and (np.abs(truth) < 1e6).all()
        assert values.tolist() == truth.tolist() or (unknowable and ";" not in text), text
    assert read > 200


def test_any_spelling_of_dates_is_read_rightly_or_refused():
    layouts = ["%Y-%m-%d", "%Y%m%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%m/%d/%y", "%y/%m/%d", "%d-%b-%y"]
    layouts += ["%y-%b-%d", "%b %d, %Y", "%A %d %B %Y", "%d%b%Y", "%d-%b", "%d/%m", "%y%m%d", "%d%m%Y"]
    rng, read = np.random.default_rng(0), 0
    for _ in range(300):
        layout, clock = rng.choice(layouts), rng.choice(["", " %H:%M", " %I:%M:%S %p"])
        days = np.sort(rng.choice(int(rng.choice([12, 90, 400])), 8, replace=False))
        days = days + rng.integers(1440, size=8) / 1440 * bool(clock)
        start = pd.Timestamp("1995-01-01") + pd.Timedelta(days=rng.integers(12_000))
        cells = (start + pd.to_timedelta(days, "D")).round("min").strftime(layout + clock)
        try:
            times = times_of(cells)
        except bmc.DataError:
            continue
        read += 1
        np.testing.assert_allclose(times, days - days[0], atol=1e-6, err_msg=str(cells))
    assert read > 140


def test_no_text_in_a_cell_ends_in_another_error():
    rng, pieces = (
        np.random.default_rng(0),
        [*"0123456789" * 2, *".,:-+/ eET'<²٣\n", "am", "jan", "1e400", "Z"],
    )
    for _ in range(300):
        cell = "".join(rng.choice(pieces, rng.integers(1, 9)))
        for call in (
            lambda cell=cell: bmc.read_study({"a": [cell, "2.5"], "b": [1, 3]}, **PAIRS).reference.value,
            lambda cell=cell: times_of([cell, rng.choice([cell, "10:30", "2026-01-05"])]),
        ):
            try:
                assert np.isfinite(call()).all(), cell
            except bmc.DataError as error:
                assert "row" in str(error), cell


TIMED = {"subject": "id", "time": "t", "reference": "J", "new": "S"}
TRIPLES = {"subject": "Subject", "reference": ["J1", "J2", "J3"], "new": ["S1", "S2", "S3"]}
SCORES = {"reference": ["J1", "J2"], "new": ["S1", "S2"]}
J_AND_S = LONG | {"reference": "J", "new": "S"}


@pytest.mark.parametrize(
    ("name", "columns", "expected"),
    [
        ("stray_quote.csv", J_AND_S, "row 121"),
        ("footer_sd.csv", TRIPLES, r"Row 32 \('SD'\)"),
        ("footer_column_B.xlsx", TRIPLES, r"32 \('Mean'\), 33 \('SD'\)"),
        ("pasted_twice.csv", J_AND_S, "Rows 512 to 1021 repeat rows 2 to 511"),
        ("ditto.csv", J_AND_S, "ditto"),
        ("nbsp.csv", TIMED | {"time": None}, (1, 6)),
        ("zero_labelled_none.dta", SCORES, (60, 240)),
        ("anchors.sav", SCORES, (60, 240)),
        *(
            (f"time_{name}.csv", TIMED, "year|day")
            for name in ("month_year", "day_month", "midnight", "yymmdd")
        ),
        ("error_cells.xlsx", WIDE, "#DIV/0!.*#REF!"),
        ("hidden_sheet.xlsx", WIDE, "no column 'b2'"),
        ("crcrlf.csv", PAIRS, "row 5,"),
        ("low_high.csv", {"reference": "meter", "new": "sensor"}, "beyond.*'Low'.*'High'"),
    ],
)
def test_the_reported_cases(data, name, columns, expected):
    path = data.parent / "cases" / name
    if isinstance(expected, str):
        with pytest.raises(bmc.DataError, match=expected):
            bmc.read_study(path, **columns)
    else:
        study = bmc.read_study(path, **columns)
        assert (study.n_subjects, len(study.to_frame())) == expected
