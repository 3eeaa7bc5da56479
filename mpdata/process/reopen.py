"""Pickle a handle that someone else opened as the recipe that opens it again."""

import contextlib
import gc
import io
import mmap
import os
import sqlite3
import sys
import zipfile
from collections.abc import Callable
from typing import Any

import numpy as np

from mpdata.process import openers
from mpdata.process.descriptors import locate
from mpdata.process.kinds import is_stock, kind_of

Recipe = tuple[Callable[..., Any], tuple[Any, ...]]


def recipe(value: Any) -> Recipe | None:
    """How to open a handle again, or None to pickle the value as usual.

    Raises OSError, with the reason, for a handle that cannot be opened again.
    """
    kind = kind_of(value)
    if kind is None or not is_stock(value) or value is sys.stdout or value is sys.stderr:
        return None
    return _RECIPES[kind](value)


def _require_read_only(is_read_only: bool) -> None:
    if not is_read_only:
        raise OSError("it is open for writing, and two processes would damage the file")


def _file(file: Any) -> Recipe | None:
    if file.closed:
        # Typically left by `with open(...) as self.file`.
        return closed_file, ()
    _require_read_only(not file.writable())
    if isinstance(file, io.TextIOWrapper):
        return text_file, (file.buffer, file.encoding, file.errors, _newline(file), file.tell())
    raw = getattr(file, "raw", file)
    if not isinstance(raw, io.FileIO):
        return None
    return binary_file, (locate(raw.name, raw.fileno()), file.tell(), file is not raw)


def closed_file() -> io.BytesIO:
    with io.BytesIO() as file:
        return file


def binary_file(path: str, position: int, buffered: bool) -> Any:
    file = openers.open_binary(path) if buffered else io.FileIO(path)
    file.seek(position)
    return file


def text_file(buffer: Any, encoding: str, errors: str, newline: str | None, position: int) -> Any:
    file = io.TextIOWrapper(buffer, encoding, errors, newline)
    file.seek(position)
    return file


def _newline(file: io.TextIOWrapper) -> str | None:
    """The ``newline`` that a text file was opened with, for which it has no attribute."""
    parts = gc.get_referents(file)
    decoder = next((p for p in parts if isinstance(p, io.IncrementalNewlineDecoder)), None)
    if decoder is None:
        return next(p for p in parts if isinstance(p, str) and p in ("\n", "\r", "\r\n"))
    state = decoder.getstate()
    try:
        decoder.reset()
        return "" if "\r" in decoder.decode("\r\n".encode(file.encoding), True) else None
    finally:
        decoder.setstate(state)


def _zip(archive: Any) -> Recipe:
    if archive.fp is None:
        return closed_file, ()
    _require_read_only(archive.mode == "r")
    return zip_file, (archive.fp, archive.pwd, getattr(archive, "metadata_encoding", None))


def zip_file(file: Any, password: bytes | None, encoding: str | None) -> zipfile.ZipFile:
    options: dict[str, Any] = {"metadata_encoding": encoding} if encoding else {}
    archive = zipfile.ZipFile(file, **options)
    archive.pwd = password
    return archive


def _npz(npz: Any) -> Recipe:
    if npz.zip is None:
        return closed_file, ()
    return openers.open_npz, (npz.zip.fp, npz.allow_pickle)


def _tar(tar: Any) -> Recipe | None:
    if tar.closed:
        return closed_file, ()
    _require_read_only(tar.mode == "r")
    return None if tar.name is None else (tar_file, (locate(tar.name), tar.encoding))


def tar_file(path: str, encoding: str) -> Any:
    return openers.open_tar(path, encoding=encoding)


def _array(array: np.ndarray) -> Recipe | None:
    """A view of a read-only map. Other arrays, writable maps too, are copied as pickle does."""
    whole: Any = array
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    if not isinstance(whole, np.memmap) or whole.mode != "r" or not array.size:
        return None
    try:
        path = locate(whole.filename if isinstance(whole.base, mmap.mmap) else None)
    except OSError:  # its file is gone or replaced, but the map still has the values
        return None
    start = array.__array_interface__["data"][0] - whole.__array_interface__["data"][0]
    layout = (array.shape, array.dtype, start, array.strides, type(array))
    return mapped_array, (path, whole.offset, whole.nbytes, *layout)


def mapped_array(
    path: str, offset: int, size: int, shape: Any, dtype: Any, start: int, strides: Any, cls: type
) -> np.ndarray:
    whole = np.memmap(path, np.uint8, "r", offset, (size,))
    array: Any = np.ndarray.__new__(cls, shape, dtype, whole, start, strides)
    if cls is np.memmap:
        vars(array).update(vars(whole))
    return array


