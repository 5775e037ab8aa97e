"""Taffé's (2018) worked example and its figure 6: an automatic machine, S, against an observer, J.

Usage: python examples/blood_pressure.py DATA [FOLDER]

DATA is Bland and Altman's (1999) study of systolic blood pressure (data of E. O'Brien), with the
columns meth, item, repl and y, as the data set `sbp` of R's MethComp has them.
"""

import sys
from pathlib import Path

from matplotlib.figure import Figure

import bayes_methcomp as bmc


def main(data: str | Path, folder: str | Path = "figures") -> bmc.Comparison:
    study = bmc.read_study(
        data, subject="item", method="meth", value="y", replicate="repl", reference="J", new="S", units="mmHg"
    )
    paper = bmc.fit_eb(study, as_published=True)
    fits = {"Paper": paper, "EB": bmc.fit_eb(study), "Bayes": bmc.fit_bayes(study, seed=1)}
    comparison = bmc.compare(fits)
    print(study, comparison, fits["Bayes"].check(), sep="\n\n")

    figure = Figure(figsize=(13, 10), layout="constrained")
    axes = figure.subplots(2, 2).ravel()
    bmc.plot_bland_altman(bmc.bland_altman(study, true_value="varying"), regression=True, ax=axes[0])
    for plot, ax in zip((bmc.plot_bias, bmc.plot_precision, bmc.plot_recalibration), axes[1:], strict=True):
        plot(paper, ax=ax)
    Path(folder).mkdir(exist_ok=True)
    figure.savefig(Path(folder, "taffe_6.png"), dpi=120)
    return comparison


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(*sys.argv[1:])
