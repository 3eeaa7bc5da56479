"""The two commands: what they read, print, write and return."""

import json
import os
import shlex

import pytest

from mpdata.cli import _parse, main
from mpdata.report.findings import Finding
from tests.helpers import ROOT, python
from tests.migrate.checking import dataset, migrate, write

OLD = "import cv2\nimport torch\n\n" + dataset("é = 1; self.f = cv2.VideoCapture(path)  # café")
OLD = OLD.replace("(Dataset)", "(torch.utils.data.Dataset)")
NEW = OLD.replace("cv2.VideoCapture(", "mpdata.lazy(cv2.VideoCapture, ")
NEW = NEW.replace("h\n\n", "h\nimport mpdata\n\n")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, {"rows.py": OLD})
    return tmp_path


def test_check_prints_place_code_and_fix_without_colour(folder, capsys):
    assert main(["check", "."]) == 1
    first, fix, closing = capsys.readouterr().out.splitlines()
    assert first.startswith("rows.py:6: MP101 error: Rows.f keeps an open video reader")
    assert fix == "  fix: Open it in each process: mpdata.lazy(cv2.VideoCapture, ...)."
    assert closing == "Found 1 error in 1 file. `mpdata migrate` repairs 1."


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_long_check_shows_a_bar_only_on_a_terminal(is_terminal, folder, capsys, monkeypatch):
    monkeypatch.setattr("mpdata.cli.QUIET_SECONDS", 0)
    monkeypatch.setattr("sys.stderr.isatty", lambda: is_terminal)
    main(["check", "--json", "."])
    out, err = capsys.readouterr()
    assert len(json.loads(out)) == 1 and ("Checking" in err) == is_terminal


def test_a_file_name_cannot_drive_the_terminal():
    assert "\x1b" not in Finding("MP100", "error", "", "\x1b[2J", "", "\x1b[2J.py", 1).text()


@pytest.mark.parametrize(
    "data",
    [b"f(async=True)", b"x = '\xff'", b"\0", b"# coding: nope", b"(" * 999, b"-" * 99999],
    ids=range(6),
)
def test_a_file_that_does_not_parse_is_reported_and_the_run_goes_on(data, folder, capsys):
    (folder / "bad.py").write_bytes(data)
    (folder / "bad.ipynb").write_bytes(data)
    assert main(["check", "--json", "."]) == 1
    found = json.loads(capsys.readouterr().out)
    assert [(f["file"], f["line"], f["code"], f["severity"]) for f in found] == [
        ("bad.ipynb", 1, "MP100", "error"),
        ("bad.py", 1, "MP100", "error"),
        ("rows.py", 6, "MP101", "error"),
    ]


def test_hidden_folders_and_environments_are_skipped(folder):
    write(folder, {"rows.py": NEW, ".git/a.py": OLD, "env/pyvenv.cfg": "", "env/a.py": OLD})
    assert main(["check", "."]) == 0
    assert main(["check", "env/a.py"]) == 1


def test_one_file_is_judged_with_the_base_class_that_it_imports(folder):
    base = "import mpdata\nclass Base(mpdata.LazyFileDataset): pass"
    rows = "from base import Base\n" + OLD.replace("torch.utils.data.Dataset", "Base")
    rows = rows.replace("cv2.VideoCapture", "open")
    write(folder, {"base.py": base, "rows.py": rows})
    assert main(["check", "rows.py"]) == 0
    write(folder, {"base.py": "import torch\nclass Base(torch.utils.data.Dataset): pass"})
    assert main(["check", "rows.py"]) == 1


@pytest.mark.parametrize("line", ["check", "check absent", "migrate empty", "check . --run a.py"])
def test_misuse_is_status_two(line, folder, capsys):
    (folder / "empty").mkdir()
    assert main(line.split()) == 2
    assert capsys.readouterr().err.startswith("mpdata: ")


def test_the_scripts_own_arguments_pass_through():
    own = ["--json", "-h", "--", "--run", "x"]
    options = _parse(["check", "--run", "a.py", *own])
    assert (options.script, options.script_arguments, options.json) == ("a.py", own, False)


def test_migrate_shows_a_diff_and_writes_only_when_told(folder, capsys):
    assert main(["migrate", "."]) == 1
    assert "+import mpdata" in capsys.readouterr().out.splitlines()
    assert (folder / "rows.py").read_text(encoding="utf-8") == OLD
    assert main(["migrate", "--write", "."]) == 0
    assert (folder / "rows.py").read_text(encoding="utf-8") == NEW
    assert main(["migrate", "."]) == main(["check", "."]) == 0


@pytest.mark.parametrize(
    ("head", "encoding", "ending"),
    [
        ("# coding: latin-1\n", "latin-1", "\n"),
        ('"""Rows."""\nfrom __future__ import annotations\n', "utf-8-sig", "\r\n"),
    ],
)
def test_encoding_line_endings_and_mode_stay(head, encoding, ending, folder):
    path = folder / "rows.py"
    path.write_bytes((head + OLD).replace("\n", ending).encode(encoding))
    path.chmod(0o751)
    mode = path.stat().st_mode
    migrate(folder)
    assert path.read_bytes() == (head + NEW).replace("\n", ending).encode(encoding)
    assert path.stat().st_mode == mode and os.listdir(folder) == ["rows.py"]


@pytest.mark.parametrize("layout", [{"indent": 1, "ensure_ascii": False}, {"indent": "\t"}])
def test_a_notebook_keeps_its_magics_outputs_and_layout(layout, folder, capsys):
    magics = (
        "files = !ls \\\n  -l\nif files:\n    %cd ..\nx = (5\n%len(files))\nlen?\npip install a"
    )

    def notebook(code):
        outputs = [{"data": {"application/json": {"source": ["é"]}}}]
        cells = [
            {"cell_type": kind, "outputs": outputs, "source": text.splitlines(keepends=True)}
            for kind, text in [
                ("markdown", "a b"),
                ("code", "%%bash\nls -"),
                ("code", code + magics),
            ]
        ]
        return json.dumps({"cells": cells}, **layout)

    write(folder, {"rows.py": "", "a.ipynb": notebook(OLD)})
    assert main(["check", "."]) == 1
    assert capsys.readouterr().out.startswith("a.ipynb:cell 3:6: MP101")
    assert migrate(folder) == []
    assert (folder / "a.ipynb").read_text(encoding="utf-8") == notebook(NEW)


def test_the_hooks_run_and_never_load_torch(folder):
    lines = (ROOT / ".pre-commit-hooks.yaml").read_text().splitlines()
    entries = [shlex.split(line)[2:] for line in lines if line.startswith("  entry: mpdata ")]
    program = (
        "import sys; from mpdata.cli import main\n"
        f"print([main([*entry, 'rows.py']) for entry in {entries}], 'torch' in sys.modules)"
    )
    assert python("-c", program, cwd=folder).stdout.endswith("[1, 0] False\n")
