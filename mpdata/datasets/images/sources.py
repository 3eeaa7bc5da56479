"""The rows of any source of images: lists with or without ids, folders, shards or Parquet."""

import functools
import os
from typing import Any

from mpdata.datasets.columns import LABEL, ItemColumns
from mpdata.datasets.images import list_files, rows
from mpdata.datasets.images.fields import FIELDS, by_name
from mpdata.datasets.images.root import ImageRoot
from mpdata.datasets.sources import Named, resolve, sources_in, stated_lists
from mpdata.datasets.tables import SourceColumns, as_list, table_in
from mpdata.errors import RecordError, line_error
from mpdata.formats.decoder import suffixes_of
from mpdata.formats.images.decoder import IMAGE_DECODERS
from mpdata.formats.lists.dialect import NUMBER, Expected, HeldRows, Table, is_list, plain_name
from mpdata.formats.lists.text import ListText
from mpdata.formats.lists.unnamed import path_column

NO_PIDS = (
    "It has images but no pids. For a folder with one folder for each class, use "
    "ImageListDataset.from_folder, and for Market-1501's layout, ReidSplits.from_folder. "
    "Pass label= or fields= to use other columns, or fields=[] for the images alone."
)


def find_rows(records: Any, root: ImageRoot, wanted: ItemColumns, needs_pid: bool) -> rows.Columns:
    """Any source of images as columns, which are not yet checked."""
    records = as_list(records)
    is_path = isinstance(records, str | os.PathLike)
    is_paths = isinstance(records, list | tuple) and all(
        isinstance(one, str | os.PathLike) for one in records
    )
    if is_path or (is_paths and records):
        named = sources_in(records, "records")
        if is_path or not needs_pid or not any(_is_image(name) for name, _ in named):
            parts = [part for one in named for part in _parts(one, root, wanted, needs_pid)]
            return _joined(parts, needs_pid, root)
    pair = ("path", LABEL) if wanted.label == LABEL or LABEL in wanted.fields else FIELDS
    if needs_pid or not (table := table_in(records, (pair, FIELDS))):
        return rows.split(records, root)
    return _from_list(HeldRows(root.storage, table), root, wanted, needs_pid)


def _is_image(name: str) -> bool:
    return name.lower().endswith(suffixes_of(IMAGE_DECODERS))


def _parts(named: Named, root: ImageRoot, wanted: ItemColumns, needs_pid: bool) -> list[Any]:
    """The columns of each list that a name stands for, or else the paths of its images."""
    name, stated = named
    if _is_image(name) and not stated and not needs_pid:
        return list(resolve(root.storage, name, root.path).select(suffixes_of(IMAGE_DECODERS)))
    found = resolve(root.storage, name)
    has_lists = found.kind == "glob" and all(map(is_list, found.files))
    if found.kind == "file" or stated or (has_lists and found.files):
        texts = (ListText(root.storage, file, stated) for file in stated_lists(found))
        return [_from_list(text, root, wanted, needs_pid) for text in texts]
    if found.kind == "folder" and needs_pid and not any(map(_is_image, found.files)):
        found.open_archives()
        if not any(map(_is_image, found.files)):
            raise RecordError(f"{found.path} is a folder, not a list file, and has no images.")
    return list(found.select(suffixes_of(IMAGE_DECODERS)))


def _from_list(text: ListText, root: ImageRoot, wanted: ItemColumns, needs_pid: bool) -> Any:
    if needs_pid:
        return rows.split(text, root)
    values, table = list_files.read(text, root, functools.partial(_choose, wanted), wanted.asked)
    if "pid" in values:
        values.setdefault("camid", [0] * len(table.rows))
    return rows.Columns(values, source=table.path, lines=table.lines, tables=[table])


def _choose(wanted: ItemColumns, table: Table, expected: Expected) -> dict[str, int]:
    """The path's column, and those of any ids."""
    if table.header is None:
        width = len(table.rows[0])
        at = path_column(table, expected, list(range(width)))
        is_pair = width == 2 and LABEL in (wanted.label, *wanted.fields)
        names = [LABEL] if is_pair else list(FIELDS[1:width])
        if width > len(FIELDS) or (at and width > 2):
            problem = "its columns have no names. Add a header, or pass it as mpdata.ListFile."
            raise line_error(table.path, table.lines[0], problem, can_skip=False)
        table.name_columns(*names[:at], "path", *names[at:])
    header = table.header or []
    named = _ids_among(header, table.column, wanted)
    candidates = [*by_name(header).get("path", ()), *range(len(header))]
    places = {"path": path_column(table, expected, candidates), **named} | table.roles
    chosen = {name: at for name, at in places.items() if at is not None and name in FIELDS}
    return chosen if "pid" in chosen else {"path": chosen["path"]}


def _ids_among(header: list[str], column: Any, wanted: ItemColumns | None) -> dict[str, int]:
    """Where the ids are. Labels that are names are no pids, nor is a used column called label."""
    places = {name: found[0] for name, found in by_name(header).items() if name != "path"}
    name = plain_name(header[places["pid"]]) if "pid" in places else None
    if wanted and name in (LABEL, plain_name(wanted.label)):
        is_used = name == LABEL and (wanted.label or LABEL in wanted.fields)
        if is_used or not all(NUMBER.fullmatch(str(cell)) for cell in column(places["pid"])):
            del places["pid"]
    return places


def _from_stores(files: list[str], root: ImageRoot, needs_pid: bool) -> rows.Columns:
    """Images that no list names. Shards and Parquet files may keep ids beside them."""
    source = SourceColumns(root.storage, files, [None] * len(files))
    known = source.from_stores(None if needs_pid else FIELDS[1:])
    header = list(known)
    places = _ids_among(header, None, None)
    if "pid" not in places and "cls" in known:
        places["pid"] = header.index("cls")
    if "pid" not in places:
        if needs_pid:
            folder = os.path.dirname(os.path.commonprefix([files[0], files[-1]]))  # noqa: RUF071
            raise RecordError(f"{folder} is a folder, not a list file. {NO_PIDS}")
        return rows.Columns({"path": files})
    values = {name: known[header[at]] for name, at in places.items()}
    return rows.Columns({"path": files, "camid": [0] * len(files), **values})


def _joined(parts: list[Any], needs_pid: bool, root: ImageRoot) -> rows.Columns:
    lists = [part for part in parts if isinstance(part, rows.Columns)]
    if not lists:
        return _from_stores(parts, root, needs_pid)
    if len(lists) < len(parts):
        raise RecordError("records names both lists and images. Pass one kind or the other.")
    first = lists[0]
    for part in lists[1:]:
        if part.values.keys() != first.values.keys():
            raise RecordError(
                f"{part.source} has {list(part.values)}, but {first.source} has "
                f"{list(first.values)}. Give the lists the same columns."
            )
        for name, values in part.values.items():
            first.values[name] += values
        first.tables += part.tables
    return first
