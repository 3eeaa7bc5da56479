"""Parts of the arrays in npy and npz files, read at known offsets. Nothing is unpickled."""

import math
import os
import struct
import zipfile
import zlib
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from mpdata.errors import unreadable
from mpdata.formats.signals import Signal, stamp_of

SUFFIXES = (".npy", ".npz")
PAGE = 4096
BLOCK = 16 * 1024
# A saved inflater takes about 50 KB, so a large archive gets them further apart.
MIN_SPACING = 128 * 1024
SPACINGS_PER_FILE = 256
CUT_SHORT = "the file ends before its array does"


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


def stored_arrays(path: str) -> list[StoredArray]:
    """The array of an npy file, or those of an npz file, from their headers alone."""
    stamp = stamp_of(path)
    with open(path, "rb") as file:
        if not path.lower().endswith(".npz"):
            return [_header(file, os.fstat(file.fileno()).st_size, path, stamp, "")]
        with zipfile.ZipFile(file) as archive:
            members = [info for info in archive.infolist() if info.filename.endswith(".npy")]
            return [_member(file, archive, info, path, stamp) for info in members]


def _member(
    file: IO[bytes], archive: zipfile.ZipFile, info: zipfile.ZipInfo, path: str, stamp: int
) -> StoredArray:
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise unreadable(path, "its compression is not numpy's. Save it with numpy.savez.")
    with archive.open(info) as member:
        array = _header(member, info.file_size, path, stamp, info.filename.removesuffix(".npy"))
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
    if dtype.hasobject:
        raise unreadable(path, f"{key or 'it'} holds pickled objects. Save plain arrays instead.")
    if min(shape, default=0) < 0 or file.tell() + math.prod(shape) * dtype.itemsize > size:
        raise unreadable(path, CUT_SHORT)
    return StoredArray(path, stamp, key, dtype, shape, fortran_order, file.tell(), -1)


class ArrayReader:
    """Reads spans of the signals in one npy or npz file. For one thread."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._file = open(path, "rb", buffering=0)  # noqa: SIM115
        self._spacing = max(MIN_SPACING, os.path.getsize(path) // SPACINGS_PER_FILE)
        # For each deflated stream, an inflater and its place in the file at every spacing.
        self._marks: dict[int, list[tuple[Any, int]]] = {}

    def close(self) -> None:
        self._file.close()

    def read(self, signal: Signal, start: int, stop: int) -> np.ndarray:
        """Samples ``start`` to ``stop`` as ``[channels, samples]``, in native byte order."""
        dtype, channels, count = np.dtype(signal.dtype), signal.channels, stop - start
        if signal.interleaved:
            values = np.empty((count, channels), dtype)
            self._fill(values, signal, start * channels)
            values = values.T
        elif (signal.samples - count) * dtype.itemsize <= PAGE:
            # The system reads whole pages, so skipping gaps this small would only add calls.
            values = np.empty((channels, signal.samples), dtype)
            self._fill(values, signal, 0)
            values = values[:, start:stop]
        else:
            values = np.empty((channels, count), dtype)
            for channel, row in enumerate(values):
                self._fill(row, signal, channel * signal.samples + start)
        return np.ascontiguousarray(values, dtype.newbyteorder("="))

    def _fill(self, values: np.ndarray, signal: Signal, first: int) -> None:
        target = values.reshape(-1).view(np.uint8).data
        offset = signal.offset + first * values.itemsize
        if signal.stream >= 0:
            self._inflate(target, signal.stream, offset)
            return
        self._file.seek(offset)
        while target:
            count = self._file.readinto(target)
            if not count:
                raise unreadable(self._path, CUT_SHORT)
            target = target[count:]

    def _inflate(self, target: memoryview, stream: int, offset: int) -> None:
        """Deflate has no random access, so resume from the nearest state that was saved."""
        if stream not in self._marks:
            self._marks[stream] = [(zlib.decompressobj(-zlib.MAX_WBITS), stream)]
        marks, spacing = self._marks[stream], self._spacing
        nearest = min(offset // spacing, len(marks) - 1)
        inflater, position, end = marks[nearest][0].copy(), nearest * spacing, offset + len(target)
        self._file.seek(marks[nearest][1])
        while position < end:
            packed = inflater.unconsumed_tail or self._file.read(BLOCK)
            data = inflater.decompress(packed, min(end - position, spacing - position % spacing))
            if not data and (inflater.eof or not packed):
                raise unreadable(self._path, CUT_SHORT)
            wanted = data[max(0, offset - position) :]
            target[: len(wanted)] = wanted
            target = target[len(wanted) :]
            position += len(data)
            if position == len(marks) * spacing:
                marks.append((inflater.copy(), self._file.tell()))
