"""A source's own columns, from a list file, rows in memory, or the store that holds its files."""

import os
import re
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from mpdata.errors import IN_MEMORY, ArgumentError, RecordError, line_of, warn
from mpdata.formats.lists.dialect import Table, as_written, most, plain_name
from mpdata.process.records.table import Records
from mpdata.storage.mounts import Storage

# The table that names a file and the row in it, or None for a file that no table names.
Origin = tuple[Table, int] | None

# With a leading zero it is a name, and "1,250" might be either of two numbers.
INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,17})")
DECIMAL = re.compile(
    r"[-+]?(((0|[1-9]\d{0,17})(\.\d*|,(?!\d{3}$)\d+)?|\.\d+)(e[-+]?\d+)?|inf(inity)?)", re.A | re.I
)
LIKE_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)*")
# How R, pandas, databases and spreadsheets write a missing number.
NO_NUMBER = re.compile(r"#?n/a|<?na>?|-?nan|null|none|#[a-z/0]+[!?]", re.I)
TRUTH = {"true": 1, "false": 0}


def table_in(source: Any, shapes: Sequence[Sequence[str]] = (("path", "label"),)) -> Table | None:
    """A DataFrame, a ``Records`` or a list of dicts or tuples as a table. Paths give None.

    Args:
        shapes: Names for the values of tuples. The first that has enough is taken.
    """
    header: Sequence[Any] | None = None
    if hasattr(source, "iloc") and hasattr(source, "columns"):
        header, columns = _frame_columns(source)
        rows: list[Any] = list(zip(*(column.tolist() for column in columns), strict=True))
    elif isinstance(source, Records | list | tuple | np.ndarray) and len(source):
        rows, header = list(source), getattr(source, "names", None)
        if isinstance(rows[0], str | bytes | os.PathLike):
            return None
        header = header or getattr(rows[0], "_fields", None)
        header = header or getattr(getattr(source, "dtype", None), "names", None)
    else:
        return None
    if rows and isinstance(rows[0], Mapping):
        _require(rows, Mapping, "a dict like row 0")
        header = list(dict.fromkeys(key for row in rows for key in row))
        rows = [[row.get(key) for key in header] for row in rows]
    _require(rows, tuple | list | np.ndarray | np.void, "a tuple or a dict")
    if not rows:
        raise RecordError("The source has no rows.")
    width = len(rows[0])
    header = header or next((names[:width] for names in shapes if len(names) >= width), shapes[-1])
    if odd := [n for n, row in enumerate(rows) if len(row) != len(header)]:
        raise RecordError(
            f"Row {odd[0]} has {len(rows[odd[0]])} values, but the columns are {list(header)}. "
            "To name other columns, pass dicts or a DataFrame."
        )
    cells = [list(map(_cell, row)) for row in rows]
    return Table(IN_MEMORY, list(map(str, header)), cells, list(range(len(cells))))


def _frame_columns(frame: Any) -> tuple[list[Any], list[Any]]:
    """A DataFrame's names and columns. Its index counts too, unless it only numbers the rows."""
    header = list(frame.columns)
    columns = [frame.iloc[:, at] for at in range(len(header))]
    for level, name in enumerate(frame.index.names):
        values = frame.index.get_level_values(level)
        if (name is not None or values.dtype.kind == "O") and name not in header:
            header.append("index" if name is None else name)
            columns.append(values)
    return header, columns


def _cell(value: Any) -> Any:
    """A path as text, and each of pandas's marks for a missing value as None."""
    if isinstance(value, float | np.floating):
        return None if value != value else value
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _require(rows: list[Any], kind: Any, what: str) -> None:
    for number, row in enumerate(rows):
        if not isinstance(row, kind):
            raise ArgumentError(f"Row {number} of the source is {reprlib.repr(row)}, not {what}.")


def as_list(source: Any) -> Any:
    """An iterator as a list, so that its first row can be looked at. Other sources stay."""
    return list(source) if isinstance(source, Iterable) and iter(source) is source else source


