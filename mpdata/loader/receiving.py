"""The parent's side of the transport: keep a worker's slot busy while its batch is in use."""

import functools
import itertools
import mmap
import os
import select
import threading
import weakref
from typing import Any

import numpy as np
import torch
from torch import Tensor, UntypedStorage

from mpdata.process.fork.hooks import on_fork
from mpdata.process.locks import process_lock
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
_leases: set["Lease"] = set()
# The leases of each forked child, keyed by a pipe that closes when that child ends.
_children: dict[int, list["Lease"]] = {}
_local = threading.local()


class Channel:
    """The shared file through which one worker sends its batches."""

    def __init__(self, in_flight: int) -> None:
        on_fork(_before_fork, _after_fork, _in_child)
        self.file = SharedFile.create(0, prefer_memory=True)
        self.number = next(_numbers)
        self.limit = in_flight + BATCHES_HELD_PER_WORKER
        self.regions: dict[int, mmap.mmap] = {}
        _channels[self.number] = self

    def region(self, start: int, length: int) -> mmap.mmap:
        if start not in self.regions:
            self.regions[start] = self.file.map_part(start, length)
        return self.regions[start]

    def may_lend(self) -> bool:
        leases = _leases.copy()
        batches = {lease.batch for lease in leases if lease.channel == self.number}
        old_maps = {id(lease.region) for lease in leases if lease.channel not in _channels}
        return len(batches) < self.limit and len(old_maps) < MAPS_HELD_AFTER_THEIR_PASS


class Lease:
    """A slot that this process, or a child forked from it, can see."""

    def __init__(self, channel: int, batch: int, region: mmap.mmap, start: int) -> None:
        self.channel, self.batch, self.region, self.start = channel, batch, region, start
        self.viewers: set[object] = {"parent"}
        _leases.add(self)

    def end(self, viewer: object) -> None:
        self.viewers.discard(viewer)
        if not self.viewers:
            try:
                _leases.remove(self)
            except KeyError:  # another thread was first, or this is the child's copy
                return
            self.region[self.start] = 0


def receive(number: int, places: list[Place], pickled: bytes) -> Any:
    """Rebuild a batch as torch's queue unpickles a worker's message, before any pinning."""
    if _children:
        _forget_ended_children()
    channel, batch = _channels[number], next(_numbers)
    lend = channel.may_lend()
    storages = []
    for place in places:
        if isinstance(place, bytes):
            storages.append(_copy(np.frombuffer(place, np.uint8)))
            continue
        region, start = channel.region(*place[:2]), place[2]
        array = np.frombuffer(region, np.uint8, place[3], start + HEADER)
        if lend:
            # The storage keeps the array alive, whereas a tensor can die before its views do.
            lease = Lease(number, batch, region, start)
            weakref.finalize(array, lease.end, "parent").atexit = False
            storages.append(_storage(array))
        else:
            storages.append(_copy(array))
            region[start] = 0
    return Unpickler(functools.partial(_tensor, storages)).unpack(pickled)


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


def _before_fork() -> None:
    """A child inherits every batch that is held now, and shares its memory with the worker."""
    _forget_ended_children()
    leases = [one for one in _leases.copy() if "parent" in one.viewers and one.channel in _channels]
    if leases:
        try:
            read_end, _local.write_end = os.pipe()
        except OSError:
            read_end = -1  # The child's end cannot be noticed, so its slots are never reused.
        for lease in leases:
            lease.viewers.add(read_end)
        if read_end >= 0:
            _children[read_end] = leases


def _after_fork() -> None:
    if hasattr(_local, "write_end"):
        os.close(vars(_local).pop("write_end"))


def _in_child() -> None:
    vars(_local).clear()  # the pipe stays open until this process ends
    for read_end in _children:
        os.close(read_end)
    _children.clear()
    _leases.clear()


def _forget_ended_children() -> None:
    with process_lock("children"):
        poll = select.poll()
        for read_end in list(_children):
            poll.register(read_end, select.POLLIN)
        for read_end, _ in poll.poll(0):
            for lease in _children.pop(read_end):
                lease.end(read_end)
            os.close(read_end)
