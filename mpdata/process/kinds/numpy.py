"""NumPy's npz archives and memory maps."""

import mmap
from typing import Any, BinaryIO

import numpy as np
from numpy.lib.npyio import NpzFile

from mpdata.process.descriptors import locate
from mpdata.process.kinds import KINDS, HandleKind, Recipe, closed_file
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
        return (closed_file, ()) if npz.zip is None else (open_npz, (npz.zip.fp, npz.allow_pickle))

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
        whole: Any = array
        while isinstance(whole.base, np.ndarray):
            whole = whole.base
        if not isinstance(whole, np.memmap) or whole.mode != "r" or not array.size:
            return None
        try:
            path = locate(whole.filename if isinstance(whole.base, mmap.mmap) else None)
        except OSError:  # Its file is gone or replaced, but the map still has the values.
            return None
        start = array.__array_interface__["data"][0] - whole.__array_interface__["data"][0]
        layout = (array.shape, array.dtype, start, array.strides, type(array))
        return mapped_array, (path, whole.offset, whole.nbytes, *layout)

    def close(self, array: np.ndarray) -> None:
        """Other arrays may point into the map, so it closes with the last of them."""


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
