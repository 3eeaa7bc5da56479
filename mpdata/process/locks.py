"""Locks that a forked child does not inherit."""

import os
import threading

_locks: dict[tuple[str, int], threading.RLock] = {}


def process_lock(name: str) -> threading.RLock:
    """The named lock of this process. A child gets a new one, since the parent's may be held."""
    key = (name, os.getpid())
    return _locks.get(key) or _locks.setdefault(key, threading.RLock())
