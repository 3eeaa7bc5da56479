"""The members of a zip file, with paths such as ``/data/set.zip/folder/1.jpg``."""

import bisect
import errno
import os
import struct
import zipfile
import zlib
from collections.abc import Iterator
from typing import BinaryIO

from mpdata.process.records.table import Records
from mpdata.storage.local import LOCAL
from mpdata.storage.paths import as_prefix
from mpdata.storage.store import STORES, Store

# The fields of a ZipInfo that reading a member needs.
FIELDS = ("header_offset", "compress_type", "compress_size", "file_size", "CRC", "flag_bits")


@STORES.register
class ZipStore(Store):
    """It keeps the zip's directory in a table that all workers share, and no open ``ZipFile``."""

    suffixes = (".zip",)

    def __init__(self, outer: Store = LOCAL, archive: str = "") -> None:
        self._outer, self._archive, self.prefix = outer, archive, as_prefix(archive)
        self._directory: tuple[int, Records] | None = None

    @classmethod
    def for_archive(cls, outer: Store, path: str) -> Store | None:
        with outer.open(path) as file:
            if not zipfile.is_zipfile(file):
                return None
        store = cls(outer, path)
        store._read_directory()
        return store

    def list(self, folder: str) -> Iterator[str]:
        # Not through abspath, which on Windows takes a name such as "aux.jpg" for a device.
        names, start = self._read_directory()[1].column("name"), as_prefix(folder)
        paths = (self.prefix + name.replace("/", self.prefix[-1]) for name in names)
        return (path for path in paths if path.startswith(start))

    def is_folder(self, path: str) -> bool:
        return as_prefix(path) == self.prefix or super().is_folder(path)  # The zip may be empty.

    def stat(self, path: str) -> tuple[int, int]:
        member = self._member(path)
        return member.file_size, member.CRC

    def stamp(self, path: str) -> int:
        """Every member has the stamp of the whole zip."""
        stamp, members = self._read_directory()
        self._find(members, path)
        return stamp

    def check(self, path: str, stamp: int | None) -> None:
        self._outer.check(self._archive, stamp)

    def open(self, path: str) -> BinaryIO:
        return self._open(self._member(path))

    def read(self, path: str, stamp: int | None, limit: int) -> bytes | None:
        self.check(path, stamp)  # First, or a new zip would seem only to lack this member.
        if (member := self._member(path)).file_size > limit:
            return None
        with self._open(member) as file:
            return file.read(member.file_size)

    def _open(self, member: zipfile.ZipInfo) -> BinaryIO:
        if member.flag_bits & 1:
            raise ValueError("it is encrypted. Unpack the zip first.")
        file = self._outer.open(self._archive)
        try:
            file.seek(data_offset(file, member))
            # ZipFile.open returns this class too. It decompresses, and compares the checksum.
            return zipfile.ZipExtFile(file, "r", member, None, True)  # type: ignore[return-value]
        except BaseException:
            file.close()
            raise

    def _member(self, path: str) -> zipfile.ZipInfo:
        members = self._read_directory()[1]
        _, name, *values = members[self._find(members, path)]
        member = zipfile.ZipInfo(name)
        for field, value in zip(FIELDS, values, strict=True):
            setattr(member, field, value)
        return member

    def _read_directory(self) -> tuple[int, Records]:
        """The zip's stamp and its members, sorted by hash. Both are kept until the zip changes."""
        stamp = self._outer.stamp(self._archive)
        if self._directory is None or self._directory[0] != stamp:
            with self._outer.open(self._archive) as file, zipfile.ZipFile(file) as archive:
                files = [m for m in archive.infolist() if not m.filename.endswith(("/", "\\"))]
            files.sort(key=lambda m: _plain_name(m.filename) == m.filename)  # The last one wins.
            named = {_plain_name(member.filename): member for member in files}
            rows = [(_hash(n), n, *(getattr(m, f) for f in FIELDS)) for n, m in named.items()]
            self._directory = stamp, Records(sorted(rows), ("hash", "name", *FIELDS))
        return self._directory

    def _find(self, members: Records, path: str) -> int:
        name = path[len(self.prefix) :].replace(os.sep, "/")
        hashes = members.column("hash").data if members else ()  # An empty column has no type.
        # Many tools store UTF-8 names without saying so, and zipfile then reads them as cp437.
        for spelling in (name, name.encode(errors="surrogatepass").decode("cp437")):
            key = _hash(spelling)
            for row in range(bisect.bisect_left(hashes, key), bisect.bisect_right(hashes, key)):
                if members.column("name").get(row) == spelling:
                    return row
        raise FileNotFoundError(errno.ENOENT, "no such file in the zip", path)


def data_offset(file: BinaryIO, member: zipfile.ZipInfo) -> int:
    """Where a member's bytes begin. Its own header may be longer than the directory says."""
    file.seek(member.header_offset)
    magic, name_size, extra_size = struct.unpack("<4s22xHH", file.read(30).ljust(30))
    if magic != b"PK\x03\x04":
        raise zipfile.BadZipFile("the zip is damaged where this file should begin")
    return member.header_offset + 30 + name_size + extra_size


def _plain_name(stored: str) -> str:
    """The name under which the member would be unpacked, which cannot lead out of the zip."""
    parts = stored.replace("\\", "/").split("/")
    return "/".join(part for part in parts if part not in ("", ".", ".."))


def _hash(name: str) -> int:
    return zlib.crc32(name.encode(errors="surrogatepass"))
