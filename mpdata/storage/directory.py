"""Where each member of an archive lies, in a table that all workers share."""

import bisect
import hashlib
import itertools
import os
import pickle
import zlib
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from mpdata.errors import MpdataError, warn, without_secrets
from mpdata.process.records.table import Records
from mpdata.storage.paths import AnyPath

# A cache file is a saved Records: the columns that _table makes, or the members that hold a remote
# shard's columns. Its name holds this number: raise it when either changes, and older files are
# left alone.
CACHE_FORMAT = 1
STORED, NO_CRC = 0, -1


class Member(NamedTuple):
    """One file in an archive."""

    offset: int  # Where its bytes begin.
    size: int
    packed: int  # How many bytes it takes in the archive.
    method: int  # STORED, a zip's number for a compression, or below 0 if it cannot be read.
    crc: int


# The fields of Member, as a plain tuple, for each name.
Members = Mapping[str, tuple[int, ...]]


class Directory:
    """The members of an archive that has this ``stamp``, in the order of their names.

    The table is a hash table too. At a name's hash, the column ``first`` has the first row to try,
    and each row's ``next`` has the one to try after it, or -1.
    """

    def __init__(self, stamp: int, table: Records) -> None:
        self.stamp, self._table = stamp, table
        self.names = table.column("name")
        self._first, self._next = table.column("first").data, table.column("next").data
        self._fields = [table.column(field).data for field in Member._fields]

    def __reduce__(self) -> tuple[object, ...]:
        return Directory, (self.stamp, self._table)

    def find(self, name: str) -> Member | None:
        row = self._first[_hash(name) % len(self._first)] if self._first else -1
        while row >= 0 and self.names.get(row) != name:
            row = self._next[row]
        return None if row < 0 else self.member(row)

    def member(self, row: int) -> Member:
        offset, size, packed, method, crc = self._fields
        return Member._make((offset[row], size[row], packed[row], method[row], crc[row]))

    def rows_under(self, folder: str) -> range:
        """The rows of the members in a folder, whose name is empty or ends in a slash."""
        if not folder:
            return range(len(self.names))
        after = folder[:-1] + chr(ord("/") + 1)
        return range(bisect.bisect_left(self.names, folder), bisect.bisect_left(self.names, after))


def load_or_build(
    path: str, stamp: int, cache: AnyPath | None, read_members: Callable[[], Members]
) -> Directory:
    """The directory of an archive, from the folder ``cache`` if that has it."""
    return Directory(stamp, cached(path, stamp, cache, lambda: _table(read_members())))


def cached(
    path: str, stamp: int, cache: AnyPath | None, build: Callable[[], Records], part: str = ""
) -> Records:
    """A table about one version of an archive. ``part`` names any other than its directory."""
    if cache is None:
        return build()
    name = f"{part}{stamp} {without_secrets(path)}"
    digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:32]
    file = os.path.join(os.path.expanduser(cache), f"archive-{CACHE_FORMAT}-{digest}.records")
    try:
        # A copy, since a mapped file for each of thousands of shards would use up the descriptors.
        return pickle.loads(pickle.dumps(Records.load(file)))
    except MpdataError:  # It is absent or damaged.
        table = build()
    try:
        os.makedirs(os.path.dirname(file), exist_ok=True)
        table.save(file)
    except OSError as error:
        warn(f"The index cache {file} was not saved: {error}", stacklevel=2)
    return table


def plain_name(stored: str) -> str:
    """The name under which a member would be unpacked, which cannot lead out of the archive."""
    if "/" not in stored and "\\" not in stored:
        return stored
    parts = stored.replace("\\", "/").split("/")
    return "/".join([part for part in parts if part not in ("", ".", "..")])


def _table(members: Members) -> Records:
    names, width = sorted(members), len(Member._fields)
    values = itertools.chain.from_iterable(map(members.__getitem__, names))
    fields = np.fromiter(values, np.int64, len(names) * width).reshape(-1, width).T
    first, following = [-1] * len(names), []
    for row, name in enumerate(names):
        following.append(first[at := _hash(name) % len(names)])
        first[at] = row
    chains = {"first": np.array(first, np.int64), "next": np.array(following, np.int64)}
    columns = dict(zip(Member._fields, fields, strict=True))
    return Records.from_columns({"name": names, **chains, **columns})


def _hash(name: str) -> int:
    return zlib.crc32(name.encode("utf-8", "surrogatepass"))
