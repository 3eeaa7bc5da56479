"""A fork copies every lock, but only one thread. Undo or detect what the others left behind."""

import contextlib
import io
import sqlite3
import sys
import threading
import time
from collections.abc import Callable
from zipfile import ZipFile

from mpdata.process import private

PATIENCE = 5.0
PAUSE = 0.005


def finishes(step: Callable[[], object]) -> bool:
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


def let_calls_end() -> Callable[[], None]:
    """Keep the GIL for a moment, so that other threads come out of SQLite and wait for it.

    SQLite has locks for the whole process, which nothing can replace in the child. Returns what
    to call after the fork.
    """
    interval = sys.getswitchinterval()
    sys.setswitchinterval(20 * PAUSE)
    time.sleep(interval)  # a thread that waits already does so on the old interval
    end = time.perf_counter() + PAUSE
    while time.perf_counter() < end:
        pass
    return lambda: sys.setswitchinterval(interval)


def recover(handles: list[tuple[str, object]]) -> str | None:
    """In the child, give these handles new locks. Returns the path of one that stays locked."""
    private.renew_locks(handle for _, handle in handles if isinstance(handle, ZipFile))
    for path, handle in handles:
        if isinstance(handle, sqlite3.Connection) and not _sqlite_works(handle):
            return path
        with contextlib.suppress(AttributeError, OSError, ValueError):  # no open reader
            if not isinstance(handle, io.BufferedReader):
                continue
            if type(handle.raw) is io.FileIO:
                handle.raw.seek(max(0, handle.tell()))
                io.BufferedReader.__init__(handle, handle.raw)  # which makes a new lock
            elif handle.raw.seekable() and not finishes(handle.peek):  # A decompressor has locks.
                return path
    return None


def _sqlite_works(inherited: sqlite3.Connection) -> bool:
    def use() -> None:
        with contextlib.closing(sqlite3.connect("")) as connection:
            connection.execute("CREATE TABLE t (x)")
        inherited.execute("SELECT 1")

    return finishes(use)
