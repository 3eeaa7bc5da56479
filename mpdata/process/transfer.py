"""Carry a protected object through any pickler: torch's, pickle's own or ``copy``'s.

The object reduces to a pickle that mpdata's own pickler makes. The stock loader can then deliver
values that its pickler would refuse, without knowing about mpdata.
"""

import copy
import os
import pickle
import sys
import threading
import weakref
from typing import Any, NoReturn, TypeVar, cast

from mpdata.errors import TransferError
from mpdata.process import definitions, private, protected, shared
from mpdata.process.pickler import DEFINITIONS, Pickler, Unpickler, natural_reduce
from mpdata.process.spawn import libraries, reads, tensors, variables
from mpdata.process.walk import ATOMS

T = TypeVar("T")

# A stored dataset is load(format, pickle of protocol 5, values left out). Every function that
# such a pickle names must keep its arguments. Format 2 differs from 1 only in those names' modules
# and in a few attributes, which mpdata.legacy maps.
FORMAT = 2
# If a child dies as it starts, a parent that has more than the pipe's 64 KB to write hangs.
PIPE_BUDGET = 16 << 10

Parcel = tuple[bytes | shared.Block, list[Any]]  # A pickle, and the values left out of it.

_local = threading.local()


def reduce(value: object) -> Any:
    if not protected.is_protected(value):
        return natural_reduce(value)
    return unwrap, (Deferred(value),)


