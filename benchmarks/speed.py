"""Our estimators beside the textbook scripts and statsmodels, in one run. Use a quiet machine."""

import argparse
import importlib
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from typing import Any

import arviz as az
import numpy as np
import nutpie
import pandas as pd
import statsmodels.api as sm

import bayes_methcomp as bmc
from benchmarks.common import DATA, ROOT, publish
from benchmarks.designs import DESIGNS

OUR_SCRIPT = "import bayes_methcomp as bmc; print(bmc.fit_bayes(bmc.simulate(seed=1), seed=1))"
TEXTBOOK_SCRIPT = """
import arviz as az, nutpie, bayes_methcomp as bmc
from models.plain import build
compiled = nutpie.compile_pymc_model(build(bmc.simulate(seed=1)))
trace = nutpie.sample(compiled, chains=4, seed=1, progress_bar=False)
print(az.summary(trace, var_names=["differential_bias", "proportional_bias"], ci_prob=0.95))
"""
NHANES_SCRIPT = f"""
import arviz as az, bayes_methcomp as bmc
study = bmc.read_study({str(DATA / "nhanes_bp.csv")!r}, subject="SEQN",
    reference=[f"BPXSY{{k}}" for k in (1, 2, 3, 4)], new=[f"BPXOSY{{k}}" for k in (1, 2, 3)])
fit = bmc.fit_bayes(study, seed=1, progress=False)
fit.bias(simultaneous=True), fit.precision("recalibrated", simultaneous=True), az.loo(fit.idata)
"""
LARGE_EB_SCRIPT = """
import bayes_methcomp as bmc
fit = bmc.fit_eb(bmc.simulate({size}, seed=1))
fit.bias(simultaneous=True), fit.precision("recalibrated", simultaneous=True)
"""
type Row = list[str]


def timed(function: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - start)
    return float(np.median(seconds)), result


def process(*arguments: str, **environment: str) -> tuple[float, float]:
    """Wall seconds and peak gigabytes of a Python process."""
    report = "; print([line for line in open('/proc/self/status') if 'VmHWM' in line][0].split()[1])"
    measured = arguments[0] == "-c" and sys.platform == "linux"
    command = (
        [sys.executable, "-c", arguments[1].strip() + report] if measured else [sys.executable, *arguments]
    )
    seconds, done = timed(
        lambda: subprocess.run(
            command, cwd=ROOT, env=os.environ | environment, check=True, capture_output=True
        )
    )
    return seconds, int(done.stdout.split()[-1]) / 1e6 if measured else np.nan


def watched(names: Any) -> list[str]:
    return [
        name for name in names if name.endswith(("_bias", "_sd", "_sd_ratio")) or name.startswith("curve_")
    ]


def our_rate(study: bmc.Study, repeats: int, **options: str) -> float:
    seconds, fit = timed(lambda: bmc.fit_bayes(study, seed=1, progress=False, **options), repeats)
    ess = fit.sampling.diagnostics["ess_bulk"]
    return ess[watched(ess.index)].min() / seconds


def textbook(script: str, study: bmc.Study, repeats: int = 1) -> tuple[float, float]:
    """Effective draws per second of sampling alone, and the seconds to compile and sample."""
    model = importlib.import_module(f"models.{script}").build(study)
    names = watched(variable.name for variable in model.free_RVs)
    compiling, compiled = timed(lambda: nutpie.compile_pymc_model(model))
    sampling, trace = timed(lambda: nutpie.sample(compiled, chains=4, seed=1, progress_bar=False), repeats)
    return float(
        az.ess(trace, var_names=names).to_dataset().to_array().min()
    ) / sampling, compiling + sampling


def sampling() -> list[Row]:
    bmc.fit_bayes(bmc.simulate(50, seed=0), seed=0)
    rows = []
    for size, repeats in ((100, 3), (2000, 1)):
        study = bmc.simulate(size, seed=7)
        ours, theirs = our_rate(study, repeats), textbook("plain", study, repeats)[0]
        rows.append(
            [
                f"Effective draws a second, {size:,} subjects",
                f"{ours:,.0f}",
                f"{theirs:,.0f}",
                f"{ours / theirs:.1f}x",
            ]
        )
    study = bmc.simulate(140, seed=8)
    ours, theirs = timed(lambda: bmc.fit_bayes(study, seed=1))[0], textbook("plain", study)[1]
    return [*rows, ["A later fit, 140 subjects", f"{ours:.2f} s", f"{theirs:.1f} s", f"{theirs / ours:.1f}x"]]


