"""The lines of a text file, in whatever encoding a person's editor or spreadsheet chose."""

import os

from mpdata.errors import line_error, unreadable, warn
from mpdata.formats.lists.list_file import ListFile
from mpdata.storage.mounts import Storage
from mpdata.storage.paths import absolute
from mpdata.storage.store import Store

MAX_LINE = 1_000_000
UNICODE = (
    *("ascii", "utf-8", "utf-8-sig"),
    *("utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
)
# Only one code page of single bytes is offered. A list is mostly file names, and with a few
# accents among them chardet often takes cp1252 for Baltic or Cyrillic.
LEGACY = ("cp1252", "gb18030", "big5hkscs", "cp932", "cp949")
STATE_IT = "pass the list as mpdata.ListFile(path, encoding=...), or save it as UTF-8."


class ListText:
    """The lines of a list file, and of the files beside it that belong to it."""

    def __init__(self, storage: Storage, path: str, stated: ListFile | None = None) -> None:
        self.storage, self.path, self.stated = storage, path, stated
        self.columns = stated.columns if stated else None
        self.encoding = stated.encoding if stated else None
        self.lines = read_lines(storage.of(path), path, self.encoding)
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
            self.others[path] = ListText(self.storage, path, self.stated)
        return self.others.get(path)


def read_lines(store: Store, path: str, encoding: str | None = None) -> list[str]:
    """Every line without its ending. Without an ``encoding``, chardet names one."""
    data = _read_bytes(store, path)
    codec = encoding or _detect(path, data)
    try:
        lines = _split(data.decode(codec))
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        problem = f"it is not {codec} text. To name the right encoding, {STATE_IT}"
        raise line_error(path, line, problem, can_skip=False) from None
    for number, text in enumerate(lines, 1):
        if len(text) > MAX_LINE:
            problem = f"it is over the limit of {MAX_LINE:,} characters. Is this a list?"
            raise line_error(path, number, problem)
        if "\0" in text:
            raise line_error(path, number, "it is not text. Is this a list?")
    if not encoding and codec not in UNICODE:
        example = next((text for text in lines if not text.isascii()), "")
        start = max(0, next((n for n, c in enumerate(example) if not c.isascii()), 0) - 20)
        warn(
            f"{path} is not UTF-8, so it is read as {codec}, which is a guess. It gives "
            f"{example[start : start + 60]!r}. To confirm or correct that, {STATE_IT}",
            stacklevel=2,
        )
    return lines


def _read_bytes(store: Store, path: str) -> bytes:
    try:
        store.stat(path)  # This refuses a pipe, which would hang the open.
        with store.open(path) as file:
            data: bytes = file.read()
    except Exception as error:  # Each kind of archive has errors of its own.
        raise unreadable(path, error) from error
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise unreadable(path, "it is a workbook or an archive, not text. Save the list as CSV.")
    return data


def _detect(path: str, data: bytes) -> str:
    import chardet

    found = chardet.detect(
        data.removesuffix(b"\x1a"),  # DOS ends a file with Ctrl-Z.
        max_bytes=len(data) + 1,
        include_encodings=UNICODE + LEGACY,
        prefer_superset=False,
        compat_names=False,
    )
    if found["encoding"] is None:
        raise unreadable(path, f"it is not text. If it is a list all the same, {STATE_IT}")
    return found["encoding"]


def _split(text: str) -> list[str]:
    # str.splitlines would also cut at characters that a transcript may hold.
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    if not lines[-1]:
        lines.pop()
    # Files that were joined end to end keep their byte order marks.
    return [line.lstrip("\ufeff").rstrip("\x1a") for line in lines]
