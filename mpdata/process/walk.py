"""Visit everything that an object holds, with the attribute path of each value.

No code of the objects runs: no property, no ``__getattr__``, no ``__iter__``.
"""

import collections
import contextlib
import functools
import gc
import logging
import pathlib
import sys
import sysconfig
import types
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any

import numpy as np

from mpdata.process.kinds import kind_of

ATOMS = (str, bytes, int, float, complex, type(None), range, pathlib.PurePath, np.generic)
OPAQUE = (*ATOMS, types.ModuleType, logging.Logger, memoryview, bytearray)
SEQUENCES = (list, tuple, collections.deque, set, frozenset)
RETRIES = 100
PACKAGES = sysconfig.get_path("purelib")  # This imports a module, which a fork hook must not do.


def walk(
    root: object,
    name: str = "dataset",
    seen: set[int] | None = None,
    *,
    budget: int | None = None,
    only_held: bool = False,
) -> Iterator[tuple[str, Any]]:
    """Each object under ``root`` once, nearest first, without numbers and strings.

    Args:
        name: How each path begins.
        seen: The ids of objects to leave out. Those that are visited are added.
        budget: The most objects to visit. With it, a container gives at most
            ``sample_size(budget)`` of its items, so the time does not grow with the data.
        only_held: Leave out the objects that only a class or a global leads to.
    """
    seen = set() if seen is None else seen
    queue: collections.deque[tuple[str, object]] = collections.deque()
    found: Iterable[tuple[str, object]] = [(name, root)]
    queued: set[int] = set()
    while True:
        for path, value in found:
            if len(queued) == budget:
                break
            if only_held and (not path.startswith(name) or ".<global>." in path):
                continue
            if not (id(value) in queued or id(value) in seen or issubclass(type(value), ATOMS)):
                queued.add(id(value))
                queue.append((path, value))
        if not queue:
            return
        path, value = queue.popleft()
        seen.add(id(value))
        yield path, value
        found = _children(path, value, budget and sample_size(budget))


