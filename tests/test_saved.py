"""Saved fits: old formats, damage, and the file that is replaced."""

import json

import numpy as np
import pytest

import bayes_methcomp as bmc
from tests.conftest import ROOT
from tests.saved.tables import every_table

SAVED = ROOT / "tests" / "saved"
# Commit ab29bae wrote the files, and computed these tables from them.
FORMAT_1 = json.loads((SAVED / "format_1.json").read_text())


@pytest.mark.parametrize("name", FORMAT_1)
def test_format_1_gives_the_tables_that_it_gave(name):
    tables = every_table(bmc.load(SAVED / f"{name}.nc"))
    assert list(tables) == list(FORMAT_1[name])
    for table, expected in FORMAT_1[name].items():
        np.testing.assert_allclose(tables[table], expected, rtol=1e-7, atol=1e-12, err_msg=table)
