"""SDs that are constant, a power of the true value, or a constant plus a proportional variance."""

import numpy as np
import pymc as pm
from pytensor.tensor import TensorVariable

import bayes_methcomp as bmc


def build(study: bmc.Study, form: str = "power") -> pm.Model:
    reference, new = study.reference, study.new
    means = reference.mean[reference.count > 0]
    low, centre, high, spread = means.min(), np.median(means), means.max(), means.std()

    def sd_curve(name: str, level: TensorVariable) -> TensorVariable:
        """An SD at the centre of the range, and the ratio of the SDs at its ends."""
        at_centre = pm.LogNormal(f"{name}_sd", np.log(spread / 2), 1.5)
        if form == "constant":
            return at_centre + 0 * level
        ratio = pm.LogNormal(f"{name}_sd_ratio", 0, 1.25)
        if form == "power":
            return at_centre * (pm.math.maximum(level, low / 2) / centre) ** (
                pm.math.log(ratio) / np.log(high / low)
            )
        gain = (ratio**2 - 1) / (high**2 - low**2)
        variance = pm.math.maximum(
            1 + gain * (pm.math.maximum(level, 0) ** 2 - low**2), pm.math.minimum(ratio, 1) ** 2 / 4
        )
        return at_centre * pm.math.sqrt(variance / (1 + gain * (centre**2 - low**2)))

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
        pm.Normal("reference", x[i], sd_curve("reference", x)[i], observed=reference.value)
        pm.Normal("new", alpha + beta * x[j], sd_curve("new", x)[j], observed=new.value)
    return model


if __name__ == "__main__":
    import arviz as az

    with build(bmc.simulate(seed=1)):
        print(
            az.summary(
                pm.sample(random_seed=1), var_names=["differential_bias", "proportional_bias"], ci_prob=0.95
            )
        )
