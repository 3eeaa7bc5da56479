"""Scans run in threads: the decoders release the GIL, and a script then needs no main guard."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from mpdata.datasets import indexing

A = TypeVar("A")
T = TypeVar("T")

AHEAD = 16  # The tasks that are queued for each thread.


class Threads:
    def __init__(self, count: int) -> None:
        self.stop = threading.Event()  # A long task looks at it now and then.
        self._pool = ThreadPoolExecutor(count, "mpdata-scan")
        self._ahead = AHEAD * count

    def map(self, work: Callable[[A], T], items: Sequence[A], label: str) -> Iterator[T]:
        """The results in order, with only a few items queued at a time."""
        queued: deque[Future[T]] = deque()
        for at in indexing.progress(range(len(items)), label):
            for item in items[at + len(queued) : at + self._ahead]:
                queued.append(self._pool.submit(work, item))
            yield queued.popleft().result()

    def close(self) -> None:
        self.stop.set()
        self._pool.shutdown(cancel_futures=True)
