"""HDF5 arrays whose values lie elsewhere: virtual datasets, external storage and external links.

HDF5 gives zeros, with no error, for a source that is missing, short, locked or one file too many
to open. So each source is checked here, at construction and again around the reads that need it.
Every fault is a ``ValueError`` whose text follows the array's name.
"""

import contextlib
import os
import re
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mpdata.process.hdf5_filters import missing_filter
from mpdata.storage.local import LOCAL

if TYPE_CHECKING:
    from h5py import Dataset, File

# A series of numbered sources ends at the first that is absent. This many more are looked for.
LOOK_AHEAD = 100


class Source(NamedTuple):
    """One mapping of a virtual dataset."""

    file: str  # "." is the virtual dataset's own file.
    key: str
    first: tuple[int, ...]  # The corners of the part of the virtual dataset that it fills.
    last: tuple[int, ...]
    taken: Any  # HDF5's selection in the source.
    size: int  # The number of values that it must give.


class CheckedArray:
    """Slices as the array does, but raises an error where HDF5 would make up values."""

    def __init__(self, file: "File", key: str, data: "Dataset") -> None:
        self.shape, self._file, self._key = data.shape, file, key
        self._data: Dataset | None = data
        self._own = _stamps(data)
        self._sources = list(_sources(data))
        corners = [(source.first, source.last) for source in self._sources]
        self._corners = np.array(corners, np.int64).reshape(len(corners), 2, data.ndim)
        # The stamps of the files behind each source that was read, and those that are open now.
        self._stamps: dict[int, dict[str, int]] = {}
        self._held: dict[int, list[Dataset]] = {}
        self._most_held = _descriptor_limit() // 4

    def __getitem__(self, where: int | slice | tuple[slice, ...]) -> Any:
        needed = self._needed(where if isinstance(where, tuple) else (where,))
        new = [n for n in needed if n not in self._held]
        if self._held and (not new or len(self._held) < self._most_held):
            with contextlib.suppress(ValueError):  # It may only have run out of descriptors.
                return self._read(where, needed, new)
        if self._held:
            self._release()
        try:
            return self._read(where, needed, needed)
        except ValueError as error:
            self._release()
            raise ValueError(f"{self._key} {error}") from None

    def _release(self) -> None:
        """HDF5 closes the sources of a virtual dataset only with the dataset."""
        self._data, self._held = None, {}

    def _read(self, where: object, needed: list[int], new: list[int]) -> Any:
        data = self._data = member(self._file, self._key) if self._data is None else self._data
        for n in new:  # Holding a source open keeps writers from locking HDF5 out of it.
            held = self._held[n] = list(_opened(data, self._sources[n], ()))
            self._stamps.setdefault(n, {p: s for one in held for p, s in _stamps(one).items()})
        try:
            return data[where]
        finally:
            for stamps in (self._own, *(self._stamps[n] for n in needed)):
                for path, stamp in stamps.items():
                    if _stamp(path, must_open=bool(new)) != stamp:
                        raise _fault(path, "changed after the dataset was made. Make it anew.")

    def _needed(self, where: tuple[int | slice, ...]) -> list[int]:
        corners, touched = self._corners, np.ones(len(self._corners), bool)
        for axis, part in enumerate(where):
            span = range(self.shape[axis])[part]
            start, stop = (span, span + 1) if isinstance(span, int) else (span.start, span.stop)
            touched &= (corners[:, 0, axis] < stop) & (corners[:, 1, axis] >= start)
        return np.flatnonzero(touched).tolist()


def lies_elsewhere(file: "File", data: "Dataset") -> bool:
    return bool(data.is_virtual or data.external or data.id.fileno != file.id.fileno)


def other_file(file: "File", data: "Dataset") -> str:
    """The name of a file besides this one that the array needs, or "" if it needs none."""
    if data.id.fileno != file.id.fileno:
        return "another file"
    names = [name for name, _, _ in data.external or ()]
    names += [source.file for source in _sources(data) if source.file != "."]
    return names[0] if names else ""


def check_sources(data: "Dataset") -> int:
    """Check every source, at any depth. Returns how many values no source is mapped to."""
    _stamps(data)
    sources = list(_sources(data))
    for source in sources:
        for one in _opened(data, source, ()):
            _stamps(one)
    return max(0, data.size - sum(source.size for source in sources)) if data.is_virtual else 0


