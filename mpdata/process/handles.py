"""The one bounded cache of open handles in each process.

Each thread gets its own handle, because a seek and a read from two threads would interleave.
Eviction only lets go of a handle: one that a caller still holds stays open until they let go too.
"""

import atexit
import contextlib
import functools
import itertools
import os
import re
import sys
import threading
import time
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from mpdata.process.kinds import kind_of, lmdb
from mpdata.process.locks import process_lock

# A thread may seek through one call and read through the next, so it always keeps its last few.
KEPT_PER_THREAD = 4

Slot = tuple[int, Hashable, int]  # owner, key, thread

# Each operation on these is atomic, so a read needs no lock.
_cache: OrderedDict[Slot, object] = OrderedDict()
_evicted: "weakref.WeakValueDictionary[Slot, object]" = weakref.WeakValueDictionary()
_inherited: list[object] = []
_owners = itertools.count()
_pid = os.getpid()


class Handles:
    """The handles of one owner. A pickle or a copy of it is empty."""

    def __init__(self) -> None:
        self._owner = next(_owners)
        self._used = False

    def get(self, key: Hashable, opener: Callable[..., object], *args: object) -> Any:
        """This process's and thread's handle for the key, from ``opener(*args)`` if it is new."""
        if _pid != os.getpid():
            forget_inherited()
        slot = (self._owner, key, threading.get_ident())
        try:
            _cache.move_to_end(slot)
            return _cache[slot]
        except KeyError:
            pass
        self._used = True
        _empty_at_exit(_pid)
        handle = _evicted.pop(slot, None)
        # Two threads must not race to open an LMDB environment, which may be open only once.
        with process_lock("lmdb") if "lmdb" in sys.modules else contextlib.nullcontext():
            _cache[slot] = handle = _open(slot, opener, args) if handle is None else handle
        _trim()
        return handle

    def close(self) -> None:
        """Close this owner's handles in this process."""
        for handle in self.release():
            if kind := kind_of(handle):
                kind.close(handle)
            elif hasattr(type(handle), "close"):
                handle.close()

    def release(self, this_thread: bool = False) -> list[Any]:
        """Take this owner's handles out of the cache."""
        if _pid != os.getpid():
            forget_inherited()
        # Another thread may change a weak dict while it is iterated, so copy the dict inside it.
        found = [
            store.pop(slot, None)
            for store in (_cache, _evicted)
            for slot in list(getattr(store, "data", store))
            if slot[0] == self._owner and (not this_thread or slot[2] == threading.get_ident())
        ]
        return [handle for handle in found if handle is not None]

    def __del__(self, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if self._used and not is_exiting():
            self.release()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Handles, ()


@functools.cache
def _empty_at_exit(pid: int) -> None:
    """Python need not free a module's values, and HDF5 can crash on files that outlive Python."""
    atexit.register(lambda: _cache.clear() if os.getpid() == pid else None)


def capacity() -> int:
    """How many handles stay open: well under the descriptor limit, since one may need three."""
    if sys.platform == "win32":
        return 256
    import resource

    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return 256 if limit == resource.RLIM_INFINITY else min(256, limit // 8)


def cached() -> list[object]:
    """The handles that a fork would now hand to its child."""
    held = [handle for ref in _evicted.valuerefs() if (handle := ref()) is not None]
    return [*_cache.copy().values(), *held]


def forget_inherited(keep: list[object] | None = None) -> None:
    """Empty the cache in a forked child, but never let go of ``keep`` (by default, anything).

    Closing a writable handle would damage the parent's file, and closing one that another thread
    was reading would hang.
    """
    global _pid
    _pid = os.getpid()
    _inherited.extend(cached() if keep is None else keep)
    _evicted.clear()
    _cache.clear()


def disposable() -> set[int]:
    """The ids of the cached handles that a forked child may let go of.

    They only read, and belong to this thread, so no other can be in the middle of reading one.
    """
    own = (handle for slot, handle in _cache.copy().items() if slot[2] == threading.get_ident())
    return {id(handle) for handle in own if _only_reads(handle)}


def _only_reads(handle: object) -> bool:
    kind = kind_of(handle)
    try:
        return kind is not None and kind.reopens and kind.mode(handle) in ("r", "rb")
    except Exception:  # It is closed, or of a kind that has no mode.
        return False


def _open(slot: Slot, opener: Callable[..., Any], args: Sequence[object], tries: int = 20) -> Any:
    try:
        handle = opener(*args)
    except Exception as error:
        refusal = re.search("The environment .(.+). is already open in this process", str(error))
        if refusal is None or not tries:
            raise
        # LMDB opens once per process, and threads can share it: use what another has opened.
        same_key = [other for key, other in _cache.copy().items() if key[:2] == slot[:2]]
        handle = same_key[0] if same_key else lmdb.already_open(refusal[1])
        if handle is None:
            time.sleep(0.01)  # Another thread may be in the middle of closing it.
            return _open(slot, opener, args, tries - 1)
    if isinstance(kind_of(handle), lmdb.Environment):
        lmdb.remember(handle, handle.path())
    return handle


def _trim() -> None:
    """Evict the oldest handles beyond the capacity, apart from the last few of each thread."""
    excess = len(_cache) - capacity()
    if excess <= 0:
        return
    with contextlib.suppress(RuntimeError):  # Another thread has changed the cache.
        oldest = list(itertools.islice(_cache, KEPT_PER_THREAD + 1))
        if excess == 1 and len(oldest) > KEPT_PER_THREAD and len({s[2] for s in oldest}) == 1:
            return _evict(oldest[0])  # The usual case needs no list of all slots.
    slots = list(_cache)
    alive = {thread.ident for thread in threading.enumerate()} | {threading.get_ident()}
    for position, slot in enumerate(slots):
        newer = (
            other for other in itertools.islice(slots, position + 1, None) if other[2] == slot[2]
        )
        if slot[2] in alive and not any(itertools.islice(newer, KEPT_PER_THREAD - 1, None)):
            continue
        _evict(slot)
        excess -= 1
        if excess == 0:
            return


def _evict(slot: Slot) -> None:
    with contextlib.suppress(KeyError, TypeError):  # It is gone, or allows no weak references.
        _evicted[slot] = _cache.pop(slot)
