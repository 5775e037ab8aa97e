"""The fast likelihood against the scripts in models/ and the explicit engine, integrated by brute force."""

import importlib
from dataclasses import asdict
from functools import partial

import arviz as az
import numpy as np
import nutpie
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.graph import vectorize_graph
from scipy.special import logsumexp
from scipy.stats import norm

import bayes_methcomp as bmc
from bayes_methcomp.estimators.bayes.collapsed.posterior import Posterior
from bayes_methcomp.estimators.bayes.problem import Problem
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
    "degrees_of_freedom_ratio": 3.0,
    "minority_shift": 1.2,
    "minority_excess_sd": 0.8,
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
    "student, one new reading": (None, {}, SINGLE, {"subject_effect": "auto", "errors": "student"}, {}),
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
    """The script's log density of each subject's latent values and readings, for many values at once."""
    latents = [rv for rv in joint.free_RVs if rv.name not in params]
    terms = [*latents, *joint.observed_RVs, *joint.potentials]
    joint.rvs_to_transforms = dict.fromkeys(joint.rvs_to_transforms)
    values = {rv.name: joint.rvs_to_values[rv] for rv in joint.free_RVs}
    many = {rv.name: pt.tensor(dtype=rv.dtype, shape=(None,) * (rv.ndim + 1)) for rv in latents}
    graph = vectorize_graph(joint.logp(terms, sum=False), {values[name]: many[name] for name in many})
    function = pytensor.function(
        list((values | many).values()), graph, mode=pytensor.compile.mode.Mode("py", None)
    )

    def of_subjects(term, part):
        if method := study.methods.get(term.name.removesuffix("_ties")):
            return part @ np.eye(study.n_subjects)[method.subject]
        return part.sum(axis=tuple(range(2, part.ndim)))

    def density(**latent):
        return sum(map(of_subjects, terms, function(*((params | latent)[name] for name in values))))

    def shape(rv):
        dims = joint.named_vars_to_dims.get(rv.name)
        return tuple(len(joint.coords[dim]) for dim in dims) if dims else rv.type.shape

    return density, {rv.name: shape(rv) for rv in latents}


def integrate_normal_effects(density, shapes, fixed):
    """The log density is quadratic in these effects, so a few of its values give the integral exactly."""
    nodes = np.broadcast_shapes(*(each.shape for each in fixed.values()))
    fixed = {name: np.broadcast_to(each, nodes).reshape(-1, nodes[-1]) for name, each in fixed.items()}
    shapes = {name: shape for name, shape in shapes.items() if name not in fixed}
    effects = [(name, k) for name, shape in shapes.items() for k in np.ndindex(shape[1:])]

    def at(*moved):
        latent = {name: np.zeros((np.prod(nodes[:-1]), *shape)) for name, shape in shapes.items()}
        for name, k in moved:
            latent[name][..., *k] += 1
        return density(**fixed, **latent).reshape(nodes)

    middle = at()
    if not effects:
        return middle
    ups = np.stack([at(effect) for effect in effects], axis=-1)
    curvature = np.empty((*nodes, len(effects), len(effects)))
    for a, b in zip(*np.tril_indices(len(effects)), strict=True):
        both = at(effects[a], effects[b])
        curvature[..., a, b] = curvature[..., b, a] = ups[..., a] + ups[..., b] - middle - both
    slope = ups - middle[..., None] + np.einsum("...jj->...j", curvature) / 2
    gain = np.sum(slope * np.linalg.solve(curvature, slope[..., None])[..., 0], axis=-1)
    return middle + (gain - np.linalg.slogdet(curvature / (2 * np.pi))[1]) / 2


