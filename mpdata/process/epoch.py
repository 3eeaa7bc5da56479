"""The epoch number, which a parent can change in its running workers."""

import multiprocessing
import os
from typing import Any

from mpdata.process import shared


class Automatic(int):
    """An epoch that a loader has set. Any other int was chosen by the user."""

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)


class Epoch:
    """A number that a process sets, and that the processes it started follow.

    A process that sets it, or starts workers of its own, stops following. So the ranks of a
    distributed job do not move each other's workers.
    """

    def __init__(self, value: int = 0, block: shared.Block | None = None) -> None:
        self._block = block
        self._cell: list[int] | memoryview = [value] if block is None else block.view.cast("q")
        self._owner: int | None = None
        self.is_chosen = False
        self.pin: memoryview | None = None  # A loader sets it to fix the epoch for one pass.

    def get(self) -> int:
        return (self._cell if self.pin is None else self.pin)[0]

    def set(self, value: int) -> None:
        if self._owner != os.getpid():
            self._block, self._cell = None, [0]
        self._cell[0], self.pin = value, None

    def share(self) -> None:
        """Move the number to a cell of this process's own, before a worker starts."""
        # A loader's worker is a daemon. It keeps following even if it starts a process itself.
        follows = self._block is not None and multiprocessing.current_process().daemon
        if self._owner != os.getpid() and not follows:
            self._block = shared.share(memoryview(bytearray(8)))
            cell = self._block.view.cast("q")
            cell[0] = self.get()
            self._cell, self._owner = cell, os.getpid()

    def __reduce__(self) -> tuple[Any, ...]:
        if shared.launching() is None:
            return Epoch, (self.get(),), {"is_chosen": self.is_chosen}
        self.share()
        return Epoch, (0, self._block), {"is_chosen": self.is_chosen}