def member(group: Any, key: str, hops: int = 16) -> Any:
    """The object under a key, or None if there is none. A broken link on the way is an error."""
    import h5py

    try:
        return group[key]
    except (KeyError, RuntimeError, OSError) as error:
        cause = error.args[-1]
    place = group.file if key.startswith("/") else group
    for name in filter(None, key.split("/")):
        link = place.get(name, getlink=True) if isinstance(place, h5py.Group) else None
        if link is None:
            return None
        try:
            place = place[name]
        except (KeyError, RuntimeError, OSError):
            if isinstance(link, h5py.SoftLink) and hops:
                member(place, link.path, hops - 1)
            if isinstance(link, h5py.HardLink):
                break
            target = f"{link.path} in {getattr(link, 'filename', 'the same file')}"
            raise ValueError(f"is a link to {target}, which cannot be opened: {cause}") from None
    raise ValueError(f"cannot be opened: {cause}")


def _descriptor_limit() -> int:
    if sys.platform == "win32":
        return 2048
    import resource

    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return 2**20 if limit == resource.RLIM_INFINITY else limit


def _fault(name: str, why: str) -> ValueError:
    return ValueError(f"takes its values from {name}, which {why}")


def _stamp(path: str, must_open: bool = False) -> int:
    """``must_open`` finds out whether HDF5 ran out of descriptors."""
    try:
        if must_open:
            LOCAL.stat(path)  # This refuses a pipe, which would hang the open.
            LOCAL.open(path).close()
        return LOCAL.stamp(path)
    except FileNotFoundError:
        raise _fault(os.path.abspath(path), "is missing") from None
    except OSError as error:
        why = getattr(error, "reason", error.strerror)
        raise _fault(path, f"cannot be read: {why}") from None


def _stamps(data: "Dataset") -> dict[str, int]:
    """The stamps of the array's own file and of its raw files, which must be long enough."""
    file = data.file
    stamps: dict[str, int] = {}
    if file.driver != "fileobj":
        stamps[file.filename] = _stamp(file.filename)
        # HDF5 compares the sizes itself only if no one in this process has the file open.
        if file.mode == "r" and LOCAL.stat(file.filename)[0] < file.id.get_filesize():
            raise _fault(file.filename, "was cut short")
    prefix = os.fsdecode(data.id.get_access_plist().get_efile_prefix())
    left = data.size * data.id.get_type().get_size()
    for name, offset, size in data.external or ():
        # The path stays relative, as HDF5 looks in the working directory on every read.
        path, size = os.path.join(prefix, name), min(size, left)
        if size:
            stamps[path], left = _stamp(path), left - size
            if (found := LOCAL.stat(path)[0]) < offset + size:
                raise _fault(path, f"has only {found:,} of {offset + size:,} bytes")
    return stamps


def _opened(data: "Dataset", source: Source, above: tuple["Dataset", ...]) -> Iterator["Dataset"]:
    """The array behind a source, then those behind its own sources."""
    import h5py

    name = f"{source.key} in {data.file.filename if source.file == '.' else source.file}"
    file = data.file if source.file == "." else _open_file(data, source.file)
    try:
        inner = member(file, source.key)
        if not isinstance(inner, h5py.Dataset):
            raise ValueError("is not an array of that file")
        if inner in (*above, data):
            raise ValueError("leads back to itself")
        if problem := missing_filter(inner) or _shortage(source, inner):
            raise ValueError(problem)
        yield inner
        for deeper in _sources(inner):
            yield from _opened(inner, deeper, (*above, data))
    except ValueError as error:
        raise _fault(name, str(error)) from None


def _open_file(data: "Dataset", name: str) -> "File":
    import h5py

    if (path := _find(data, name)) is None:
        raise _fault(name, "is missing")
    _stamp(path, must_open=True)
    try:
        return h5py.File(path, "r")
    except OSError as error:
        raise _fault(path, f"cannot be opened: {error}") from None


