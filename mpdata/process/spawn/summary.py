"""Reduce a value to a digest that two processes can compare, at a bounded cost."""

import collections
import contextlib
import copyreg
import dataclasses
import functools
import hashlib
import itertools
import logging
import os
import re
import sys
import types
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from mpdata.process import definitions, kinds
from mpdata.process.walk import ATOMS, attributes, is_users

MAX_OBJECTS = 20_000
MAX_BYTES = 1 << 20
GENERATORS = {"Random", "RandomState", "Generator", "BitGenerator"}
CONTAINERS = (*ATOMS, dict, list, tuple, collections.deque, np.ndarray, functools.partial)


@dataclasses.dataclass
class Summary:
    """What can be said of a value without sending it."""

    digest: bytes = b""
    digest_without_pid: bytes = b""
    steady_digest: bytes = b""  # Also without the attributes that workers fill in.
    is_large: bool = False  # Only a part of it went into the digest.
    is_shared: bool = False  # It holds shared memory, or an object of ``multiprocessing``.
    has_own_parts: bool = False  # It holds a handle, a lock or a random generator.


class _Filled(dict[str, Any]):
    """The attributes of one object that the code for items writes to."""


def summarise(root: object, filled: Collection[str] = ()) -> Summary:
    """``filled`` names the attributes that ``steady_digest`` leaves out."""
    search = _Search(filled)
    steady = search.text([root])
    text = "\0".join([steady, search.text([dict(one) for one in search.put_off], is_last=True)])
    summary = search.summary
    summary.digest = _digest(text.encode(errors="replace"))
    summary.digest_without_pid, summary.steady_digest = (
        _digest(re.sub(rf"(?<!\d){os.getpid()}(?!\d)", "<pid>", part).encode(errors="replace"))
        for part in (text, steady)
    )
    return summary


class _Search:
    """Describes values, nearest first, until the budget is spent."""

    def __init__(self, filled: Collection[str]) -> None:
        self.summary, self.put_off = Summary(), list[_Filled]()
        self._filled, self._size, self._room = filled, 0, MAX_OBJECTS
        self._seen: dict[int, object] = {}

    def text(self, roots: list[object], is_last: bool = False) -> str:
        """The words for the roots and all that they hold.

        A library's object with a lock or a handle inside, such as a client or a pool, counts by its
        class alone, since its insides change with each use and differ between processes.
        """
        words: list[tuple[str, int | None]] = []  # Each with the library object that it is part of.
        clients: set[int | None] = set()
        queue = collections.deque[tuple[object, int | None]]((root, None) for root in roots)
        while queue:
            value, owner = queue.popleft()
            if owner in clients or not self._is_new(value):
                continue
            if type(value) is _Filled and not is_last:
                self.put_off.append(value)
                continue
            if owner is None and _is_library_object(value):
                words.append((type(value).__name__, None))
                owner = id(value)
            word, parts, is_own = self._visit(value)
            if is_own and owner is not None and owner != id(value):
                clients.add(owner)
            words.append((word, owner))
            queue.extend((part, owner) for part in parts)
        return "\0".join(word for word, owner in words if owner not in clients)

    def _is_new(self, value: object) -> bool:
        if issubclass(type(value), (*ATOMS, tuple, frozenset)):
            return True
        is_new, self._seen[id(value)] = id(value) not in self._seen, value
        return is_new

    def _visit(self, value: object) -> tuple[str, list[object], bool]:
        """The value's word and parts, and whether it is a handle or cannot be pickled."""
        try:
            room = max(MAX_BYTES - self._size, 1024)
            word, parts, used = _describe(value, self.summary, room, self._filled)
            taken = list(itertools.islice(parts, self._room + 1))
        except Exception:
            self.summary.has_own_parts = True
            return type(value).__name__, [], True
        self._size += used
        self.summary.is_large |= len(taken) > self._room or self._size > MAX_BYTES
        del taken[self._room :]
        self._room -= len(taken)
        return word, taken, not issubclass(type(value), CONTAINERS) and bool(kinds.kind_of(value))


def _is_library_object(value: object) -> bool:
    """Whether it is a library's, and more than a container for the program's own values."""
    cls = type(value)
    is_container = issubclass(cls, CONTAINERS) or cls.__module__ == "builtins"
    return not (is_container or is_users(cls) or cls.__name__.endswith("Namespace"))


def _digest(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=8).digest()


