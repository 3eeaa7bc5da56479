"""Reduce a value to a digest that two processes can compare, at a bounded cost."""

import collections
import contextlib
import copyreg
import dataclasses
import hashlib
import itertools
import logging
import os
import re
import sys
import types
from collections.abc import Iterable
from typing import Any

import numpy as np

from mpdata.process import definitions, kinds
from mpdata.process.walk import ATOMS, attributes, is_users

MAX_OBJECTS = 20_000
MAX_BYTES = 1 << 20
GENERATORS = {"Random", "RandomState", "Generator", "BitGenerator"}


@dataclasses.dataclass
class Summary:
    """What can be said of a value without sending it."""

    digest: bytes = b""
    digest_without_pid: bytes = b""
    is_large: bool = False  # Only a part of it went into the digest.
    is_shared: bool = False  # It holds shared memory, or an object of ``multiprocessing``.
    has_own_parts: bool = False  # It holds a handle, a lock or a random generator.


def summarise(root: object) -> Summary:
    summary, words, size = Summary(), [], 0
    seen: dict[int, object] = {}
    queue, room = collections.deque([root]), MAX_OBJECTS
    while queue:
        value = queue.popleft()
        if not issubclass(type(value), (*ATOMS, tuple, frozenset)):
            if id(value) in seen:
                continue
            seen[id(value)] = value
        try:
            word, parts, used = _describe(value, summary, max(MAX_BYTES - size, 1024))
            taken = list(itertools.islice(parts, room + 1))
        except Exception:  # It cannot be pickled.
            word, taken, used, summary.has_own_parts = type(value).__name__, [], 0, True
        size += used
        summary.is_large |= len(taken) > room or size > MAX_BYTES
        queue.extend(taken[:room])
        room -= len(taken[:room])
        words.append(word)
    text = "\0".join(words)
    summary.digest = _digest(text.encode(errors="replace"))
    text = re.sub(rf"(?<!\d){os.getpid()}(?!\d)", "<pid>", text)
    summary.digest_without_pid = _digest(text.encode(errors="replace"))
    return summary


def _digest(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=8).digest()


def _describe(value: Any, summary: Summary, room: int) -> tuple[str, Iterable[object], int]:
    """A word for the value itself, the values that it holds, and its size in bytes."""
    cls = type(value)
    if cls in (str, bytes, bytearray):
        return f"{len(value)} {value[:: len(value) // room + 1]!r}", (), len(value)
    if issubclass(cls, ATOMS):
        return repr(value), (), 0
    if cls in (list, tuple, dict):
        parts = itertools.chain.from_iterable(value.items()) if cls is dict else value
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
    return _describe_object(value, summary)


def _describe_function(function: types.FunctionType) -> tuple[str, Iterable[object], int]:
    code = function.__code__
    word = f"{definitions.module_of(function)} {function.__qualname__} {code.co_firstlineno}"
    if not is_users(function):
        return word, (), 0
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    return word, (function.__defaults__, function.__kwdefaults__, *cells), 0


def _describe_object(value: Any, summary: Summary) -> tuple[str, Iterable[object], int]:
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
        if found := attributes(value) or items:
            return "object", (cls, found, items), 0
    is_library = not is_users(cls) and package not in sys.stdlib_module_names
    if is_library and any(map(_is_generator, attributes(value).values())):
        # A random transform, such as albumentations', notes its last call in dicts.
        steady = {k: v for k, v in attributes(value).items() if type(v) is not dict}
        return "object", (cls, steady), 0
    reducer = copyreg.dispatch_table.get(cls)
    reduced: Any = reducer(value) if reducer and not is_users(cls) else value.__reduce_ex__(4)
    if isinstance(reduced, str):
        return reduced, (), 0
    return "object", itertools.chain(reduced[:3], *filter(None, reduced[3:5])), 0


def _is_generator(value: object) -> bool:
    return any(base.__name__ in GENERATORS and not is_users(base) for base in type(value).__mro__)
