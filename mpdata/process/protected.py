"""Which objects are protected. The tables are kept here so that the objects stay untouched."""

import itertools
import weakref
from collections.abc import Callable
from typing import Any

# For each class with protected instances, the reducer that ``copyreg`` had before mpdata's.
own_reducers: dict[type, Callable[[Any], Any] | None] = {}
# By id: a reference to the object, and the function that makes a protected copy of it.
_objects: dict[int, tuple[Callable[[], object], Callable[..., object]]] = {}


def add(value: object, rebuild: Callable[..., object]) -> None:
    """Record the value. Its copies are made by ``rebuild(make, args)``, not ``make(*args)``."""
    key, pop = id(value), _objects.pop
    if key not in _objects:
        try:
            _objects[key] = weakref.ref(value, lambda _: pop(key, None)), rebuild
        except TypeError:  # Without weak references, the object lives as long as the process.
            _objects[key] = (lambda: value), rebuild


def instances(limit: int) -> list[Any]:
    """The newest protected objects, newest first."""
    newest = list(itertools.islice(reversed(_objects.values()), limit))
    return [value for get, _ in newest if (value := get()) is not None]


def is_protected(value: object) -> bool:
    return id(value) in _objects


def keep_protected(value: object, reduced: tuple[Any, ...]) -> tuple[Any, ...]:
    """Change a reduction of the value so that the copy is protected if the value is."""
    if not is_protected(value):
        return reduced
    _, rebuild = _objects[id(value)]
    return rebuild, reduced[:2], *reduced[2:]
