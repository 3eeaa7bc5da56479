"""From one open file to items: numbers in native byte order, text, and dicts of those."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mpdata.datasets.arrays.cutting import Cutting
from mpdata.datasets.batches import OneByOne
from mpdata.formats.arrays.boxes import plan_box
from mpdata.formats.arrays.decoder import StoredArray
from mpdata.formats.arrays.reader import ArrayReader
from mpdata.formats.signals import AT_OFFSET
from mpdata.storage.store import Range, Store


class RowReader(ArrayReader):
    """Reads the items of one file."""

    def __init__(self, store: Store, arrays: list[StoredArray]) -> None:
        super().__init__(store, arrays[0].path)
        self._stamp = arrays[0].stamp
        self._arrays = [(array, array.shape[1:], _is_verbatim(array)) for array in arrays]

    def checked(self) -> "RowReader":
        """Itself, if the file is unchanged. Reading a mapped file that was cut would crash."""
        self._store.check(self._path, self._stamp)
        return self

    def item(self, index: int) -> dict[str, Any]:
        item, ranges = {}, []
        for array, shape, is_verbatim in self._arrays:
            if is_verbatim:
                item[array.key] = row = np.empty(shape, array.dtype)
                ranges.append((array.offset + index * row.nbytes, row))
            else:
                item[array.key] = _usable(self.checked().row(array, index))
        self._store.read_ranges(self._path, ranges, self._stamp, self._file)
        return item

    def fill(
        self,
        columns: dict[str, np.ndarray],
        places: list[tuple[int, int]],
        window: int | None,
        count: int,
        empty: Callable[[Sequence[int], np.dtype], np.ndarray],
    ) -> None:
        """Read into the arrays of a batch of ``count`` items, and make those that it lacks.

        Args:
            places: For each item of this file, its position in the batch and its first row.
        """
        ranges: list[Range] = []
        for array, row_shape, is_verbatim in self._arrays:
            shape = (count, window, *row_shape) if window else (count, *row_shape)
            if array.dtype.kind not in "biufc" or 0 in shape:
                raise OneByOne
            dtype = array.dtype if is_verbatim else array.dtype.newbyteorder("=")
            if (out := columns.get(array.key)) is None:
                out = columns[array.key] = empty(shape, dtype)
            if out.shape != shape or out.dtype != dtype:
                raise OneByOne
            if is_verbatim:
                rows, start = out.reshape(count, -1), array.offset
                size = out.nbytes // count // (window or 1)
                ranges += [(start + first * size, rows[at]) for at, first in places]
            else:
                self.checked().rows_into(array, out, places, window)
        self._store.read_ranges(self._path, ranges, self._stamp, self._file)

    def cut_item(self, cutting: Cutting, index: int, bits: int) -> dict[str, Any]:
        """Any kind of item. ``item`` is quicker for a whole row."""
        arrays = [array for array, _, _ in self._arrays]
        boxes = cutting.boxes((array.shape for array in arrays), index, bits)
        parts, ranges = {}, []
        for array, box in zip(arrays, boxes, strict=True):
            if array.stream == AT_OFFSET:
                parts[array.key], more = plan_box(array, box)
                ranges += more
            else:
                parts[array.key] = self.checked().box(array, box, not cutting.by_file)
        self._store.read_ranges(self._path, ranges, self._stamp, self._file)
        if cutting.is_one_row:
            parts = {key: part[0] for key, part in parts.items()}
        return {key: _usable(_compact(part)) for key, part in parts.items()}


def _compact(part: Any) -> Any:
    return np.asarray(part, order="C") if isinstance(part, np.ndarray) else part


def _is_verbatim(array: StoredArray) -> bool:
    """Whether the bytes of a row in the file are those of the item."""
    is_plain = array.stream == AT_OFFSET and not array.fortran_order
    return is_plain and array.dtype.kind in "biufc" and array.dtype.isnative


def _usable(row: Any) -> Any:
    """A stored row as numbers in native byte order, as text, or as a list or dict of those."""
    if isinstance(row, bytes):
        try:
            return row.decode()
        except UnicodeDecodeError:
            return bytes(row)
    row = np.asarray(row)
    if row.dtype.kind in "biufc":
        return row if row.dtype.isnative else row.astype(row.dtype.newbyteorder("="))
    if row.dtype.names:
        return {name: _usable(row[name].copy()) for name in row.dtype.names}
    if row.ndim:
        return [_usable(value) for value in row]
    return row.item() if row.dtype.kind in "UV" else _usable(row.item())
