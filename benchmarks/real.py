"""Four real studies: the shares within a tolerance and the SDs, as observed and by each fit."""

import numpy as np
import pandas as pd

import bayes_methcomp as bmc
from bayes_methcomp.display import number, with_interval
from bayes_methcomp.fit.curves import Curves
from bayes_methcomp.fit.residuals import Residuals
from bayes_methcomp.intervals.bands import interval_table
from benchmarks.common import DATA, parser, publish

LONG = {"subject": "item", "method": "meth", "value": "y"}
STUDIES = {
    "sbp_long.csv": {**LONG, "reference": "J", "new": "S"},
    "dclhb.csv": {"reference": ["SIGMA1", "SIGMA2"], "new": ["HEMOCUE1", "HEMOCUE2"]},
    "nhanes_bp.csv": {
        "subject": "SEQN",
        "reference": [f"BPXSY{k}" for k in (1, 2, 3, 4)],
        "new": [f"BPXOSY{k}" for k in (1, 2, 3)],
    },
    "oximetry.csv": {**LONG, "reference": "CO", "new": "pulse", "occasion": "repl"},
}
PARTS = ["all", "low", "middle", "high"]


def paired(study: bmc.Study) -> pd.DataFrame:
    """Each simultaneous pair of readings or, without occasions, every pair that a subject has."""
    reference, new = (each for _, each in study.table.groupby("method"))
    return reference.merge(new, on=["subject", "replicate"] if study.linked else "subject")


def shares(fit: bmc.Fit) -> pd.DataFrame:
    """By tolerance and part of the range: the observed percentage, the fit's miss, and the miss allowed."""
    study = fit.study
    pairs = paired(study)
    sizes = (pairs["value_y"] - pairs["value_x"]).abs().round(9)
    # These levels are uncorrelated with the differences, so choosing subjects by them selects no errors.
    levels, both = Residuals(fit).levels, np.flatnonzero(study.seen_by_both)
    groups = dict(zip(PARTS, [both, *np.array_split(both[np.argsort(levels[both])], 3)], strict=True))
    rows = {}
    for size in np.quantile(sizes, [0.5, 0.8, 0.95], method="inverted_cdf"):
        tolerance, by_subject = bmc.Tolerance(absolute=size), (sizes <= size).groupby(pairs["subject"]).mean()
        for part, subjects in groups.items():
            at, own = np.quantile(levels[subjects], np.linspace(0.02, 0.98, 25)), by_subject[subjects]
            table = (
                fit.overall_agreement(tolerance)
                if part == "all"
                else fit.probability_of_agreement(tolerance, at)
            )
            rows[size, part] = [own.mean(), table["estimate"].mean() - own.mean(), max(0.04, 2 * own.sem())]
    return 100 * pd.DataFrame(rows, ["observed", "miss", "allowed"]).T


def sds(fit: bmc.Fit) -> dict[str, tuple[float, pd.Series]]:
    """Root mean squares over the subjects: as observed, and the fit's with its limits."""
    study, curves = (
        fit.study,
        Curves.of(fit, np.quantile(Residuals(fit).levels, np.linspace(0.005, 0.995, 100))),
    )
    pairs = paired(study)
    difference = pairs["value_y"] - pairs["value_x"]
    modelled = curves.difference_sd("new") ** 2 + curves.bias().var(axis=1, keepdims=True)
    variances = {"a difference": (difference.var(), modelled)}
    if not study.linked:
        for role, method in study.methods.items():
            variances[f"{role} replicates"] = method.within_variance, curves.sd(role, "replicate") ** 2
    return {
        name: (observed**0.5, interval_table(drawn.mean(axis=1, keepdims=True) ** 0.5, [0], 0.95).iloc[0])
        for name, (observed, drawn) in variances.items()
    }


def main() -> None:
    options = parser(__doc__, studies=1).parse_args()
    rows, sd_rows = [], {}
    for name, columns in STUDIES.items():
        study = bmc.read_study(DATA / name, **columns)
        fits = {"EB": bmc.fit_eb(study), "Bayes": bmc.fit_bayes(study, seed=1, progress=False)}
        for label, fit in fits.items():
            for source, (observed, fitted) in sds(fit).items():
                row = {"Study": f"`{name}`", "SD of": source, "Observed": number(observed, 3)}
                sd_rows.setdefault((name, source), row)[label] = with_interval(fitted)
        tables = {label: shares(fit) for label, fit in fits.items()}
        for size in tables["EB"].index.unique(0):
            row = {"Study": f"`{name}`", "Within": f"±{size:g}"}
            row["Observed"] = f"{tables['EB'].at[(size, 'all'), 'observed']:.0f}"
            for label, table in tables.items():
                row[label] = " ".join(
                    f"**{each.miss:+.1f}**" if abs(each.miss) > each.allowed else f"{each.miss:+.1f}"
                    for each in table.loc[size].itertuples()
                )
            rows.append(row)
    publish("real", pd.DataFrame(rows), options.write)
    publish("real_sds", pd.DataFrame(list(sd_rows.values())), options.write)


if __name__ == "__main__":
    main()
