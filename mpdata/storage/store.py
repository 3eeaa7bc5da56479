"""The ``Store`` seam: one kind of place that holds files."""

import contextlib
import fnmatch
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import BinaryIO, Protocol, TypeVar

import numpy as np

from mpdata.errors import ReadError, unreadable
from mpdata.plugins import Registry
from mpdata.storage.blocks import Keep
from mpdata.storage.paths import AnyPath, is_hidden

CUT_SHORT = "the file ends before its data does"
SIZE_STEP, VERSIONS, STAMP_MASK = 0x9E3779B97F4A7C15, 2**32 - 5, 2**63 - 1
EXCERPT_HEAD, EXCERPT_PART = 4100, 512  # Apple's WAV headers fill 4096 bytes.

Whole = TypeVar("Whole", int, np.ndarray)  # An array must be of uint64.
# A file's stamp and size, its first bytes, and a part from its middle and one from its end.
Excerpt = tuple[int, int, bytes, bytes]
# An offset in a file, and the contiguous array to fill with the bytes that lie there.
Range = tuple[int, np.ndarray]


class Store(Protocol):
    """A place that holds files, such as the local disk or a zip.

    A new store subclasses this, is decorated with ``@STORES.register``, and implements ``list``,
    ``stat``, ``open`` and one of ``for_url`` and ``for_archive``. The other methods work through
    those, and a store overrides them where it has a quicker way.

    Methods take absolute paths, and raise ``FileNotFoundError`` for a missing file. A store is
    pickled with its dataset and used by several threads, so it must keep no open handle itself.
    """

    prefix: str = ""  # Every path in this store starts with it.
    suffixes: tuple[str, ...] = ()  # How the names of this kind of archive end, in lower case.
    is_remote: bool = False  # Whether reads mostly wait, so that many should run at once.

    @classmethod
    def for_url(cls, url: str, options: Mapping[str, object]) -> "Store | None":
        """The store of this URL, given the ``storage_options``, or None for another kind."""
        return None

    @classmethod
    def for_archive(cls, outer: "Store", path: str) -> "Store | None":
        """The store of the members of this file, or None if the file is of another kind."""
        return None

    def prepare(self, cache: AnyPath | None) -> None:
        """Read an archive's directory, which may be kept in the folder ``cache``."""
        return None

    def list(self, folder: str) -> Iterable[str | ReadError]:
        """Every file under a folder, at any depth, and an error for each unreadable subfolder."""

    def stat(self, path: str) -> tuple[int, int]:
        """A file's size, and a version number that changes when the file is written."""

    def open(self, path: str) -> BinaryIO:
        """A new, seekable stream, which the caller closes."""

    def local_path(self, path: str) -> str | None:
        """A path that other libraries can open themselves, if the file has one."""
        return None

    def columns(
        self, paths: Sequence[str], names: Sequence[str] | None
    ) -> Mapping[str, Sequence[object]]:
        """What the store keeps beside these files, such as a shard's labels, by column.

        Only the columns in ``names`` are read, and one that the store lacks is left out. None asks
        for all. A file that has no value in a column gets None.
        """
        return {}

    def block(self, path: str) -> int | None:
        """The block of this store that holds the file, if its files are best read by block."""
        return None

    def keep_blocks(self, keep: Keep) -> None:
        """Keep this many blocks decoded, because reads will go back and forth between them."""
        return None

    def classes(self, column: str) -> Sequence[str] | None:
        """The names that a column's numbers stand for, if the store states them."""
        return None

    def is_file(self, path: str) -> bool:
        with contextlib.suppress(OSError, ValueError):
            return self.stat(path)[0] >= 0
        return False

    def is_folder(self, path: str) -> bool:
        return any(isinstance(file, str) for file in self.list(path))

    def exists(self, path: str) -> bool:
        return self.is_file(path) or self.is_folder(path)

    def glob(self, pattern: str) -> Iterable[str]:
        """The files that match a pattern, in which ``**`` stands for any number of folders."""
        files = self.list(fixed_folder(pattern))
        return matching((file for file in files if isinstance(file, str)), pattern)

    def stamp(self, path: str) -> int:
        """A number that changes when the file does. An empty file is refused."""
        size, version = self.stat(path)
        if size == 0:
            raise unreadable(path, "the file is empty")
        return stamp_of(size, version)

    def check(self, path: str, stamp: int | None) -> None:
        """Refuse a file that no longer has this stamp. None stands for any stamp."""
        if stamp is None or self.stamp(path) == stamp:
            return
        size, version = self.stat(path)
        if (size * SIZE_STEP + version) & STAMP_MASK != stamp:  # Release 0.1 made stamps so.
            raise unreadable(path, "it changed after the dataset was made. Make it anew.")

    def read(self, path: str, stamp: int | None, limit: int) -> bytes | None:
        """The whole file, or None if it has more than ``limit`` bytes."""
        if (size := self.stat(path)[0]) > limit:
            return None
        with self.open(path) as file:
            data = file.read(size)
        self.check(path, stamp)  # After the read, so that a change in the middle of it counts.
        return data

    def read_ranges(
        self, path: str, ranges: Sequence[Range], stamp: int | None, file: BinaryIO | None = None
    ) -> None:
        """Fill each array from its offset. Pass ``file`` if you keep the file open."""
        with self.open(path) if file is None else contextlib.nullcontext(file) as stream:
            is_whole = all(fill(stream, *each) for each in ranges)
        self.check(path, stamp)
        if not is_whole:
            raise unreadable(path, CUT_SHORT)

    def read_bytes(self, path: str, offset: int, size: int, stamp: int | None) -> bytes:
        """Exactly ``size`` bytes from an offset."""
        array = np.empty(size, np.uint8)
        self.read_ranges(path, [(offset, array)] if size else [], stamp)
        return array.tobytes()

    def excerpt(self, path: str) -> Excerpt:
        """All that indexing needs of most files. The stamp is taken before any byte is read."""
        stamp, size = self.stamp(path), self.stat(path)[0]
        head = np.empty(min(size, EXCERPT_HEAD), np.uint8)
        parts = np.empty((2, min(size, EXCERPT_PART)), np.uint8)
        last = size - parts.shape[1]
        self.read_ranges(path, [(0, head), (last // 2, parts[0]), (last, parts[1])], None)
        return stamp, size, head.tobytes(), parts.tobytes()


STORES: Registry[Store] = Registry(__package__)


def stamp_of(size: Whole, version: Whole) -> Whole:
    """Pickled datasets and index caches hold these numbers, so the formula must not change."""
    return (size * SIZE_STEP + version % VERSIONS) & STAMP_MASK


def is_same_size(stamp: int, other: int) -> bool:
    """Whether two stamps differ in their versions alone. Other sizes have far-off stamps."""
    return (stamp - other + VERSIONS) & STAMP_MASK < 2 * VERSIONS


def fill(file: BinaryIO, offset: int, array: np.ndarray) -> bool:
    """Fill an array from an offset of a stream. Returns False if the stream ends first."""
    target = array.reshape(-1).view(np.uint8).data
    file.seek(offset)
    while target and (count := file.readinto(target)):  # type: ignore[attr-defined]
        target = target[count:]
    return not target


def fixed_folder(pattern: str) -> str:
    """The folder that holds all matches of a pattern."""
    return re.split(r"[*?[]", pattern)[0].rpartition("/")[0]


def matching(files: Iterable[str], pattern: str) -> Iterable[str]:
    """Those that match, and are not hidden below the pattern's ``fixed_folder``."""
    start, parts = len(fixed_folder(pattern)), pattern.split("/")
    return (f for f in files if _matches(f.split("/"), parts) and not is_hidden(f[start:]))


def _matches(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    if pattern and pattern[0] == "**":
        return any(_matches(parts[n:], pattern[1:]) for n in range(len(parts) + 1))
    if not parts or not pattern:
        return not parts and not pattern
    return fnmatch.fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])
