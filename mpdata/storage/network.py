"""How requests are run: each process's event loop and threads, time limits and retries."""

import asyncio
import collections
import gc
import os
import random
import threading
from collections.abc import Callable, Coroutine, Hashable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

from mpdata.errors import ReadError
from mpdata.process.locks import process_lock
from mpdata.process.private import holds_hdf5_lock

A = TypeVar("A")
T = TypeVar("T")

AT_ONCE = 64  # The requests that one process has under way.
TIMEOUT = 15.0  # The seconds to wait for a connection, or for the next byte.
STUCK = 30.0  # The seconds after which a loop that does not answer is given up.
TRIES, FIRST_PAUSE, LONGEST_PAUSE = 5, 0.2, 10.0
OUTAGE = 16  # After so many requests in a row have used up their tries, each gets only one.

# A forked child never lets go of its parent's entries. Closing their sockets would take them out
# of the selector that the two processes share.
_kept: dict[tuple[int, Hashable], Any] = {}


class Failure(Exception):
    """A request failed. The text holds nothing secret.

    Args:
        status: The HTTP status, if there was one.
        cost: How many of the tries this uses up. 0 means that another try cannot help.
        wait: The seconds that the server asked for before the next try.
    """

    def __init__(self, reason: str, status: int = 0, cost: int = 0, wait: float = 0) -> None:
        super().__init__(reason)
        self.status, self.cost, self.wait = status, cost, wait


class Refused(ReadError):
    """The server answered 401 or 403."""


class Unreachable(ReadError):
    """Every try failed, which says nothing about the file."""


def per_process(key: Hashable, make: Callable[[], T]) -> T:
    """This process's one object for the key."""
    slot = (os.getpid(), key)
    if slot not in _kept:
        with process_lock("network"):
            if slot not in _kept:
                _kept[slot] = make()
    return _kept[slot]


def event_loop() -> asyncio.AbstractEventLoop:
    def start() -> asyncio.AbstractEventLoop:
        loop = asyncio.new_event_loop()
        threading.Thread(target=loop.run_forever, name="mpdata-network", daemon=True).start()
        return loop

    return per_process("loop", start)


def run(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine on this process's loop, and wait for it."""
    # If the loop's thread collected an object of h5py's, it would wait for our lock, and we for it.
    if pauses := holds_hdf5_lock() and gc.isenabled():
        gc.disable()
    future = asyncio.run_coroutine_threadsafe(work, loop := event_loop())
    try:
        while not wait([future], 2 * TIMEOUT).done:
            loop.call_soon_threadsafe((alive := threading.Event()).set)
            if not alive.wait(STUCK):
                raise Failure("the thread that makes requests is stuck", cost=TRIES)
        return future.result()
    finally:
        future.cancel()  # After Ctrl-C it would go on.
        if pauses:
            gc.enable()


async def retried(request: Callable[[], Coroutine[Any, Any, T]], tries: int) -> T | Failure:
    """The result, or the last failure. That is returned, so that no library's error is chained."""
    used = count = 0
    while True:
        try:
            async with per_process("turns", lambda: asyncio.Semaphore(AT_ONCE)):
                return await request()
        except Failure as failure:
            used, count = used + failure.cost, count + 1
            if not failure.cost or used >= tries:
                reason = f"{failure} ({count} tries)" if count > 1 else str(failure)
                return Failure(reason, failure.status, failure.cost)
            # Not the global generator, whose draws are the user's.
            pause = FIRST_PAUSE * 2 ** (count - 1) * random.SystemRandom().uniform(0.75, 1.25)
            await asyncio.sleep(min(max(pause, failure.wait), LONGEST_PAUSE))


def in_background(work: Callable[..., T], *args: object) -> "Future[T]":
    """Start work that mostly waits. It must not wait for other work that was started so."""
    pool = per_process("threads", lambda: ThreadPoolExecutor(AT_ONCE, "mpdata-read"))
    return pool.submit(work, *args)


def map_at_once(work: Callable[[A], T], items: Iterable[A]) -> Iterator[T]:
    """Like ``map``, for work that mostly waits."""
    queued: collections.deque[Future[T]] = collections.deque()
    try:
        for item in items:
            queued.append(in_background(work, item))
            if len(queued) >= 4 * AT_ONCE:
                yield queued.popleft().result()
        while queued:
            yield queued.popleft().result()
    finally:
        for future in queued:
            future.cancel()
