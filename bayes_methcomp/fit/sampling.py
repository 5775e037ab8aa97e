"""What a NUTS run leaves besides its draws, and whether it can be trusted."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayes_methcomp.arrays import Floats

# As ArviZ advises.
MAX_R_HAT = 1.01
MIN_ESS = 400
# Set by judgement: an error of this size in the log density moves no estimate by a tenth of its SD.
MAX_QUADRATURE_ERROR = 0.05


def convergence(draws: Mapping[str, Floats], chains: int) -> pd.DataFrame:
    """Rank-normalised R-hat and effective sample sizes of each parameter, by ArviZ."""
    from arviz_stats.base import array_stats

    stacked = np.array(list(draws.values())).reshape(len(draws), chains, -1)
    columns = {
        "r_hat": array_stats.rhat(stacked),
        "ess_bulk": array_stats.ess(stacked, method="bulk"),
        "ess_tail": array_stats.ess(stacked, method="tail", prob=(0.05, 0.95)),
    }
    return pd.DataFrame(columns, index=list(draws))


@dataclass(frozen=True, eq=False)
class Sampling:
    """The record of a Bayesian fit's sampling.

    Attributes
    ----------
    chains, runs : int
        Number of chains, and of runs it took.
    quadrature_error : float
        Root mean square change in the log-likelihood on a grid twice as fine and half as wide again.
    statistics : dict
        The sampler's statistics for each draw.
    diagnostics : pandas.DataFrame
        ``r_hat``, ``ess_bulk`` and ``ess_tail`` of each free parameter.
    stride : int
        The arrays below keep every `stride`-th draw of each chain.
    log_likelihood : numpy.ndarray or None
        Draws by subjects, if their latent variables were integrated out.
    latents : dict
        Draws by subjects of ``true_value`` and, if they were sampled, of the other latent variables.
    """

    chains: int
    runs: int
    quadrature_error: float
    statistics: dict[str, np.ndarray]
    diagnostics: pd.DataFrame
    stride: int
    log_likelihood: Floats | None
    latents: dict[str, Floats]

    @property
    def true_values(self) -> Floats:
        """Draws by subjects."""
        return self.latents["true_value"]

    @property
    def r_hat(self) -> float:
        """The largest."""
        return self.diagnostics["r_hat"].max()

    @property
    def divergences(self) -> int:
        """Number of divergent transitions."""
        return int(self.statistics["diverging"].sum())

    def describe(self) -> str:
        """Return the diagnostics as a sentence."""
        return (
            f"{self.divergences} divergences, largest R-hat {self.r_hat:.3f}, "
            f"smallest bulk ESS {self.diagnostics['ess_bulk'].min():,.0f}."
        )

    def problems(self) -> list[str]:
        """Return a sentence, with its remedy, for each reason to doubt the draws."""
        r_hat, ess = self.diagnostics["r_hat"], self.diagnostics[["ess_bulk", "ess_tail"]].min(axis=1)
        problems = []
        if self.divergences:
            problems.append(
                f"{self.divergences} transitions diverged: raise target_accept, or simplify the model."
            )
        if not (r_hat <= MAX_R_HAT).all():
            problems.append(
                f"The chains disagree on {r_hat.idxmax()} (R-hat {r_hat.max():.3f}): raise draws and tune."
            )
        if not (ess >= MIN_ESS).all():
            problems.append(f"{ess.idxmin()} has only {ess.min():.0f} effective draws: raise draws.")
        if not self.quadrature_error <= MAX_QUADRATURE_ERROR:
            problems.append(
                "Integration over the true values is inexact (log-likelihood error "
                f"{self.quadrature_error:.2g}): "
                "look for gross outliers, or try another sd= or trait=."
            )
        return problems
