"""Memory for the batches of a loader that has no worker processes.

The system hands out each large block afresh, and touching its pages costs as much as filling them.
"""

import weakref
from collections import deque

import numpy as np

SMALL, KEPT, LOOSEST_FIT = 128 << 10, 16, 2
ALIGNMENT = 64


class Buffers:
    """Blocks that are used again once nothing refers to them. They serve one thread of one pass."""

    def __init__(self) -> None:
        self._blocks: deque[tuple[memoryview, weakref.ref[np.ndarray]]] = deque(maxlen=KEPT)

    def take(self, size: int) -> np.ndarray | None:
        """That many bytes, or None if they are too few to be worth it."""
        if size < SMALL:
            return None
        for at, (block, user) in enumerate(self._blocks):
            if user() is None and size <= len(block) <= LOOSEST_FIT * size:
                del self._blocks[at]
                break
        else:
            # Free blocks that do not fit would only hold memory.
            self._blocks = deque((pair for pair in self._blocks if pair[1]() is not None), KEPT)
            fresh = np.empty(size + size // 4 + ALIGNMENT, np.uint8)
            block = fresh[-fresh.ctypes.data % ALIGNMENT :].data
        array = np.frombuffer(block, np.uint8, size)  # Every view and tensor keeps this alive.
        self._blocks.append((block, weakref.ref(array)))
        return array
