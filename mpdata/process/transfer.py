"""Carry a protected object through anyone's pickler: torch's, pickle's own or ``copy``'s.

The object reduces to a parcel that holds its own pickle. So the stock loader, which knows nothing
of mpdata, delivers what its pickler would refuse.
"""

import copy
import sys
import threading
import weakref
from typing import Any, NoReturn, TypeVar

from mpdata.errors import TransferError
from mpdata.process import registry, shared
from mpdata.process.pickler import Pickler, Unpickler, natural_reduce

T = TypeVar("T")

# Format 1: load(1, pickle of protocol 5, values left out). Every function that such a pickle
# names, in any module, is part of the format and must keep its name and arguments.
FORMAT = 1
# If a child dies as it starts, a parent that has more than the pipe's 64 KB to write hangs.
PIPE_BUDGET = 16 << 10

_local = threading.local()


def reduce(value: Any) -> Any:
    if not registry.is_protected(value):
        return natural_reduce(value)
    return unwrap, (Parcel(value),)


class Parcel:
    """Defers the work until it is known who asks: ``copy.copy`` hands this on as it is."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __reduce__(self) -> tuple[Any, ...]:
        process = shared.launching()
        if process is None:
            return load, (FORMAT, *Pickler("store").pack(self.value))
        launch = Launch.of(process)
        return Arrival.load, (launch, *launch.pack(self.value))

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        payload, values = Pickler("deepcopy", memo).pack(self.value)
        return load(FORMAT, payload, copy.deepcopy(values, memo))


def unwrap(value: Any) -> Any:
    return shallow_copy(value.value) if type(value) is Parcel else value


def load(version: int, payload: bytes, values: list[Any]) -> Any:
    if version != FORMAT:
        raise TransferError(f"This dataset was saved in format {version}. Upgrade mpdata.")
    return Unpickler().unpack(payload, values)


def shallow_copy(value: T) -> T:
    """What ``copy.copy`` gives for an object that is not protected, but protected."""
    reduced: Any = (*natural_reduce(value), None, None, None, None)
    make, args, state, items, pairs, fill = reduced[:6]
    if fill is None:
        return registry.protect(copy.copy(_Reduced((make, args, state, items, pairs))))  # type: ignore[return-value]
    twin = make(*args)
    fill(twin, state)
    return registry.protect(twin)


class _Reduced:
    def __init__(self, reduced: tuple[Any, ...]) -> None:
        self.reduced = reduced

    def __reduce__(self) -> tuple[Any, ...]:
        return self.reduced


class Launch:
    """The one pickler of one new process, so that what its datasets share arrives once.

    It lives as long as the memo of the surrounding pickler holds it.
    """

    def __init__(self, process: Any) -> None:
        self.process = process
        self.pickler = Pickler("launch")
        self.size = 0
        # Large payloads go by file, which must stay open until the process has started: keep
        # them until the next one starts or this one is gone.
        getattr(_local, "blocks", []).clear()
        self.blocks = _local.blocks = list[shared.Block]()
        weakref.finalize(process, self.blocks.clear)

    @classmethod
    def of(cls, process: Any) -> "Launch":
        launch = getattr(_local, "launch", lambda: None)()
        if launch is None or launch.process is not process:
            launch = cls(process)
            _local.launch = weakref.ref(launch)
        return launch

    def pack(self, value: Any) -> tuple[Any, list[Any]]:
        try:
            payload, values = self.pickler.pack(value)
        except BaseException:
            # Windows starts the child first. Left alone, it would print an EOFError over our
            # message, or open the next worker's pipe, which gets the number that its own had.
            if sys.platform == "win32":
                self.process.terminate()
            raise
        self.size += len(payload)
        if self.size <= PIPE_BUDGET:
            return payload, values
        self.blocks.append(shared.share(payload))
        return self.blocks[-1], values

    def __reduce__(self) -> tuple[Any, ...]:
        return Arrival, ()


class Arrival:
    """The child's side of a ``Launch``."""

    def __init__(self) -> None:
        self.unpickler = Unpickler()
        self.failure: Undelivered | None = None

    def load(self, payload: bytes | shared.Block, values: list[Any]) -> Any:
        if self.failure is None:
            try:
                data = payload.view if isinstance(payload, shared.Block) else payload
                return self.unpickler.unpack(data, values)
            except Exception as error:
                self.failure = Undelivered(f"{type(error).__name__}: {error}")
        return self.failure


class Undelivered:
    """Stands in for a dataset that failed to load, and says why when it is used.

    Had the worker died instead, the loader would report only that it "exited unexpectedly".
    """

    def __init__(self, cause: str) -> None:
        self._cause = cause

    def _fail(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TransferError(f"The dataset cannot be rebuilt in a worker. {self._cause}")

    __getitem__ = __iter__ = __len__ = __call__ = __getattr__ = _fail
