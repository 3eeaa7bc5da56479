"""Give a forked child its own position in every file that a dataset holds open.

A fork pickles nothing: parent and child share each descriptor, and with it one file position.
The child opens each read-only file again onto the same descriptor number. No Python object
changes, so this also reaches handles inside tuples, closures and wrappers.
"""

import contextlib
import io
import os
import stat
import sys
import threading
from collections.abc import Callable, Iterable
from typing import Any
from zipfile import ZipFile

from mpdata.errors import TransferError
from mpdata.process import descriptors, handles, kinds
from mpdata.process.epoch import Epoch, share_all
from mpdata.process.fork import threads as fork_threads
from mpdata.process.fork.rebind import rebind
from mpdata.process.kinds import kind_of, lmdb, sqlite
from mpdata.process.walk import walk

_local = threading.local()


class ForkRepairs:
    """What the child must do. The parent records it, since its positions move after the fork."""

    def __init__(self, datasets: Iterable[object]) -> None:
        self.datasets = list(datasets)
        self.keep = handles.cached()
        self.has_threads = threading.active_count() > 1
        self.positions: dict[int, tuple[int, str]] = {}  # descriptor: position, attribute path
        self.environments: list[tuple[str, Any, kinds.Recipe | None]] = []
        self.locked: list[tuple[str, object]] = []  # handles whose lock another thread may hold
        self.failure: str | None = None
        self.undo: Callable[[], None] = lambda: None
        self._swept: set[str] = set()
        try:
            self._prepare()
        except Exception as error:
            self.failure = f"Cannot prepare the dataset for a forked worker: {error!r}"

    def _prepare(self) -> None:
        seen: set[int] = set()
        held = [found for dataset in self.datasets for found in self._visit(dataset, seen)]
        cached = [found for handle in self.keep for found in self._visit(handle, seen, True)]
        # An LMDB environment has no position, but an inherited one with locks loses one of its
        # 126 reader slots at each read, and none can be opened anew while it lives. Closing it
        # would end a transaction that the dataset holds.
        if all(_is_environment(value) for _, value in held):
            for path, value in (*held, *cached):
                if _is_environment(value) and _reads_only(value):
                    is_held = any(value is other for _, other in held)
                    is_shareable = is_held or (self.has_threads and id(value) in map(id, self.keep))
                    if value.flags()["lock"] or not is_shareable:
                        self.environments.append(
                            (path, value, kinds.recipe(value) if is_held else None)
                        )
        idle = {id(handle) for handle in handles.idle() if not _is_environment(handle)}
        self.keep = [h for h in self.keep if not (id(h) in idle and _reads_only(h))]
        if self.has_threads and "databases" in self._swept:
            self.undo = fork_threads.let_calls_end()

    def _visit(self, root: Any, seen: set[int], cached: bool = False) -> Iterable[tuple[str, Any]]:
        """Note the descriptors and locks under ``root``, and yield its LMDB handles."""
        name = "a cached handle" if cached else getattr(type(root), "_mpdata_name", "dataset")
        for path, value in walk(root, name, seen, budget=20_000):
            kind = kind_of(value)
            if type(value) is Epoch:
                share_all()
            elif isinstance(kind, sqlite.Sqlite):
                self._sweep("databases", path)
            elif isinstance(kind, lmdb.Environment | lmdb.Transaction):
                yield path, value
            elif kind and (fd := kind.descriptor(value)) is not None:
                if fd == kinds.UNKNOWN_DESCRIPTOR:
                    self._sweep("files", path)
                else:
                    self._add(fd, path)
            has_lock = issubclass(type(value), io.BufferedReader | ZipFile) and not cached
            if self.has_threads and (has_lock or isinstance(kind, sqlite.Sqlite)):
                self.locked.append((path, value))

    def _sweep(self, what: str, path: str) -> None:
        """Note all open "files" or "databases", for a library that hides its descriptor."""
        if what in self._swept:
            return
        self._swept.add(what)
        for fd, status in descriptors.open_files().items():
            with contextlib.suppress(OSError):  # It is write-only, or another thread closed it.
                if what == "files" and fd > 2 and status.st_nlink + (sys.platform == "linux"):
                    self._add(fd, path)
                elif what == "databases" and os.pread(fd, 16, 0) == b"SQLite format 3\0":
                    # A writable one is safe too: SQLite seeks before every read and write.
                    self.positions[fd] = (0, path)

    def _add(self, fd: int, path: str) -> None:
        if _access(fd) == os.O_RDONLY and stat.S_ISREG(os.fstat(fd).st_mode):
            self.positions[fd] = (os.lseek(fd, 0, os.SEEK_CUR), path)

    def carry_out(self) -> None:
        self.undo()
        for fd, (position, path) in self.positions.items():
            try:
                make_private(fd, position)
            except OSError as error:
                self.failure = (
                    f"Cannot open {path} ({descriptors.path_of(fd)}) again in a forked worker: "
                    f"{error.strerror}. Keep the file in place and readable while workers start."
                )
        try:
            stuck = fork_threads.recover(self.locked) or self._reopen_environments()
        except Exception as error:
            self.failure = f"Cannot open an LMDB environment again in a forked worker: {error}"
        else:
            if stuck:
                self.failure = (
                    f"Another thread was reading {stuck} when this worker was forked, and left it "
                    "locked. Pause that thread, or pass multiprocessing_context='forkserver'."
                )
        handles.forget_inherited(self.keep)
        if self.failure is not None:
            for dataset in self.datasets:
                _fail_on_read(dataset, self.failure)

    def _reopen_environments(self) -> str | None:
        """Reopen those that datasets hold. Returns the path of one that cannot be closed."""
        for path, environment, recipe in self.environments:
            if not fork_threads.finishes(environment.close):
                return path
            if recipe is not None:
                known = [v for dataset in self.datasets for _, v in walk(dataset, budget=20_000)]
                rebind(environment, recipe[0](*recipe[1]), known)
        return None


