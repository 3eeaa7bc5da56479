"""Reduce items and generators to short strings that two processes can compare."""

import hashlib
import random
import reprlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from mpdata.process.generators import as_generator, global_generators, state_digest
from mpdata.process.walk import ATOMS, attributes

MAX_PARTS, MAX_DEPTH = 32, 8
GLOBAL_GENERATORS = global_generators()


def digest(value: object) -> str:
    data = value if isinstance(value, bytes) else ascii(value).encode()
    return hashlib.blake2b(data, digest_size=6).hexdigest()


def leaves(value: Any, path: str = "item", depth: int = MAX_DEPTH) -> Iterator[tuple[str, str]]:
    """The path of each part of an item, and a description that changes whenever the part does."""
    cls = type(value)
    if issubclass(cls, ATOMS):
        text = reprlib.repr(value)
        yield path, text if text == repr(value) else f"{text} #{digest(value)}"
    elif (data := _bytes_of(value)) is not None:
        shape = list(getattr(value, "shape", ()))
        yield path, f"{getattr(value, 'dtype', cls.__name__)}{shape or ''} #{digest(data)}"
    elif not depth:
        yield path, cls.__name__
    elif issubclass(cls, set | frozenset):
        yield path, "set #" + digest(sorted(list(leaves(part, "", depth - 1)) for part in value))
    else:
        if issubclass(cls, Mapping):
            parts = [(f"[{k!r}]" if isinstance(k, ATOMS) else "[...]", v) for k, v in value.items()]
        elif issubclass(cls, list | tuple | np.ndarray):
            items = value.flat if issubclass(cls, np.ndarray) else value
            parts = [(f"[{n}]", part) for n, part in enumerate(items)]
        else:
            parts = [(f".{name}", part) for name, part in attributes(value).items()]
        found = [leaf for step, part in parts for leaf in leaves(part, path + step, depth - 1)]
        if len(parts) > MAX_PARTS or not parts:
            found = [(path, f"{cls.__name__} of {len(parts)} #{digest(sorted(found))}")]
        yield from found


def _bytes_of(value: Any) -> bytes | None:
    cls = type(value)
    if issubclass(cls, torch.Tensor):
        if value.layout is not torch.strided or value.is_meta or value.is_nested:
            return b""
        value = value.dequantize() if value.is_quantized else value.detach()
        flat = torch.empty(value.numel(), dtype=value.dtype, device="cpu")
        return flat.copy_(value.reshape(-1)).view(torch.uint8).numpy().tobytes()
    if issubclass(cls, np.ndarray):
        return None if value.dtype.hasobject else value.tobytes()
    if cls.__module__.startswith("PIL.") and hasattr(cls, "tobytes"):
        return value.tobytes()
    if cls.__module__.startswith("pandas") and hasattr(cls, "to_csv"):
        return value.to_csv().encode()
    return bytes(value) if cls in (bytearray, memoryview) else None


def tensor_sizes(value: Any, depth: int = MAX_DEPTH) -> list[int]:
    """The bytes of each tensor in a batch."""
    if issubclass(type(value), torch.Tensor):
        return [value.numel() * value.element_size()]
    if issubclass(type(value), ATOMS) or not depth:
        return []
    parts = value.values() if issubclass(type(value), Mapping) else attributes(value).values()
    parts = value if issubclass(type(value), list | tuple) else parts
    return [size for part in parts for size in tensor_sizes(part, depth - 1)]


def state_of(value: Any) -> str | None:
    """A digest of a random generator's state. None for anything else."""
    generator = as_generator(value)
    return None if generator is None else state_digest(generator.get_state())


def global_states() -> dict[str, str | None]:
    return {name: state_of(generator) for name, generator in GLOBAL_GENERATORS.items()}


def seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed + 1_000_003)
    torch.default_generator.manual_seed(seed + 2_000_003)
