"""The lines of a text file, in whatever encoding a person's editor or spreadsheet chose."""

import codecs
import os
import re

from mpdata.errors import RecordError, unreadable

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


def line_error(path: str, line: int, problem: str) -> RecordError:
    return RecordError(f"{path}, line {line}: {problem}")


def read_lines(path: str) -> list[str]:
    """Every line without its ending, from UTF-8, UTF-16, UTF-32 or cp1252."""
    lines: list[str] = []
    try:
        with open(path, encoding=_encoding(path), errors="surrogateescape") as file:
            while line := file.readline(MAX_LINE + 1):
                line = line.removesuffix("\n")
                if len(line) > MAX_LINE:
                    problem = f"it is over the limit of {MAX_LINE:,} characters. Is this a list?"
                    raise line_error(path, len(lines) + 1, problem)
                if "\0" in line:
                    raise line_error(path, len(lines) + 1, "it is not text. Is this a list?")
                # Files that were joined end to end keep their marks. DOS ends a file with Ctrl-Z.
                lines.append(line.lstrip("\ufeff").rstrip("\x1a"))
    except UnicodeError as error:
        raise unreadable(path, f"{error}. Save it as UTF-8.") from None
    except OSError as error:
        raise unreadable(path, error) from error
    return _from_cp1252(path, lines) if any(map(NOT_UTF8.search, lines)) else lines


def _encoding(path: str) -> str:
    if os.path.exists(path) and not os.path.isfile(path):  # opening a pipe would hang
        raise OSError("it is not a regular file")
    with open(path, "rb") as file:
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