def _find(data: "Dataset", name: str) -> str | None:
    """Look where HDF5 does, in its order."""
    file, relative = data.file.filename, os.path.basename(name) if os.path.isabs(name) else name
    listed = os.environ.get("HDF5_VDS_PREFIX", "").split(os.pathsep)
    prefixes = filter(None, [*listed, os.fsdecode(data.id.get_access_plist().get_virtual_prefix())])
    folders = [*prefixes, os.path.dirname(file), "", os.path.dirname(os.path.realpath(file))]
    paths = [name] * os.path.isabs(name) + [os.path.join(folder, relative) for folder in folders]
    return next((os.path.abspath(path) for path in paths if LOCAL.is_file(path)), None)


def _shortage(source: Source, inner: "Dataset") -> str:
    from h5py import h5s

    shape, taken = inner.shape or (), source.taken
    if taken.get_select_type() == h5s.SEL_ALL:  # HDF5 does not keep the shape that was expected.
        fits = inner.size == source.size
    elif len(taken.shape) != len(shape):
        fits = False
    elif _open_axis(taken) is not None:
        fits = np.prod([len(steps) for steps in _indices(taken, shape)]) >= source.size
    else:
        fits = all(
            end < size for end, size in zip(taken.get_select_bounds()[1], shape, strict=True)
        )
    return "" if fits else f"has shape {shape}, and that does not fit its {source.size:,} places"


def _sources(data: "Dataset") -> Iterator[Source]:
    if not data.is_virtual:
        return
    settings = data.id.get_create_plist()
    for n in range(settings.get_virtual_count()):
        names = settings.get_virtual_filename(n), settings.get_virtual_dsetname(n)
        filled = settings.get_virtual_vspace(n)
        if (axis := _open_axis(filled)) is None:
            if count := filled.get_select_npoints():
                taken = settings.get_virtual_srcspace(n)
                corners = filled.get_select_bounds() if data.ndim else ((), ())
                yield Source(*_numbered(names, 0), corners[0], corners[1], taken, count)
            continue
        # A mapping without an end must reach as far as the dataset does.
        taken, indices = settings.get_virtual_srcspace(n), _indices(filled, data.shape)
        parts = [indices[axis]]
        if _numbered(names, 0) != _numbered(names, 1):  # Each block has a source of its own.
            block = filled.get_regular_hyperslab()[3][axis]
            parts = np.split(indices[axis], range(block, len(indices[axis]), block))
            _require_last(data, names, len(parts) if len(indices[axis]) else 0)
        for number, indices[axis] in enumerate(parts):
            first = tuple(int(steps.min(initial=2**62)) for steps in indices)
            last = tuple(int(steps.max(initial=-1)) for steps in indices)
            count = int(np.prod([len(steps) for steps in indices]))
            yield Source(*_numbered(names, number), first, last, taken, count)


def _require_last(data: "Dataset", names: tuple[str, str], count: int) -> None:
    """Refuse a numbered series that goes on after the source at which HDF5 stopped."""
    absent = _numbered(names, count)
    for number in range(count, count + LOOK_AHEAD):
        name, key = _numbered(names, number)
        if name != "." and not _find(data, name):
            continue
        is_own_file = name != _numbered(names, number + 1)[0]
        if is_own_file or key in (data.file if name == "." else _open_file(data, name)):
            raise _fault(f"{absent[1]} in {absent[0]}", "is missing or cannot be opened")


def _numbered(names: tuple[str, str], number: int) -> tuple[str, str]:
    """In the names of a source, ``%b`` stands for a number and ``%%`` for a percent sign."""
    file, key = (re.sub("%[b%]", lambda m: "%" if m[0] == "%%" else str(number), n) for n in names)
    return file, key


def _open_axis(selection: Any) -> int | None:
    """The axis along which a selection has no end, if it has one."""
    from h5py import h5s

    if selection.get_select_type() != h5s.SEL_HYPERSLABS or not selection.is_regular_hyperslab():
        return None
    _, _, counts, blocks = selection.get_regular_hyperslab()
    pairs = enumerate(zip(counts, blocks, strict=True))
    return next((axis for axis, pair in pairs if h5s.UNLIMITED in pair), None)


def _indices(selection: Any, shape: tuple[int, ...]) -> list[np.ndarray]:
    """For each axis, the indices that a regular selection takes from an array of this shape."""
    found = []
    for start, stride, count, block, size in zip(
        *selection.get_regular_hyperslab(), shape, strict=True
    ):
        steps = np.arange(max(0, min(size - start, (count - 1) * stride + block)))
        found.append(start + (steps if count == 1 else steps[steps % stride < block]))
    return found
