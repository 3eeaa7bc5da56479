"""Rows and spans of stored arrays, read at known offsets where they have any."""

import math
import zlib
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from mpdata.errors import ReadError, unreadable
from mpdata.formats.arrays.boxes import GAP, Box, plan_box
from mpdata.formats.arrays.chunks import keeping_chunks
from mpdata.formats.arrays.decoder import ARRAY_DECODERS, StoredArray
from mpdata.formats.decoder import decoder_for
from mpdata.formats.signals import AT_OFFSET, BY_DECODER, Signal
from mpdata.formats.spans import plan_span
from mpdata.storage.store import CUT_SHORT, Range, Store

BLOCK = 16 * 1024
# A saved inflater takes about 50 KB, so a large archive gets them further apart.
MIN_SPACING = 128 * 1024
SPACINGS_PER_FILE = 256
# HDF5 gives each open dataset a chunk cache of some megabytes.
MAX_OPEN_ARRAYS = 32


class ArrayReader:
    """Reads the arrays of one file, for one thread. The caller checks the file's stamp."""

    kept_chunks = 0  # How many runs of chunked rows stay decoded, for reads that go by block.

    def __init__(self, store: Store, path: str) -> None:
        self._store, self._path = store, path
        self._spacing = max(MIN_SPACING, store.stat(path)[0] // SPACINGS_PER_FILE)
        # For each deflated stream, an inflater and its place in the file at every spacing.
        self._marks: dict[int, list[tuple[zlib._Decompress, int]]] = {}
        self._opened: dict[str, Any] = {}
        # Readers of one owner share decoded chunks. A file may be rewritten and keep its stamp.
        self.owner: Hashable = object()
        self._file = store.open(path)

    def close(self) -> None:
        if hasattr(self, "_file"):  # Opening may have failed.
            self._opened.clear()
            self._file.close()

    def __del__(self) -> None:
        self.close()

    def row(self, array: StoredArray, index: int) -> Any:
        """One row, in the stored dtype."""
        if array.stream == BY_DECODER:
            return self._decoded(array.key, array.shape)[index]
        if array.fortran_order:
            return np.array(self._whole(array)[index], order="C")
        values = np.empty(array.shape[1:], array.dtype)
        self._fill(array.stream, [(array.offset + index * values.nbytes, values)])
        return values

    def rows_into(
        self, array: StoredArray, out: np.ndarray, places: list[tuple[int, int]], window: int | None
    ) -> None:
        """For each ``(at, first)``, put that row, or the window that it begins, in ``out[at]``."""
        rest = tuple(slice(0, size) for size in array.shape[1:])
        for at, first in places:
            if window:
                out[at] = self.box(array, (slice(first, first + window), *rest), may_keep=True)
            else:
                out[at] = self.row(array, first)

    def box(self, array: StoredArray, box: Box, may_keep: bool = False) -> Any:
        """A part of an array, in the stored dtype. It need not be contiguous.

        Args:
            may_keep: Whether to keep an array in Fortran order in memory, as ``row`` does.
        """
        if array.stream == BY_DECODER:
            has_whole_rows = box and box[1:] == tuple(slice(0, size) for size in array.shape[1:])
            return self._decoded(array.key, array.shape)[box[0] if has_whole_rows else box]
        if array.fortran_order and may_keep:
            return np.array(self._whole(array)[box], order="C")
        # A deflated range is inflated from the last saved state, so a shorter gap saves nothing.
        values, ranges = plan_box(array, box, GAP if array.stream == AT_OFFSET else self._spacing)
        self._fill(array.stream, ranges)
        return values

    def blocks(self, array: StoredArray, size: int) -> Iterator[np.ndarray]:
        """All of an array's values in their stored order, about ``size`` at a time."""
        if array.stream == BY_DECODER and not array.shape:
            yield np.asarray(self.box(array, ()))
            return
        if array.stream == BY_DECODER:
            step = max(1, size // max(1, math.prod(array.shape[1:])))
            for start in range(0, array.shape[0], step):
                yield self._decoded(array.key, array.shape)[start : start + step]
            return
        count = math.prod(array.shape)
        for first in range(0, count, size):
            values = np.empty(min(size, count - first), array.dtype)
            self._fill(array.stream, [(array.offset + first * values.itemsize, values)])
            yield values

    def read(self, signal: Signal, start: int, stop: int) -> np.ndarray:
        """Samples ``start`` to ``stop`` as ``[channels, samples]``, in native byte order."""
        dtype = np.dtype(signal.dtype)
        if signal.stream == BY_DECODER:
            data = self._decoded(signal.key)
            axes = [axis for axis, size in enumerate(data.shape) if size == signal.samples]
            if not axes or math.prod(data.shape) != signal.samples * signal.channels:
                raise self._reshaped(signal.key)
            axis = axes[0 if signal.interleaved else -1]
            values = data[(slice(None),) * axis + (slice(start, stop),)]
            values = np.moveaxis(values, axis, -1).reshape(signal.channels, stop - start)
        else:
            layout = signal.offset, signal.samples, signal.channels, signal.interleaved
            values, ranges = plan_span(dtype, *layout, start, stop)
            self._fill(signal.stream, ranges)
        return np.ascontiguousarray(values, dtype.newbyteorder("="))

    def _whole(self, array: StoredArray) -> np.ndarray:
        """In Fortran order, a row is spread over the whole array."""
        if array.key not in self._opened:
            whole: np.ndarray
            if array.stream == AT_OFFSET and (local := self._store.local_path(self._path)):
                whole = np.memmap(local, array.dtype, "r", array.offset, array.shape[::-1])
            else:
                whole = np.empty(array.shape[::-1], array.dtype)
                self._fill(array.stream, [(array.offset, whole)])
            self._opened[array.key] = whole.T
        return self._opened[array.key]

    def _decoded(self, key: str, shape: tuple[int, ...] | None = None) -> Any:
        if key not in self._opened:
            decoder = decoder_for(ARRAY_DECODERS, self._store, self._path)
            data = decoder.open(self._store, self._path, key)
            if shape is not None and tuple(data.shape) != shape:
                raise self._reshaped(key)
            if len(self._opened) >= MAX_OPEN_ARRAYS:
                self._opened.clear()
            if shape is not None:  # A signal's time may run along any axis.
                name = self.owner, self._store.stamp(self._path), key
                data = keeping_chunks(data, self._path, name, self.kept_chunks)
            self._opened[key] = data
        return self._opened[key]

    def _reshaped(self, key: str) -> ReadError:
        """The file's own stamp does not cover the other files that an array may lie in."""
        reason = f"the shape of {key} changed after the dataset was made. Make it anew."
        return unreadable(self._path, reason)

    def _fill(self, stream: int, ranges: Sequence[Range]) -> None:
        if stream == AT_OFFSET:
            self._store.read_ranges(self._path, ranges, None, self._file)
        else:
            for offset, values in ranges:
                self._inflate(values.reshape(-1).view(np.uint8).data, stream, offset)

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
