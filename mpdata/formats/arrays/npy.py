"""numpy's own files: npy, and npz, which is a zip of them."""

import collections
import contextlib
import io
import math
import zipfile
import zlib
from collections.abc import Iterable, Sequence
from typing import IO, BinaryIO

from numpy.lib import format as npy

from mpdata.errors import unreadable
from mpdata.formats.arrays.decoder import ARRAY_DECODERS, ArrayDecoder, StoredArray
from mpdata.storage.paths import is_hidden
from mpdata.storage.store import CUT_SHORT, Store
from mpdata.storage.zip import data_offset

BEST_DEFLATE_RATIO = 1032
SMALL_MEMBER = 4096
MAX_HEADER = 2**16


@ARRAY_DECODERS.register
class Npy(ArrayDecoder):
    suffixes = (".npy",)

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
            # A zip is read from its end, so the earlier of two that were joined would be lost.
            if min((member.header_offset for member in archive.infolist()), default=0):
                file.seek(0)
                if self.recognises(file.read(4)):
                    reason = "it holds several archives, one appended to another"
                    raise unreadable(path, f"{reason}. Save each in a file of its own.")
            named = _arrays_in(archive)
            if not named and any(name.endswith("/data.pkl") for name in archive.namelist()):
                raise unreadable(path, "it is a file of torch.save. Save it with numpy.savez.")
            arrays = []
            for key in (key for key in (named if keys is None else keys) if key in named):
                array = _member(file, size, archive, named[key][-1], path)
                if (count := len(named[key])) > 1:
                    note = f"is stored {count} times. Only the last is read, as in numpy."
                    array = array._replace(note=note)
                arrays.append(array)
            return arrays

    def damaged(self, store: Store, path: str, keys: Iterable[str]) -> list[str]:
        damaged = []
        with store.open(path) as file, zipfile.ZipFile(file) as archive:
            named = _arrays_in(archive)
            for key in keys:
                try:
                    with archive.open(named[key][-1]) as member:
                        while member.read(2**20):
                            pass
                except (zipfile.BadZipFile, zlib.error, EOFError):
                    damaged.append(key)
        return damaged


def _arrays_in(archive: zipfile.ZipFile) -> dict[str, list[zipfile.ZipInfo]]:
    """The members under each key. As in numpy, an array's name need not end in ``.npy``."""
    named = collections.defaultdict(list)
    for info in archive.infolist():
        is_array = info.filename.endswith(".npy") and not is_hidden(info.filename)
        if not is_array:
            with contextlib.suppress(Exception), archive.open(info) as member:
                is_array = member.read(len(npy.MAGIC_PREFIX)) == npy.MAGIC_PREFIX
        if is_array:
            named[info.filename.removesuffix(".npy")].append(info)
    return dict(named)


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
    stated = file.read(2 if version == (1, 0) else 4)
    if (length := int.from_bytes(stated, "little")) > MAX_HEADER:
        raise unreadable(path, f"its header claims {length:,} bytes, over the limit of 64 KiB")
    shape, fortran_order, dtype = read(io.BytesIO(stated + file.read(length)), MAX_HEADER)
    if version == (3, 0) and not str(dtype).isascii():  # numpy has no public reader for these.
        raise unreadable(path, "its field names are not ASCII. Rename them.")
    if dtype.hasobject:
        raise unreadable(path, f"{key or 'it'} holds pickled objects. Save plain arrays instead.")
    extra = size - file.tell() - math.prod(shape) * dtype.itemsize
    if extra < 0 or not all(0 <= length < 2**48 for length in shape):
        raise unreadable(path, CUT_SHORT)
    array = StoredArray(path, key, dtype, shape, file.tell(), fortran_order=fortran_order)
    return _with_extra(array, file, size, extra) if extra else array


def _with_extra(array: StoredArray, file: IO[bytes], size: int, extra: int) -> StoredArray:
    """Deal with bytes after the data that the header describes, which numpy ignores."""
    name, rest = array.key or "it", f"has {extra:,} bytes after its array of shape {array.shape}"
    file.seek(size - extra)
    if file.read(len(npy.MAGIC_PREFIX)) == npy.MAGIC_PREFIX:
        reason = f"{name} holds several arrays, one appended to another"
        fix = "Call numpy.load on the open file once for each, and save them as one."
        raise unreadable(array.path, f"{reason}. {fix}")
    row = array.shape[:-1] if array.fortran_order else array.shape[1:]
    if extra >= math.prod(row) * array.dtype.itemsize:
        fix = "If rows were appended, correct its header. If not, load it and save it again."
        raise unreadable(array.path, f"{name} {rest}. {fix}")
    return array._replace(note=f"{rest}. They are too few for a row, and are not read.")
