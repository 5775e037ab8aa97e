"""The new method's mean is a smooth monotone curve of the true value.

new = curve_centre + curve_slope * (bent(x) - bent(centre)) + u + e1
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
        at_centre = pm.Normal("curve_centre", np.median(new.value), 2.5 * new.value.std())
        slope = pm.Normal("curve_slope", 1, 2)
        location = pm.Normal("trait_location", means.mean(), 2 * spread)
        scale = pm.LogNormal("trait_scale", np.log(spread), 1)
        x = pm.Normal(
            "x",
            location,
            scale,
            shape=study.n_subjects,
            initval=np.where(reference.count > 0, reference.mean, centre),
        )

        knots = np.linspace(*np.quantile(means, [0.02, 0.98]), 6)[1:-1]
        # Each stretch between knots has its own positive slope; the logs of the slopes sum to zero.
        shape = [pm.Normal(f"curve_shape_{k}", 0, 1.5 / k) for k in range(1, 5)]
        waves = -np.sqrt(2 / 5) * np.cos(np.pi * np.outer((np.arange(5) + 0.5) / 5, np.arange(1, 5)))
        slopes = pm.math.exp(waves @ pm.math.stack(shape))
        softness = (knots[1] - knots[0]) / 3

        def bent(level: TensorVariable) -> TensorVariable:
            turns = [
                (slopes[k + 1] - slopes[k]) * softness * pm.math.log1pexp((level - knot) / softness)
                for k, knot in enumerate(knots)
            ]
            return slopes[0] * level + sum(turns)

        mean = at_centre + slope * (bent(x) - bent(centre))
        u = sd_line("subject_effect", x) * pm.Normal("u", shape=study.n_subjects)
        i, j = reference.subject, new.subject
        pm.Normal("reference", x[i], sd_line("reference", x)[i], observed=reference.value)
        pm.Normal("new", mean[j] + u[j], sd_line("new_replicate", x)[j], observed=new.value)
    return model


if __name__ == "__main__":
    import arviz as az

    with build(
        bmc.simulate(
            reference_replicates=3, new_replicates=3, new_mean=lambda x: 70 * (1 - np.exp(-x / 40)), seed=1
        )
    ):
        print(az.summary(pm.sample(random_seed=1), var_names=["curve_centre", "curve_slope"], ci_prob=0.95))
