"""What zip and tar have in common: a directory is read once, and then members by range."""

import errno
import functools
import glob
import hashlib
import io
import itertools
import os
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, BinaryIO, cast

from mpdata.errors import unreadable, without_secrets
from mpdata.process.records.table import Records
from mpdata.storage import samples
from mpdata.storage.directory import (
    NO_CRC,
    STORED,
    Directory,
    Member,
    Members,
    cached,
    load_or_build,
)
from mpdata.storage.local import LOCAL
from mpdata.storage.paths import AnyPath, as_prefix
from mpdata.storage.store import CUT_SHORT, Range, Store, fixed_folder, matching
from mpdata.storage.streams import Piece, RemoteFile
from mpdata.storage.window import Window

# Reading through a gap up to this size is quicker than starting another read after it.
LOCAL_GAP, REMOTE_GAP = 16 << 10, 2 << 20
LONGEST_READ = 8 << 20
SMALL_MEMBER = 1 << 20  # A compressed member up to this size is unpacked whole when it is opened.


class ArchiveStore(Store):
    """The members of one archive, with paths such as ``/data/set.zip/folder/1.jpg``.

    Every member has the stamp of the whole archive. A subclass implements ``for_archive`` and
    ``read_members``, and ``unpack`` if its members may be compressed.
    """

    noun = "archive"
    refusals: Mapping[int, str] = {}  # Why a member with this ``method`` cannot be read.
    _fetched: tuple[tuple[str, int], bytes] | None = None  # What ``_fetch_once`` got last.

    def __init__(self, outer: Store = LOCAL, archive: str = "") -> None:
        self.outer, self.archive, self.prefix = outer, archive, as_prefix(archive)
        self.is_remote = outer.is_remote
        self.gap = REMOTE_GAP if outer.is_remote else LOCAL_GAP
        self._cache: AnyPath | None = None
        self._known: Directory | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_fetched"}

    def read_members(self, stamp: int) -> Members:
        """Every file in the archive, by its ``plain_name``. Raises ``ValueError`` for damage."""
        raise NotImplementedError

    def unpack(self, packed: BinaryIO, member: Member) -> BinaryIO:
        """A seekable stream of a compressed member's contents."""
        raise NotImplementedError

    def prepare(self, cache: AnyPath | None) -> None:
        self._cache = cache
        self._directory()

    def list(self, folder: str) -> Iterator[str]:
        directory = self._directory()
        rows = directory.rows_under(self._name(as_prefix(folder)))
        # Not through abspath, which on Windows takes a name such as "aux.jpg" for a device.
        return (self._path(directory.names.get(row)) for row in rows)

    def is_folder(self, path: str) -> bool:
        name = self._name(as_prefix(path))
        return not name or bool(self._directory().rows_under(name))

    def glob(self, pattern: str) -> Iterable[str]:
        """The pattern starts with the archive's own path, in which wildcards are escaped."""
        wanted = pattern[len(glob.escape(self.prefix)) :].replace(os.sep, "/")
        directory, folder = self._directory(), fixed_folder(wanted)
        names = map(directory.names.get, directory.rows_under(folder and folder + "/"))
        return map(self._path, matching(names, wanted))

    def stat(self, path: str) -> tuple[int, int]:
        directory = self._directory()
        return self._find(directory, path).size, directory.stamp

    def stamp(self, path: str) -> int:
        return self.stat(path)[1]

    def check(self, path: str, stamp: int | None) -> None:
        self.outer.check(self.archive, stamp)

    def open(self, path: str) -> BinaryIO:
        stamp, member = self._locate(path, None)
        if member.method == STORED:
            return self.window(stamp, member.offset, member.size)
        if member.size <= SMALL_MEMBER or member.method < 0:
            return io.BytesIO(self._read_whole(path, stamp, member))
        return self.unpack(self.window(stamp, member.offset, member.packed), member)

    def read(self, path: str, stamp: int | None, limit: int) -> bytes | None:
        stamp, member = self._locate(path, stamp)
        return None if member.size > limit else self._read_whole(path, stamp, member)

    def read_ranges(
        self, path: str, ranges: Sequence[Range], stamp: int | None, file: BinaryIO | None = None
    ) -> None:
        stamp, member = self._locate(path, stamp)
        if member.method != STORED:
            self.check(path, stamp)  # First, or a change would be taken for damage.
            return super().read_ranges(path, ranges, stamp, file)
        if any(start < 0 or start + array.nbytes > member.size for start, array in ranges):
            raise unreadable(path, CUT_SHORT)
        shifted = [(member.offset + start, array) for start, array in ranges if array.size]
        self.outer.read_ranges(self.archive, shifted, stamp)

    def columns(
        self, paths: Sequence[str], names: Sequence[str] | None
    ) -> Mapping[str, Sequence[object]]:
        directory = self._directory()
        read = functools.partial(self._read_rows, directory)
        return samples.columns(directory.names, [*map(self._name, paths)], names, read)

    def fetch(self, stamp: int, offset: int, size: int) -> bytes:
        """Some bytes of the archive itself."""
        return self.outer.read_bytes(self.archive, offset, size, stamp)

    def window(self, stamp: int, offset: int, size: int) -> BinaryIO:
        """A part of the archive as a stream. A remote one never reads ahead beyond that part."""
        if not self.is_remote:
            return cast(BinaryIO, Window(self.outer.open(self.archive), offset, size))

        def piece(start: int, stop: int) -> Piece:
            return start, self.fetch(stamp, offset + start, stop - start)

        return cast(BinaryIO, RemoteFile((self.archive, stamp, offset, size), size, piece))

    def _directory(self) -> Directory:
        """It is read again when the archive has changed."""
        stamp = self.outer.stamp(self.archive)
        if self._known is None or self._known.stamp != stamp:
            read = functools.partial(self.read_members, stamp)
            self._known = load_or_build(self.archive, stamp, self._cache, read)
        return self._known

    def _locate(self, path: str, stamp: int | None) -> tuple[int, Member]:
        """A member, and the stamp that the archive must have when the member is read."""
        if (directory := self._known) is None or directory.stamp != stamp:
            self.check(path, stamp)  # First, or a new archive would seem only to lack this member.
            directory = self._directory()
        return directory.stamp, self._find(directory, path)

    def _find(self, directory: Directory, path: str) -> Member:
        name = self._name(path)
        # Many tools store UTF-8 names in a zip without saying so, and those are read as cp437.
        member = directory.find(name) or directory.find(
            name.encode(errors="surrogatepass").decode("cp437")
        )
        if member is None:
            reason = f"no such file in the {self.noun}"
            raise FileNotFoundError(errno.ENOENT, reason, without_secrets(path))
        return member

    def _read_whole(self, path: str, stamp: int, member: Member) -> bytes:
        if member.method < 0:
            raise unreadable(path, self.refusals[member.method])
        data = self.fetch(stamp, member.offset, member.packed)
        return data if member.crc == NO_CRC else self._contents(data, member)

    def _contents(self, data: bytes, member: Member) -> bytes:
        if member.method < 0:
            raise ValueError(self.refusals[member.method])
        if member.method != STORED:
            with self.unpack(io.BytesIO(data), member) as file:
                return file.read(member.size)
        if member.crc != NO_CRC and zlib.crc32(data) != member.crc:
            raise ValueError("Bad CRC-32: it does not match its checksum")
        return data

    def _read_rows(
        self, directory: Directory, rows: Iterable[int], parse: samples.Parse, every: Sequence[int]
    ) -> dict[int, object]:
        """The parsed contents of many small members, which are among ``every``."""
        rows, values = set(rows), {}
        known = self._fetch_once(directory, every) if self.is_remote and rows else {}
        rest = self._fetch_rows(directory, rows.difference(known))
        for row, stored in itertools.chain(((n, known[n]) for n in known if n in rows), rest):
            try:
                values[row] = parse(self._contents(stored, directory.member(row)))
            except Exception as error:  # Decompressors raise many kinds.
                raise unreadable(self._path(directory.names.get(row)), error) from error
        return values

    def _fetch_once(self, directory: Directory, rows: Sequence[int]) -> dict[int, bytes]:
        """The small ones of these members. Each column would otherwise download the shard anew."""
        sizes = {row: n for row in rows if (n := directory.member(row).packed) <= SMALL_MEMBER}

        def fetch() -> Records:
            found = dict(self._fetch_rows(directory, sizes))
            return Records([(zlib.compress(b"".join(found[row] for row in sizes), 1),)])

        part = f"columns {hashlib.sha256(repr(sizes).encode()).hexdigest()} "
        if self._fetched is None or self._fetched[0] != (part, directory.stamp):
            table = cached(self.archive, directory.stamp, self._cache, fetch, part)
            self._fetched = (part, directory.stamp), table[0][0]
        joined = io.BytesIO(zlib.decompress(self._fetched[1]))
        return {row: joined.read(size) for row, size in sizes.items()}

    def _fetch_rows(self, directory: Directory, rows: Iterable[int]) -> Iterator[tuple[int, bytes]]:
        """Each member as it is stored. Those that lie close share one read."""
        members = sorted((directory.member(row), row) for row in rows)
        start, data = 0, b""
        for at, (member, row) in enumerate(members):
            if (end := member.offset + member.packed) > start + len(data):
                start = member.offset
                for later in range(at + 1, len(members)):
                    offset, _, packed, *_ = members[later][0]
                    if offset > end + self.gap or offset + packed > start + LONGEST_READ:
                        break
                    end = max(end, offset + packed)
                data = self.fetch(directory.stamp, start, end - start)
            yield row, data[member.offset - start : member.offset - start + member.packed]

    def _name(self, path: str) -> str:
        return path[len(self.prefix) :].replace(os.sep, "/")

    def _path(self, name: str) -> str:
        return self.prefix + name.replace("/", self.prefix[-1])
