"""HDF5 files. An array that is stored as numpy would store it is later read without h5py."""

import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from mpdata.errors import unreadable
from mpdata.formats.arrays.decoder import ARRAY_DECODERS, ArrayDecoder, StoredArray
from mpdata.formats.signals import AT_OFFSET, BY_DECODER
from mpdata.process.kinds.hdf5 import SUFFIXES
from mpdata.storage.store import Store

if TYPE_CHECKING:
    from h5py import Dataset, File, Group


@ARRAY_DECODERS.register
class Hdf5(ArrayDecoder):
    suffixes = SUFFIXES

    def recognises(self, head: bytes) -> bool:
        return head.startswith(b"\x89HDF")

    def read_header(self, store: Store, path: str, keys: Sequence[str] | None) -> list[StoredArray]:
        import h5py

        with _open(store, path) as file:
            found = _members(file, "", ()) if keys is None else ((k, file.get(k)) for k in keys)
            return [
                _describe(store, data, path, key, data.id.fileno == file.id.fileno)
                for key, data in found
                if isinstance(data, h5py.Dataset)
            ]

    def open(self, store: Store, path: str, key: str) -> "Dataset":
        return _open(store, path)[key]  # The file stays open as long as one of its datasets.


def _open(store: Store, path: str) -> "File":
    import h5py

    return h5py.File(store.local_path(path) or store.open(path), "r")


def _members(
    group: "Group", prefix: str, above: tuple["Group", ...]
) -> Iterator[tuple[str, object]]:
    """Unlike ``visit``, this follows links. It fails on a broken one."""
    for name in group:
        member = group[name]
        if not hasattr(member, "keys"):
            yield prefix + name, member
        elif member not in (*above, group):
            yield from _members(member, f"{prefix}{name}/", (*above, group))


def _describe(store: Store, data: "Dataset", path: str, key: str, is_here: bool) -> StoredArray:
    """``is_here`` is false for an array that a link takes from another file."""
    import h5py

    if data.is_virtual:  # HDF5 fills in zeros for a source that is missing.
        folder = os.path.dirname(data.file.filename)
        for name in {source.file_name for source in data.virtual_sources()} - {"."}:
            tried = (name, os.path.join(folder, name), os.path.join(folder, os.path.basename(name)))
            if "%" not in name and not any(map(store.exists, tried)):
                raise unreadable(path, f"{key} takes its values from {name}, which is missing")
    offset = data.id.get_offset()
    as_numpy_stores_it = (
        is_here
        and offset is not None
        and data.dtype.kind in "biufc"
        and data.id.get_storage_size() == data.nbytes > 0
        and data.id.get_type() == h5py.h5t.py_create(data.dtype, logical=True)
    )
    place = (offset, AT_OFFSET) if as_numpy_stores_it else (0, BY_DECODER)
    return StoredArray(path, key, data.dtype, data.shape or (), *place)
