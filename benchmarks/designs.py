"""The designs of the simulation study, as departures from Taffé's equation 12."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

import bayes_methcomp as bmc

CENTILES = np.array([0.1, 0.5, 0.9])
# The central 95% of true values then spans a factor of 100.
LOG_SD = np.log(10) / 1.96


def log_normal(rng: np.random.Generator, size: int) -> np.ndarray:
    return 50 * np.exp(LOG_SD * rng.standard_normal(size))


def saturating(x: np.ndarray) -> np.ndarray:
    return 70 * (1 - np.exp(-x / 40))


@dataclass(frozen=True)
class Design:
    settings: dict[str, Any]
    centiles: np.ndarray = field(default_factory=lambda: 10 + 30 * CENTILES)
    eb: dict[str, str] = field(default_factory=dict)
    bayes: dict[str, str] = field(default_factory=dict)
    extension: bool = False
    # Whether the data follow the model with normal errors.
    clean: bool = True
    spoil: Callable[[bmc.Study, np.random.Generator], bmc.Study] = lambda study, rng: study

    def draw(self, rng: np.random.Generator) -> tuple[bmc.Study, np.ndarray]:
        """A study, and the rows of its table that were made gross errors."""
        sound = bmc.simulate(**self.settings, seed=rng)
        study = self.spoil(sound, rng)
        changed = np.flatnonzero(study.table["value"].to_numpy() != sound.table["value"].to_numpy())
        return study, changed if changed.size < 10 else changed[:0]


def replicates(reference: Any, new: Any, **settings: Any) -> dict[str, Any]:
    return {"reference_replicates": reference, "new_replicates": new, **settings}


DESIGNS = {
    "equation 12": Design({}),
    "3 to 5 + 1": Design(replicates((3, 5), 1)),
    "3 + 3": Design(replicates(3, 3)),
    "3 + 3, subject effect": Design(replicates(3, 3, subject_effect_sd=4)),
    "2 + 2": Design(replicates(2, 2)),
    "30 subjects": Design({"n_subjects": 30}),
    "constant error": Design(replicates(3, 3, reference_sd=4, new_sd=3)),
    "log-normal": Design(
        replicates(3, 3, trait=log_normal, differential_bias=1, reference_sd=(0.1, 0.1), new_sd=(0.1, 0.08)),
        50 * np.exp(LOG_SD * ndtri(CENTILES)),
    ),
    "falling error": Design(replicates(3, 3, reference_sd=(8, -0.13), new_sd=(6, -0.09))),
    "opposite slopes": Design({"new_sd": (6, -0.09)}),
    "trend in time": Design(
        replicates(
            5,
            4,
            trend=(6, 4),
            new_times=(0.4, 1.4),
            reference_sd=(1, 0.05),
            new_sd=(1, 0.05),
            subject_effect_sd=2,
        ),
        extension=True,
    ),
    "linked replicates": Design(
        replicates(3, 3, occasion_sd=3, reference_sd=(1, 0.06), new_sd=(1, 0.08), subject_effect_sd=2.5),
        extension=True,
    ),
    "curved bias": Design(
        replicates(
            4, 3, new_mean=saturating, reference_sd=(1, 0.05), new_sd=(1, 0.04), subject_effect_sd=1.2
        ),
        eb={"bias": "fractional"},
        bayes={"bias": "monotone"},
        extension=True,
    ),
}


def slipped(role: str, study: bmc.Study, rng: np.random.Generator) -> bmc.Study:
    value = study.methods[role].value.copy()
    value[0] *= rng.choice([10, 0.1])
    return study.with_values(**{role: value})


def swapped(study: bmc.Study, rng: np.random.Generator) -> bmc.Study:
    """The new method is given one subject's sample from the lowest third for one from the highest."""
    thirds = np.array_split(np.argsort(study.truth.true_values), 3)
    low, high = (study.new.subject == rng.choice(thirds[end]) for end in (0, 2))
    value = study.new.value.copy()
    value[low], value[high] = value[high], value[low]
    return study.with_values(new=value)


