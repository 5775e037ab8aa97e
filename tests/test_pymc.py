"""The model as a PyMC user has it, and the fits that only the explicit engine can make."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bayes_methcomp as bmc
from bayes_methcomp.model.mixture import draw_from
from bayes_methcomp.model.options import Options
from bayes_methcomp.model.parts.base import random_latents
from benchmarks.designs import DESIGNS, saturating
from tests.helpers import covers, rescaled
from tests.saved.tables import every_table

pytestmark = pytest.mark.slow


@pytest.mark.filterwarnings("ignore::bayes_methcomp.FitWarning")
def test_pymcs_own_tools_work_and_agree_with_the_collapsed_engine(study, bayes, tmp_path):
    model = bmc.pymc_model(study, true_values="explicit").copy()
    assert "true_value" in pm.model_to_graphviz(model).source
    with model:
        idata = pm.sample(2000, chains=2, target_accept=0.9, random_seed=1, progressbar=False)
        few = idata.isel(draw=slice(50))
        predicted = pm.sample_posterior_predictive(few, random_seed=1, progressbar=False)
        pm.compute_log_likelihood(few, progressbar=False)
    assert idata["posterior"]["true_value"]["subject"].values.tolist() == study.subjects.tolist()
    new = predicted["posterior_predictive"]["new"].mean(("chain", "draw"))
    assert np.corrcoef(new, study.new.value)[0, 1] > 0.95

    fit = bmc.from_posterior(idata, study)
    for name in bayes.priors.distributions:
        quantiles = [np.quantile(each.draws[name], [0.1, 0.5, 0.9]) for each in (fit, bayes)]
        np.testing.assert_allclose(*quantiles, atol=0.25 * bayes.draws[name].std(), err_msg=name)
    np.testing.assert_allclose(fit.levels, bayes.levels, atol=0.2)
    np.testing.assert_allclose(fit.idata["log_likelihood"]["new"][:, :50], few["log_likelihood"]["new"])
    fit.save(tmp_path / "fit.nc")
    assert list(every_table(bmc.load(tmp_path / "fit.nc"))) == list(every_table(bayes))
    page = bmc.report({"Bayes": bayes, "mine": fit}).html
    assert "only you can repeat" in page
    with pytest.raises(bmc.DataError, match="another study"):
        bmc.from_posterior(idata, rescaled(study, 1, 1.01))
    with pytest.raises(bmc.DataError, match="what pm.sample gave"):
        bmc.from_posterior(bayes.idata, study)


def test_an_intervention_reaches_the_predictions_and_the_fit(study, bayes):
    fixed = bayes.typical | {"differential_bias": 5.0, "proportional_bias": 2.0}
    model = pm.do(
        bmc.pymc_model(study, true_values="explicit"),
        {name: fixed[name] for name in bayes.priors.distributions},
    )
    drawn = pm.sample_prior_predictive(200, model, random_seed=1)
    x = drawn["prior"]["true_value"].values
    assert x.std() == pytest.approx(study.truth.true_values.std(), rel=0.1)
    residual = drawn["prior_predictive"]["new"].values - 5 - 2 * x[..., study.new.subject]
    assert residual.mean() == pytest.approx(0, abs=0.1)
    assert residual.std() == pytest.approx(bayes.summary().at["new_sd", "estimate"], rel=0.1)


def test_samples_of_the_collapsed_model_come_back(study, bayes):
    # fit_bayes's own draws stand in for a sampler's, so every table must be the same.
    model = pm.do(bmc.pymc_model(study), {"trait_shape_3": 0.0})
    idata = az.from_dict({"posterior": {name: each.reshape(4, -1) for name, each in bayes.draws.items()}})
    idata["constant_data"] = pm.to_inference_data(prior={"x": np.zeros(2)}, model=model)["constant_data"]
    fit = bmc.from_posterior(idata, study)
    pd.testing.assert_frame_equal(fit.summary(), bayes.summary())
    np.testing.assert_allclose(fit.levels, bayes.levels, atol=0.15)
    assert az.loo(fit.idata).elpd == pytest.approx(az.loo(bayes.idata).elpd, abs=0.1)


@pytest.mark.filterwarnings("ignore::bayes_methcomp.FitWarning")
def test_a_curved_bias_with_a_trend_is_fitted(tmp_path):
    design = DESIGNS["trend in time"]
    study, at = bmc.simulate(40, **design.settings, new_mean=saturating, seed=1), design.centiles
    options = {"bias": "monotone", "sd": "linear", "errors": "normal", "trait": "normal"}
    fit = bmc.fit_bayes(study, **options, draws=200, chains=2, seed=1, progress=False)
    assert fit.sampling.r_hat < 1.05
    assert covers(fit.bias(at, prob=0.99), study.truth.bias(at))
    assert covers(fit.precision("reference", at, prob=0.99), study.truth.reference_sd(at))
    assert covers(fit.summary(0.99).loc[["trend_mean", "trend_sd"]], [6, 4])
    assert np.corrcoef(fit.levels, study.truth.true_values)[0, 1] > 0.9
    fit.save(tmp_path / "fit.nc")
    loaded = bmc.load(tmp_path / "fit.nc")
    assert loaded.idata["log_likelihood"].to_dataset().equals(fit.idata["log_likelihood"].to_dataset())
    assert az.loo_pit(loaded.idata)["new"].mean() == pytest.approx(0.5, abs=0.05)
    page = bmc.report({"EB": bmc.fit_eb(study), "Bayes": loaded}).html
    assert "which were sampled" in page
    assert "cannot be scored" in page
    with pytest.raises(bmc.DataError, match="true_values='explicit'"):
        bmc.pymc_model(study, bias="monotone")


@pytest.mark.parametrize("moving", [{"occasion_sd": 6}, {"trend": (10, 12), "new_times": (0.5, 2)}])
def test_a_movement_through_a_curve_is_drawn_as_the_simulator_draws_it(moving):
    sds = {"reference_sd": 2, "new_sd": 1.5}
    settings = {"reference_replicates": 3, "new_replicates": 4, **sds, **moving}
    pilot = bmc.simulate(**settings, new_mean=saturating, seed=1)
    model = Options(sd="constant", errors="normal", bias="monotone", subject_effect="none").model(
        pilot, can_split=True
    )
    weights = {f"curve_weight_{k}": weight for k, weight in enumerate([2, 1.5, 1, 0.5, 0.2], 1)}
    params = sds | weights | {"curve_centre": 30, "occasion_sd": 6}
    params |= {"trend_mean": 10, "trend_on_level": 0, "trend_sd": 12}
    study = bmc.simulate(
        50_000, **settings, trait=(25, 25), new_mean=lambda x: model.bias.mean(params, x), seed=2
    )
    rng, drawn = np.random.default_rng(3), {}

    def reading(role, mixture):
        return drawn.setdefault(role, draw_from(mixture, rng))

    model.draw(study, params, study.truth.true_values, random_latents(rng, 50_000), reading)
    ours, theirs = (
        np.hstack([method.value.reshape(50_000, -1) for method in each.methods.values()]).T
        for each in (study.with_values(**drawn), study)
    )
    np.testing.assert_allclose(ours.mean(axis=1), theirs.mean(axis=1), atol=0.2)
    np.testing.assert_allclose(ours.std(axis=1), theirs.std(axis=1), rtol=0.03)
    np.testing.assert_allclose(np.corrcoef(ours), np.corrcoef(theirs), atol=0.025)
