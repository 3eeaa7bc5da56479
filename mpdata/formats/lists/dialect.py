"""The seam for list files: from a list's lines to a table of rows.

A ``Dialect`` cuts lines into cells. A ``Schema`` knows a well-known set of columns in the table
that results, so it holds whichever separator or quoting the list was saved with.
"""

import itertools
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, NamedTuple, Protocol

from mpdata.errors import ArgumentError, Problem, RecordError, line_error
from mpdata.formats.lists.text import ListText
from mpdata.plugins import Registry
from mpdata.storage.mounts import Storage

SAMPLE = 60  # The rows, and the cells of a row, that a guess about a list looks at.
NUMBER = re.compile(r"[-+]?\d+([.,]\d*)?")
ROLES = {
    "audio": (
        *("path", "id", "speaker", "text", "normalized_text", "text_path"),
        *("offset", "end", "duration", "start_sample", "end_sample"),
    ),
    "images": ("path", "pid", "camid", "dsetid"),
    "arrays": ("path",),
}
ROLE_ALIASES = {"start": "offset"}


class Expected(NamedTuple):
    """What the dataset that reads a list expects it to name."""

    media: str  # "audio", "images" or "arrays"
    suffixes: tuple[str, ...]  # How the listed files' names end, in lower case.
    path_names: Collection[str]  # What a header may call their column, as ``plain_name`` gives it.
    exists: Callable[[str], bool]  # Whether a cell names a file that is there.
    has_root: bool = False  # Whether the user said where the files are.
    asked: Collection[str] = ()  # The columns that the user wants, which a header must name.

    def has_suffix(self, cell: object) -> bool:
        return isinstance(cell, str) and cell.lower().endswith(self.suffixes)

    def is_file(self, cell: object) -> bool:
        """Whether a cell looks like the name of a listed file, or is one."""
        name = as_name(cell)
        return self.has_suffix(name) or (isinstance(name, str) and name != "" and self.exists(name))


class Quoted(str):
    """A cell that was in quotes, as a name or a number needs it. A text uses ``as_written``."""

    written: str

    @classmethod
    def of(cls, cell: str, written: str) -> "Quoted":
        self = cls(cell)
        self.written = written
        return self


def as_name(cell: Any) -> Any:
    """A cell that names a file. A table with types holds the id of 12.wav as an int."""
    return str(cell) if isinstance(cell, Integral) and not isinstance(cell, bool) else cell


def as_written(cell: object) -> str:
    """A cell as a text: with the spaces at its ends if quotes held them."""
    return cell.written if isinstance(cell, Quoted) else str(cell)


@dataclass
class Table:
    """A list's cells. They are text, except that JSON values stay as they are."""

    path: str  # The file that ``lines`` refers to.
    header: list[str] | None  # With None, the dataset works out the columns from their content.
    rows: list[list[Any]]  # As wide as the header, if there is one.
    lines: list[int]  # The line on which each row begins.
    separator: str = ""  # A space stands for any whitespace.
    # True if the dialect chose the header's names, so that only those in ``ROLES`` have a role.
    has_roles: bool = False
    # The column that has a role whatever the header calls it, or None if no column has.
    roles: dict[str, int | None] = field(default_factory=dict)
    files: list[Any] | None = None  # Each row's file, if its cell is only a part of the path.

    def column(self, at: int, count: int | None = None) -> list[Any]:
        """The first ``count`` cells of a column, or all. An absent one is ""."""
        rows = itertools.islice(self.rows, count)
        return ["" if at >= len(row) or row[at] is None else row[at] for row in rows]

    def find(self, *names: str) -> int | None:
        """The column with the first of these plain names that the header has."""
        header = list(map(plain_name, self.header or ()))
        return next((header.index(name) for name in names if name in header), None)

    def has_width(self, width: int) -> bool:
        """Whether it has no header, and most of its first rows have this many cells."""
        return self.header is None and most(len(row) == width for row in self.rows[:SAMPLE])

    def join_from(self, at: int) -> None:
        """Make one text of each row's words from this column on."""
        for row in self.rows:
            words = row[at:]
            # Quotes around one word among others are a part of the text.
            if len(words) > 1:
                words = [f'"{w.written}"' if isinstance(w, Quoted) else w for w in words]
            row[at:] = [" ".join(map(as_written, words))]

    def name_columns(self, *names: str) -> None:
        """Give it a header. Short rows get empty cells, and a long one is refused."""
        check_size(self.path, len(names), self.rows)
        for line, row in zip(self.lines, self.rows, strict=True):
            if any(cell not in ("", None) for cell in row[len(names) :]):
                problem = f"it has {len(row)} fields, but the columns are {list(names)}."
                raise line_error(self.path, line, f"{problem} Does a value hold the separator?")
        self.header = list(names)
        self.rows = [(row + [""] * len(names))[: len(names)] for row in self.rows]

    def locate(self, expected: Expected, *ways: Callable[[list[Any]], Any]) -> None:
        """Set ``files`` by the first way from a row to a path that finds one, else by the first."""

        def finds(way: Callable[[list[Any]], Any]) -> bool:
            names = map(way, self.rows[:SAMPLE])
            return any(isinstance(name, str) and name and expected.exists(name) for name in names)

        self.files = list(map(next(filter(finds, ways), ways[0]), self.rows))


