"""The local file system.

A read opens the file and closes it again. That costs about as much as checking that a kept
handle's file is unchanged, and leaves nothing to evict, to inherit or to share between threads.
"""

import glob
import itertools
import operator
import os
from collections.abc import Iterable, Iterator, Sequence
from stat import S_IFREG, S_ISREG
from typing import BinaryIO

import numpy as np

from mpdata.errors import ReadError, unreadable
from mpdata.storage.paths import is_hidden
from mpdata.storage.store import (
    EXCERPT_HEAD,
    EXCERPT_PART,
    VERSIONS,
    Excerpt,
    Range,
    Store,
    stamp_of,
)

# Not blocking, or a pipe that took the file's place would hang the open.
FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0) | getattr(os, "O_NONBLOCK", 0)
_pread, _preadv = getattr(os, "pread", None), getattr(os, "preadv", None)  # Windows has none.
NO_STAMP = -1
MODE_SIZE_TIME = operator.attrgetter("st_mode", "st_size", "st_mtime_ns")
FILE_TYPE = 0o170000  # The bits of a mode that stat.S_IFMT keeps.


class LocalStore(Store):
    """It holds every path that no other store claims."""

    def list(self, folder: str, above: tuple[str, ...] = ()) -> Iterator[str | ReadError]:
        """Follows links unless they lead back up. A hidden folder is given without its files."""
        real = os.path.realpath(folder)
        try:
            entries = [] if real in above else [*os.scandir(folder)]
        except OSError as error:
            yield unreadable(folder, error)
            return
        for entry in entries:
            # is_file() needs no system call, but would raise in following a link to itself.
            if (
                entry.is_file(follow_symlinks=False)
                or is_hidden(entry.name)
                or not os.path.isdir(entry)
            ):
                yield entry.path
            else:
                yield from self.list(entry.path, (*above, real))

    def stat(self, path: str) -> tuple[int, int]:
        return _size_and_version(path, os.stat(path))

    def stamps(self, paths: Iterable[str]) -> np.ndarray:
        """The stamp of each regular file, even an empty one, and ``NO_STAMP`` for anything else."""
        rest, values = iter(paths), list[int]()
        while True:  # A loop in Python over the files would add a quarter to the time.
            try:
                values += itertools.chain.from_iterable(map(MODE_SIZE_TIME, map(os.stat, rest)))
                break
            except (OSError, ValueError):
                values += 0, 0, 0
        try:
            modes, sizes, times = np.fromiter(values, np.int64, len(values)).reshape(-1, 3).T
        except OverflowError:  # A file is dated after the year 2262.
            modes, sizes, times = np.array(values, object).reshape(-1, 3).T
        stamps = stamp_of(sizes.astype(np.uint64), (times % VERSIONS).astype(np.uint64))
        return np.where(modes & FILE_TYPE == S_IFREG, np.asarray(stamps, np.int64), NO_STAMP)

    def open(self, path: str) -> BinaryIO:
        return open(path, "rb")

    def local_path(self, path: str) -> str:
        return path

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path)

    def is_file(self, path: str) -> bool:
        return os.path.isfile(path)

    def exists(self, path: str) -> bool:
        return os.path.lexists(path)

    def glob(self, pattern: str) -> Iterable[str]:
        matches = set(map(os.path.abspath, glob.glob(pattern, recursive=True)))
        return (match for match in matches if not os.path.isdir(match))

    def read(self, path: str, stamp: int | None, limit: int) -> bytes | None:
        fd = os.open(path, FLAGS)
        try:
            if (size := _size_and_version(path, os.fstat(fd))[0]) > limit:
                return None
            data = os.read(fd, size)
            while len(data) < size and (more := os.read(fd, size - len(data))):
                data += more
            self._check_open(path, fd, stamp)
            return data
        finally:
            os.close(fd)

    def read_ranges(
        self, path: str, ranges: Sequence[Range], stamp: int | None, file: BinaryIO | None = None
    ) -> None:
        fd = os.open(path, FLAGS) if file is None else file.fileno()
        try:
            for offset, array in ranges:
                # One call usually fills the array. Otherwise the general way goes on, or says why.
                if _preadv is None or _preadv(fd, (array,), offset) < array.nbytes:
                    _size_and_version(path, os.fstat(fd))
                    with open(fd, "rb", buffering=0, closefd=False) as raw:
                        return super().read_ranges(path, ranges, stamp, file or raw)
            self._check_open(path, fd, stamp)
        finally:
            if file is None:
                os.close(fd)

    def read_bytes(self, path: str, offset: int, size: int, stamp: int | None) -> bytes:
        if _pread is not None:
            fd = os.open(path, FLAGS)
            try:
                if len(data := _pread(fd, size, offset)) == size:
                    self._check_open(path, fd, stamp)
                    return data
            finally:
                os.close(fd)
        return super().read_bytes(path, offset, size, stamp)

    def excerpt(self, path: str) -> Excerpt:
        if _pread is not None:
            fd = os.open(path, FLAGS)
            try:
                size, version = _size_and_version(path, os.fstat(fd))
                if (last := size - EXCERPT_PART) >= 0:
                    head = _pread(fd, EXCERPT_HEAD, 0)
                    parts = _pread(fd, EXCERPT_PART, last // 2) + _pread(fd, EXCERPT_PART, last)
                    return stamp_of(size, version), size, head, parts
            finally:
                os.close(fd)
        return super().excerpt(path)

    def _check_open(self, path: str, fd: int, stamp: int | None) -> None:
        """``check``, but quicker. A file with no link left was deleted or replaced."""
        status = os.fstat(fd)
        if stamp_of(status.st_size, status.st_mtime_ns) != stamp or not status.st_nlink:
            self.check(path, stamp)


LOCAL = LocalStore()


def _size_and_version(path: str, status: os.stat_result) -> tuple[int, int]:
    if not S_ISREG(status.st_mode):  # Reading a pipe would hang.
        raise unreadable(path, "it is not a regular file")
    return status.st_size, status.st_mtime_ns
