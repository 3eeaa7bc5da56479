"""The files that a source of arrays names, each with the row that lists it."""

import os
from typing import Any

from mpdata.datasets.sources import Resolved, locate, resolve, root_folder, sources_in, stated_lists
from mpdata.datasets.tables import Origin, as_list, table_in
from mpdata.errors import line_error
from mpdata.formats.arrays.decoder import ARRAY_DECODERS
from mpdata.formats.arrays.hdf5 import SIDE_SUFFIXES
from mpdata.formats.decoder import HEAD, suffixes_of
from mpdata.formats.lists.dialect import SAMPLE, Expected, HeldRows, is_list, read_table
from mpdata.formats.lists.text import ListText
from mpdata.formats.lists.unnamed import path_column
from mpdata.storage.mounts import Storage
from mpdata.storage.paths import AnyPath

# What a header may call the column of files, as ``plain_name`` gives it, the likeliest first.
PATH_NAMES = ("path", "filepath", "filename", "file")


def find_files(storage: Storage, source: Any, root: AnyPath | None) -> list[tuple[str, Origin]]:
    """Absolute paths. Those that are given one by one or in a list keep their order."""
    folder = root_folder(storage, root)
    if table := table_in(source := as_list(source)):
        return _listed(HeldRows(storage, table), [folder or os.getcwd()])
    usual = tuple(end for end in suffixes_of(ARRAY_DECODERS) if end not in SIDE_SUFFIXES)
    files: list[tuple[str, Origin]] = []
    for name, stated in sources_in(source, "paths"):
        # The root is where a list's paths start. The list itself may lie elsewhere.
        may_be_own = folder and (stated or is_list(name))
        is_own = may_be_own and any(map(storage.is_file, resolve(storage, name).files))
        found = resolve(storage, name, "" if is_own else folder)
        if stated or _are_lists(storage, found):
            for path in stated_lists(found):
                folders = [folder] if folder else [os.path.dirname(path), os.getcwd()]
                files += _listed(ListText(storage, path, stated), folders)
        else:
            files += [(path, None) for path in found.select(usual, SIDE_SUFFIXES)]
    return files


def _are_lists(storage: Storage, found: Resolved) -> bool:
    if found.kind == "folder" or not found.files or not all(map(is_list, found.files)):
        return False
    if not storage.is_file(first := found.files[0]):
        return True
    with storage.of(first).open(first) as file:  # A file of arrays may have any name.
        head = file.read(HEAD)
    return not any(decoder.recognises(head) for decoder in ARRAY_DECODERS)


def _listed(text: ListText, folders: list[str]) -> list[tuple[str, Origin]]:
    storage = text.storage

    def exists(name: str) -> bool:
        return "\0" not in name and storage.is_file(locate(storage, name, folders))

    expected = Expected("arrays", (*suffixes_of(ARRAY_DECODERS), ".pt"), PATH_NAMES, exists)
    table = read_table(text, expected)
    width = max(1, *map(len, table.rows[:SAMPLE]))
    at = table.roles.get("path")
    at = table.find(*PATH_NAMES) if at is None else at
    at = path_column(table, expected, list(range(width))) if at is None else at
    if table.header is None and width == 2:
        table.name_columns(*("label", "path") if at else ("path", "label"))
    names = table.files or table.column(at)
    for line, name in zip(table.lines, names, strict=True):
        if not name or not isinstance(name, str) or "\0" in name:
            raise line_error(table.path, line, "it names no file of arrays.")
    return [(locate(storage, name, folders), (table, row)) for row, name in enumerate(names)]
