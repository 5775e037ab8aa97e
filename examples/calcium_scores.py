"""The analysis of Sevrukov, Bland and Kondos (2005), on simulated scores: theirs are not public.

Usage: python examples/calcium_scores.py [FOLDER]
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import bayes_methcomp as bmc


def main(folder: str | Path = "figures") -> bmc.Repeatability:
    rng, size = np.random.default_rng(1), 2217
    score = np.exp(rng.normal(4.1, 1.6, size)) * (rng.random(size) < 0.52)
    # A reading's SD of 1.78 times the root of the score gives the paper's coefficient, 4.93.
    first, second = np.maximum(rng.normal(score, 1.78 * np.sqrt(score), (2, size)), 0)
    sex = rng.choice(["man", "woman"], size, p=[0.72, 0.28])

    paper = bmc.fit_repeatability(first, second, as_published=True, units="Agatston units")
    default = bmc.fit_repeatability(first, second, form="sqrt", units="Agatston units")
    baselines = [0, 10, 50, 100, 400, 1000]
    print(
        paper,
        paper.forms,
        paper.share_inside(),
        paper.zero_threshold,
        paper.group_test(sex),
        paper.table(baselines),
        sep="\n\n",
    )
    print("", default, default.table(baselines), default.assess([10, 100], [35, 120]), sep="\n\n")

    figure = Figure(figsize=(13, 5), layout="constrained")
    whole, low = figure.subplots(1, 2)
    bmc.plot_repeatability(paper, ax=whole)
    bmc.plot_repeatability(paper, np.linspace(0, 20, 100), ax=low).set(xlim=(0, 20), ylim=(-30, 30))
    Path(folder).mkdir(exist_ok=True)
    figure.savefig(Path(folder, "sevrukov.png"), dpi=120)
    return paper


if __name__ == "__main__":
    main(*sys.argv[1:])
