"""h5py's files, groups, datasets and attributes."""

import os
from typing import Any, BinaryIO

from mpdata.process.descriptors import locate
from mpdata.process.hdf5_filters import load_plugins, name_missing_filters
from mpdata.process.kinds import KINDS, HandleKind, Recipe, closed_file, require_read_only
from mpdata.process.kinds.attributes import keeping_attributes

SUFFIXES = (".h5", ".hdf5", ".hdf", ".he5")


@KINDS.register
class Hdf5(HandleKind):
    label = "HDF5 file"
    classes = ("h5py.File", "h5py.Group", "h5py.Dataset")
    openers = ("h5py.File",)
    parts = ("get", "keys", "values", "items", "attrs")
    suffixes = SUFFIXES
    opens_streams = True
    seeks = False  # HDF5 reads with pread, so a shared position seldom matters.

    def open(self, source: str | BinaryIO) -> object:
        from mpdata.process.hdf5_kept import File

        load_plugins()
        file = File(source, "r")
        name_missing_filters(file)
        return file

    def recipe(self, handle: Any) -> Recipe:
        import h5py

        if not handle:
            return closed_file, ()
        file = self._file_recipe(handle.file)
        if isinstance(handle, h5py.File):
            return keeping_attributes(handle, file)
        if handle.name is None:
            raise OSError("it has no name in its file")
        access = _dataset_access(handle) if isinstance(handle, h5py.Dataset) else None
        return keeping_attributes(handle, (hdf5_member, (file, handle.name, access)))

    def _file_recipe(self, handle: Any) -> Recipe:
        require_read_only(handle.mode == "r")
        driver, access = handle.driver, handle.id.get_access_plist()
        if driver not in ("sec2", "windows", "stdio", "core"):
            raise OSError(f"it uses the {driver!r} driver, which has no path to open again")
        fd = handle.id.get_vfd_handle() if driver == "sec2" and os.name == "posix" else None
        _, slots, size, eviction = access.get_cache()
        options = {"rdcc_nslots": slots, "rdcc_nbytes": size, "rdcc_w0": eviction}
        options |= {"swmr": handle.swmr_mode, "driver": "core" if driver == "core" else None}
        if hasattr(access, "get_file_locking") and not access.get_file_locking()[0]:
            options["locking"] = False
        return hdf5_file, (locate(handle.filename, fd), options)

    def file_name(self, handle: Any, inner: list[object]) -> str | None:
        return handle.file.filename if handle.file.driver != "core" else None

    def mode(self, handle: Any) -> str:
        return handle.file.mode


@KINDS.register
class Attributes(HandleKind):
    classes = ("h5py.AttributeManager",)
    seeks = False

    def recipe(self, attributes: Any) -> Recipe:
        import h5py

        owner = attributes._id
        if not owner.valid:
            return closed_file, ()
        file = h5py.File(h5py.h5i.get_file_id(owner))
        return getattr, (file[h5py.h5i.get_name(owner)], "attrs")


def hdf5_file(source: str | BinaryIO, options: dict[str, object]) -> Any:
    import h5py

    load_plugins()  # A new worker lacks the filters that its parent imported.
    return h5py.File(source, "r", **options)


def hdf5_member(file: Recipe, name: str, access: dict[str, tuple] | None = None) -> object:
    import h5py

    opener, args = file
    root = opener(*args)
    if not access:
        return root[name]
    settings = h5py.h5p.create(h5py.h5p.DATASET_ACCESS)
    for setting, values in access.items():
        getattr(settings, f"set_{setting}")(*values)
    return h5py.Dataset(h5py.h5d.open(root.id, name.encode(), settings), readonly=True)


def _dataset_access(dataset: Any) -> dict[str, tuple]:
    """A dataset's own chunk cache, and the folders in which it looks for its other files."""
    settings, access = dataset.id.get_access_plist(), {}
    if dataset.chunks:
        access["chunk_cache"] = settings.get_chunk_cache()
    if dataset.external and (prefix := settings.get_efile_prefix()):
        access["efile_prefix"] = (prefix,)
    if dataset.is_virtual and (prefix := settings.get_virtual_prefix()):
        access["virtual_prefix"] = (prefix,)
    return access