def _hdf5(file: Any) -> Recipe:
    if not file:
        return closed_file, ()
    _require_read_only(file.mode == "r")
    if file.driver not in ("sec2", "windows", "stdio", "core"):
        raise OSError(f"it uses the {file.driver!r} driver, which has no path to open again")
    fd = file.id.get_vfd_handle() if file.driver == "sec2" and os.name == "posix" else None
    access = file.id.get_access_plist()
    options = dict(
        zip(("rdcc_nslots", "rdcc_nbytes", "rdcc_w0"), access.get_cache()[1:], strict=True)
    )
    options |= {"swmr": file.swmr_mode, "driver": "core" if file.driver == "core" else None}
    if hasattr(access, "get_file_locking") and not access.get_file_locking()[0]:
        options["locking"] = False
    return hdf5_file, (locate(file.filename, fd), options)


def hdf5_file(path: str, options: dict[str, Any]) -> Any:
    import h5py

    return h5py.File(path, "r", **options)


def _hdf5_member(member: Any) -> Recipe:
    if not member:
        return closed_file, ()
    return hdf5_member, (_hdf5(member.file), member.name)


def hdf5_member(file: Recipe, name: str) -> Any:
    return file[0](*file[1])[name]


def _hdf5_attributes(attributes: Any) -> Recipe:
    import h5py

    owner = attributes._id
    if not owner.valid:
        return closed_file, ()
    file = h5py.File(h5py.h5i.get_file_id(owner))
    return getattr, (file[h5py.h5i.get_name(owner)], "attrs")


def _sound(sound: Any) -> Recipe:
    if sound.closed:
        return closed_file, ()
    _require_read_only(sound.mode == "r")
    source = sound.name
    if not hasattr(source, "read"):
        source = locate(source, source if isinstance(source, int) else None)
    fields = ("samplerate", "channels", "subtype", "endian", "format")
    options = {name: getattr(sound, name) for name in fields if sound.format == "RAW"}
    return sound_file, (source, options, sound.tell() if sound.seekable() else 0)


def sound_file(source: Any, options: dict[str, Any], position: int) -> Any:
    import soundfile

    if hasattr(source, "seek"):
        source.seek(0)
    sound = soundfile.SoundFile(source, **options)
    if position:
        sound.seek(position)
    return sound


def _sqlite(connection: sqlite3.Connection) -> Recipe:
    try:
        connection.total_changes  # noqa: B018 (the only way to ask whether it is closed)
    except sqlite3.ProgrammingError:
        return closed_file, ()
    # Python cannot ask for a connection's mode, and few people open one read-only. So one with
    # nothing left to commit counts as a reader.
    _require_read_only(not (connection.in_transaction and connection.total_changes))
    with contextlib.closing(connection.cursor()) as cursor:
        cursor.row_factory = None
        query = "SELECT CAST(name AS BLOB), CAST(file AS BLOB) FROM pragma_database_list"
        files = {name.decode(): os.fsdecode(path) for name, path in cursor.execute(query)}
        files.pop("temp", None)
        temporary = cursor.execute("SELECT count(*) FROM sqlite_temp_master").fetchone()[0]
    if temporary or not all(files.values()):
        raise OSError("it has tables that exist only in this process's memory")
    files = {name: locate(path) for name, path in files.items()}
    return sqlite_connection, (files, connection.row_factory, connection.text_factory)


def sqlite_connection(files: dict[str, str], row_factory: Any, text_factory: Any) -> Any:
    connection = openers.open_sqlite(files["main"])
    for name in files.keys() - {"main"}:
        connection.execute("ATTACH DATABASE ? AS ?", (files[name], name))
    connection.row_factory, connection.text_factory = row_factory, text_factory
    return connection


def sqlite_cursor(connection: sqlite3.Connection, row_factory: Any) -> sqlite3.Cursor:
    cursor = connection.cursor()
    cursor.row_factory = row_factory
    return cursor


def _lmdb(environment: Any) -> Recipe:
    try:
        flags = environment.flags()
    except Exception:  # lmdb.Error, the only sign that it is closed
        return closed_file, ()
    _require_read_only(flags["readonly"])
    path = environment.path()
    path = locate(os.path.join(path, "data.mdb") if flags["subdir"] else path)
    # A copy made in this process has to share it.
    openers.remember_lmdb(environment, os.path.dirname(path) if flags["subdir"] else path)
    options = {name: flags[name] for name in ("lock", "readahead", "meminit")}
    return lmdb_environment, (path, {**options, "max_readers": environment.max_readers()})


def lmdb_environment(path: str, options: dict[str, Any]) -> Any:
    return openers.open_lmdb(path, **options)


def _lmdb_part(part: Any) -> Recipe:
    raise OSError("it does not say which environment it belongs to. Keep the environment alone")


_RECIPES: dict[str, Callable[[Any], Recipe | None]] = {
    "raw": _file,
    "buffered": _file,
    "text": _file,
    "zip": _zip,
    "npz": _npz,
    "tar": _tar,
    "array": _array,
    "hdf5": _hdf5,
    "hdf5 member": _hdf5_member,
    "hdf5 attributes": _hdf5_attributes,
    "sound": _sound,
    "sqlite": _sqlite,
    "sqlite cursor": lambda cursor: (sqlite_cursor, (cursor.connection, cursor.row_factory)),
    "lmdb": _lmdb,
    "lmdb part": _lmdb_part,
}
