"""What `test_parts.py` runs, where the manual's parts are installed."""

from itertools import product

import numpy as np
import pytensor
from scipy import stats
from scipy.special import logsumexp

import bayes_methcomp as bmc
from bayes_methcomp.cli import main

settings = {"sd": "root", "reference_sd": (-1, 0.6), "new_sd": (0.5, 0.4), "errors": "lognormal"}
settings["error_parameters"] = {"noise_log_sd": 0.5}
study = bmc.simulate(50, reference_replicates=4, new_replicates=2, **settings, seed=3)

# The simulator.
fresh = bmc.simulate(200_000, reference_replicates=1, trait=(25, 25), **settings, seed=2)
np.testing.assert_allclose(fresh.reference.value.std(), 2 * np.exp(0.5**2), rtol=0.02)

# The command line, the collapsed engine and saved fits.
study.to_frame().to_csv("study.csv")
flags = "--subject subject --method method --value value --reference reference --new new -o fit.nc"
assert main(f"fit study.csv {flags} --sd root --errors lognormal --subject-effect none".split()) == 0
fit = bmc.load("fit.nc")
assert not fit.sampling.problems()
lower, upper = fit.summary(0.99).loc[["proportional_bias", "noise_log_sd"], ["lower", "upper"]].T.to_numpy()
assert ((lower < [1.2, 0.5]) & (upper > [1.2, 0.5])).all()
limits = fit.limits_of_agreement(at=25, prob=0.99)
observed = np.quantile(fresh.new.value - fresh.reference.value, [0.025, 0.975])
assert ((limits["lower"] < observed) & (observed < limits["upper"])).all()

# The report, and the empirical-Bayes estimator.
methods = bmc.report(fit).sections[-2].sentences[0]
assert "square root of the true value" in methods
assert "log-normal" in methods
assert bmc.fit_eb(study, sd="root").precision("reference", 25)["estimate"].item() > 2

# Both engines against the textbook formula, at one draw.
p = {name: values[0] for name, values in fit.draws.items()}
p["mean_at_centre"] = p["differential_bias"] + p["proportional_bias"] * fit.model.span.centre
joint = bmc.pymc_model(
    fit.study, sd="root", errors="lognormal", subject_effect="none", true_values="explicit"
)
joint.rvs_to_transforms = dict.fromkeys(joint.rvs_to_transforms)
terms = joint.logp([joint[name] for name in ("reference", "new", "true_value", "noise_score")], sum=False)
explicit = pytensor.function(
    [joint.rvs_to_values[each] for each in joint.free_RVs], terms, mode=pytensor.compile.mode.Mode("py", None)
)
logs, methods = [], fit.study.methods
for offset, score in product(np.arange(-9, 9, 0.3), np.arange(-4, 4.1, 0.5)):
    x = fit.levels + offset
    given = p | {"true_value": x, "noise_score": np.full(x.size, score)}
    reference, new, of_x, of_score = explicit(*(given[each.name] for each in joint.free_RVs))
    logs.append(methods["reference"].total(reference) + methods["new"].total(new) + of_x + of_score)
    if abs(offset) < 0.1:
        sd = p["reference_sd"] + p["reference_sd_slope"] * (x**0.5 - fit.model.span.centre**0.5)
        subject = methods["reference"].subject
        textbook = stats.norm(
            x[subject], np.exp(p["noise_log_sd"] * (score - p["noise_log_sd"])) * sd[subject]
        )
        np.testing.assert_allclose(reference, textbook.logpdf(methods["reference"].value), rtol=1e-5)
difference = logsumexp(logs, axis=0) + np.log(0.3 * 0.5) - fit.sampling.log_likelihood[0]
assert np.abs(difference).mean() < 0.002, np.abs(difference).max()
print("done")
