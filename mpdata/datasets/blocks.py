"""Which block of the stored data holds each of a dataset's files or rows."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from mpdata.errors import unreadable
from mpdata.formats.arrays.chunks import rows_in_a_chunk
from mpdata.formats.arrays.decoder import ARRAY_DECODERS, StoredArray
from mpdata.formats.decoder import decoder_for
from mpdata.formats.signals import BY_DECODER
from mpdata.storage.mounts import Storage
from mpdata.storage.store import Store

PLAIN_BLOCK = 1 << 20  # The bytes that count as a block of an array that has no chunks.


def file_blocks(storage: Storage, paths: Iterable[str]) -> np.ndarray:
    """A number for each path's block. A file that its store puts in none is a block of its own."""
    numbers: dict[object, int] = {}
    blocks = []
    for path in paths:
        store = storage.of(path)
        key = path if (block := store.block(path)) is None else (store.prefix, block)
        blocks.append(numbers.setdefault(key, len(numbers)))
    return np.array(blocks, np.int64)


def row_blocks(
    storage: Storage, files: Sequence[Sequence[StoredArray]], counts: np.ndarray, stride: int
) -> np.ndarray:
    """A number for the block in which each item begins, given each file's arrays and items."""
    wholes = file_blocks(storage, (arrays[0].path for arrays in files))
    parts, unused = [], len(files)
    for arrays, count, whole in zip(files, counts.tolist(), wholes, strict=True):
        store = storage.of(arrays[0].path)
        if count > 1 and (step := _rows_in_a_block(store, arrays)) < arrays[0].shape[0]:
            parts.append(unused + np.arange(count) * stride // step)
            unused = parts[-1][-1] + 1
        else:
            parts.append(np.full(count, whole))
    return np.concatenate(parts)


def _rows_in_a_block(store: Store, arrays: Sequence[StoredArray]) -> int:
    """The chunked array with the largest rows decides, since it costs the most to decode."""
    path, arrays = arrays[0].path, sorted(arrays, key=_row_bytes, reverse=True)
    for array in (array for array in arrays if array.stream == BY_DECODER):
        try:
            data = decoder_for(ARRAY_DECODERS, store, path).open(store, path, array.key)
        except Exception as error:
            raise unreadable(path, error) from error
        if rows := rows_in_a_chunk(data):
            return rows
    if store.block(path) is not None:
        return arrays[0].shape[0]
    return max(1, PLAIN_BLOCK // max(1, _row_bytes(arrays[0])))


def _row_bytes(array: StoredArray) -> int:
    return math.prod(array.shape[1:]) * array.dtype.itemsize
