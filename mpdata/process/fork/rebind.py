"""Put one object in the place of another, wherever it is held."""

import gc
import types
from typing import Any

from mpdata.process.walk import attributes


def rebind(old: object, new: object, known: list[Any]) -> None:
    """Replace ``old`` in its holders. ``known`` adds those that the garbage collector may miss."""
    for holder in {id(value): value for value in (*known, *gc.get_referrers(old))}.values():
        cls = type(holder)
        if issubclass(cls, dict):
            for key in [key for key, value in dict.items(holder) if value is old]:
                dict.__setitem__(holder, key, new)
        elif issubclass(cls, list) and holder is not known:
            for position in [n for n, value in enumerate(list.__iter__(holder)) if value is old]:
                list.__setitem__(holder, position, new)
        elif issubclass(cls, tuple):
            holds_old = any(value is old for value in tuple.__iter__(holder))
            if holds_old and id(holder) in map(id, known):
                items = [new if value is old else value for value in tuple.__iter__(holder)]
                rebind(holder, tuple.__new__(cls, items), known)
        elif cls is types.CellType:
            holder.cell_contents = new
        elif cls is types.FunctionType:
            if holder.__defaults__ is old:
                holder.__defaults__ = new
        elif cls is types.BuiltinMethodType and holder.__self__ is old:
            rebind(holder, getattr(new, holder.__name__), known)
        if issubclass(cls, type):
            for name in [name for name, value in vars(holder).items() if value is old]:
                setattr(holder, name, new)
        else:
            for name in [name for name, value in attributes(holder).items() if value is old]:
                object.__setattr__(holder, name, new)
