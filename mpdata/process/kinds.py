"""Recognise open handles, without importing the libraries that make them."""

import functools
from typing import Any

# (top-level module, class name). lmdb's classes claim to be built in.
KINDS = {
    ("_io", "FileIO"): "raw",
    ("_io", "BufferedReader"): "buffered",
    ("_io", "BufferedWriter"): "buffered",
    ("_io", "BufferedRandom"): "buffered",
    ("_io", "TextIOWrapper"): "text",
    ("zipfile", "ZipFile"): "zip",
    ("tarfile", "TarFile"): "tar",
    ("numpy", "NpzFile"): "npz",
    ("numpy", "ndarray"): "array",
    ("h5py", "File"): "hdf5",
    ("h5py", "Group"): "hdf5 member",
    ("h5py", "Dataset"): "hdf5 member",
    ("h5py", "AttributeManager"): "hdf5 attributes",
    ("soundfile", "SoundFile"): "sound",
    ("sqlite3", "Connection"): "sqlite",
    ("sqlite3", "Cursor"): "sqlite cursor",
    **{(module, "Environment"): "lmdb" for module in ("builtins", "lmdb")},
    **{
        (module, name): "lmdb part"
        for module in ("builtins", "lmdb")
        for name in ("Transaction", "Cursor", "_Database")
    },
}


def kind_of(value: Any) -> str | None:
    """Which kind of handle the value is, or None."""
    return _kind(type(value))[0]  # type: ignore[arg-type]


def is_stock(value: Any) -> bool:
    """Whether a handle is of its library's own class, so that opening it again gives its like."""
    return _kind(type(value))[1]  # type: ignore[arg-type]


@functools.lru_cache(maxsize=1024)
def _kind(cls: type) -> tuple[str | None, bool]:
    for base in cls.__mro__:
        package = _package(base)
        if (package, base.__name__) in KINDS:
            return KINDS[package, base.__name__], _package(cls) in (package, "mpdata")
    return None, False


def _package(cls: type) -> str:
    return str(getattr(cls, "__module__", "")).partition(".")[0]