def watch(datasets: Callable[[], Iterable[object]]) -> None:
    """Repair these datasets, and the handle cache, at every later fork."""
    iter(kinds.KINDS)  # This imports the kinds now, because an import in a fork hook can deadlock.

    def before() -> None:
        _local.repairs = ForkRepairs(datasets())

    def in_parent() -> None:
        vars(_local).pop("repairs").undo()

    def in_child() -> None:
        vars(_local).pop("repairs").carry_out()

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=before, after_in_parent=in_parent, after_in_child=in_child)


def _access(fd: int) -> int:
    import fcntl

    return fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE


def _is_environment(value: object) -> bool:
    return isinstance(kind_of(value), lmdb.Environment)


def _reads_only(handle: Any) -> bool:
    kind = kind_of(handle)
    try:
        if _is_environment(handle):
            return handle.flags()["readonly"]
        return kind is not None and kind.reopens and kind.mode(handle) in ("r", "rb")
    except Exception:  # It is closed, or of a kind that has no mode.
        return False


def make_private(fd: int, position: int) -> None:
    # On Linux this link reaches the file even after it was renamed or deleted.
    path = f"/proc/self/fd/{fd}" if sys.platform == "linux" else descriptors.path_of(fd)
    own = os.open(path, _access(fd))
    try:
        if not os.path.sameopenfile(fd, own):
            raise OSError(0, "it was replaced")
        os.lseek(own, position, os.SEEK_SET)
        os.dup2(own, fd, inheritable=os.get_inheritable(fd))
    finally:
        os.close(own)


def _fail_on_read(dataset: object, message: str) -> None:
    """Python only prints an error from a fork hook, so the child's copy raises it when read."""

    def fail(*args: object) -> None:
        raise TransferError(message)

    cls: Any = type(dataset)
    readers = [
        name for name in ("__getitem__", "__getitems__", "__iter__", "__call__") if name in dir(cls)
    ]
    body: dict[str, Any] = {"__slots__": (), **dict.fromkeys(readers, fail)}
    object.__setattr__(dataset, "__class__", type(cls)(cls.__name__, (cls,), body))