def in_one_group(density, groups, group, df, **latent):
    """The explicit model sums over the effect's groups. Only one group's share of that is quadratic."""
    scale = np.sqrt((df - 2) / (df * np.exp(latent["noise_precision_score"] / np.sqrt(df / 2))))
    logs = [
        np.log(share) + norm.logpdf(latent["new_effect_score"], mean / scale, sd)
        for share, mean, sd in groups
    ]
    return density(**latent) + logs[group] - np.logaddexp(*logs)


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
    model = Options(**parts).model(study, can_split="one new" not in case)
    if script == "flexible_trait":
        assert np.isfinite(model.trait.warp.width)
        arguments = vars(model.trait.warp)
    params = PARAMETERS | changed
    if explicit:
        joint = bmc.pymc_model(study, **parts, true_values="explicit")
        params["mean_at_centre"] = (
            params["differential_bias"] + params["proportional_bias"] * model.span.centre
        )
    else:
        joint = importlib.import_module(f"models.{script}").build(study, **arguments)
    assert ("new_subject_mean" in joint.named_vars) == (explicit and "large" in case)
    density, shapes = subject_density(joint, study, params)

    mean, point = study.reference.mean, model.with_derived(params)
    logarithmic = simulation is SKEWED
    offsets = np.linspace(
        -1, 1, 801 if "sharper" in case else 61 if "student" in case else 401 if case == "ties" else 161
    )
    x = mean * np.exp(1.2 * offsets[:, None]) if logarithmic else (mean + 24) / 2 + 40 * offsets[:, None]
    fixed = {"true_value" if explicit else "x": x}
    log_step = np.log((offsets[1] - offsets[0]) * (1.2 * x if logarithmic else 40))
    for axis, name in enumerate(name for name in shapes if name.endswith(("weight", "precision_score"))):
        nodes = np.linspace(-7, 3, 21).reshape(-1, *[1] * (axis + 2))
        fixed[name] = 1.5 * nodes if explicit else np.exp(nodes)
        log_step = log_step + np.log(0.5 * (1.5 if explicit else fixed[name]))
    groups = [density]
    if "minority" in shapes:
        fixed["minority"] = np.arange(2).reshape(2, 1, 1, 1, 1)
    elif model.errors.skewed and model.has_effect:
        of_effect, df = model.errors.effect(point), point["degrees_of_freedom"]
        groups = [partial(in_one_group, density, of_effect, group, df) for group in (0, 1)]
    exact = np.reshape(
        [integrate_normal_effects(each, shapes, fixed) + log_step for each in groups], (-1, 25)
    )

    if model.has_effect:
        del point["new_sd"]
    draws = {name: np.array([value], dtype=float) for name, value in point.items()}
    grid = first_grid(model, study, point).adapted(draws)
    # One t reading gives the least smooth integrand. A fit measures that error, and refines its grid.
    fast = (grid.enlarged() if "one new" in case else grid).integrate(draws)[0][0]
    errors = fast - logsumexp(exact, axis=0)
    assert np.abs(errors).max() < 0.02
    assert np.abs(errors).mean() < 0.002


@pytest.mark.parametrize(
    ("df", "split", "groups", "mixed"),
    [((0, 0), 1, 1, False), ((0, 4.5), 1, 2, False), ((7, 4.5), 5, 2, False), ((0, 0), 1, 1, True)],
)
def test_the_kernels_gradient_matches_finite_differences(df, split, groups, mixed):
    rng = np.random.default_rng(0)
    table, data = rng.random((9, split + 5 * groups)), 3 * rng.random((3, split + 5))
    given = {"data": data, "windows": np.array([[0, 5], [2, 9], [4, 7]]), "split": split}
    arguments = {"table": table, "df": np.array(df, float), "mixture": rng.random((4, 3)) if mixed else None}
    gradients = dict(zip(arguments, total_and_gradient(**given, **arguments)[1:], strict=True))
    for name in ["table", *["df"] * any(df), *["mixture"] * mixed]:
        step = 1e-6 * rng.standard_normal(np.shape(arguments[name]))
        above, below = (
            total_and_gradient(**given, **arguments | {name: arguments[name] + sign * step})[0]
            for sign in (1, -1)
        )
        assert np.sum(gradients[name] * step) == pytest.approx((above - below) / 2, rel=1e-5)


@pytest.mark.parametrize("case", ["student", "student, linked", "student, time", "student, one new reading"])
def test_the_compiled_gradient_matches_finite_differences(case):
    study = bmc.simulate(40, **CASES[case][2], seed=2)
    density = Posterior(Problem.of(study, asdict(Options()) | {"priors": {}})).density()
    position, steps = np.cos(np.arange(density.n_free)), 1e-4 * np.eye(density.n_free)
    slopes = [(density(position + step)[0] - density(position - step)[0]) / 2e-4 for step in steps]
    np.testing.assert_allclose(density(position)[1], slopes, atol=1e-4)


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