def sample_size(budget: int) -> int:
    """How many items of one container a walk with this budget looks at."""
    return max(2, budget // 16)


def is_sampled(visited: list[Any], budget: int) -> bool:
    """Whether a walk with this budget, which visited these objects, may have left some out."""
    sizes = (
        base.__len__(value)
        for value in visited
        for base in (dict, *SEQUENCES)
        if issubclass(type(value), base)
    )
    return len(visited) >= budget or max(sizes, default=0) > sample_size(budget)


def attributes(value: object) -> dict[str, Any]:
    """The instance dict and the filled slots."""
    found: dict[str, Any] = {}
    with contextlib.suppress(AttributeError, TypeError):
        found.update(dict.items(object.__getattribute__(value, "__dict__")))
    for cls in type(value).__mro__:
        if "__slots__" in vars(cls):
            for name, slot in vars(cls).items():
                if isinstance(slot, types.MemberDescriptorType):
                    with contextlib.suppress(AttributeError):
                        found[name] = slot.__get__(value)
    return found


def is_users(definition: object) -> bool:
    """Whether a class or function comes from the program and not from an installed library."""
    return _is_users_module(str(getattr(definition, "__module__", None)))


@functools.cache
def _is_users_module(name: str) -> bool:
    package = name.partition(".")[0]
    if package == "mpdata" or package in sys.stdlib_module_names:
        return False
    file = str(getattr(sys.modules.get(name), "__file__", ""))
    installed = file.startswith(PACKAGES) or "-packages" in file
    return name == "__main__" or not installed


def _children(path: str, value: Any, sample: int | None) -> Iterable[tuple[str, object]]:
    cls, kind = type(value), kind_of(value)
    if issubclass(cls, OPAQUE):
        return
    if issubclass(cls, np.ndarray):
        if value.dtype == object:
            flat = np.asarray(value).flat
            yield from ((f"{path}[{i}]", flat[i]) for i in _positions(len(flat), sample))
    elif kind and kind.reopens:
        # Visit only what the handle reads from, because an archive's table of members can be huge.
        for name in kind.reads_from:
            with contextlib.suppress(AttributeError, ValueError):  # It is absent or detached.
                yield f"{path}.{name}", getattr(value, name)
    elif issubclass(cls, type):
        if is_users(value):
            yield from ((f"{value.__name__}.{k}", v) for k, v in list(vars(value).items()))
            yield from ((base.__name__, base) for base in value.__bases__)
    elif cls is types.FunctionType:
        yield from _function_children(path, value)
    elif cls in (types.MethodType, types.BuiltinMethodType):
        yield f"{path}.__self__", value.__self__
        yield path, getattr(value, "__func__", None)
    elif cls in (staticmethod, classmethod, property):
        yield path, value.fget if cls is property else value.__func__
    else:
        if issubclass(cls, functools.partial):
            yield from ((f"{path}.{k}", getattr(value, k)) for k in ("func", "args", "keywords"))
        yield from ((f"{path}.{k}", v) for k, v in attributes(value).items())
        yield from _items(path, value, sample)
        yield cls.__name__, cls


def _items(path: str, value: Any, sample: int | None) -> Iterable[tuple[str, object]]:
    cls = type(value)
    if issubclass(cls, dict):
        pairs = dict.items(value)
        if sample and len(pairs) > sample:  # Only the two ends of a dict are quick to reach.
            half = sample // 2
            chosen = _listed(lambda: chain(islice(pairs, half), islice(reversed(pairs), half)))
        elif not sample and _only_atoms([*dict.keys(value), *dict.values(value)]):
            return
        else:
            chosen = _listed(lambda: pairs)
        for key, item in chosen:
            label = repr(key) if issubclass(type(key), ATOMS) else "..."
            yield f"{path}[{label}]", item
            yield f"a key of {path}", key
    elif issubclass(cls, SEQUENCES):
        base: Any = next(base for base in SEQUENCES if issubclass(cls, base))
        if sample and base in (list, tuple):
            with contextlib.suppress(IndexError):  # Another thread has shortened it.
                for i in _positions(base.__len__(value), sample):
                    yield f"{path}[{i}]", base.__getitem__(value, i)
        else:
            items = _listed(lambda: islice(base.__iter__(value), sample))
            if sample or not _only_atoms(items):
                yield from ((f"{path}[{i}]", item) for i, item in enumerate(items))


def _listed(items: Callable[[], Iterable[Any]]) -> list[Any]:
    """A list of a container's items. It starts again if another thread changes the container."""
    for _ in range(RETRIES):
        with contextlib.suppress(RuntimeError):
            return list(items())
    return list(items())


def _positions(length: int, sample: int | None) -> Iterable[int]:
    """Every position, or a sample that is spread evenly from the first to the last."""
    if not sample or length <= sample:
        return range(length)
    return (n * (length - 1) // (sample - 1) for n in range(sample))


def _function_children(path: str, function: types.FunctionType) -> Iterable[tuple[str, object]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The cell is empty.
            yield f"{path}.<closure>.{name}", cell.cell_contents
    yield f"{path}.__defaults__", function.__defaults__
    yield f"{path}.__kwdefaults__", function.__kwdefaults__
    if is_users(function):
        codes = [function.__code__]
        for code in codes:
            codes.extend(const for const in code.co_consts if isinstance(const, types.CodeType))
            for name in code.co_names:
                if name in function.__globals__:
                    yield f"{path}.<global>.{name}", function.__globals__[name]


def _only_atoms(values: list[object]) -> bool:
    """Whether the values are plain data. It is quick, even for a million tuples of strings."""
    for _ in range(4):
        nested = {cls for cls in set(map(type, values)) if not issubclass(cls, ATOMS)}
        if not nested <= {tuple, list, dict}:
            return False
        if not nested:
            return True
        values = gc.get_referents(*[value for value in values if type(value) in nested])
    return False
