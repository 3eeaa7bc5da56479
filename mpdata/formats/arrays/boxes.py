"""Where in a file the values of a box of an array lie. A box is one slice for each axis."""

import math

import numpy as np

from mpdata.formats.arrays.decoder import StoredArray
from mpdata.storage.store import Range

Box = tuple[slice, ...]  # Each slice has a start and a stop inside the array, and no step.

GAP = 1024  # Reading this many bytes more costs less than another call to the system.


def plan_box(array: StoredArray, box: Box, gap: int = GAP) -> tuple[np.ndarray, list[Range]]:
    """An array for the box, and the ranges that fill it. It need not be contiguous.

    Runs of values that are at most ``gap`` bytes apart share a range.
    """
    order = -1 if array.fortran_order else 1
    shape, box, size = array.shape[::order], box[::order], array.dtype.itemsize
    sizes = [part.stop - part.start for part in box]
    if not math.prod(sizes) * size:
        return np.empty(sizes[::order], array.dtype), []
    steps = [size * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    # Each range covers the axes from ``outer`` on, in ``span`` bytes.
    outer, span = len(shape), size
    while outer and (sizes[outer - 1] == 1 or steps[outer - 1] - span <= gap):
        outer -= 1
        span += (sizes[outer] - 1) * steps[outer]
    offsets = [array.offset + sum(part.start * step for part, step in zip(box, steps, strict=True))]
    for count, step in zip(sizes[:outer], steps, strict=False):
        offsets = [at for first in offsets for at in range(first, first + count * step, step)]
    runs = np.empty((*sizes[:outer], span), np.uint8)
    strides = (*runs.strides[:-1], *steps[outer:])
    values = np.ndarray(sizes, array.dtype, runs, strides=strides)
    ranges = list(zip(offsets, runs.reshape(-1, span), strict=True))
    return values.T if array.fortran_order else values, ranges
