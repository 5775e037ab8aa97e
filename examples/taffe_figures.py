"""Figures 1 to 5 and 7 of Taffé (2018), from simulated data. blood_pressure.py draws figure 6.

Usage: python examples/taffe_figures.py [FOLDER]
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import bayes_methcomp as bmc


def predictions(slope: float, below: float, ax: Axes) -> dict[str, tuple[float, float]]:
    """Predict the reference from the new method; return each rule's coverage overall and at low readings."""
    # The paper does not give its trait for this figure, so it has the mean and SD of equation 12.
    settings = {"differential_bias": 0, "proportional_bias": slope, "reference_sd": 4, "new_sd": 8}
    study = bmc.simulate(
        50_000, reference_replicates=1, trait=lambda rng, n: rng.normal(25, 8.7, n), **settings, seed=1
    )
    (new, unseen_new), (reference, unseen_reference) = (
        method.value.reshape(2, -1) for method in (study.new, study.reference)
    )

    line = np.polyfit(new, reference, 1)
    rules = {"Least squares": (line, np.std(reference - np.polyval(line, new)))}
    # Carstensen solves the regression of differences on averages for the reference.
    regression = bmc.bland_altman(study.take(np.arange(25_000))).regression()["estimate"]
    a, b, sd = regression[["intercept", "slope", "residual_sd"]]
    rules["Carstensen"] = (np.array([1 - b / 2, -a]) / (1 + b / 2), sd / (1 + b / 2))

    ax.plot(unseen_new, unseen_reference, ".", color="#BBBBBB", markersize=1)
    ends, coverage = np.array([new.min(), new.max()]), {}
    for (name, (line, sd)), style in zip(
        rules.items(), ({"color": "#0072B2"}, {"color": "#D55E00", "linestyle": "--"}), strict=True
    ):
        inside = np.abs(unseen_reference - np.polyval(line, unseen_new)) <= 1.96 * sd
        coverage[name] = inside.mean(), inside[unseen_new < below].mean()
        lines = ax.plot(ends, np.polyval(line, ends)[:, None] + 1.96 * sd * np.array([-1, 0, 1]), **style)
        lines[0].set_label(
            f"{name}: covers {coverage[name][0]:.0%}, and {coverage[name][1]:.0%} below {below}"
        )
    ax.set(xlabel="New method", ylabel="Reference", title=f"Proportional bias {slope}")
    ax.legend(loc="upper left")
    return coverage


def main(folder: str | Path = "figures") -> list[dict[str, tuple[float, float]]]:
    study = bmc.simulate(seed=1)
    fit = bmc.fit_eb(study, as_published=True)
    corrected = study.with_values(new=fit.recalibrate(study.new.value)["estimate"])
    corrected = replace(corrected, names=study.names | {"new": "new recalibrated"})
    figures = {
        number: Figure(figsize=(13 if number in (3, 7) else 6.8, 5), layout="constrained")
        for number in (1, 2, 3, 4, 5, 7)
    }

    for number, data in ((1, study), (4, corrected)):
        bmc.plot_bland_altman(
            bmc.bland_altman(data, true_value="varying"), regression=True, ax=figures[number].subplots()
        )
    bmc.plot_bias(fit, ax=figures[2].subplots())
    ends = np.array([10, 40])
    for method, scale, ax in zip(("new", "recalibrated"), (1, 1.2), figures[3].subplots(1, 2), strict=True):
        bmc.plot_precision({"paper": fit, "default": bmc.fit_eb(study)}, methods=["reference", method], ax=ax)
        ax.plot(
            ends, np.column_stack([study.truth.reference_sd(ends), study.truth.new_sd(ends) / scale]), "k:"
        )
        ax.set_title("Dotted: the true SDs")
    bmc.plot_recalibration(fit, ax=figures[5].subplots())
    coverage = [
        predictions(*case, ax) for case, ax in zip(((1, 0), (4, 40)), figures[7].subplots(1, 2), strict=True)
    ]

    Path(folder).mkdir(exist_ok=True)
    for number, figure in figures.items():
        figure.savefig(Path(folder, f"taffe_{number}.png"), dpi=120)
    return coverage


if __name__ == "__main__":
    main(*sys.argv[1:])
