"""Which part of a file's arrays is an item: a row, a window of rows or all, and a patch of that."""

import math
import numbers
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mpdata.errors import ArgumentError, one_of, whole_number
from mpdata.formats.arrays.boxes import Box
from mpdata.formats.arrays.decoder import StoredArray

MAX_ITEM_BYTES = 4 << 30
MOST_ROWS = 2**62  # A longer stride gives the same windows, and would overflow numpy's ints.
Shape = tuple[int, ...]


class Cutting(NamedTuple):
    """The arguments that say what an item is. The defaults give single rows."""

    by_file: bool = False
    window: int | None = None
    stride: int = 1
    patch: Shape = ()

    @classmethod
    def checked(cls, unit: str, window: int | None, stride: int, patch: Any) -> "Cutting":
        by_file = one_of("unit", unit, "row", "file") == "file"
        window = None if window is None else whole_number("window", window)
        stride = min(whole_number("stride", stride), MOST_ROWS)
        if by_file and (window or stride > 1):
            raise ArgumentError(
                "window and stride count rows, so they cannot go with unit='file'. "
                "For a random part of each file, pass patch=."
            )
        if stride > 1 and not window:
            raise ArgumentError("stride is the step between windows, so it needs window=.")
        return cls(by_file, window, stride, () if patch is None else _checked_patch(patch))

    @property
    def is_one_row(self) -> bool:
        """Whether items lack the axis of the rows."""
        return not self.by_file and self.window is None

    def counts(self, rows: np.ndarray) -> np.ndarray:
        """The items of files that have these numbers of rows."""
        if self.by_file:
            return np.ones_like(rows)
        return np.maximum(0, (rows - (self.window or 1)) // self.stride + 1)

    def item_shape(self, shape: Shape) -> Shape:
        """The shape in an item of an array that is stored with this one."""
        if field := self._field(shape):
            shape = shape[: -len(field)] + self.patch
        return shape if self.by_file else (self.window, *shape[1:]) if self.window else shape[1:]

    def boxes(self, shapes: Iterable[Shape], index: int, bits: int) -> list[Box]:
        """Each array's part in a file's item. The random ``bits`` place the patch."""
        found, first = [], index * self.stride
        for shape in shapes:
            box = [slice(0, size) for size in shape]
            if not self.by_file:
                box[0] = slice(first, first + (self.window or 1))
            rest = bits
            for axis in range(-len(self._field(shape)), 0):
                rest, start = divmod(rest, shape[axis] - self.patch[axis] + 1)
                box[axis] = slice(start, start + self.patch[axis])
            found.append(tuple(box))
        return found

    def fault(self, arrays: Sequence[StoredArray]) -> str:
        """Why one file's arrays cannot be cut in this way, or ""."""
        for array in arrays:
            if math.prod(self.item_shape(array.shape)) * array.dtype.itemsize > MAX_ITEM_BYTES:
                what = "a row" if self == ROWS else "an item"
                return f"{what} of {array.key} is over the limit of 4 GiB. Pass a small patch=."
        if not self.by_file and len({array.shape[0] for array in arrays}) > 1:
            counts = ", ".join(f"{array.key} has {array.shape[0]:,}" for array in arrays[:20])
            return f"its arrays differ in rows ({counts}). Choose some with keys=."
        return self._patch_fault(arrays) if self.patch else ""

    def _patch_fault(self, arrays: Sequence[StoredArray]) -> str:
        fields = {self._field(array.shape) for array in arrays} - {()}
        if not fields:
            hint = "" if self.by_file else " The first axis is the rows, unless unit='file'."
            why = f"has too many axes for its arrays.{hint}"
        elif len(fields) > 1:
            why = "needs arrays whose last axes are equal. Put channels first, or pass keys=."
        elif any(size < wanted for size, wanted in zip(fields.pop(), self.patch, strict=True)):
            why = "is larger than its arrays."
        else:
            return ""
        shapes = ", ".join(f"{array.key} is {array.shape}" for array in arrays[:20])
        return f"{shapes}, but patch={self.patch} {why}"

    def _field(self, shape: Shape) -> Shape:
        """The sizes of the axes that the patch moves along. An array with too few has none."""
        axes = len(shape) - (not self.by_file)
        return shape[-len(self.patch) :] if 0 < len(self.patch) <= axes else ()


ROWS = Cutting()


def _checked_patch(patch: Any) -> Shape:
    sizes = [patch] if isinstance(patch, numbers.Integral) else patch
    sizes = sizes.tolist() if isinstance(sizes, np.ndarray) and sizes.ndim else sizes
    if not isinstance(sizes, list | tuple) or not sizes:
        raise ArgumentError(
            f"patch must be the sizes along the last axes, such as (64, 64), not {patch!r}."
        )
    return tuple(whole_number("Each size in patch", size) for size in sizes)
