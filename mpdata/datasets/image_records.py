"""From the user's rows to a checked table, in three steps: split, check, number."""

import os
import re
import reprlib
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mpdata.datasets import image_ids
from mpdata.datasets.image_root import ImageRoot
from mpdata.errors import SHOWN, ArgumentError, RecordError, listing
from mpdata.process.records import Records

# Each field, then the other column names that mean it. Case and punctuation are ignored.
ALIASES = {
    "path": "impath imgpath imagepath filepath filename file image img",
    "pid": "personid identity vehicleid label",
    "camid": "cam camera cameraid",
    "dsetid": "datasetid",
}
FIELDS = tuple(ALIASES)
ROW_SHAPE = "Each row must be (path, pid), (path, pid, camid) or (path, pid, camid, dsetid)."
CHECK_PATHS = "Correct the paths, or pass root= the folder or zip that they start from."


@dataclass
class Columns:
    """Values by field, not yet checked, and the rows that could not be split into fields."""

    values: dict[str, list[Any]]
    malformed: dict[int, Any] = field(default_factory=dict)


def split(records: Any) -> Columns:
    """Columns from rows, dicts, a DataFrame or a ``Records``."""
    if hasattr(records, "iloc") and hasattr(records, "columns"):
        places = _find_fields(list(records.columns))
        columns = Columns({name: _values(records.iloc[:, at]) for name, at in places.items()})
    elif isinstance(records, Records) and records.names:
        places = _find_fields(records.names)
        columns = Columns({name: list(records.column(at)) for name, at in places.items()})
    elif isinstance(records, Iterable) and not isinstance(records, str | bytes | Mapping):
        columns = _split_rows(list(records))
    else:
        raise ArgumentError(
            f"records must be (path, pid, camid) rows or a DataFrame, not {reprlib.repr(records)}."
        )
    if not columns.values["path"]:
        raise RecordError("records is empty. Pass at least one (path, pid, camid) row.")
    columns.values.setdefault("camid", [0] * len(columns.values["path"]))
    return columns


def _values(series: Any) -> list[Any]:
    # tolist() would widen short floats, and hide that they cannot tell large ids apart.
    return list(series.to_numpy()) if series.dtype.kind == "f" else series.tolist()


def _find_fields(header: Sequence[Any]) -> dict[str, int]:
    """The position of each field: by name, or else by order."""
    names = [re.sub(r"[\W_]", "", str(name)).lower() for name in header]
    places = {}
    ambiguous = False
    for wanted, aliases in ALIASES.items():
        found = [at for at, name in enumerate(names) if name == wanted]
        found = found or [at for at, name in enumerate(names) if name in aliases.split()]
        if not found and wanted == "camid":
            found = [at for at, name in enumerate(names) if name.startswith("cam")]
        ambiguous |= len(found) > 1
        if found:
            places[wanted] = found[0]
    if not ambiguous:
        if "path" in places and "pid" in places:
            return places
        if header and re.search(r"\.(jpe?g|png|bmp|gif|tiff?|webp)$", str(header[0]), re.I):
            raise RecordError(
                f"The column names {list(header)} look like a row, which would be lost. "
                "Read the table with header=None."
            )
        if 2 <= len(names) <= 4 and all(FIELDS[at] == name for name, at in places.items()):
            return dict(zip(FIELDS, range(len(names)), strict=False))
    raise RecordError(
        f"Cannot tell which of the columns {list(header)} to use. "
        "Name them path, pid and (if there are cameras) camid."
    )


def _split_rows(rows: list[Any]) -> Columns:
    if rows and isinstance(rows[0], Mapping):
        keys = list(dict.fromkeys(key for row in rows if isinstance(row, Mapping) for key in row))
        places = _find_fields(keys)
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
        warnings.warn(
            f"Row {widths.index(min(valid))} has {min(valid)} fields, and row "
            f"{widths.index(max(valid))} has {max(valid)}. A missing camid or dsetid counts as 0.",
            stacklevel=4,
        )
    malformed = {at: rows[at] for at, width in enumerate(widths) if width not in valid}
    if malformed or len(valid) > 1:
        rows = [("?", 0, 0, 0) if at in malformed else (*row, 0, 0) for at, row in enumerate(rows)]
    names = FIELDS[: max(valid, default=2)]
    return Columns({name: [row[at] for row in rows] for at, name in enumerate(names)}, malformed)


def _width(row: Any) -> int:
    if isinstance(row, (tuple, list)) or (isinstance(row, np.ndarray) and row.ndim == 1):
        return len(row)
    return len(row.dtype.names or ()) if isinstance(row, np.void) else 0


def check(columns: Columns, root: ImageRoot, *, coerce: bool, check_files: bool) -> list[str]:
    """The absolute paths, or one ``RecordError`` for all that is wrong with the rows."""
    given = columns.values["path"]
    paths = [root.locate(text) if text else "" for text in map(_path_text, given)]

    # Only the rows that are shown get a sentence: millions may be bad.
    bad: dict[str, set[int]] = {"path": {row for row, path in enumerate(paths) if not path}}
    fixes = [ROW_SHAPE] if columns.malformed or bad["path"] else []
    for name in FIELDS[1:]:
        faults = dict(image_ids.faults(columns.values.get(name, ()), coerce))
        bad[name] = set(faults)
        fixes += set(faults.values())
    if check_files:
        bad["file"] = set(root.missing(paths)) - bad["path"] - set(columns.malformed)
        fixes += [CHECK_PATHS] if bad["file"] else []
    rows = sorted(set(columns.malformed).union(*bad.values()))
    if not rows:
        return paths

    def sentence(row: int) -> str:
        if row in columns.malformed:
            return (
                f"row {row}: {reprlib.repr(columns.malformed[row])} is not a row of 2 to 4 fields"
            )
        said = [
            f"{name} is {image_ids.describe(columns.values[name][row])}"
            for name in FIELDS[1:]
            if row in bad[name]
        ]
        if row in bad["path"]:
            return "; ".join([f"row {row}: {reprlib.repr(given[row])} is not a path", *said])
        if row in bad.get("file", ()):
            return f"row {row}: {'; '.join([*said, 'no such file'])}    ({paths[row]})"
        return f"row {row}: {'; '.join(said)}    ({given[row]})"

    verb = "is" if len(rows) == 1 else "are"
    raise RecordError(
        listing(
            f"{len(rows):,} of {len(paths):,} records {verb} invalid.",
            [sentence(row) if at < SHOWN else "" for at, row in enumerate(rows)],
            "\n".join(sorted(set(fixes))),
        )
    )


def _path_text(value: Any) -> str:
    if type(value) is str:
        return value
    return str(os.fsdecode(value)) if isinstance(value, str | bytes | os.PathLike) else ""


def number(name: str, values: list[Any], *, relabel: bool) -> tuple[np.ndarray, Records | None]:
    """A checked column as int64, and its numbering unless every value stays as it was."""
    kinds = set(map(type, values))
    labels: list[Any] = values if kinds <= {int, str} else list(map(image_ids.label, values))
    if not relabel and not any(issubclass(kind, str) for kind in set(map(type, labels))):
        return np.array(labels, np.int64), None
    numbers = image_ids.numbering(name, labels, relabel)
    return np.fromiter(map(numbers.__getitem__, labels), np.int64), image_ids.pack(numbers)