class HeldRows(ListText):
    """Rows in memory, which stand where a list does."""

    def __init__(self, storage: Storage, table: Table) -> None:
        self.storage, self.path, self.table = storage, table.path, table
        self.stated = self.columns = self.encoding = None
        self.lines, self.others, self.counts_lines = [], {}, False


class Dialect(Protocol):
    """A kind of list. A new one subclasses this, and is decorated with ``@DIALECTS.register``."""

    suffixes: tuple[str, ...] = ()  # Any that mark a list and that no other dialect has.
    priority: int = 0  # The general dialects, JSON and delimited text, have less and come last.
    media: str = ""  # "audio" or "images", if it lists only one of them.

    def recognises(self, text: ListText, expected: Expected) -> bool:
        """Whether the list's name or lines show this dialect."""

    def read(self, text: ListText, expected: Expected) -> Table:
        """The rows. Raise ``line_error`` for a bad line, and pass over blank ones."""


class Schema(Protocol):
    """A well-known set of columns. A new one is decorated with ``@SCHEMAS.register``."""

    media: str = "audio"

    def recognises(self, table: Table, expected: Expected) -> bool:
        """Whether the table's header or first rows show this schema."""

    def apply(self, table: Table, text: ListText, expected: Expected) -> None:
        """Name the columns if they have no names, and set their roles. Keep every column."""


DIALECTS: Registry[Dialect] = Registry(__package__)
SCHEMAS: Registry[Schema] = Registry(__package__)


def is_list(path: str) -> bool:
    return any(path.lower().endswith(dialect.suffixes) for dialect in DIALECTS)


def dialect_of(text: ListText, expected: Expected) -> Dialect:
    """The first dialect that recognises a list. Names for its columns leave the general ones."""
    is_named = isinstance(text.columns, list)
    return next(
        one
        for one in DIALECTS
        if one.media in ("", expected.media)
        and not (is_named and one.media)
        and one.recognises(text, expected)
    )


def read_table(text: ListText, expected: Expected) -> Table:
    """Read a list, and note what its schema and its user say of the columns."""
    if isinstance(text, HeldRows):
        table = text.table
    else:
        table = dialect_of(text, expected).read(text, expected)
    if not table.rows:
        raise RecordError(
            f"{table.path} lists no files.", [Problem(table.path, "it lists no files.")]
        )
    if isinstance(text.columns, list):
        _name_as_stated(table, text.columns)
        return table
    if not table.has_roles:
        known = (s for s in SCHEMAS if s.media == expected.media and s.recognises(table, expected))
        if schema := next(known, None):
            schema.apply(table, text, expected)
    if text.columns:
        _assign_as_stated(table, text.columns, ROLES[expected.media])
    return table


def _name_as_stated(table: Table, names: list[str]) -> None:
    width = max(map(len, table.rows))
    if width < len(names):
        problem = f"columns= has {len(names)} names, but no row has more than {width} fields."
        raise line_error(table.path, table.lines[0], problem, can_skip=False)
    if table.separator == " " and plain_name(names[-1]).endswith("text"):
        table.join_from(len(names) - 1)
    table.name_columns(*names)
    if "path" in names:
        table.roles["path"] = names.index("path")


def _assign_as_stated(table: Table, stated: dict[str, str | None], known: Collection[str]) -> None:
    if table.header is None:
        raise ArgumentError(
            f"{table.path} has no header with the names in columns={stated}. For a file with no "
            "header, pass the names of all its columns as a list."
        )
    roles: dict[str, int | None] = {}
    for given, name in stated.items():
        if (role := ROLE_ALIASES.get(given, given)) not in known:
            raise ArgumentError(
                f"columns= has the key {given!r}, which is no role. It maps a role to the file's "
                f"own name, and the roles are {', '.join(known)}."
            )
        if name is None and role in ("path", "pid"):
            raise ArgumentError(f"columns= must name a column for {role!r}, not None.")
        if name in table.header:
            roles[role] = table.header.index(name)
        else:
            roles[role] = None if name is None else table.find(plain_name(name))
        if name is not None and roles[role] is None:
            raise ArgumentError(
                f"columns= names {name!r}, but the columns of {table.path} are {table.header}."
            )
    if roles.get("path", table.roles.get("path")) != table.roles.get("path"):
        table.files = None
    if roles.keys() & {"offset", "end"}:  # Seconds that the user states replace a schema's samples.
        roles = {"start_sample": None, "end_sample": None} | roles
    taken = set(roles.values()) - {None, table.roles.get("path")}
    table.roles = {role: at for role, at in table.roles.items() if at not in taken} | roles


def check_size(path: str, width: int, rows: Collection[Collection[Any]]) -> None:
    """Refuse rows that, filled to this width, would take far more memory than their file."""
    if width * len(rows) > 1_000_000 + 50 * sum(map(len, rows)):
        cause = f"it has {width:,} columns, which most rows lack. Give the rows the same fields."
        raise RecordError(f"{path}: {cause}", [Problem(path, cause)])


def first_lines(text: ListText) -> list[str]:
    """The lines that a dialect is recognised by: the first that are neither blank nor comments."""
    lines = (line.strip() for line in text.lines)
    return list(itertools.islice((n for n in lines if n and not n.startswith("#")), SAMPLE))


def most(signs: Iterable[object]) -> bool:
    """Whether over half are true. A few bad rows must not hide what kind of list they are in."""
    votes = list(map(bool, signs))
    return 2 * sum(votes) > len(votes)


def plain_name(name: object) -> str:
    """A column's name without case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", str(name)).lower()
