"""The members of a zip file."""

import collections
import struct
import zipfile
from collections.abc import Sequence
from typing import BinaryIO, cast

import numpy as np

from mpdata.storage.archive import ArchiveStore
from mpdata.storage.directory import STORED, Member, Members, plain_name
from mpdata.storage.store import STORES, Store
from mpdata.storage.streams import reading_header

# The start of a member's own header: the magic, then the sizes of its name and its extra field.
HEADER, MAGIC = struct.Struct("<4s22xHH"), b"PK\x03\x04"
END_MAGIC, TAIL = b"PK\x05\x06", 22 + 2**16  # The last record, and room for a comment after it.
IS_ENCRYPTED, IS_UTF8 = 1, 0x800
ENCRYPTED, DAMAGED = -1, -2
NO_HEADER = "the zip is damaged where this file should begin"


@STORES.register
class ZipStore(ArchiveStore):
    """It keeps no open ``ZipFile``."""

    suffixes = (".zip",)
    noun = "zip"
    refusals = {ENCRYPTED: "it is encrypted. Unpack the zip first.", DAMAGED: NO_HEADER}  # noqa: RUF012

    @classmethod
    def for_archive(cls, outer: Store, path: str) -> Store | None:
        # zipfile.is_zipfile would take a failed read for a file of another kind.
        store, size = cls(outer, path), outer.stat(path)[0]
        tail = store.fetch(outer.stamp(path), max(0, size - TAIL), min(size, TAIL))
        return store if END_MAGIC in tail else None

    def read_members(self, stamp: int) -> Members:
        size = self.outer.stat(self.archive)[0]
        # zipfile would take a request that failed for damage, and reading_header raises it.
        with (
            reading_header(),
            self.window(stamp, 0, size) as file,
            zipfile.ZipFile(file) as archive,
        ):
            infos = archive.infolist()
        offsets, members = self._data_offsets(infos, size, stamp), {}
        spellings = {info.filename for info in infos}
        # Of two with one name the last counts, unless only the other has that very spelling.
        for info, offset in zip(infos, offsets, strict=True):
            name, packed, method = plain_name(info.filename), info.compress_size, info.compress_type
            if info.filename.endswith(("/", "\\")):
                continue
            if name != info.filename and name in spellings:
                continue
            if info.flag_bits & IS_ENCRYPTED:
                method = ENCRYPTED
            elif not 0 < offset <= size - packed or (method == STORED and packed != info.file_size):
                offset, packed, method = 0, 0, DAMAGED
            members[name] = offset, info.file_size, packed, method, info.CRC
        return members

    def unpack(self, packed: BinaryIO, member: Member) -> BinaryIO:
        info = zipfile.ZipInfo()
        _, info.file_size, info.compress_size, info.compress_type, info.CRC = member
        # ZipFile.open returns this class too. It compares the checksum when it reaches the end.
        return cast(BinaryIO, zipfile.ZipExtFile(packed, "r", info, None, True))

    def _data_offsets(self, infos: Sequence[zipfile.ZipInfo], size: int, stamp: int) -> list[int]:
        """Where each member's bytes begin, or 0 if its header is damaged.

        Only a member's own header says how long it is, and reading them all would take a request
        each. Members that leave equal room before the next one, and have equal flags and extra
        sizes in the directory, were written alike. So one header is read for each such group.
        """
        order = sorted(range(len(infos)), key=lambda row: infos[row].header_offset)
        ends = [*(infos[row].header_offset for row in order[1:]), size]
        offsets, groups = [0] * len(infos), collections.defaultdict(list)
        for row, end in zip(order, ends, strict=False):
            info = infos[row]
            if 0 <= info.header_offset <= size - HEADER.size:
                name = info.orig_filename.encode("utf-8" if info.flag_bits & IS_UTF8 else "cp437")
                offsets[row] = info.header_offset + HEADER.size + len(name)
                room = end - offsets[row] - info.compress_size
                groups[room, info.flag_bits, len(info.extra)].append(row)

        def extra_sizes(rows: Sequence[int]) -> list[int | None]:
            starts = [infos[row].header_offset for row in rows]
            headers = np.empty((len(rows), HEADER.size), np.uint8)
            self.outer.read_ranges(self.archive, [*zip(starts, headers, strict=True)], stamp)
            found = zip(rows, starts, map(_header_size, map(bytes, headers)), strict=True)
            return [length and start + length - offsets[row] for row, start, length in found]

        firsts = extra_sizes([rows[0] for rows in groups.values()])
        for rows, first in zip(groups.values(), firsts, strict=True):
            extras = extra_sizes(rows) if first is None else [first] * len(rows)
            for row, extra in zip(rows, extras, strict=True):
                offsets[row] = 0 if extra is None else offsets[row] + extra
        return offsets


def data_offset(file: BinaryIO, member: zipfile.ZipInfo) -> int:
    """Where a member's bytes begin. Its own header may be longer than the directory says."""
    file.seek(member.header_offset)
    if (length := _header_size(file.read(HEADER.size).ljust(HEADER.size))) is None:
        raise zipfile.BadZipFile(NO_HEADER)
    return member.header_offset + length


def _header_size(start: bytes) -> int | None:
    magic, name_size, extra_size = HEADER.unpack(start)
    return HEADER.size + name_size + extra_size if magic == MAGIC else None
