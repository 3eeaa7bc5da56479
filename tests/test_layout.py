"""Imports point one way, and the reference lists every public name."""

import ast
import re

import pytest

import mpdata
from tests.helpers import ROOT

LAYERS = [
    *("cli", "migrate", "scanning", "diagnose", "report", "loader", "datasets"),
    *("formats", "storage", "process", "plugins", "legacy", "errors"),
]
WITHOUT_TORCH = {
    "cli",
    "migrate",
    "report",
    "formats",
    "storage",
    "process",
    "plugins",
    "legacy",
    "errors",
}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_down(layer):
    package = ROOT / "mpdata"
    paths = [*package.glob(f"{layer}.py"), *package.glob(f"{layer}/**/*.py")]
    allowed = LAYERS[LAYERS.index(layer) :]
    wrong = [
        f"{path.name} imports {name}"
        for path in paths
        for name in imports(path)
        if (name.startswith("mpdata.") and name.split(".")[1] not in allowed)
        or (layer in WITHOUT_TORCH and name.split(".")[0] == "torch" and path.name != "private.py")
    ]
    assert paths and wrong == []


def test_every_module_is_in_a_layer():
    names = {path.stem for path in (ROOT / "mpdata").iterdir() if not path.name.startswith("_")}
    assert names == {*LAYERS, "py"}


def test_the_reference_lists_the_public_names():
    page = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert sorted(re.findall(r"^\| \[?`(\w+)[(`]", page, re.M)) == sorted(mpdata.__all__)
