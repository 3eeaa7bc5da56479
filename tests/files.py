"""One file of every kind that mpdata opens, each holding the same rows, and how to read a row."""

import io
import sqlite3
import tarfile
import zipfile
from contextlib import closing

import h5py
import lmdb
import numpy as np
import soundfile

# Rows are longer than a read buffer, so that a shared file position shows as wrong data.
ROWS = np.random.default_rng(0).integers(-(2**15), 2**15, (24, 6000)).astype("<i2")
SIZE = ROWS[0].nbytes
SUFFIXES = ("h5", "npz", "npy", "zip", "tar", "tar.gz", "wav", "lmdb", "sqlite", "bin")


def write_all(folder):
    paths = {suffix: str(folder / f"röws é.{suffix}") for suffix in SUFFIXES}
    paths["lmdb"] = str(folder / "my rows.lmdb")
    with h5py.File(paths["h5"], "w") as file:
        file["group/x"] = ROWS
    np.savez(paths["npz"], *ROWS)
    np.save(paths["npy"], ROWS)
    with zipfile.ZipFile(paths["zip"], "w", zipfile.ZIP_DEFLATED) as archive:
        for i, row in enumerate(ROWS):
            archive.writestr(str(i), row.tobytes())
    for suffix, mode in (("tar", "w"), ("tar.gz", "w:gz")):
        with tarfile.open(paths[suffix], mode) as archive:
            for i, row in enumerate(ROWS):
                member = tarfile.TarInfo(str(i))
                member.size = SIZE
                archive.addfile(member, io.BytesIO(row.tobytes()))
    soundfile.write(paths["wav"], ROWS.ravel(), 8000)
    with lmdb.open(paths["lmdb"]) as environment, environment.begin(write=True) as transaction:
        for i, row in enumerate(ROWS):
            transaction.put(b"%d" % i, row.tobytes())
    with closing(sqlite3.connect(paths["sqlite"])) as database, database:
        database.execute("CREATE TABLE t (i INTEGER PRIMARY KEY, x BLOB)")
        database.executemany("INSERT INTO t VALUES (?, ?)", enumerate(map(bytes, ROWS)))
    ROWS.tofile(paths["bin"])
    return paths


def opener(suffix):
    """How a user would open the file: (function, keyword arguments)."""
    return {
        "h5": (h5py.File, {"mode": "r"}),
        "npz": (np.load, {}),
        "npy": (np.load, {"mmap_mode": "r"}),
        "zip": (zipfile.ZipFile, {}),
        "tar": (tarfile.open, {}),
        "tar.gz": (tarfile.open, {}),
        "wav": (soundfile.SoundFile, {}),
        "lmdb": (lmdb.open, {"readonly": True}),
        "sqlite": (sqlite3.connect, {}),
        "bin": (open, {"mode": "rb"}),
    }[suffix]


def open_plain(suffix, path):
    function, options = opener(suffix)
    return function(path, **options)


def read(suffix, handle, i):
    """Row ``i`` as bytes."""
    if suffix == "h5":
        return handle["group/x"][i].tobytes()
    if suffix == "npz":
        return handle[f"arr_{i}"].tobytes()
    if suffix == "npy":
        return handle[i].tobytes()
    if suffix == "zip":
        return handle.read(str(i))
    if suffix.startswith("tar"):
        return handle.extractfile(str(i)).read()
    if suffix == "wav":
        handle.seek(i * ROWS.shape[1])
        return handle.read(ROWS.shape[1], dtype="int16").tobytes()
    if suffix == "lmdb":
        with handle.begin() as transaction:
            return transaction.get(b"%d" % i)
    if suffix == "sqlite":
        return handle.execute("SELECT x FROM t WHERE i = ?", (i,)).fetchone()[0]
    handle.seek(i * SIZE)
    return handle.read(SIZE)
