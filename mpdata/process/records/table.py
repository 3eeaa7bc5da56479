"""A read-only table that is stored once and shared by all workers.

A list of Python objects is pickled for every spawned worker, and copied page by page into every
forked one as reference counts change. A table is one mapped block and has neither cost.
"""

import contextlib
import itertools
import numbers
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, SupportsIndex

import numpy as np

from mpdata.errors import ArgumentError, RecordError, without_secrets
from mpdata.process import shared
from mpdata.process.records import file as records_file

# Format 1: the columns lie end to end, each padded to 8 bytes. An "int" or "float" column is
# little-endian 64-bit values. A "str" (UTF-8) or "bytes" column is rows + 1 offsets, then the data.
FORMAT = 1
DTYPES = {"int": "<i8", "float": "<f8"}


class Records(Sequence[tuple[Any, ...]]):
    """A read-only table that all workers share, for use in place of a long Python list.

    Every worker ends up with its own copy of a list, whereas a table is stored once. Each column
    holds str, bytes, int or float values, and paths are stored as str. ``records[i]`` gives a row
    as a tuple, and a slice gives another table.

    Args:
        rows: Tuples of equal length, or a DataFrame.
        names: A name for each column. A DataFrame's own names are the default.

    Raises:
        ArgumentError: ``names`` is not a list of different names.
        RecordError: The rows differ in length, or a column holds mixed or unsupported types.

    Example:
        >>> records = mpdata.Records([("a.wav", 3), ("b.wav", 5)], names=["path", "label"])
        >>> len(records), records[1]
        (2, ('b.wav', 5))
    """

    def __init__(self, rows: Iterable[Sequence[Any]], names: Sequence[str] | None = None) -> None:
        if hasattr(rows, "itertuples") and hasattr(rows, "columns"):  # a DataFrame yields names
            names = [str(name) for name in rows.columns] if names is None else names
            rows = rows.itertuples(index=False, name=None)
        if isinstance(rows, Records) and names is None:
            names = rows.names
        table = list(rows)
        self._pack(_transpose(table, names), names)

    @classmethod
    def from_columns(cls, columns: Mapping[str, Sequence[Any] | np.ndarray]) -> "Records":
        """Make a table from named columns. For a large table, this is faster than using rows.

        Args:
            columns: A dict from each column's name to its values.

        Returns:
            The new table.

        Raises:
            RecordError: The columns differ in length, or one holds mixed or unsupported types.

        Example:
            >>> mpdata.Records.from_columns({"path": ["a.wav", "b.wav"], "label": np.array([3, 5])})
            Records(2 rows; path: str, label: int)
        """
        self = cls.__new__(cls)
        self._pack(list(columns.values()), list(columns))
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the table to a file for ``load``. Readers never see a half-written file.

        Args:
            path: The file to write. An existing one is replaced.

        Raises:
            OSError: The file cannot be written.

        Example:
            >>> mpdata.Records([("a.wav", 3), ("b.wav", 5)]).save("train.records")
        """
        records_file.save(os.fspath(path), list(self.__getstate__()[:-1]), self._block)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Records":
        """Open a saved table. It is memory-mapped, so all processes on a machine share one copy.

        Args:
            path: A file that ``save`` wrote.

        Returns:
            The table.

        Raises:
            ReadError: The file is missing or damaged, or ``save`` did not write it.
            RecordError: The file needs a newer mpdata.

        Example:
            >>> mpdata.Records([("a.wav", 3), ("b.wav", 5)]).save("train.records")
            >>> mpdata.Records.load("train.records")[0]
            ('a.wav', 3)
        """
        layout, block = records_file.load(os.fspath(path))
        self = cls.__new__(cls)
        self.__setstate__((*layout, block))
        return self

    def _pack(self, columns: list[Any], names: Sequence[str] | None) -> None:
        if names is not None and (isinstance(names, str) or len(set(names)) != len(names)):
            raise ArgumentError(f"names must be a list of different names, not {names!r}.")
        lengths = sorted(set(map(len, columns))) or [0]
        if len(lengths) > 1:
            raise RecordError(f"The columns must be equally long, but have {lengths} rows.")
        labels: Sequence[str | int] = range(len(columns)) if names is None else names
        packed = [_encode(values, label) for values, label in zip(columns, labels, strict=True)]
        block = shared.share(*(part for _, parts in packed for part in parts))
        self.__setstate__((FORMAT, lengths[0], names, [kind for kind, _ in packed], block))

    def __getstate__(self) -> tuple[Any, ...]:
        return FORMAT, self._length, self._names, self._kinds, self._block

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        if state[0] != FORMAT:
            raise RecordError(f"These records have format {state[0]}. Upgrade mpdata to read them.")
        _, length, names, self._kinds, self._block = state
        self._length: int = length
        self._names = None if names is None else tuple(names)
        self._columns: list[Any] = []
        self._getters: list[Callable[[int], Any]] = []
        view = self._block.view.toreadonly()
        for position, kind in enumerate(self._kinds):
            if kind in DTYPES:
                array = np.frombuffer(view, DTYPES[kind], length)
                self._columns.append(array)
                self._getters.append(array.item)
                size = array.nbytes
            else:
                column = TextColumn(self.__getstate__(), position, view)
                self._columns.append(column)
                self._getters.append(column.get)
                size = column.nbytes
            view = view[size + -size % 8 :]

    @property
    def names(self) -> tuple[str, ...] | None:
        """The names of the columns, or None if they have no names.

        Example:
            >>> mpdata.Records([("a.wav", 3)], names=["path", "label"]).names
            ('path', 'label')
        """
        return self._names

    def column(self, key: str | int) -> Any:
        """Get one column, without copying it.

        Args:
            key: The column's name or position.

        Returns:
            A read-only numpy array if the column holds numbers, and otherwise a sequence of str or
            bytes. Comparing either with a single value gives a boolean mask.

        Raises:
            ArgumentError: There is no such column.

        Example:
            >>> records = mpdata.Records([("a.wav", 3), ("b.wav", 5)], names=["path", "label"])
            >>> records.column("label")
            array([3, 5])
            >>> records.column("path") == "b.wav"
            array([False,  True])
        """
        try:
            position = (self._names or ()).index(key) if isinstance(key, str) else key
            return self._columns[position]
        except (ValueError, IndexError):
            known = self._names or tuple(range(len(self._columns)))
            raise ArgumentError(f"There is no column {key!r}. The columns are {known}.") from None

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            part = Records.__new__(Records)
            part._pack([column[index] for column in self._columns], self._names)
            return part
        row = _position(index, self._length)
        return tuple([get(row) for get in self._getters])

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        return zip(*(map(get, range(self._length)) for get in self._getters), strict=True)

    def __eq__(self, other: object) -> bool:
        return _same_items(self, other)

    def __repr__(self) -> str:
        columns = zip(self._names or itertools.count(), self._kinds, strict=False)
        return f"Records({self._length:,} rows; {', '.join(f'{n}: {k}' for n, k in columns)})"


class TextColumn(Sequence[Any]):
    """A str or bytes column of a table. It is shared with workers as the table is.

    Compared with one str or bytes value, it gives a mask, as a column of numbers does. Compared
    with a sequence, it gives one bool.
    """

    def __init__(self, table: tuple[Any, ...], position: int, view: memoryview) -> None:
        # The table's state, not the table: a cycle would keep the file open until a collection.
        self._table, self._position = table, position
        _, self._length, _, kinds, _ = table
        self._is_text = kinds[position] == "str"
        offsets = np.frombuffer(view, "<i8", self._length + 1)
        self._offset = offsets.item
        self._data = view[offsets.nbytes :]
        self.nbytes = offsets.nbytes + offsets.item(-1)

    def get(self, row: int) -> Any:
        data = self._data[self._offset(row) : self._offset(row + 1)]
        return str(data, "utf-8", "surrogatepass") if self._is_text else data.tobytes()

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self.get(row) for row in range(self._length)[index]]
        return self.get(_position(index, self._length))

    def __iter__(self) -> Iterator[str | bytes]:
        return map(self.get, range(self._length))

    def __eq__(self, other: object) -> Any:
        if isinstance(other, os.PathLike):  # Paths are stored as str.
            other = os.fsdecode(other)
        if isinstance(other, str | bytes):
            return np.fromiter((value == other for value in self), bool, self._length)
        return _same_items(self, other)

    def __ne__(self, other: object) -> Any:
        same = self == other
        return ~same if isinstance(same, np.ndarray) else not same

    def __reduce__(self) -> tuple[Any, ...]:
        return _column, (self._table, self._position)

    def __repr__(self) -> str:
        more = f" and {self._length - 3:,} more" if self._length > 3 else ""
        return without_secrets(f"{self[:3]}{more}")


def _column(table: tuple[Any, ...], position: int) -> TextColumn:
    records = Records.__new__(Records)
    records.__setstate__(table)
    return records.column(position)


def _position(index: SupportsIndex, length: int) -> int:
    row = operator.index(index)
    if not -length <= row < length:
        raise IndexError(f"Index {row} is out of range for {length:,} rows.")
    return row % length


def _same_items(left: Sequence[object], right: object) -> bool:
    if not isinstance(right, list | tuple | Records | TextColumn) or len(left) != len(right):
        return False
    return all(map(operator.eq, left, right))


def _transpose(rows: list[Any], names: Sequence[str] | None) -> list[list[Any]]:
    for kind in set(map(type, rows)):
        if issubclass(kind, str | bytes) or not issubclass(kind, Sequence | np.ndarray | np.void):
            row = next(i for i, value in enumerate(rows) if type(value) is kind)
            raise RecordError(
                f"Row {row} is {rows[row]!r}, not a tuple. For one column, pass rows like (value,)."
            )
    width = len(names) if names is not None else len(rows[0]) if rows else 0
    if set(map(len, rows)) - {width}:
        row = next(i for i, value in enumerate(rows) if len(value) != width)
        raise RecordError(f"Row {row} has {len(rows[row])} values, not {width}: {rows[row]!r}")
    return [list(map(operator.itemgetter(position), rows)) for position in range(width)]


def _kind(cls: type) -> str | None:
    if issubclass(cls, str | os.PathLike):
        return "str"
    if issubclass(cls, bytes):
        return "bytes"
    if issubclass(cls, numbers.Integral | np.bool_):
        return "int"
    return "float" if issubclass(cls, float | np.floating) else None


def _encode(values: Any, label: str | int) -> tuple[str, list[Any]]:
    """The kind of a column, and the buffers that store it."""
    if isinstance(values, np.ndarray):
        if values.ndim == 1 and values.dtype.kind in "if":
            name = "int" if values.dtype.kind == "i" else "float"
            return name, [values.astype(DTYPES[name])]
        values = values.tolist()
    if isinstance(values, list) and values and isinstance(values[0], str):
        with contextlib.suppress(TypeError):  # Joining is the quickest check that all are str.
            return "str", _encode_text(values)

    def refuse(is_bad: Callable[[Any], bool], problem: str) -> RecordError:
        row = next(i for i, value in enumerate(values) if is_bad(value))
        return RecordError(f"Row {row}, column {label!r}: {values[row]!r} {problem}")

    kinds = set(map(_kind, set(map(type, values)))) or {"str"}
    if None in kinds:
        raise refuse(lambda v: not _kind(type(v)), "is no str, bytes, int or float. Convert it.")
    if kinds == {"int"}:
        if not -(2**63) <= min(values) <= max(values) < 2**63:
            raise refuse(lambda v: not -(2**63) <= v < 2**63, "needs over 64 bits. Pass a str.")
        return "int", [np.array(values, DTYPES["int"])]
    if kinds <= {"int", "float"}:
        if "int" in kinds and any(map(_too_big_for_float, values)):
            raise refuse(_too_big_for_float, "would be rounded among floats. Use two columns.")
        return "float", [np.array(values, DTYPES["float"])]
    first = _kind(type(values[0])) if len(values) else "str"
    if len(kinds) > 1:
        raise refuse(lambda v: _kind(type(v)) != first, f"is no {first} like row 0. Convert it.")
    if first == "bytes":
        return "bytes", _end_to_end(values, b"".join(values))
    return "str", _encode_text(list(map(os.fsdecode, values)))


def _encode_text(values: list[str]) -> list[Any]:
    if (text := "".join(values)).isascii():  # Then a character is a byte.
        return _end_to_end(values, text.encode())
    encoded = [value.encode("utf-8", "surrogatepass") for value in values]
    return _end_to_end(encoded, b"".join(encoded))


def _end_to_end(values: Sequence[str | bytes], data: bytes) -> list[Any]:
    offsets = np.zeros(len(values) + 1, "<i8")
    if data:
        np.cumsum(np.fromiter(map(len, values), np.int64, len(values)), out=offsets[1:])
    return [offsets, data, bytes(-len(data) % 8)]


def _too_big_for_float(value: object) -> bool:
    return isinstance(value, numbers.Integral) and abs(int(value)) > 2**53