class Deferred:
    """Delays pickling until the caller is known. ``copy.copy`` passes it on to ``unwrap``."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __reduce__(self) -> tuple[Any, ...]:
        process = shared.launching()
        if process is None:
            return load, (FORMAT, *Pickler("store").pack(self.value))
        launch = LaunchPickler.of(process)
        return LaunchUnpickler.load, (launch, *launch.pack(self.value))

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        payload, values = Pickler("deepcopy", memo).pack(self.value)
        return load(FORMAT, payload, copy.deepcopy(values, memo))


def unwrap(value: object) -> object:
    return shallow_copy(value.value) if type(value) is Deferred else value


def load(version: int, payload: bytes, values: list[Any]) -> Any:
    if version > FORMAT:
        raise TransferError(f"This dataset was saved in format {version}. Upgrade mpdata.")
    return Unpickler(values.__getitem__).unpack(payload)


def shallow_copy(value: T) -> T:
    """Copy a protected object as ``copy.copy`` would any other, and protect the copy."""
    reduced: Any = protected.keep_protected(value, (*natural_reduce(value), None, None, None, None))
    make, args, state, items, pairs, fill = reduced[:6]
    if fill is None:
        return cast(T, copy.copy(Reduced(make, args, state, items, pairs)))
    twin = make(*args)
    fill(twin, state)
    return twin


class Reduced:
    """Pickles or copies as the given reduction, so it becomes whatever that builds."""

    def __init__(self, *reduced: object) -> None:
        self.reduced = reduced

    def __reduce__(self) -> tuple[Any, ...]:
        return self.reduced


class LaunchPickler:
    """Pickles all datasets for one new process, so that what they share arrives once.

    It lives as long as the memo of the surrounding pickler holds it.
    """

    def __init__(self, process: Any) -> None:
        self.process = process
        self.pickler = Pickler("launch", shares_tensors=True)
        self.pickler.small_tensors.sent_to(process)
        self.sent: set[reads.Key] = set()
        self.code_searched = 0
        self.size = 0
        # Large payloads go by file, which must stay open until the process has started: keep
        # them until the next one starts or this one is gone.
        getattr(_local, "blocks", []).clear()
        self.blocks = _local.blocks = list[shared.Block]()
        weakref.finalize(process, self.blocks.clear)

    @classmethod
    def of(cls, process: Any) -> "LaunchPickler":
        launch = getattr(_local, "launch", lambda: None)()
        if launch is None or launch.process is not process:
            launch = cls(process)
            _local.launch = weakref.ref(launch)
        return launch

    def pack(self, value: object) -> tuple[Parcel | None, ...]:
        """The arguments of ``LaunchUnpickler.load``."""
        is_first = self.size == 0
        try:
            parcel = self._parcel(*self.pickler.pack(value))
            return (
                parcel,
                *self._pack_variables(value),
                self._pack_libraries() if is_first else None,
            )
        except BaseException:
            # Windows starts the child first. Left alone, it would print an EOFError over our
            # message, or open the next worker's pipe, which reuses its pipe's handle number.
            if sys.platform == "win32":
                self.process.terminate()
            raise

    def _pack_libraries(self) -> Parcel:
        # A forkserver's children get the environment that it started with.
        is_served = getattr(self.process, "method", None) == "forkserver"
        environment = dict(os.environ) if is_served else {}
        parts = (libraries.script_steps(), environment, libraries.current_settings())
        return self._parcel(pickle.dumps(parts), [])

    def _pack_variables(self, root: object) -> tuple[Parcel | None, Parcel | None]:
        """The variables that the code reads: those that go alone, and those that ``root`` holds."""
        if self.code_searched == len(self.pickler.code):
            return None, None
        alone, held = [], {}
        outside: list[list[Any]] = []
        parcels: dict[int, tuple[bytes, int]] = {}
        near = None
        for key, variable in reads.variables(self.pickler.code.values()).items():
            has_gone = key in self.sent or self.pickler.globals_used.get(key)
            if has_gone or not (definitions.is_imported(key.module) or key.module == "__main__"):
                continue
            self.sent.add(key)
            sent, value = variables.describe(key, variable), variable.value
            # Code that goes by value gets its globals whatever their size, as with cloudpickle.
            is_wanted = key in self.pickler.globals_used
            if sent.reason and not is_wanted:
                alone.append(sent)
                continue
            try:
                if id(value) not in parcels:
                    payload, values = _pack_variable(value)
                    parcels[id(value)] = payload, len(outside)
                    outside.append(values)
            except Exception as error:
                sent.reason = f"it cannot be pickled ({error.__cause__ or error})"
                alone.append(sent)
                continue
            is_data = not issubclass(type(value), (*ATOMS, *DEFINITIONS, type(sys)))
            if is_data and (is_wanted or sent.is_assigned):
                near = near or {id(part): part for part in reads.held_by(root)}
                if id(value) in near:  # It must stay the same object as the dataset's.
                    held[key] = value
                    continue
            sent.parcel = parcels[id(value)]
            alone.append(sent)
        last = self._parcel(*self.pickler.pack(held)) if held else None
        self.code_searched = len(self.pickler.code)
        return self._parcel(pickle.dumps(alone), outside) if alone else None, last

    def _parcel(self, payload: bytes, values: list[Any]) -> Parcel:
        self.size += len(payload)
        if self.size <= PIPE_BUDGET:
            return payload, values
        self.blocks.append(shared.share(payload))
        return self.blocks[-1], values

    def __reduce__(self) -> tuple[Any, ...]:
        return LaunchUnpickler, ()


def _pack_variable(value: object) -> tuple[bytes, list[Any]]:
    pickler = Pickler("launch")
    pickler.small_tensors.limit = tensors.SMALL_GLOBAL
    payload, values = pickler.pack(value)
    # Were the surrounding pickler to refuse one of these, no worker would start.
    private.try_pickling_for_process(values, _starts_a_transfer)
    return payload, values


def _starts_a_transfer(value: object) -> bool:
    is_file = issubclass(type(value), shared.SharedFile | shared.Block)
    return is_file or protected.is_protected(value)


class LaunchUnpickler:
    """The child's side of a ``LaunchPickler``."""

    def __init__(self) -> None:
        self.values: list[Any] = []
        self.unpickler = Unpickler(self.values.__getitem__)
        self.failure: LoadFailure | None = None

    def load(
        self, main: Parcel, alone: Parcel | None, held: Parcel | None, settings: Parcel | None
    ) -> Any:
        if self.failure is None:
            try:
                # These come first, since loading a dataset can run its code.
                if settings is not None:
                    steps, environment, chosen = pickle.loads(_bytes(settings))
                    libraries.receive(steps, environment)
                if alone is not None:
                    variables.receive(
                        pickle.loads(_bytes(alone)), lambda p: load(FORMAT, p[0], alone[1][p[1]])
                    )
                if settings is not None:  # By now the program's modules have made their own.
                    libraries.apply_settings(chosen)
                result = self._unpack(main)
                for key, value in self._unpack(held).items() if held else ():
                    variables.assign(key, value)
                return result
            except Exception as error:
                self.failure = LoadFailure(f"{type(error).__name__}: {error}")
        return self.failure

    def _unpack(self, parcel: Parcel) -> Any:
        self.values[:] = parcel[1]
        return self.unpickler.unpack(_bytes(parcel))


def _bytes(parcel: Parcel) -> bytes | memoryview:
    return parcel[0].view if isinstance(parcel[0], shared.Block) else parcel[0]


class LoadFailure:
    """Stands in for a dataset that failed to load, and says why when it is used.

    Had the worker died instead, the loader would report only that it "exited unexpectedly".
    """

    def __init__(self, cause: str) -> None:
        self._cause = cause

    def _fail(self, *args: object, **kwargs: object) -> NoReturn:
        raise TransferError(f"The dataset cannot be rebuilt in a worker. {self._cause}")

    __getitem__ = __iter__ = __len__ = __call__ = __getattr__ = _fail
