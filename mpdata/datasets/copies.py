"""Go on reading a file that was copied, as by ``cp`` or ``rsync``, and so has a new time."""

import contextlib
import zlib
from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np

from mpdata.errors import ReadError
from mpdata.process.records.table import Records
from mpdata.storage.store import EXCERPT_PART, Excerpt, Store, is_same_size
from mpdata.storage.streams import visiting

T = TypeVar("T")

MOST_REMEMBERED = 200_000
REMOTE = 0  # It stands in place of a fingerprint.


def fingerprint(store: Store, path: str, is_whole: bool = False) -> int:
    """A hash of a path and some of its bytes. It tells a copy from new data of the same shape.

    A remote file has none, since it would cost requests. Its version alone says if it is the same.
    """
    if store.is_remote:
        return REMOTE
    if not is_whole:
        return fingerprint_of(path, store.excerpt(path))
    checksum = 0
    with store.open(path) as file:
        while block := file.read(2**20):
            checksum = zlib.crc32(block, checksum)
    return _with_path(path, checksum)


def fingerprint_of(path: str, excerpt: Excerpt) -> int:
    _, _, head, parts = excerpt
    return _with_path(path, zlib.crc32(head[:EXCERPT_PART] + parts))


def _with_path(path: str, checksum: int) -> int:
    """The path has bits of its own, so new data can pass only for the old data of the same file."""
    return zlib.crc32(path.encode("utf-8", "surrogatepass")) >> 1 << 32 | checksum


class Copies:
    """The files of one dataset whose stamps have changed, and whether each is the same data.

    Args:
        fingerprints: Those of all files when they were indexed, if any were taken.
        has_whole: Whether some of those cover whole files.
    """

    def __init__(self, fingerprints: Iterable[int] = (), has_whole: bool = False) -> None:
        known = np.sort(np.fromiter(fingerprints, np.int64))
        self._known = Records.from_columns({"fingerprint": known}) if len(known) else None
        self._has_whole = has_whole
        # By a file's name and first stamp: the stamp that was last judged, and the verdict.
        self.judged: dict[tuple[str, int], tuple[int, bool]] = {}
        # While that is empty, datasets try a quick way first. A remote read that failed there
        # would go through all of its retries again here.
        if len(known) and known[0] == REMOTE:
            self.judged["", REMOTE] = REMOTE, False

    def read(
        self,
        store: Store,
        path: str,
        stamp: int,
        read: Callable[[int], T],
        has_same_header: Callable[[int], bool] = lambda stamp: True,
        key: str = "",
    ) -> T:
        """``read(stamp)``, with the file's new stamp if it is a copy of the one that was indexed.

        Args:
            has_same_header: Gets the new stamp, and reads the header again to compare it.
            key: Which array of the file that header is of.
        """
        if store.is_remote:
            with visiting():
                return read(stamp)
        name = (path + key, stamp)
        judged, is_copy = self.judged.get(name, (stamp, True))
        try:
            return read(judged if is_copy else stamp)
        except ReadError:
            now, is_copy = judged, False
            with contextlib.suppress(Exception):  # Whatever is wrong, the first error says it.
                now = store.stamp(path)
                if now != judged and is_same_size(now, stamp):
                    is_copy = self._has_same_bytes(store, path) and has_same_header(now)
            if now != judged:
                if len(self.judged) >= MOST_REMEMBERED:
                    self.judged.clear()
                self.judged[name] = now, is_copy
            if not is_copy:
                raise
        return read(now)

    def _has_same_bytes(self, store: Store, path: str) -> bool:
        if self._known is None:
            return True
        known = self._known.column(0)
        found = (fingerprint(store, path, whole) for whole in {False, self._has_whole})
        return any(known[np.searchsorted(known, one) % len(known)] == one for one in found)

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "judged": {k: v for k, v in self.judged.copy().items() if not k[0]}}