def _describe(
    value: Any, summary: Summary, room: int, filled: Collection[str]
) -> tuple[str, Iterable[object], int]:
    """A word for the value itself, the values that it holds, and its size in bytes."""
    cls = type(value)
    if cls in (str, bytes, bytearray):
        return f"{len(value)} {value[:: len(value) // room + 1]!r}", (), len(value)
    if issubclass(cls, ATOMS):
        return repr(value), (), 0
    if cls in (list, tuple, dict, _Filled):
        parts = value if cls in (list, tuple) else itertools.chain.from_iterable(value.items())
        return f"{cls.__name__} {len(value)}", parts, 0
    if cls in (set, frozenset):  # Its order differs between processes.
        if len(value) > MAX_OBJECTS:
            return f"set {len(value)}", (), MAX_BYTES + 1
        return f"set {len(value)}", sorted(value, key=repr), 0
    if issubclass(cls, types.ModuleType | logging.Logger):
        return definitions.usual_name(vars(value).get("__name__") or value.name), (), 0
    if issubclass(cls, type):
        return f"{definitions.usual_name(value.__module__)}.{value.__qualname__}", (), 0
    if functions := definitions.functions_of(value):
        return _describe_function(functions[0])
    if cls is types.MethodType:
        return "method", (value.__func__.__name__, value.__self__), 0
    if issubclass(cls, getattr(sys.modules.get("torch"), "Tensor", ())):
        summary.is_shared |= value.is_shared()
        if value.device.type != "cpu":
            raise TypeError
        value = value.detach()
        with contextlib.suppress(TypeError):  # numpy lacks the dtype.
            return "tensor", (value.numpy(),), 0
        return f"{value.dtype} {value.shape}", (value.reshape(-1)[:room].float(),), value.nbytes
    if issubclass(cls, np.ndarray) and kinds.recipe(value) is None:
        word, step = f"{value.dtype} {value.shape}", value.nbytes // room + 1
        if value.dtype.hasobject:
            return word, value.flat, 0
        # A large array is sampled thinly, since each element may be on a page of its own.
        sample = value.flat[:: step if step == 1 else value.size // 4096 + 1]
        return f"{word} {_digest(sample.tobytes()).hex()}", (), value.nbytes
    return _describe_object(value, summary, filled)


def _describe_function(function: types.FunctionType) -> tuple[str, Iterable[object], int]:
    code = function.__code__
    word = f"{definitions.module_of(function)} {function.__qualname__} {code.co_firstlineno}"
    if not is_users(function):
        return word, (), 0
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    return word, (function.__defaults__, function.__kwdefaults__, *cells), 0


def _describe_object(
    value: Any, summary: Summary, filled: Collection[str]
) -> tuple[str, Iterable[object], int]:
    cls = type(value)
    package = cls.__module__.partition(".")[0]
    if package == "multiprocessing":
        summary.is_shared = summary.has_own_parts = True
        is_number = cls.__name__ == "Synchronized"
        return cls.__name__, [value.get_obj().value] if is_number else (), 0
    if _is_generator(value) or package == "mpdata":
        summary.has_own_parts = True
        return cls.__name__, (), 0
    if kinds.kind_of(value):
        summary.has_own_parts = True
        names = [getattr(value, name, None) for name in ("filename", "name")]
        return cls.__name__, [name for name in names if isinstance(name, str | os.PathLike)], 0
    if is_users(cls) and (hasattr(cls, "__getattr__") or not issubclass(cls, list | dict | tuple)):
        items = dict(dict.items(value)) if issubclass(cls, dict) else None
        if (found := attributes(value)) or items or (cls.__base__ is object and cls.__dictoffset__):
            written = _Filled({name: found.pop(name) for name in list(found) if name in filled})
            return "object", (cls, found, items, written), 0
    is_library = not is_users(cls) and package not in sys.stdlib_module_names
    if is_library and any(map(_is_generator, attributes(value).values())):
        # A random transform, such as albumentations', notes its last call in dicts.
        steady = {k: v for k, v in attributes(value).items() if type(v) is not dict}
        return "object", (cls, steady), 0
    if is_library:  # Reducing a buffer, such as a column of Arrow's, would copy all of it.
        with contextlib.suppress(TypeError, ValueError, BufferError):
            return cls.__name__, (np.frombuffer(memoryview(value), np.uint8),), 0
    reducer = copyreg.dispatch_table.get(cls)
    reduced: Any = reducer(value) if reducer and not is_users(cls) else value.__reduce_ex__(4)
    if isinstance(reduced, str):
        return reduced, (), 0
    return "object", itertools.chain(reduced[:3], *filter(None, reduced[3:5])), 0


def _is_generator(value: object) -> bool:
    return any(base.__name__ in GENERATORS and not is_users(base) for base in type(value).__mro__)
