"""Taffé's claims on coverage, and the promises of true_value, Bland-Altman and repeatability."""

import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from scipy import stats
from scipy.optimize import brentq

import bayes_methcomp as bmc
from bayes_methcomp.intervals.wald import least_squares
from benchmarks.common import executor, parser, publish
from benchmarks.designs import DESIGNS


def inside(table: pd.DataFrame, truth: np.ndarray | float) -> np.ndarray:
    return ((table["lower"] <= truth) & (truth <= table["upper"])).to_numpy()


def paper(replicates: tuple[int, int], seed: int) -> dict[str, float]:
    study, truth = bmc.simulate(reference_replicates=replicates, seed=seed), np.array([-4, 1.2])
    on_means = least_squares(np.column_stack([np.ones(100), study.reference.mean]), study.new.mean).intervals(
        0.95
    )
    on_blups = bmc.fit_eb(study, as_published=True, draws=100).record.wald.intervals(0.95)
    return {
        f"{name} bias, on {predictor}": limits[k, 1] <= truth[k] <= limits[k, 2]
        for predictor, limits in (("BLUPs", on_blups), ("means", on_means))
        for k, name in enumerate(("differential", "proportional"))
    }


def true_values(name: str, estimator: str, seed: int) -> dict[str, float]:
    settings = DESIGNS[name].settings
    study = bmc.simulate(**settings, seed=seed)
    unseen = bmc.simulate(**settings | {"n_subjects": 300, "new_replicates": 1}, seed=seed + 10**6)
    with warnings.catch_warnings(action="ignore", category=bmc.FitWarning):
        fit = bmc.fit_eb(study) if estimator == "EB" else bmc.fit_bayes(study, seed=seed)
        return {estimator: inside(fit.true_value(unseen.new.value), unseen.truth.true_values).mean()}


def limits(n_subjects: int, replicates: int, seed: int) -> dict[str, float]:
    settings = {
        "differential_bias": 2,
        "proportional_bias": 1,
        "reference_sd": 3,
        "new_sd": 4,
        "subject_effect_sd": 3,
    }
    study = bmc.simulate(
        n_subjects, reference_replicates=replicates, new_replicates=replicates, **settings, seed=seed
    )
    truth = 2 + 1.959964 * np.sqrt(34)
    return {
        f"upper limit, {interval}": inside(
            bmc.bland_altman(study, interval=interval).summary().loc[["upper_limit"]], truth
        )[0]
        for interval in ("auto", "approximate")
    }


def calcium(rng: np.random.Generator, size: int) -> np.ndarray:
    """Half the subjects have none; the rest are log-normal, with an SD that is 1.78 times the root."""
    score = np.exp(rng.normal(4.1, 1.6, size)) * (rng.random(size) < 0.5)
    return np.maximum(rng.normal(score, 1.78 * np.sqrt(score), (2, size)), 0)


def retest(power: float, n_pairs: int, seed: int) -> dict[str, float]:
    """Error grows as this power of the level. Half of the pairs under a square root are two zeros."""
    rng, factor = np.random.default_rng(seed), 1.78 if power == 0.5 else 0.15

    def draw(size: int) -> np.ndarray:
        score = 60 + np.exp(rng.normal(4.5, 1.3, size))
        return np.maximum(rng.normal(score, factor * score**power, (2, size)), 0)

    pairs, unseen = draw(n_pairs), draw(400)
    pairs = np.hstack([pairs, np.zeros((2, n_pairs if power == 0.5 else 0))])
    form, truth = "sqrt" if power == 0.5 else "proportional", 1.959964 * 2**0.5 * factor * 200**power
    results = {}
    for label, options in {
        "paper": {"as_published": True, "form": form},
        "default": {},
        "form given": {"form": form},
        "Bayesian": {"bayesian": True, "form": form},
    }.items():
        fit = bmc.fit_repeatability(*pairs, **options)
        results[f"coefficient covered, {label}"] = inside(fit.coefficient(200), truth)[0]
        results[f"false changes, {label}"] = np.mean(fit.assess(*unseen)["verdict"] != "within error")
    return results


