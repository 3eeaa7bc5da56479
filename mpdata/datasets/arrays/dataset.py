"""The rows of HDF5, npz and npy files."""

import ast
import bisect
import functools
import itertools
import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.lib import format as npy

from mpdata.datasets import display
from mpdata.datasets.blocks import row_blocks
from mpdata.datasets.builtin import BuiltinDataset
from mpdata.datasets.copies import Copies
from mpdata.datasets.indexing import Indexer
from mpdata.datasets.sources import Paths, names_in, resolve
from mpdata.errors import ArgumentError, Problem, ReadError, RecordError, listing, unreadable
from mpdata.formats.arrays.decoder import ARRAY_DECODERS, StoredArray, stored_arrays
from mpdata.formats.arrays.hdf5 import SIDE_SUFFIXES
from mpdata.formats.arrays.reader import ArrayReader
from mpdata.formats.decoder import suffixes_of
from mpdata.formats.drawing import counted
from mpdata.formats.signals import AT_OFFSET, array_name
from mpdata.process.records.table import Records
from mpdata.storage.blocks import Keep
from mpdata.storage.paths import AnyPath
from mpdata.storage.store import Store

T = TypeVar("T")

MAX_ROW_BYTES = 4 << 30
NPY_KEY = "arr_0"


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

    def stored(self, path: str) -> StoredArray:
        dtype, shape = _dtype(self.dtype), (self.rows, *_literal(self.row_shape))
        place = (self.offset, self.stream, bool(self.fortran_order))
        return StoredArray(path, self.key, dtype, shape, *place, self.stamp)


class ArrayDataset(BuiltinDataset):
    """The rows of HDF5, npz or npy files, end to end. Only an item's rows are read.

    An item is a dict from key to tensor. Text comes as str, and a compound row as a dict.

    Args:
        paths: A file, a folder, a glob, or an iterable of these.
        keys: The arrays to read, such as ``["x", "group/y"]``. By default, all that have rows.
            The array of an npy file is called ``"arr_0"``, or by the one key that is given.
        transform: Maps the item to whatever you want.
        seed: Fixes ``rng`` and the global generators that ``transform`` draws from.
        on_error: "raise", or "replace" to warn of a bad file and serve another item.
        output: "torch" for tensors, or "numpy".
        cache: A folder in which to keep the headers, for a quicker next start.
        storage_options: Passed to fsspec for URLs, such as credentials or an endpoint.

    Attributes:
        records: One row per file: ``path``, ``rows``, and ``start``, the index of its first item.
    """

    _mpdata_kept_blocks: Keep | None = None

    def __init__(
        self,
        paths: Paths,
        keys: str | Iterable[str] | None = None,
        *,
        transform: Callable[[dict[str, Any]], Any] | None = None,
        seed: int | None = None,
        on_error: str = "raise",
        output: str = "torch",
        cache: AnyPath | None = None,
        storage_options: Mapping[str, object] | None = None,
    ) -> None:
        super().__init__(
            transform=transform,
            seed=seed,
            on_error=on_error,
            output=output,
            storage_options=storage_options,
        )
        names = _names(keys)
        indexer = Indexer(self._mpdata_storage, cache, skip_bad=on_error == "replace")
        resolved = (resolve(indexer.storage, name) for name in names_in(paths, "paths"))
        usual = tuple(end for end in suffixes_of(ARRAY_DECODERS) if end not in SIDE_SUFFIXES)
        found = [file for each in resolved for file in each.select(usual, SIDE_SUFFIXES)]
        label = "arrays" if names is None else f"arrays {names}"
        notes: list[str] = []
        probe = functools.partial(_probe, keys=names, notes=notes)
        results = indexer.read_headers(found, probe, Header, label)
        pairs = list(zip(found, results, strict=True))
        files = [(path, headers) for path, headers in pairs if isinstance(headers, list)]
        bad = [(str(e), Problem(path, e.reason)) for path, e in pairs if isinstance(e, ReadError)]
        indexer.settle(bad, len(files), "files")
        _require_alike(files)
        if notes:
            headline = f"The values of {counted(len(notes), 'array')} may not be what you expect."
            fix = "Allow for that in a transform, or choose other arrays with keys=."
            warnings.warn(listing(headline, notes, fix), stacklevel=2)
        self._mpdata_copies = Copies(indexer.fingerprints)
        self._array_keys = [header.key for header in files[0][1]]
        self._headers = Records([h for _, headers in files for h in headers], Header._fields)
        rows = [headers[0].rows for _, headers in files]
        self._first_rows = rows[0]
        *starts, total = itertools.accumulate(rows, initial=0)
        if not total:
            raise RecordError(f"The arrays of {files[0][0]} and any other files have no rows.")
        self.records = Records.from_columns(
            {"path": [path for path, _ in files], "rows": rows, "start": starts}
        )
        self.paths = self.records.column("path")
        self._item_count = total

    def _repr_fields(self) -> str:
        return f"rows={self._item_count}, files={len(self.records)}, keys={self._array_keys}"

    def _read_item(self, index: int) -> dict[str, Any]:
        file = 0
        if index >= self._first_rows:
            starts = self.records.column("start")
            file = bisect.bisect_right(starts.data, index) - 1
            index -= starts.item(file)
        if not self._mpdata_copies.judged:
            try:
                return self._mpdata_handles.get(file, self._open_rows, file).item(index)
            except Exception:
                pass  # The slower way below names the file, or finds that it is a copy.
        return self._mpdata_read(file, lambda reader: reader.item(index))

    def _mpdata_read(self, file: int, read: Callable[["RowReader"], T]) -> T:
        """What ``read`` gives for the reader of a file, which may be a copy of the indexed one."""
        path, count = self.records[file][0], len(self._array_keys)
        headers = [Header(*self._headers[file * count + n]) for n in range(count)]
        store, indexed = self._mpdata_storage.of(path), headers[0].stamp

        def read_at(stamp: int) -> T:
            key = file if stamp == indexed else (file, stamp)
            try:
                return read(self._mpdata_handles.get(key, self._open_rows, file, stamp))
            except Exception as error:
                raise unreadable(path, error) from error

        def has_same_header(stamp: int) -> bool:
            return _probe(store, path, self._array_keys) == [
                h._replace(stamp=stamp) for h in headers
            ]

        return self._mpdata_copies.read(store, path, indexed, read_at, has_same_header)

    def _open_rows(self, file: int, stamp: int | None = None) -> "RowReader":
        arrays = [
            a if stamp is None else a._replace(stamp=stamp) for a in self._stored_arrays(file)
        ]
        reader = RowReader(self._mpdata_storage.of(arrays[0].path), arrays)
        if self._mpdata_kept_blocks:
            reader.kept_chunks = self._mpdata_kept_blocks() * len(arrays)
        return reader

    def _mpdata_keep_blocks(self, keep: Keep) -> None:
        super()._mpdata_keep_blocks(keep)
        self._mpdata_kept_blocks = keep
        self._mpdata_handles.release()  # Readers that are open already keep no chunks.

    def _mpdata_item_blocks(self) -> np.ndarray:
        files = list(map(self._stored_arrays, range(len(self.records))))
        counts = np.diff(self.records.column("start"), append=self._item_count)
        return row_blocks(self._mpdata_storage, files, counts)

    def _stored_arrays(self, file: int) -> list[StoredArray]:
        path, count = self.records[file][0], len(self._array_keys)
        return [Header(*self._headers[file * count + n]).stored(path) for n in range(count)]

    def _mpdata_display(self) -> tuple[list[str], str]:
        file = int(np.flatnonzero(np.asarray(self.records.column("rows")))[0])
        arrays = self._stored_arrays(file)
        facts = [counted(len(self.records), "file"), counted(len(arrays), "key")]

        def first_row(array: StoredArray) -> object:
            return self._mpdata_read(file, lambda reader: reader.checked().row(array, 0))

        return facts, display.array_table(arrays, first_row)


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


