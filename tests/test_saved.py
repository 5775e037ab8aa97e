"""Saved fits: old formats, damage, and the file that is replaced."""

import json
import os
import stat
import subprocess
import sys

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayes_methcomp as bmc
from tests.conftest import ROOT
from tests.saved.tables import every_table

SAVED = ROOT / "tests" / "saved"
# Commit ab29bae wrote the files of format 1. Each file's tables were computed by the code that wrote it.
TABLES = {
    name: tables
    for path in sorted(SAVED.glob("*.json"))
    for name, tables in json.loads(path.read_text()).items()
}


@pytest.mark.parametrize("name", TABLES)
def test_a_saved_fit_gives_the_tables_that_it_gave_and_can_be_saved_again(name, tmp_path):
    (fit := bmc.load(SAVED / f"{name}.nc")).save(tmp_path / "again.nc")
    again = bmc.load(tmp_path / "again.nc")
    assert (again.model, again.settings, again.priors) == (fit.model, fit.settings, fit.priors)
    tables = every_table(again)
    assert list(tables) == list(TABLES[name])
    for table, expected in TABLES[name].items():
        np.testing.assert_allclose(tables[table], expected, rtol=1e-7, atol=1e-12, err_msg=table)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"kind": "linear"', '"kind": "later"'),
        ('"two-stage"', '"later"'),
        ('"floor"', '"later"'),
        ('"paired"', '"later"'),
    ],
)
def test_what_a_later_release_adds_is_refused_not_ignored(eb, tmp_path, old, new):
    eb.save(tmp_path / "fit.nc")
    tree = xr.load_datatree(tmp_path / "fit.nc", engine="h5netcdf")
    tree.attrs["bayes_methcomp"] = tree.attrs["bayes_methcomp"].replace(old, new)
    tree.to_netcdf(tmp_path / "later.nc", engine="h5netcdf")
    with pytest.raises(bmc.DataError, match="'later', which this release cannot read. Upgrade"):
        bmc.load(tmp_path / "later.nc")


def test_arviz_opens_a_saved_fit(bayes, tmp_path):
    bayes.save(tmp_path / "fit.nc")
    assert az.loo(az.from_netcdf(tmp_path / "fit.nc")).elpd == pytest.approx(az.loo(bayes.idata).elpd)


def test_unreadable_files(eb, tmp_path):
    eb.save(path := tmp_path / "fit.nc")
    whole = path.read_bytes()
    xr.Dataset(attrs={"bayes_methcomp_format": 99}).to_netcdf(path, engine="h5netcdf")
    with pytest.raises(bmc.DataError, match="format 99.*Upgrade"):
        bmc.load(path)
    xr.Dataset({"a": 1}).to_netcdf(path, engine="h5netcdf")
    with pytest.raises(bmc.DataError, match="not a fit saved"):
        bmc.load(path)
    for content in (whole[: len(whole) // 2], whole[:-1], b"", b"id,value\n"):
        path.write_bytes(content)
        with pytest.raises(bmc.DataError, match="truncated, damaged or not"):
            bmc.load(path)


def test_one_changed_bit_anywhere_is_refused(eb, tmp_path):
    eb.save(path := tmp_path / "fit.nc")
    whole = path.read_bytes()
    for place in np.random.default_rng(0).integers(len(whole), size=100):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :])
        with pytest.raises(bmc.DataError, match="damaged"):
            bmc.load(path)


def test_a_zeroed_stretch_of_a_file_without_a_checksum_is_refused(tmp_path):
    source = SAVED / "format_1_bayes.nc"
    whole, draws = source.read_bytes(), bmc.load(source).draws["proportional_bias"]
    place = whole.index(draws[5:8].tobytes())
    (path := tmp_path / "fit.nc").write_bytes(whole[:place] + bytes(64) + whole[place + 64 :])
    with pytest.raises(bmc.DataError, match="zeroed"):
        bmc.load(path)


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on file size")
def test_a_full_disk_gives_one_line_and_leaves_the_old_file(study, tmp_path):
    import resource

    study.to_frame().to_csv(tmp_path / "study.csv")
    (tmp_path / "fit.nc").write_bytes(b"old")
    flags = "--subject subject --method method --value value --reference reference --new new --estimator eb"
    result = subprocess.run(
        [sys.executable, "-m", "bayes_methcomp", "fit", "study.csv", *flags.split(), "-o", "fit.nc"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
    )
    assert result.returncode == 1
    assert result.stderr.splitlines()[1:] == ["error: [Errno 27] File too large: 'fit.nc'"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["fit.nc", "study.csv"]
    assert (tmp_path / "fit.nc").read_bytes() == b"old"


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_saving_keeps_permissions_and_follows_a_link(eb, tmp_path):
    (private := tmp_path / "private.nc").touch(0o600)
    (link := tmp_path / "link.nc").symlink_to(private)
    eb.save(link)
    assert link.is_symlink()
    assert stat.S_IMODE(private.stat().st_mode) == 0o600
    pd.testing.assert_frame_equal(bmc.load(private).summary(), eb.summary())
