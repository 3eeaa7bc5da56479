"""Random bits for items."""

import contextlib
import functools
import hashlib
import random
import sys
import threading
from collections.abc import Iterator

import numpy as np
import torch

from mpdata.process.locks import process_lock

MASK = 2**64 - 1


def mix(purpose: str, seed: int, epoch: int, index: int) -> int:
    """64 well-mixed bits that depend on the arguments alone, on every platform."""
    bits = (_key(purpose, seed, epoch) + index * 0x9E3779B97F4A7C15) & MASK
    # The output step of SplitMix64.
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 & MASK
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB & MASK
    return bits ^ bits >> 31


@functools.lru_cache(maxsize=256)
def _key(purpose: str, seed: int, epoch: int) -> int:
    digest = hashlib.blake2b(f"{purpose} {seed} {epoch}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little")


class _Scratch(threading.local):
    """Making a tensor takes longer than drawing into one, so each thread keeps its own."""

    def __init__(self) -> None:
        with torch.inference_mode(False):  # else it could not be written outside that mode
            self.number = torch.empty((), dtype=torch.int64, device="cpu")


_scratch = _Scratch()


def draw() -> int:
    """A number from torch's global generator, which the loader seeds for each worker and pass."""
    number = int(_scratch.number.random_().item())
    # Paddle's loader does not seed torch, so every worker of every pass would draw the same.
    worker = sys.modules["paddle.io"].get_worker_info() if "paddle.io" in sys.modules else None
    return number if worker is None else mix("paddle", int(worker.seed), worker.id, number)


@contextlib.contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """Seed the global generators of Python, numpy and torch (CPU), then put them back."""
    with process_lock("generators"):
        before = random.getstate(), np.random.get_state(), torch.get_rng_state()
        # All three are Mersenne Twisters, so equal seeds would give related streams.
        random.seed(seed)
        np.random.seed(seed >> 32)
        torch.default_generator.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(before[0])
            np.random.set_state(before[1])
            torch.set_rng_state(before[2])
