"""A reference rounded so coarsely that its replicates are often tied.

Tied replicates share their rounding error, which then acts as a subject effect. Half of the rounding's
variance is added to the replicates' variance, in the model and in the data, so that ties cannot pull it
to zero.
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

        step, reference_sd = reference.resolution, sd_line("reference", x)
        ratio = pm.math.minimum(12 * (reference_sd / step) ** 2, 10)
        shared = step**2 / 12 * pm.math.exp(-ratio - (0.5 - np.pi / 12) * ratio**2 - 0.11 * ratio**3)
        mean = x + pm.math.sqrt(shared) * pm.Normal("rounding", shape=study.n_subjects)
        variance = reference_sd**2 + step**2 / 24
        pm.Potential("added", -(reference.count - 1) * step**2 / 24 / (2 * variance))
        i, j = reference.subject, new.subject
        pm.Normal("reference", mean[i], pm.math.sqrt(variance)[i], observed=reference.value)
        pm.Normal("new", alpha + beta * x[j], sd_line("new", x)[j], observed=new.value)
    return model


if __name__ == "__main__":
    import arviz as az

    with build(bmc.simulate(reference_sd=1, resolution=(5, 0), seed=1)):
        print(
            az.summary(
                pm.sample(random_seed=1), var_names=["differential_bias", "proportional_bias"], ci_prob=0.95
            )
        )
