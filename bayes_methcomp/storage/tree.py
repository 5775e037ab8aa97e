"""A fit's arrays in ArviZ's groups, which is the layout of its file, and back."""

import json
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_methcomp.fit.fit import Fit
from bayes_methcomp.fit.sampling import Sampling
from bayes_methcomp.model.priors import as_json, from_json
from bayes_methcomp.robust.gross_errors import GrossErrors
from bayes_methcomp.storage import format_1
from bayes_methcomp.storage.description import (
    FORMAT_VERSION,
    STUDY_FIELDS,
    describe,
    model_from,
    record_from,
    require_known,
)
from bayes_methcomp.storage.groups import DerivedGroups
from bayes_methcomp.study.study import Study

# The columns of a study's table, besides the method and the value; and the value expected of a gross error.
COLUMNS = ("subject", "replicate", "time", "row", "expected")


def to_tree(fit: Fit, *, derived: bool) -> xr.DataTree:
    """Lay a fit out, with its description as JSON in the root's attributes."""
    study, sampling = fit.study, fit.sampling
    chains, stride = (sampling.chains, sampling.stride) if sampling else (1, 1)
    draw = np.arange(fit.n_draws // chains)

    def by_draw(arrays: dict[str, np.ndarray], draw: np.ndarray) -> xr.Dataset:
        variables = {
            name: (
                ("chain", "draw", "subject", "occasion")[: array.ndim + 1],
                array.reshape(chains, -1, *array.shape[1:]),
            )
            for name, array in arrays.items()
        }
        return xr.Dataset(variables, {"chain": np.arange(chains), "draw": draw})

    subjects = {"subject": study.subjects.astype(object)}
    observed: dict[str, Any] = {}
    constant: dict[str, Any] = {}
    table = study.table
    if fit.gross.position.size:
        expected = np.full(len(table), np.nan)
        expected[fit.gross.position] = fit.gross.expected
        table = table.assign(expected=expected)
    for role, rows in study.rows.items():
        for name, column in table.iloc[rows].drop(columns="method").items():
            group, key = (observed, role) if name == "value" else (constant, f"{role}_{name}")
            group[key] = (f"{role}_reading", column.to_numpy())
    groups = {
        "posterior": by_draw(fit.draws, draw).assign_attrs(draws_from=fit.record.draws_from),
        "observed_data": xr.Dataset(observed),
        "constant_data": xr.Dataset(constant),
        "true_values": xr.Dataset({"estimate": ("subject", fit.levels)}, subjects),
    }
    if sampling:
        groups["sample_stats"] = by_draw(sampling.statistics, draw)
        groups["true_values"].update(by_draw(sampling.latents, draw[::stride]))
        if sampling.log_likelihood is not None:
            groups["log_likelihood"] = by_draw(
                {"readings": sampling.log_likelihood}, draw[::stride]
            ).assign_coords(subjects)
    if stride > 1:
        # ArviZ takes the posterior's efficiency for that of the log-likelihood, so the draws must match.
        for name in ("posterior", "sample_stats"):
            groups[f"unthinned_{name}"] = groups[name]
            groups[name] = groups[name].isel(draw=slice(None, None, stride))
    if derived:
        DerivedGroups(fit, groups["posterior"]).add_to(groups)
    attrs = {
        "bayes_methcomp_format": FORMAT_VERSION,
        "bayes_methcomp": json.dumps(describe(fit), default=as_json),
    }
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=attrs)} | groups)


def from_tree(tree: Any) -> Fit:
    """The fit that was laid out, in this format or an earlier one."""
    saved, constant = json.loads(tree.attrs["bayes_methcomp"], object_hook=from_json), tree["constant_data"]
    if tree.attrs["bayes_methcomp_format"] == 1:
        saved = format_1.migrated(saved, constant["new_subject"].to_index().has_duplicates)
    roles, record = saved["study"]["names"], saved["record"]
    require_known("property", saved["study"], STUDY_FIELDS)
    require_known("column", constant.data_vars, [f"{role}_{name}" for role in roles for name in COLUMNS])

    def flat(group: str) -> dict[str, np.ndarray]:
        arrays = tree.get(f"unthinned_{group}", tree[group]).data_vars
        return {name: array.values.reshape(-1, *array.shape[2:]) for name, array in arrays.items()}

    def rows(index: int, role: str) -> pd.DataFrame:
        columns = {
            name: constant[f"{role}_{name}"].values for name in COLUMNS if f"{role}_{name}" in constant
        }
        return pd.DataFrame(columns).assign(method=index, value=tree["observed_data"][role].values)

    latents = flat("true_values")
    levels = latents.pop("estimate")
    sampling = record["sampling"] and Sampling(
        **record["sampling"],
        statistics=flat("sample_stats"),
        diagnostics=pd.DataFrame(record["diagnostics"]),
        log_likelihood=flat("log_likelihood")["readings"] if "log_likelihood" in tree else None,
        latents=latents,
    )
    table = pd.concat([rows(index, role) for index, role in enumerate(roles)])
    expected = table.pop("expected").to_numpy() if "expected" in table else np.array([])
    gross = GrossErrors.of(expected, saved.get("gross_errors_left_out", True))
    study = Study(table, subjects=tree["true_values"]["subject"].values, **saved["study"])
    return Fit(
        study, model_from(saved["model"]), flat("posterior"), levels, record_from(record, sampling), gross
    )
