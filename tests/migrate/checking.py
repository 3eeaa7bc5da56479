"""Run the rules on source text."""

import re
import textwrap

from mpdata.migrate.run import check_paths
from mpdata.report.findings import SEVERITIES

IMPORTS = """\
import os, random, sqlite3, tarfile, threading, zipfile
import cv2, h5py, lmdb, mpdata, numpy as np, paddle, soundfile as sf, torch
from torch.utils.data import DataLoader, Dataset, IterableDataset
"""


def dataset(init="pass", item="return i", head="class Rows(Dataset):", more="", after=""):
    """A dataset's source, from the bodies of its two methods."""

    def block(text, depth):
        return textwrap.indent(textwrap.dedent(text).strip("\n"), " " * depth)

    return (
        f"{head}\n    def __init__(self, path, transform=None):\n{block(init, 8)}\n"
        f"    def __getitem__(self, i):\n{block(item, 8)}\n{block(more, 4)}\n{block(after, 0)}\n"
    )


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text), encoding="utf-8")


def found_and_marked(folder, files):
    """What the rules find, and what comments such as ``# MP101`` or ``# MP103?`` say they should.

    One question mark stands for a warning, and two for a note.
    """
    files = files if isinstance(files, dict) else {"a.py": IMPORTS + textwrap.dedent(files)}
    write(folder, files)
    marked = [
        (str(folder / name), number, code, SEVERITIES[len(doubt)])
        for name, text in files.items()
        for number, line in enumerate(text.split("\n"), 1)
        for code, doubt in re.findall(r"# (MP\d+)(\?*)", line)
    ]
    findings = check_paths([str(folder)]).findings
    return sorted((f.file, f.line, f.code, f.severity) for f in findings), sorted(marked)


def migrate(folder):
    """Repair the folder, see that a second run changes nothing, and return what is left."""
    changes, left = check_paths([str(folder)]).changes()
    for change in changes:
        change.write()
    assert check_paths([str(folder)]).changes()[0] == []
    return left
