"""The manual's new parts, each dropped into a copy of the package as one file."""

import re

from tests.conftest import PACKAGE, ROOT

FILE = re.compile(r"`(model/parts/\w+\.py)`:\n\n```py\n(.*?)^```", re.DOTALL | re.MULTILINE)


def test_a_new_sd_form_and_error_law_appear_everywhere(installed, tmp_path):
    files = FILE.findall((ROOT / "docs" / "architecture.md").read_text("utf-8"))
    assert len(files) == 2
    for name, code in files:
        (tmp_path / PACKAGE.name / name).write_text(code)
    assert installed((ROOT / "tests" / "new_parts.py").read_text("utf-8"))[-1] == "done"
