"""HDF5 files, which include netCDF-4 and MATLAB 7.3.

An array that is stored as numpy would store it is later read without h5py.
"""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mpdata.errors import unreadable
from mpdata.formats.arrays import hdf5_meaning as meaning
from mpdata.formats.arrays import hdf5_sources as sources
from mpdata.formats.arrays.decoder import ARRAY_DECODERS, ArrayDecoder, StoredArray
from mpdata.formats.arrays.others import OLD_MATLAB
from mpdata.formats.signals import AT_OFFSET, BY_DECODER
from mpdata.process.hdf5_filters import missing_filter
from mpdata.process.kinds.hdf5 import SUFFIXES
from mpdata.storage.store import Store

if TYPE_CHECKING:
    from h5py import Dataset, File, Group

# Such files often lie beside a data set's own, and hold its labels or its grid. libsndfile has a
# format that ends in .mat too, so that suffix does not say that a file holds arrays.
SIDE_SUFFIXES = (".nc", ".nc4", ".mat")


@ARRAY_DECODERS.register
class Hdf5(ArrayDecoder):
    suffixes = (*SUFFIXES, ".nc", ".nc4")
    priority = -1  # A user block can start with any bytes, and HDF5 looks behind it.

    def recognises(self, head: bytes) -> bool:
        return head.startswith((b"\x89HDF", b"MATLAB 7.3"))

    def read_header(self, store: Store, path: str, keys: Sequence[str] | None) -> list[StoredArray]:
        import h5py

        arrays = []
        with _open(store, path) as file:
            named = ((key, _member(file, key, path)) for key in keys or ())
            for key, data in _members(file, path, "", ()) if keys is None else named:
                if isinstance(data, h5py.Dataset) and (keys or not meaning.placeholder(data)):
                    with _naming(path, key):
                        arrays.append(_describe(file, data, path, key))
        return arrays

    def open(self, store: Store, path: str, key: str) -> "Dataset | sources.CheckedArray":
        file = _open(store, path)  # It stays open as long as one of its datasets.
        data = _member(file, key, path)
        with _naming(path, key):
            if data is None:
                raise ValueError("is no longer there")
            _require_readable(file, data)
            is_elsewhere = sources.lies_elsewhere(file, data)
            return sources.CheckedArray(file, key, data) if is_elsewhere else data


def _open(store: Store, path: str) -> "File":
    import h5py

    try:
        return h5py.File(store.local_path(path) or store.open(path), "r")
    except OSError as error:
        if "signature not found" not in str(error):
            raise
    # Version 4 of MATLAB's format has no signature.
    guess = f" It may be {OLD_MATLAB}" if path.lower().endswith(".mat") else ""
    raise unreadable(path, f"it is not an HDF5, npz or npy file.{guess}")


@contextlib.contextmanager
def _naming(path: str, key: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise unreadable(path, f"{key} {error}") from error


def _member(group: "Group", name: str, path: str, prefix: str = "") -> Any:
    with _naming(path, prefix + name):
        return sources.member(group, name)


def _members(
    group: "Group", path: str, prefix: str, above: tuple["Group", ...]
) -> Iterator[tuple[str, object]]:
    """Unlike ``visit``, this follows links. It fails on a broken one."""
    for name in group:
        member = _member(group, name, path, prefix)
        if not hasattr(member, "keys"):
            yield prefix + name, member
        elif "MATLAB_sparse" in member.attrs:
            reason = f"{prefix}{name} is a sparse MATLAB matrix. Choose other arrays with keys=."
            raise unreadable(path, reason)
        elif member not in (*above, group) and name not in meaning.INTERNAL_GROUPS:
            yield from _members(member, path, f"{prefix}{name}/", (*above, group))


def _require_readable(file: "File", data: "Dataset") -> None:
    if problem := missing_filter(data):
        raise ValueError(problem)
    # From a stream, HDF5 would take the same stream for the other file.
    if file.driver == "fileobj" and (other := sources.other_file(file, data)):
        raise ValueError(f"takes its values from {other}, so both must be on a local disk")


def _describe(file: "File", data: "Dataset", path: str, key: str) -> StoredArray:
    import h5py

    if problem := meaning.refusal(data):
        raise ValueError(problem)
    offset = data.id.get_offset()
    as_numpy_stores_it = (
        data.id.fileno == file.id.fileno
        and offset is not None
        and data.dtype.kind in "biufc"
        and data.id.get_storage_size() == data.nbytes > 0
        and data.id.get_type() == h5py.h5t.py_create(data.dtype, logical=True)
    )
    notes = []
    if remarks := meaning.remarks(data):
        notes.append(f"has {', '.join(remarks)}. Its values are served as stored.")
    if not as_numpy_stores_it:
        _require_readable(file, data)
        notes += _unwritten(data, sources.lies_elsewhere(file, data))
    place = (offset, AT_OFFSET) if as_numpy_stores_it else (0, BY_DECODER)
    array = StoredArray(path, key, _packed(data.dtype), data.shape or (), *place)
    return array._replace(note=" It ".join(notes))


def _unwritten(data: "Dataset", is_elsewhere: bool) -> list[str]:
    """A note if a part was never written. A fill value of the writer's own says that is meant."""
    import h5py

    unmapped = sources.check_sources(data) if is_elsewhere else 0
    if not data.size or data.external or not data.shape:
        return []
    if data.is_virtual:
        part = f"no source for {unmapped:,} of its {data.size:,} values" if unmapped else ""
    elif data.chunks:
        count = math.prod(-(-n // chunk) for n, chunk in zip(data.shape, data.chunks, strict=True))
        absent = count - data.id.get_num_chunks()
        part = f"{absent:,} of {count:,} chunks that were never written" if absent > 0 else ""
    else:
        part = "" if data.id.get_storage_size() else "never been written"
    fill = data.id.get_create_plist().fill_value_defined()
    # netCDF always sets a fill value, and its default is a huge number that stands for no data.
    is_meant = fill == h5py.h5d.FILL_VALUE_USER_DEFINED and "DIMENSION_LIST" not in data.attrs
    return [f"has {part}, so it gives a fill value there."] if part and not is_meant else []


def _packed(dtype: np.dtype) -> np.dtype:
    """The type with its fields one after another, which is all that an npy header can describe."""
    if dtype.subdtype:
        return np.dtype((_packed(dtype.base), dtype.shape))
    return (
        np.dtype([(name, _packed(dtype[name])) for name in dtype.names]) if dtype.names else dtype
    )
