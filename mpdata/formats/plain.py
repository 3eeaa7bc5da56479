"""``to_plain``: values that JSON and msgpack can write."""

import argparse
import collections
import dataclasses
import os
import types
from collections.abc import Mapping, MappingView, Set
from typing import Any

import numpy as np

from mpdata.errors import ArgumentError

SCALARS = (bool, int, float, str, bytes, type(None))


def to_plain(value: Any) -> Any:
    """Convert tensors and arrays to plain Python values, which JSON or msgpack can write.

    They may be on any device, come from any framework, and be nested at any depth.

    | Value | Becomes |
    |---|---|
    | A tensor or array | A list, or a number if it has no dimensions |
    | A mapping, dataclass, namespace or DataFrame | A dict |
    | A tuple | A tuple |
    | Any other collection | A list |
    | A path | A str |
    | A complex number | ``[real, imaginary]`` |
    | Anything else | The same object |

    Args:
        value: What to convert, such as a dict of metrics. It is not changed.

    Returns:
        The converted value.

    Raises:
        ArgumentError: The value contains itself or is nested too deeply, or a dict's key has no
            plain form that differs from the other keys.

    Example:
        >>> mpdata.to_plain({"loss": torch.tensor(0.5), "counts": np.array([1, 2])})
        {'loss': 0.5, 'counts': [1, 2]}
    """
    try:
        return _plain(value)
    except RecursionError:
        raise ArgumentError("value contains itself, or is nested too deeply.") from None


def _plain(value: Any) -> Any:
    # On the class: a dot-dict answers any question about an attribute with a KeyError.
    cls = type(value)
    if cls in SCALARS:
        return value
    if isinstance(value, Mapping):
        return _dict(value)
    if isinstance(value, tuple):
        return tuple(map(_plain, value))
    if isinstance(value, list | Set | MappingView | collections.deque | range):
        return list(map(_plain, value))  # type: ignore[arg-type]
    if isinstance(value, np.floating):  # a long double's tolist() is a long double
        return float(value)
    if isinstance(value, complex | np.complexfloating):
        return [float(value.real), float(value.imag)]
    if hasattr(cls, "tolist"):
        return _plain(_dense(value).tolist())
    if hasattr(cls, "columns") and hasattr(cls, "to_dict"):
        return _dict(value.to_dict("list"))
    if hasattr(cls, "__array__"):
        return _plain(np.asarray(value))
    if dataclasses.is_dataclass(cls):
        return _dict({field.name: getattr(value, field.name) for field in dataclasses.fields(cls)})
    if isinstance(value, types.SimpleNamespace | argparse.Namespace):
        return _dict(vars(value))
    return os.fsdecode(value) if isinstance(value, os.PathLike) else value


def _dense(tensor: Any) -> Any:
    """The tensor in a form whose ``tolist`` gives its values."""
    if getattr(tensor, "is_quantized", False):
        return tensor.dequantize()
    if str(getattr(tensor, "layout", "")).startswith("torch.sparse"):
        return tensor.to_dense()
    if str(getattr(tensor, "dtype", "")) == "paddle.bfloat16":  # it would give the raw bits
        return tensor.astype("float32")
    return tensor


def _dict(mapping: Mapping[Any, Any]) -> dict[Any, Any]:
    plain = {}
    for key, item in mapping.items():
        name = _plain(key)
        if isinstance(name, list | dict) or name in plain:
            raise ArgumentError(f"The key {key!r} has no plain form of its own. Use str keys.")
        plain[name] = _plain(item)
    return plain
