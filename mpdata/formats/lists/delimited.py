"""Lists of files: CSV, TSV, other separators, whitespace-separated text and JSON Lines.

The separator and the header are found from the one thing that every row has: a file name.
"""

import csv
import functools
import itertools
import json
import os
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from mpdata.errors import RecordError
from mpdata.formats.lists.text import line_error, read_lines

SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".json", ".jsonl", ".ndjson", ".list", ".lst", ".scp")
SAMPLE = 60
WORD = re.compile(r'"([^"]*)"(?!\S)|(\S+)')
NUMBER = re.compile(r"[-+]?\d+([.,]\d*)?")

Row = tuple[int, list[Any]]  # line number, cells


@dataclass
class Table:
    """A list file's cells. They are text, except that JSON values stay as they are."""

    path: str
    header: list[str] | None
    rows: list[list[Any]]  # as wide as the header, if there is one
    lines: list[int]  # the line on which each row begins
    separator: str = ""  # a space for any whitespace, and empty for JSON


def plain_name(name: object) -> str:
    """A column's name without case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", str(name)).lower()


def locate(name: str, folders: Sequence[str]) -> str:
    """The absolute path of a listed file: in the first folder that has it, else in the first."""
    spellings = dict.fromkeys([name.replace("\\", "/"), name])
    if not name.isascii():  # macOS may write an accent apart from its letter
        forms = (unicodedata.normalize(form, s) for s in spellings for form in ("NFC", "NFD"))
        spellings = dict.fromkeys([*spellings, *forms])
    paths = [os.path.join(f, os.path.expanduser(s)) for f in folders for s in spellings]
    return os.path.abspath(next(filter(os.path.isfile, paths), paths[0]))


def read_table(
    path: str, suffixes: tuple[str, ...], path_names: Collection[str], exists: Callable[[str], bool]
) -> Table:
    """Read a list, whatever its separator, encoding and column order.

    Args:
        suffixes: How the listed files' names end, in lower case.
        path_names: What a header may call their column, as ``plain_name`` gives it.
        exists: Whether a cell names a file that is there. It is asked of the first rows only.
    """
    lines = read_lines(path)
    # No line of JSON can begin with a comment's mark.
    bare = ["" if line.lstrip().startswith(("#", "//")) else line for line in lines]
    first = next((line.strip() for line in bare if line.strip()), "")
    looks_like_json = re.match(r'\{\s*("|$)|\[\s*(["{[\d]|$)', first) and not _title_like(first)
    under_title = any(line.startswith('{"') for line in bare[:5])  # the title is then named
    if looks_like_json or under_title or path.lower().endswith((".json", ".jsonl", ".ndjson")):
        table = _read_json(path, bare)
    else:
        table = _Text(path, lines, suffixes, path_names, functools.cache(exists)).read()
    if not table.rows:
        raise RecordError(f"{path} lists no files.")
    return table


def _title_like(line: str) -> bool:
    return re.match(r"\[\d[^,]*\]", line) is not None  # a name such as "[1] take.wav"


def _read_json(path: str, lines: list[str]) -> Table:
    values = []
    try:
        whole = json.loads("\n".join(lines))
    except (ValueError, RecursionError):
        whole = None
    if isinstance(whole, list) and all(isinstance(value, dict | list) for value in whole):
        values = list(enumerate(whole, 1))  # one array: its rows have no lines of their own
    else:
        for number, line in enumerate(lines, 1):
            try:
                values += [(number, json.loads(line))] if line.strip() else []
            except (ValueError, RecursionError) as error:
                problem = f"it is not one whole JSON value ({getattr(error, 'msg', error)})."
                raise line_error(path, number, problem) from None
    numbers = [number for number, _ in values]
    for number, value in values:
        if not isinstance(value, dict | list) or type(value) is not type(values[0][1]):
            raise line_error(path, number, "every line must be an object, or every line an array.")
    if not values or isinstance(values[0][1], list):
        return Table(path, None, [value for _, value in values], numbers)
    header = list(dict.fromkeys(key for _, value in values for key in value))
    return Table(path, header, [[value.get(key) for key in header] for _, value in values], numbers)


@dataclass
class _Text:
    path: str
    lines: list[str]
    suffixes: tuple[str, ...]
    path_names: Collection[str]
    exists: Callable[[str], bool]

    def read(self) -> Table:
        # Excel's way to state the separator.
        if self.lines and (stated := re.fullmatch(r'"?sep=(.)"?[,;\s]*', self.lines[0], re.I)):
            self.lines[0] = ""
            separator = stated[1]
        else:
            separator = max(["\t", "|", ";", ",", "path first", "words"], key=self._score)
        rows = [row for row in self._split(separator, self.lines, True) if not self._remark(row[1])]
        header, rows = self._take_header(rows)
        if header is not None:
            rows = [self._fit(row, header, separator) for row in rows if row[1] != header]
        elif rows:
            # A spreadsheet's empty columns, on either side.
            width = max(len(cells) for _, cells in rows)
            used = [at for at in range(width) if any(any(c[at : at + 1]) for _, c in rows)]
            rows = [(number, cells[used[0] : used[-1] + 1]) for number, cells in rows]
        shown = separator if len(separator) == 1 else " "
        return Table(self.path, header, [row[1] for row in rows], [row[0] for row in rows], shown)

    def _named(self, cells: list[str]) -> bool:
        return any(cell.lower().endswith(self.suffixes) for cell in cells)

    def _found(self, cells: list[str]) -> bool:
        return any(self.exists(cell) for cell in cells if cell)

    def _is_header(self, cells: list[str]) -> bool:
        return not self._named(cells) and any(plain_name(c) in self.path_names for c in cells)

    def _remark(self, cells: list[str]) -> bool:
        if not cells[0].startswith("#") or self._is_header(cells):
            return False
        return cells[0].startswith("# ") or not (self._named(cells) or self._found(cells))

    def _score(self, separator: str) -> tuple[int, ...]:
        sample = list(itertools.islice(filter(str.strip, self.lines), SAMPLE))
        rows = [cells for _, cells in self._split(separator, sample, False)]
        if len(separator) == 1:
            rows = [cells for cells in rows if len(cells) > 1]
        widths = Counter(map(len, rows)).most_common(1)
        found, named = sum(map(self._found, rows)), sum(map(self._named, rows))
        agreeing = widths[0][1] if widths and (len(separator) == 1 or found or named) else 0
        # A few missing files must not decide, nor a title that happens to split.
        clear = len(separator) == 1 and 2 * agreeing > len(sample)
        return found, named, clear, agreeing

    def _split(self, separator: str, lines: list[str], strict: bool) -> list[Row]:
        cut: Iterable[Row]
        if len(separator) > 1:
            cut = enumerate((self._words(line, separator) for line in lines), 1)
        elif separator in ",;" or self._is_quoted(separator, lines):
            cut = self._unquote(separator, lines, strict)
        else:
            cut = enumerate((line.split(separator) for line in lines), 1)
        stripped = ((number, [cell.strip() for cell in cells]) for number, cells in cut)
        return [row for row in stripped if any(row[1])]

    def _words(self, line: str, rule: str) -> list[str]:
        if rule == "path first" and '"' not in line[:1]:
            for word in re.finditer(r"\S+", line):
                if word[0].lower().endswith(self.suffixes):
                    return [line[: word.end()], *line[word.end() :].split()]
        return [quoted or bare for quoted, bare in WORD.findall(line)]

    def _is_quoted(self, separator: str, lines: list[str]) -> bool:
        """Speech lists keep quotes as they are. A spreadsheet doubles them, or wraps a name."""
        cells = [c.strip() for line in lines if '"' in line for c in line.split(separator)]
        cells = [cell for cell in cells if '"' in cell]
        if not all(re.fullmatch(r'"([^"]|"")*"', cell) for cell in cells):
            return False
        inner = [cell[1:-1] for cell in cells]
        wraps_name = self._named(inner) or self._found(inner[:SAMPLE])
        return wraps_name or any('""' in cell for cell in inner)

    def _unquote(self, separator: str, lines: list[str], strict: bool) -> Iterator[Row]:
        ended = (line + "\n" for line in lines)
        reader = csv.reader(ended, delimiter=separator, skipinitialspace=True)
        number = 1
        try:
            for cells in reader:
                swallowed = lines[number : reader.line_num]
                if strict and any(self._named(line.split(separator)) for line in swallowed):
                    raise csv.Error("a quote opens here and takes in the rows below")
                yield number, cells
                number = reader.line_num + 1
        except csv.Error as error:
            if strict:
                raise line_error(self.path, number, f"{error}. Check its quotes.") from None

    def _take_header(self, rows: list[Row]) -> tuple[list[str] | None, list[Row]]:
        """The header, if there is one, and the rows below. A doubtful row counts as data."""
        top = [cells for _, cells in rows[:SAMPLE]]
        start = next((at for at, c in enumerate(top) if self._named(c) or self._found(c)), len(top))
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
        if len(above) == len(first) and any(over_numbers) and not any(map(NUMBER.fullmatch, above)):
            return above, rows[start:]
        if sum(map(bool, first)) > 1 and all(sum(map(bool, cells)) == 1 for cells in top[:start]):
            lines = ", ".join(str(number) for number, _ in rows[:start])
            warnings.warn(
                f"{self.path}, line {lines}: taken as a title and left out.", stacklevel=2
            )
            return None, rows[start:]
        return None, rows

    def _fit(self, row: Row, header: list[str], separator: str) -> Row:
        number, cells = row
        if any(cells[len(header) :]):
            what = repr(separator) if len(separator) == 1 else "a space"
            problem = f"it has {len(cells)} fields, but the header has {len(header)}."
            raise line_error(self.path, number, f"{problem} Quote any value that holds {what}.")
        return number, (cells + [""] * len(header))[: len(header)]
