"""Student t errors for each method, and a subject effect that may be skewed.

errors = normal errors * sqrt((df - 2) / (df * weight)),  weight ~ Gamma(df / 2, df / 2)

Each subject has a weight for each method. The factor has a mean square of one, so the SD lines are real
SDs. In 20% of subjects the effect is shifted and wider; over all of them it has mean zero.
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

        excess = pm.InverseGamma("excess_degrees_of_freedom", 0.7, 0.7 * 4.5)
        ratio = pm.LogNormal("degrees_of_freedom_ratio", 0, 0.9)

        def inflation(name: str, df: TensorVariable) -> TensorVariable:
            return pm.math.sqrt((df - 2) / (df * pm.Gamma(name, df / 2, df / 2, shape=study.n_subjects)))

        of_reference = inflation("reference_weight", 2 + excess * ratio**0.5)
        of_new = inflation("weight", 2 + excess / ratio**0.5)

        minority = pm.Bernoulli("minority", 0.2, shape=study.n_subjects)
        wider = 1 + pm.Gamma("minority_excess_sd", 1.2, 1.2 / 0.7)
        shift = wider * pm.Normal("minority_shift", 0, 1.2)
        variance = 0.8 + 0.2 * wider**2 + 0.8 * 0.2 * shift**2
        own = of_new * wider**minority * pm.Normal("u", shape=study.n_subjects)
        u = sd_line("subject_effect", x) * (shift * (minority - 0.2) + own) / pm.math.sqrt(variance)

        i, j = reference.subject, new.subject
        pm.Normal("reference", x[i], (of_reference * sd_line("reference", x))[i], observed=reference.value)
        pm.Normal(
            "new", alpha + beta * x[j] + u[j], (of_new * sd_line("new_replicate", x))[j], observed=new.value
        )
    return model


if __name__ == "__main__":
    import arviz as az

    with build(
        bmc.simulate(
            reference_replicates=3, new_replicates=3, subject_effect_sd=4, degrees_of_freedom=4, seed=1
        )
    ):
        print(
            az.summary(
                pm.sample(random_seed=1), var_names=["differential_bias", "proportional_bias"], ci_prob=0.95
            )
        )
