"""Which objects are protected. It is kept here so that they and their types stay untouched."""

import contextlib
import copyreg
import os
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from mpdata.process import descriptors
from mpdata.process.fork import repairs as fork

T = TypeVar("T")

_objects: dict[int, Callable[[], Any]] = {}
_own_reducers: dict[type, Any] = {}


def protect(value: T) -> T:
    """Cure the value's handles at each fork, and have it pickled by ``transfer``."""
    cls, key = type(value), id(value)
    if not _own_reducers:
        fork.watch(protected)
    if cls not in _own_reducers:
        _own_reducers[cls] = copyreg.dispatch_table.get(cls)
        copyreg.pickle(cls, _reduce)
    if key not in _objects:
        try:
            _objects[key] = weakref.ref(value, lambda _, pop=_objects.pop: pop(key, None))  # type: ignore[misc]
        except TypeError:  # a slotted class with no weak references lives as long as the process
            _objects[key] = lambda: value
    with contextlib.suppress(OSError):
        descriptors.folders.add(os.getcwd())
    return value


def make_protected(make: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    return protect(make(*args))


def protected() -> list[Any]:
    return [value for get in list(_objects.values()) if (value := get()) is not None]


def is_protected(value: Any) -> bool:
    return id(value) in _objects


def is_registered(cls: type) -> bool:
    return cls in _own_reducers


def own_reducer(cls: type) -> Any:
    """The reducer that ``copyreg`` had for the class before this module's, or None."""
    return _own_reducers.get(cls)


def _reduce(value: Any) -> Any:
    from mpdata.process import transfer  # cloudpickle loads when it is first needed

    return transfer.reduce(value)
