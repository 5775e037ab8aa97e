"""Heavy tails, gross errors, rounding, the shape of the SD, and whose the subject effect is."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import bayes_methcomp as bmc
from bayes_methcomp.cli import main
from bayes_methcomp.fit.curves import Curves
from bayes_methcomp.model.mixture import draw_from
from bayes_methcomp.model.options import Options
from bayes_methcomp.model.parts.base import UNPLACED, random_latents
from bayes_methcomp.model.parts.effect import shared_rounding
from bayes_methcomp.model.parts.skewed_errors import SkewedStudentErrors
from bayes_methcomp.robust.gross_errors import GrossErrors
from bayes_methcomp.study.rounding import common_step
from benchmarks.designs import DESIGNS, log_normal, rounded_replicate_sd
from benchmarks.real import STUDIES, sds, shares
from tests.helpers import covers, read_long, rescaled, shuffled_and_relabelled

ESTIMATORS = {"eb": bmc.fit_eb, "bayes": lambda study: bmc.fit_bayes(study, seed=1, progress=False)}
quietly = pytest.mark.filterwarnings("ignore:No error of measurement")


@pytest.fixture(params=["eb", pytest.param("bayes", marks=pytest.mark.slow)])
def estimator(request):
    return ESTIMATORS[request.param]


@pytest.fixture(scope="module")
def cases(data):
    return data.parent / "cases"


def drawn(name, seed=1):
    return DESIGNS[name].draw(np.random.default_rng(seed))


def slipped(study, role="new", place=7, factor=10):
    value = study.methods[role].value.copy()
    value[place] *= factor
    return study.with_values(**{role: value})


@quietly
@pytest.mark.parametrize("name", [name for name, design in DESIGNS.items() if not design.clean])
def test_errors_that_break_the_plain_model(name, estimator):
    at, covered, named = DESIGNS[name].centiles, [], []
    for seed in range(10 if estimator is bmc.fit_eb else 1):
        study, spoiled = drawn(name, seed)
        fit, truth = estimator(study), study.truth
        named.append(fit.gross.position.tolist() == spoiled.tolist())
        tables = fit.precision("reference", at), fit.precision("new", at)
        assert all(1.02 < (table["upper"] / table["lower"]).iloc[1] < 4 for table in tables)
        for table, true in zip(
            (fit.bias(at), *tables), (truth.bias, truth.reference_sd, truth.total_sd), strict=True
        ):
            covered += list((table["lower"] < true(at)) & (true(at) < table["upper"]))
    # The validation page has the coverage over 400 studies.
    assert np.mean(covered) > (0.85 if estimator is bmc.fit_eb else 0.6)
    assert np.mean(named) >= 0.8


def test_true_values_over_seven_decades(estimator):
    settings = DESIGNS["seven decades"].settings
    unseen = bmc.simulate(
        **settings | {"n_subjects": 400, "new_replicates": 1, "trait": np.geomspace(3, 3e6, 400)}, seed=2
    )
    with pytest.warns(bmc.FitWarning, match="outside the studied range"):
        table = (fit := estimator(drawn("seven decades")[0])).true_value(np.r_[unseen.new.value, 1e8])[:-1]
    centiles = np.quantile(fit.study.truth.true_values, [0.1, 0.5, 0.9])
    np.testing.assert_allclose(fit.decision_levels, centiles, rtol=0.15)
    inside = (table["lower"] <= unseen.truth.true_values) & (unseen.truth.true_values <= table["upper"])
    assert inside.to_numpy().reshape(4, -1).mean(axis=1).min() > 0.85


@pytest.mark.parametrize("name", ["sbp_long.csv", "dclhb.csv", "oximetry.csv"])
def test_modelled_shares_and_sds_are_those_observed(data, name, estimator):
    table = shares(fit := estimator(bmc.read_study(data / name, **STUDIES[name])))
    for source, (observed, fitted) in sds(fit).items():
        assert fitted["lower"] < observed < fitted["upper"], source
    overall = table.xs("all", level=1)
    assert (overall["miss"].abs() <= overall["allowed"]).all()
    # Of nine thirds, one or two may be off by chance. The validation page shows which.
    assert (table["miss"].abs() <= table["allowed"] + 2.5).all()


def test_whole_numbers_agree_as_often_as_they_are_counted_to():
    settings = {"differential_bias": 0, "proportional_bias": 1, "reference_sd": 2, "new_sd": 2}
    study = bmc.simulate(5000, reference_replicates=2, **settings, resolution=(2, 1), seed=1)
    fit, sizes = bmc.fit_eb(study), np.abs(study.new.value[:, None] - study.reference.value.reshape(-1, 2))
    for tolerance in (0.5, 1, 1.9, 3, 5):
        modelled = fit.overall_agreement(bmc.Tolerance(absolute=tolerance))["estimate"].item()
        assert modelled == pytest.approx(np.mean(sizes <= tolerance), abs=0.012)


@pytest.mark.parametrize(
    ("values", "step"),
    [
        ([118, 120, 126, 134, 150], 2),
        ([3, 8, 16, 19, 40], 1),
        (np.float32(np.arange(50, 400, 3) / 10), 0.3),
        (np.r_[np.arange(0, 300, 5), 127.5], 5),
        (np.random.default_rng(0).random(50), 0),
    ],
)
def test_the_step_of_rounding(values, step):
    assert common_step(np.asarray(values, dtype=float)) == pytest.approx(step)


@pytest.mark.parametrize("sd", [0.05, 0.3, 1, 1.5, 3])
def test_what_ties_share_is_what_replicates_do_not_show(sd):
    replicate = rounded_replicate_sd(sd, 5)
    assert np.hypot(replicate, shared_rounding(replicate, 5)) == pytest.approx(
        np.sqrt(sd**2 + 25 / 12), rel=0.005
    )


@pytest.mark.parametrize("skew", [-0.5, 0.3])
def test_the_skewed_law_by_integration(skew):
    law, params = SkewedStudentErrors(UNPLACED, standardised=True), {"degrees_of_freedom": 5.0, "skew": skew}

    def integral(power, top=np.inf):
        return integrate.quad(lambda z: z**power * np.exp(law.log_density(z, params)), -np.inf, top)[0]

    np.testing.assert_allclose([integral(0), integral(1), integral(2)], [1, 0, 1], atol=1e-6)
    for side, below in ((-1, 0.05), (1, 0.95)):
        limit = law.limit(side, 0.9, params)
        np.testing.assert_allclose([integral(0, limit), law.cdf(limit, params)], below, atol=1e-6)


@pytest.mark.parametrize(
    "design", [{"new_replicates": 2}, {"new_replicates": 1}, {"new_replicates": 2, "occasion_sd": 1}]
)
def test_limits_and_shares_are_those_of_the_differences_that_the_model_draws(design):
    size, rng, readings = 200_000, np.random.default_rng(1), {}
    study = bmc.simulate(size, reference_replicates=2, **design, seed=1)
    model = Options(sd="constant").model(study, can_split=design["new_replicates"] > 1)
    params = {"differential_bias": 1.0, "proportional_bias": 1.0, "reference_sd": 4.0, "occasion_sd": 3.0}
    params |= {"new_replicate_sd": 2.0, "subject_effect_sd": 5.0} if model.has_effect else {"new_sd": 5.0}
    params |= {"degrees_of_freedom": 20.0, "reference_degrees_of_freedom": 3.0}
    params |= {"minority_shift": 1.5, "minority_excess_sd": 1.0}

    def reading(role, mixture):
        return readings.setdefault(role, draw_from(mixture, rng))

    model.draw(study, params, np.full(size, 25.0), random_latents(rng, size), reading)
    new = readings["new"].reshape(size, -1)[:, 0]
    differences = new - readings["reference"][::2]
    curves = Curves(model, params, model.basis(np.array([25.0])), params)
    assert differences.mean() == pytest.approx(1, abs=0.05)
    for coverage in (0.5, 0.95, 0.99):
        below = [np.mean(differences < curves.limit("new", side, coverage)) for side in (-1, 1)]
        np.testing.assert_allclose([below[0], 1 - below[1]], (1 - coverage) / 2, rtol=0.02, atol=4e-4)
    for against, errors in (("reference", differences), ("truth", new - 25))[: 1 if study.linked else 2]:
        within = curves.probability_within(bmc.Tolerance(absolute=6), "new", against)
        assert within == pytest.approx(np.mean(np.abs(errors) < 6), abs=0.004)


@pytest.mark.slow
def test_bayes_gives_the_mean_of_a_skewed_effect_and_each_method_its_own_sd():
    rng = np.random.default_rng(1)
    study = bmc.simulate(600, reference_replicates=3, new_replicates=3, reference_sd=2, new_sd=1, seed=rng)
    effect = 4 * (rng.exponential(size=600) - 1)
    fit = bmc.fit_bayes(study.with_values(new=study.new.value + effect[study.new.subject]), seed=1)
    # The effect's median lies 1.2 below its mean.
    assert fit.bias(25)["estimate"].item() == pytest.approx(1 + effect.mean(), abs=0.25)
    sds = fit.summary().loc[["reference_sd", "new_replicate_sd", "subject_effect_sd"], "estimate"]
    np.testing.assert_allclose(sds, [2, 1, effect.std()], rtol=0.06)
    curve = fit.limits_of_agreement()["estimate"]["upper_limit"]
    singly = fit.limits_of_agreement(at=curve.index[5::11])["estimate"]["upper_limit"]
    np.testing.assert_allclose(curve.iloc[5::11], singly, rtol=1e-3)


def test_one_wide_pair_among_few_leaves_ebs_sd_a_usable_interval(real):
    # Of 17 pairs, one differs by 96 and the rest by under 50.
    _, lower, upper = bmc.fit_eb(real("peak_flow.csv")).summary().loc["new_replicate_sd"]
    assert lower < 20 < upper < 96


def test_ebs_limits_follow_a_skewed_effect_and_its_lines_the_curves():
    settings = DESIGNS["skewed effect"].settings | {"n_subjects": 4000, "subject_effect_sd": 20}
    study, _ = replace(DESIGNS["skewed effect"], settings=settings).draw(np.random.default_rng(1))
    fit, x = bmc.fit_eb(study), study.truth.true_values[study.new.subject]
    limits = fit.limits_of_agreement(at=125)["estimate"] - fit.bias(125)["estimate"].item()
    observed = np.quantile(study.new.value - study.reference.value - study.truth.bias(x), [0.025, 0.975])
    np.testing.assert_allclose(limits, observed, atol=3)
    assert covers(fit.sd_lines(0.99).loc["reference"], [2, 0.04])


def test_a_gross_error_is_named_counted_and_saved(study, estimator, tmp_path):
    frame = slipped(study).to_frame()
    frame.to_csv(tmp_path / "study.csv", index=False)
    place, right = study.reference.value.size + 7, study.new.value[7]
    with pytest.warns(bmc.FitWarning, match=f"new reads .* in row {place + 2} .subject '3'., where about"):
        fit = estimator(spoiled := read_long(tmp_path / "study.csv"))
    assert fit.outliers()[["row", "subject", "method", "left_out"]].to_numpy().tolist() == [
        [place + 2, "3", "new", True]
    ]
    assert fit.outliers()["expected"].item() == pytest.approx(right, abs=6)
    assert fit.study is spoiled
    assert fit.check().outliers[0] == "3"

    without = estimator(read_long(frame.drop(place)))
    np.testing.assert_allclose(fit.summary().iloc[:4], without.summary().iloc[:4], rtol=0.05)
    wide = bmc.Tolerance(absolute=100)
    assert fit.overall_agreement(wide)["estimate"].item() == pytest.approx(1 - 1 / 240, abs=0.001)
    assert fit.verdict(wide, required=0.999).table["verdict"].ne("acceptable").all()
    assert without.verdict(wide, required=0.999).table["verdict"].eq("acceptable").all()

    fit.save(tmp_path / "fit.nc")
    loaded = bmc.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.outliers(), fit.outliers())
    pd.testing.assert_frame_equal(loaded.overall_agreement(wide), fit.overall_agreement(wide))
    assert loaded.idata["observed_data"]["new"].size == 239


@quietly
def test_the_references_gross_error_counts_against_agreement_with_it_alone(study):
    fit, wide = bmc.fit_eb(slipped(study, "reference")), bmc.Tolerance(absolute=100)
    assert fit.outliers()["method"].tolist() == ["reference"]
    assert fit.overall_agreement(wide)["estimate"].item() < 0.997
    assert fit.overall_agreement(wide, against="truth")["estimate"].item() > 0.9999


def test_a_kept_gross_error_of_the_reference_is_not_taken_for_a_lack_of_spread(estimator):
    study = bmc.simulate(
        60, reference_replicates=3, new_replicates=3, trait=(80, 130), reference_sd=6, seed=1
    )
    fit = estimator(replace(slipped(study, "reference"), gross_errors="keep"))
    assert covers(fit.summary().loc[["proportional_bias"]], 1.2)


def test_a_kept_gross_error_is_fitted_and_the_paper_keeps_it(study):
    kept = read_long(slipped(study).to_frame(), gross_errors="keep")
    for fit in (bmc.fit_eb(kept), bmc.fit_eb(slipped(study), as_published=True)):
        assert fit.outliers()["left_out"].tolist() == [False]
        assert (
            fit.summary().at["new_sd", "estimate"]
            > 1.3 * bmc.fit_eb(study).summary().at["new_sd", "estimate"]
        )
    assert bmc.bland_altman(kept).summary().at["sd_difference", "estimate"] > 10
    assert len(bmc.fit_repeatability(kept, "new").pairs) == 80


@quietly
@pytest.mark.parametrize(
    "name", ["constant error", "2 + 2", "equation 12", "linked replicates", "trend in time"]
)
@pytest.mark.parametrize("role", ["reference", "new"])
def test_the_rule_in_every_design_order_and_unit(name, role):
    settings = DESIGNS[name].settings | {"trait": (40, 80), "reference_sd": 2, "new_sd": 2}
    study = slipped(bmc.simulate(**settings, seed=1), role)
    options = {"time": {"time": "time"}, "linked": {"occasion": "replicate"}}.get(study.design, {})
    found = GrossErrors.find(study).table(study)
    assert found[["method", "value"]].to_numpy().tolist() == [[role, study.methods[role].value[7]]]
    for other, scale in ((shuffled_and_relabelled(study, **options), 1), (rescaled(study, 1e-6, 1e-6), 1e-6)):
        np.testing.assert_allclose(GrossErrors.find(other).expected, found["expected"] * scale, rtol=1e-6)


def wide(reference, new):
    columns = {
        f"{name}{k}": column
        for name, each in (("a", reference), ("b", new))
        for k, column in enumerate(each.T)
    }
    names = {
        role: [name for name in columns if name[0] == letter]
        for role, letter in (("reference", "a"), ("new", "b"))
    }
    return bmc.read_study(columns, **names, missing=[])


def readings(replicates, low=50, high=150, sd=2, size=40, seed=0):
    rng = np.random.default_rng(seed)
    return rng.uniform(low, high, (size, 1)) + rng.normal(0, sd, (2, size, replicates))


@pytest.mark.parametrize(
    ("settings", "places", "wrong"),
    [
        ({"replicates": 1}, np.s_[0, :3], lambda value: 10 * value),
        ({"replicates": 1}, np.s_[1, :3], lambda value: 10 * value),
        ({"replicates": 2}, np.s_[0, :3], lambda value: 10 * value),
        ({"replicates": 2}, np.s_[0, :3, 0], lambda value: 999),
        ({"replicates": 3}, np.s_[0, 5, 1:], lambda value: value * [10, 0.1]),
        ({"replicates": 3}, np.s_[1, 0, :2], lambda value: 999),
        ({"replicates": 1, "low": 36, "high": 38, "sd": 0.3}, np.s_[0, 0], lambda value: 10 * value),
        ({"replicates": 1, "low": 37, "high": 37, "sd": 0.3}, np.s_[0, 0], lambda value: 10 * value),
        ({"replicates": 2, "size": 5000}, np.s_[1, :100, 0], lambda value: 10 * value),
    ],
)
def test_gross_errors_do_not_hide_each_other_or_blame_sound_readings(settings, places, wrong):
    for seed in range(5):
        values = readings(**settings, seed=seed)
        values[places] = wrong(values[places])
        study = wide(*values)
        named = GrossErrors.find(study).table(study)["value"]
        assert sorted(named) == sorted(values[places].ravel())


@quietly
def test_a_gross_error_with_nothing_to_be_compared_with_spoils_no_comparison():
    values = readings(2, sd=1)
    values[1, :10], values[0, 0, 0] = np.nan, 2000
    fit = bmc.fit_eb(wide(*values))
    assert len(fit.outliers()) == 1
    assert fit.overall_agreement(bmc.Tolerance(absolute=20))["estimate"].item() > 0.999


@pytest.mark.parametrize("as_published", [False, True])
def test_regression_limits_of_replicates_are_those_of_single_readings_whatever_the_slope(as_published):
    reference, new = readings(3, size=2000)
    limits = bmc.bland_altman(wide(reference, 1.3 * new)).limits(115, as_published=as_published)
    assert np.ptp(limits["estimate"]) / 2 == pytest.approx(1.96 * np.hypot(2, 2.6), rel=0.04)


def test_subjects_who_read_zero_throughout_do_not_take_the_sd_to_zero():
    study = wide(*readings(3, low=-8, high=50, sd=3, size=60).round().clip(0))
    assert np.ptp(bmc.bland_altman(study).limits(0)["estimate"]) > 2
    assert bmc.fit_eb(study).precision("new", 0)["lower"].item() >= 0.999 / 12**0.5
    percentiles = bmc.bland_altman(study).percentile_limits()
    assert (percentiles["upper"] - percentiles["lower"] >= 1).all()


def test_the_rule_spares_clean_studies_heavy_tails_and_bends():
    saturating = {"trait": log_normal, "new_mean": lambda x: 200 * x / (x + 150), "reference_sd": (0.1, 0.03)}
    studies = [
        drawn(name, seed)[0] for name in ("2 + 2", "log-normal", "unequal noise") for seed in range(25)
    ]
    studies += [
        bmc.simulate(80, reference_replicates=2, **saturating, new_sd=1, seed=seed) for seed in range(25)
    ]
    assert sum(GrossErrors.find(study).position.size > 0 for study in studies) <= 1


def test_the_report_opens_with_a_gross_error_and_the_figures_with_it(study, tmp_path, capsys):
    slipped(study).to_frame().to_csv(tmp_path / "study.csv", index=False)
    flags = "--subject subject --method method --value value --reference reference --new new --estimator eb"
    command = ["report", str(tmp_path / "study.csv"), *flags.split(), "-o", str(tmp_path / "page.html")]
    with pytest.warns(bmc.FitWarning):
        fit = bmc.fit_eb(slipped(study))
    findings = bmc.report(fit).findings
    kept = bmc.fit_eb(replace(slipped(study), gross_errors="keep")).summary().at["new_sd", "estimate"]
    assert findings[0].startswith("ATTENTION: No error of measurement explains one reading")
    assert f"new SD {kept:.3g} [" in findings[1]
    assert main([*command, "--gross-errors", "keep"]) == 0
    assert "fitted like any other" in capsys.readouterr().out


def test_a_slipped_decimal_in_a_pair(cases):
    table = pd.read_csv(cases / "typo.csv")
    with pytest.warns(bmc.FitWarning, match="second reads 145 in row 30,"):
        retest = bmc.fit_repeatability(table["first"], table["second"])
    with pytest.warns(bmc.FitWarning, match="second reads 145 in row 32,"):
        limits = bmc.bland_altman(bmc.read_study(cases / "typo.csv", reference="first", new="second"))
    np.testing.assert_allclose(retest.coefficient([8, 15])["estimate"], 0.40, atol=0.02)
    np.testing.assert_allclose(limits.summary()["estimate"].iloc[1:3], [-0.39, 0.39], atol=0.01)
    assert retest.share_inside().at["all", "pairs"] == 40
    assert len(bmc.fit_repeatability(table["first"], table["second"], gross_errors="keep").pairs) == 40


def test_limits_and_coefficients_hold_their_share_under_heavy_tails():
    rng = np.random.default_rng(1)
    level, noise = rng.uniform(100, 200, 5000), np.where(rng.random(5000) < 0.2, 3.5, 1)
    first, second = rng.normal(level, noise, (2, 5000))
    result = bmc.bland_altman(bmc.read_study({"a": first, "b": second}, reference="a", new="b"))
    retest = bmc.fit_repeatability(first, second)
    assert retest.form.name == "constant"
    for table in (result.summary(), result.percentile_limits(), result.limits(150)):
        reach = np.ptp(table["estimate"].iloc[1:3]) / 2**1.5
        assert 1.6 * stats.norm.cdf(reach) + 0.4 * stats.norm.cdf(reach / 3.5) - 1 == pytest.approx(
            0.95, abs=0.007
        )
    assert covers(retest.coefficient(150), 5.7)


def test_percentile_limits_are_order_statistics():
    new = np.random.default_rng(1).standard_normal(199)
    result = bmc.bland_altman(
        bmc.read_study({"a": np.arange(199), "b": np.arange(199) + new}, reference="a", new="b")
    )
    table, ordered = result.percentile_limits(), np.sort(new)
    np.testing.assert_allclose(table["estimate"], ordered[[99, 4, 194]])
    exact = stats.quantile_test(new, p=0.5).confidence_interval()
    np.testing.assert_allclose(table.iloc[0, 1:], exact, atol=0.03)
    with pytest.raises(bmc.DataError, match="need 39 subjects, not 30"):
        bmc.bland_altman(bmc.simulate(30, seed=1)).percentile_limits()


def test_nothing_is_zero_wide(cases):
    result = bmc.bland_altman(bmc.read_study(cases / "zero_width.csv", reference="old", new="new"))
    assert covers(result.limits(25), [0, -4.6, 4.6])
    assert np.ptp(result.limits(25)["estimate"]) == pytest.approx(9.2, rel=0.35)
    with pytest.raises(bmc.DataError, match="falls to zero"):
        result.limits(25, as_published=True)
    offset = bmc.bland_altman(
        bmc.read_study({"a": np.arange(50), "b": np.arange(50) + 2}, reference="a", new="b")
    )
    for table in (offset.summary(), offset.percentile_limits(), offset.limits(10)):
        assert 0.9 < np.ptp(table["estimate"].iloc[1:3]) < 1.3
    table = pd.read_csv(cases / "zero_width.csv")
    for form in ("linear", "fractional", "sqrt"):
        assert (
            bmc.fit_repeatability(table["old"], table["new"], form=form).coefficient([0, 5, 25])["estimate"]
            > 0
        ).all()


@pytest.mark.parametrize("method", ["PCR", "FCM"])
def test_a_larger_change_is_never_less_real(real, method):
    retest = bmc.fit_repeatability(real("residual_disease.csv"), method)
    values = np.r_[0, np.geomspace(0.001, 200, 40)]
    before, after = np.meshgrid(values, values, indexing="ij")
    changed = (retest.assess(before.ravel(), after.ravel())["verdict"] != "within error").to_numpy()
    changed = changed.reshape(before.shape).astype(int)
    assert changed.any()
    assert np.array_equal(changed, changed.T)
    rises = np.triu(changed)
    assert (np.diff(rises, axis=1) >= 0).all()
    assert (np.diff(rises, axis=0) <= 0).all()
    assert "systematically lower" in repr(retest)


def test_a_shift_is_measured_and_a_zero_baseline_does_not_stop_a_batch():
    rng = np.random.default_rng(1)
    level = rng.uniform(50, 100, 200)
    first, second = rng.normal([level, level + 1], 2)
    paired = stats.ttest_rel(second, first).confidence_interval()
    np.testing.assert_allclose(
        bmc.fit_repeatability(first, second, form="constant").shift().iloc[0, 1:], paired
    )
    assert "systematically" not in repr(bmc.fit_repeatability(first, second - 1))
    published = bmc.Repeatability.from_coefficient(0.3, form="proportional")
    assert published.assess([0, 10, 10], [5, 11, 20])["verdict"].tolist() == [
        "no limit",
        "within error",
        "increase",
    ]


@pytest.mark.parametrize("share", [0.25, 1])
def test_sensitivity_finds_the_truth_at_the_true_share(share):
    sds = {"subject_effect_sd": 6 * (1 - share) ** 0.5, "reference_effect_sd": 5 * share**0.5}
    study = bmc.simulate(
        30_000, reference_replicates=2, new_replicates=2, reference_sd=2, new_sd=3, **sds, seed=1
    )
    fit = bmc.fit_eb(study)
    table = fit.sensitivity([0, share], prob=0.99)
    truth = [-4, 1.2, np.hypot(2, sds["reference_effect_sd"]), np.hypot(3, sds["subject_effect_sd"])]
    assert covers(table.loc[share].iloc[:4], truth)
    assert not covers(table.loc[0].iloc[[1]], 1.2)
    np.testing.assert_allclose(table.loc[0]["estimate"].iloc[:5], fit.summary()["estimate"].iloc[:5])
    mirrored = bmc.fit_eb(rescaled(study, 1, -1)).sensitivity(share)["estimate"]
    np.testing.assert_allclose(mirrored.abs(), table.loc[share]["estimate"].abs(), rtol=0.01)


def test_equal_shares_give_methcomps_slope_and_swapping_roles_contradicts_nothing(real):
    table = bmc.fit_eb(bmc.datasets.blood_pressure()).sensitivity(0.5)
    assert table.at[(0.5, "proportional_bias"), "estimate"] == pytest.approx(1.03, abs=0.01)
    columns = STUDIES["dclhb.csv"]
    for roles in (columns, {"reference": columns["new"], "new": columns["reference"]}):
        page = bmc.report(bmc.fit_eb(real("dclhb.csv", **roles)))
        findings = " ".join(page.findings)
        assert "Which method is the more precise" in findings
        assert "less precise than" not in findings
        legend = page.figures["precision"].axes[0].get_legend().get_texts()
        assert any("repeatability" in text.get_text() for text in legend)
