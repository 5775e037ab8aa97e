"""`observed`, against R's answers, counts by hand and statsmodels."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from statsmodels.formula.api import ols
from statsmodels.stats.anova import anova_lm
from statsmodels.stats.inter_rater import cohens_kappa
from statsmodels.stats.proportion import proportion_confint

import bayes_methcomp as bmc
from bayes_methcomp.classical.indices import icc, icc_limits
from tests.helpers import rescaled, shuffled_and_relabelled

FIVE = bmc.Tolerance(absolute=5)


def of_pairs(reference, new, **columns):
    roles = {name: name for name in columns}
    return bmc.observed(bmc.read_study({"a": reference, "b": new} | columns, reference="a", new="b", **roles))


@pytest.fixture(scope="module")
def answers(data):
    return json.loads((data / "answers.json").read_text())["indices"]


@pytest.mark.parametrize("name", ["creatinine", "sbp_first_J_S", "dclhb_means_of_duplicates"])
def test_concordance_and_total_deviation_match_r(data, answers, name):
    if name == "creatinine":
        columns = pd.read_csv(data / "creatinine.csv")[["serum", "plasma"]].to_numpy().T
    elif name == "sbp_first_J_S":
        columns = pd.read_csv(data / "sbp_wide.csv")[["J1", "S1"]].to_numpy().T
    else:
        frame = pd.read_csv(data / "dclhb.csv")
        columns = [frame.filter(like=method).mean(axis=1) for method in ("SIGMA", "HEMOCUE")]
    seen, answer = of_pairs(*columns), answers[name]
    table = seen.summary()
    assert table.at["concordance", "estimate"] == pytest.approx(answer["ccc"]["estimate"])
    assert table.at["tdi_normal", "estimate"] == pytest.approx(answer["tdi90_exact_normal"]["estimate"])
    published = seen.summary(as_published=True).loc["concordance"]
    np.testing.assert_allclose(published, [answer["ccc"][key] for key in published.index])
    # Agreement's limits are one-sided.
    lins = seen.summary(0.9, as_published=True).loc["tdi_normal", ["estimate", "upper"]]
    np.testing.assert_allclose(lins, [answer["lin2002"][key]["TDI"] for key in ("estimate", "limit")])


def test_the_icc_matches_r_and_an_analysis_of_variance(data, answers):
    frame = pd.read_csv(data / "sbp_wide.csv")

    def mean_squares(*columns):
        long = frame[list(columns)].reset_index().melt("index")
        return anova_lm(ols("value ~ C(index) + C(variable)", long).fit())["mean_sq"].to_numpy()

    three, answer = mean_squares("J1", "R1", "S1"), answers["icc_sbp_first"]["ICC(A,1)"]
    np.testing.assert_allclose(
        [icc(*three, 85, 3), *icc_limits(*three, 85, 3, 0.95)],
        [answer[key] for key in ("estimate", "lower", "upper")],
    )
    two = mean_squares("J1", "S1")
    ours = of_pairs(frame["J1"], frame["S1"]).summary(as_published=True).loc["icc"]
    np.testing.assert_allclose(ours, [icc(*two, 85), *icc_limits(*two, 85, 2, 0.95)])


def test_arms_of_oximetry(real, answers):
    seen, answer = bmc.observed(real("oximetry.csv", occasion="repl")), answers["arms_oximetry"]
    assert seen.summary().at["arms", "estimate"] == pytest.approx(answer["all"]["arms"])
    assert seen.summary(between=(70, 100)).at["arms", "estimate"] == pytest.approx(
        answer["co_70_to_100"]["arms"]
    )
    assert seen.within(FIVE, [70]).at["from 70", "pairs"] == answer["co_70_to_100"]["n"]


def test_counts_by_hand():
    seen = of_pairs([0, 0.1, 0.5, 1, 2, 4, 8, 10], [0.2, 0.4, 1.1, 0.9, 2.2, 5, 7, 11.5])
    table = seen.within(bmc.Tolerance(absolute=0.3, percent=15), breaks=[1, 50])
    assert table.index.tolist() == ["all", "below 1", "from 1, below 50", "from 50"]
    np.testing.assert_allclose(table["estimate"], [6 / 8, 2 / 3, 4 / 5, np.nan])
    np.testing.assert_allclose(table.iloc[0, 1:3], proportion_confint(6, 8, method="wilson"))
    assert seen.summary().at["mard", "estimate"] == pytest.approx(np.mean([300, 120, 10, 10, 25, 12.5, 15]))
    assert seen.summary(coverage=0.75).at["tdi", "estimate"] == pytest.approx(1)
    assert "reference reads zero: 1" in repr(seen)
    table = seen.classification(1)
    assert table["pairs"].tolist()[:4] == [4, 1, 1, 2]
    expected = [6 / 8, 4 / 5, 2 / 3, cohens_kappa([[4, 1], [1, 2]]).kappa]
    np.testing.assert_allclose(table["estimate"].iloc[4:], expected)
    assert seen.classification(1, positive="below").at["sensitivity", "estimate"] == pytest.approx(2 / 3)


def test_a_subjects_copies_add_no_certainty():
    study = bmc.simulate(40, reference_replicates=1, seed=1)
    once = bmc.observed(study)
    copies = [study.table.assign(replicate=k) for k in range(5)]
    five = bmc.observed(
        replace(study, table=pd.concat(copies).sort_values("method", kind="stable"), linked=True)
    )
    rows = ["mean_difference", "arms", "mard", "concordance"]
    pd.testing.assert_frame_equal(five.summary().loc[rows], once.summary().loc[rows])
    np.testing.assert_allclose(five.within(FIVE, []).iloc[:, :3], once.within(FIVE, []).iloc[:, :3])


def test_order_labels_and_units_change_nothing(study):
    def tables(study, unit=1):
        seen = bmc.observed(study)
        summary = seen.summary()
        summary.loc[["mean_difference", "arms", "tdi", "tdi_normal"]] /= unit
        others = seen.within(bmc.Tolerance(absolute=5 * unit)), seen.classification(25 * unit)
        return np.vstack([summary, *(each.iloc[:, :3] for each in others)])

    np.testing.assert_allclose(tables(shuffled_and_relabelled(study)), tables(study))
    np.testing.assert_allclose(tables(rescaled(study, 0.0555, 0.0555), 0.0555), tables(study))


def test_each_design_is_paired_as_it_should_be(data):
    cases = data.parent / "cases"
    rows = bmc.read_study(cases / "paired_rows.csv", subject="person", reference="ecg", new="watch")
    timed = bmc.read_study(
        cases / "daily_swings.csv", subject="person", time="hour", reference="lab", new="patch"
    )
    for study, sd, pairing in ((rows, np.hypot(1, 1.5), "move together"), (timed, 5, "occasion or time")):
        seen = bmc.observed(study)
        assert seen.summary().at["arms", "estimate"] == pytest.approx(sd, rel=0.15)
        assert pairing in seen.notes()[0]
    later = replace(timed, table=timed.table.assign(time=timed.table["time"] + 0.01 * timed.table["method"]))
    pd.testing.assert_frame_equal(bmc.observed(later).summary(), bmc.observed(timed).summary())
    steady = (bmc.simulate(20, reference_replicates=2, new_replicates=2, seed=seed) for seed in range(100))
    assert sum(study.moves_together for study in steady) <= 1


@pytest.mark.parametrize("unit", [1, 1 / 24, 0.1])
@pytest.mark.parametrize(
    ("reference", "new", "mean"),
    [
        # Times and readings: two equally near; duplicates at one time; one chance coincidence.
        ([(0, 0), (2, 20), (4, 40), (6, 60)], [(1, 11), (3, 31), (5, 51)], 1),
        ([(0, 0), (0, 4), (1, 1), (1, 5)], [(0, 3), (1, 4)], 1),
        ([(0, 0), (60, 10), (120, 20), (180, 30)], [(0, 0), (61, 12), (121, 22), (181, 32)], 1.5),
    ],
)
def test_pairs_in_time_do_not_depend_on_its_unit_or_on_the_order_of_rows(reference, new, mean, unit):
    rows = [
        (subject, method, 7 + unit * time, 5 * subject + value)
        for subject in range(10)
        for method, readings in (("R", reference), ("N", new))
        for time, value in readings
    ]
    for each in (rows, rows[::-1]):
        columns = {"subject": "s", "method": "m", "time": "t", "value": "v"}
        study = bmc.read_study(pd.DataFrame(each, columns=list("smtv")), **columns, reference="R", new="N")
        assert bmc.observed(study).summary().at["mean_difference", "estimate"] == pytest.approx(mean)


def test_degenerate_indices():
    level = np.arange(100.0, 200, 10)
    for unit in (1, 0.1):
        constant = of_pairs(unit * level, unit * (level + 2))
        np.testing.assert_allclose(constant.summary().loc["mean_difference"], [2 * unit, np.nan, np.nan])
        assert "has no interval" in repr(constant)
    assert of_pairs([1, 2, 3, 4, 5, 6], [6, 4, 5, 2, 3, 1.5]).summary().at["icc", "estimate"] < -1
    table = dict.fromkeys("abc", level) | {"d": level + np.r_[1:10, 15]}
    thrice = bmc.observed(bmc.read_study(table, reference=list("abc"), new="d"))
    assert thrice.summary().at["tdi", "estimate"] == 9


def test_a_typo_is_named_and_counted_and_the_report_has_the_share(data):
    study = bmc.read_study(data.parent / "cases" / "typo.csv", reference="first", new="second")
    seen = bmc.observed(study)
    assert "counted like any other" in repr(seen)
    share = seen.within(FIVE).at["all", "estimate"]
    assert share == pytest.approx(1 - 1 / study.n_subjects)
    assert any(f"{share:.1%}" in finding for finding in bmc.report(study, tolerance=FIVE).findings)


def test_what_cannot_be_said_is_refused_or_left_blank():
    one = of_pairs([1, 2, 3, 5], [2, 2, 5, 6], subject=["p"] * 4, occasion=[1, 2, 3, 4])
    assert one.summary().at["mean_difference", "estimate"] == 1
    assert one.summary()["lower"].isna().all()
    assert np.isnan(one.within(FIVE).at["all", "lower"])
    with pytest.raises(bmc.DataError, match="one side of 9"):
        one.classification(9)
    with pytest.raises(bmc.DataError, match="there are 1 with the reference from 4 to 9"):
        one.summary(between=(4, 9))
    with pytest.raises(bmc.DataError, match="for single pairs"):
        one.summary(as_published=True)
    with pytest.raises(bmc.DataError, match="different units"):
        bmc.observed(replace(one.study, units={"reference": "mg", "new": "g"}))
    with pytest.raises(bmc.DataError, match="limit is 10,000,000"):
        bmc.observed(bmc.simulate(3, reference_replicates=2000, new_replicates=2000, seed=1))
