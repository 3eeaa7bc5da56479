"""The seam for list files: from a list's lines to a table of rows."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from mpdata.errors import Problem, RecordError
from mpdata.formats.lists.text import ListText
from mpdata.plugins import Registry

SAMPLE = 60  # The rows that a guess about a list looks at.
NUMBER = re.compile(r"[-+]?\d+([.,]\d*)?")


class Expected(NamedTuple):
    """What the dataset that reads a list expects it to name."""

    media: str  # "audio" or "images"
    suffixes: tuple[str, ...]  # How the listed files' names end, in lower case.
    path_names: Collection[str]  # What a header may call their column, as ``plain_name`` gives it.
    exists: Callable[[str], bool]  # Whether a cell names a file that is there.


@dataclass
class Table:
    """A list's cells. They are text, except that JSON values stay as they are."""

    path: str  # The file that ``lines`` refers to.
    header: list[str] | None  # With None, the dataset works out the columns from their content.
    rows: list[list[Any]]  # As wide as the header, if there is one.
    lines: list[int]  # The line on which each row begins.
    separator: str = ""  # A space stands for any whitespace.
    # True if the dialect chose the header's names, so that the dataset must not guess. Audio has
    # path, id, speaker, text, normalized_text, and offset, end and duration in seconds. Images
    # have path, pid, camid and dsetid.
    has_roles: bool = False


class Dialect(Protocol):
    """A kind of list. A new one subclasses this, and is decorated with ``@DIALECTS.register``."""

    suffixes: tuple[str, ...] = ()  # Any that mark a list and that no other dialect has.
    priority: int = 0  # The general dialects, JSON and delimited text, have less and come last.

    def recognises(self, text: ListText, expected: Expected) -> bool:
        """Whether the list's name or lines show this dialect."""

    def read(self, text: ListText, expected: Expected) -> Table:
        """The rows. Raise ``line_error`` for a bad line, and pass over blank ones."""


DIALECTS: Registry[Dialect] = Registry(__package__)


def is_list(path: str) -> bool:
    return any(path.lower().endswith(dialect.suffixes) for dialect in DIALECTS)


def read_table(text: ListText, expected: Expected) -> Table:
    """Read a list in the first dialect that recognises it."""
    table = next(one for one in DIALECTS if one.recognises(text, expected)).read(text, expected)
    if not table.rows:
        raise RecordError(
            f"{table.path} lists no files.", [Problem(table.path, "it lists no files.")]
        )
    return table


def plain_name(name: object) -> str:
    """A column's name without case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", str(name)).lower()
