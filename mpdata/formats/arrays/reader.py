"""Parts of the arrays in npy, npz and HDF5 files, read at known offsets where they have any."""

import math
import os
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from mpdata.errors import unreadable
from mpdata.formats.arrays.headers import CUT_SHORT, SUFFIXES, StoredArray, stored_arrays
from mpdata.formats.signals import BY_H5PY, Signal
from mpdata.formats.spans import PAGE

__all__ = ["SUFFIXES", "ArrayReader", "StoredArray", "damaged_members", "stored_arrays"]

BLOCK = 16 * 1024
# A saved inflater takes about 50 KB, so a large archive gets them further apart.
MIN_SPACING = 128 * 1024
SPACINGS_PER_FILE = 256
# HDF5 gives each open dataset a chunk cache of some megabytes.
OPEN_DATASETS = 32


def damaged_members(path: str, keys: Iterable[str]) -> list[str]:
    """Which of these arrays of an npz file fail their checksum. Each is read to its end."""
    damaged = []
    with zipfile.ZipFile(path) as archive:
        for key in keys:
            try:
                with archive.open(f"{key}.npy") as member:
                    while member.read(2**20):
                        pass
            except (zipfile.BadZipFile, zlib.error, EOFError):
                damaged.append(key)
    return damaged


class ArrayReader:
    """Reads rows, or spans of signals, from the arrays of one file. For one thread."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._file = open(path, "rb", buffering=0)  # noqa: SIM115
        self._spacing = max(MIN_SPACING, os.path.getsize(path) // SPACINGS_PER_FILE)
        # For each deflated stream, an inflater and its place in the file at every spacing.
        self._marks: dict[int, list[tuple[Any, int]]] = {}
        self._datasets: dict[str, Any] = {}
        self._whole: dict[str, np.ndarray] = {}

    def close(self) -> None:
        self._datasets.clear()
        self._whole.clear()
        self._file.close()

    def __del__(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()

    def row(self, array: StoredArray, index: int) -> Any:
        """One row, in the stored dtype."""
        if array.stream == BY_H5PY:
            return self._dataset(array.key)[index]
        if array.fortran_order:
            return np.array(self._all_of(array)[index], order="C")
        values = np.empty(array.shape[1:], array.dtype)
        self._fill(values, array, index * values.size)
        return values

    def blocks(self, array: StoredArray, size: int) -> Iterator[np.ndarray]:
        """All of an array's values in their stored order, about ``size`` at a time."""
        if array.stream == BY_H5PY:
            step = max(1, size // max(1, math.prod(array.shape[1:])))
            for start in range(0, array.shape[0], step):
                yield self._dataset(array.key)[start : start + step]
            return
        count = math.prod(array.shape)
        for first in range(0, count, size):
            self._fill(values := np.empty(min(size, count - first), array.dtype), array, first)
            yield values

    def _all_of(self, array: StoredArray) -> np.ndarray:
        """In Fortran order, a row is spread over the whole array."""
        if array.key not in self._whole:
            if array.stream < 0:
                whole = np.memmap(self._path, array.dtype, "r", array.offset, array.shape[::-1])
            else:
                self._fill(whole := np.empty(array.shape[::-1], array.dtype), array, 0)  # type: ignore[assignment]
            self._whole[array.key] = whole.T
        return self._whole[array.key]

    def _dataset(self, key: str) -> Any:
        if key not in self._datasets:
            import h5py

            file = h5py.File(self._path, "r")  # it stays open as long as one of its datasets
            if len(self._datasets) >= OPEN_DATASETS:
                self._datasets.clear()
            self._datasets[key] = file[key]
        return self._datasets[key]

    def read(self, signal: Signal, start: int, stop: int) -> np.ndarray:
        """Samples ``start`` to ``stop`` as ``[channels, samples]``, in native byte order."""
        dtype, channels, count = np.dtype(signal.dtype), signal.channels, stop - start
        if signal.stream == BY_H5PY:
            data = self._dataset(signal.key)
            axes = [axis for axis, size in enumerate(data.shape) if size == signal.samples]
            axis = axes[0 if signal.interleaved else -1]
            values = data[(slice(None),) * axis + (slice(start, stop),)]
            values = np.moveaxis(values, axis, -1).reshape(channels, count)
        elif signal.interleaved:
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

    def _fill(self, values: np.ndarray, signal: Signal | StoredArray, first: int) -> None:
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
