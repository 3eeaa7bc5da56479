"""Where the arrays of an npy, npz or HDF5 file lie, from headers alone. Nothing is unpickled."""

import math
import os
import struct
import zipfile
from collections.abc import Iterator, Sequence
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from mpdata.errors import unreadable
from mpdata.formats.signals import AT_OFFSET, BY_H5PY, Signal, stamp_of
from mpdata.process.openers import HDF5_SUFFIXES

SUFFIXES = (".npy", ".npz", *HDF5_SUFFIXES)
CUT_SHORT = "the file ends before its array does"
BEST_DEFLATE_RATIO = 1032
SMALL_MEMBER = 4096


class StoredArray(NamedTuple):
    """An array's header, and where its values lie. ``Signal`` explains the shared fields."""

    path: str
    stamp: int
    key: str
    dtype: np.dtype
    shape: tuple[int, ...]
    fortran_order: bool
    offset: int
    stream: int

    def as_signal(self, time_axis: int) -> Signal:
        """The array as channels over time. At most one other axis may be longer than 1."""
        others = [axis for axis, size in enumerate(self.shape) if axis != time_axis and size != 1]
        if not self.shape or len(others) > 1 or self.dtype.kind not in "iuf":
            raise unreadable(
                self.path,
                f"{self.key or 'its array'} is {self.dtype} of shape {self.shape}, "
                "not ints or floats along one or two axes",
            )
        return Signal(
            self.path,
            self.stamp,
            samples=self.shape[time_axis],
            channels=self.shape[others[0]] if others else 1,
            dtype=self.dtype.str,
            key=self.key,
            offset=self.offset,
            stream=self.stream,
            interleaved=int(not others or (time_axis < others[0]) != self.fortran_order),
        )


def stored_arrays(path: str, keys: Sequence[str] | None = None) -> list[StoredArray]:
    """A file's arrays, or those of ``keys`` that it has. An npy file's one array has no key."""
    stamp = stamp_of(path)
    if path.lower().endswith(HDF5_SUFFIXES):
        return _hdf5_arrays(path, stamp, keys)
    with open(path, "rb") as file:
        if not path.lower().endswith(".npz"):
            return [_header(file, os.fstat(file.fileno()).st_size, path, stamp, "")]
        with zipfile.ZipFile(file) as archive:
            # As in numpy, the last of two members with one name counts.
            members = {
                i.filename[:-4]: i for i in archive.infolist() if i.filename.endswith(".npy")
            }
            wanted = [members[key] for key in (members if keys is None else keys) if key in members]
            return [_member(file, archive, info, path, stamp) for info in wanted]


def _member(
    file: IO[bytes], archive: zipfile.ZipFile, info: zipfile.ZipInfo, path: str, stamp: int
) -> StoredArray:
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise unreadable(path, "its compression is not numpy's. Save it with numpy.savez.")
    ratio = BEST_DEFLATE_RATIO if info.compress_type == zipfile.ZIP_DEFLATED else 1
    if info.file_size > ratio * min(info.compress_size, os.fstat(file.fileno()).st_size):
        raise unreadable(path, CUT_SHORT)
    with archive.open(info) as member:
        array = _header(member, info.file_size, path, stamp, info.filename.removesuffix(".npy"))
        if info.file_size <= SMALL_MEMBER:
            member.read()  # zipfile compares the checksum on reaching the end
    # The local header's name and extra field may differ in length from the directory's.
    file.seek(info.header_offset + 26)
    begin = info.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))
    if info.compress_type == zipfile.ZIP_DEFLATED:
        return array._replace(stream=begin)
    return array._replace(offset=begin + array.offset)


def _header(file: IO[bytes], size: int, path: str, stamp: int, key: str) -> StoredArray:
    version = npy.read_magic(file)
    if version not in ((1, 0), (2, 0), (3, 0)):
        raise unreadable(path, f"npy version {version} is unknown")
    read = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
    shape, fortran_order, dtype = read(file)
    if version == (3, 0) and not str(dtype).isascii():  # numpy has no public reader for these
        raise unreadable(path, "its field names are not ASCII. Rename them.")
    if dtype.hasobject:
        raise unreadable(path, f"{key or 'it'} holds pickled objects. Save plain arrays instead.")
    if min(shape, default=0) < 0 or file.tell() + math.prod(shape) * dtype.itemsize > size:
        raise unreadable(path, CUT_SHORT)
    return StoredArray(path, stamp, key, dtype, shape, fortran_order, file.tell(), AT_OFFSET)


def _hdf5_arrays(path: str, stamp: int, keys: Sequence[str] | None) -> list[StoredArray]:
    import h5py

    with h5py.File(path, "r") as file:
        found = _members(file, "", ()) if keys is None else ((key, file.get(key)) for key in keys)
        return [
            _hdf5_array(data, path, stamp, key, data.id.fileno == file.id.fileno)
            for key, data in found
            if isinstance(data, h5py.Dataset)
        ]


def _members(group: Any, prefix: str, above: tuple[Any, ...]) -> Iterator[tuple[str, Any]]:
    """Unlike ``visit``, this follows links. It fails on a broken one."""
    for name in group:
        member = group[name]
        if not hasattr(member, "keys"):
            yield prefix + name, member
        elif member not in (*above, group):
            yield from _members(member, f"{prefix}{name}/", (*above, group))


def _hdf5_array(data: Any, path: str, stamp: int, key: str, in_this_file: bool) -> StoredArray:
    import h5py

    if data.is_virtual:  # HDF5 fills in zeros for a source that is missing
        folder = os.path.dirname(data.file.filename)
        for name in {source.file_name for source in data.virtual_sources()} - {"."}:
            tried = (name, os.path.join(folder, name), os.path.join(folder, os.path.basename(name)))
            if "%" not in name and not any(map(os.path.exists, tried)):
                raise unreadable(path, f"{key} takes its values from {name}, which is missing")
    offset = data.id.get_offset()
    as_numpy_stores_it = (
        in_this_file
        and offset is not None
        and data.dtype.kind in "biufc"
        and data.id.get_storage_size() == data.nbytes > 0
        and data.id.get_type() == h5py.h5t.py_create(data.dtype, logical=True)
    )
    place = (offset, AT_OFFSET) if as_numpy_stores_it else (0, BY_H5PY)
    return StoredArray(path, stamp, key, data.dtype, data.shape or (), False, *place)
