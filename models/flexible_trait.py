"""True values whose normal score is a smooth rising function of them.

t = asinh((x - origin) / width), or x itself;  (bent(t) - location) / scale ~ Normal(0, 1)
"""

import numpy as np
import pymc as pm
from pytensor.tensor import TensorVariable

import bayes_methcomp as bmc


def build(study: bmc.Study, origin: float = 0, width: float = np.inf) -> pm.Model:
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
        x = pm.Flat(
            "x", shape=study.n_subjects, initval=np.where(reference.count > 0, reference.mean, centre)
        )
        if np.isinf(width):
            t, t_slope, seen, middle = x, 1, means, centre
        else:
            t, seen, middle = (np.arcsinh((level - origin) / width) for level in (x, means, centre))
            t_slope = 1 / pm.math.sqrt((x - origin) ** 2 + width**2)
        knots = seen.mean() + seen.std() * np.array([-1.1, 0, 1.1])
        location = pm.Normal("trait_location", seen.mean(), 2 * seen.std())
        scale = pm.LogNormal("trait_scale", np.log(seen.std()), 1)
        # Each stretch between knots has its own positive slope; the logs of the slopes sum to zero.
        shape = [pm.Normal(f"trait_shape_{k}", 0, 0.6) for k in range(1, 4)]
        waves = -np.sqrt(2 / 4) * np.cos(np.pi * np.outer((np.arange(4) + 0.5) / 4, np.arange(1, 4)))
        slopes = pm.math.exp(waves @ pm.math.stack(shape))
        softness = (knots[1] - knots[0]) / 3

        def bent(t: TensorVariable) -> TensorVariable:
            turns = [
                (slopes[k + 1] - slopes[k]) * softness * pm.math.log1pexp((t - knot) / softness)
                for k, knot in enumerate(knots)
            ]
            return slopes[0] * t + sum(turns)

        steps = [
            (slopes[k + 1] - slopes[k]) * pm.math.sigmoid((t - knot) / softness)
            for k, knot in enumerate(knots)
        ]
        score = (middle + bent(t) - bent(middle) - location) / scale
        jacobian = (slopes[0] + sum(steps)) * t_slope / scale
        pm.Potential("trait", pm.logp(pm.Normal.dist(), score) + pm.math.log(jacobian))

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