class SourceColumns:
    """The columns of some files, with one value for each."""

    def __init__(self, storage: Storage, paths: Sequence[str], origins: Sequence[Origin]) -> None:
        self._storage, self.paths, self._origins = storage, paths, origins
        self._tables = {id(origin[0]): origin[0] for origin in origins if origin}

    def where(self, row: int) -> str:
        """The file of a row, and the line that lists it."""
        table, at = self._origins[row] or (None, 0)
        return self.paths[row] + (f" ({line_of(table.path, table.lines[at])})" if table else "")

    def names(self) -> list[str]:
        own = [name for table in self._tables.values() for name in table.header or ()]
        return list(dict.fromkeys([*own, *self.from_stores(None)]))

    def get(self, name: str, as_text: bool = False) -> list[Any] | None:
        """A column, or None if there is none. A text file's numbers are converted by default."""
        places = {key: _place(table, name) for key, table in self._tables.items()}
        if all(at is None for at in places.values()):
            if (stored := self.from_stores([name]).get(name)) is not None:
                return stored
            alike = self.from_stores(None).items()
            return next((one for own, one in alike if plain_name(own) == plain_name(name)), None)
        values: list[Any] = [None] * len(self.paths)
        for row, origin in enumerate(self._origins):
            if origin and (at := places[id(origin[0])]) is not None:
                cells = origin[0].rows[origin[1]]
                values[row] = cells[at] if at < len(cells) else None
        if not all(table.separator for table in self._tables.values()):  # JSON has its own types.
            return values
        numbers = None if as_text else self._numbers(name, values)
        return numbers or [value and as_written(value) for value in values]

    def _numbers(self, name: str, cells: list[Any]) -> list[Any] | None:
        """The cells as numbers, or None if they are text. Warn if they are nearly numbers."""
        filled = [cell for cell in dict.fromkeys(cells) if cell and not NO_NUMBER.fullmatch(cell)]
        if not filled and any(cells):
            return None
        if all(cell.lower() in TRUTH for cell in filled):
            return [TRUTH.get(str(cell).lower()) for cell in cells]
        # Only a list with semicolons surely means 1.2 by "1,2". Elsewhere it may be two labels.
        has_commas = all(table.separator == ";" for table in self._tables.values())
        odd = [c for c in filled if not DECIMAL.fullmatch(c) or ("," in c and not has_commas)]
        if not odd:
            number = int if all(map(INTEGER.fullmatch, filled)) else float
            return list(map({cell: number(cell.replace(",", ".")) for cell in filled}.get, cells))
        odd = [cell for cell in odd if not re.fullmatch(r"[0-9]+", cell)]  # 007 is a name.
        if odd and most(LIKE_NUMBER.fullmatch(cell) for cell in cells if cell):
            warn(
                f"The column {name!r} is read as text and not as numbers, since "
                f"{self.where(cells.index(odd[0]))} has {odd[0][:40]!r}. Write numbers as 1250.5, "
                "or pass a DataFrame that has the types that you want.",
                stacklevel=5,
            )
        return None

    def classes(self, name: str) -> Sequence[str] | None:
        """The names that a column's numbers stand for, if all stores state the same ones."""
        stores = () if self._tables else set(map(self._storage.of, self.paths))
        stated = {tuple(store.classes(name) or ()) for store in stores}
        return (stated.pop() or None) if len(stated) == 1 else None

    def from_stores(self, names: Sequence[str] | None) -> dict[str, list[Any]]:
        """The columns that shards and Parquet files keep beside their files."""
        groups: dict[Any, list[int]] = {}
        for row, path in enumerate(self.paths):
            groups.setdefault(self._storage.of(path), []).append(row)
        found: dict[str, list[Any]] = {}
        for store, rows in groups.items():
            for name, values in store.columns([self.paths[row] for row in rows], names).items():
                column = found.get(name) or found.setdefault(name, [None] * len(self.paths))
                for row, value in zip(rows, values, strict=True):
                    column[row] = value
        return found


def _place(table: Table, name: str) -> int | None:
    """The column of that name, or else the one that differs only in case and punctuation."""
    header = table.header or []
    return header.index(name) if name in header else table.find(plain_name(name))