def extensions() -> list[Row]:
    rows = []
    for name, script in (
        ("trend in time", "time_trend"),
        ("linked replicates", "linked"),
        ("curved bias", "monotone"),
    ):
        design = DESIGNS[name]
        study = bmc.simulate(**design.settings, seed=7)
        bmc.fit_bayes(study, seed=0, **design.bayes)
        ours, theirs = our_rate(study, 1, **design.bayes), textbook(script, study)[0]
        rows.append(
            [f"Effective draws a second, {name}", f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.1f}x"]
        )
    return rows


def scripts() -> list[Row]:
    seconds = {}
    for name, script in (("ours", OUR_SCRIPT), ("theirs", TEXTBOOK_SCRIPT)):
        with tempfile.TemporaryDirectory() as cache:
            empty = {"NUMBA_CACHE_DIR": cache, "PYTENSOR_FLAGS": f"base_compiledir={cache}"}
            seconds[name] = [process("-c", script, **empty)[0] for _ in range(3)]
    pairs = {
        "cold": [times[0] for times in seconds.values()],
        "warm": [min(times[1:]) for times in seconds.values()],
    }
    return [
        [f"Whole script, caches {state}", f"{ours:.1f} s", f"{theirs:.1f} s", f"{theirs / ours:.1f}x"]
        for state, (ours, theirs) in pairs.items()
    ]


def empirical_bayes() -> list[Row]:
    def ours(study: bmc.Study) -> None:
        fit = bmc.fit_eb(study)
        fit.bias(simultaneous=True)
        for method in ("reference", "recalibrated"):
            fit.precision(method, simultaneous=True)

    def theirs(study: bmc.Study) -> None:
        reference = study.reference
        mixed = sm.MixedLM(reference.value, np.ones(reference.value.size), reference.subject).fit()
        blups = mixed.fe_params[0] + np.array([effect.iloc[0] for effect in mixed.random_effects.values()])
        for method in study.methods.values():
            terms = sm.add_constant(blups[method.subject])
            sm.OLS(np.abs(sm.OLS(method.value, terms).fit().resid), terms).fit()

    rows = []
    for size in (100, 600):
        study = bmc.simulate(size, seed=7)
        own, other = (1000 * timed(lambda run=run, study=study: run(study), 7)[0] for run in (ours, theirs))
        rows.append(
            [
                f"`fit_eb` with three bands, {size} subjects",
                f"{own:.0f} ms",
                f"{other:.0f} ms",
                f"{other / own:.1f}x",
            ]
        )
    for size in (10_000, 100_000):
        study = bmc.simulate(size, seed=7)
        gigabytes = process("-c", LARGE_EB_SCRIPT.format(size=size))[1]
        rows.append(
            [
                f"The same, {size:,} subjects",
                f"{timed(lambda study=study: ours(study))[0]:.2f} s, {gigabytes:.2f} GB",
                "",
                "",
            ]
        )
    return rows


def large() -> list[Row]:
    rows = []
    if DATA.exists():
        bmc.fit_bayes(bmc.simulate(new_replicates=2, seed=0), seed=0)
        rows.append(
            [
                "NHANES script: read, fit, curves and LOO",
                "{:.1f} s, {:.2f} GB".format(*process("-c", NHANES_SCRIPT)),
                "",
                "",
            ]
        )
    for size in (2_000, 20_000):
        study = bmc.simulate(size, reference_replicates=3, new_replicates=3, subject_effect_sd=4, seed=7)
        seconds = timed(lambda study=study: bmc.fit_bayes(study, seed=1, progress=False))[0]
        rows.append([f"`fit_bayes`, 3 + 3, {size:,} subjects", f"{seconds:.1f} s", "", ""])
    return rows


def start_up() -> list[Row]:
    commands = [("-c", "import bayes_methcomp"), ("-c", "import pandas"), ("-m", "bayes_methcomp", "--help")]
    ours, theirs, usage = (min(process(*command)[0] for _ in range(3)) for command in commands)
    return [
        [
            "`import bayes_methcomp`, beside pandas",
            f"{ours:.2f} s",
            f"{theirs:.2f} s",
            f"{theirs / ours:.1f}x",
        ],
        ["`bayes-methcomp --help`", f"{usage:.2f} s", "", ""],
    ]


def main() -> None:
    parts = {
        part.__name__: part for part in (sampling, scripts, extensions, empirical_bayes, large, start_up)
    }
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    arguments.add_argument("--write", action="store_true")
    options = arguments.parse_args()
    warnings.simplefilter("ignore")
    rows = [row for name in options.only for row in parts[name]()]
    publish("speed", pd.DataFrame(rows, columns=["Measure", "Ours", "Alternative", "Lead"]), options.write)


if __name__ == "__main__":
    main()
