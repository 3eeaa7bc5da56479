"""Imports point one way, and the reference lists every public name."""

import ast
import graphlib
import re

import pytest

import mpdata
from tests.helpers import ROOT

LAYERS = [
    *("cli", "migrate", "scanning", "diagnose", "report", "loader", "datasets"),
    *("formats", "storage", "process", "plugins", "legacy", "errors"),
]
WITHOUT_TORCH = set(LAYERS) - {"scanning", "diagnose", "loader", "datasets"}
LAZY = ("private.py", "pt.py")  # They import torch only inside the functions that need it.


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
        or (layer in WITHOUT_TORCH and name.split(".")[0] == "torch" and path.name not in LAZY)
    ]
    assert paths and wrong == []


def test_no_modules_import_each_other_in_a_circle():
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in (ROOT / "mpdata").rglob("*.py")
    }
    del paths["mpdata"]  # It imports the public names only for type checkers.
    graph = {
        module: {name if name in paths else name.rpartition(".")[0] for name in imports(path)}
        for module, path in paths.items()
    }
    assert set(graphlib.TopologicalSorter(graph).static_order()) >= set(paths)


def test_only_storage_touches_the_file_system_for_users_data():
    touches = re.compile(
        r"(?<![\w.])(?<!def )open\(|glob\.glob|os\.(open|l?stat|scandir|listdir|walk)\b"
        r"|os\.path\.(is(file|dir)|l?exists|getsize)"
    )
    layers = ("scanning", "datasets", "formats")
    paths = [path for layer in layers for path in (ROOT / "mpdata" / layer).rglob("*.py")]
    example = re.compile(r"^ +(>>>|\.\.\.) .*", re.M)  # A docstring's example makes its own files.
    code = {path: example.sub("", path.read_text(encoding="utf-8")) for path in paths}
    found = [path.name for path in paths if touches.search(code[path])]
    assert found == ["index_cache.py"]  # The cache is mpdata's own file, and always local.


def test_the_architecture_page_names_only_what_exists():
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    paths = [path.as_posix() + "/" * path.is_dir() for path in ROOT.glob("[mt]*/**/*")]
    files = set(re.findall(r"`([a-z_/]+(?:\.py|/))`", page)) - {"tests/"}
    assert [name for name in files if not any(p.endswith(f"/{name}") for p in paths)] == []
    code = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "mpdata").rglob("*.py"))
    assert [name for name in re.findall(r"`(\w+)(?:\.\w+)?`", page) if name not in code] == []


def test_every_module_is_in_a_layer():
    names = {path.stem for path in (ROOT / "mpdata").iterdir() if not path.name.startswith("_")}
    assert names == {*LAYERS, "py"}


def test_the_reference_lists_the_public_names():
    page = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert sorted(re.findall(r"^::: mpdata\.(\w+)$", page, re.M)) == sorted(mpdata.__all__)
