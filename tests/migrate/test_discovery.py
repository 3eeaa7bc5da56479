"""A rule is one file in the rules package."""

import sys

from mpdata.migrate import rules
from mpdata.migrate.run import check_paths
from tests.migrate.checking import IMPORTS, dataset, write

RULE = """
from mpdata.migrate.rules import NOTE, Violation

def find(inventory):
    for entry in inventory.datasets:
        yield Violation("MP199", NOTE, entry.cls, entry.cls.name, "A dataset.", "Nothing.")
"""


def test_a_new_file_in_the_package_is_run_as_a_rule(tmp_path, monkeypatch):
    write(tmp_path, {"rules/mp199_toy.py": RULE, "code/a.py": IMPORTS + dataset()})
    monkeypatch.setattr(rules, "__path__", [*rules.__path__, str(tmp_path / "rules")])
    try:
        findings = check_paths([str(tmp_path / "code")]).findings
    finally:
        sys.modules.pop("mpdata.migrate.rules.mp199_toy", None)
    assert [(finding.code, finding.where) for finding in findings] == [("MP199", "Rows")]
