"""Taffé's model, with a normal trait and straight SD lines.

reference = x + e2,  new = alpha + beta * x + e1
"""

import numpy as np
import pymc as pm
from pytensor.tensor import TensorVariable

import bayes_methcomp as bmc


def build(study: bmc.Study) -> pm.Model:
    reference, new = study.reference, study.new
    means = reference.mean[reference.count > 0]
    low, centre, high, spread = means.min(), np.median(means), means.max(), means.std()

    def sd_line(name: str, level: TensorVariable) -> TensorVariable:
        """An SD at the centre of the range, and the ratio of the SDs at its ends."""
        at_centre = pm.LogNormal(f"{name}_sd", np.log(spread / 2), 1.5)
        ratio = pm.LogNormal(f"{name}_sd_ratio", 0, 1.25)
        shape = pm.math.maximum(1 + (ratio - 1) * (level - low) / (high - low), pm.math.minimum(ratio, 1) / 2)
        return at_centre * shape / (1 + (ratio - 1) * (centre - low) / (high - low))

    with pm.Model() as model:
        alpha = pm.Normal("differential_bias", 0, 10 * spread)
        beta = pm.Normal("proportional_bias", 1, 2)
        location = pm.Normal("trait_location", means.mean(), 2 * spread)
        scale = pm.LogNormal("trait_scale", np.log(spread), 1)
        x = pm.Normal(
            "x",
            location,
            scale,
            shape=study.n_subjects,
            initval=np.where(reference.count > 0, reference.mean, centre),
        )

        i, j = reference.subject, new.subject
        pm.Normal("reference", x[i], sd_line("reference", x)[i], observed=reference.value)
        pm.Normal("new", alpha + beta * x[j], sd_line("new", x)[j], observed=new.value)
    return model


if __name__ == "__main__":
    import arviz as az

    with build(bmc.simulate(seed=1)):
        print(
            az.summary(
                pm.sample(random_seed=1), var_names=["differential_bias", "proportional_bias"], ci_prob=0.95
            )
        )
