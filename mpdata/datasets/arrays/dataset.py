"""Rows, windows and patches of HDF5, npz and npy files."""

import bisect
import contextlib
import os
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np

from mpdata.datasets import display
from mpdata.datasets.arrays.cutting import ROWS, Cutting
from mpdata.datasets.arrays.headers import Header, index_files, key_names, probe
from mpdata.datasets.arrays.reader import RowReader
from mpdata.datasets.arrays.sources import find_files
from mpdata.datasets.batches import Batch, Columns, OneByOne
from mpdata.datasets.blocks import row_blocks
from mpdata.datasets.builtin import BuiltinDataset
from mpdata.datasets.columns import Classes, ItemColumns, Names, refuse, take
from mpdata.datasets.copies import Copies
from mpdata.datasets.indexing import Indexer
from mpdata.datasets.sources import Paths
from mpdata.datasets.tables import SourceColumns
from mpdata.errors import RecordError, listing, unreadable, warn
from mpdata.formats.arrays.decoder import StoredArray
from mpdata.formats.drawing import counted, spread
from mpdata.process.records.table import Records
from mpdata.storage.blocks import Keep
from mpdata.storage.paths import AnyPath

T = TypeVar("T")


class ArrayDataset(BuiltinDataset):
    """A dataset over HDF5, npz or npy files, whose items are rows, windows of rows or whole files.

    By default, the files are joined along their first axis, and each row is an item. An item is a
    dict from key to tensor. Text comes as str, and a row of a compound type as a dict. Files are
    not loaded whole: each item reads its own values.

    Args:
        paths: A file, a folder, a glob, a list file, or an iterable of these. To give each file a
            label, pass one row for each: dicts, ``(path, label)`` pairs, a DataFrame or a
            ``Records``.
        keys: The arrays to read, such as ``["x", "group/y"]``. The default is all arrays that have
            rows, and with ``unit="file"`` single values too. The array in an npy file is called
            ``"arr_0"``, unless you give it a name here.
        root: The folder that relative paths start from, both in ``paths`` and in a list file.
        unit: ``"row"`` makes each row an item. ``"file"`` makes each file an item, and the files
            may then differ in shape.
        window: The number of consecutive rows in an item. They become its first axis. A window
            never runs across two files.
        stride: The number of rows from the start of one window to the start of the next.
        patch: The shape of a random block to cut from the last axes, at the same place in all
            keys. An array with fewer axes, not counting its rows, is returned whole.
        fields: Columns of the source to keep in ``records`` and add to each item.
        label: The column that gives each item's ``label``. Numbers stay as they are, and names
            become indices into ``classes``.
        classes: The class names, in order. The default is the names in the column, sorted.
        transform: A function that takes the item's dict. The dataset returns its result.
        seed: Makes the patches, ``rng`` and the random draws of ``transform`` depend only on the
            seed, the epoch and the index.
        on_error: ``"raise"`` stops at a bad file. ``"replace"`` warns and returns another item.
        output: ``"torch"`` gives tensors, and ``"numpy"`` gives arrays.
        cache: A folder in which to keep the files' headers, so that the next start is faster.
        storage_options: Options for fsspec when the paths are URLs, such as credentials.

    Attributes:
        records: A table with one row for each file. Its columns are ``path``, ``rows`` and
            ``start``, which is the index of the file's first item.

    Raises:
        ArgumentError: An argument is invalid.
        RecordError: Files are missing or damaged, lack a key, or do not match each other.
        ReadError: A file cannot be read when an item is requested.

    Example:
        >>> np.savez("train.npz", x=np.zeros((100, 3), "float32"), y=np.arange(100))
        >>> rows = mpdata.ArrayDataset("train.npz")
        >>> rows[7]
        {'x': tensor([0., 0., 0.]), 'y': tensor(7)}
        >>> windows = mpdata.ArrayDataset("train.npz", "x", window=20, stride=10)
        >>> len(windows), windows[0]["x"].shape
        (9, torch.Size([20, 3]))
    """

    _mpdata_kept_blocks: Keep | None = None
    _mpdata_cutting = ROWS
    _mpdata_is_plain = True  # Whether an item is a whole row and nothing else.

    def __init__(
        self,
        paths: Paths | Iterable[Any],
        keys: str | Iterable[str] | None = None,
        *,
        root: AnyPath | None = None,
        unit: str = "row",
        window: int | None = None,
        stride: int = 1,
        patch: int | Iterable[int] | None = None,
        fields: Names = None,
        label: str | None = None,
        classes: Classes = None,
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
        cutting, names = Cutting.checked(unit, window, stride, patch), key_names(keys)
        storage = self._mpdata_storage
        storage.cache = cache
        found = find_files(storage, paths, root)
        indexer = Indexer(storage, cache, skip_bad=on_error == "replace")
        files = index_files([path for path, _ in found], names, cutting, indexer)
        self._mpdata_copies, self._mpdata_cutting = Copies(indexer.fingerprints), cutting
        self._array_keys = [header.key for header in next(iter(files.values()))]
        self._headers = Records([h for headers in files.values() for h in headers], Header._fields)
        table: dict[str, Any] = {
            "path": [found[at][0] for at in files],
            "rows": [next((h.rows for h in each if h.shape), 0) for each in files.values()],
        }
        table["start"] = np.zeros(len(files), np.int64)
        if (columns := ItemColumns(fields, label, classes, self._array_keys)).keys:
            source = SourceColumns(storage, table["path"], [found[at][1] for at in files])
            problems = [
                f"records have a column {name!r} already, so the source's needs another name"
                for name in ("rows", "start")
                if name in columns.fields and source.get(name) is not None
            ]
            columns.extend(table, source, problems)
            refuse(problems)
            self._mpdata_columns = columns
        self._mpdata_is_plain = cutting == ROWS and not columns.keys
        self._mpdata_number_items(table)
        if cutting.window and (short := _too_short(table, cutting.window)):
            headline = f"{len(short):,} of {len(files):,} files are shorter than window={window}."
            warn(listing(headline, short, "They give no item."), stacklevel=2)

    def _mpdata_number_items(self, table: dict[str, Any]) -> None:
        """Make ``records`` of the table, with the index of each file's first item."""
        window = self._mpdata_cutting.window
        counts = self._mpdata_cutting.counts(np.asarray(table["rows"], np.int64))
        if not counts.any() and window:
            headline = f"Every file is shorter than window={window}."
            fix = "Lower it. A window never runs across two files."
            raise RecordError(listing(headline, _too_short(table, window), fix))
        if not counts.any():
            raise RecordError(f"The arrays of {table['path'][0]} and any other files have no rows.")
        self.records = Records.from_columns(table | {"start": np.cumsum(counts) - counts})
        self.paths = self.records.column("path")
        self._first_rows = int(counts[0])  # The items of the first file.
        self._item_count = int(counts.sum())

    def _mpdata_keep(self, rows: np.ndarray) -> None:
        count = len(self._array_keys)
        self._headers = take(self._headers, (rows[:, None] * count + np.arange(count)).ravel())
        names = self.records.names or ()
        self._mpdata_number_items({name: self.records.column(name) for name in names})

    def _mpdata_by_item(self, values: np.ndarray) -> np.ndarray:
        return np.repeat(values, np.diff(self.records.column("start"), append=self._item_count))

    def _repr_fields(self) -> str:
        noun = "rows" if self._mpdata_cutting.is_one_row else "items"
        return f"{noun}={self._item_count}, files={len(self.records)}, keys={self._array_keys}"

    def _read_item(self, index: int) -> dict[str, Any]:
        file, row = 0, index
        if index >= self._first_rows:
            starts = self.records.column("start")
            file = bisect.bisect_right(starts.data, index) - 1
            row -= starts.item(file)
        if self._mpdata_is_plain and not self._mpdata_copies.judged:
            try:
                return self._mpdata_handles.get(file, self._open_rows, file).item(row)
            except Exception:
                pass  # The slower way below names the file, or finds that it is a copy.
        return self._mpdata_any_item(index, file, row)

    def _mpdata_any_item(self, index: int, file: int, row: int) -> dict[str, Any]:
        cutting = self._mpdata_cutting
        bits = self._mpdata_random(index, "patch") if cutting.patch else 0

        def read(reader: RowReader) -> dict[str, Any]:
            return reader.item(row) if cutting == ROWS else reader.cut_item(cutting, row, bits)

        item = None
        if not self._mpdata_is_plain and not self._mpdata_copies.judged:
            with contextlib.suppress(Exception):
                item = read(self._mpdata_handles.get(file, self._open_rows, file))
        item = item or self._mpdata_read(file, read)
        if self._mpdata_columns:
            self._mpdata_columns.add_to(item, self.records, file)
        return item

    def _mpdata_batch_draws(self) -> tuple[str, ...]:
        if self._mpdata_cutting.by_file or self._mpdata_cutting.patch or self._mpdata_copies.judged:
            raise OneByOne
        return ()

    def _mpdata_read_batch(self, batch: Batch) -> Columns:
        cutting, starts = self._mpdata_cutting, self.records.column("start")
        wanted: dict[int, list[tuple[int, int]]] = {}
        if len(starts) == 1 and cutting.stride == 1:
            files = np.zeros(len(batch.indices), np.int64)
            wanted[0] = list(enumerate(batch.indices.tolist()))
        else:
            files = starts.searchsorted(batch.indices, "right") - 1
            firsts = ((batch.indices - starts[files]) * cutting.stride).tolist()
            for at, (file, first) in enumerate(zip(files.tolist(), firsts, strict=True)):
                wanted.setdefault(file, []).append((at, first))
        columns: dict[str, Any] = {}
        for file, places in wanted.items():
            reader = self._mpdata_handles.get(file, self._open_rows, file)
            reader.fill(columns, places, cutting.window, len(files), batch.empty)
        if self._mpdata_columns:
            self._mpdata_columns.add_to_batch(columns, self.records, files)
        return columns

    def _mpdata_read(self, file: int, read: Callable[[RowReader], T]) -> T:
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
            found = probe(store, path, self._array_keys, self._mpdata_cutting.by_file)
            return found == [header._replace(stamp=stamp) for header in headers]

        return self._mpdata_copies.read(store, path, indexed, read_at, has_same_header)

    def _open_rows(self, file: int, stamp: int | None = None) -> RowReader:
        arrays = [
            a if stamp is None else a._replace(stamp=stamp) for a in self._stored_arrays(file)
        ]
        reader = RowReader(self._mpdata_storage.of(arrays[0].path), arrays)
        reader.owner = weakref.ref(self._mpdata_copies)  # The results of ``select`` share it.
        if self._mpdata_kept_blocks and not self._mpdata_cutting.by_file:
            reader.kept_chunks = self._mpdata_kept_blocks() * len(arrays)
        return reader

    def _mpdata_keep_blocks(self, keep: Keep) -> None:
        super()._mpdata_keep_blocks(keep)
        self._mpdata_kept_blocks = keep
        self._mpdata_handles.release()  # Readers that are open already keep no chunks.

    def _mpdata_item_blocks(self) -> np.ndarray:
        files = list(map(self._stored_arrays, range(len(self.records))))
        counts = np.diff(self.records.column("start"), append=self._item_count)
        return row_blocks(self._mpdata_storage, files, counts, self._mpdata_cutting.stride)

    def _stored_arrays(self, file: int) -> list[StoredArray]:
        path, count = self.records[file][0], len(self._array_keys)
        return [Header(*self._headers[file * count + n]).stored(path) for n in range(count)]

    def _mpdata_display(self) -> tuple[list[str], str]:
        cutting, columns = self._mpdata_cutting, self._mpdata_columns
        file = bisect.bisect_right(self.records.column("start").data, 0) - 1
        arrays = self._stored_arrays(file)
        facts = [counted(len(self.records), "file"), counted(len(arrays), "key")]
        facts += [f"windows of {counted(cutting.window, 'row')}"] if cutting.window else []
        facts += [f"patches of {'×'.join(map(str, cutting.patch))}"] if cutting.patch else []

        def first(array: StoredArray) -> object:
            (box,) = cutting.boxes([array.shape], 0, 0)
            return self._mpdata_read(file, lambda reader: reader.checked().box(array, box))

        shapes = [cutting.item_shape(array.shape) for array in arrays]
        body = display.array_table(arrays, shapes, first, "row" if cutting == ROWS else "item")
        if columns:
            paths, rows = self.records.column("path"), spread(len(self.records), display.THUMBNAILS)
            lines = [(os.path.basename(paths[n]), columns.caption(self.records, n)) for n in rows]
            body += display.table([("file", "columns"), *lines])
        return facts, body


def _too_short(table: dict[str, Any], window: int) -> list[str]:
    pairs = zip(table["path"], table["rows"], strict=True)
    return [f"{path} has {counted(int(rows), 'row')}" for path, rows in pairs if rows < window]
