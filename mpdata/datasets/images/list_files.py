"""The columns of a list file of images."""

import os
import re
import warnings
from typing import Any

from mpdata.datasets.images.fields import ALIASES, FIELDS, NAME_THEM, find_fields
from mpdata.datasets.images.ids import Lost
from mpdata.datasets.images.root import ImageRoot
from mpdata.errors import RecordError
from mpdata.formats.images.reader import SUFFIXES
from mpdata.formats.lists import delimited as lists
from mpdata.formats.lists.text import line_error

PATH_NAMES = {"path", *ALIASES["path"].split()}
PID_NAMES = {"pid", *ALIASES["pid"].split()}
ADD_HEADER = "Add a header that names the columns: path, pid and (if there are cameras) camid."
_DIGITS = re.compile(r"\s*[+-]?[0-9]{1,40}\s*")
_LOST = re.compile(r"#?N/A|<?NA>?|NaN|nan|NULL|null|None|-?inf|#[A-Z/0]+[!?]|\d([.,]\d+)?[eE]\+\d+")
_LEADING_PID = re.compile(r"(?:.*[/\\])?([0-9]{1,18})_[^/\\]*")


def read(path: str, root: ImageRoot | None) -> tuple[dict[str, list[Any]], list[int]]:
    """The values of each field, with digits as ints and absolute paths, and each row's line."""
    if os.path.isdir(path):
        raise RecordError(
            f"{path} is a folder, not a list file. Pass rows with root=, or use "
            "ReidSplits.from_folder."
        )
    folders = [root.path] if root else list(dict.fromkeys([os.path.dirname(path), os.getcwd()]))

    def locate(name: str) -> str:
        if root and (root.is_zip or (name.isascii() and "\\" not in name)):
            return root.locate(os.path.expanduser(name))
        return lists.locate(name, folders)

    zipped = set()
    if root and root.is_zip:
        with root.open_zip() as archive:
            zipped = {root.locate(name) for name in archive.namelist() if not name.endswith("/")}

    def exists(name: str) -> bool:
        return "\0" not in name and (locate(name) in zipped or os.path.isfile(locate(name)))

    table = lists.read_table(path, SUFFIXES, PATH_NAMES, exists)
    places = _by_header(table)
    by_order = places is None
    if places is None:
        sample = [
            at
            for row in table.rows[: lists.SAMPLE]
            for at, cell in enumerate(row)
            if isinstance(cell, str) and (cell.lower().endswith(SUFFIXES) or exists(cell))
        ]
        places = _by_order(table, max(sample, key=sample.count, default=0))
    values = {name: [row[at] for row in table.rows] for name, at in places.items()}
    for name in values.keys() - {"path"}:
        values[name] = list(map(_id, values[name]))
    if by_order:
        _check_order(table, places, values)
    values["path"] = [
        locate(name) if name and isinstance(name, str) and "\0" not in name else name
        for name in values["path"]
    ]
    return values, table.lines


def _id(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    if _DIGITS.fullmatch(cell):
        return int(cell)
    return Lost(cell) if _LOST.fullmatch(cell) else cell


def _by_header(table: lists.Table) -> dict[str, int] | None:
    """The position of each field, or None if only the order of the columns can tell."""
    if table.header is None:
        return None
    names = set(map(lists.plain_name, table.header))
    named = bool(names & PATH_NAMES and names & PID_NAMES)
    if len(table.header) == 2 and not named and not any(n.startswith("cam") for n in names):
        return None
    try:
        places = find_fields(table.header, lambda at: (row[at] for row in table.rows), table.path)
    except RecordError as error:
        raise RecordError(f"{table.path}, header: {error}") from None
    if not named:
        warnings.warn(
            f"{table.path}: the columns {table.header} are taken as {', '.join(places)}. "
            + NAME_THEM,
            stacklevel=5,
        )
    return places


def _by_order(table: lists.Table, path_at: int) -> dict[str, int]:
    width = len(table.rows[0])
    for line, row in zip(table.lines, table.rows, strict=True):
        if len(row) != width:
            problem = f"it has {len(row)} fields, but line {table.lines[0]} has {width}."
            raise line_error(table.path, line, f"{problem} Give every row the same fields.")
    if width == 1:
        problem = "it has one field. Each row needs a path and a pid."
    elif width > len(FIELDS):
        problem = f"it has {width} fields. {ADD_HEADER}"
    elif path_at == 0:
        return dict(zip(FIELDS, range(width), strict=False))
    elif width == 2:
        return {"path": 1, "pid": 0}
    else:
        problem = f"the path is not first, so it is unclear which field is the pid. {ADD_HEADER}"
    raise line_error(table.path, table.lines[0], problem)


def _check_order(table: lists.Table, places: dict[str, int], values: dict[str, list[Any]]) -> None:
    """Look for signs that unnamed columns are not what their order says."""
    pids, line = values["pid"], table.lines[0]
    counts_rows = pids[0] in (0, 1) and all(pid == pids[0] + at for at, pid in enumerate(pids))
    if places["pid"] == 0 and len(pids) > 2 and counts_rows:
        raise line_error(table.path, line, f"the first field may be a row number. {ADD_HEADER}")
    if "camid" not in values:
        return
    cameras = values["camid"]
    matches = (_LEADING_PID.fullmatch(str(name)) for name in values["path"])
    in_names = (match and int(match[1]) for match in matches)
    if pids != cameras and all(a == b for a, b in zip(in_names, cameras, strict=True)):
        problem = "the file names start with the third field, so that may be the pid."
        raise line_error(table.path, line, f"{problem} {ADD_HEADER}")
    if len(set(map(str, cameras))) > len(set(map(str, pids))):
        warnings.warn(
            f"{table.path} is read as path, pid, camid, which gives more cameras than identities. "
            + ADD_HEADER,
            stacklevel=5,
        )
