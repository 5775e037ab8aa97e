"""The fast likelihood against the scripts in models/ and the explicit engine, integrated by brute force."""

import importlib
from itertools import product

import arviz as az
import numpy as np
import nutpie
import pytensor
import pytest
from scipy.special import logsumexp

import bayes_methcomp as bmc
from bayes_methcomp.model.kernels import total_and_gradient
from bayes_methcomp.model.options import Options
from bayes_methcomp.model.quadrature import first_grid
from benchmarks.designs import log_normal

pytestmark = pytest.mark.slow
PARAMETERS = {
    "differential_bias": -3.0,
    "proportional_bias": 1.15,
    "curve_centre": 26.0,
    "curve_slope": 1.1,
    "reference_sd": 6.5,
    "reference_sd_ratio": 2.8,
    "reference_sd_shape": -0.4,
    "new_sd_shape": 2.7,
    "new_sd": 3.0,
    "new_sd_ratio": 2.0,
    "new_replicate_sd": 3.8,
    "new_replicate_sd_ratio": 1.7,
    "subject_effect_sd": 3.0,
    "subject_effect_sd_ratio": 0.7,
    "occasion_sd": 2.5,
    "occasion_sd_ratio": 1.4,
    "excess_degrees_of_freedom": 2.5,
    "trait_location": 24.0,
    "trait_scale": 8.0,
    "trait_shape_1": 0.3,
    "trait_shape_2": -0.5,
    "trait_shape_3": 0.2,
    "curve_shape_1": -0.5,
    "curve_shape_2": 0.2,
    "curve_shape_3": 0.1,
    "curve_shape_4": -0.2,
    "trend_mean": 5.0,
    "trend_on_level": 0.1,
    "trend_sd": 3.0,
}
SINGLE = {"reference_replicates": (2, 5)}
UNEQUAL = {"reference_replicates": (2, 3), "new_replicates": (1, 3), "subject_effect_sd": 3}
TIMED = UNEQUAL | {"reference_replicates": (3, 4), "trend": (6, 4), "new_times": (0.5, 2)}
SKEWED = {
    "reference_replicates": 2,
    "trait": log_normal,
    "reference_sd": (0.1, 0.15),
    "new_sd": (0.1, 0.1),
    "differential_bias": 0,
}
SKEWED_PARAMETERS = {"differential_bias": 0, "reference_sd_ratio": 60, "new_sd": 5, "new_sd_ratio": 50}
EFFECT = {"subject_effect": "new"}
# Script, its arguments, the simulation, the package's options, other parameters.
CASES = {
    "plain": ("plain", {}, SINGLE, {}, {}),
    "a new method far sharper than the reference": (
        "plain",
        {},
        SINGLE | {"new_sd": 0.3},
        {},
        {"new_sd": 0.3},
    ),
    "subject effect": ("subject_effect", {}, UNEQUAL, EFFECT, {}),
    "equal subject effects": ("subject_effect", {"both": True}, UNEQUAL, {"subject_effect": "both"}, {}),
    "large equal subject effects": (
        "subject_effect",
        {"both": True},
        UNEQUAL | {"subject_effect_sd": 25},
        {"subject_effect": "both"},
        {"subject_effect_sd": 12.0},
    ),
    "log-normal": (
        "lognormal_trait",
        {},
        SKEWED,
        {"trait": "lognormal"},
        SKEWED_PARAMETERS | {"trait_location": 3.9, "trait_scale": 1.1},
    ),
    "flexible": (
        "flexible_trait",
        {},
        SKEWED,
        {"trait": "flexible"},
        SKEWED_PARAMETERS | {"trait_location": 3.5, "trait_scale": 1.0},
    ),
    **{
        form: ("sd_forms", {"form": form}, SINGLE, {"sd": form}, {})
        for form in ("constant", "power", "constant+proportional")
    },
    "student": ("student", {}, UNEQUAL | {"degrees_of_freedom": 3}, EFFECT | {"errors": "student"}, {}),
    "flexible SDs": ("flexible_sd", {}, SINGLE, {"sd": "flexible"}, {}),
    "flexible SDs over a wide range": (
        "flexible_sd",
        {},
        SKEWED,
        {"sd": "flexible"},
        SKEWED_PARAMETERS | {"trait_location": 80.0, "trait_scale": 120.0, "reference_sd_shape": 0.8},
    ),
    "ties": ("ties", {}, SINGLE | {"reference_sd": 1, "resolution": (5, 0)}, {}, {"reference_sd": 1.4}),
    "student, time": (None, {}, TIMED, EFFECT | {"errors": "student"}, {}),
    "student, linked": (None, {}, UNEQUAL | {"occasion_sd": 3}, EFFECT | {"errors": "student"}, {}),
    "rounding": ("rounding", {}, SINGLE | {"resolution": (1, 10)}, {}, {}),
    "time": (
        "time_trend",
        {},
        TIMED,
        EFFECT,
        {},
    ),
    "linked": ("linked", {}, UNEQUAL | {"occasion_sd": 3}, EFFECT, {}),
    "monotone": ("monotone", {}, UNEQUAL, EFFECT | {"bias": "monotone"}, {}),
}


