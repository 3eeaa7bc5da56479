"""Read columns of a Parquet file through a store. This is the only module that uses pyarrow.

pyarrow's thread pools are never used, so a fork finds none of its threads at work.
"""

import bisect
import functools
import io
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mpdata.errors import unreadable
from mpdata.process.records.table import Records
from mpdata.storage.store import Store

MAGIC = b"PAR1"
TAIL = 64 << 10  # Most footers fit, so one read finds the footer's size and the footer.
DECODED_AT_ONCE = 32 << 20  # An array of bytes cannot hold a row group of over 2 GB.

Field = tuple[str, ...]  # A column's name, and then the names of fields inside it.


class RowGroups:
    """One version of a Parquet file. Workers share its footer, and so need not read it again.

    Attributes:
        starts: The first row of each row group, and then the number of rows.
    """

    def __init__(self, store: Store, path: str, stamp: int) -> None:
        self._store, self._path, self.stamp = store, path, stamp
        self._size = store.stat(path)[0]
        tail = self._fetch(max(0, self._size - TAIL), self._size).tobytes()
        length = int.from_bytes(tail[-8:-4], "little") + 8
        if tail.endswith(b"PARE"):
            raise ValueError("it is encrypted. Decrypt it first.")
        if not tail.endswith(MAGIC) or length > self._size:
            raise ValueError("it has no Parquet footer. It may be cut short: copy it again.")
        if length > len(tail):
            tail = self._fetch(self._size - length, self._size).tobytes()
        self._footer = Records([(MAGIC + tail[-length:],)])
        metadata = self._metadata()
        counts = (metadata.row_group(group).num_rows for group in range(metadata.num_row_groups))
        self.starts = list(itertools.accumulate(counts, initial=0))

    def schema(self) -> Any:
        """The columns' Arrow types, and the metadata that the writer stored."""
        return self._file({}).schema_arrow

    def group_of(self, row: int) -> int:
        return bisect.bisect_right(self.starts, row) - 1

    def values(
        self, field: Field, groups: Sequence[int], as_buffers: bool = False
    ) -> Iterator[Any]:
        """A field's Python value in each row of these groups. No other field is read.

        Args:
            as_buffers: Give bytes as views of pyarrow's memory, which spares a copy.
        """
        name, metadata = ".".join(field), self._metadata()
        paths = (metadata.schema.column(at).path + "." for at in range(metadata.num_columns))
        leaves = [at for at, path in enumerate(paths) if path.startswith(name + ".")]
        chunks = [[metadata.row_group(group).column(at) for at in leaves] for group in groups]
        spans = (self._span(chunk) for each in chunks for chunk in each)
        parts = {start: np.empty(stop - start, np.uint8) for start, stop in spans if stop > start}
        # In one call, so that a remote store can fetch them together.
        self._store.read_ranges(self._path, list(parts.items()), self.stamp)
        file = self._file(parts)
        for group, each in zip(groups, chunks, strict=True):
            left = self.starts[group + 1] - self.starts[group]
            size = sum(chunk.total_uncompressed_size for chunk in each)
            step = max(1, min(left, left * DECODED_AT_ONCE // max(1, size)))
            for batch in file.iter_batches(step, [group], [name], use_threads=False):
                column = batch.column(field[0])
                for inner in field[1:]:  # Unlike ``field``, ``flatten`` keeps the struct's nulls.
                    column = column.flatten()[column.type.get_field_index(inner)]
                left -= len(column)
                yield from _views(column) if as_buffers else column.to_pylist()
            if left:
                raise unreadable(self._path, f"row group {group} is damaged in column {name!r}")

    def _span(self, chunk: Any) -> tuple[int, int]:
        start = min(chunk.data_page_offset, chunk.dictionary_page_offset or self._size)
        return max(0, start), min(start + chunk.total_compressed_size, self._size)

    def _fetch(self, start: int, stop: int) -> np.ndarray:
        array = np.empty(max(0, min(stop, self._size) - start), np.uint8)
        self._store.read_ranges(self._path, [(start, array)] if array.size else [], self.stamp)
        return array

    def _metadata(self) -> Any:
        return _parsed(self._footer[0][0])

    def _file(self, parts: dict[int, np.ndarray]) -> Any:
        return _arrow().parquet.ParquetFile(
            _Parts(self, parts),
            metadata=self._metadata(),
            pre_buffer=False,
            page_checksum_verification=True,
        )


class _Parts(io.RawIOBase):
    """The file as pyarrow sees it. A read of a part that was fetched ahead copies nothing."""

    def __init__(self, file: RowGroups, parts: dict[int, np.ndarray]) -> None:
        self._file, self._parts, self._position = file, parts, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._file._size)[whence]
        return self._position

    def read(self, size: int = -1) -> Any:
        part = self._parts.pop(self._position, None)
        if part is None or len(part) != size:
            part = self._file._fetch(self._position, self._position + size)
        self._position += len(part)
        return part.data


def _views(column: Any) -> list[Any]:
    """Each value of an array of bytes. A null gives None."""
    width = {"binary": np.int32, "large_binary": np.int64}.get(str(column.type))
    if width is None or column.null_count:
        return [one.as_buffer() for one in column]
    _, offsets, data = column.buffers()
    ends = np.frombuffer(offsets, width)[column.offset :][: len(column) + 1].tolist()
    whole = memoryview(data or b"")
    return [whole[start:stop] for start, stop in itertools.pairwise(ends)]


@functools.lru_cache(maxsize=16)
def _parsed(footer: bytes) -> Any:
    return _arrow().parquet.read_metadata(_arrow().BufferReader(footer))


def _arrow() -> Any:
    try:
        import pyarrow.parquet
    except ImportError as error:
        raise ValueError(
            f"Parquet files need pyarrow ({error}). Run: pip install 'mpdata[parquet]'"
        ) from None
    return pyarrow
