"""Faults that show in what a dataset holds. A trial can miss these by luck."""

import contextlib
import dis
import types
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch

from mpdata.diagnose.faults import Fault
from mpdata.diagnose.target import CheckTarget, contents
from mpdata.process import registry
from mpdata.process.kinds import kind_of
from mpdata.process.walk import ATOMS, attributes, walk
from mpdata.report.findings import ERROR, NOTE, WARNING

# Handles that mpdata cannot open again by itself, so that only lazy cures them.
FOREIGN = {
    ("cv2", "VideoCapture"),
    ("decord", "VideoReader"),
    ("decord", "AudioReader"),
    ("av", "InputContainer"),
    ("torchcodec", "VideoDecoder"),
    ("rasterio", "DatasetReader"),
    ("osgeo", "Dataset"),
    ("netCDF4", "Dataset"),
    ("tables", "File"),
    ("pysam", "AlignmentFile"),
    ("pysam", "FastaFile"),
    ("psycopg", "Connection"),
    ("psycopg2", "connection"),
}
# Read with pread or through a map, so a shared position seldom matters.
POSITIONLESS = ("hdf5", "hdf5 member", "hdf5 attributes")
WRAPPERS = ("buffered", "text", "zip", "tar", "npz")
# What the caller prints to. A dataset may hold one, and it is not a data file.
CALLERS_STREAMS: list[Any] = []


class Handle(NamedTuple):
    path: str
    value: Any
    identity: tuple[str, str]  # its class and its file


def type_name(value: Any) -> str:
    cls = type(value)
    package = str(cls.__module__).partition(".")[0].lstrip("_")
    package = "lmdb" if str(kind_of(value)).startswith("lmdb") else package
    hidden = package in ("builtins", "main__", "mp_main__")
    return cls.__name__ if hidden else f"{package}.{cls.__name__}"


def is_foreign(value: Any) -> bool:
    mro = type(value).__mro__
    return any((str(cls.__module__).partition(".")[0], cls.__name__) in FOREIGN for cls in mro)


def is_handle(value: Any) -> bool:
    return kind_of(value) not in (None, "array") or is_foreign(value)


def handle_fix(value: Any) -> str:
    """The fix where the usual one does not work."""
    if is_foreign(value):
        return f"Open it with mpdata.lazy({type_name(value)}, path), so that each worker has one."
    if _is_writable(value):
        return "Open it read-only, close it first, or use mpdata.lazy(opener, *args)."
    if kind_of(value) == "lmdb part":
        return "Keep mpdata.lazy(lmdb.open, path, readonly=True), and begin() for each item."
    return ""


def open_handles(held: Iterable[tuple[str, Any]]) -> list[Handle]:
    """The outermost open handles: a zip file, and not the file that it reads from."""
    found: list[Handle] = []
    inner: set[int] = set()
    for path, value in held:
        if is_handle(value) and id(value) not in inner:
            parts = [part for _, part in walk(value, seen={id(type(value))})]
            inner.update(map(id, parts))
            with contextlib.suppress(Exception):  # each library has its own error for "closed"
                if (file := _file_of(value, parts)) is not None:
                    found.append(Handle(path, value, (type_name(value), file)))
    return found


def _file_of(value: Any, parts: list[Any]) -> str | None:
    """A name for what the handle reads. None, or an error, if a fork would share nothing."""
    kind = kind_of(value)
    if kind in ("raw", *WRAPPERS):
        raw = next(part for part in parts if kind_of(part) == "raw")
        return str(raw.name) if raw.fileno() > 2 and value not in CALLERS_STREAMS else None
    if kind in ("hdf5", "hdf5 member"):
        return value.file.filename if value.file.driver != "core" else None
    if kind == "sqlite":
        with contextlib.suppress(Exception):  # it may belong to another thread
            return "" if value.execute("PRAGMA database_list").fetchone()[2] else None
        return "" if value.total_changes >= 0 else None
    if kind == "lmdb":
        return value.path()
    if kind == "sound":
        return None if value.closed else str(value.name)
    return "" if getattr(value, "isOpened", lambda: True)() else None


def _is_writable(value: Any) -> bool:
    with contextlib.suppress(Exception):
        mode = (value.file if kind_of(value) == "hdf5 member" else value).mode
        return bool(set(mode) & set("wax+"))
    return False


def shared_by_fork(target: CheckTarget) -> Iterator[tuple[Handle, Fault]]:
    """The handles that a forked worker would inherit and that mpdata does not cure."""
    held = list(target.held())
    seen: set[int] = set()
    roots = [value for _, value in held if registry.is_protected(value)]
    roots = list(target.parts().values()) if target.is_cured else roots
    cured = {id(value) for root in roots for _, value in contents(root, "", seen)}
    by_offset = {"pread", "preadv", "mmap"} & target.names_used()
    for handle in open_handles(held):
        path, value, (name, _) = handle
        kind, is_writable = kind_of(value), _is_writable(value)
        if id(value) in cured and not (is_foreign(value) or is_writable):
            continue
        is_mild = kind in POSITIONLESS or (by_offset and kind in ("raw", "buffered"))
        is_log = is_writable and kind in ("raw", "buffered", "text") and not value.readable()
        message = f"{path} is an open {name} that all workers share"
        if not (is_mild or is_log):
            message += ", so their reads can return wrong data with no error"
        severity = WARNING if is_mild or is_log else ERROR
        yield handle, Fault("MP201", path, message, severity, ("fork",), fix=handle_fix(value))


def accelerator_tensors(target: CheckTarget) -> Iterator[Fault]:
    for path, value in target.held():
        if issubclass(type(value), torch.Tensor) and value.device.type not in ("cpu", "meta"):
            yield Fault("MP210", path, f"{path} is a tensor on {value.device}")
            return


def stale_epochs(target: CheckTarget) -> Iterator[Fault]:
    """A ``set_epoch`` that only assigns an attribute changes the parent's copy alone."""
    if target.has_loader and not target.is_persistent:
        return
    for path, value in contents(target.dataset, "dataset", set()):
        method = getattr(type(value), "set_epoch", None)
        if type(method) is not types.FunctionType or method.__module__.startswith("mpdata."):
            continue
        state = attributes(value)
        if "super" in method.__code__.co_names or any(map(_is_shared, state.values())):
            continue
        steps = dis.get_instructions(method)
        for name in (step.argval for step in steps if step.opname == "STORE_ATTR"):
            if issubclass(type(state.get(name, getattr(type(value), name, None))), ATOMS):
                message = (
                    f"{path}.set_epoch assigns {path}.{name} in the parent only, so persistent "
                    "workers stay in their first epoch"
                )
                severity = ERROR if target.is_persistent else NOTE
                place = method.__code__.co_filename, method.__code__.co_firstlineno
                yield Fault("MP208", f"{path}.set_epoch", message, severity, place=place)
                return


def _is_shared(value: Any) -> bool:
    if issubclass(type(value), torch.Tensor):
        return value.numel() == 1 and value.is_shared()
    return str(type(value).__module__).startswith("multiprocessing.")
