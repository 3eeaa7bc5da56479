"""Read the headers of files of arrays, and refuse files that do not belong together."""

import ast
import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib import format as npy

from mpdata.datasets.arrays.cutting import Cutting
from mpdata.datasets.indexing import Indexer
from mpdata.errors import ArgumentError, Problem, ReadError, RecordError, listing, unreadable, warn
from mpdata.formats.arrays.decoder import StoredArray, stored_arrays
from mpdata.formats.drawing import counted
from mpdata.formats.signals import array_name
from mpdata.storage.store import Store

NPY_KEY = "arr_0"
NO_AXIS = -1  # The ``rows`` of a single value.

# Parsing these would be most of the cost of opening a file, and all files have much the same.
_literal = functools.lru_cache(256)(ast.literal_eval)


def _dtype(description: str) -> np.dtype:
    return npy.descr_to_dtype(_literal(description))


class Header(NamedTuple):
    """A ``StoredArray`` in values that a table or a cache can hold."""

    key: str
    stamp: int
    rows: int
    row_shape: str
    dtype: str
    fortran_order: int
    offset: int
    stream: int

    @property
    def shape(self) -> tuple[int, ...]:
        return () if self.rows == NO_AXIS else (self.rows, *_literal(self.row_shape))

    def stored(self, path: str) -> StoredArray:
        place = (self.offset, self.stream, bool(self.fortran_order))
        return StoredArray(path, self.key, _dtype(self.dtype), self.shape, *place, self.stamp)


def key_names(keys: str | Iterable[str] | None) -> list[str] | None:
    if keys is None:
        return None
    names = list(keys) if isinstance(keys, Iterable) and not isinstance(keys, str) else [keys]
    if not names or not all(isinstance(name, str) and name for name in names):
        raise ArgumentError(f"keys must be the names of one or more arrays, not {keys!r}.")
    return list(dict.fromkeys(names))


def index_files(
    paths: Sequence[str], keys: list[str] | None, cutting: Cutting, indexer: Indexer
) -> dict[int, list[Header]]:
    """The headers of each file that can be used, by its position in ``paths``."""
    label = "whole arrays" if cutting.by_file else "arrays"
    notes: list[str] = []
    read = functools.partial(probe, keys=keys, by_file=cutting.by_file, notes=notes)
    results = indexer.read_headers(paths, read, Header, label + (f" {keys}" if keys else ""))
    files, bad = {}, []
    for at, (path, found) in enumerate(zip(paths, results, strict=True)):
        if isinstance(found, list) and (fault := cutting.fault([h.stored(path) for h in found])):
            found = unreadable(path, fault)
        if isinstance(found, ReadError):
            bad.append((str(found), Problem(path, found.reason)))
        else:
            files[at] = found
    indexer.settle(bad, len(files), "files")
    _require_alike([(paths[at], headers) for at, headers in files.items()], cutting)
    if notes:
        headline = f"The values of {counted(len(notes), 'array')} may not be what you expect."
        fix = "Allow for that in a transform, or choose other arrays with keys=."
        warn(listing(headline, notes, fix), stacklevel=3)
    return files


def probe(
    store: Store,
    path: str,
    keys: Sequence[str] | None,
    by_file: bool,
    notes: list[str] | None = None,
) -> list[Header]:
    """The file's headers. What the user must be warned of is added to ``notes``."""
    arrays = stored_arrays(store, path, keys)
    if arrays and not arrays[0].key:
        arrays = [arrays[0]._replace(key=keys[0] if keys else NPY_KEY)]
    if keys is None:
        arrays = sorted((one for one in arrays if one.shape or by_file), key=lambda one: one.key)
    elif absent := [key for key in keys if key not in {array.key for array in arrays}]:
        present = [array.key or "one array" for array in stored_arrays(store, path)]
        raise unreadable(path, f"it has no array {absent[0]!r}, only {present[:20]}")
    if not arrays:
        raise unreadable(path, "it holds no array with rows")
    for array in arrays:
        if not (array.shape or by_file) or not _is_supported(array.dtype):
            what = f"{array.key} is {array.dtype} of shape {array.shape}"
            raise unreadable(path, f"{what}, not rows of numbers or text. Leave it out with keys=.")
    if notes is not None:
        notes += [f"{array_name(path, a.key)} {a.note}" for a in arrays if a.note]
    return [
        Header(
            *(a.key, a.stamp, (a.shape or [NO_AXIS])[0], repr(a.shape[1:]), _describe(a.dtype)),
            *(int(a.fortran_order), a.offset, a.stream),
        )
        for a in arrays
    ]


def _describe(dtype: np.dtype) -> str:
    if dtype.subdtype:  # HDF5's array type, which numpy would describe as bare bytes.
        return f"({_describe(dtype.base)}, {dtype.shape})"
    return repr(npy.dtype_to_descr(npy.drop_metadata(dtype)))


def _is_supported(dtype: np.dtype) -> bool:
    if dtype.names:
        return all(_is_supported(dtype[name]) for name in dtype.names)
    if dtype.kind == "O":  # h5py's strings and rows of any length, but not its references
        return "vlen" in (dtype.metadata or {})
    return dtype.base.kind not in "mM" and dtype.base.char not in "gG"


def _kind(dtype: np.dtype) -> str:
    """What items of this type are like. They are dicts, so the order of fields does not count."""
    if dtype.subdtype:
        return f"{_kind(dtype.base)} {dtype.shape}"
    if dtype.names:
        return (
            "{" + ", ".join(f"{name}: {_kind(dtype[name])}" for name in sorted(dtype.names)) + "}"
        )
    return "text" if dtype.kind in "SUO" else str(dtype.newbyteorder("="))


def _require_alike(files: list[tuple[str, list[Header]]], cutting: Cutting) -> None:
    @functools.cache
    def kind(description: str) -> str:
        return _kind(_dtype(description))

    def layout(headers: list[Header]) -> str:
        if cutting.by_file:
            return ", ".join(f"{h.key}: {kind(h.dtype)}" for h in headers)
        return ", ".join(f"{h.key}: {kind(h.dtype)} {cutting.item_shape(h.shape)}" for h in headers)

    wanted = layout(files[0][1])
    odd = [f"{path} has {layout(headers)}" for path, headers in files if layout(headers) != wanted]
    if odd:
        headline = f"{len(odd):,} of {len(files):,} files differ from {files[0][0]} ({wanted})."
        fix = "Choose arrays that all have with keys=, or join several datasets in a ConcatDataset."
        if not cutting.by_file:
            fix += " If each file is one item, pass unit='file'."
        raise RecordError(listing(headline, odd, fix))
