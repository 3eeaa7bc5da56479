"""A part of a file, as a file of its own."""

import io
from typing import BinaryIO

from mpdata.storage.seekable import Seekable


class Window(Seekable, io.BufferedIOBase):
    """The ``size`` bytes of a stream from ``start`` on. Closing it closes that stream.

    It has no ``fileno``, through which a library would read the whole file instead.
    """

    def __init__(self, file: BinaryIO, start: int, size: int) -> None:
        self._file, self._start, self._size, self._position = file, start, size, 0

    def read(self, size: int | None = -1) -> bytes:
        count = self._ready(size)
        self._position += len(data := self._file.read(count))
        return data

    read1 = read

    def readline(self, size: int | None = -1) -> bytes:
        count = self._ready(size)
        self._position += len(data := self._file.readline(count))
        return data

    def close(self) -> None:
        self._file.close()
        super().close()

    def _ready(self, size: int | None) -> int:
        """Move the stream to this position. Returns how many of ``size`` bytes may be read."""
        self._file.seek(self._start + min(self._position, self._size))
        left = max(0, self._size - self._position)
        return left if size is None or size < 0 else min(size, left)
