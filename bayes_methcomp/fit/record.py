"""How a fit's draws were made. Each estimator has a kind of record, and other code asks only what it says."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from bayes_methcomp import __version__
from bayes_methcomp.fit.sampling import Sampling
from bayes_methcomp.intervals.wald import Wald
from bayes_methcomp.model.model import Model
from bayes_methcomp.model.priors import Priors
from bayes_methcomp.study.study import Study

if TYPE_CHECKING:
    from bayes_methcomp.fit.fit import Fit


@cache
def installed_versions() -> dict[str, str]:
    """The versions of this package and of the libraries behind its numbers."""
    libraries = ("numpy", "scipy", "pandas", "numba", "pymc", "nutpie", "arviz")
    return {"bayes_methcomp": __version__} | {name: version(name) for name in libraries}


@dataclass(frozen=True, eq=False, kw_only=True)
class Record:
    """An estimator's arguments, and whatever it found besides the draws.

    Without `point` estimates, tables give medians of the draws. `wald` is the exact sampling
    distribution of a straight bias.
    """

    # Its name in saved files.
    kind: ClassVar[str]
    estimator: ClassVar[str]
    title: ClassVar[str]
    interval_kind: ClassVar[Literal["confidence", "credible"]]
    draws_from: ClassVar[str]
    # The estimator's `bias=` for a curve.
    curved_bias: ClassVar[str]
    # Whether all readings were modelled together, the distribution of true values included.
    joint: ClassVar[bool]
    # Whether the bias gives each subject the weight of its precision.
    weighted: ClassVar[bool]
    # Whether `refit` can repeat it.
    repeatable: ClassVar[bool] = True

    settings: dict[str, Any]
    point: dict[str, float] | None = None
    wald: Wald | None = None
    priors: Priors | None = None
    sampling: Sampling | None = None
    versions: dict[str, str] = field(default_factory=lambda: dict(installed_versions()))

    @property
    def label(self) -> str:
        """The estimator's name, as plots show it."""
        return self.title[0].upper() + self.title[1:]

    def describe(self, model: Model) -> str:
        """The fit, for a methods paragraph."""
        raise NotImplementedError

    def refit(self, study: Study, draws: int) -> Fit:
        """Fit other data in the same way, with this many draws."""
        raise NotImplementedError
