import json
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import bayes_methcomp as bmc
from bayes_methcomp.estimators.eb import first_stage
from benchmarks.designs import DESIGNS
from tests.helpers import covers, rescaled, shuffled_and_relabelled

BIASES = ["differential_bias", "proportional_bias"]


def test_the_papers_worked_example():
    study = bmc.datasets.blood_pressure()
    summary = bmc.fit_eb(study, as_published=True).summary()
    assert summary.loc["differential_bias"].round(1).tolist() == [34.0, 23.5, 44.6]
    assert summary.loc["proportional_bias"].round(2).tolist() == [0.86, 0.77, 0.94]
    by_decile = bmc.fit_eb(study, as_published=True, first_stage="deciles").summary()
    assert round(by_decile.at["differential_bias", "estimate"], 1) == 33.7
    default = bmc.fit_eb(study).summary()["estimate"]
    np.testing.assert_allclose(default[BIASES], summary["estimate"][BIASES], rtol=1e-9)
    # The differences' SD is 20.95, nearly all of it the machine's.
    assert 18 < default["new_sd"] < 22


@pytest.mark.parametrize(
    "name", ["sbp_wide", "dclhb", "peak_flow", "cardiac", "methodcompare_1", "methodcompare_2"]
)
def test_r_methodcompare(data, name):
    expected = json.loads((data / "methodcompare_results.json").read_text())[f"{name}.csv"]
    source = data / f"{name}.csv"
    if name == "methodcompare_2":
        # R's figures leave out each new reading whose row has no reference reading.
        source = pd.read_csv(source).dropna(subset="y2")
    fit = bmc.fit_eb(bmc.read_study(source, **expected["read"]), as_published=True)
    np.testing.assert_allclose(
        fit.summary()["estimate"][BIASES], [expected[bias][0] for bias in BIASES], rtol=1e-4
    )
    for method in ("new", "recalibrated"):
        np.testing.assert_allclose(
            fit.sd_lines()["estimate"][method], expected[f"sd_line_{method}"], rtol=1e-4
        )


@pytest.mark.parametrize("trend", [None, (6, 4)])
def test_both_stages_match_statsmodels(trend):
    study = bmc.simulate(
        60, reference_replicates=(4, 7), new_replicates=2, reference_sd=1.5, trend=trend, seed=1
    )
    width = 2 if trend else 1
    reference, new = (
        sm.add_constant(study.elapsed(method), has_constant="add")[:, :width]
        for method in study.methods.values()
    )
    mixed = sm.MixedLM(study.reference.value, reference, study.reference.subject, reference).fit(
        method="powell", ftol=1e-12
    )
    blups = mixed.fe_params + np.array(list(mixed.random_effects.values()))
    line = sm.OLS(study.new.value, sm.add_constant(np.sum(blups[study.new.subject] * new, axis=1))).fit()
    fit = bmc.fit_eb(study, as_published=True)
    np.testing.assert_allclose(fit.levels, blups[:, 0], rtol=1e-4)
    np.testing.assert_allclose(
        fit.summary().loc[BIASES], np.column_stack([line.params, line.conf_int()]), rtol=1e-3
    )
    tests = fit.bias_tests()["p_value"]
    assert tests["proportional_bias"] == pytest.approx(float(line.t_test("x1 = 1").pvalue), rel=0.02)
    assert tests["both"] == pytest.approx(line.f_test("const = 0, x1 = 1").pvalue, rel=0.02)
    exact = line.get_prediction([[1, 30]]).conf_int(alpha=0.2)[0] - 30
    np.testing.assert_allclose(fit.bias(30, prob=0.8).iloc[0, 1:], exact, atol=0.005 * np.ptp(exact))


def test_intervals_match_a_jackknife_through_both_stages():
    study = bmc.simulate(50, reference_replicates=2, new_replicates=2, seed=5)
    left_out = [
        bmc.fit_eb(study.take(np.delete(np.arange(50), k)), as_published=True, draws=100).record.wald.estimate
        for k in range(50)
    ]
    np.testing.assert_allclose(
        np.sqrt(np.diag(bmc.fit_eb(study).record.wald.covariance)), np.std(left_out, axis=0) * 7, rtol=0.1
    )


def test_identical_methods_get_the_same_sd():
    same = {"differential_bias": 0, "proportional_bias": 1, "reference_sd": 5, "new_sd": 5}
    study = bmc.simulate(20_000, reference_replicates=2, new_replicates=2, **same, seed=1)
    rows = ["reference_sd", "new_sd"]
    np.testing.assert_allclose(bmc.fit_eb(study).summary()["estimate"][rows], 5, rtol=0.03)
    np.testing.assert_allclose(
        bmc.fit_eb(study, as_published=True).summary()["estimate"][rows], [5 / 2**0.5, 6.0], rtol=0.03
    )


@pytest.mark.parametrize(
    "name",
    [
        "equation 12",
        "3 + 3, subject effect",
        "log-normal",
        "trend in time",
        "linked replicates",
        "curved bias",
    ],
)
def test_a_large_study_recovers_the_truth(name):
    design = DESIGNS[name]
    study = bmc.simulate(**design.settings | {"n_subjects": 5000}, seed=1)
    fit, at = bmc.fit_eb(study, **design.eb), design.centiles
    assert np.abs(fit.bias(at)["estimate"] - study.truth.bias(at)).max() < 0.02 * at[-1]
    np.testing.assert_allclose(
        fit.precision("reference", at)["estimate"], study.truth.reference_sd(at), rtol=0.08
    )
    np.testing.assert_allclose(fit.precision("new", at)["estimate"], study.truth.total_sd(at), rtol=0.08)


