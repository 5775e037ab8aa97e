from dataclasses import replace
from types import SimpleNamespace

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayes_methcomp as bmc
from bayes_methcomp.estimators.bayes import problem
from bayes_methcomp.estimators.bayes.collapsed import posterior
from bayes_methcomp.fit.curves import Curves
from bayes_methcomp.model.options import Options
from benchmarks.designs import DESIGNS, log_normal, plain
from tests.helpers import covers, rescaled, shuffled_and_relabelled

pytestmark = pytest.mark.slow


def test_blood_pressure():
    study = bmc.datasets.blood_pressure()
    fit = bmc.fit_bayes(study, seed=1)
    # The paper's interval.
    assert 0.77 < fit.summary().at["proportional_bias", "estimate"] < 0.94
    assert covers(fit.summary().loc[["proportional_bias"]], 0.86)
    diagnostics = az.summary(fit.idata, round_to="none")
    assert fit.sampling.divergences == 0
    assert diagnostics["r_hat"].max() < 1.01
    assert diagnostics["ess_bulk"].min() > 1000
    for method, observed in (("reference", 6.1), ("new", 9.1)):
        fitted = fit.precision(method, fit.levels, component="replicate")["estimate"]
        assert np.sqrt(np.mean(fitted**2)) == pytest.approx(observed, rel=0.06)


@pytest.mark.parametrize("name", ["dclhb.csv", "oximetry.csv", "cardiac.csv", "peak_flow.csv"])
def test_real_studies_converge_and_follow_their_replicates(real, name):
    study = real(name)
    fit = bmc.fit_bayes(study, seed=1, progress=False)
    assert not fit.sampling.problems()
    group = pd.qcut(fit.levels, 3 if study.n_subjects > 50 else 2, labels=False)
    curves = Curves.of(fit, fit.levels, fit.typical)
    for role, method in study.methods.items():
        expected = np.maximum(method.count - 1, 0) * curves.sd(role, "replicate")[0] ** 2
        ratios = pd.Series(method.sum_of_squares)[expected > 0] / expected[expected > 0]
        by_level = ratios.groupby(group[expected > 0])
        # Real errors have heavy tails, so the variance ratio's standard error is taken from the data too.
        error = np.maximum(by_level.sem(), np.sqrt(2 / by_level.size()))
        assert (np.abs(by_level.mean() - 1) < 0.2 + 2.5 * error).all()


def test_arviz_simply_works(bayes):
    tree = bayes.idata
    assert (
        tree["true_values"]["true_value"].dims
        == tree["log_likelihood"]["readings"].dims
        == ("chain", "draw", "subject")
    )
    assert az.loo(tree).n_data_points == 80
    az.plot_trace(tree, var_names=["proportional_bias"])
    lower, upper = tree["true_values"]["true_value"].quantile([0.05, 0.95], ("chain", "draw")).values
    assert (
        0.8
        < np.mean((lower < bayes.study.truth.true_values) & (bayes.study.truth.true_values < upper))
        < 0.98
    )


def test_a_seed_gives_the_same_draws_whatever_the_order_and_labels(study, bayes):
    again = bmc.fit_bayes(shuffled_and_relabelled(study), seed=1)
    assert np.array_equal(again.draws["proportional_bias"], bayes.draws["proportional_bias"])
    assert not np.array_equal(
        bmc.fit_bayes(study, seed=2).draws["proportional_bias"], bayes.draws["proportional_bias"]
    )


@pytest.mark.parametrize(("reference", "new"), [(1e-6, 1e-6), (1e6, 1e6), (1e3, -1e-3)])
def test_units_only_rescale(study, bayes, reference, new):
    other = bmc.fit_bayes(rescaled(study, reference, new), seed=1)
    for name, scale in (
        ("proportional_bias", new / reference),
        ("differential_bias", new),
        ("reference_sd", reference),
        ("subject_effect_sd", abs(new)),
    ):
        quantiles = [
            np.quantile(draws, [0.1, 0.5, 0.9]) for draws in (other.draws[name] / scale, bayes.draws[name])
        ]
        np.testing.assert_allclose(*quantiles, atol=0.17 * bayes.draws[name].std())


def test_priors_are_printed_and_replaced_in_the_users_units(study, bayes):
    assert "subject_effect_sd" in repr(bayes.priors)
    fit = bmc.fit_bayes(study, priors={"differential_bias": bmc.Normal(-1, 0.01)}, seed=1)
    np.testing.assert_allclose(fit.summary().loc["differential_bias"], [-1, -1.02, -0.98], atol=0.004)
    assert not fit.check().table.at["prior_sensitivity", "passed"]
    assert bayes.check().table.at["prior_sensitivity", "passed"]


