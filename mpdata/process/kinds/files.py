"""Plain binary and text files."""

import codecs
import contextlib
import gc
import io
import sys
from typing import Any, BinaryIO

from mpdata.process.descriptors import locate
from mpdata.process.kinds import KINDS, HandleKind, Recipe, closed_file, require_read_only
from mpdata.process.kinds.attributes import keeping_attributes

BLOCK = 1 << 20


@KINDS.register
class File(HandleKind):
    label = "file"
    classes = (
        *("_io.FileIO", "_io.TextIOWrapper"),
        *("_io.BufferedReader", "_io.BufferedWriter", "_io.BufferedRandom"),
    )
    openers = ("open", "io.open", "builtins.open")
    reads_from = ("buffer", "raw")
    suffixes, priority = ("",), -1  # It takes every path that no other kind does.
    opens_streams = True

    def open(self, source: str | BinaryIO) -> BinaryIO:
        return open_binary(source)

    def recipe(self, file: Any) -> Recipe | None:
        if file is sys.stdout or file is sys.stderr:
            return None
        if file.closed:  # This is typically left by `with open(...) as self.file`.
            return closed_file, ()
        require_read_only(not file.writable())
        if isinstance(file, io.TextIOWrapper):
            state = file.buffer, file.encoding, file.errors, _newline(file), _text_position(file)
            return keeping_attributes(file, (text_file, state))
        raw = getattr(file, "raw", file)
        if not isinstance(raw, io.FileIO):
            return None
        recipe = binary_file, (locate(raw.name, raw.fileno()), file.tell(), file is not raw)
        return keeping_attributes(file, recipe, "name")

    def is_safe_to_share(self, file: io.IOBase, names_used: set[str]) -> bool:
        reads_by_offset = bool({"pread", "preadv", "mmap"} & names_used)
        is_log = not file.readable()
        return is_log or (reads_by_offset and not isinstance(file, io.TextIOWrapper))


class Reader(io.BufferedReader):
    """A binary file that closes without a warning when its last user lets go of it."""

    def __del__(self) -> None:
        self.close()


def open_binary(source: str | BinaryIO) -> BinaryIO:
    return Reader(io.FileIO(source)) if isinstance(source, str) else source


def binary_file(path: str, position: int, buffered: bool) -> BinaryIO:
    file = open_binary(path) if buffered else io.FileIO(path)
    file.seek(position)
    return file


def text_file(
    buffer: BinaryIO, encoding: str, errors: str, newline: str | None, position: int
) -> io.TextIOWrapper:
    file = io.TextIOWrapper(buffer, encoding, errors, newline)
    file.seek(position)
    return file


def _text_position(file: Any) -> int:
    """``file.tell()``, which Python refuses after ``next(file)``. The file keeps its place."""
    with contextlib.suppress(OSError):
        return file.tell()
    # The file has decoded its bytes up to here, and has not yet given out the last characters.
    end = file.buffer.tell()
    place = _characters_before(file, end)
    with contextlib.suppress(UnicodeError):  # The fault lies in bytes after the end.
        while file.read(1) and file.buffer.tell() == end:
            place -= 1
    file.seek(0)
    for done in range(0, place, BLOCK):
        file.read(min(BLOCK, place - done))
    return file.tell()


def _characters_before(file: Any, end: int) -> int:
    decoder: Any = codecs.getincrementaldecoder(file.encoding)(file.errors or "strict")
    if (newline := _newline(file)) in (None, ""):
        decoder = io.IncrementalNewlineDecoder(decoder, translate=newline is None)
    buffer = file.buffer
    try:
        buffer.seek(0)
        blocks = (buffer.read(min(BLOCK, end - done)) for done in range(0, end, BLOCK))
        count = sum(len(decoder.decode(block)) for block in blocks)
        return count + len(decoder.decode(b"", not buffer.read(1)))
    finally:
        buffer.seek(end)


def _newline(file: io.TextIOWrapper) -> str | None:
    """The ``newline`` that a text file was opened with, for which it has no attribute."""
    parts = gc.get_referents(file)
    decoder = next((p for p in parts if isinstance(p, io.IncrementalNewlineDecoder)), None)
    if decoder is None:
        return next(p for p in parts if isinstance(p, str) and p in ("\n", "\r", "\r\n"))
    state = decoder.getstate()
    try:
        decoder.reset()
        return "" if "\r" in decoder.decode("\r\n".encode(file.encoding), True) else None
    finally:
        decoder.setstate(state)
