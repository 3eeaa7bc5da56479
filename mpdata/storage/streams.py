"""Remote files as seekable streams, and the pieces of them that a process keeps."""

import collections
import contextlib
import io
import threading
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from mpdata.errors import unreadable
from mpdata.process.locks import process_lock
from mpdata.storage.network import per_process
from mpdata.storage.seekable import Seekable

PAGE = 4096
SMALL_FILE = 2**15  # One request for all of it costs less than a few for its parts.
MOST_AHEAD = 2**20
MOST_KEPT, MOST_PIECES = 2**26, 32  # The bytes in a process, and the pieces of one file.

Piece = tuple[int, bytes]  # An offset, and the bytes that lie there.


class Pieces:
    """The pieces that were fetched last, by file."""

    def __init__(self) -> None:
        self._files: collections.OrderedDict[Hashable, list[Piece]] = collections.OrderedDict()
        self._size = 0

    def find(self, file: Hashable, start: int, stop: int) -> Piece | None:
        with process_lock("pieces"):
            for offset, data in self._files.get(file, ()):
                if offset <= start and stop <= offset + len(data):
                    self._files.move_to_end(file)
                    return offset, data
        return None

    def add(self, file: Hashable, piece: Piece) -> None:
        if visit.indexed is not None:
            visit.indexed.add(file)
        with process_lock("pieces"):
            kept = [*self.drop(file), piece]
            if len(kept) > MOST_PIECES or sum(len(data) for _, data in kept) > MOST_KEPT // 2:
                kept = [each for each in kept[:1] if len(each[1]) <= SMALL_FILE] + kept[-1:]
            self._files[file] = kept
            self._size += _cost(kept)
            while self._size > MOST_KEPT:
                self.drop(next(iter(self._files)))

    def drop(self, file: Hashable) -> list[Piece]:
        with process_lock("pieces"):
            dropped = self._files.pop(file, [])
            self._size -= _cost(dropped)
            return dropped


def _cost(kept: list[Piece]) -> int:
    return sum(max(len(data), PAGE) for _, data in kept)


def pieces() -> Pieces:
    return per_process("pieces", Pieces)


class _Visit(threading.local):
    is_open = False
    indexed: set[Hashable] | None = None  # The files whose pieces serve only to read a header.
    failure: OSError | None = None


visit = _Visit()


@contextlib.contextmanager
def visiting() -> Iterator[None]:
    """Raise the failure of any stream inside, even if a decoder took it for the end of the file."""
    before = visit.is_open, visit.failure
    visit.is_open, visit.failure = True, None
    try:
        yield
    except Exception:
        if visit.failure is None:
            raise
    finally:
        failure = visit.failure
        visit.is_open, visit.failure = before
    if failure is not None:
        raise failure


@contextlib.contextmanager
def noting_failure(path: str) -> Iterator[None]:
    """Tell the visit of a read that fails. Its later reads then fail at once."""
    if visit.failure is not None:
        raise visit.failure
    try:
        yield
    except OSError as error:
        visit.failure = unreadable(path, error) if visit.is_open else None
        raise


@contextlib.contextmanager
def reading_header() -> Iterator[None]:
    """A visit during which ranges are kept too. All that it fetched is dropped at its end."""
    before, visit.indexed = visit.indexed, (files := set[Hashable]())
    try:
        with visiting():
            yield
    finally:
        visit.indexed = before
        for file in files:
            pieces().drop(file)


class RemoteFile(Seekable, io.BufferedIOBase):
    """It holds no connection. It fetches little after a seek, and more as reading goes on.

    Args:
        fetch: Gives a piece that holds the bytes from ``start`` to ``stop``.
    """

    def __init__(self, key: Hashable, size: int, fetch: Callable[[int, int], Piece]) -> None:
        self._key, self._size, self._fetch = key, size, fetch
        self._position = self._run = 0  # The run is the bytes read since the last seek.
        self._piece: Piece = (0, b"")

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        before, position = self._position, super().seek(offset, whence)
        if not 0 <= position - before <= PAGE:
            self._run = 0
        return position

    def read(self, size: int | None = -1) -> bytes:
        if self.closed:
            raise ValueError("I/O operation on closed file.")
        stop = self._size if size is None or size < 0 else min(self._position + size, self._size)
        at, parts = self._position, []
        while at < stop:
            if not self._piece[0] <= at < self._piece[0] + len(self._piece[1]):
                self._piece = pieces().find(self._key, at, at + 1) or self._fetched(at, stop)
            offset, data = self._piece
            parts.append(data[at - offset : stop - offset])
            at += len(parts[-1])
        self._position, self._run = at, self._run + at - self._position
        offset, data = self._piece
        if len(data) > MOST_AHEAD:  # Hundreds of streams may stay open.
            self._piece = at, data[at - offset : at - offset + MOST_AHEAD]
        return b"".join(parts)

    read1 = read

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        try:
            data = self.read(len(target))
        except OSError:
            # libsndfile calls through cffi, which could only print the error.
            if visit.is_open and type(buffer).__module__ == "_cffi_backend":
                return 0
            raise
        target[: len(data)] = data
        return len(data)

    def _fetched(self, start: int, stop: int) -> Piece:
        ahead = min(2 * self._run, MOST_AHEAD)
        piece = self._fetch(*widened(start, max(stop, start + ahead), self._size))
        pieces().add(self._key, piece)
        return piece


def widened(start: int, stop: int, size: int) -> tuple[int, int]:
    """A range that is worth a request. Parsers that read near the end soon read all of the end."""
    if size <= SMALL_FILE:
        return 0, size
    return min(start, size - PAGE), min(max(stop, start + PAGE), size)
