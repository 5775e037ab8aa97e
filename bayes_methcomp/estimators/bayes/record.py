"""The records of Bayesian fits."""

from dataclasses import dataclass

from bayes_methcomp.exceptions import warn
from bayes_methcomp.fit.fit import Fit
from bayes_methcomp.fit.record import Record
from bayes_methcomp.fit.sampling import Sampling
from bayes_methcomp.model.model import Model
from bayes_methcomp.model.parts.effect import EqualEffect
from bayes_methcomp.model.priors import Priors
from bayes_methcomp.study.study import Study

# A refit gives only a mean of densities, which needs far less of its draws than an interval does.
REFIT_MAX_R_HAT = 1.1


@dataclass(frozen=True, eq=False, kw_only=True)
class Joint(Record):
    """Posterior draws from `fit_bayes`."""

    kind, estimator, interval_kind, draws_from = "joint", "bayes", "credible", "posterior"
    title, curved_bias, joint, weighted = "full Bayes", "monotone", True, True

    priors: Priors
    sampling: Sampling

    def describe(self, model: Model) -> str:
        equal = isinstance(model.methods["reference"].effect, EqualEffect)
        effect = model.methods["reference" if equal else "new"].effect
        handled = "sampled" if self.sampling.log_likelihood is None else "integrated out numerically"
        given = ", ".join(self.settings["priors"])
        return (
            f"We fitted a Bayesian joint model of {model.describe_curves()}, with {model.errors.sentence}, "
            f"{effect.sentence} and {model.trait.sentence}, which were {handled}. Priors were weak and "
            f"scaled to the data{f', except those we set for {given}' if given else ''}. We drew "
            f"{self.sampling.chains} chains of {self.settings['draws']:,} {self._sampler()}: "
            f"{self.sampling.describe()}"
        )

    def _sampler(self) -> str:
        pymc, nutpie = self.versions["pymc"], self.versions["nutpie"]
        return f"by NUTS (PyMC {pymc}, nutpie {nutpie}; seed {self.settings['seed']})"

    def refit(self, study: Study, draws: int) -> Fit:
        from bayes_methcomp.estimators.bayes.estimate import sample_joint_model

        settings = self.settings | {"draws": draws // 2, "chains": 2}
        fit = sample_joint_model(study, settings, progress=False, max_r_hat=REFIT_MAX_R_HAT)
        if fit.sampling and (fit.sampling.divergences or fit.sampling.r_hat > REFIT_MAX_R_HAT):
            warn(f"A refit for compare is doubtful: {fit.sampling.describe()}")
        return fit


class OwnSampling(Joint):
    """Posterior draws that the user made, perhaps of a model with terms of their own."""

    kind, title, repeatable = "own sampling", "full Bayes, own sampling", False

    def _sampler(self) -> str:
        return "in PyMC [name the sampler, and any change to this model]"