@pytest.mark.parametrize(
    ("form", "curve"),
    [
        ("constant", lambda x: 2 + 0 * x),
        ("power", lambda x: 0.3 * x**0.6),
        ("constant+proportional", lambda x: np.hypot(1.5, 0.08 * x)),
        ("fractional", lambda x: 1 + 8 / x + 0.002 * x**2),
    ],
)
def test_sd_forms(form, curve):
    study = bmc.simulate(
        3000,
        reference_replicates=6,
        new_replicates=3,
        trait=(5, 40),
        reference_sd=curve,
        new_sd=curve,
        seed=2,
    )
    fit, at = bmc.fit_eb(study, sd=form), np.array([9, 20, 36])
    for method in ("reference", "new"):
        np.testing.assert_allclose(
            fit.precision(method, at, component="replicate")["estimate"], curve(at), rtol=0.06
        )


@pytest.mark.parametrize(
    "name", ["3 to 5 + 1", "3 + 3, subject effect", "trend in time", "linked replicates"]
)
def test_order_labels_and_units_change_nothing(name):
    study = bmc.simulate(**DESIGNS[name].settings, seed=1)
    options = {"time": {"time": "time"}, "linked": {"occasion": "replicate"}}.get(study.design, {})
    expected = bmc.fit_eb(study).summary()
    pd.testing.assert_frame_equal(
        bmc.fit_eb(shuffled_and_relabelled(study, **options)).summary(), expected, rtol=1e-4
    )
    for reference, new in ((1e-6, 1e-6), (1e6, 1e6), (1e3, 1e-3)):
        scales = [
            new / reference
            if row == "proportional_bias"
            else reference
            if row[:3] in ("ref", "rec", "occ")
            else 1
            if row in ("degrees_of_freedom", "skew")
            else new
            for row in expected.index
        ]
        pd.testing.assert_frame_equal(
            bmc.fit_eb(rescaled(study, reference, new)).summary().div(scales, axis=0), expected, rtol=1e-3
        )


def test_a_falling_new_method_mirrors_a_rising_one(study, eb):
    mirrored = bmc.fit_eb(rescaled(study, 1, -1))
    np.testing.assert_allclose(
        mirrored.precision("recalibrated")["estimate"], eb.precision("recalibrated")["estimate"], rtol=0.02
    )
    np.testing.assert_allclose(
        mirrored.recalibrate([-20, -30]).iloc[:, :3], eb.recalibrate([20, 30]).iloc[:, :3], rtol=2e-3
    )


def test_sds_are_never_negative_and_the_total_holds_the_replicates():
    for seed in range(10):
        fit = bmc.fit_eb(
            bmc.simulate(15, reference_replicates=2, new_replicates=2, reference_sd=(0, 0.1), seed=seed)
        )
        at = np.linspace(-100, 200, 31)
        total, replicate = (fit.precision("new", at, component=part) for part in ("total", "replicate"))
        assert (total["lower"] >= 0).all()
        assert (total["estimate"] >= replicate["estimate"] * (1 - 1e-12)).all()


def test_subjects_of_one_method_inform_its_precision(study):
    partial = study.select(reference=study.reference.subject >= 30)
    kept, dropped = (bmc.fit_eb(each).summary() for each in (partial, partial.take(np.arange(30, 80))))
    np.testing.assert_allclose(kept["estimate"][BIASES], dropped["estimate"][BIASES])
    widths = [np.ptp(table.loc["new_replicate_sd"]) for table in (kept, dropped)]
    assert widths[0] < 0.92 * widths[1]
    assert covers(kept.loc[["proportional_bias"]], 1.2)


def test_real_studies_that_cannot_be_fitted(real):
    lesions = {"subject": "patient", "method": "method", "value": "volume", "reference": "M", "new": "G"}
    for study, message in (
        (real("pm25.csv"), "frm has replicates for 0 subjects.*bland_altman"),
        (real("lesion_burden.csv", **lesions), "Too few subjects: 3"),
        (real("residual_disease.csv"), "mass of zeros"),
    ):
        for estimator in (bmc.fit_eb, bmc.fit_bayes):
            with pytest.raises(bmc.DataError, match=message):
                estimator(study)


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ({"trait": (20, 20)}, {}, "no spread between subjects"),
        ({"reference_sd": 0}, {}, "replicates of reference are identical"),
        ({"trend": (1, 1), "reference_times": (1, 1)}, {}, "two or more different times"),
        ({"occasion_sd": 2}, {}, "occasion shared by both"),
        ({"trend": (1, 1)}, {"bias": "fractional"}, "cannot be combined"),
        ({"trait": (-10, 10)}, {"sd": "power"}, "needs positive"),
        ({"n_subjects": 12}, {"first_stage": "deciles"}, "every tenth"),
        ({}, {"sd": "cubic"}, "one of 'constant'"),
    ],
)
def test_refusals(settings, options, message):
    with pytest.raises(bmc.DataError, match=message):
        bmc.fit_eb(bmc.simulate(**{"reference_sd": 2, "new_sd": 2} | settings, seed=1), **options)


def test_nothing_but_the_bayesian_estimator_imports_pymc(bayes, tmp_path):
    bayes.save(tmp_path / "fit.nc")
    script = (
        "import sys, bayes_methcomp as bmc; assert 'numpy' not in sys.modules;"
        f"bmc.plot_bias(bmc.fit_eb(bmc.simulate(seed=1)), bmc.load({str(tmp_path / 'fit.nc')!r}));"
        "assert not {'pymc', 'pytensor', 'nutpie', 'numba'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_first_stage_that_does_not_converge_is_refused(study, monkeypatch):
    monkeypatch.setattr(first_stage, "minimize", lambda loss, start, **_: SimpleNamespace(x=start))
    with pytest.raises(bmc.DataError, match="did not converge"):
        bmc.fit_eb(study)