def _names(keys: str | Iterable[str] | None) -> list[str] | None:
    if keys is None:
        return None
    names = list(keys) if isinstance(keys, Iterable) and not isinstance(keys, str) else [keys]
    if not names or not all(isinstance(name, str) and name for name in names):
        raise ArgumentError(f"keys must be the names of one or more arrays, not {keys!r}.")
    return list(dict.fromkeys(names))


def _probe(
    store: Store, path: str, keys: Sequence[str] | None, notes: list[str] | None = None
) -> list[Header]:
    """The file's headers. What the user must be warned of is added to ``notes``."""
    arrays = stored_arrays(store, path, keys)
    if arrays and not arrays[0].key:
        arrays = [arrays[0]._replace(key=keys[0] if keys else NPY_KEY)]
    if keys is None:
        arrays = sorted((array for array in arrays if array.shape), key=lambda array: array.key)
    elif absent := [key for key in keys if key not in {array.key for array in arrays}]:
        present = [array.key or "one array" for array in stored_arrays(store, path)]
        raise unreadable(path, f"it has no array {absent[0]!r}, only {present[:20]}")
    if not arrays:
        raise unreadable(path, "it holds no array with rows")
    for array in arrays:
        if not array.shape or not _is_supported(array.dtype):
            what = f"{array.key} is {array.dtype} of shape {array.shape}"
            raise unreadable(path, f"{what}, not rows of numbers or text. Leave it out with keys=.")
        if math.prod(array.shape[1:]) * array.dtype.itemsize > MAX_ROW_BYTES:
            raise unreadable(path, f"a row of {array.key} is over the limit of 4 GiB")
    if len({array.shape[0] for array in arrays}) > 1:
        counts = ", ".join(f"{array.key} has {array.shape[0]:,}" for array in arrays[:20])
        raise unreadable(path, f"its arrays differ in rows ({counts}). Choose some with keys=.")
    if notes is not None:
        notes += [f"{array_name(path, a.key)} {a.note}" for a in arrays if a.note]
    return [
        Header(
            *(a.key, a.stamp, a.shape[0], repr(a.shape[1:]), _describe(a.dtype)),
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


def _require_alike(files: list[tuple[str, list[Header]]]) -> None:
    @functools.cache
    def kind(description: str) -> str:
        return _kind(_dtype(description))

    def layout(headers: list[Header]) -> str:
        return ", ".join(f"{h.key}: {kind(h.dtype)} {h.row_shape}" for h in headers)

    wanted = layout(files[0][1])
    odd = [f"{path} has {layout(headers)}" for path, headers in files if layout(headers) != wanted]
    if odd:
        headline = f"{len(odd):,} of {len(files):,} files differ from {files[0][0]} ({wanted})."
        fix = "Choose arrays that all have with keys=, or join several datasets in a ConcatDataset."
        raise RecordError(listing(headline, odd, fix))
