"""The record of an empirical-Bayes fit."""

from bayes_methcomp.fit.fit import Fit
from bayes_methcomp.fit.record import Record
from bayes_methcomp.model.model import Model
from bayes_methcomp.study.study import Study


class TwoStage(Record):
    """Estimates, and draws from their sampling distribution."""

    kind, estimator, interval_kind, draws_from = "two-stage", "eb", "confidence", "sampling distribution"
    title, curved_bias, joint, weighted = "empirical Bayes", "fractional", False, False

    @property
    def label(self) -> str:
        return super().label + (", as published" if self.settings["as_published"] else "")

    def describe(self, model: Model) -> str:
        correction = (
            "as published"
            if self.settings["as_published"]
            else "with jackknife intervals over both stages and SDs corrected for the error of the "
            "predicted true values"
        )
        variances = "by decile" if self.settings["first_stage"] == "deciles" else "pooled"
        return (
            "We used Taffé's (2018) two-stage empirical-Bayes estimator (REML, error variance "
            f"{variances}), {correction}, modelling {model.describe_curves()}, with "
            f"{model.errors.sentence}."
        )

    def refit(self, study: Study, draws: int) -> Fit:
        from bayes_methcomp.estimators.eb.estimate import fit_eb

        return fit_eb(study, **{"errors": "normal", **self.settings, "draws": draws})
