"""CSV, TSV, other separators and whitespace-separated text.

The separator and the header are found from the one thing that every row has: a file name.
"""

import csv
import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from mpdata.errors import line_error, warn
from mpdata.formats.lists.dialect import (
    DIALECTS,
    NUMBER,
    SAMPLE,
    Dialect,
    Expected,
    Quoted,
    Table,
    check_size,
    plain_name,
)
from mpdata.formats.lists.list_file import ColumnNames
from mpdata.formats.lists.text import ListText

WORD = re.compile(r'"([^"]*)"(?!\S)|(\S+)')
IN_QUOTES = re.compile(r'"((?:[^"]|"")*)"')

Row = tuple[int, list[str]]  # The line's number and its cells.


@DIALECTS.register
class Delimited(Dialect):
    suffixes = (".csv", ".tsv", ".tab", ".txt", ".list", ".lst", ".cleaned")
    priority = -2

    def recognises(self, text: ListText, expected: Expected) -> bool:
        return True

    def read(self, text: ListText, expected: Expected) -> Table:
        return parse(text.path, text.lines, expected, text.columns)


def parse(
    path: str, lines: list[str], expected: Expected, columns: ColumnNames | None = None
) -> Table:
    """Cut lines into cells. The user's ``columns`` help to find the separator and the header."""
    return _Parser(path, lines, expected, columns).read()


