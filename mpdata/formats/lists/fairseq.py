"""fairseq's wav2vec manifest: the audio's folder, then a path and a sample count on each line."""

import posixpath
import re

from mpdata.formats.lists.delimited import parse
from mpdata.formats.lists.dialect import DIALECTS, Dialect, Expected, Table, first_lines, most
from mpdata.formats.lists.text import ListText

SEPARATORS = "\t,;| "
ROW = re.compile(r'"?([^\t"]*[^\s",;|])"?([\t,;| ]) ?"?\d+"?')


@DIALECTS.register
class Fairseq(Dialect):
    media = "audio"

    def recognises(self, text: ListText, expected: Expected) -> bool:
        first, *rest = [line.strip(SEPARATORS) for line in first_lines(text)] or [""]
        rows = [ROW.fullmatch(line) for line in rest]
        folder = _folder(first)
        if not most(rows) or "\t" in first or expected.is_file(folder):
            return False
        if any(row and expected.exists(posixpath.join(folder, row[1])) for row in rows):
            return True
        # The audio has moved since the manifest was written.
        return "/" in folder and most(row and row[2] == "\t" for row in rows)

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
