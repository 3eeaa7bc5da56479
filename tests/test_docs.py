"""Every Python sample in the docs runs: those of one page as one script, in an empty folder."""

import re

import pytest

from tests.helpers import ROOT, script

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def samples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", [p for p in PAGES if samples(p)], ids=lambda page: page.stem)
def test_samples_run(page, tmp_path):
    assert "Traceback" not in script(tmp_path, "\n".join(samples(page))).stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
