"""The worker's side of the transport: put a batch in buffers that are used again.

The stock loader makes, fills, passes and frees a shared-memory segment for every tensor of every
batch, which costs more than reading the data. Here each worker has one nameless file, cut into
slots. A slot starts with a busy byte, which the worker sets and the parent clears.
"""

import contextlib
import ctypes
import io
import mmap
import os
import sys
import threading
import weakref
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch

from mpdata.errors import TransferError
from mpdata.loader import receiving
from mpdata.loader.receiving import HEADER
from mpdata.process import culprits
from mpdata.process.pickler import outside
from mpdata.process.shared import SharedFile
from mpdata.process.transfer import Reduced

# Fewer bytes go quicker through the pipe, and labels that the user keeps then hold no slot.
SMALL = 16 << 10
FIRST_REGION = 16 << 20
POPULATE_WRITE = 23
LOOSEST_FIT = 4  # A slot is at most this many times as large as its tensor.
# Slots that no recent batch has used are emptied, apart from a reserve: twice the largest recent
# batch, or LEAST_RESERVE. More batches count as recent each time an emptied slot is needed again.
RECENT_BATCHES, MOST_RECENT_BATCHES = 8, 128
LEAST_RESERVE = 16 << 20


class Slot:
    def __init__(self, region: mmap.mmap, region_start: int, start: int, size: int) -> None:
        self.region, self.region_start, self.start, self.size = region, region_start, start, size
        self.array: Callable[[], np.ndarray | None] = lambda: None
        self.has_pages = False
        self.last_batch = 0

    def is_free(self) -> bool:
        # A collate_fn may keep a stacked tensor, so the worker must have dropped it too.
        return not self.region[self.start] and self.array() is None


