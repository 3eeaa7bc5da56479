"""Give a forked child its own position in every file that a dataset holds open.

A fork pickles nothing: parent and child share each descriptor, and with it one file position.
The child opens each read-only file again onto the same descriptor number. No Python object
changes, so this also reaches handles inside tuples, closures and wrappers.
"""

import contextlib
import os
import stat
import sys
import threading
from collections.abc import Callable, Iterable
from typing import Any

from mpdata.errors import TransferError
from mpdata.process import descriptors, handles
from mpdata.process.epoch import Epoch
from mpdata.process.kinds import kind_of
from mpdata.process.walk import walk

_local = threading.local()


class Plan:
    """What the child must do. The parent makes it, since it may move on in a file right after."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        self.positions: dict[int, tuple[int, str]] = {}  # descriptor: position, attribute path
        self.failure: str | None = None
        self.keep = handles.cached()
        self.close: list[Any] = []
        self._swept: set[str] = set()
        try:
            self._prepare()
        except Exception as error:
            self.failure = f"Cannot prepare the dataset for a forked worker: {error!r}"

    def _prepare(self) -> None:
        seen: set[int] = set()
        held = [found for dataset in self.datasets for found in self._visit(dataset, seen)]
        cached = [found for handle in self.keep for found in self._visit(handle, seen)]
        # LMDB refuses to open while the inherited environment lives. But one that a dataset holds
        # itself has to stay, and can: it is a map, with no position to share.
        if not any(kind_of(value) == "lmdb part" for value in held):
            self.close = [v for v in cached if kind_of(v) == "lmdb" and _reads_only(v)]
        closable = {id(handle) for handle in handles.idle() if _reads_only(handle)}
        self.keep = [handle for handle in self.keep if id(handle) not in closable]

    def _visit(self, root: Any, seen: set[int]) -> Iterable[Any]:
        name = getattr(type(root), "_mpdata_name", "dataset")
        for path, value in walk(root, name, seen, skip_data=True):
            kind = kind_of(value)
            if type(value) is Epoch:
                value.share()
            elif kind == "raw" and not value.closed:
                self._add(value.fileno(), path)
            elif kind in ("hdf5", "hdf5 member") and value:
                if value.file.driver == "sec2":
                    self._add(value.file.id.get_vfd_handle(), path)
                elif value.file.driver != "core":
                    self._sweep("files", path)
            elif kind in ("sound", "sqlite"):
                self._sweep("databases" if kind == "sqlite" else "files", path)
            elif kind in ("lmdb", "lmdb part"):
                yield value

    def _sweep(self, what: str, path: str) -> None:
        """Add every candidate, for a library that does not tell its descriptor."""
        if what in self._swept:
            return
        self._swept.add(what)
        for fd, status in descriptors.open_files().items():
            with contextlib.suppress(OSError):  # write-only, or closed by another thread
                if what == "files" and fd > 2 and status.st_nlink + (sys.platform == "linux"):
                    self._add(fd, path)
                elif what == "databases" and os.pread(fd, 16, 0) == b"SQLite format 3\0":
                    # Even a writable one: SQLite seeks before every read and write.
                    self.positions[fd] = (0, path)

    def _add(self, fd: int, path: str) -> None:
        if _access(fd) == os.O_RDONLY and stat.S_ISREG(os.fstat(fd).st_mode):
            self.positions[fd] = (os.lseek(fd, 0, os.SEEK_CUR), path)

    def carry_out(self) -> None:
        for fd, (position, path) in self.positions.items():
            try:
                _make_private(fd, position)
            except OSError as error:
                self.failure = (
                    f"Cannot open {path} ({descriptors.path_of(fd)}) again in a forked worker: "
                    f"{error.strerror}. Keep the file in place and readable while workers start."
                )
        for environment in self.close:
            environment.close()
        handles.forget_inherited(self.keep)
        if self.failure is not None:
            for dataset in self.datasets:
                _fail_on_read(dataset, self.failure)


def watch(datasets: Callable[[], Iterable[Any]]) -> None:
    """Cure these datasets, and the handle cache, at every later fork."""

    def before() -> None:
        _local.plan = Plan(datasets())

    def in_parent() -> None:
        del _local.plan

    def in_child() -> None:
        vars(_local).pop("plan").carry_out()

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=before, after_in_parent=in_parent, after_in_child=in_child)


def _access(fd: int) -> int:
    import fcntl

    return fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE


def _reads_only(handle: Any) -> bool:
    kind = kind_of(handle)
    try:
        if kind == "lmdb":
            return handle.flags()["readonly"]
        return kind == "npz" or (kind is not None and handle.mode in ("r", "rb"))
    except Exception:  # closed, or of a kind that has no mode
        return False


def _make_private(fd: int, position: int) -> None:
    # On Linux this link reaches the file even after it was renamed or deleted.
    path = f"/proc/self/fd/{fd}" if sys.platform == "linux" else descriptors.path_of(fd)
    private = os.open(path, _access(fd))
    try:
        if not os.path.sameopenfile(fd, private):
            raise OSError(0, "it was replaced")
        os.lseek(private, position, os.SEEK_SET)
        os.dup2(private, fd, inheritable=os.get_inheritable(fd))
    finally:
        os.close(private)


def _fail_on_read(dataset: Any, message: str) -> None:
    """Python only prints an error from a fork hook, so the child's copy raises it when read."""

    def fail(*args: Any) -> None:
        raise TransferError(message)

    cls: Any = type(dataset)
    readers = [
        name for name in ("__getitem__", "__getitems__", "__iter__", "__call__") if name in dir(cls)
    ]
    body: dict[str, Any] = {"__slots__": (), **dict.fromkeys(readers, fail)}
    object.__setattr__(dataset, "__class__", type(cls)(cls.__name__, (cls,), body))
