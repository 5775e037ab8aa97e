"""The schema of all in a saved fit that is not an array. The manual's page on files describes it."""

from dataclasses import asdict
from typing import Any

import numpy as np

from bayes_methcomp.estimators.bayes.record import Joint, OwnSampling
from bayes_methcomp.estimators.eb.record import TwoStage
from bayes_methcomp.fit.fit import Fit
from bayes_methcomp.fit.record import Record
from bayes_methcomp.fit.sampling import Sampling
from bayes_methcomp.intervals.wald import Wald
from bayes_methcomp.model.model import MethodModel, Model
from bayes_methcomp.model.parts.base import Part, Span
from bayes_methcomp.model.parts.bias import Bias
from bayes_methcomp.model.parts.effect import Effect
from bayes_methcomp.model.parts.error_law import ErrorLaw
from bayes_methcomp.model.parts.movement import Movement
from bayes_methcomp.model.parts.sd import SdForm
from bayes_methcomp.model.parts.trait import Trait
from bayes_methcomp.model.priors import Priors

FORMAT_VERSION = 2
_KINDS: list[type[Record]] = [TwoStage, Joint, OwnSampling]
RECORDS = {record.kind: record for record in _KINDS}
SHARED_PARTS = {"trait": Trait, "movement": Movement, "errors": ErrorLaw}
STUDY_FIELDS = ("names", "units", "linked", "paired", "time_units", "left_out", "gross_errors")
SAMPLING_FIELDS = ("chains", "runs", "quadrature_error", "stride")


class LaterRelease(Exception):
    """The file has something that this release does not know, and so must not ignore."""


def describe(fit: Fit) -> dict[str, Any]:
    """The description of a fit."""
    model, record, sampling = fit.model, fit.record, fit.sampling

    def part(each: Part) -> dict[str, Any]:
        return {"kind": each.name} | {name: value for name, value in asdict(each).items() if name != "span"}

    methods = {
        role: {
            "bias": part(method.bias),
            "sd": method.component,
            "effect": part(method.effect),
            "tie_variance": method.tie_variance,
        }
        for role, method in model.methods.items()
    }
    return {
        "study": {name: getattr(fit.study, name) for name in STUDY_FIELDS},
        "model": {
            "span": [model.span.low, model.span.centre, model.span.high],
            **{name: part(getattr(model, name)) for name in SHARED_PARTS},
            "methods": methods,
            "sds": [part(sd) for sd in model.sds.values()],
            "difference_step": model.difference_step,
        },
        "gross_errors_left_out": fit.gross.left_out,
        "record": {
            "kind": record.kind,
            "settings": record.settings,
            "versions": record.versions,
            "point": record.point,
            "wald": record.wald and asdict(record.wald),
            "priors": record.priors and vars(record.priors),
            "sampling": sampling and {name: getattr(sampling, name) for name in SAMPLING_FIELDS},
            "diagnostics": sampling and sampling.diagnostics.to_dict(),
        },
    }


def require_known(what: str, names: Any, known: Any) -> None:
    """Raise LaterRelease for a name that is not among those known."""
    if unknown := set(names) - set(known):
        raise LaterRelease(f"the {what} {min(unknown)!r}")


def model_from(saved: dict[str, Any]) -> Model:
    """The model that was described."""
    require_known("part", saved, ["span", "methods", "sds", "difference_step", *SHARED_PARTS])
    span = Span(*saved["span"])

    def part(family: type[Part], fields: dict[str, Any]) -> Any:
        require_known("part", [fields["kind"]], family.kinds)
        kind = family.kinds[fields["kind"]]
        constants = {name: value for name, value in fields.items() if name != "kind"}
        require_known("constant", constants, kind.__dataclass_fields__)
        return kind(
            span,
            **{name: tuple(each) if isinstance(each, list) else each for name, each in constants.items()},
        )

    methods = {}
    for role, method in saved["methods"].items():
        require_known("part", method, ["bias", "sd", "effect", "tie_variance"])
        methods[role] = MethodModel(
            part(Bias, method["bias"]),
            method["sd"],
            part(Effect, method["effect"]),
            method.get("tie_variance", 0.0),
        )
    return Model(
        span=span,
        **{name: part(family, saved[name]) for name, family in SHARED_PARTS.items()},
        methods=methods,
        sds={sd["component"]: part(SdForm, sd) for sd in saved["sds"]},
        difference_step=saved.get("difference_step", 0.0),
    )


def record_from(saved: dict[str, Any], sampling: Sampling | None) -> Record:
    """The record that was described."""
    require_known("estimator", [saved["kind"]], RECORDS)
    wald = saved["wald"]
    return RECORDS[saved["kind"]](
        settings=saved["settings"],
        versions=saved["versions"],
        point=saved["point"],
        wald=wald and Wald(np.array(wald["estimate"]), np.array(wald["covariance"]), wald["df"]),
        priors=saved["priors"] and Priors(**saved["priors"]),
        sampling=sampling,
    )
