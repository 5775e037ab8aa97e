"""Coverage, systematic error and convergence of every estimator on every design."""

import warnings
import zlib
from concurrent.futures import Executor
from dataclasses import replace
from inspect import signature

import numpy as np
import pandas as pd

import bayes_methcomp as bmc
from bayes_methcomp.estimators.bayes.estimate import sample_joint_model
from bayes_methcomp.robust.gross_errors import GrossErrors
from benchmarks.common import ROOT, executor, parser, publish
from benchmarks.designs import DESIGNS, plain

ESTIMATORS = ["paper", "EB", "Bayes", "plain Bayes", "normal EB", "normal Bayes"]
NORMAL = {"errors": "normal", "sd": "linear"}
# A quarter of the default's draws, for the sake of time. So few often have an R-hat over 1.01 by chance.
SHORT_RUN, MAX_R_HAT = {"draws": 400, "tune": 100, "chains": 2}, 1.05
RUNS = ROOT / "benchmarks" / "runs"


def short_bayes(study: bmc.Study, seed: int, **options: str) -> bmc.Fit:
    """`fit_bayes`, with a short run."""
    defaults = {name: each.default for name, each in signature(bmc.fit_bayes).parameters.items()}
    settings = defaults | SHORT_RUN | options | {"seed": seed, "priors": {}}
    gross = GrossErrors.find(study)
    return replace(
        sample_joint_model(gross.kept(study), settings, False, MAX_R_HAT), study=study, gross=gross
    )


def fit(name: str, estimator: str, study: bmc.Study, seed: int) -> bmc.Fit:
    options = NORMAL if estimator.startswith("normal") else {}
    match estimator.removeprefix("normal "):
        case "paper":
            return bmc.fit_eb(plain(study), as_published=True, draws=1000)
        case "EB":
            return bmc.fit_eb(study, draws=1000, **DESIGNS[name].eb | options)
        case "Bayes":
            return short_bayes(study, seed, **DESIGNS[name].bayes | options)
    return short_bayes(plain(study), seed)


def one_study(name: str, estimator: str, seed: int) -> list[dict]:
    """Return a record for each quantity: its estimate, its truth, and whether its interval covers."""
    design = DESIGNS[name]
    study, spoiled = design.draw(np.random.default_rng([zlib.crc32(name.encode()), seed]))
    truth, records = study.truth, []
    key = {"design": name, "estimator": estimator, "seed": seed}
    with warnings.catch_warnings(action="ignore", category=bmc.FitWarning):
        try:
            result = fit(name, estimator, study, seed)
        except bmc.DataError:
            return [key | {"quantity": "refused", "at": ""}]

    def record(quantity: str, at: str, table: pd.DataFrame, true: np.ndarray) -> None:
        covers = bool(((table["lower"] <= true) & (true <= table["upper"])).all())
        records.append(
            key
            | {
                "quantity": quantity,
                "at": at,
                "covers": covers,
                "error": table["estimate"].iloc[0] / (np.ravel(true)[0] or np.nan) - 1,
                "width": (table["upper"] - table["lower"]).iloc[0],
            }
        )

    def slope(x: np.ndarray) -> np.ndarray:
        return (truth.new_mean(x + 1e-4) - truth.new_mean(x - 1e-4)) / 2e-4

    if np.isfinite(truth.proportional_bias):
        summary = result.summary()
        for bias in ("differential_bias", "proportional_bias"):
            record(bias.replace("_", " "), "", summary.loc[[bias]], getattr(truth, bias))
    curves = {
        "bias": (result.bias, truth.bias),
        "reference SD": (lambda **kw: result.precision("reference", **kw), truth.reference_sd),
        "new SD": (lambda **kw: result.precision("new", **kw), truth.total_sd),
    }
    if result.can_recalibrate:
        curves["recalibrated SD"] = (
            lambda **kw: result.precision("recalibrated", **kw),
            lambda x: truth.total_sd(x) / slope(x),
        )
    if result.model.has_effect:
        curves["replicate SD"] = (
            lambda **kw: result.precision("new", component="replicate", **kw),
            truth.new_sd,
        )
    for quantity, (curve, true) in curves.items():
        table = curve(at=design.centiles)
        for row, centile in enumerate(("10", "50", "90")):
            record(quantity, centile, table.iloc[[row]], true(design.centiles)[row])
        band = curve(simultaneous=True)
        record(quantity, "band", band, true(band.index.to_numpy()))
    named = np.isin(spoiled, result.gross.position).all() if spoiled.size else result.gross.position.size > 0
    records.append(key | {"quantity": "named", "at": "", "error": float(named)})
    if sampling := result.sampling:
        troubled = sampling.divergences > 0 or sampling.r_hat > MAX_R_HAT
        records.append(key | {"quantity": "troubled", "at": "", "error": float(troubled)})
        records.append(key | {"quantity": "rerun", "at": "", "error": float(sampling.runs > 1)})
    return records


def run(pool: Executor, name: str, estimator: str, seeds: range) -> pd.DataFrame:
    """Simulate one design on any executor."""
    futures = [pool.submit(one_study, name, estimator, seed) for seed in seeds]
    return pd.DataFrame([record for future in futures for record in future.result()])


