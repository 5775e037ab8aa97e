"""Writing a fit to its file, and `load`."""

import io
import struct
from pathlib import Path

import xarray as xr

from bayes_methcomp.arguments import checked
from bayes_methcomp.atomic import PathLike, write_whole
from bayes_methcomp.exceptions import DataError
from bayes_methcomp.fit.fit import Fit
from bayes_methcomp.storage.description import FORMAT_VERSION, LaterRelease
from bayes_methcomp.storage.integrity import is_sealed, require_no_zeroed_stretch, seal
from bayes_methcomp.storage.tree import from_tree, to_tree


def save(fit: Fit, path: PathLike) -> None:
    """HDF5 crashes the process if the disk fills under it, so it only writes to memory."""
    content = to_tree(fit, derived=False).to_netcdf(engine="h5netcdf")
    write_whole(path, content, seal(content))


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
                raise LaterRelease(f"format {found}")
            fit = from_tree(tree.load())
        if not sealed:
            # EB's draws of an effect or a curve's weight may well be zero.
            drawn = [each for name, each in fit.draws.items() if not name.startswith(("curve_w", "subject_"))]
            by_subject = [fit.sampling.log_likelihood, fit.sampling.true_values] if fit.sampling else []
            require_no_zeroed_stretch(each for each in (*drawn, *by_subject, fit.levels) if each is not None)
        return fit
    except LaterRelease as error:
        raise DataError(
            f"{path.name} has {error}, which this release cannot read. Upgrade bayes_methcomp."
        ) from None
    except DataError:
        raise
    except (OSError, RuntimeError, LookupError, struct.error, TypeError, ValueError) as error:
        raise DataError(
            f"{path.name} is truncated, damaged or not a saved fit ({error}). Copy or save it again."
        ) from error
