"""Open a local file by its suffix, and notice when it changes."""

import os
from typing import Any

from mpdata import legacy
from mpdata.errors import unreadable
from mpdata.process import kinds
from mpdata.process.kinds import hdf5, lmdb, sound

AUDIO_SUFFIXES, HDF5_SUFFIXES = sound.SUFFIXES, hdf5.SUFFIXES
__getattr__ = legacy.moved_names(__name__)


def open_by_suffix(path: str) -> Any:
    """A read-only handle of the kind that the path's suffix names."""
    if lmdb.Environment().matches(path):
        return kinds.open_by_suffix(path)
    version = _version(path)
    if not os.path.isfile(path):  # Opening a pipe would hang.
        raise unreadable(path, "it is not a regular file")
    if os.path.getsize(path) == 0:
        raise unreadable(path, "the file is empty")
    handle = kinds.open_by_suffix(path)
    if not getattr(kinds.kind_of(handle), "tracks_changes", False):
        handle._mpdata_opened = path, version
    return handle


def has_changed(handle: Any) -> bool:
    """Whether the file of a handle from ``open_by_suffix`` was rewritten, replaced or cut since.

    HDF5 would give zeros for what is gone, and a map would kill the process.
    """
    try:
        path, version = object.__getattribute__(handle, "_mpdata_opened")
        return _version(path) != version
    except (AttributeError, FileNotFoundError):  # a deleted file keeps its content while it is open
        return False


def _version(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns
