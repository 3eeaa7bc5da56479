"""fairseq's wav2vec manifest: the audio's folder, then a path and a sample count on each line."""

import os
import posixpath
import re

from mpdata.formats.lists.delimited import parse
from mpdata.formats.lists.dialect import DIALECTS, Dialect, Expected, Table, first_lines, most
from mpdata.formats.lists.text import ListText

SEPARATORS = "\t,;| "
# The count is not used, so it may be in any form that a spreadsheet gives a number.
ROW = re.compile(r'"?([^\t"]*?[^\s",;|])"?[\t,;| ] ?"?\d[\d.,\sEe+]{0,20}"?')


@DIALECTS.register
class Fairseq(Dialect):
    media = "audio"

    def recognises(self, text: ListText, expected: Expected) -> bool:
        first, *rest = [line.strip(SEPARATORS) for line in first_lines(text)] or [""]
        rows, folder = [ROW.fullmatch(line) for line in rest], _folder(first)
        if not folder or "\t" in first or expected.is_file(folder):
            return False
        names = [row[1] if row else line for row, line in zip(rows, rest, strict=True)]
        # An absolute name is found under any folder, so it says nothing about the first line.
        relative = (name for name in names if not os.path.isabs(name))
        if any(expected.exists(posixpath.join(folder, name)) for name in relative):
            return True
        # The audio has moved since the manifest was written.
        counted = [re.fullmatch(r"[^\t]+\t[0-9]+", line) for line in rest]
        return "/" in folder and most(counted) and bool(counted[0])

    def read(self, text: ListText, expected: Expected) -> Table:
        first = first_lines(text)[0]
        lines = list(text.lines)
        lines[[line.strip() for line in lines].index(first)] = ""
        table = parse(text.path, lines, expected)
        table.name_columns("path", "samples")
        table.has_roles, folder = True, _folder(first)
        if not expected.has_root:
            table.locate(expected, lambda row: posixpath.join(folder, row[0]), lambda row: row[0])
        return table


def _folder(line: str) -> str:
    return line.strip(SEPARATORS + '"').replace("\\", "/")
