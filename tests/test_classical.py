"""Bland-Altman and repeatability, against published values."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

import bayes_methcomp as bmc
from tests.helpers import covers, shuffled_and_relabelled

ROWS = ["mean_difference", "sd_difference", "lower_limit", "upper_limit"]


def test_blood_pressure_single_readings():
    study = bmc.datasets.blood_pressure(reference="S", new="J")
    study = study.select(reference=study.reference.replicate == 0, new=study.new.replicate == 0)
    summary = bmc.bland_altman(study, interval="approximate").summary()
    assert summary["estimate"][ROWS[:2]].round(2).tolist() == [-16.29, 19.61]
    np.testing.assert_allclose(
        summary.iloc[:3], [[-16.29, -20.5, -12.1], [-54.7, -61.9, -47.5], [22.1, 14.9, 29.3]], atol=0.15
    )
    mean, sd = summary["estimate"][ROWS[:2]]
    exact = mean + sd * stats.nct(84, 1.959964 * 85**0.5).ppf([0.025, 0.975]) / 85**0.5
    np.testing.assert_allclose(
        bmc.bland_altman(study, interval="exact").summary().loc["upper_limit"].iloc[1:], exact, rtol=1e-6
    )
    # Their outlying subjects are real: the limits stay, and only the intervals allow for them.
    default = bmc.bland_altman(study)
    assert (default.interval, len(default.outliers())) == ("robust", 0)
    assert default.summary()["estimate"].equals(summary["estimate"])


def test_blood_pressure_replicates():
    study = bmc.datasets.blood_pressure(reference="S", new="J")
    assert [round(method.within_variance, 3) for method in study.methods.values()] == [83.141, 37.408]
    summary = bmc.bland_altman(study, interval="approximate").summary()
    np.testing.assert_allclose(summary["estimate"][ROWS], [-15.62, 20.95, -56.68, 25.44], atol=0.006)
    assert bmc.bland_altman(study).summary()["estimate"].equals(summary["estimate"])
    np.testing.assert_allclose(summary.iloc[1:3, 1:], [[-63.5, -49.9], [18.7, 32.2]], atol=0.06)


def test_cardiac(real):
    study = real("cardiac.csv", reference="IC", new="RV")
    assert [round(method.within_variance, 4) for method in study.methods.values()] == [0.1379, 0.1072]
    np.testing.assert_allclose(
        bmc.bland_altman(study).summary()["estimate"][ROWS], [0.7092, 1.052, -1.352, 2.771], atol=6e-4
    )
    varying = bmc.bland_altman(study, true_value="varying").summary()["estimate"][ROWS]
    np.testing.assert_allclose(varying, [0.602167, 0.990624, -1.339457, 2.543790], atol=5e-5)


def test_plasma_volume_and_milk_fat(real):
    plasma = real("plasma_volume.csv", reference="Hurley", new="Nadler")
    assert bmc.bland_altman(plasma, scale="log").summary()["estimate"].iloc[:3].round(3).tolist() == [
        0.099,
        0.056,
        0.141,
    ]
    assert bmc.bland_altman(plasma, scale="ratio").summary()["estimate"].iloc[1:3].round(2).tolist() == [
        1.06,
        1.15,
    ]
    percent = 200 * (plasma.new.value - plasma.reference.value) / (plasma.new.value + plasma.reference.value)
    assert bmc.bland_altman(plasma, scale="percent").summary().iloc[0, 0] == pytest.approx(percent.mean())
    milk = bmc.bland_altman(real("milk_fat.csv", reference="Gerber", new="Trig"))
    np.testing.assert_allclose(
        milk.regression()["estimate"][["intercept", "slope", "residual_sd"]],
        [0.0790, -0.0283, 0.08033],
        atol=5e-5,
    )
    expected = 0.0790 - 0.0283 * 3 + 1.96 * 0.08033 * np.array([0, -1, 1])
    np.testing.assert_allclose(milk.limits(3, uniform_sd=True)["estimate"], expected, atol=3e-4)


def test_unequal_precision_explains_the_trend():
    unbiased = {"differential_bias": 0, "proportional_bias": 1, "reference_sd": 2, "new_sd": 8}
    study = bmc.simulate(20_000, reference_replicates=2, new_replicates=2, **unbiased, seed=1)
    for true_value, count in (("constant", 2), ("varying", 1)):
        table = bmc.bland_altman(study, true_value=true_value).regression()["estimate"]
        equation_11 = 2 * (64 - 4) / count / (4 * 75 + (64 + 4) / count)
        np.testing.assert_allclose(table[["slope", "slope_from_precision"]], equation_11, rtol=0.04)


def test_limits_ignore_order_and_refuse_what_they_cannot_do(study):
    shuffled = shuffled_and_relabelled(study)
    for scale in ("difference", "percent", "ratio"):
        pd.testing.assert_frame_equal(
            *(bmc.bland_altman(each, scale=scale).summary() for each in (study, shuffled))
        )
    with pytest.raises(bmc.DataError, match="which readings are pairs"):
        bmc.bland_altman(shuffled, true_value="varying")
    with pytest.raises(bmc.DataError, match="needs positive readings"):
        bmc.bland_altman(bmc.simulate(differential_bias=-30, seed=1), scale="ratio")


@pytest.mark.parametrize("scale", ["difference", "percent"])
def test_a_method_that_reads_the_same_throughout_is_refused(scale):
    study = bmc.read_study({"a": [80, 95, 71, 88], "probe": [0] * 4}, reference="a", new="probe")
    with pytest.raises(bmc.DataError, match="Every reading of probe is 0"):
        bmc.bland_altman(study, scale=scale)


def retest(size, power=0.5, factor=1.78, seed=0):
    rng = np.random.default_rng(seed)
    level = 60 + np.exp(rng.normal(4.5, 1.2, size))
    return rng.normal(level, factor * level**power, (2, size))


def test_sevrukovs_worked_cases():
    agatston = bmc.Repeatability.sevrukov_2005()
    assert agatston.table([100]).iloc[0, 3:].round().tolist() == [51, 149]
    np.testing.assert_allclose(
        agatston.summary().iloc[:, :], [[2.007, 1.943, 2.070], [4.930, 4.77, 5.08]], atol=0.003
    )
    np.testing.assert_allclose(
        bmc.Repeatability.sevrukov_2005("volume").table([100]).iloc[0, 3:], [65.55, 134.45]
    )
    verdicts = agatston.assess([10, 100, 100, 0, 0, 4], [30, 120, 50, 11, 12, 0])
    assert verdicts["verdict"].tolist() == [
        "increase",
        "within error",
        "decrease",
        "within error",
        "increase",
        "within error",
    ]
    assert verdicts["lower_limit"].min() == 0


def test_the_papers_regression_and_zero_threshold():
    one_zero = [np.zeros(113), np.arange(1.0, 114)]
    first, second = np.hstack([retest(300), one_zero, np.zeros((2, 200))])
    fit = bmc.fit_repeatability(first, second, as_published=True)
    line = sm.OLS(np.abs(first - second), np.sqrt((first + second) / 2)).fit()
    np.testing.assert_allclose(fit.summary().loc["slope"], [line.params[0], *line.conf_int()[0]], rtol=2e-4)
    assert fit.forms.at["sqrt", "residual_variance"] == pytest.approx(line.scale)
    assert fit.zero_threshold.iloc[0, 1:].tolist() == [103, 112]
    assert fit.share_inside()["pairs"].tolist() == [613, 300]
    with_zeros, without = (
        bmc.fit_repeatability(first[:size], second[:size], form="sqrt").summary() for size in (613, 413)
    )
    pd.testing.assert_frame_equal(with_zeros, without)


@pytest.mark.parametrize(
    ("form", "power", "factor"), [("sqrt", 0.5, 1.78), ("proportional", 1, 0.15), ("constant", 0, 6)]
)
@pytest.mark.parametrize("bayesian", [False, True])
def test_the_default_finds_the_form_and_holds_five_percent(form, power, factor, bayesian):
    pairs = retest(4000, power, factor)
    fit = bmc.fit_repeatability(*pairs, bayesian=bayesian)
    assert fit.form.name in (form, "linear")
    at = np.array([100, 400])
    np.testing.assert_allclose(fit.coefficient(at)["estimate"], 1.96 * 2**0.5 * factor * at**power, rtol=0.04)
    assert np.mean(
        fit.assess(*retest(40_000, power, factor, seed=1))["verdict"] != "within error"
    ) == pytest.approx(0.05, abs=0.008)


def test_the_bayesian_constant_is_the_chi_square_interval_and_other_forms_cover():
    first, second = retest(30, 0, 6)
    exact = 1.959964 * np.sqrt(np.sum((first - second) ** 2) / stats.chi2(30).ppf([0.5, 0.975, 0.025]))
    np.testing.assert_allclose(
        bmc.fit_repeatability(first, second, form="constant", bayesian=True).coefficient(100).iloc[0],
        exact,
        rtol=0.02,
    )
    for options in ({"form": "linear", "bayesian": True}, {"form": "linear"}, {"form": "fractional"}):
        assert covers(
            bmc.fit_repeatability(*retest(500, 1, 0.1), **options).coefficient(150, prob=0.99),
            1.96 * 2**0.5 * 15,
        )


def test_group_effect():
    pairs, groups = np.hstack([retest(200), retest(200, factor=2.8, seed=1)]), np.repeat(["F", "M"], 200)
    for as_published in (False, True):
        fit = bmc.fit_repeatability(*pairs, as_published=as_published)
        assert fit.group_test(groups)["p_value"] < 0.001
        assert fit.group_test(np.tile(["F", "M"], 200))["p_value"] > 0.05


def test_real_test_retest(data, real):
    cotinine = pd.read_csv(data / "cotinine.csv")
    fit = bmc.fit_repeatability(cotinine["cotinine1"], cotinine["cotinine2"])
    assert fit.form.name != "constant"
    assert fit.share_inside().at["all", "estimate"] >= 0.9
    disease = bmc.fit_repeatability(real("residual_disease.csv"), "FCM")
    assert disease.left_out["pairs of two zeros, from the regression only"] > 30
    assert disease.share_inside().at["all", "estimate"] > 0.9
    assert disease.assess([0, 0, 1], [30, 60, 80])["verdict"].tolist() == [
        "within error",
        "increase",
        "increase",
    ]
    with pytest.warns(bmc.FitWarning, match="no change can be detected"):
        bmc.fit_repeatability(real("residual_disease.csv"), "FCM", form="proportional")


def test_bad_pairs():
    first, second = retest(20)
    for arguments, options, message in (
        ((first, second[1:]), {}, "unequal lengths, 20 and 19"),
        ((first - 200, second - 200), {"form": "sqrt"}, "negative"),
        ((first, first), {}, "identical"),
        ((first[:4], second[:4]), {}, "Too few pairs"),
        ((["a"] * 20, second), {}, "numbers only"),
    ):
        with pytest.raises(bmc.DataError, match=message):
            bmc.fit_repeatability(*arguments, **options)
    assert bmc.fit_repeatability(np.r_[first, np.nan], np.r_[second, 1]).left_out == {
        "pairs with a missing reading": 1
    }
