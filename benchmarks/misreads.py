"""How often reading refuses a clean table, and how often it finds summary rows and pasted blocks."""

from functools import partial

import numpy as np
import pandas as pd

import bayes_methcomp as bmc
from benchmarks.common import executor, parser, publish

KINDS = ("decimals", "whole numbers", "in fives", "scores 0 to 5", "skewed, with zeros")
FAULTS = ("clean", "mean", "mean and SD", "extremes", "total", "mean and SD, no captions", "pasted twice")


def table(kind: str, rng: np.random.Generator) -> pd.DataFrame:
    """8 to 200 subjects, read one to three times by each method, in a third of tables sorted by level."""
    size, width = int(np.exp(rng.uniform(np.log(8), np.log(200)))), 2 * rng.integers(1, 4)
    level, errors = (
        rng.standard_normal((size, 1)),
        rng.uniform(0.05, 0.4) * rng.standard_normal((size, width)),
    )
    score = (np.sort(level, axis=0) if rng.random() < 1 / 3 else level) + errors
    values = {
        "decimals": np.round(6 + 1.5 * score, 2),
        "whole numbers": np.round(130 + 25 * score),
        "in fives": 5 * np.round(26 + 4 * score),
        "scores 0 to 5": np.clip(np.round(2.5 + 1.4 * score), 0, 5),
        "skewed, with zeros": np.round(np.exp(1.5 * score) * (score > -0.5), 1),
    }[kind]
    return pd.DataFrame(values, [f"P{k}" for k in range(size)]).rename_axis("id")


def refused(kind: str, fault: str, seed: int) -> bool:
    rng = np.random.default_rng([KINDS.index(kind), seed])
    frame = table(kind, rng)
    footers = {"mean": ["mean"], "mean and SD": ["mean", "std"], "extremes": ["min", "max"], "total": ["sum"]}
    if statistics := footers.get(fault.removesuffix(", no captions")):
        frame = pd.concat([frame, frame.agg(statistics).round(2)]).rename_axis("id")
    if fault == "pasted twice":
        frame = pd.concat([frame, frame])
    half = frame.shape[1] // 2
    columns: dict = {"reference": list(range(half)), "new": list(range(half, 2 * half))}
    if fault.endswith("no captions") or (fault in ("clean", "pasted twice") and seed % 3 == 0):
        frame = frame.reset_index(drop=True)
    elif fault in ("clean", "pasted twice") and seed % 3 == 1:
        long = frame.reset_index().melt("id", ignore_index=False)
        frame = long.sort_index(kind="stable") if seed % 2 or fault != "clean" else long
        frame = frame.assign(variable=np.where(frame["variable"] < half, "a", "b"))
        columns = {"subject": "id", "method": "variable", "value": "value", "reference": "a", "new": "b"}
    else:
        columns["subject"] = "id"
    try:
        bmc.read_study(frame, **columns)
    except bmc.DataError as error:
        return "_rows=" in str(error)
    return False


def main() -> None:
    options = parser(__doc__, studies=4000).parse_args()
    rows = []
    with executor(options) as pool:
        for kind in KINDS:
            row = {"Readings": kind}
            for fault in FAULTS:
                count = options.studies if fault == "clean" else options.studies // 20
                hits = sum(pool.map(partial(refused, kind, fault), range(count), chunksize=50))
                row[fault] = f"{hits} of {count:,}" if fault == "clean" else f"{100 * hits / count:.0f}%"
            rows.append(row)
    publish("misreads", pd.DataFrame(rows), options.write)


if __name__ == "__main__":
    main()