class _Parser:
    def __init__(
        self, path: str, lines: list[str], expected: Expected, columns: ColumnNames | None
    ) -> None:
        self.path, self.lines = path, list(lines)
        self.width = len(columns) if isinstance(columns, list) else 0
        stated = columns.values() if isinstance(columns, dict) else ()
        self.own_names = {
            plain_name(name) for name in [*stated, *expected.asked] if name is not None
        }
        self.wants_names = bool(expected.asked) and not self.width
        self.suffixes, self.path_names = expected.suffixes, expected.path_names
        self.exists = functools.cache(expected.exists)

    def read(self) -> Table:
        # Excel's way to state the separator.
        if self.lines and (stated := re.fullmatch(r'"?sep=(.)"?[,;\s]*', self.lines[0], re.I)):
            self.lines[0] = ""
            separator = stated[1]
        else:
            separator = max(["\t", "|", ";", ",", "path first", "words"], key=self._score)
        rows = [
            row for row in self._split(separator, self.lines, True) if not self._is_comment(row[1])
        ]
        header, rows = self._take_header(rows)
        if header is not None:
            check_size(self.path, len(header), [cells for _, cells in rows])
            rows = [self._fit(row, header, separator) for row in rows if row[1] != header]
        elif rows and not self.width:
            # A spreadsheet's empty columns, on either side.
            used = {at for _, cells in rows for at, cell in enumerate(cells) if cell}
            kept = slice(min(used), max(used) + 1)
            rows = [(number, cells[kept]) for number, cells in rows]
        shown = separator if len(separator) == 1 else " "
        return Table(self.path, header, [row[1] for row in rows], [row[0] for row in rows], shown)

    def _has_suffix(self, cells: list[str]) -> bool:
        return any(cell.lower().endswith(self.suffixes) for cell in cells)

    def _has_file(self, cells: list[str]) -> bool:
        return any(self.exists(cell) for cell in cells[:SAMPLE] if cell)

    def _is_header(self, cells: list[str]) -> bool:
        if self._has_suffix(cells):
            return False
        names = set(map(plain_name, cells))
        return bool(names.intersection(self.path_names) or names & self.own_names)

    def _is_comment(self, cells: list[str]) -> bool:
        if not cells[0].startswith("#") or self._is_header(cells):
            return False
        return cells[0].startswith("# ") or not (self._has_suffix(cells) or self._has_file(cells))

    def _score(self, separator: str) -> tuple[int, ...]:
        sample = list(itertools.islice(filter(str.strip, self.lines), SAMPLE))
        rows = [cells for _, cells in self._split(separator, sample, False)]
        if len(separator) == 1:
            rows = [cells for cells in rows if len(cells) > 1]
        widths = Counter(map(len, rows)).most_common(1)
        found, named = sum(map(self._has_file, rows)), sum(map(self._has_suffix, rows))
        agreeing = widths[0][1] if widths and (len(separator) == 1 or found or named) else 0
        # A few missing files must not decide, nor a title that happens to split.
        clear = len(separator) == 1 and 2 * agreeing > len(sample)
        as_stated = sum(len(cells) == self.width for cells in rows)
        # In "1 a.wav b.wav", the name that ends first is not "1 a.wav".
        absent = sum(
            self._has_suffix(cells[:1]) and not self.exists(cells[0]) for cells in rows if found
        )
        return found, named, -absent * (len(separator) > 1), as_stated, clear, agreeing

    def _split(self, separator: str, lines: list[str], strict: bool) -> list[Row]:
        cut: Iterable[Row]
        if len(separator) > 1:
            cut = enumerate((self._words(line, separator) for line in lines), 1)
        elif separator in ",;" or self._is_quoted(separator, lines):
            cut = self._unquote(separator, lines, strict)
        else:
            cut = enumerate((line.split(separator) for line in lines), 1)
        stripped = (
            (number, [c if isinstance(c, Quoted) else c.strip() for c in cells])
            for number, cells in cut
        )
        return [row for row in stripped if any(row[1])]

    def _words(self, line: str, rule: str) -> list[str]:
        if rule == "path first" and '"' not in line[:1]:
            for word in re.finditer(r"\S+", line):
                if word[0].lower().endswith(self.suffixes):
                    return [line[: word.end()], *line[word.end() :].split()]
        return [bare or Quoted.of(held.strip(), held) for held, bare in WORD.findall(line)]

    def _is_quoted(self, separator: str, lines: list[str]) -> bool:
        """Speech lists keep quotes as they are. A spreadsheet doubles them, or wraps a name."""
        cells = [c.strip() for line in lines if '"' in line for c in line.split(separator)]
        cells = [cell for cell in cells if '"' in cell]
        if not all(re.fullmatch(r'"([^"]|"")*"', cell) for cell in cells):
            return False
        inner = [cell[1:-1] for cell in cells]
        wraps_name = self._has_suffix(inner) or self._has_file(inner[:SAMPLE])
        return wraps_name or any('""' in cell for cell in inner)

    def _unquote(self, separator: str, lines: list[str], strict: bool) -> Iterator[Row]:
        ended = (line + "\n" for line in lines)
        reader = csv.reader(ended, delimiter=separator, skipinitialspace=True)
        number = 1
        try:
            for cells in reader:
                swallowed = lines[number : reader.line_num]
                if strict and any(self._has_suffix(line.split(separator)) for line in swallowed):
                    raise csv.Error("a quote opens here and takes in the rows below")
                yield number, _mark_padded(cells, lines[number - 1 : reader.line_num])
                number = reader.line_num + 1
        except csv.Error as error:
            if strict:
                raise line_error(self.path, number, f"{error}. Check its quotes.") from None

    def _take_header(self, rows: list[Row]) -> tuple[list[str] | None, list[Row]]:
        """The header, if there is one, and the rows below. A doubtful row counts as data."""
        top = [cells for _, cells in rows[:SAMPLE]]
        start = next(
            (at for at, c in enumerate(top) if self._has_suffix(c) or self._has_file(c)), len(top)
        )
        headers = [at for at in range(start) if self._is_header(top[at])]
        if headers:
            # A title may mention "file" too. The header is the one that is as wide as the data.
            width = len(top[start]) if start < len(top) else 0
            at = min(reversed(headers), key=lambda at: len(top[at]) != width)
            return top[at], rows[at + 1 :]
        if start == 0 or start == len(top):
            return None, rows
        above, first = top[start - 1], top[start]
        over_numbers = [a for a, b in zip(above, first, strict=False) if NUMBER.fullmatch(b)]
        is_likely = any(over_numbers) or (self.wants_names and self._has_suffix(first))
        if len(above) == len(first) and is_likely and not any(map(NUMBER.fullmatch, above)):
            # A row of units has gaps or signs, and must not displace the names above it.
            is_units = start > 1 and not all(map(plain_name, above))
            at = start - 2 if is_units and _are_names(top[start - 2], len(first)) else start - 1
            return top[at], rows[at + 1 :]
        if sum(map(bool, first)) > 1 and all(sum(map(bool, cells)) == 1 for cells in top[:start]):
            lines = ", ".join(str(number) for number, _ in rows[:start])
            warn(f"{self.path}, line {lines}: taken as a title and left out.", stacklevel=2)
            return None, rows[start:]
        return None, rows

    def _fit(self, row: Row, header: list[str], separator: str) -> Row:
        number, cells = row
        if any(cells[len(header) :]):
            what = repr(separator) if len(separator) == 1 else "a space"
            problem = f"it has {len(cells)} fields, but the header has {len(header)}."
            raise line_error(self.path, number, f"{problem} Quote any value that holds {what}.")
        return number, (cells + [""] * len(header))[: len(header)]


def _are_names(cells: list[str], width: int) -> bool:
    return len(cells) == width and all(map(plain_name, cells))


def _mark_padded(cells: list[str], lines: list[str]) -> list[str]:
    """Note the cells with spaces inside their quotes, which ``csv`` does not tell from others."""
    if '"' not in lines[0] or all(cell == cell.strip() for cell in cells):
        return cells
    held = {cell.replace('""', '"') for cell in IN_QUOTES.findall("\n".join(lines))}
    return [Quoted.of(cell.strip(), cell) if cell in held else cell for cell in cells]
