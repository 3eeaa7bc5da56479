"""Locks that a forked child does not inherit."""

import os
import threading

_locks: dict[tuple[str, int], threading.RLock] = {}


def process_lock(name: str) -> threading.RLock:
    """This process's lock of a name. The parent's may be held by a thread that the child lacks."""
    key = (name, os.getpid())
    return _locks.get(key) or _locks.setdefault(key, threading.RLock())
