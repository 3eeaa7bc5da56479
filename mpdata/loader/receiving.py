"""The parent's side of the transport: lend a worker's slot for as long as anything can see it."""

import io
import itertools
import mmap
import os
import pickle
import select
import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from mpdata.process.locks import process_lock
from mpdata.process.shared import SharedFile

HEADER = 64
# Beyond these, a batch is copied out, so that one who keeps batches uses ordinary memory.
BATCHES_HELD_PER_WORKER = 3
MAPS_HELD_AFTER_THEIR_PASS = 16

# The bytes themselves, or (start of the region, its length, start of the slot, size).
Place = bytes | tuple[int, int, int, int]

_channels: "weakref.WeakValueDictionary[int, Channel]" = weakref.WeakValueDictionary()
_numbers = itertools.count()
_leases: set["Lease"] = set()
# For each forked child that may still look at a batch: a pipe that ends with it, and the leases.
_children: dict[int, list["Lease"]] = {}
_local = threading.local()


class Channel:
    """One worker's file."""

    def __init__(self, in_flight: int) -> None:
        if not next(_numbers) and hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child
            )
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
    """The batch of a worker's message."""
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
            # On the array, which the storage keeps alive: a tensor dies before its views do.
            weakref.finalize(
                array, Lease(number, batch, region, start).end, "parent"
            ).atexit = False
            storages.append(_storage(array))
        else:
            storages.append(_copy(array))
            region[start] = 0
    return _Unpickler(pickled, storages).load()


def tensor(position: int, *layout: Any) -> Any:
    """Stands in a message for a tensor. ``_Unpickler`` supplies the real one."""
    raise pickle.UnpicklingError("This pickle is one part of a batch, and cannot load alone.")


class _Unpickler(pickle.Unpickler):
    def __init__(self, pickled: bytes, storages: list[Any]) -> None:
        super().__init__(io.BytesIO(pickled))
        self._storages = storages

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return _maker(self._storages) if found is tensor else found


def _maker(storages: list[Any]) -> Callable[..., torch.Tensor]:
    # Not a method: the unpickler's memo would hold it, and that cycle would hold the slots.
    def make(position: int, dtype: torch.dtype, *layout: Any) -> torch.Tensor:
        return torch.empty(0, dtype=dtype, device="cpu").set_(storages[position], *layout)

    return make


def _copy(array: np.ndarray) -> Any:
    owned = torch.empty(len(array), dtype=torch.uint8, device="cpu").numpy()  # torch's alignment
    owned[:] = array
    return _storage(owned)


def _storage(array: np.ndarray) -> Any:
    storage: Any = torch.from_numpy(array).untyped_storage()
    # share_memory_() and queues move a storage to new memory, but not the arrays that view it.
    storage._mpdata_memory = array
    return storage


def _before_fork() -> None:
    """A child inherits every batch that is held now, and shares its memory with the worker."""
    _forget_ended_children()
    leases = [lease for lease in _leases.copy() if "parent" in lease.viewers]
    leases = [lease for lease in leases if lease.channel in _channels]
    if leases:
        try:
            ends, _local.lives = os.pipe()
        except OSError:
            ends = -1  # then the slots are never used again
        for lease in leases:
            lease.viewers.add(ends)
        if ends >= 0:
            _children[ends] = leases


def _after_fork() -> None:
    if hasattr(_local, "lives"):
        os.close(vars(_local).pop("lives"))


def _in_child() -> None:
    vars(_local).clear()  # the pipe stays open until this process ends
    for ends in _children:
        os.close(ends)
    _children.clear()
    _leases.clear()


def _forget_ended_children() -> None:
    with process_lock("children"):
        poll = select.poll()
        for ends in list(_children):
            poll.register(ends, select.POLLIN)
        for ends, _ in poll.poll(0):
            for lease in _children.pop(ends):
                lease.end(ends)
            os.close(ends)
