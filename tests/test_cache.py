"""The cache of compiled models never changes an answer."""

import pytest

import bayes_methcomp as bmc
from bayes_methcomp.estimators.bayes.collapsed import compiled
from tests.conftest import PACKAGE

# One kernel stands for all compiled code, since each goes through the same cache.
KERNEL = """
import numpy as np
from bayes_methcomp.model.kernels import extents
{meanwhile}
arguments = np.zeros((1, 3, 2)), np.ones((1, 2)), np.array([[0, 3]]), 1, np.zeros((1, 2)), None, 8.0
print(extents(*arguments)[1, 0], len(extents.stats.cache_hits))
"""


def test_an_upgrade_under_an_open_process_stores_no_old_code(installed):
    upgrade = """
from pathlib import Path
path = Path("bayes_methcomp/model/kernels.py")
path.write_text(path.read_text().replace("max(results[1, subject], node)", "7"))
"""
    assert installed(KERNEL.format(meanwhile=upgrade)) == ["2.0", "0"]
    assert installed(KERNEL.format(meanwhile="")) == ["7.0", "0"]


def test_a_damaged_cache_is_rebuilt(installed, tmp_path):
    code = KERNEL.format(meanwhile="")
    installed(code)
    for pattern in ("*.nbc", "*.nbi"):
        (path,) = (tmp_path / "cache").rglob(pattern)
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
        assert installed(code) == ["2.0", "0"]
    assert installed(code) == ["2.0", "1"]


def test_nowhere_to_write_and_a_users_pymc_settings_change_nothing(installed, tmp_path, study, eb, bayes):
    # A file where each folder should be stops even root from writing.
    for folder in (tmp_path / PACKAGE.name).rglob(""):
        (folder / "__pycache__").touch()
    (blocked := tmp_path / "blocked").touch()
    eb.save(tmp_path / "eb.nc")
    code = """
import bayes_methcomp as bmc
eb = bmc.load("eb.nc")
bmc.pymc_model(eb.study)
import pymc as pm
with pm.Model() as mine:
    fit = bmc.fit_bayes(eb.study, seed=1)
bmc.compare({"EB": eb, "Bayes": fit}, folds=2)
print(len(mine.named_vars), pm.floatX(1).dtype, *fit.summary().loc["proportional_bias"])
"""
    places = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked / "cache"))
    added, precision, *slope = installed(code, **places, PYTENSOR_FLAGS="floatX=float32")
    assert (added, precision) == ("0", "float32")
    assert list(map(float, slope)) == bayes.summary().loc["proportional_bias"].tolist()


def test_a_wrong_density_is_compiled_again_or_refused(study, bayes, monkeypatch):
    right, discarded = compiled.Density.__call__, []

    def wrong(density, position):
        value, gradient = right(density, position)
        return value * (1 if len(discarded) == 1 else 1.01), gradient

    monkeypatch.setattr(compiled.Density, "__call__", wrong)
    monkeypatch.setattr(compiled.Density, "discard", lambda density: discarded.append(density))
    assert bmc.fit_bayes(study, seed=1).summary().equals(bayes.summary())
    assert len(discarded) == 1
    discarded.append(None)
    with pytest.raises(RuntimeError, match="does not give the density that NumPy does"):
        bmc.fit_bayes(study, seed=1)
