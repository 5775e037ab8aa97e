"""SD curves of a learned shape: a power of the SD is a line in a power of the positive true value."""

import numpy as np
import pymc as pm
from pytensor.tensor import TensorVariable

import bayes_methcomp as bmc


def build(study: bmc.Study) -> pm.Model:
    reference, new = study.reference, study.new
    means = reference.mean[reference.count > 0]
    low, centre, high, spread = means.min(), np.median(means), means.max(), means.std()

    # The ratio compares the SDs at these two levels: the ends, moved inward if the range is wide.
    inset = 0.15 * max(np.log(high / low) - 2, 0)
    first, last = low * np.exp(inset), high / np.exp(inset)

    def sd_curve(name: str, level: TensorVariable) -> TensorVariable:
        at_centre = pm.LogNormal(f"{name}_sd", np.log(spread / 2), 1.5)
        ratio = pm.LogNormal(f"{name}_sd_ratio", 0, 1.25)
        shape = pm.Normal(f"{name}_sd_shape", 1, 0.5)
        link = shape / (1 + (shape / 2.4) ** 8) ** (1 / 8)
        outgrowth = (pm.math.log(ratio) - 0.5 * np.exp(-2 * inset)) / np.log(last / first)
        power = shape * pm.math.maximum(outgrowth, 1)

        def relative(x: TensorVariable) -> TensorVariable:
            share = (pm.math.maximum(x, low / 2) ** power - first**power) / (last**power - first**power)
            least = pm.math.minimum(ratio**link, 1) * (0.5 * np.exp(-2 * inset)) ** abs(link)
            return pm.math.maximum(1 + share * (ratio**link - 1), least) ** (1 / link)

        return at_centre * relative(level) / relative(centre)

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

        reference_sd, new_sd = sd_curve("reference", x), sd_curve("new", x)
        i, j = reference.subject, new.subject
        pm.Normal("reference", x[i], reference_sd[i], observed=reference.value)
        pm.Normal("new", alpha + beta * x[j], new_sd[j], observed=new.value)
    return model


if __name__ == "__main__":
    import arviz as az

    with build(bmc.simulate(seed=1)):
        print(
            az.summary(
                pm.sample(random_seed=1), var_names=["differential_bias", "proportional_bias"], ci_prob=0.95
            )
        )
