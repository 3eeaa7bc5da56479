"""numpy's own files: npy, and npz, which is a zip of them."""

import math
import zipfile
import zlib
from collections.abc import Iterable, Sequence
from typing import IO, BinaryIO

from numpy.lib import format as npy

from mpdata.errors import unreadable
from mpdata.formats.arrays.decoder import ARRAY_DECODERS, ArrayDecoder, StoredArray
from mpdata.storage.store import CUT_SHORT, Store
from mpdata.storage.zip import data_offset

BEST_DEFLATE_RATIO = 1032
SMALL_MEMBER = 4096


@ARRAY_DECODERS.register
class Npy(ArrayDecoder):
    suffixes = (".npy",)
    priority = -1

    def recognises(self, head: bytes) -> bool:
        return head.startswith(npy.MAGIC_PREFIX)

    def read_header(self, store: Store, path: str, keys: Sequence[str] | None) -> list[StoredArray]:
        with store.open(path) as file:
            return [_header(file, store.stat(path)[0], path, "")]


@ARRAY_DECODERS.register
class Npz(ArrayDecoder):
    suffixes = (".npz",)

    def recognises(self, head: bytes) -> bool:
        return head.startswith(b"PK\x03\x04")

    def read_header(self, store: Store, path: str, keys: Sequence[str] | None) -> list[StoredArray]:
        size = store.stat(path)[0]
        with store.open(path) as file, zipfile.ZipFile(file) as archive:
            # As in numpy, the last of two members with one name counts.
            named = {m.filename[:-4]: m for m in archive.infolist() if m.filename.endswith(".npy")}
            wanted = [named[key] for key in (named if keys is None else keys) if key in named]
            return [_member(file, size, archive, member, path) for member in wanted]

    def damaged(self, store: Store, path: str, keys: Iterable[str]) -> list[str]:
        damaged = []
        with store.open(path) as file, zipfile.ZipFile(file) as archive:
            for key in keys:
                try:
                    with archive.open(f"{key}.npy") as member:
                        while member.read(2**20):
                            pass
                except (zipfile.BadZipFile, zlib.error, EOFError):
                    damaged.append(key)
        return damaged


def _member(
    file: BinaryIO, size: int, archive: zipfile.ZipFile, info: zipfile.ZipInfo, path: str
) -> StoredArray:
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise unreadable(path, "its compression is not numpy's. Save it with numpy.savez.")
    is_deflated = info.compress_type == zipfile.ZIP_DEFLATED
    if info.file_size > (BEST_DEFLATE_RATIO if is_deflated else 1) * min(info.compress_size, size):
        raise unreadable(path, CUT_SHORT)
    with archive.open(info) as member:
        array = _header(member, info.file_size, path, info.filename.removesuffix(".npy"))
        if info.file_size <= SMALL_MEMBER:
            member.read()  # zipfile compares the checksum when it reaches the end.
    begin = data_offset(file, info)
    if is_deflated:
        return array._replace(stream=begin)
    return array._replace(offset=begin + array.offset)


def _header(file: IO[bytes], size: int, path: str, key: str) -> StoredArray:
    version = npy.read_magic(file)
    if version not in ((1, 0), (2, 0), (3, 0)):
        raise unreadable(path, f"npy version {version} is unknown")
    read = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
    shape, fortran_order, dtype = read(file)
    if version == (3, 0) and not str(dtype).isascii():  # numpy has no public reader for these.
        raise unreadable(path, "its field names are not ASCII. Rename them.")
    if dtype.hasobject:
        raise unreadable(path, f"{key or 'it'} holds pickled objects. Save plain arrays instead.")
    if min(shape, default=0) < 0 or file.tell() + math.prod(shape) * dtype.itemsize > size:
        raise unreadable(path, CUT_SHORT)
    return StoredArray(path, key, dtype, shape, file.tell(), fortran_order=fortran_order)
