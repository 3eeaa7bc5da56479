"""Carry the attributes of a handle, whether its library or its user set them, to the new one."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mpdata.process.kinds import Recipe

PLAIN = (type(None), int, float, complex, str, bytes, np.ndarray, np.generic)


def keeping_attributes(handle: object, recipe: Recipe, *rebuilt: str) -> Recipe:
    """The recipe, extended to set the handle's attributes, except those that it rebuilds itself.

    A private name may be the library's own lock or pointer, so it goes only with plain data.
    """
    found = {
        name: value
        for name, value in getattr(handle, "__dict__", {}).items()
        if name not in rebuilt and (not name.startswith("_") or _is_plain(value))
    }
    return (with_attributes, (*recipe, found)) if found else recipe


def with_attributes(opener: Callable[..., Any], args: tuple[Any, ...], found: dict) -> object:
    handle = opener(*args)
    for name, value in found.items():
        if not name.startswith("_") or name not in vars(handle):
            vars(handle)[name] = value
    return handle


def _is_plain(value: object) -> bool:
    if isinstance(value, dict):
        return all(map(_is_plain, value.items()))
    if isinstance(value, list | tuple | set):
        return all(map(_is_plain, value))
    return isinstance(value, PLAIN)
