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
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from mpdata.process.kinds import kind_of

ATOMS = (str, bytes, int, float, complex, type(None), range, pathlib.PurePath, np.generic)
OPAQUE = (*ATOMS, types.ModuleType, logging.Logger, memoryview, bytearray)
SEQUENCES = (list, tuple, collections.deque, set, frozenset)
CONTAINERS = (*SEQUENCES, dict, collections.OrderedDict, types.SimpleNamespace)
LONG = 100  # The length from which ``skip_data`` applies to a container.


def walk(
    root: object, name: str = "dataset", seen: set[int] | None = None, *, skip_data: bool = False
) -> Iterator[tuple[str, Any]]:
    """Each object under ``root`` once, nearest first, without numbers and strings.

    ``skip_data`` also leaves out the items of a long container that holds only arrays, tensors
    and the program's own records. Their classes are still visited.
    """
    seen = set() if seen is None else seen
    queue = collections.deque([(name, root)])
    while queue:
        path, value = queue.popleft()
        if id(value) in seen or issubclass(type(value), ATOMS):
            continue
        seen.add(id(value))
        yield path, value
        if skip_data and (classes := _classes_of_data(value)) is not None:
            queue.extend((cls.__name__, cls) for cls in classes)
        else:
            queue.extend(_children(path, value))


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
    installed = file.startswith(sysconfig.get_path("purelib")) or "-packages" in file
    return name == "__main__" or not installed


def _children(path: str, value: Any) -> Iterable[tuple[str, object]]:
    cls, kind = type(value), kind_of(value)
    if issubclass(cls, OPAQUE):
        return
    if issubclass(cls, np.ndarray):
        if value.dtype == object and not _only_atoms(items := value.ravel().tolist()):
            yield from ((f"{path}[{i}]", item) for i, item in enumerate(items))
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
        yield from _items(path, value)
        yield cls.__name__, cls


def _items(path: str, value: Any) -> Iterable[tuple[str, object]]:
    cls = type(value)
    if issubclass(cls, dict):
        if not _only_atoms([*dict.keys(value), *dict.values(value)]):
            for key, item in list(dict.items(value)):
                label = repr(key) if issubclass(type(key), ATOMS) else "..."
                yield f"{path}[{label}]", item
                yield f"a key of {path}", key
    elif issubclass(cls, SEQUENCES):
        base: Any = next(base for base in SEQUENCES if issubclass(cls, base))
        if not _only_atoms(items := list(base.__iter__(value))):
            yield from ((f"{path}[{i}]", item) for i, item in enumerate(items))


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


def _classes_of_data(container: Any) -> set[type] | None:
    """The classes in a long container of plain records, or None if it may hold anything else.

    It goes level by level, which is many times faster than a visit to each object.
    """
    if type(container) not in (list, tuple, dict) or len(container) < LONG:
        return None
    classes: set[type] = set()
    values = gc.get_referents(container)
    for _ in range(6):
        nested = set()
        for cls in set(map(type, values)):
            if issubclass(cls, ATOMS) or (cls.__module__, cls.__name__) == ("torch", "Tensor"):
                continue
            if issubclass(cls, type):
                classes.update(value for value in values if type(value) is cls)
            elif issubclass(cls, np.ndarray):
                if any(value.dtype.hasobject for value in values if type(value) is cls):
                    return None
            elif cls in CONTAINERS or is_users(cls):
                nested.add(cls)
            else:
                return None
        holders = {id(value): value for value in values if type(value) in nested}
        if not holders:
            return classes
        if any(map(kind_of, {type(value): value for value in holders.values()}.values())):
            return None
        values = gc.get_referents(*holders.values())
    return None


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
