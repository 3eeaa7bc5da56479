"""From the user's rows to a checked table, in three steps: split, check, number."""

import functools
import os
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mpdata.datasets.images import ids, list_files
from mpdata.datasets.images.fields import FIELDS, find_fields, label_as_pid
from mpdata.datasets.images.root import MISSING, UNCHECKED, ImageRoot
from mpdata.datasets.tables import Origin
from mpdata.errors import (
    IN_MEMORY,
    SHOWN,
    ArgumentError,
    Problem,
    RecordError,
    line_of,
    listing,
    warn,
)
from mpdata.formats.lists.dialect import Table
from mpdata.formats.lists.list_file import ListFile
from mpdata.formats.lists.text import ListText
from mpdata.process.records.table import Records
from mpdata.storage.paths import AnyPath, absolute

ROW_SHAPE = "Each row must be (path, pid), (path, pid, camid) or (path, pid, camid, dsetid)."
CHECK_PATHS = "Correct the paths, or pass root= the folder or zip that they start from."


@dataclass
class Columns:
    """Values by field, not yet checked, and the rows that could not be split into fields."""

    values: dict[str, list[Any]]
    malformed: dict[int, Any] = field(default_factory=dict)
    source: str = ""  # the list file, if there is one, and the line of each row in it
    lines: list[int] = field(default_factory=list)
    # By field, the numbers that its labels must get because other lists share them.
    numbers: dict[str, dict[ids.Label, int]] = field(default_factory=dict)
    tables: list[Table] = field(default_factory=list)  # All that the rows come from, in order.
    header: Sequence[object] = ()  # The names that the source gave its columns, if any.

    @functools.cached_property
    def origins(self) -> list[Origin]:
        listed: list[Origin] = [(one, at) for one in self.tables for at in range(len(one.rows))]
        return listed or [None] * len(self.values["path"])

    @property
    def is_one_list(self) -> bool:
        return self.source not in ("", IN_MEMORY) and len(self.tables) < 2

    def place(self, row: int) -> str:
        if len(self.tables) > 1 and (origin := self.origins[row]):
            return line_of(origin[0].path, origin[0].lines[origin[1]])
        return f"line {self.lines[row]}" if self.is_one_list else f"row {row}"


# Rows or dicts, a DataFrame, a ``Records``, or a list file by its path or as its text.
Rows = Iterable[Any] | AnyPath | ListText | Columns


def split(records: Rows, root: ImageRoot) -> Columns:
    """The rows as columns.

    A list file's paths come out absolute: under ``root`` if it was given, else beside the list or
    in the working directory.
    """
    if isinstance(records, Columns):
        return records
    if isinstance(records, str | os.PathLike):
        source = absolute(os.path.expanduser(records))
        if root.storage.is_folder(source):
            raise RecordError(f"{source} is a folder, not a list file.")
        records = ListText(root.storage, source, records if isinstance(records, ListFile) else None)
    if isinstance(records, ListText):
        values, table = list_files.read(records, root)
        columns = Columns(values, source=records.path, lines=table.lines, tables=[table])
        columns.header = table.header or ()
    elif hasattr(records, "iloc") and hasattr(records, "columns"):
        places = find_fields(list(records.columns), lambda at: records.iloc[:, at])
        columns = Columns({name: _values(records.iloc[:, at]) for name, at in places.items()})
        columns.header = list(records.columns)
    elif isinstance(records, Records) and records.names:
        places = find_fields(records.names, records.column)
        columns = Columns({name: list(records.column(at)) for name, at in places.items()})
        columns.header = records.names
    elif isinstance(records, Iterable) and not isinstance(records, bytes | Mapping):
        columns = _split_rows(list(records))
    else:
        raise ArgumentError(
            f"records must be (path, pid, camid) rows, a DataFrame or a list file, "
            f"not {reprlib.repr(records)}."
        )
    if not columns.values["path"]:
        raise RecordError("records is empty. Pass at least one (path, pid, camid) row.")
    columns.values.setdefault("camid", [0] * len(columns.values["path"]))
    return columns


def _values(series: Any) -> list[Any]:
    # tolist() would widen short floats, and hide that they cannot tell large ids apart.
    return list(series.to_numpy()) if series.dtype.kind == "f" else series.tolist()


