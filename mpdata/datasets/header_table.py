"""The headers of many files, held by column, and the file that caches them.

With an object for each file, making and collecting those would take longer than a ``stat``.
"""

import functools
import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from mpdata.formats.signals import as_column, as_columns
from mpdata.process.records.table import Records

Row = tuple[Any, ...]
Indexed = tuple[str, int, int, Sequence[Row]]  # A file's name, stamp, fingerprint and rows.
UNMARKED = 1  # It stands in place of a fingerprint, of which release 0.1 took none.


class HeaderTable:
    """Some columns have a value for each file, and the rest one for each row that a probe gave.

    Args:
        per_file: The names, the stamps, the fingerprints, and how many rows each file has.
        columns: The fields of the rows. There may be none if there are no rows.
    """

    def __init__(self, per_file: Iterable[np.ndarray], columns: Iterable[np.ndarray]) -> None:
        self._per_file, self.columns = list(per_file), list(columns)
        self.names, self.stamps, self.fingerprints, self.counts = self._per_file
        self._ends = np.cumsum(self.counts)

    @classmethod
    def of(cls, files: Sequence[Indexed] = ()) -> "HeaderTable":
        facts = as_columns([(name, stamp, mark, len(rows)) for name, stamp, mark, rows in files])
        columns = as_columns([row for file in files for row in file[3]])
        return cls(facts or [as_column([])] * 4, columns)

    def __add__(self, other: "HeaderTable") -> "HeaderTable":
        if not len(other.names):
            return self
        per_file = zip(self._per_file, other._per_file, strict=True)
        columns = zip(*filter(None, (self.columns, other.columns)), strict=True)
        return HeaderTable(map(np.concatenate, per_file), map(np.concatenate, columns))

    def take(self, files: np.ndarray) -> "HeaderTable":
        """A table of the files at these positions."""
        if np.array_equal(files, np.arange(len(self.names))):
            return self
        counts = self.counts[files]
        shifts = self._ends[files] - np.cumsum(counts)
        rows = np.arange(counts.sum()) + np.repeat(shifts, counts)
        return HeaderTable((c[files] for c in self._per_file), (c[rows] for c in self.columns))

    def find(self, names: Sequence[str]) -> np.ndarray:
        """The position of each file, or -1. Of two files with one name, the later counts."""
        if names == self.names.tolist():  # It is so at most starts, and needs no hashing.
            return np.arange(len(names))
        return np.fromiter(map(self._positions.get, names, itertools.repeat(-1)), np.int64)

    def find_unchanged(self, names: Sequence[str], stamps: np.ndarray) -> np.ndarray:
        """Like ``find``, but also -1 for a file with another stamp, or from release 0.1."""
        at = self.find(names)
        return np.where((self.stamps[at] == stamps) & (self.fingerprints[at] != UNMARKED), at, -1)

    def get(self, name: str) -> Indexed | None:
        if (at := self._positions.get(name)) is None:
            return None
        end = self._ends.item(at)
        rows = map(self._row, range(end - self.counts.item(at), end))
        return name, self.stamps.item(at), self.fingerprints.item(at), list(rows)

    def rows(self) -> Iterator[list[Row]]:
        """The rows of each file in turn."""
        rows = zip(*(column.tolist() for column in self.columns), strict=True)
        return (list(itertools.islice(rows, count)) for count in self.counts.tolist())

    def _row(self, at: int) -> Row:
        return tuple([column.item(at) for column in self.columns])

    @functools.cached_property
    def _positions(self) -> dict[str, int]:
        return dict(zip(self.names.tolist(), itertools.count()))

    def save(self, path: str) -> None:
        """Format 2 is a ``Records`` with a row for each column: how it is stored, and its bytes.

        A column that repeats the names, or one text throughout, is not written out.
        """
        names, count = self.names.tolist(), self.counts.sum()

        def stored(column: np.ndarray) -> tuple[str, bytes]:
            if column.dtype != object:
                return "ints", column.astype("<i8").tobytes()
            values = column.tolist()
            if column is not self.names:
                if values == names:
                    return "names", b""
                if isinstance(values[0], str) and values.count(values[0]) == count:
                    return "same", json.dumps(values[:1]).encode()
            return "json", json.dumps(values).encode()

        Records(map(stored, (*self._per_file, *self.columns))).save(path)

    @classmethod
    def load(cls, path: str) -> "HeaderTable":
        columns: list[np.ndarray] = []
        for kind, data in Records.load(path):
            if kind == "ints":
                columns.append(np.frombuffer(data, "<i8"))
            elif kind == "names":
                columns.append(columns[0])
            else:
                values = np.fromiter(json.loads(data), object)
                columns.append(values.repeat(columns[3].sum()) if kind == "same" else values)
        return cls(columns[:4], columns[4:])

    @classmethod
    def load_format_1(cls, path: str, as_row: Callable[..., Row]) -> "HeaderTable":
        """Release 0.1 saved each file's name, its stamp, and its rows as JSON."""
        files = (
            (name, stamp, UNMARKED, [as_row(*values) for values in json.loads(rows)])
            for name, stamp, rows in Records.load(path)
        )
        return cls.of(list(files))
