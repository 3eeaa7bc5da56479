"""Which slots the parent, or a child forked from it, can still see.

Python drops a KeyboardInterrupt that is raised in a finalizer or a fork hook. So a batch has no
finalizer, the hooks only count forks, in C, and ``Leases.sweep`` later finds out what has ended.
"""

import functools
import itertools
import mmap
import os
import select
import weakref
from collections.abc import Callable

import numpy as np

from mpdata.process.locks import process_lock

_forks_begun: list[None] = []
_forks_done: list[None] = []
_callbacks: list[weakref.ref] = []  # Dropping a weak reference cancels its callback.
_by_process: dict[int, "Leases"] = {}


class Lease:
    """One slot, and the array that owns the parent's view of it."""

    def __init__(
        self, channel: int, batch: int, region: mmap.mmap, place: tuple[int, ...], array: np.ndarray
    ) -> None:
        self.channel, self.batch = channel, batch
        self.region_start, _, self.start, self.size = place
        self.region, self.array = weakref.ref(region), weakref.ref(array)
        self.children: set[int] = set()  # pipes that close when a child that can see it ends

    def when_dropped(self, function: Callable[..., object], *args: object) -> None:
        """Call a C function as soon as the array goes, unless a forked child may have seen it."""
        if (array := self.array()) is not None and not self.children:
            call = functools.partial(next, itertools.starmap(function, [args]))
            _callbacks.append(weakref.ref(array, call))
            if _forks_begun:
                _callbacks.clear()


class Leases:
    """The leases of one process. Hold ``lock`` to use them."""

    def __init__(self) -> None:
        self.lock = process_lock("leases")
        self.is_in_use = False
        self.held: set[Lease] = set()
        self._pipe: tuple[int, int] | None = None  # the next child inherits its write end
        self._children: set[int] = set()  # the read ends of earlier pipes

    def can_lend(self) -> bool:
        """Get ready to notice a child that inherits a lease. That needs two descriptors."""
        if self._pipe is None and hasattr(os, "fork"):
            try:
                self._pipe = os.pipe()
            except OSError:
                return False
        return True

    def sweep(self) -> list[Lease]:
        """Remove and return the leases that nothing can see any more."""
        # These come first, so that a fork that has not been counted below cannot have seen them.
        dropped = [lease for lease in self.held if lease.array() is None]
        forks = len(_forks_done)
        if len(_forks_begun) > forks or (forks and not self._note_children(forks)):
            return []
        if self._children:
            self._forget_ended_children()
        ended = [lease for lease in dropped if not lease.children]
        self.held.difference_update(ended)
        return ended

    def rest(self) -> None:
        """Close the pipe if no lease needs it."""
        if self._pipe and not self.held:
            _callbacks.clear()
            pipe, self._pipe = self._pipe, None
            for end in pipe:
                os.close(end)

    def _note_children(self, forks: int) -> bool:
        if self._pipe:
            read_end, write_end = self._pipe
            for lease in self.held:
                lease.children.add(read_end)
            self._children.add(read_end)
            try:
                self._pipe = os.pipe()
            except OSError:
                return False
            os.close(write_end)
        del _forks_begun[:forks], _forks_done[:forks]
        return True

    def _forget_ended_children(self) -> None:
        poll = select.poll()
        for read_end in self._children:
            poll.register(read_end, select.POLLIN)
        for read_end, _ in poll.poll(0):
            for lease in self.held:
                lease.children.discard(read_end)
            self._children.remove(read_end)
            os.close(read_end)


def of_this_process() -> Leases:
    if not _by_process and hasattr(os, "register_at_fork"):
        begin, finish = (functools.partial(f.append, None) for f in (_forks_begun, _forks_done))
        os.register_at_fork(before=begin, after_in_parent=finish, after_in_child=_forks_done.clear)
        os.register_at_fork(before=_callbacks.clear, after_in_child=_forks_begun.clear)
        os.register_at_fork(after_in_child=_callbacks.clear)
    return _by_process.get(os.getpid()) or _by_process.setdefault(os.getpid(), Leases())