def _split_rows(rows: list[Any]) -> Columns:
    keys: list[Any] = []
    if rows and isinstance(rows[0], Mapping):
        dicts = [row for row in rows if isinstance(row, Mapping)]
        keys = list(dict.fromkeys(key for row in dicts for key in row))
        places = find_fields(keys, lambda at: (row.get(keys[at]) for row in dicts))
        used = [keys[places[name]] if name in places else None for name in FIELDS]
        used = used if "dsetid" in places else used[:3]
        rows = [
            [0 if key is None else row.get(key) for key in used]
            if isinstance(row, Mapping)
            else row
            for row in rows
        ]

    widths = list(map(_width, rows))
    valid = set(widths) & {2, 3, 4}
    if len(valid) > 1:
        warn(
            f"Row {widths.index(min(valid))} has {min(valid)} fields, and row "
            f"{widths.index(max(valid))} has {max(valid)}. A missing camid or dsetid counts as 0.",
            stacklevel=4,
        )
    malformed = {at: rows[at] for at, width in enumerate(widths) if width not in valid}
    if malformed or len(valid) > 1:
        rows = [("?", 0, 0, 0) if at in malformed else (*row, 0, 0) for at, row in enumerate(rows)]
    names = FIELDS[: max(valid, default=2)]
    values = {name: [row[at] for row in rows] for at, name in enumerate(names)}
    return Columns(values, malformed, header=keys)


def _width(row: object) -> int:
    if isinstance(row, (tuple, list)) or (isinstance(row, np.ndarray) and row.ndim == 1):
        return len(row)
    return len(row.dtype.names or ()) if isinstance(row, np.void) else 0


def check(
    columns: Columns, root: ImageRoot, *, coerce: bool, check_files: bool
) -> tuple[list[str], np.ndarray]:
    """The absolute paths and their stamps, or one ``RecordError`` for all that is wrong."""
    given = columns.values["path"]
    paths = [root.locate(text) if text else "" for text in map(_path_text, given)]

    # Only the rows that are shown get a sentence: millions may be bad.
    bad: dict[str, set[int]] = {"path": {row for row, path in enumerate(paths) if not path}}
    fixes = [ROW_SHAPE] if columns.malformed or bad["path"] else []
    for name in FIELDS[1:]:
        faults = dict(ids.faults(columns.values.get(name, ()), coerce))
        bad[name] = set(faults)
        fixes += set(faults.values())
    has_names = any(ids.is_name(columns.values["pid"][row]) for row in bad["pid"])
    if has_names and (label := label_as_pid(columns.header)):
        fixes.append(ids.USE_LABEL.format(label))
    stamps = root.stamps(paths) if check_files else np.full(len(paths), UNCHECKED, np.int64)
    missing = np.flatnonzero(stamps == MISSING).tolist()
    bad["file"] = set(missing) - bad["path"] - set(columns.malformed)
    fixes += [CHECK_PATHS] if bad["file"] else []
    rows = sorted(set(columns.malformed).union(*bad.values()))
    if not rows:
        return paths, stamps

    def wrong_ids(row: int) -> list[str]:
        names = (name for name in FIELDS[1:] if row in bad[name])
        return [f"{name} is {ids.describe(columns.values[name][row])}" for name in names]

    def cause(row: int) -> str:
        if row in columns.malformed:
            return f"{reprlib.repr(columns.malformed[row])} is not a row of 2 to 4 fields"
        no_path = [f"{reprlib.repr(given[row])} is not a path"] * (row in bad["path"])
        return "; ".join([*no_path, *wrong_ids(row), *["no such file"] * (row in bad["file"])])

    def sentence(row: int) -> str:
        has_path = row not in columns.malformed and row not in bad["path"]
        path = paths[row] if row in bad["file"] else given[row]
        return f"{columns.place(row)}: {cause(row)}" + (f"    ({path})" if has_path else "")

    where = f" in {columns.source}" if columns.is_one_list else ""
    verb = "is" if len(rows) == 1 else "are"
    message = listing(
        f"{len(rows):,} of {len(paths):,} records{where} {verb} invalid.",
        [sentence(row) if at < SHOWN else "" for at, row in enumerate(rows)],
        "\n".join(sorted(set(fixes))),
    )
    listed = rows if columns.is_one_list else []
    raise RecordError(
        message, [Problem(columns.source, cause(r), columns.lines[r]) for r in listed]
    )


def _path_text(value: object) -> str:
    if type(value) is str:
        return value
    return str(os.fsdecode(value)) if isinstance(value, str | bytes | os.PathLike) else ""


def number(name: str, columns: Columns, *, relabel: bool) -> tuple[np.ndarray, Records | None]:
    """A checked column as int64, and its numbering unless every value stays as it was."""
    values = columns.values[name]
    kinds = set(map(type, values))
    labels: list[Any] = values if kinds <= {int, str} else list(map(ids.label, values))
    shared = columns.numbers.get(name)
    if not (relabel or shared or any(issubclass(kind, str) for kind in set(map(type, labels)))):
        return np.array(labels, np.int64), None
    numbers = shared or ids.numbering(name, labels, relabel)
    return np.fromiter(map(numbers.__getitem__, labels), np.int64), ids.pack(numbers)
