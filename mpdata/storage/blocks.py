"""A bounded cache for data that can only be decoded a block at a time."""

import contextlib
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from mpdata.process.locks import process_lock

MOST_BYTES, MOST_BLOCKS = 2 << 30, 1 << 16
IN_ORDER_BYTES = 16 << 20

# How many blocks the process that calls it goes back and forth between. It must be picklable.
Keep = Callable[[], int]


class BlockCache:
    """The blocks that this process used last. Its threads share them.

    It never holds more than 2 GiB, unless a single block is larger.

    Args:
        spare: The bytes that it may fill with more blocks than a reader asks it to keep.
    """

    def __init__(self, spare: int = 0) -> None:
        self.spare = spare
        self._blocks: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._bytes = 0
        self._passes: list[None] = []  # One entry for each ``in_order`` that is under way.

    def get(self, key: Hashable, keep: Keep, load: Callable[[], tuple[Any, int]]) -> Any:
        """The block. If it is new, ``load`` gives it and its size in bytes."""
        with contextlib.suppress(KeyError):
            self._blocks.move_to_end(key)
            return self._blocks[key][0]
        # Threads that want the same block wait for one of them to decode it.
        with process_lock(f"block {id(self)} {hash(key) % 256}"):
            if (entry := self._blocks.get(key)) is None:
                self._add(key, entry := load(), max(keep(), 1))
        return entry[0]

    @contextlib.contextmanager
    def in_order(self) -> Iterator[None]:
        """For a single pass through the data: keep few blocks during it, and none afterwards."""
        self._passes.append(None)
        try:
            yield
        finally:
            self._passes.pop()
            with process_lock("blocks"):
                self._blocks.clear()
                self._bytes = 0

    def _add(self, key: Hashable, entry: tuple[Any, int], keep: int) -> None:
        spare = min(self.spare, IN_ORDER_BYTES) if self._passes else self.spare
        with process_lock("blocks"):
            self._blocks[key] = entry
            self._bytes += entry[1]
            while (count := len(self._blocks)) > 1:
                is_spare = count > keep and (self._bytes > spare or count > MOST_BLOCKS)
                if not is_spare and self._bytes <= MOST_BYTES:
                    return
                self._bytes -= self._blocks.popitem(last=False)[1][1]


STORE_BLOCKS = BlockCache(spare=256 << 20)  # All stores share it, so that one bound covers them.