def coverage_table(records: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for (name, estimator), group in records.groupby(["design", "estimator"], sort=False):
        shares = (
            group.dropna(subset="covers")
            .astype({"covers": float})
            .groupby(["quantity", "at"], sort=False)["covers"]
            .mean()
        )
        studies = group.loc[group["quantity"] != "refused", "seed"].nunique()
        row = {
            "Design": name,
            "Estimator": estimator,
            "Studies": studies,
            "MC error": f"{100 * np.sqrt(0.95 * 0.05 / studies):.1f}",
        }
        for quantity, values in shares.groupby(level=0, sort=False):
            cells = [f"{100 * share:.1f}" for share in values]
            judged = estimator in ("EB", "Bayes")
            row[quantity] = " ".join(
                f"**{cell}**" if judged and not 92 <= float(cell) <= 98 else cell for cell in cells
            )
        rows.append(row)
    return pd.DataFrame(rows)


def error_table(records: pd.DataFrame) -> pd.DataFrame:
    def squared_errors(group: pd.DataFrame) -> pd.Series:
        curves = group[group["quantity"].isin(["reference SD", "new SD"]) & (group["at"] != "band")]
        return (curves["error"] ** 2).groupby(curves["seed"]).mean()

    rows = []
    for (name, estimator), group in records.groupby(["design", "estimator"], sort=False):
        row = {"Design": name, "Estimator": estimator}
        for quantity, errors in group[(group["at"] == "50") & (group["quantity"] != "bias")].groupby(
            "quantity", sort=False
        )["error"]:
            row[quantity] = f"{100 * errors.mean():+.1f} ± {100 * errors.sem():.1f}"
        paper = squared_errors(records[(records["design"] == name) & (records["estimator"] == "paper")])
        own = squared_errors(group)
        ratio = np.sqrt(own.mean() / paper.mean())
        if estimator != "paper" and len(paper):
            row["RMSE / paper's"] = (
                f"{ratio:.2f} ± "
                f"{ratio * np.hypot(own.sem() / own.mean(), paper.sem() / paper.mean()) / 2:.2f}"
            )
        for quantity in ("named", "troubled", "rerun"):
            if (flags := group.loc[group["quantity"] == quantity, "error"]).size:
                row[f"{quantity} %"] = f"{100 * flags.mean():.1f}"
        rows.append(row)
    return pd.DataFrame(rows)


def width_table(records: pd.DataFrame) -> pd.DataFrame:
    """How much wider the default's intervals are than those of normal errors and straight SD lines."""
    pointwise = records[records["at"] != "band"].dropna(subset="width")
    widths = pointwise.set_index(["design", "quantity", "at", "seed", "estimator"])["width"].unstack(
        sort=False
    )
    growth = pd.DataFrame({name: np.log(widths[name] / widths[f"normal {name}"]) for name in ("EB", "Bayes")})
    groups = {"biases": ["differential bias", "proportional bias", "bias"]}
    groups |= {name: [name] for name in ("reference SD", "new SD", "replicate SD")}
    rows = []
    for name, of_design in growth.dropna(how="all").groupby("design", sort=False):
        for estimator, column in of_design.items():
            row, means = {"Design": name, "Estimator": estimator}, column.groupby(["quantity", "at"]).mean()
            for label, quantities in groups.items():
                own = 100 * np.expm1(means[means.index.isin(quantities, level=0)])
                row[label] = " ".join(f"{each:+.0f}" for each in ([own.max()] if label == "biases" else own))
            rows.append(row)
    return pd.DataFrame(rows)


def main() -> None:
    arguments = parser(__doc__, studies=400)
    arguments.add_argument("--first-seed", type=int, default=200_000)
    arguments.add_argument("--designs", nargs="+", default=list(DESIGNS), choices=list(DESIGNS))
    arguments.add_argument("--estimators", nargs="+", default=ESTIMATORS, choices=ESTIMATORS)
    arguments.add_argument(
        "--resume", action="store_true", help="keep the results already in benchmarks/runs"
    )
    options = arguments.parse_args()
    RUNS.mkdir(exist_ok=True)
    parts = []
    with executor(options) as pool:
        for name in options.designs:
            for estimator in options.estimators:
                design = DESIGNS[name]
                if not {"plain Bayes": design.extension, "EB": True, "Bayes": True}.get(
                    estimator, design.clean
                ):
                    continue
                # Gross faults and paired widths need few studies, and Bayesian fits take long.
                few = estimator == "plain Bayes" or estimator.startswith("normal")
                count = options.studies // (10 if few else 1)
                count //= 2 if "Bayes" in estimator and (design.extension or design.clean and not few) else 1
                path = RUNS / f"{name} {estimator} {options.first_seed} {count}.parquet"
                if not (options.resume and path.exists()):
                    run(
                        pool, name, estimator, range(options.first_seed, options.first_seed + count)
                    ).to_parquet(path)
                parts.append(pd.read_parquet(path))
    records = pd.concat(parts)
    is_normal = records["estimator"].str.startswith("normal")
    if {"normal EB", "normal Bayes", "EB", "Bayes"} <= set(records["estimator"]):
        publish("widths", width_table(records), options.write)
    records = records[~is_normal]
    publish("coverage", coverage_table(records), options.write)
    publish("errors", error_table(records), options.write)


if __name__ == "__main__":
    main()
