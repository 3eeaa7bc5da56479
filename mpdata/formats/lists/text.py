"""The lines of a text file, in whatever encoding a person's editor or spreadsheet chose."""

import codecs
import io
import os
import re

from mpdata.errors import RecordError, line_error, unreadable
from mpdata.formats.lists.list_file import ListFile
from mpdata.storage.mounts import Storage
from mpdata.storage.paths import absolute
from mpdata.storage.store import Store

MAX_LINE = 1_000_000
MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
NOT_UTF8 = re.compile("[\udc80-\udcff]")
# Western text has few accented letters in a row. Cyrillic, Greek or Chinese text has many.
NOT_WESTERN = re.compile("[\udc80-\udcff]{5}|[\udc81\udc8d\udc8f\udc90\udc9d]")


class ListText:
    """The lines of a list file, and of the files beside it that belong to it."""

    def __init__(self, storage: Storage, path: str, stated: ListFile | None = None) -> None:
        self.storage, self.path, self.stated = storage, path, stated
        self.lines = read_lines(storage.of(path), path)
        self.others: dict[str, ListText] = {}  # The files that ``beside`` has read, by path.
        self.counts_lines = True  # False if its rows are numbered in their order instead.

    def beside(self, name: str) -> "ListText | None":
        """Another file in the list's folder, or None if there is none of that name."""
        path = absolute(name, os.path.dirname(self.path))
        if (
            path not in self.others
            and self.storage.exists(path)
            and not self.storage.is_folder(path)
        ):
            self.others[path] = ListText(self.storage, path)
        return self.others.get(path)


def read_lines(store: Store, path: str) -> list[str]:
    """Every line without its ending, from UTF-8, UTF-16, UTF-32 or cp1252."""
    lines: list[str] = []
    try:
        encoding = _encoding(store, path)
        with io.TextIOWrapper(store.open(path), encoding, "surrogateescape") as file:
            while line := file.readline(MAX_LINE + 1):
                line = line.removesuffix("\n")
                if len(line) > MAX_LINE:
                    problem = f"it is over the limit of {MAX_LINE:,} characters. Is this a list?"
                    raise line_error(path, len(lines) + 1, problem)
                if "\0" in line:
                    raise line_error(path, len(lines) + 1, "it is not text. Is this a list?")
                # Files that were joined end to end keep their marks. DOS ends a file with Ctrl-Z.
                lines.append(line.lstrip("\ufeff").rstrip("\x1a"))
    except RecordError:
        raise
    except UnicodeError as error:
        raise unreadable(path, f"{error}. Save it as UTF-8.") from None
    except Exception as error:  # Each kind of archive has errors of its own.
        raise unreadable(path, error) from error
    return _from_cp1252(path, lines) if any(map(NOT_UTF8.search, lines)) else lines


def _encoding(store: Store, path: str) -> str:
    store.stat(path)  # This refuses a pipe, which would hang the open.
    with store.open(path) as file:
        head = file.read(200)
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise OSError("it is a workbook or an archive, not text. Save the list as CSV.")
    for mark, encoding in MARKS.items():
        if head.startswith(mark):
            return encoding
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 4 and min(even, odd) < len(head) / 20:
        return "utf-16-be" if even > odd else "utf-16-le"
    return "utf-8"


def _from_cp1252(path: str, lines: list[str]) -> list[str]:
    first = next(number for number, line in enumerate(lines, 1) if NOT_UTF8.search(line))
    decoded = []
    for number, line in enumerate(lines, 1):
        if not line.isascii() and not NOT_UTF8.search(line):
            problem = f"it is not UTF-8, though line {number} is. Save the whole file as UTF-8."
            raise line_error(path, first, problem)
        raw = line.encode("utf-8", "surrogateescape")
        if NOT_WESTERN.search(raw.decode("ascii", "surrogateescape")):
            raise line_error(
                path, number, "it is neither UTF-8 nor cp1252. Save the file as UTF-8."
            )
        decoded.append(raw.decode("cp1252"))
    return decoded
