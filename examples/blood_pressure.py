"""Taffé's (2018) worked example and its figure 6: an automatic machine, S, against an observer, J.

Usage: python examples/blood_pressure.py [FOLDER]

The data are E. O'Brien's, published by Bland and Altman (1999).
"""

import sys
from pathlib import Path

from matplotlib.figure import Figure

import bayes_methcomp as bmc


def main(folder: str | Path = "figures") -> bmc.Comparison:
    study = bmc.datasets.blood_pressure()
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
    main(*sys.argv[1:])
