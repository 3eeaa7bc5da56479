"""A part of a file, shown to a decoder as a whole file whose header is true."""

import io
import os
from collections.abc import Sequence
from typing import Any, BinaryIO, NamedTuple

from mpdata.formats.audio import tags

HEADERS = {b"WAVEfmt ": "WAV", b"fLaC\0\0\0\x22": "FLAC", b"OggS\0\2" + bytes(8): "Ogg"}


class Part(NamedTuple):
    """One of the recordings that lie end to end in a file. Most files have one."""

    start: int
    end: int
    # A position in the part, and the bytes, in hex, that its header should have had there.
    patches: Sequence[tuple[int, str]] = ()


class View(io.RawIOBase):
    """The bytes of a part, patched. Closing it closes ``file``."""

    def __init__(self, file: BinaryIO, part: Part) -> None:
        self._file, self._start, self._size, self._at = file, part.start, part.end - part.start, 0
        self._patches = [(at, bytes.fromhex(data)) for at, data in part.patches]

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = max(0, offset + (0, self._at, self._size)[whence])
        return self._at

    def readinto(self, buffer: Any) -> int:
        if self._at >= self._size:
            return 0
        self._file.seek(self._start + self._at)
        data = bytearray(self._file.read(min(len(buffer), self._size - self._at)))
        for at, patch in self._patches:
            first, last = max(at, self._at), min(at + len(patch), self._at + len(data))
            if first < last:
                data[first - self._at : last - self._at] = patch[first - at : last - at]
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)

    def close(self) -> None:
        self._file.close()
        super().close()


def refuse_other_formats(file: BinaryIO, start: int, end: int, own: str) -> None:
    """Raise if a file of another format was appended among these bytes."""
    for mark, name in HEADERS.items():
        if name != own and any(tags.find_all(file, mark, start, end)):
            raise ValueError(f"it joins {name} to {own} byte for byte. Split it")


def mixed(first: tuple[int, int], other: tuple[int, int]) -> ValueError:
    """The error for a file whose channels and rate change on the way."""
    one, two = (f"{channels} channel(s) at {rate} Hz" for channels, rate in (first, other))
    return ValueError(f"it joins audio of {one} to audio of {two}. Split or convert it")
