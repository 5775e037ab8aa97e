"""Seconds for everything else that users call, at three sizes, once compiled."""

import argparse
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import bayes_methcomp as bmc
from benchmarks.common import publish
from benchmarks.designs import DESIGNS
from benchmarks.speed import process, timed

MODELS = {
    "trait lognormal, sd power": {"trait": "lognormal", "sd": "power"},
    "errors normal, sd linear": {"errors": "normal", "sd": "linear"},
    "subject_effect both": {"subject_effect": "both"},
}


def tasks(size: int, folder: Path) -> dict[str, Callable[[], Any]]:
    settings = {
        "reference_replicates": 3,
        "new_replicates": 3,
        "reference_sd": (1, 0.05),
        "subject_effect_sd": 2,
    }
    study, tolerance = bmc.simulate(size, **settings, seed=3), bmc.Tolerance(absolute=10)
    study.to_frame().to_csv(table := folder / "study.csv")
    columns = {
        "subject": "subject",
        "method": "method",
        "value": "value",
        "reference": "reference",
        "new": "new",
    }
    eb, bayes = bmc.fit_eb(study), bmc.fit_bayes(study, seed=1, progress=False)
    readings = np.random.default_rng(1).uniform(12, 40, 100_000)

    def drawn(plot: Callable, *arguments: Any) -> Callable[[], None]:
        return lambda: plot(*arguments, ax=Figure(layout="constrained").subplots()).figure.savefig(
            folder / "plot.png"
        )

    def fitted(data: bmc.Study, **options: str) -> Callable[[], bmc.Fit]:
        return lambda: bmc.fit_bayes(data, seed=1, progress=False, **options)

    extended = {name: design for name, design in DESIGNS.items() if design.extension}
    flags = [part for name, value in columns.items() for part in (f"--{name}", value)]
    return {
        "read_study, CSV": lambda: bmc.read_study(table, **columns),
        "fit_eb": lambda: bmc.fit_eb(study),
        "fit_eb, fractional bias and SDs": lambda: bmc.fit_eb(study, bias="fractional", sd="fractional"),
        "fit_bayes": fitted(study),
        **{f"fit_bayes, {name}": fitted(study, **options) for name, options in MODELS.items()},
        **{
            f"fit_bayes, {name}": fitted(bmc.simulate(size, **design.settings, seed=3), **design.bayes)
            for name, design in extended.items()
        },
        "compare": lambda: bmc.compare({"EB": eb, "Bayes": bayes}),
        "check": bayes.check,
        "limits, overall agreement and verdict": lambda: (
            bayes.limits_of_agreement(),
            bayes.overall_agreement(tolerance),
            bayes.verdict(tolerance),
        ),
        "true_value, 100,000 readings": lambda: bayes.true_value(readings),
        "bland_altman and fit_repeatability": lambda: (
            bmc.bland_altman(study).summary(),
            bmc.fit_repeatability(study).table(),
        ),
        "plan, 100 studies of one design": lambda: bmc.plan(
            settings_only(settings), n_subjects=[size], replicates=[(3, 3)]
        ),
        "save and load": lambda: (bayes.save(folder / "fit.nc"), bmc.load(folder / "fit.nc")),
        **{
            plot.__name__: drawn(plot, bayes)
            for plot in (
                bmc.plot_bias,
                bmc.plot_total_bias,
                bmc.plot_precision,
                bmc.plot_recalibration,
                bmc.plot_agreement,
                bmc.plot_true_value,
                bmc.plot_forest,
                bmc.plot_residuals,
                bmc.plot_predictive,
            )
        },
        "plot_bland_altman": drawn(bmc.plot_bland_altman, bmc.bland_altman(study)),
        "plot_repeatability": drawn(bmc.plot_repeatability, bmc.fit_repeatability(study)),
        "the report command, start to end": lambda: process(
            "-m", "bayes_methcomp", "report", str(table), *flags, "-o", str(folder / "report.html")
        ),
    }


def settings_only(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if not name.endswith("replicates")}


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--sizes", type=int, nargs="+", default=[30, 300, 6000])
    arguments.add_argument("--write", action="store_true")
    options = arguments.parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        for task in tasks(30, Path(folder)).values():
            task()
        columns = {
            f"{size:,} subjects": {
                name: f"{timed(task)[0]:.2f}" for name, task in tasks(size, Path(folder)).items()
            }
            for size in options.sizes
        }
    publish("timings", pd.DataFrame(columns).rename_axis("Seconds").reset_index(), options.write)


if __name__ == "__main__":
    main()
