"""The epoch number, which a parent can change in its running workers."""

import array
import multiprocessing
import os
import threading
import weakref
from collections.abc import Sequence
from typing import Any

from mpdata.process import shared

_live: "weakref.WeakSet[Epoch]" = weakref.WeakSet()
_all_shared_by: int | None = None  # The process that owns every live epoch's cell, if one does.


class Epoch:
    """A number that a process sets, and that the processes it started follow.

    A process that sets it, or starts workers of its own, stops following. So the ranks of a
    distributed job do not move each other's workers.
    """

    def __init__(self, value: int = 0, block: shared.Block | None = None, at: int = 0) -> None:
        global _all_shared_by
        self._block, self._at = block, at
        self._cells: list[int] | memoryview = [value] if block is None else block.view.cast("q")
        self._owner: int | None = None
        self.is_chosen = False  # Whether the user set it, and not a loader.
        _live.add(self)
        _all_shared_by = None

    def get(self) -> int:
        if (pinned := _pins.current) is not None and (at := pinned.places.get(self)) is not None:
            return pinned.cells[at]
        return self._cells[self._at]

    def set(self, value: int) -> None:
        global _all_shared_by
        if self._owner is not None and self._owner == os.getpid():
            self._cells[self._at] = value
        else:
            self._block, self._cells, self._at, _all_shared_by = None, [value], 0, None
        if _pins.current is not None:  # The dataset sets its own epoch as it is read.
            _pins.current.places.pop(self, None)

    def __reduce__(self) -> tuple[Any, ...]:
        if shared.launching() is None:
            return Epoch, (self.get(),), {"is_chosen": self.is_chosen}
        share_all()
        return Epoch, (self.get(), self._block, self._at), {"is_chosen": self.is_chosen}


def share_all() -> None:
    """Move every epoch to a shared cell of this process's own. Call it before a worker starts."""
    global _all_shared_by
    if _all_shared_by == (pid := os.getpid()):
        return
    count = len(_live)
    # A loader's worker is a daemon. It keeps following even if it starts a process itself.
    is_worker = multiprocessing.current_process().daemon
    # A weak set's own iteration fails if another thread adds to it.
    live = filter(None, (ref() for ref in list(_live.data)))  # type: ignore[attr-defined]
    if epochs := [e for e in live if e._owner != pid and not (is_worker and e._block)]:
        block = shared.share(array.array("q", [e._cells[e._at] for e in epochs]))
        cells = block.view.cast("q")
        for at, epoch in enumerate(epochs):
            epoch._block, epoch._cells, epoch._at, epoch._owner = block, cells, at, pid
    _all_shared_by = pid if len(_live) <= count else None  # Another thread may have made one.


class PinnedEpochs:
    """Some epochs as they were when a pass began. While it is in force, ``Epoch.get`` gives those.

    Putting it in force takes one assignment, however many datasets there are.
    """

    def __init__(self, epochs: Sequence[Epoch], for_workers: bool) -> None:
        self.places = {epoch: at for at, epoch in enumerate(epochs)}
        self._block = shared.share(bytes(8 * len(epochs))) if for_workers and epochs else None
        self.cells: list[int] | memoryview = [0] * len(epochs)
        self.__setstate__({})
        self.update()

    def update(self) -> None:
        """Take the epochs anew, here and in persistent workers."""
        for epoch, at in self.places.items():
            self.cells[at] = epoch._cells[epoch._at]

    def hold(self) -> None:
        """Put it in force for good, in every thread of this worker."""
        _Pins.current = self
        vars(_pins).clear()  # The fork may have happened while another pass was reading.

    def __enter__(self) -> None:
        _pins.outer = (_pins.current, _pins.outer)
        _pins.current = self

    def __exit__(self, *exception: object) -> None:
        _pins.current, _pins.outer = _pins.outer

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "cells": []}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        if self._block is not None:
            self.cells = self._block.view.cast("q")


class _Pins(threading.local):
    current: PinnedEpochs | None = None
    outer: Any = None  # What was in force before, as nested pairs.


_pins = _Pins()
