"""`load`: from a saved file back to a Fit."""

import io
import json
import struct
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_methcomp.arguments import checked
from bayes_methcomp.atomic import PathLike
from bayes_methcomp.exceptions import DataError
from bayes_methcomp.fit.fit import Fit
from bayes_methcomp.fit.integrity import is_sealed, require_no_zeroed_stretch
from bayes_methcomp.fit.sampling import Sampling
from bayes_methcomp.fit.tree import FORMAT_VERSION
from bayes_methcomp.intervals.wald import Wald
from bayes_methcomp.model.model import Model
from bayes_methcomp.model.priors import FAMILIES, Priors
from bayes_methcomp.model.shapes import Warp
from bayes_methcomp.study.study import Study


@checked
def load(path: PathLike) -> Fit:
    """Open a fit that `Fit.save` wrote. It needs neither PyMC nor pickle.

    Parameters
    ----------
    path : path
        The netCDF file.

    Returns
    -------
    Fit

    Raises
    ------
    DataError
        If the file is damaged, is not a saved fit, or is from a later release.
    """
    path = Path(path)
    if not path.is_file():
        raise DataError(f"There is no file {path}. Check the name and the folder.")
    try:
        sealed = is_sealed(data := path.read_bytes())
        with xr.open_datatree(io.BytesIO(data), engine="h5netcdf", phony_dims="access") as tree:
            found = tree.attrs.get("bayes_methcomp_format")
            if found is None:
                raise DataError(
                    f"{path.name} is a netCDF file, but not a fit saved by bayes_methcomp. "
                    "Use a file from Fit.save."
                )
            if found > FORMAT_VERSION:
                raise DataError(
                    f"{path.name} has format {found}, and this release reads up to "
                    f"{FORMAT_VERSION}. Upgrade bayes_methcomp."
                )
            fit = _from_tree(tree.load())
        if not sealed:
            # EB's draws of an effect or a curve's weight may well be zero.
            drawn = [each for name, each in fit.draws.items() if not name.startswith(("curve_w", "subject_"))]
            by_subject = [fit.sampling.log_likelihood, fit.sampling.true_values] if fit.sampling else []
            require_no_zeroed_stretch([*drawn, *by_subject, fit.levels])
        return fit
    except DataError:
        raise
    except (OSError, RuntimeError, LookupError, struct.error, TypeError, ValueError) as error:
        raise DataError(
            f"{path.name} is truncated, damaged or not a saved fit ({error}). Copy or save it again."
        ) from error


def _revived(fields: dict[str, Any]) -> Any:
    family = FAMILIES.get(fields.get("family", ""))
    return family(**{name: value for name, value in fields.items() if name != "family"}) if family else fields


def _from_tree(tree: Any) -> Fit:
    saved = json.loads(tree.attrs["bayes_methcomp"], object_hook=_revived)
    design, subjects = tree["constant_data"], tree["true_values"]["subject"].values

    def flat(group: str) -> dict[str, np.ndarray]:
        whole = tree.get(f"unthinned_{group}", tree[group])
        return {str(name): array.values.ravel() for name, array in whole.data_vars.items()}

    def rows(index: int, role: str) -> pd.DataFrame:
        columns = {
            name: design[f"{role}_{name}"].values
            for name in ("subject", "replicate", "time")
            if f"{role}_{name}" in design
        }
        return pd.DataFrame(columns).assign(method=index, value=tree["observed_data"][role].values)

    table = pd.concat([rows(index, role) for index, role in enumerate(saved["methods"])])
    names, units = ({role: each[key] for role, each in saved["methods"].items()} for key in ("name", "units"))
    fields: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value for name, value in saved["model"].items()
    }
    fields["trait_warp"] = Warp(**fields["trait_warp"])
    fields["powers"] = {name: tuple(powers) for name, powers in fields["powers"].items()}
    wald = saved["wald"]
    sampling = saved["sampling"] and Sampling(
        **saved["sampling"],
        statistics=flat("sample_stats"),
        diagnostics=pd.DataFrame(saved["diagnostics"]),
        log_likelihood=flat("log_likelihood")["readings"].reshape(-1, subjects.size),
        true_values=flat("true_values")["true_value"].reshape(-1, subjects.size),
    )
    return Fit(
        study=Study(table, names, units, subjects, **saved["study"]),
        model=Model(**fields),
        estimator=saved["estimator"],
        settings=saved["settings"],
        draws=flat("posterior"),
        levels=flat("true_values")["estimate"],
        point=saved["point"],
        wald=wald and Wald(np.array(wald["estimate"]), np.array(wald["covariance"]), wald["df"]),
        priors=saved["priors"] and Priors(**saved["priors"]),
        sampling=sampling,
        versions=saved["versions"],
    )