def tails(law: str, n_pairs: int, seed: int) -> dict[str, float]:
    """The share of all differences that each kind of limit holds, and whether its interval covers."""
    rng = np.random.default_rng(seed)

    def cdf(size: float) -> float:
        if law == "a fifth 3.5 times noisier":
            return 0.8 * stats.norm.cdf(size) + 0.2 * stats.norm.cdf(size / 3.5)
        return stats.t.cdf(size, 4 if law == "t on 4" else np.inf)

    difference = rng.standard_t(4, n_pairs) if law == "t on 4" else rng.standard_normal(n_pairs)
    difference *= 1 + 2.5 * (rng.random(n_pairs) < 0.2) * law.startswith("a fifth")
    level, truth = rng.uniform(50, 100, n_pairs), brentq(lambda size: cdf(size) - 0.975, 0, 20)
    pairs = {"first": level - difference / 2, "second": level + difference / 2}
    with warnings.catch_warnings(action="ignore", category=bmc.FitWarning):
        result = bmc.bland_altman(bmc.read_study(pairs, reference="first", new="second", summary_rows="keep"))
        coefficient = bmc.fit_repeatability(*pairs.values()).coefficient(75)
    tables = {
        "limits": result.summary(),
        "percentile limits": result.percentile_limits(),
        "regression limits": result.limits(75).droplevel(1),
        "coefficient": pd.concat({"lower_limit": -coefficient, "upper_limit": coefficient}).droplevel(1),
    }
    results = {}
    for name, table in tables.items():
        results[f"{name} hold"] = cdf(table.at["upper_limit", "estimate"]) - cdf(
            table.at["lower_limit", "estimate"]
        )
        results[f"{name} covered"] = inside(table.loc[["upper_limit"]], truth)[0]
    return results


def scores(seed: int) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    pairs, unseen = calcium(rng, 2217), calcium(rng, 2000)
    unseen = unseen[:, unseen[0] > 0]
    fits = {
        "paper": bmc.fit_repeatability(*pairs, as_published=True),
        "default": bmc.fit_repeatability(*pairs),
    }
    return {
        f"false changes, {label}": np.mean(fit.assess(*unseen)["verdict"] != "within error")
        for label, fit in fits.items()
    }


def main() -> None:
    arguments = parser(__doc__, studies=1000)
    arguments.add_argument("--only", nargs="+")
    options = arguments.parse_args()
    many = options.studies
    groups: dict[str, list[tuple[str, Callable, int]]] = {
        "paper": [
            (f"{low} to {high} reference readings", partial(paper, (low, high)), many)
            for low, high in ((10, 15), (5, 8))
        ],
        "true_value": [
            (name, partial(true_values, name, estimator), many // (10 if estimator == "EB" else 40))
            for name in ("equation 12", "3 + 3, subject effect", "log-normal", "seven decades")
            for estimator in ("EB", "Bayes")
        ],
        "bland_altman": [
            (f"{size} subjects, {count} + {count}", partial(limits, size, count), many)
            for size, count in ((15, 1), (15, 3), (60, 2))
        ],
        "tails": [
            (f"{law}, {size} pairs", partial(tails, law, size), many // 2)
            for law in ("normal", "t on 4", "a fifth 3.5 times noisier")
            for size in (60, 200)
        ],
        "repeatability": [
            ("square root, 500 pairs", partial(retest, 0.5, 500), many // 2),
            ("square root, 30 pairs", partial(retest, 0.5, 30), many // 2),
            ("15% CV, 100 pairs", partial(retest, 1.0, 100), many // 2),
            ("calcium scores, 2,217 pairs", scores, many // 10),
        ],
    }
    with executor(options) as pool:
        for group in options.only or groups:
            rows: dict[str, dict[str, str]] = {}
            for label, one_study, count in groups[group]:
                shares = 100 * pd.DataFrame(pool.map(one_study, range(count))).astype(float)
                rows.setdefault(label, {}).update(
                    {name: f"{shares[name].mean():.1f} ± {shares[name].sem():.1f}" for name in shares}
                )
            publish(group, pd.DataFrame(rows).rename_axis("% ± MC error").reset_index(), options.write)


if __name__ == "__main__":
    main()