def test_the_pymc_model_is_the_one_that_was_sampled(study, bayes):
    joint = bmc.pymc_model(study).copy()
    assert {rv.name for rv in joint.free_RVs} == set(bayes.priors.distributions)
    readings = joint.compile_fn(joint["readings"], inputs=joint.free_RVs, mode="FAST_COMPILE")
    for draw in (0, 1000):
        value = readings({rv.name: bayes.draws[rv.name][draw] for rv in joint.free_RVs})
        assert value == pytest.approx(bayes.sampling.log_likelihood[draw].sum(), abs=0.02)


def test_the_arviz_groups_are_made_when_read_and_are_the_models(study, bayes, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(type(bayes.model), "draw", None)
        tree = replace(bayes).idata
        az.summary(tree)
    az.plot_ppc_dist(tree)
    az.plot_prior_posterior(tree, var_names=["proportional_bias"])
    assert az.psense_summary(tree).at["proportional_bias", "prior"] < 0.05
    pit = az.loo_pit(tree)
    for role, method in study.methods.items():
        predicted = tree["posterior_predictive"][role].values
        assert predicted.std() == pytest.approx(method.value.std(), rel=0.05)
        # Left out with its whole subject, a reading is one of a new subject's: its PIT is its centile.
        centile = np.searchsorted(np.sort(predicted, axis=None), method.value) / predicted.size
        np.testing.assert_allclose(pit[role], centile, atol=0.06)
    prior = bayes.priors.distributions["reference_sd"]
    exact = stats.lognorm(prior.log_sd, scale=prior.median)
    assert stats.kstest(tree["prior"]["reference_sd"].values.ravel(), exact.cdf).pvalue > 0.01
    assert (
        np.ptp(tree["log_prior"]["reference_sd"].values.ravel() - exact.logpdf(bayes.draws["reference_sd"]))
        < 1e-9
    )


def test_the_compiled_gradient_matches_finite_differences(study):
    density = posterior.Posterior(problem.Problem.of(study, vars(Options()) | {"priors": None})).density()
    point = np.random.default_rng(0).standard_normal(density.n_free)
    differences = [
        (density(point + step)[0] - density(point - step)[0]) / 2e-5 for step in 1e-5 * np.eye(point.size)
    ]
    np.testing.assert_allclose(density(point)[1], differences, atol=1e-4)


@pytest.mark.parametrize("fault", ["diverging", "quadrature"])
def test_an_unsound_run_is_repeated_with_more_care(study, bayes, monkeypatch, fault):
    sound, calls = posterior.Posterior.run, []

    def first_is_unsound(engine, **options):
        calls.append(options)
        run = sound(engine, **options)
        if len(calls) == 1:
            run.statistics["diverging"][0] = fault == "diverging"
            run.draws["proportional_bias"] += 1
        return replace(run, quadrature_error=1.0) if len(calls) == 1 and fault == "quadrature" else run

    monkeypatch.setattr(posterior.Posterior, "run", first_is_unsound)
    fit = bmc.fit_bayes(study, seed=1)
    assert fit.sampling.runs == 2
    # A finer grid needs no smaller steps.
    assert (calls[1]["target_accept"] > calls[0]["target_accept"]) == (fault != "quadrature")
    np.testing.assert_allclose(*(each.summary().loc["proportional_bias"] for each in (fit, bayes)), atol=0.02)


def test_lognormal_trait_power_sds_and_equal_effects_are_recovered():
    powers = {"reference_sd": (0.2, 0.8), "new_sd": (0.15, 0.8), "subject_effect_sd": (0.3, 0.8)}
    settings = {"trait": log_normal, "sd": "power", "reference_effect_sd": (0.3 / 1.2, 0.8), **powers}
    study = bmc.simulate(
        200, reference_replicates=3, new_replicates=3, differential_bias=1, **settings, seed=1
    )
    fit = bmc.fit_bayes(study, trait="lognormal", sd="power", subject_effect="both", seed=1)
    at = np.array([12.0, 50.0, 200.0])
    assert covers(fit.bias(at, prob=0.99), 1 + 0.2 * at)
    assert covers(fit.precision("reference", at, prob=0.99), np.hypot(0.2, 0.25) * at**0.8)
    assert covers(fit.precision("new", at, prob=0.99), np.hypot(0.15, 0.3) * at**0.8)


def test_a_doubtful_run_warns(study):
    with pytest.warns(bmc.FitWarning, match="effective draws"):
        fit = bmc.fit_bayes(study, draws=50, chains=2, seed=1)
    assert not fit.check().table.at["convergence", "passed"]


def test_thinned_draws_suit_arviz_and_are_saved_whole(study, bayes, monkeypatch, capfd, tmp_path):
    monkeypatch.setattr(problem, "MAX_STORED", 1000)
    fit = bmc.fit_bayes(study, seed=1, progress=True)
    assert "Sampling 4 chains" in capfd.readouterr().err
    assert 400 <= len(fit.sampling.true_values) < 450
    assert fit.idata["posterior"]["draw"].equals(fit.idata["log_likelihood"]["draw"])
    assert az.loo(fit.idata).elpd == pytest.approx(az.loo(bayes.idata).elpd, abs=1)
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(bmc.load(tmp_path / "fit.nc").summary(), bayes.summary())


def test_a_search_that_misses_the_mode_is_noticed(study, bayes, monkeypatch):
    monkeypatch.setattr(posterior, "minimize", lambda loss, start, **_: SimpleNamespace(x=start + 0.4))
    fit = bmc.fit_bayes(study, seed=1)
    assert fit.sampling.runs > 1
    np.testing.assert_allclose(*(each.summary().loc["proportional_bias"] for each in (fit, bayes)), atol=0.02)
    with pytest.warns(bmc.FitWarning, match="mode was not found"):
        bmc.pymc_model(study)


def test_readings_far_more_precise_than_their_range():
    study = bmc.simulate(30, reference_replicates=3, reference_sd=1e-4, new_sd=1e-4, seed=1)
    assert covers(bmc.fit_bayes(study, seed=1).summary(0.99).loc[["proportional_bias"]], 1.2)


@pytest.mark.parametrize("name", ["trend in time", "linked replicates", "curved bias"])
def test_extensions_recover_the_truth_and_work_throughout(name, tmp_path):
    design = DESIGNS[name]
    study = bmc.simulate(**design.settings, seed=11)
    fit, at = bmc.fit_bayes(study, seed=1, **design.bayes), design.centiles
    assert covers(fit.bias(at, prob=0.99), study.truth.bias(at))
    assert covers(fit.precision("reference", at, prob=0.99), study.truth.reference_sd(at))
    assert covers(fit.precision("new", at, prob=0.99), study.truth.total_sd(at))
    np.testing.assert_allclose(fit.recalibrate(study.truth.new_mean(at))["estimate"], at, rtol=0.08)
    fits = {"plain": bmc.fit_eb(plain(study)), "EB": bmc.fit_eb(study, **design.eb), "Bayes": fit}
    for each in fits.values():
        each.save(tmp_path / "fit.nc")
        pd.testing.assert_frame_equal(
            bmc.load(tmp_path / "fit.nc").precision("recalibrated"), each.precision("recalibrated")
        )
    page = bmc.report(fits, tolerance=bmc.Tolerance(absolute=10))
    assert page.tables["predictive"].at["Bayes", "elpd"] > page.tables["predictive"].at["plain", "elpd"]
    assert "is not shown." not in " ".join(page.sections[2].sentences)


def test_real_extensions(real):
    unlinked = bmc.fit_eb(real("oximetry.csv"))
    assert "occasion=" in unlinked.check().table.at["linked_replicates", "remedy"]
    linked = bmc.fit_bayes(real("oximetry.csv", occasion="repl"), seed=1)
    assert linked.summary().at["reference_sd", "estimate"] < unlinked.summary().at["reference_sd", "lower"]
    timed = real("body_fat.csv", time="VISITNO")
    slope = bmc.fit_eb(timed).summary().at["proportional_bias", "estimate"]
    assert covers(bmc.fit_bayes(timed, seed=1).summary().loc[["proportional_bias"]], slope)


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ({}, {"subject_effect": "new"}, "needs replicates of new"),
        ({"trait": (-9, 30), "reference_sd": 1, "new_sd": 1}, {"trait": "lognormal"}, "needs positive"),
        ({}, {"priors": {"slope": bmc.Normal(1, 1)}}, "no parameter 'slope'.*'proportional_bias'"),
        ({}, {"priors": {"new_sd": bmc.Normal(1, 1)}}, "LogNormal, Gamma or InverseGamma"),
        ({}, {"chains": 1}, "chains must be"),
    ],
)
def test_refusals(settings, options, message):
    with pytest.raises(bmc.DataError, match=message):
        bmc.fit_bayes(bmc.simulate(**settings, seed=1), **options)
