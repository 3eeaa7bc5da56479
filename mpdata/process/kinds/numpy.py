"""NumPy's npz archives and memory maps."""

import mmap
from typing import Any, BinaryIO

import numpy as np
from numpy.lib.npyio import NpzFile

from mpdata.process.descriptors import locate
from mpdata.process.kinds import KINDS, HandleKind, Recipe, closed_file
from mpdata.process.kinds.attributes import keeping_attributes
from mpdata.process.kinds.files import open_binary


@KINDS.register
class Npz(HandleKind):
    label = "npz file"
    classes = ("numpy.NpzFile",)
    openers = ("numpy.load",)
    parts = ("keys", "values", "items", "f")
    reads_from = ("zip",)
    suffixes = (".npz",)
    opens_streams = True

    def open(self, source: str | BinaryIO) -> NpzFile:
        return open_npz(open_binary(source))

    def recipe(self, npz: NpzFile) -> Recipe:
        if npz.zip is None:
            return closed_file, ()
        return keeping_attributes(npz, (open_npz, (npz.zip.fp,)), "zip", "fid", "f")

    def mode(self, npz: NpzFile) -> str:
        return "r"


@KINDS.register
class MemoryMap(HandleKind):
    label = "memory map"
    classes = ("numpy.ndarray",)  # Any array may be a view of a map.
    openers = ("numpy.memmap", "numpy.lib.format.open_memmap")
    suffixes = (".npy",)
    opens_streams = pickles = True
    seeks = False

    def open(self, source: str | BinaryIO) -> np.ndarray:
        if isinstance(source, str):
            return np.lib.format.open_memmap(source, mode="r")
        return np.load(source)

    def recipe(self, array: np.ndarray) -> Recipe | None:
        """Only a view of a read-only map is mapped again. Pickle copies every other array."""
        whole = _map_under(array)
        if whole is None or whole.mode != "r" or not array.size:
            return None
        if type(array) is np.ma.MaskedArray:
            state = array.data, np.ma.getmask(array), array.fill_value, array.hardmask
            made = vars(np.ma.MaskedArray(0))
            return keeping_attributes(array, (masked_array, state), *made)
        if type(array) not in (np.ndarray, np.memmap, np.rec.recarray, np.matrix):
            return None  # It may have state that only its own way of pickling knows.
        try:
            path = locate(whole.filename)
        except OSError:  # Its file is gone or replaced, but the map still has the values.
            return None
        start = array.__array_interface__["data"][0] - whole.__array_interface__["data"][0]
        layout = (array.shape, array.dtype, start, array.strides, type(array))
        recipe = mapped_array, (path, whole.offset, whole.nbytes, *layout)
        return keeping_attributes(array, recipe, *vars(np.empty(0).view(np.memmap)))

    def close(self, array: np.ndarray) -> None:
        """Other arrays may point into the map, so it closes with the last of them."""


def _map_under(array: np.ndarray) -> np.memmap | None:
    """The whole map that the array is a view of, also through ``as_strided`` or a memoryview."""
    part: Any = array
    while part is not None:
        base = part.obj if isinstance(part, memoryview) else getattr(part, "base", None)
        if isinstance(part, np.memmap) and isinstance(base, mmap.mmap):
            return part if np.may_share_memory(array, part) else None
        part = base
    return None


def masked_array(data: np.ndarray, mask: Any, fill_value: Any, is_hard: bool) -> np.ndarray:
    return np.ma.MaskedArray(data, mask, fill_value=fill_value, hard_mask=is_hard)


def open_npz(file: BinaryIO, allow_pickle: bool = False) -> NpzFile:
    return NpzFile(file, own_fid=True, allow_pickle=allow_pickle)


def mapped_array(
    path: str, offset: int, size: int, shape: Any, dtype: Any, start: int, strides: Any, cls: type
) -> np.ndarray:
    whole = np.memmap(path, np.uint8, "r", offset, (size,))
    array: Any = np.ndarray.__new__(cls, shape, dtype, whole, start, strides)
    if cls is np.memmap:
        vars(array).update(vars(whole))
    return array
