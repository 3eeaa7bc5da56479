"""Repair what no descriptor shows: locks, threads and LMDB's reader table."""

import contextlib
import ctypes
import io
import sqlite3
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn
from zipfile import ZipFile

from mpdata.errors import TransferError
from mpdata.process import kinds, private
from mpdata.process.fork.rebind import rebind
from mpdata.process.kinds import kind_of, lmdb

PATIENCE = 5.0

Found = list[tuple[str, Any]]  # Attribute paths, and the objects there.

_replaced: list[object] = []  # Letting go of a stuck handle would hang.


class Stuck(NamedTuple):
    """A handle that this process cannot use, and what to tell the user."""

    handle: object
    message: str
    methods: Sequence[str] = ()  # If any are given, the rest of the handle works.


class Refusal:
    """Stands in for a dataset or handle. An error in a fork hook is only printed, so this waits."""

    def __init__(self, stuck: Stuck) -> None:
        self._stuck = stuck

    def _fail(self, *args: object) -> NoReturn:
        raise TransferError(self._stuck.message)

    __getitem__ = __iter__ = _fail

    def __getattr__(self, name: str) -> Any:
        handle, _, methods = self._stuck
        return getattr(handle, name) if methods and name not in methods else self._fail()


def refuse(stuck: list[Stuck], found: Found) -> None:
    """Make each handle raise its message when it is used."""
    _replaced.extend(stuck)
    rebind([(one.handle, Refusal(one)) for one in stuck], [value for _, value in found])


def without_threads(found: Found) -> list[Stuck]:
    """The handles that would wait for threads of their own."""
    problem = (
        "decodes with threads that a fork does not copy, so a read would hang. Keep "
        "mpdata.lazy(opener, path) in place of opener(path), so that each worker opens its own."
    )
    return [
        Stuck(value, f"{path} {problem}", methods)
        for path, value in found
        if (methods := kinds.threaded_methods(value))
    ]


def let_threads_leave_sqlite() -> None:
    """In the parent, sleep without releasing the GIL, so that other threads end up waiting for it.

    Nothing can replace SQLite's locks in the child. Restore the switch interval after the fork.
    """
    interval = sys.getswitchinterval()
    sys.setswitchinterval(0.1)
    time.sleep(interval)  # A thread that waits already does so on the old interval.
    ctypes.PyDLL(None).usleep(5000)


def renew_locks(found: Found, cached: list[object]) -> list[Stuck]:
    """Replace the locks that another thread may have held. Returns the handles that stay locked."""
    private.renew_locks(value for _, value in found if issubclass(type(value), ZipFile))
    # A file goes before the decompressor that reads it.
    readers = [pair for pair in reversed(found) if issubclass(type(pair[1]), io.BufferedReader)]
    stuck = [_locked(path, reader) for path, reader in readers if not _reader_works(reader)]
    databases = [pair for pair in found if issubclass(type(pair[1]), sqlite3.Connection)]
    # SQLite also has locks for each file and for the process, which a cached connection may hold.
    kept = [("SQLite", h) for h in cached if issubclass(type(h), sqlite3.Connection)]
    if (databases or kept) and not _finishes(lambda: _use_sqlite(databases + kept)):
        stuck += [_locked(path, database) for path, database in databases or kept]
    return stuck


def _use_sqlite(databases: Found) -> None:
    with contextlib.closing(sqlite3.connect("")) as connection:
        connection.execute("CREATE TABLE t (x)")
        for _, database in databases:
            # This takes the database's lock and then fails. A query could wait for that lock while
            # it holds the GIL, which would stop the whole process.
            with contextlib.suppress(sqlite3.Error):
                database.backup(connection, name="no such schema")


def _reader_works(reader: io.BufferedReader) -> bool:
    with contextlib.suppress(AttributeError, OSError, ValueError):  # It is closed, or a pipe.
        if type(reader.raw) is io.FileIO:
            reader.raw.seek(max(0, reader.tell()))
            io.BufferedReader.__init__(reader, reader.raw)  # This makes a new lock.
        elif reader.raw.seekable():  # A decompressor has locks of its own.
            return _finishes(reader.peek)
    return True


def misses_environments(found: Found, open_paths: list[str]) -> bool:
    """Whether more LMDB lock files are open than the environments that were found account for."""
    locking = {id(value) for _, value in found if _flags(value).get("lock")}
    return len(locking) < len({p for p in open_paths if p.endswith(("/lock.mdb", "-lock"))})


def reopen_environments(found: Found, cached: Found, has_threads: bool) -> list[Stuck]:
    """Close read-only LMDB environments, and give datasets new ones in place of theirs.

    An inherited environment with locks loses one of its 126 reader slots at each read, and LMDB
    opens no other for that path while it lives.
    """
    if any(isinstance(kind_of(value), lmdb.Transaction) for _, value in found):
        return []  # Closing its environment would end it.
    stuck, pairs = [], []
    held = {id(value) for _, value in found}
    for path, value in {id(value): (path, value) for path, value in (*cached, *found)}.values():
        flags, is_held = _flags(value), id(value) in held
        # One without locks can be shared, and the handle cache finds it again if it is bare.
        is_shared = is_held or (has_threads and path == "a cached handle")
        if flags.get("readonly") and (flags["lock"] or not is_shared):
            recipe = kinds.recipe(value) if is_held else None
            if not _finishes(value.close):
                stuck.append(_locked(path, value))
            elif recipe is not None:
                pairs.append((value, recipe[0](*recipe[1])))
    rebind(pairs, [value for _, value in found])
    return stuck


def _flags(value: object) -> dict[str, bool]:
    return lmdb.flags_of(value) if isinstance(kind_of(value), lmdb.Environment) else {}


def _locked(path: str, handle: object) -> Stuck:
    return Stuck(
        handle,
        f"Another thread was reading {path} when this process was forked, and left it locked. "
        "Pause that thread, or pass multiprocessing_context='forkserver'.",
    )


def _finishes(step: Callable[[], object]) -> bool:
    """Whether a call returns or raises in time, instead of waiting for a lock for ever."""
    done = threading.Event()

    def run() -> None:
        try:
            step()
        except Exception as error:
            # A new thread may get the id of the thread that held the lock, and then gets this.
            if "reentrant call" in str(error):
                return
        done.set()

    threading.Thread(target=run, daemon=True).start()
    return done.wait(PATIENCE)
