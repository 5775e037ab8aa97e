"""The examples, the docstrings and the code in the manual all run."""

import doctest
import re
import sys

import pytest

import bayes_methcomp as bmc
from examples import blood_pressure, calcium_scores, taffe_figures
from tests.conftest import ROOT

pytestmark = pytest.mark.slow
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if BLOCK.search(page.read_text("utf-8"))
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in BLOCK.findall(page.read_text("utf-8")):
        exec(compile(block, page.name, "exec"), names)
    assert names["bmc"] is bmc


def test_public_names_are_documented_and_their_examples_run():
    manual = (ROOT / "docs" / "api.md").read_text("utf-8")
    public = {name: getattr(bmc, name) for name in bmc.__all__ if name != "datasets"}
    public["datasets.blood_pressure"] = bmc.datasets.blood_pressure
    for name, value in public.items():
        assert value.__doc__
        assert re.search(rf":: bayes_methcomp\.{name}$", manual, re.MULTILINE)
    results = [doctest.testmod(sys.modules[name]) for name in {each.__module__ for each in public.values()}]
    assert sum(result.attempted for result in results) > 20
    assert not any(result.failed for result in results)


def test_taffes_figures(tmp_path):
    unequal, proportional = taffe_figures.main(tmp_path)
    assert len(list(tmp_path.glob("taffe_*.png"))) == 6
    for coverage in (*unequal["Least squares"], *proportional["Least squares"], *proportional["Carstensen"]):
        assert coverage == pytest.approx(0.95, abs=0.03)
    assert unequal["Carstensen"][1] < 0.9


def test_worked_example(tmp_path):
    comparison = blood_pressure.main(tmp_path)
    assert comparison.predictive.index[-1] == "Paper"
    assert (tmp_path / "taffe_6.png").exists()


def test_calcium_scores(tmp_path):
    assert calcium_scores.main(tmp_path).summary().at["coefficient", "estimate"] == pytest.approx(
        4.93, rel=0.08
    )
