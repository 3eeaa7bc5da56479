"""Which column of a table holds the path, the pid and the camera."""

import re
from collections.abc import Callable, Iterable, Sequence

from mpdata.datasets.images.ids import label
from mpdata.errors import RecordError, warn
from mpdata.formats.lists.dialect import plain_name

# Each field, then the other column names that mean it. Case and punctuation are ignored.
ALIASES = {
    "path": "impath imgpath imagepath filepath filename file image img",
    "pid": "personid identity vehicleid label",
    "camid": "cam camera cameraid",
    "dsetid": "datasetid",
}
FIELDS = tuple(ALIASES)
NAME_THEM = "Name them path, pid and (if there are cameras) camid."
CAMERA_NUMBERS = range(100)


def find_fields(
    header: Sequence[object], column: Callable[[int], Iterable[object]], source: str = ""
) -> dict[str, int]:
    """The position of each field. ``column`` gives the values at a position."""
    places = _places(header)
    if "camid" not in places:
        unused = (at for at in range(len(header)) if at not in places.values())
        if names := [header[at] for at in unused if _like_cameras(column(at))]:
            or_state = (
                f" For a list file, mpdata.ListFile(path, columns={{'camid': {names[0]!r}}}) or "
                "columns={'camid': None} says which."
            ) * bool(source)
            warn(
                f"{source or 'records'}: no column is named camid, so every row gets camera 0, "
                f"and the small ints in {names} are ignored. If those are cameras, name their "
                "column camid. If not, remove it or add a camid column." + or_state,
                stacklevel=4,
            )
    return places


def _like_cameras(values: Iterable[object]) -> bool:
    seen = set()
    for each in map(label, values):
        number = int(each) if isinstance(each, str) and re.fullmatch(r"[0-9]{1,9}", each) else each
        if number not in CAMERA_NUMBERS:
            return False
        seen.add(number)
    return len(seen) > 1


def by_name(header: Sequence[object]) -> dict[str, list[int]]:
    """For each field that the header names, the positions that it may have."""
    names = [plain_name(name) for name in header]
    places = {}
    for wanted, aliases in ALIASES.items():
        found = [at for at, name in enumerate(names) if name == wanted]
        found = found or [at for at, name in enumerate(names) if name in aliases.split()]
        if not found and wanted == "camid":
            found = [at for at, name in enumerate(names) if name.startswith("cam")]
        if found:
            places[wanted] = found
    return places


def label_as_pid(header: Sequence[object]) -> object:
    """The name of the column that gives the pids if that is "label", and otherwise None."""
    names = (header[at] for at in by_name(header).get("pid", ()))
    return next((name for name in names if plain_name(name) == "label"), None)


def _places(header: Sequence[object]) -> dict[str, int]:
    """By name, or else by order."""
    named = by_name(header)
    places = {name: found[0] for name, found in named.items()}
    if all(len(found) == 1 for found in named.values()):
        if "path" in places and "pid" in places:
            return places
        if header and re.search(r"\.(jpe?g|png|bmp|gif|tiff?|webp)$", str(header[0]), re.I):
            raise RecordError(
                f"The column names {list(header)} look like a row, which would be lost. "
                "Read the table with header=None."
            )
        if 2 <= len(header) <= 4 and all(FIELDS[at] == name for name, at in places.items()):
            return dict(zip(FIELDS, range(len(header)), strict=False))
    raise RecordError(f"Cannot tell which of the columns {list(header)} to use. {NAME_THEM}")
