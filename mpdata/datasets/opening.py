"""The handles that ``LazyFileDataset`` opens by default, and noticing when their files change."""

import contextlib
from typing import Any

from mpdata.datasets.copies import fingerprint
from mpdata.process.kinds import kind_of, open_by_suffix
from mpdata.storage.store import Store, is_same_size


def open_handle(store: Store, path: str) -> Any:
    """A read-only handle of the kind that the path's suffix names."""
    local = store.local_path(path)
    if local and store.is_folder(path):  # An LMDB database is a folder.
        return open_by_suffix(local)
    stamp = store.stamp(path)
    handle = open_by_suffix(local) if local else open_by_suffix(path, store.open(path))
    kind = kind_of(handle)
    if kind is None or not kind.tracks_changes:
        with contextlib.suppress(AttributeError):  # An array in memory needs no file.
            handle._mpdata_opened = store, path, stamp, fingerprint(store, path)
    return handle


def is_copy_of_opened(handle: object) -> bool | None:
    """None if the file of a handle is unchanged, and otherwise whether it is a copy of the old one.

    After any other change HDF5 would give zeros for what is gone, and a map would kill the process.
    """
    try:
        store, path, stamp, mark = object.__getattribute__(handle, "_mpdata_opened")
        if (now := store.stamp(path)) == stamp:
            return None
        is_alike = not store.is_remote and is_same_size(now, stamp)
        return is_alike and fingerprint(store, path) == mark
    except (AttributeError, FileNotFoundError):  # A deleted file keeps its content while open.
        return None
    except OSError:
        return False
