"""Tables, decisions and checks that both kinds of fit share."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayes_methcomp as bmc
from bayes_methcomp.decisions import comparison
from bayes_methcomp.intervals.bands import interval_table
from bayes_methcomp.model.parts.error_law import StudentErrors
from benchmarks.alarms import faulty_study
from benchmarks.designs import DESIGNS, saturating

TOLERANCE = bmc.Tolerance(absolute=5, percent=25)
TABLES = {
    "summary": lambda fit, **kw: fit.summary(**kw),
    "bias": lambda fit, **kw: fit.bias(**kw),
    "precision": lambda fit, **kw: fit.precision("recalibrated", component="replicate", **kw),
    "sd_lines": lambda fit, **kw: fit.sd_lines(**kw),
    "limits": lambda fit, **kw: fit.limits_of_agreement("recalibrated", **kw),
    "percentage": lambda fit, **kw: fit.percentage_agreement(**kw),
    "mse": lambda fit, **kw: fit.mse(root=True, **kw),
    "ratio": lambda fit, **kw: fit.precision_ratio(**kw),
    "probability": lambda fit, **kw: fit.probability_of_agreement(TOLERANCE, **kw),
    "overall": lambda fit, **kw: fit.overall_agreement(TOLERANCE, **kw),
    "recalibrate": lambda fit, **kw: fit.recalibrate([20, 30], **kw),
    "true_value": lambda fit, **kw: fit.true_value([20, 30], **kw),
}


@pytest.fixture(scope="module")
def large():
    settings = {"reference_sd": (1, 0.06), "new_sd": (1, 0.04), "subject_effect_sd": 2.5}
    return bmc.fit_eb(
        bmc.simulate(20_000, reference_replicates=4, new_replicates=2, **settings, seed=1)
    ), settings


@pytest.mark.parametrize("name", TABLES)
def test_one_shape_and_prob_reaches_the_band(fit, name):
    wide, narrow = TABLES[name](fit), TABLES[name](fit, prob=0.5)
    assert wide.columns[:3].tolist() == ["estimate", "lower", "upper"]
    assert ((wide["lower"] < narrow["lower"]) & (narrow["upper"] < wide["upper"])).all()
    for prob in (0, 1, 95):
        with pytest.raises(bmc.DataError, match="between 0 and 1"):
            TABLES[name](fit, prob=prob)


def test_saving_restores_every_table(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded = bmc.load(tmp_path / "fit.nc")
    for table in TABLES.values():
        pd.testing.assert_frame_equal(table(loaded), table(fit), check_exact=True)
    assert (repr(loaded), repr(loaded.study), repr(loaded.check())) == (
        repr(fit),
        repr(fit.study),
        repr(fit.check()),
    )
    assert (loaded.settings, loaded.priors, loaded.versions) == (fit.settings, fit.priors, fit.versions)


def test_the_simultaneous_band_of_a_line_is_working_and_hotellings():
    angles = np.linspace(0, np.pi, 60)
    draws = np.random.default_rng(0).standard_normal((40_000, 2)) @ [np.cos(angles), np.sin(angles)]
    band = interval_table(draws, angles, 0.95, simultaneous=True)
    np.testing.assert_allclose(band["upper"], stats.chi(2).ppf(0.95), rtol=0.03)


def test_agreement_matches_fresh_pairs(large):
    fit, settings = large
    fresh = bmc.simulate(200_000, reference_replicates=1, trait=(30, 30), **settings, seed=2)
    new, reference = fresh.new.value, fresh.reference.value
    for method, reading in (("new", new), ("recalibrated", (new + 4) / 1.2)):
        difference = reading - reference
        np.testing.assert_allclose(
            fit.limits_of_agreement(method, 30)["estimate"], np.quantile(difference, [0.025, 0.975]), atol=0.2
        )
        within = fit.probability_of_agreement(TOLERANCE, 30, method=method)["estimate"].item()
        assert within == pytest.approx(np.mean(np.abs(difference) <= 7.5), abs=0.01)
        within = fit.probability_of_agreement(TOLERANCE, 30, method=method, against="truth")[
            "estimate"
        ].item()
        assert within == pytest.approx(np.mean(np.abs(reading - 30) <= 7.5), abs=0.01)
        assert fit.mse(method, 30)["estimate"].item() == pytest.approx(np.mean((reading - 30) ** 2), rel=0.04)
        index = 100 * (1 - (1.96 * difference.std() + abs(difference.mean())) / 30)
        assert fit.percentage_agreement(method, 30)["estimate"].item() == pytest.approx(index, abs=0.7)
    assert fit.precision_ratio(at=30)["estimate"].item() == pytest.approx(
        new.std() / 1.2 / reference.std(), rel=0.03
    )
    assert fit.precision_ratio(at=[12, 40])["probability_more_precise"].tolist() == [0, 1]
    assert fit.percentage_agreement(at=[0, 0.5]).isna().all(axis=None)
    everyone = bmc.simulate(200_000, reference_replicates=1, **settings, seed=3)
    share = np.mean(
        np.abs(everyone.new.value - everyone.reference.value) <= TOLERANCE.at(everyone.truth.true_values)
    )
    assert fit.overall_agreement(TOLERANCE)["estimate"].item() == pytest.approx(share, abs=0.015)


def test_student_tables_match_fresh_subjects():
    sds = {"reference_sd": 2.0, "new_sd": 3.0}
    settings = {"reference_replicates": 1, "degrees_of_freedom": 5, **sds}
    fit = bmc.fit_eb(bmc.simulate(500, **sds, seed=1), sd="constant", as_published=True)
    truth = sds | {"differential_bias": -4, "proportional_bias": 1.2, "degrees_of_freedom": 5}
    truth |= {"trait_location": 25, "trait_scale": 6}
    fit = replace(
        fit,
        model=replace(fit.model, errors=StudentErrors(fit.model.span)),
        draws={name: np.full(100, float(value)) for name, value in truth.items()},
        record=replace(fit.record, point=truth),
    )
    fresh = bmc.simulate(400_000, trait=(30, 30), **settings, seed=2)
    difference = fresh.new.value - fresh.reference.value
    limits = fit.limits_of_agreement(at=30)["estimate"]
    np.testing.assert_allclose(limits, np.quantile(difference, [0.025, 0.975]), atol=0.1)
    assert fit.mse("new", 30)["estimate"].item() == pytest.approx(
        np.mean((fresh.new.value - 30) ** 2), rel=0.02
    )
    within = fit.probability_of_agreement(TOLERANCE, 30)["estimate"].item()
    assert within == pytest.approx(np.mean(np.abs(difference) <= 7.5), abs=0.003)
    everyone = bmc.simulate(400_000, trait=lambda rng, n: rng.normal(25, 6, n), **settings, seed=3)
    behind = everyone.truth.true_values[np.abs(everyone.new.value - 32) < 0.3]
    np.testing.assert_allclose(
        fit.true_value(32).iloc[0, :3].astype(float), np.quantile(behind, [0.5, 0.025, 0.975]), atol=0.2
    )


def test_verdicts(large, eb):
    # The true bias, 0.2 x - 4, is within 1 from 15 to 25.
    verdict = large[0].verdict(bmc.Tolerance(absolute=1), [12, 20, 50], on="bias")
    assert verdict.table["verdict"].tolist() == ["not acceptable", "acceptable", "not acceptable"]
    assert verdict.table["extrapolated"].tolist() == [False, False, True]
    np.testing.assert_allclose(verdict.acceptable_ranges, [(15, 25)], atol=0.9)
    borderline = eb.probability_of_agreement(TOLERANCE, 25)["estimate"].item()
    assert eb.verdict(TOLERANCE, 25, required=borderline).table["verdict"].item() == "inconclusive"
    with pytest.raises(bmc.DataError, match="your own limits"):
        eb.verdict(None)
    with pytest.raises(bmc.DataError, match="empty"):
        bmc.Tolerance()


@pytest.mark.filterwarnings("ignore::bayes_methcomp.FitWarning")
@pytest.mark.parametrize("name", ["3 + 3, subject effect", "log-normal"])
def test_true_value_covers_new_subjects(name):
    settings = DESIGNS[name].settings
    fit = bmc.fit_eb(bmc.simulate(2000, **settings, seed=1))
    unseen = bmc.simulate(20_000, **settings | {"new_replicates": 1}, seed=2)
    table, truth = fit.true_value(unseen.new.value), unseen.truth.true_values
    assert 0.93 < np.mean((table["lower"] < truth) & (truth < table["upper"])) < 0.97


def test_recalibration(fit):
    alpha, beta = fit.summary()["estimate"].iloc[:2]
    table = fit.recalibrate([20, np.nan, 500])
    np.testing.assert_allclose(table["estimate"], (np.array([20, np.nan, 500]) - alpha) / beta)
    direct = np.quantile(
        (20 - fit.draws["differential_bias"]) / fit.draws["proportional_bias"], [0.025, 0.975]
    )
    np.testing.assert_allclose(table.iloc[0, 1:3].astype(float), direct, atol=0.02)
    with pytest.warns(bmc.FitWarning, match="outside the studied range"):
        values = fit.true_value([20, np.nan, 500])
    assert values["extrapolated"].tolist() == [False, False, True]
    assert values["estimate"].iloc[2] == pytest.approx(table["estimate"].iloc[2], rel=0.05)
    assert np.ptp(fit.true_value(20, replicates=5).iloc[0, :3]) < np.ptp(values.iloc[0, :3])


def test_recalibration_is_refused_where_it_cannot_be_done():
    flat = bmc.fit_eb(bmc.simulate(proportional_bias=0, seed=2))
    for call in (
        lambda: flat.recalibrate(3),
        lambda: flat.true_value(3),
        lambda: flat.precision("recalibrated"),
    ):
        with pytest.raises(bmc.DataError, match="cannot be told from zero"):
            call()
    arch = bmc.fit_eb(bmc.simulate(new_mean=lambda x: 40 - (x - 25) ** 2 / 8, seed=1), bias="fractional")
    with pytest.raises(bmc.DataError, match="cannot be"):
        arch.recalibrate(30)
    levelling = bmc.fit_eb(bmc.simulate(500, new_mean=saturating, new_sd=1, seed=1), bias="fractional")
    with pytest.raises(bmc.DataError, match="cannot be inverted"):
        levelling.recalibrate(500)


def test_questions_that_the_data_cannot_answer(study):
    with pytest.raises(bmc.DataError, match="only the total"):
        bmc.fit_eb(bmc.simulate(seed=1)).precision("new", component="replicate")
    with pytest.raises(bmc.DataError, match="different units"):
        bmc.fit_eb(replace(study, units=study.units | {"new": "mmol"})).limits_of_agreement()


@pytest.mark.parametrize(
    ("fault", "check"),
    [
        ("curved bias", "linearity"),
        ("U-shaped SD", "sd_shape"),
        ("one gross error", "outliers"),
        ("drift", "drift"),
        ("true value varies", "linked_replicates"),
    ],
)
@pytest.mark.filterwarnings("ignore:No error of measurement")
def test_each_check_fires_on_its_fault_only(fault, check):
    def alarms(name):
        return sum(
            not bmc.fit_eb(faulty_study(name, seed), draws=100).check().table.at[check, "passed"]
            for seed in range(8)
        )

    assert alarms(fault) >= 6
    assert alarms("clean") <= 1


def test_compare(eb, bayes):
    both = bmc.compare({"EB": eb, "Bayes": bayes})
    assert both.estimates.loc["proportional_bias", "interval"].tolist() == ["confidence", "credible"]
    assert both.predictive.at["EB", "elpd"] == pytest.approx(both.pointwise["EB"].sum())
    assert abs(both.predictive["elpd_diff"]).max() < 6
    with pytest.raises(bmc.DataError, match="different data"):
        bmc.compare({"one": eb, "other": bmc.fit_eb(bmc.simulate(80, seed=9))})


def test_compare_scores_only_unseen_subjects(eb, monkeypatch):
    score, scored = comparison.log_predictive, []

    def spy(fit, study):
        assert not set(fit.study.subjects) & set(study.subjects)
        scored.extend(study.subjects)
        return score(fit, study)

    monkeypatch.setattr(comparison, "log_predictive", spy)
    published = bmc.fit_eb(eb.study, as_published=True)
    ranking = bmc.compare({"paper": published, "default": eb}, score="all").predictive
    assert sorted(scored) == sorted(2 * list(eb.study.subjects))
    assert ranking.index[0] == "default"


def test_predictive_density_is_the_multivariate_normal_one():
    study = bmc.simulate(40, reference_replicates=2, new_replicates=1, reference_sd=3, new_sd=2, seed=1)
    fit = bmc.fit_eb(study, sd="constant", as_published=True)
    fit = replace(fit, draws={name: np.array([value]) for name, value in fit.record.point.items()})
    p = fit.record.point
    loading = np.array([1, 1, p["proportional_bias"]])
    covariance = (
        p["trait_scale"] ** 2 * np.outer(loading, loading)
        + np.diag([p["reference_sd"]] * 2 + [p["new_sd"]]) ** 2
    )
    normal = stats.multivariate_normal(
        loading * p["trait_location"] + [0, 0, p["differential_bias"]], covariance
    )
    readings = np.column_stack([study.reference.value.reshape(-1, 2), study.new.value])
    np.testing.assert_allclose(comparison.log_predictive(fit, study), normal.logpdf(readings), atol=1e-4)


def test_plan(eb):
    result = bmc.plan(
        {"reference_sd": 2, "new_sd": 2}, n_subjects=[50, 200], replicates=[(4, 1)], width=0.1, studies=60
    )
    # The slope's standard error is the gap's SD over the trait's, over the root of the sample size.
    expected = 3.92 * np.hypot(2, 2 / 4**0.5) / (30 / 12**0.5) / np.sqrt([50, 200])
    np.testing.assert_allclose(result.table["estimate"], expected, rtol=0.12)
    assert result.smallest() == {"n_subjects": 200, "reference_replicates": 4, "new_replicates": 1}
    assert "differential_bias=0.0, proportional_bias=1.0" in repr(result)
    with pytest.raises(bmc.DataError, match="slope"):
        bmc.plan({"slope": 1})


def test_a_plan_counts_acceptance_and_rejection_apart(eb):
    sizes = {"n_subjects": [10, 400], "replicates": [(3, 2)], "at": 25, "studies": 15}
    wide, narrow = (bmc.plan(eb, tolerance=bmc.Tolerance(absolute=limit), **sizes) for limit in (12, 2))
    assert wide.table["accepted"].iloc[0] < wide.table["accepted"].iloc[1] == wide.table["chance"].iloc[1]
    assert narrow.table[["chance", "accepted", "rejected"]].iloc[1].tolist() == [0, 0, 1]
    assert narrow.smallest() is None


def test_weights_with_hundreds_of_readings_per_subject():
    study = bmc.simulate(30, reference_replicates=400, new_replicates=400, seed=1)
    ranking = bmc.compare({sd: bmc.fit_eb(study, sd=sd) for sd in ("constant", "linear")}, score="all")
    assert ranking.pointwise.max(axis=None) < -800
    assert ranking.predictive.at["linear", "weight"] > 0.9


def test_a_wrong_argument_works_or_says_what_to_pass(study, eb):
    assert bmc.fit_eb(study, draws=1e3).settings["draws"] == 1000
    assert bmc.Tolerance(absolute=np.float32(2)).at(5) == 2
    for call, message in (
        (lambda: bmc.bland_altman([1, 2], [2, 3]), "takes study: a Study, such as read_study"),
        (lambda: bmc.fit_eb(study.to_frame()), "must be a Study.*DataFrame"),
        (lambda: bmc.fit_bayes(study, draws=750.5), "draws must be a whole number"),
        (lambda: bmc.compare([eb, eb]), "must be a dict"),
        (lambda: eb.precision(20), "one of 'reference', 'new', 'recalibrated'"),
        (lambda: eb.bias("high"), "numbers only"),
        (lambda: bmc.plot_bias(study), "a Fit"),
    ):
        with pytest.raises(bmc.DataError, match=message):
            call()