class Sender:
    """Manages one worker's slots, and packs its batches into them."""

    def __init__(self, file: SharedFile, channel: int) -> None:
        self._file, self._channel = file, channel
        self._slots: list[Slot] = []  # smallest first
        self._unsent: dict[int, Slot] = {}  # by the address of the data
        self._region: mmap.mmap | None = None
        self._region_start = self._used = 0
        self._batches = 0
        self._recent: list[int] = []  # the bytes in each recent batch
        self._window = RECENT_BATCHES
        self._peak = 0  # the largest batch since the heap was last trimmed
        self._owner = os.getpid(), threading.get_ident()

    def pack(self, batch: object) -> Reduced:
        """The batch as a message. Pickling it here turns a failure into an error, not a hang."""
        file = io.BytesIO()
        pickler: Any = ForkingPickler(file)
        stock = pickler.dispatch_table[torch.Tensor]
        # Position and storage, by id: storages that begin at one address may differ in size.
        storages: dict[int, tuple[int, torch.UntypedStorage]] = {}

        def reduce(tensor: torch.Tensor) -> Any:
            if not is_plain(tensor):
                return stock(tensor)
            storage = tensor.untyped_storage()
            if storage.nbytes() > 2 * tensor.nbytes and storage.data_ptr() not in self._unsent:
                tensor = tensor.clone()  # a view of something large, such as the whole dataset
                storage = tensor.untyped_storage()
            position, _ = storages.setdefault(id(storage), (len(storages), storage))
            layout = tensor.storage_offset(), tuple(tensor.shape), tensor.stride()
            return outside, (position, tensor.dtype, *layout)

        pickler.dispatch_table[torch.Tensor] = reduce
        try:
            pickler.dump(batch)
        except Exception as error:
            raise TransferError(_explain(batch, error)) from error
        places = [self._place(storage) for _, storage in storages.values()]
        self._shrink(file.tell() + sum(storage.nbytes() for _, storage in storages.values()))
        return Reduced(receiving.receive, (self._channel, places, file.getvalue()))

    def _place(self, storage: torch.UntypedStorage) -> receiving.Place:
        size = storage.nbytes()
        slot = self._unsent.pop(storage.data_ptr(), None)
        if slot is None or slot.array() is None:
            source = torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)
            if (raw := self.take(size)) is None:
                return source.numpy().tobytes()
            slot = self._unsent.pop(raw.copy_(source).data_ptr())
        slot.region[slot.start] = 1
        return slot.region_start, len(slot.region), slot.start, size

    def take(self, size: int) -> torch.Tensor | None:
        """A free slot as a byte tensor, or None if the size is small or there is no room."""
        # The user's threads and forked children may collate too, and would take the same slot.
        if size < SMALL or self._owner != (os.getpid(), threading.get_ident()):
            return None
        free = [s for s in self._slots if size <= s.size <= LOOSEST_FIT * size and s.is_free()]
        slot = next((s for s in free if s.has_pages), None)
        if slot is None:
            if free:
                self._window = min(4 * self._window, MOST_RECENT_BATCHES)
            try:
                slot = free[0] if free else self._add_slot(size)
                self._claim_pages(slot)
            except OSError:
                return None
        slot.last_batch = self._batches
        array = np.frombuffer(slot.region, np.uint8, size, slot.start + HEADER)
        slot.array = weakref.ref(array)
        raw = torch.from_numpy(array)
        self._unsent[raw.data_ptr()] = slot
        return raw

    def _add_slot(self, size: int) -> Slot:
        # Round up by at most a quarter, so that batches of varying length share slots.
        size += -size % (1 << size.bit_length() - 3)
        if self._region is None or self._used + HEADER + size > len(self._region):
            # Each map costs a descriptor, so they double. Pages that are not used cost nothing.
            last = len(self._region or b"")
            length = max(FIRST_REGION, 2 * last, 4 * (HEADER + size))
            length += -length % mmap.ALLOCATIONGRANULARITY
            self._region = self._file.map_part(self._region_start + last, length)
            self._region_start, self._used = self._region_start + last, 0
        self._file.reserve(self._region_start + self._used, HEADER)
        slot = Slot(self._region, self._region_start, self._used, size)
        self._used += HEADER + size
        self._slots = sorted([*self._slots, slot], key=lambda slot: slot.size)
        return slot

    def _claim_pages(self, slot: Slot) -> None:
        self._file.reserve(slot.region_start + slot.start, HEADER + slot.size)
        if sys.platform == "linux":  # one call in place of a fault for every page
            with contextlib.suppress(OSError):
                page = slot.start - slot.start % mmap.PAGESIZE
                slot.region.madvise(POPULATE_WRITE, page, slot.start - page + HEADER + slot.size)
        slot.has_pages = True

    def _shrink(self, batch_size: int) -> None:
        """Give back the memory that only earlier, larger batches needed."""
        self._batches += 1
        self._recent = [*self._recent[1 - self._window :], batch_size]
        self._peak = max(self._peak, batch_size)
        reserve = max(LEAST_RESERVE, 2 * max(self._recent))
        if self._peak > 2 * reserve:
            self._peak = 0
            _trim_heap()
        for slot in self._slots:
            is_idle = self._batches - slot.last_batch > self._window
            if is_idle and slot.has_pages and slot.is_free():
                reserve -= slot.size
                if reserve < 0:
                    start = slot.start + HEADER
                    slot.has_pages = not receiving.give_back(slot.region, start, start + slot.size)


def _trim_heap() -> None:
    """A worker tells glibc to keep freed memory, which includes the items of a huge batch."""
    if sys.platform == "linux":
        with contextlib.suppress(AttributeError, OSError):  # another C library
            ctypes.CDLL(None).malloc_trim(0)


def is_plain(value: object) -> bool:
    """Whether a tensor is nothing but strided bytes in host memory. Only these use slots."""
    return (
        type(value) is torch.Tensor
        and value.is_cpu
        and value.layout is torch.strided
        and not (value.requires_grad or value.is_nested or value.is_quantized)
        and not (value.is_conj() or value.is_neg())
    )


def _explain(batch: object, error: Exception) -> str:
    def fails(value: object) -> bool:
        return not isinstance(value, torch.Tensor) and bool(culprits.queue_error(value, is_plain))

    where, _ = culprits.innermost(batch, "batch", fails)
    return (
        f"{where} cannot leave the worker: {error}\nReturn tensors, arrays and plain values, "
        "or objects of a class that is defined at the top of a module."
    )