def subject_density(joint, study, params):
    """The script's log density of each subject's latent values and readings."""
    latents = [rv for rv in joint.free_RVs if rv.name not in params]
    terms = [*latents, *joint.observed_RVs, *joint.potentials]
    joint.rvs_to_transforms = dict.fromkeys(joint.rvs_to_transforms)
    values = [joint.rvs_to_values[rv] for rv in joint.free_RVs]
    function = pytensor.function(
        values, joint.logp(terms, sum=False), mode=pytensor.compile.mode.Mode("py", None)
    )

    def density(**latent):
        parts = function(*((params | latent)[rv.name] for rv in joint.free_RVs))
        return sum(
            study.methods[term.name.removesuffix("_ties")].total(part)
            if term.name.removesuffix("_ties") in study.methods
            else part.reshape(study.n_subjects, -1).sum(1)
            for term, part in zip(terms, parts, strict=True)
        )

    def shape(rv):
        dims = joint.named_vars_to_dims.get(rv.name)
        return tuple(len(joint.coords[dim]) for dim in dims) if dims else rv.type.shape

    return density, {rv.name: shape(rv) for rv in latents}


def integrate_normal_effects(density, shapes, fixed):
    """The log density is quadratic in these effects, so a few of its values give the integral exactly."""
    effects = [
        (name, k)
        for name, shape in shapes.items()
        if name not in fixed
        for k in range(int(np.prod(shape[1:])))
    ]

    def at(*moved):
        latent = {name: np.zeros(shape) for name, shape in shapes.items() if name not in fixed}
        for (name, k), step in moved:
            latent[name].reshape(len(latent[name]), -1)[:, k] += step
        return density(**fixed, **latent)

    middle = at()
    if not effects:
        return middle
    ups = np.array([at((effect, 1)) for effect in effects]).T
    pairs = {(a, b): at((effects[a], 1), (effects[b], 1)) for a in range(len(effects)) for b in range(a + 1)}
    curvature = np.empty((middle.size, len(effects), len(effects)))
    for (a, b), value in pairs.items():
        curvature[:, a, b] = curvature[:, b, a] = ups[:, a] + ups[:, b] - middle - value
    slope = ups - middle[:, None] + np.einsum("ijj->ij", curvature) / 2
    gain = np.sum(slope * np.linalg.solve(curvature, slope[..., None])[..., 0], axis=1)
    return middle + (gain - np.linalg.slogdet(curvature / (2 * np.pi))[1]) / 2


