"""The parent's side of the transport: keep a worker's slot busy while its batch is in use."""

import contextlib
import functools
import itertools
import mmap
import os
import sys
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, UntypedStorage

from mpdata.loader.leases import Lease, Leases, of_this_process
from mpdata.process.pickler import Unpickler
from mpdata.process.shared import SharedFile

HEADER = 64
# Beyond these, a batch is copied out, so that a loop that keeps batches uses ordinary memory.
BATCHES_HELD_PER_WORKER = 3
MAPS_HELD_AFTER_THEIR_PASS = 16

# The bytes themselves, or (start of the region, its length, start of the slot, size).
Place = bytes | tuple[int, int, int, int]

_channels: "weakref.WeakValueDictionary[int, Channel]" = weakref.WeakValueDictionary()
_numbers = itertools.count()


class Channel:
    """The shared file through which one worker sends its batches."""

    def __init__(self, in_flight: int) -> None:
        self.file = SharedFile.create(0, prefer_memory=True)
        self.number = next(_numbers)
        self.limit = in_flight + BATCHES_HELD_PER_WORKER
        self.regions: dict[int, mmap.mmap] = {}
        _channels[self.number] = self
        with _swept():  # The workers that are about to be forked must not inherit stale leases.
            weakref.finalize(self, _shrink, self.file, self.number, os.getpid()).atexit = False

    def region(self, start: int, length: int) -> mmap.mmap:
        if start not in self.regions:
            self.regions[start] = self.file.map_part(start, length)
        return self.regions[start]

    def may_lend(self, held: set[Lease]) -> bool:
        batches = {lease.batch for lease in held if lease.channel == self.number}
        old = {(lease.channel, lease.region_start) for lease in held if lease.array() is not None}
        old_maps = sum(channel not in _channels for channel, _ in old)
        return len(batches) < self.limit and old_maps < MAPS_HELD_AFTER_THEIR_PASS


def receive(number: int, places: list[Place], pickled: bytes) -> Any:
    """Rebuild a batch as torch's queue unpickles a worker's message, before any pinning."""
    channel, batch = _channels[number], next(_numbers)
    slots = {n: place for n, place in enumerate(places) if not isinstance(place, bytes)}
    arrays = [
        np.frombuffer(place, np.uint8)
        if isinstance(place, bytes)
        else np.frombuffer(channel.region(*place[:2]), np.uint8, place[3], place[2] + HEADER)
        for place in places
    ]
    with _swept() as leases:
        lent = slots if slots and channel.may_lend(leases.held) and leases.can_lend() else {}
        for n, place in lent.items():
            # The storage keeps the array alive, whereas a tensor can die before its views do.
            leases.held.add(Lease(number, batch, channel.region(*place[:2]), place, arrays[n]))
    storages = [_storage(array) if n in lent else _copy(array) for n, array in enumerate(arrays)]
    for place in () if lent else slots.values():
        channel.region(*place[:2])[place[2]] = 0
    return Unpickler(functools.partial(_tensor, storages)).unpack(pickled)


def give_back(region: mmap.mmap, start: int, end: int) -> bool:
    """Free the whole pages in a part of a map, for every process, if the system can do that."""
    if advice := _removal(start, end):
        with contextlib.suppress(OSError):
            region.madvise(*advice)
            return True
    return False


def _removal(start: int, end: int) -> tuple[int, int, int] | None:
    start, end = start + -start % mmap.PAGESIZE, end - end % mmap.PAGESIZE
    if sys.platform == "linux" and start < end:
        return mmap.MADV_REMOVE, start, end - start
    return None


@contextlib.contextmanager
def _swept() -> Iterator[Leases]:
    """The leases, locked, after the slots that nothing can see have gone back to their workers."""
    leases = of_this_process()
    with leases.lock:
        if leases.is_in_use:  # The garbage collector has interrupted this very thread.
            yield leases
            return
        try:
            leases.is_in_use = True
            for lease in leases.sweep():
                if (region := lease.region()) is not None:
                    if lease.channel not in _channels:
                        give_back(region, lease.start, lease.start + HEADER + lease.size)
                    region[lease.start] = 0
            yield leases
            leases.rest()
        finally:
            leases.is_in_use = False


def _shrink(file: SharedFile, channel: int, owner: int) -> None:
    """A tensor that outlives its worker keeps the whole file open, so free all the rest of it."""
    if os.getpid() != owner:
        return
    with _swept() as leases:
        kept = [lease for lease in leases.held if lease.channel == channel]
    # The file is empty if every batch went through the pipe.
    with contextlib.suppress(OSError, ValueError), mmap.mmap(file.fd, 0) as whole:
        free_from = 0
        for start, size in sorted((lease.region_start + lease.start, lease.size) for lease in kept):
            give_back(whole, free_from, start)
            free_from = start + HEADER + size
        if give_back(whole, free_from, len(whole)):
            # A loop's variable still holds the last batch, and no later batch may come to sweep.
            for lease in kept:
                advice = _removal(lease.start, lease.start + HEADER + lease.size)
                if advice and (region := lease.region()) is not None:
                    lease.when_dropped(region.madvise, *advice)


def _tensor(storages: list[UntypedStorage], at: int, dtype: torch.dtype, *layout: Any) -> Tensor:
    return torch.empty(0, dtype=dtype, device="cpu").set_(storages[at], *layout)


def _copy(array: np.ndarray) -> UntypedStorage:
    owned = torch.empty(len(array), dtype=torch.uint8, device="cpu").numpy()  # torch's alignment
    owned[:] = array
    return _storage(owned)


def _storage(array: np.ndarray) -> UntypedStorage:
    storage: Any = torch.from_numpy(array).untyped_storage()
    # share_memory_() and queues move a storage to new memory, but not the arrays that view it.
    storage._mpdata_memory = array
    return storage
