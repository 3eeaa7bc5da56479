"""A part of a file, as a file of its own."""

import io
import os
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO, cast

import numpy as np

from mpdata.storage.store import Range

# The bytes that a read fetches at least. It doubles, up to a limit, while reads follow each other.
LOCAL_AHEAD = (8 << 10, 64 << 10)
REMOTE_AHEAD = (32 << 10, 1 << 20)


def open_window(
    read_ranges: Callable[[Sequence[Range]], None], start: int, size: int, is_remote: bool
) -> BinaryIO:
    """A seekable stream of the ``size`` bytes from ``start`` on."""
    ahead = REMOTE_AHEAD if is_remote else LOCAL_AHEAD
    return cast(BinaryIO, Window(read_ranges, start, size, ahead))


class Window(io.BufferedIOBase):
    """It reads by range, so it holds no descriptor or connection that a fork could share."""

    def __init__(
        self,
        read_ranges: Callable[[Sequence[Range]], None],
        start: int,
        size: int,
        ahead: tuple[int, int],
    ) -> None:
        self._read_ranges, self._start, self._size = read_ranges, start, size
        self._least, self._most = ahead
        self._position = self._held_at = 0
        self._held = b""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if (position := int(offset) + (0, self._position, self._size)[whence]) < 0:
            raise OSError("cannot seek to before the start of the file")
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        if self.closed:
            raise ValueError("read of closed file")
        left = max(0, self._size - self._position)
        count = left if size is None or size < 0 else min(size, left)
        at = self._position - self._held_at
        data = self._held[at : at + count] if at >= 0 else b""
        if missing := count - len(data):
            start = self._position + len(data)
            follows = start == self._held_at + len(self._held)
            ahead = min(max(self._least, 2 * len(self._held) * follows), self._most)
            array = np.empty(min(max(missing, ahead), self._size - start), np.uint8)
            self._read_ranges([(self._start + start, array)])
            data += array[:missing].tobytes()
            kept = array[-self._most :]
            self._held, self._held_at = kept.tobytes(), start + len(array) - len(kept)
        self._position += count
        return data

    def read1(self, size: int = -1) -> bytes:
        return self.read(self._least if size < 0 else size)

    def peek(self, size: Any = 0) -> bytes:
        """``readline`` would otherwise read byte by byte."""
        data = self.read(256)
        self._position -= len(data)
        return data

    def close(self) -> None:
        self._held = b""
        super().close()
