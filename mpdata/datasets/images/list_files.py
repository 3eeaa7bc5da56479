"""The columns of a list file of images."""

import os
import re
from collections import Counter
from collections.abc import Callable, Collection
from typing import Any

from mpdata.datasets.images.fields import ALIASES, FIELDS, NAME_THEM, by_name, find_fields
from mpdata.datasets.images.ids import Lost
from mpdata.datasets.images.root import ImageRoot
from mpdata.datasets.sources import locate
from mpdata.errors import ArgumentError, Problem, RecordError, line_error, warn
from mpdata.formats.decoder import suffixes_of
from mpdata.formats.images.decoder import IMAGE_DECODERS
from mpdata.formats.lists.dialect import SAMPLE, Expected, Table, as_name, plain_name, read_table
from mpdata.formats.lists.text import ListText
from mpdata.storage.paths import is_url, split_url

Places = dict[str, int]  # The column of each field.

PATH_NAMES = {"path", *ALIASES["path"].split()}
PID_NAMES = {"pid", *ALIASES["pid"].split()}
ENDINGS = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".JPEG", ".JPG")  # What may follow a bare id.
ADD_HEADER = (
    "Add a header that names the columns path, pid and (if there are cameras) camid, or pass "
    "those names in their order, as in mpdata.ListFile(path, columns=['path', 'pid', 'camid'])."
)
_DIGITS = re.compile(r"\s*[+-]?[0-9]{1,40}\s*")
_LOST = re.compile(
    r"#?N/A|n/a|<?NA>?|NaN|nan|NULL|null|None|-?inf|#[A-Z/0]+[!?]|\d([.,]\d+)?[eE]\+\d+"
)
_LEADING_PID = re.compile(r"(?:.*[/\\])?([0-9]{1,18})_[^/\\]*")


def read(
    text: ListText,
    root: ImageRoot,
    choose: Callable[[Table, Expected], Places] | None = None,
    asked: Collection[str] = (),
) -> tuple[dict[str, list[Any]], Table]:
    """The values of each field, with digits as ints and absolute paths, and the list's table.

    Args:
        choose: Finds the fields' columns in a list that needs no pid. Such a list may also name
            its files without their suffix.
        asked: The columns that the user wants in the items.
    """
    own = os.path.dirname(text.path)
    folders = [root.path] if root.is_given else list(dict.fromkeys([own, root.path]))
    suffixes = suffixes_of(IMAGE_DECODERS)

    def find(name: str) -> str:
        if root.is_given and (root.is_archive or (name.isascii() and "\\" not in name)):
            return root.locate(os.path.expanduser(name))
        return locate(root.storage, name, folders)

    top = "\n".join(text.lines[:SAMPLE]).lower()
    endings = ("", *ENDINGS) if choose and not any(end in top for end in suffixes) else ("",)

    def is_file(name: str) -> bool:
        if is_url(name):  # Any cell may hold a link, and its server must not be asked.
            return split_url(name)[2].lower().endswith(suffixes)
        return "\0" not in name and root.storage.is_file(find(name))

    def exists(name: str) -> bool:
        return any(is_file(name + ending) for ending in endings)

    expected = Expected("images", suffixes, PATH_NAMES, exists, root.is_given, asked)
    table = read_table(text, expected)
    places = choose(table, expected) if choose else None
    if places is None:
        places = _as_stated(table) if text.columns or table.has_roles else _by_header(table)
    by_order = places is None
    if places is None:
        sample = Counter(
            at
            for row in table.rows[:SAMPLE]
            for at, cell in enumerate(row[:SAMPLE])
            if isinstance(cell, str) and (cell.lower().endswith(suffixes) or exists(cell))
        )
        places = _by_order(table, max(sample, key=sample.__getitem__, default=0))
    values = {name: [row[at] for row in table.rows] for name, at in places.items()}
    for name in values.keys() - {"path"}:
        values[name] = list(map(_id, values[name]))
    if by_order:
        _check_order(table, places, values)
    names, ending = table.files or values["path"], ""
    if len(endings) > 1:  # One ending serves all rows, since 1.png may be the mask of 1.jpg.
        names = list(map(as_name, names))
        ids = [n for n in names[:SAMPLE] if isinstance(n, str) and not expected.has_suffix(n)]
        ending = next((end for end in endings if any(is_file(n + end) for n in ids)), "")
    values["path"] = [
        find(name + ending) if name and isinstance(name, str) and "\0" not in name else name
        for name in names
    ]
    return values, table


def _id(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    if _DIGITS.fullmatch(cell):
        return int(cell)
    return Lost(cell) if _LOST.fullmatch(cell) else cell


def _as_stated(table: Table) -> dict[str, int]:
    """The position of each field that the user or a dialect has named. None is guessed."""
    header, taken = table.header or [], set(table.roles.values())
    named = by_name(["" if at in taken else name for at, name in enumerate(header)])
    places = {}
    for name in FIELDS:
        found = [table.roles[name]] if name in table.roles else named.get(name, [])
        if len(found) > 1 or (not found and name in ("path", "pid")):
            raise ArgumentError(
                f"columns= must say which of the columns {header} of {table.path} is the {name}."
            )
        if found and found[0] is not None:
            places[name] = found[0]
    return places


def _by_header(table: Table) -> dict[str, int] | None:
    """The position of each field, or None if only the order of the columns can tell."""
    if table.header is None:
        return None
    names = set(map(plain_name, table.header))
    named = bool(names & PATH_NAMES and names & PID_NAMES)
    if len(table.header) == 2 and not named and not any(n.startswith("cam") for n in names):
        return None
    try:
        places = find_fields(table.header, table.column, table.path)
    except RecordError as error:
        cause = (
            f"header: {error} Or pass the list as "
            "mpdata.ListFile(path, columns={'path': ..., 'pid': ...})."
        )
        raise RecordError(f"{table.path}, {cause}", [Problem(table.path, cause)]) from None
    if not named:
        chosen = {name: table.header[at] for name, at in places.items()}
        warn(
            f"{table.path}: the columns {table.header} are taken as {', '.join(places)}. "
            f"{NAME_THEM} Or pass the list as mpdata.ListFile(path, columns={chosen}).",
            stacklevel=5,
        )
    return places


def _by_order(table: Table, path_at: int) -> dict[str, int]:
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
    raise line_error(table.path, table.lines[0], problem, can_skip=False)


def _check_order(table: Table, places: dict[str, int], values: dict[str, list[Any]]) -> None:
    """Look for signs that unnamed columns are not what their order says."""
    pids, line = values["pid"], table.lines[0]
    counts_rows = pids[0] in (0, 1) and all(pid == pids[0] + at for at, pid in enumerate(pids))
    if places["pid"] == 0 and len(pids) > 2 and counts_rows:
        raise line_error(
            table.path, line, f"the first field may be a row number. {ADD_HEADER}", False
        )
    if "camid" not in values:
        return
    cameras = values["camid"]
    matches = (_LEADING_PID.fullmatch(str(name)) for name in values["path"])
    in_names = (match and int(match[1]) for match in matches)
    if pids != cameras and all(a == b for a, b in zip(in_names, cameras, strict=True)):
        problem = "the file names start with the third field, so that may be the pid."
        raise line_error(table.path, line, f"{problem} {ADD_HEADER}", can_skip=False)
    if len(set(map(str, cameras))) > len(set(map(str, pids))):
        warn(
            f"{table.path} is read as path, pid, camid, which gives more cameras than identities. "
            + ADD_HEADER,
            stacklevel=5,
        )