@pytest.mark.parametrize(
    ("case", "explicit"),
    [(case, explicit) for case in CASES for explicit in (False, True) if explicit or CASES[case][0]],
)
def test_likelihood_matches_exact_integration(case, explicit):
    script, arguments, simulation, options, changed = CASES[case]
    study = bmc.simulate(25, **simulation, seed=2)
    # Subject 1 loses its new readings.
    study = study.select(new=study.new.subject != 0)
    parts = {
        "trait": "normal",
        "sd": "linear",
        "bias": "linear",
        "subject_effect": "none",
        "errors": "normal",
    } | options
    model = Options(**parts).model(study, can_split=True)
    if script == "flexible_trait":
        assert np.isfinite(model.trait.warp.width)
        arguments = vars(model.trait.warp)
    params = PARAMETERS | changed
    if explicit:
        joint, names = (
            bmc.pymc_model(study, **parts, true_values="explicit"),
            ("true_value", "noise_precision"),
        )
        params["mean_at_centre"] = (
            params["differential_bias"] + params["proportional_bias"] * model.span.centre
        )
    else:
        joint, names = importlib.import_module(f"models.{script}").build(study, **arguments), ("x", "weight")
    assert ("new_subject_mean" in joint.named_vars) == (explicit and "large" in case)
    density, shapes = subject_density(joint, study, params)

    mean, exact = study.reference.mean, []
    logarithmic = simulation is SKEWED
    offsets = np.linspace(
        -1, 1, 801 if "sharper" in case else 61 if "student" in case else 401 if case == "ties" else 161
    )
    log_weights = np.linspace(-7, 3, 21) if "student" in case else [None]
    for offset, log_weight in product(offsets, log_weights):
        x = mean * np.exp(1.2 * offset) if logarithmic else (mean + 24) / 2 + 40 * offset
        log_step = np.log((offsets[1] - offsets[0]) * (1.2 * x if logarithmic else 40))
        fixed = {names[0]: x}
        if log_weight is not None:
            fixed[names[1]], log_step = (
                np.full(x.size, np.exp(log_weight)),
                log_step + log_weight + np.log(0.5),
            )
        exact.append(integrate_normal_effects(density, shapes, fixed) + log_step)

    point = model.with_derived(params)
    if model.has_effect:
        del point["new_sd"]
    draws = {name: np.array([value], dtype=float) for name, value in point.items()}
    fast = first_grid(model, study, point).adapted(draws).integrate(draws)[0][0]
    errors = fast - logsumexp(exact, axis=0)
    assert np.abs(errors).max() < 0.02
    assert np.abs(errors).mean() < 0.002


@pytest.mark.parametrize(("df", "mixed"), [(0.0, False), (4.5, False), (0.0, True)])
def test_the_kernels_gradient_matches_finite_differences(df, mixed):
    rng = np.random.default_rng(0)
    table, data, mixture = rng.random((9, 5)), 3 * rng.random((3, 5)), rng.random((3, 4)) if mixed else None
    windows = np.array([[0, 5], [2, 9], [4, 7]])
    arguments = {"table": table, "df": df, "mixture": mixture}
    gradients = dict(zip(arguments, total_and_gradient(table, data, windows, df, mixture)[1:], strict=True))
    for name in ["table", *["df"] * bool(df), *["mixture"] * mixed]:
        step = 1e-6 * rng.standard_normal(np.shape(arguments[name]))
        above, below = (
            total_and_gradient(
                data=data, windows=windows, **arguments | {name: arguments[name] + sign * step}
            )[0]
            for sign in (1, -1)
        )
        assert np.sum(gradients[name] * step) == pytest.approx((above - below) / 2, rel=1e-5)


def test_posterior_matches_the_script_sampled_with_explicit_true_values():
    from models.plain import build

    study = bmc.simulate(60, reference_replicates=(6, 9), new_replicates=2, seed=4)
    means = study.reference.mean
    priors = {
        "differential_bias": bmc.Normal(0, 10 * means.std()),
        "proportional_bias": bmc.Normal(1, 2),
        **{f"{name}_sd": bmc.LogNormal(means.std() / 2, 1.5) for name in ("reference", "new")},
        **{f"{name}_sd_ratio": bmc.LogNormal(1, 1.25) for name in ("reference", "new")},
    }
    fit = bmc.fit_bayes(
        study,
        trait="normal",
        sd="linear",
        errors="normal",
        subject_effect="none",
        priors=priors,
        draws=2000,
        seed=1,
    )
    slow = nutpie.sample(
        nutpie.compile_pymc_model(build(study)), draws=3000, chains=4, seed=1, progress_bar=False
    )
    for name in fit.priors.distributions:
        theirs = az.extract(slow, var_names=name).values
        quantiles = [np.quantile(draws, [0.05, 0.5, 0.95]) for draws in (fit.draws[name], theirs)]
        np.testing.assert_allclose(*quantiles, atol=0.17 * theirs.std(), err_msg=name)
    x = az.extract(slow, var_names="x").values
    np.testing.assert_allclose(fit.levels, x.mean(axis=1), atol=0.12 * x.std(axis=1).max())
    np.testing.assert_allclose(fit.sampling.true_values.std(axis=0), x.std(axis=1), rtol=0.07)
