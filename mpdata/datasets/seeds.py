"""Random bits for items."""

import collections
import contextlib
import functools
import hashlib
import itertools
import os
import random
import sys
import threading
from collections.abc import Iterator
from concurrent import futures
from typing import Any

import numpy as np
import torch

from mpdata.process.locks import process_lock

MASK = 2**64 - 1
STEP, FIRST, SECOND = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB  # SplitMix64
LONGEST_WAIT = 30  # Seconds after which another thread's read counts as stuck.


def mix(purpose: str, seed: int, epoch: int, index: int) -> int:
    """64 well-mixed bits that depend on the arguments alone, on every platform."""
    bits = (_key(purpose, seed, epoch) + index * STEP) & MASK
    bits = (bits ^ bits >> 30) * FIRST & MASK
    bits = (bits ^ bits >> 27) * SECOND & MASK
    return bits ^ bits >> 31


def mix_many(purpose: str, seed: int, epoch: int, indices: np.ndarray) -> np.ndarray:
    """``mix`` of each index, as uint64."""
    bits = indices.astype(np.uint64) * np.uint64(STEP) + np.uint64(_key(purpose, seed, epoch))
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(FIRST)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(SECOND)
    return bits ^ bits >> np.uint64(31)


@functools.lru_cache(maxsize=256)
def _key(purpose: str, seed: int, epoch: int) -> int:
    digest = hashlib.blake2b(f"{purpose} {seed} {epoch}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little")


class _Scratch(threading.local):
    """Making a tensor takes longer than drawing into one, so each thread keeps its own."""

    generator = torch.default_generator
    is_reading_ahead = False

    def __init__(self) -> None:
        with torch.inference_mode(False):  # else it could not be written outside that mode
            self.number = torch.empty((), dtype=torch.int64, device="cpu")


_scratch = _Scratch()


def draw_from(generator: torch.Generator, is_reading_ahead: bool) -> None:
    """Give a loader's thread its own generator, as a worker process has its own global one."""
    _scratch.generator, _scratch.is_reading_ahead = generator, is_reading_ahead


def source() -> torch.Generator:
    """The generator that ``draw`` uses: torch's global one, except in a loader's thread."""
    return _scratch.generator


@contextlib.contextmanager
def draws_undone() -> Iterator[None]:
    """Put ``source()`` back as it was."""
    before = source().get_state()
    try:
        yield
    finally:
        source().set_state(before)


def draw() -> int:
    """A number from ``source()``, which the loader seeds for each worker and pass."""
    number = int(_scratch.number.random_(generator=_scratch.generator).item())
    # Paddle's loader does not seed torch, so every worker of every pass would draw the same.
    worker = _paddle_worker()
    return number if worker is None else mix("paddle", int(worker.seed), worker.id, number)


def draw_many(*shape: int) -> np.ndarray:
    """What that many calls of ``draw`` give in a worker of torch's or in none, as uint64."""
    numbers = torch.empty(shape, dtype=torch.int64, device="cpu")
    return numbers.random_(generator=_scratch.generator).numpy().view(np.uint64)


def _paddle_worker() -> Any:
    return sys.modules["paddle.io"].get_worker_info() if "paddle.io" in sys.modules else None


def this_worker() -> Any:
    """What torch's or Paddle's loader says of the worker that runs this, or None outside one."""
    return torch.utils.data.get_worker_info() or _paddle_worker()


_calls: dict[int, Iterator[int]] = collections.defaultdict(itertools.count)  # By process.


def worker_bits(worker: Any, epoch: int, index: int) -> int:
    """64 bits that differ by worker, epoch, item and call.

    They follow the worker's seed, but leave the global generators as they are.
    """
    call = next(_calls[os.getpid()])
    return mix(f"worker {worker.id}", int(worker.seed), epoch, (call << 40) + index)


# By process, the batches that loaders' threads are reading ahead.
_reading: dict[int, set[futures.Future[Any]]] = collections.defaultdict(set)


def note_reading(batch: futures.Future[Any]) -> None:
    """Have ``seeded_globals`` wait for this batch, whose transform may draw from the globals."""
    reading = _reading[os.getpid()]
    reading.add(batch)
    batch.add_done_callback(reading.discard)


@contextlib.contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """Seed the global generators of Python, numpy and torch (CPU), then put them back."""
    if _reading and (reading := _reading[os.getpid()]) and not _scratch.is_reading_ahead:
        reading -= futures.wait(reading.copy(), LONGEST_WAIT).not_done
    with process_lock("generators"):
        before = random.getstate(), np.random.get_state(), torch.get_rng_state()
        # All three are Mersenne Twisters, so equal seeds would give related streams.
        random.seed(seed)
        np.random.seed(seed >> 32)
        own, _scratch.generator = _scratch.generator, torch.default_generator.manual_seed(seed)
        try:
            yield
        finally:
            _scratch.generator = own
            random.setstate(before[0])
            np.random.set_state(before[1])
            torch.set_rng_state(before[2])