def redrawn(law: str, study: bmc.Study, rng: np.random.Generator) -> bmc.Study:
    """The same SDs, with errors that are not normal."""
    truth, size = study.truth, study.n_subjects
    x = truth.true_values

    def errors(count: int) -> np.ndarray:
        return rng.standard_t(4, count) / 2**0.5 if law == "t" else rng.standard_normal(count)

    scale = np.exp(rng.normal(-(0.4**2), 0.4, size)) if law == "unequal" else np.ones(size)
    effect = (rng.gamma(2, size=size) - 2) / 2**0.5 if law == "skewed" else errors(size)
    means = {"reference": x, "new": truth.new_mean(x) + scale * truth.subject_effect_sd(x) * effect}
    sds = {"reference": truth.reference_sd(x), "new": truth.new_sd(x)}
    return study.with_values(
        **{
            role: means[role][each.subject] + (scale * sds[role])[each.subject] * errors(each.value.size)
            for role, each in study.methods.items()
        }
    )


def rounded_replicate_sd(sd: float, step: float) -> float:
    """The SD between rounded replicates, by exact integration over the true value's place in its step."""
    place, multiple = np.linspace(0, 1, 400, endpoint=False)[:, None], np.arange(-20, 21)
    mass = ndtr((multiple + 0.5 - place) * step / sd) - ndtr((multiple - 0.5 - place) * step / sd)
    return step * np.sqrt(np.mean(mass @ multiple**2 - (mass @ multiple) ** 2))


def as_reported(study: bmc.Study, rng: np.random.Generator) -> bmc.Study:
    """The truth about readings of SD 1, with a subject effect of SD 2, once they are rounded to fives."""
    replicate, rounding = rounded_replicate_sd(1, 5), 25 / 12
    curves = {
        "reference_sd": np.sqrt(1 + rounding),
        "new_replicate_sd": replicate,
        "subject_effect_sd": np.sqrt(1 + 4 + rounding - replicate**2),
    }
    truth = replace(study.truth, **{name: np.polynomial.Polynomial([sd]) for name, sd in curves.items()})
    return replace(study, truth=truth)


def awkward(spoil: Callable = Design.spoil, decades: int = 0, **changes: Any) -> Design:
    """60 subjects with 3 + 3 readings. True values are uniform from 50 to 200, or log-uniform from 1."""
    settings = replicates(3, 3, n_subjects=60, trait=(50, 200), reference_sd=(2, 0.04), new_sd=(2, 0.03))
    settings, centiles = settings | {"subject_effect_sd": 4}, 50 + 150 * CENTILES
    if decades:
        settings |= {"trait": lambda rng, size: 10 ** rng.uniform(0, decades, size), "differential_bias": 0}
        centiles = 10 ** (decades * CENTILES)
    return Design(settings | changes, centiles, clean=False, spoil=spoil)


DESIGNS |= {
    "slipped decimal, new": awkward(partial(slipped, "new")),
    "slipped decimal, reference": awkward(partial(slipped, "reference")),
    "two samples swapped": awkward(swapped),
    "unequal noise": awkward(partial(redrawn, "unequal")),
    "t errors": awkward(partial(redrawn, "t")),
    "skewed effect": awkward(partial(redrawn, "skewed")),
    "square-root SD": awkward(
        decades=3, sd="power", reference_sd=(0.25, 0.5), new_sd=(0.2, 0.5), subject_effect_sd=(0.15, 0.5)
    ),
    "constant plus proportional": awkward(
        decades=3,
        sd="constant+proportional",
        reference_sd=(0.5, 0.05**2),
        new_sd=(0.7, 0.04**2),
        subject_effect_sd=(0.3, 0.03**2),
    ),
    "seven decades": awkward(decades=7, reference_sd=(0, 0.1), new_sd=(0, 0.1), subject_effect_sd=(0, 0.07)),
    "tied replicates": awkward(as_reported, reference_sd=1, new_sd=1, subject_effect_sd=2, resolution=(5, 5)),
}


def plain(study: bmc.Study) -> bmc.Study:
    """The same readings without their times or occasions."""
    return replace(study, table=study.table.drop(columns="time", errors="ignore"), linked=False)
