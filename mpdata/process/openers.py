"""Open each kind of file for reading."""

import io
import os
import re
import sqlite3
import tarfile
import weakref
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from mpdata.errors import unreadable
from mpdata.process.locks import process_lock

HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf", ".he5")
AUDIO_SUFFIXES = (
    *(".wav", ".wave", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".mp2", ".aif", ".aiff", ".aifc"),
    *(".au", ".snd", ".caf", ".w64", ".rf64", ".sph", ".nist", ".voc", ".ircam", ".svx", ".8svx"),
    *(".avr", ".paf", ".pvf", ".sds", ".wve", ".xi"),
)
TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
SQLITE_SUFFIXES = (".sqlite", ".sqlite3", ".db", ".db3")
LMDB_SUFFIXES = (".lmdb", ".mdb")

# LMDB allows one environment for each path and process, so all datasets share it.
_environments: "weakref.WeakValueDictionary[str, Any]" = weakref.WeakValueDictionary()


class Reader(io.BufferedReader):
    """A binary file that closes without a warning when its last user lets go of it."""

    def __del__(self) -> None:
        self.close()


class Connection(sqlite3.Connection):
    """A connection that closes without a warning when its last user lets go of it."""

    def __del__(self) -> None:
        self.close()


def open_by_suffix(path: str) -> Any:
    """A read-only handle of the kind that the path's suffix names."""
    name = path.lower()
    if os.path.isdir(path) or name.endswith(LMDB_SUFFIXES):
        return open_lmdb(path)
    version = _version(path)
    if not os.path.isfile(path):  # opening a pipe would hang
        raise unreadable(path, "it is not a regular file")
    if os.path.getsize(path) == 0:
        raise unreadable(path, "the file is empty")
    if name.endswith(SQLITE_SUFFIXES):  # databases see to their own changes
        return open_sqlite(path)
    handle = _open_file(path, name)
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


def _open_file(path: str, name: str) -> Any:
    if name.endswith(HDF5_SUFFIXES):
        import h5py

        return h5py.File(path, "r")
    if name.endswith(".npz"):
        return open_npz(open_binary(path))
    if name.endswith(".npy"):
        return np.lib.format.open_memmap(path, mode="r")
    if name.endswith(".zip"):
        return zipfile.ZipFile(path)
    if name.endswith(TAR_SUFFIXES):
        return open_tar(path)
    if name.endswith(AUDIO_SUFFIXES):
        import soundfile

        return soundfile.SoundFile(path)
    return open_binary(path)


def open_binary(path: str) -> Reader:
    return Reader(io.FileIO(path))


def open_npz(file: Any, allow_pickle: bool = False) -> Any:
    return np.lib.npyio.NpzFile(file, own_fid=True, allow_pickle=allow_pickle)


def open_tar(path: str, **options: Any) -> tarfile.TarFile:
    # The tar file and its open members share the Reader, which closes with the last of them.
    return tarfile.open(path, fileobj=open_binary(path), **options)


def open_sqlite(path: str) -> sqlite3.Connection:
    # A UNC path must keep its host in the URI's path: SQLite refuses any authority.
    uri = re.sub("^file://(?!/)", "file:////", Path(path).as_uri())
    connection = Connection(f"{uri}?mode=ro", uri=True, check_same_thread=False)
    connection.execute("PRAGMA schema_version")  # a file that is no database fails here, by name
    return connection


def open_lmdb(path: str, **options: Any) -> Any:
    """This process's one environment for a path."""
    if os.path.basename(path) == "data.mdb":
        path = os.path.dirname(path)
    is_folder = os.path.isdir(path)
    if is_folder and not os.path.exists(os.path.join(path, "data.mdb")):
        raise unreadable(path, "it is a folder, and no LMDB database. Pass the files in it.")
    try:
        import lmdb
    except ImportError:
        raise unreadable(path, "LMDB needs the lmdb package. Run: pip install lmdb") from None
    options = {"readonly": True, "lock": False, "subdir": is_folder, "max_dbs": 128, **options}
    with process_lock("lmdb"):
        return known_lmdb(path) or remember_lmdb(lmdb.open(path, **options), path)


def remember_lmdb(environment: Any, path: str) -> Any:
    _environments[os.path.realpath(path)] = environment
    return environment


def known_lmdb(path: str) -> Any:
    """The open environment for a path, or None."""
    environment = _environments.get(os.path.realpath(path))
    try:
        return environment if environment and environment.flags() else None
    except Exception:  # lmdb.Error: someone closed it
        return None
