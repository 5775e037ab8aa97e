import numpy as np
import pandas as pd
import pyreadstat
import pytest

import bayes_methcomp as bmc
from bayes_methcomp.reading import files

WIDE = {"subject": "id", "reference": ["Réf1", "Réf2"], "new": ["B1", "B2"]}
CLEAN = "id,Réf1,Réf2,B1,B2\na,1.5,1.25,2.5,2\nb,3.5,,4.5,4.75\nc,1200.5,1300,,-0.5\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
FRAME = pd.DataFrame(
    {
        "id": list("abc"),
        "Réf1": [1.5, 3.5, 1200.5],
        "Réf2": [1.25, None, 1300],
        "B1": [2.5, 4.5, None],
        "B2": [2, 4.75, -0.5],
    }
)


@pytest.fixture
def read(tmp_path):
    def read_text(text, encoding="utf-8", **options):
        (path := tmp_path / "study.csv").write_bytes(text.encode(encoding))
        return bmc.read_study(path, **WIDE | options)

    return read_text


def assert_clean(study):
    assert study.subjects.tolist() == ["a", "b", "c"]
    assert study.reference.value.tolist() == [1.5, 1.25, 3.5, 1200.5, 1300]
    assert study.new.value.tolist() == [2.5, 2, 4.5, 4.75, -0.5]
    assert study.new.subject.tolist() == [0, 0, 1, 1, 2]
    assert study.left_out["missing readings"] == 2


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8"),
        (CLEAN, "utf-8-sig"),
        (CLEAN.replace("\n", "\r\n"), "cp1252"),
        (CLEAN.replace(",", "\t"), "utf-16"),
        (SEMICOLONS, "cp1252"),
        (SEMICOLONS.replace("1200,5", "1.200,5"), "utf-8"),
        (CLEAN.replace("1200.5", '"1,200.5"').replace("-0", "−0"), "utf-8"),
        ("Our study, spring\n\n" + CLEAN.replace("\nb", "\n,,,,\n\nb") + "\n\n", "utf-8"),
        (CLEAN.replace(",", " , ").replace("id", "ID").replace("Réf", "RÉF"), "utf-8"),
        ("".join(f",{line},\n" for line in CLEAN.splitlines()), "utf-8"),
        *((CLEAN.replace(",,", f",{word},"), "utf-8") for word in ("NA", "n/a", ".", "#N/A", "-", "Missing")),
    ],
)
def test_files_as_people_save_them(read, text, encoding):
    assert_clean(read(text, encoding))


@pytest.mark.parametrize("ending", ["xlsx", "dta", "sav", "parquet"])
def test_other_formats(tmp_path, ending):
    path = tmp_path / f"study.{ending}"
    {
        "xlsx": lambda: FRAME.to_excel(path, index=False, startrow=2, startcol=1),
        "dta": lambda: FRAME.to_stata(path, write_index=False, version=118),
        "sav": lambda: pyreadstat.write_sav(FRAME, path),
        "parquet": lambda: FRAME.to_parquet(path),
    }[ending]()
    assert_clean(bmc.read_study(path, **WIDE))
    path.write_bytes(path.read_bytes()[:150])
    with pytest.raises(bmc.DataError, match="cannot be read"):
        bmc.read_study(path, **WIDE)


def test_sheets(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        FRAME.assign(B1=9.0).to_excel(book, sheet_name="Pilot")
        FRAME.to_excel(book, sheet_name="Main")
    with pytest.raises(bmc.DataError, match="'Pilot', 'Main'.*sheet="):
        bmc.read_study(path, **WIDE)
    for sheet in ("main", 2):
        assert_clean(bmc.read_study(path, **WIDE, sheet=sheet))


def test_three_layouts_agree():
    long = FRAME.melt("id").assign(
        method=lambda frame: frame["variable"].str[:-1], k=lambda frame: frame["variable"].str[-1]
    )
    columns = long.pivot(index=["id", "k"], columns="method", values="value").reset_index()
    assert_clean(bmc.read_study(columns, subject="id", reference="Réf", new="B"))
    long = long.sort_values(["id", "k"])
    assert_clean(bmc.read_study(long, subject="id", method="method", value="value", reference="réf", new="B"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("B2", "C"), "no column 'B2'.*'id', 'Réf1', 'Réf2', 'B1', 'C'"),
        (CLEAN.replace("3.5", "fail"), "'fail' in row 3, column 'Réf1'"),
        (CLEAN.replace("3.5", "inf"), "'inf' in row 3"),
        (CLEAN.replace("3.5", "1e999"), "row 3"),
        (CLEAN.replace("3.5", "<5"), "'<5' in row 3.*censored='drop'"),
        (CLEAN.replace("3.5", '"3,5"'), "mixed"),
        (CLEAN.replace("3.5", "3,5"), "Row 3 has 6 cells"),
        (CLEAN.replace("3.5", "-999"), r"missing=\[-999\]"),
        (CLEAN.replace("\nb", "\na"), "'a' has several rows.*repeated_rows"),
        (CLEAN.replace("\nb", "\nA"), "letter case"),
        (CLEAN.replace("\nb", "\n"), "no subject.*row 3"),
        (CLEAN + "Mean,400,650,3,2\n", "Row 5.*summary"),
        ('id,Réf1,Réf2,B1,B2\na,"1,234",900,5,6\n', "ambiguous.*decimal="),
        ("id;Réf1;Réf2;B1;B2\na;1.234;900;5;6\n", "ambiguous.*decimal="),
        ("id,Réf1,Réf2,B1,B2\na,1,2,1,2\n", "identical"),
        ("id,Réf1,Réf2,B1,B2\n", "no readings"),
        ("", "empty"),
    ],
)
def test_faults_are_named(read, text, message):
    with pytest.raises(bmc.DataError, match=message):
        read(text)


def test_the_remedies_work(read):
    assert (
        read(CLEAN.replace("3.5", "<5"), censored="drop").left_out["readings beyond a limit of detection"]
        == 1
    )
    assert read(CLEAN.replace("3.5", "-999"), missing=[-999]).left_out["missing readings"] == 3
    assert read(CLEAN.replace("\nb", "\na"), repeated_rows="pool").new.count.tolist() == [4, 1]
    assert read(CLEAN.replace("\nb", "\nA"), label_case="different").n_subjects == 3
    ambiguous = 'id,Réf1,Réf2,B1,B2\na,"1,234",900,5,6\n'
    assert [read(ambiguous, decimal=mark).reference.value[0] for mark in ".,"] == [1234, 1.234]


def test_labels_are_never_merged(read):
    labels = ["1.1", "1.10", "01", "1", "NA", "SD"]
    text = "id,Réf1,Réf2,B1,B2\n" + "".join(f"{label},1,2,3,{k}\n" for k, label in enumerate(labels))
    assert read(text).subjects.tolist() == labels


def test_exclusions_are_counted_and_printed():
    frame = pd.DataFrame({"id": [1, 1, 1, 2, 3, 3], "m": list("ABCAAB"), "y": [1, 2, 3, 4, None, None]})
    columns = {"subject": "id", "method": "m", "value": "y", "reference": "A"}
    text = repr(bmc.read_study(frame, **columns, new="B"))
    for phrase in (
        "Seen by A only: 1",
        "other methods ('C'): 1",
        "missing readings: 2",
        "without any reading: 1",
    ):
        assert phrase in text
    with pytest.raises(bmc.DataError, match="no method 'Z'.*'A', 'B', 'C'"):
        bmc.read_study(frame, **columns, new="Z")


@pytest.mark.parametrize(
    "dates",
    [
        ["2026-01-30", "2026-02-01", "2026-03-02"],
        ["30/01/2026", "01/02/2026", "02/03/2026"],
        ["1/30/26", "2/1/26", "3/2/26"],
        ["30.01.2026", "01.02.2026", "02.03.2026"],
        ["30 Jan 2026", "1 Feb 2026", "2 March 2026"],
        [20260130, 20260201, 20260302],
        pd.to_datetime(["2026-01-30", "2026-02-01", "2026-03-02"]),
    ],
)
def test_dates(dates):
    frame = pd.DataFrame({"id": 1, "when": dates, "a": [1, 2, 3], "b": [2, 2, 5]})
    study = bmc.read_study(frame, subject="id", reference="a", new="b", time="when")
    assert study.reference.time.tolist() == [0, 2, 31]


def test_ambiguous_dates():
    frame = pd.DataFrame({"id": 1, "when": ["01/02/2026", "02/02/2026"], "a": [1, 2], "b": [2, 2]})
    columns = {"subject": "id", "reference": "a", "new": "b", "time": "when"}
    with pytest.raises(bmc.DataError, match="dayfirst"):
        bmc.read_study(frame, **columns)
    assert [bmc.read_study(frame, **columns, dayfirst=first).new.time[1] for first in (True, False)] == [
        1,
        31,
    ]


def test_two_header_rows(data):
    path = data / "anthropometry.xlsx"
    with pytest.raises(bmc.DataError, match=r"named 'Weight 1'.*header=\[1, 2\]"):
        bmc.read_study(path, reference=["Weight 1", "Weight 2"], new=["Height 1", "Height 2"])
    names = {
        role: [f"Supervisor {part} {k}" for k in (1, 2)]
        for role, part in (("reference", "Weight"), ("new", "Height"))
    }
    study = bmc.read_study(path, **names, header=[1, 2])
    assert (study.n_subjects, *study.reference.value[:2]) == (10, 15.9, 16)


def test_size_limit(read, monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", 10)
    with pytest.raises(bmc.DataError, match="over the limit"):
        read(CLEAN)


def test_simulate_follows_equation_12():
    study = bmc.simulate(20_000, seed=1)
    x = study.truth.true_values
    assert (study.reference.count.min(), study.reference.count.max(), study.new.count.max()) == (10, 15, 1)
    assert (x.min(), x.max()) == pytest.approx((10, 40), abs=0.02)
    of_reading = x[study.reference.subject]
    for scores in (
        (study.new.value + 4 - 1.2 * x) / (1 + 0.1 * x),
        (study.reference.value - of_reading) / (2 + 0.2 * of_reading),
    ):
        assert (scores.mean(), scores.std()) == pytest.approx((0, 1), abs=0.02)
    assert np.array_equal(study.new.value, bmc.simulate(20_000, seed=1).new.value)
