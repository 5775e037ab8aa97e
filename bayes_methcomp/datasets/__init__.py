"""Published data, for examples."""

from importlib.resources import as_file, files
from typing import Literal

from bayes_methcomp.arguments import checked
from bayes_methcomp.reading.read import read_study
from bayes_methcomp.study.study import Study

type Observer = Literal["J", "R", "S"]


@checked
def blood_pressure(*, reference: Observer = "J", new: Observer = "S") -> Study:
    """Return the systolic blood pressures of 85 people, the worked example of Taffé (2018).

    Two observers, J and R, and a machine, S, each made three readings. The data are E. O'Brien's,
    published by Bland JM and Altman DG (1999), "Measuring agreement in method comparison studies",
    Statistical Methods in Medical Research 8:135-160.

    Parameters
    ----------
    reference, new : {"J", "R", "S"}
        Which two to compare.

    Returns
    -------
    Study
        In mmHg.

    Examples
    --------
    >>> import bayes_methcomp as bmc
    >>> bmc.datasets.blood_pressure().n_subjects
    85
    """
    of_reference, of_new = ([f"{name}{k}" for k in (1, 2, 3)] for name in (reference, new))
    with as_file(files(__name__) / "blood_pressure.csv") as path:
        return read_study(path, subject="Subject", reference=of_reference, new=of_new, units="mmHg")
