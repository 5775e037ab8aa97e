import os
import shutil
import subprocess
import sys
from pathlib import Path

import matplotlib
import pytest

import bayes_methcomp as bmc

matplotlib.use("Agg")

ROOT = Path(__file__).parents[1]
PACKAGE = Path(bmc.__file__).parent
DATA = ROOT.parent / "shared" / "data"
LONG = {"subject": "item", "method": "meth", "value": "y"}
REAL = {
    "sbp_long.csv": {**LONG, "reference": "J", "new": "S", "units": "mmHg"},
    "dclhb.csv": {"reference": ["SIGMA1", "SIGMA2"], "new": ["HEMOCUE1", "HEMOCUE2"]},
    "oximetry.csv": {**LONG, "reference": "CO", "new": "pulse"},
    "cardiac.csv": {"subject": "subject", "reference": "RV", "new": "IC"},
    "peak_flow.csv": {"subject": "id", "reference": ["wright1", "wright2"], "new": ["mini1", "mini2"]},
    "nhanes_bp.csv": {
        "subject": "SEQN",
        "reference": [f"BPXSY{k}" for k in (1, 2, 3, 4)],
        "new": [f"BPXOSY{k}" for k in (1, 2, 3)],
    },
    "body_fat.csv": {"subject": "SUBJECT", "method": "MET", "value": "BF", "reference": 2, "new": 1},
    "residual_disease.csv": {
        "subject": "id",
        "method": "met",
        "value": "mrd",
        "reference": "PCR",
        "new": "FCM",
    },
    "pm25.csv": {"reference": "frm", "new": ["ms.conc.1", "ms.conc.2"]},
}


def pytest_collection_modifyitems(items):
    for item in items:
        if {"bayes", "installed"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def data():
    if not DATA.is_dir():
        pytest.skip("the real studies in ../shared/data are absent")
    return DATA


@pytest.fixture(scope="session")
def real(data):
    return lambda name, **options: bmc.read_study(data / name, **REAL.get(name, {}) | options)


@pytest.fixture(scope="session")
def study():
    settings = {"reference_sd": (1, 0.06), "new_sd": (1, 0.04), "subject_effect_sd": 2.5}
    return bmc.simulate(80, reference_replicates=(2, 4), new_replicates=3, **settings, units="mg", seed=3)


@pytest.fixture(scope="session")
def eb(study):
    return bmc.fit_eb(study)


@pytest.fixture(scope="session")
def bayes(study):
    return bmc.fit_bayes(study, seed=1)


@pytest.fixture(scope="session", params=["eb", pytest.param("bayes", marks=pytest.mark.slow)])
def fit(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def installed(tmp_path):
    """Run code in a new process, on a copy of the package that has a cache of its own."""
    shutil.copytree(PACKAGE, tmp_path / PACKAGE.name, ignore=shutil.ignore_patterns("__pycache__"))

    def run(code, **variables):
        variables = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")} | variables
        result = subprocess.run(
            [sys.executable, "-B", "-c", code], cwd=tmp_path, env=variables, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr
        return result.stdout.split()

    return run


@pytest.fixture(autouse=True)
def close_figures():
    yield
    import matplotlib.pyplot as plt

    plt.close("all")
