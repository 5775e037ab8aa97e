"""A fit as an ArviZ DataTree, which is also the layout of its file."""

import json
from dataclasses import asdict
from typing import Any

import numpy as np
import xarray as xr

from bayes_methcomp.fit.estimates import Estimates
from bayes_methcomp.model.priors import FAMILIES

FORMAT_VERSION = 1


def to_tree(fit: Estimates) -> xr.DataTree:
    """Lay a fit out in ArviZ's groups, with all that is not an array as JSON in the root's attributes."""
    study, sampling = fit.study, fit.sampling
    chains = sampling.chains if sampling else 1
    draw = np.arange(len(fit.draws["trait_scale"]) // chains)
    coords = {"chain": np.arange(chains), "draw": draw}
    subjects = {"subject": study.subjects.astype(object)}

    def by_draw(arrays: dict[str, np.ndarray], **attrs: str) -> xr.Dataset:
        return xr.Dataset(
            {name: (("chain", "draw"), array.reshape(chains, -1)) for name, array in arrays.items()},
            coords,
            attrs,
        )

    design = {
        f"{role}_{name}": (f"{role}_reading", array)
        for role, method in study.methods.items()
        for name, array in (
            ("subject", method.subject),
            ("replicate", method.replicate),
            ("time", method.time),
        )
        if array is not None
    }
    groups = {
        "posterior": by_draw(fit.draws, draws_from="posterior" if sampling else "sampling distribution"),
        "observed_data": xr.Dataset(
            {role: (f"{role}_reading", method.value) for role, method in study.methods.items()}
        ),
        "constant_data": xr.Dataset(design),
        "true_values": xr.Dataset({"estimate": ("subject", fit.levels)}, subjects),
    }
    description: dict[str, Any] = {
        "estimator": fit.estimator,
        "settings": fit.settings,
        "versions": fit.versions,
        "model": asdict(fit.model),
        "point": fit.point,
        "wald": fit.wald and asdict(fit.wald),
        "priors": fit.priors and {"distributions": fit.priors.distributions, "pivot": fit.priors.pivot},
        "methods": {
            role: {"name": method.name, "units": method.units} for role, method in study.methods.items()
        },
        "study": {name: getattr(study, name) for name in ("linked", "paired", "time_units", "left_out")},
        "sampling": None,
    }
    if sampling:
        thinned = coords | {"draw": draw[:: sampling.stride]} | subjects

        def by_subject(array: np.ndarray) -> xr.DataArray:
            return xr.DataArray(
                array.reshape(chains, -1, study.n_subjects), thinned, ("chain", "draw", "subject")
            )

        groups["sample_stats"] = by_draw(sampling.statistics)
        if sampling.stride > 1:
            # ArviZ takes the posterior's efficiency for that of the log-likelihood, so the draws must match.
            for name in ("posterior", "sample_stats"):
                groups[f"unthinned_{name}"] = groups[name]
                groups[name] = groups[name].isel(draw=slice(None, None, sampling.stride))
        groups["log_likelihood"] = xr.Dataset({"readings": by_subject(sampling.log_likelihood)})
        groups["true_values"]["true_value"] = by_subject(sampling.true_values)
        description["sampling"] = {
            name: getattr(sampling, name) for name in ("chains", "runs", "quadrature_error", "stride")
        }
        description["diagnostics"] = sampling.diagnostics.to_dict()
    attrs = {
        "bayes_methcomp_format": FORMAT_VERSION,
        "bayes_methcomp": json.dumps(description, default=_plain),
    }
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=attrs)} | groups)


def _plain(value: Any) -> Any:
    return (
        {"family": type(value).__name__} | asdict(value)
        if type(value) in FAMILIES.values()
        else value.tolist()
    )
