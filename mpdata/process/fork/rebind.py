"""Put one object in the place of another, for a handle that cannot be repaired in place."""

import gc
import types
from typing import Any

from mpdata.process.walk import attributes


def rebind(pairs: list[tuple[Any, Any]], known: list[Any]) -> None:
    """Replace the first of each pair by the second, wherever it is held.

    A search with a budget can miss a holder, and the garbage collector does not track a tuple or
    dict of plain values. So both are asked, and ``known`` is what the search found.
    """
    if not pairs:
        return
    new = {id(old): value for old, value in pairs}
    known += _neighbours(known, set(new))
    known_ids, rebuilt = set(map(id, known)), []
    holders = {id(one): one for one in (*known, *gc.get_referrers(*[old for old, _ in pairs]))}
    for holder in holders.values():
        cls = type(holder)
        if issubclass(cls, dict):
            for key, value in [pair for pair in dict.items(holder) if id(pair[1]) in new]:
                dict.__setitem__(holder, key, new[id(value)])
        elif issubclass(cls, list) and holder is not known:
            if not new.keys().isdisjoint(map(id, list.__iter__(holder))):
                items = [new.get(id(value), value) for value in list.__iter__(holder)]
                list.__setitem__(holder, slice(None), items)
        elif issubclass(cls, tuple) and id(holder) in known_ids:
            if not new.keys().isdisjoint(map(id, tuple.__iter__(holder))):
                items = [new.get(id(value), value) for value in tuple.__iter__(holder)]
                rebuilt.append((holder, tuple.__new__(cls, items)))
        elif cls is types.CellType:
            holder.cell_contents = new[id(holder.cell_contents)]
        elif cls is types.FunctionType and id(holder.__defaults__) in new:
            holder.__defaults__ = new[id(holder.__defaults__)]
        elif cls is types.BuiltinMethodType and id(holder.__self__) in new:
            rebuilt.append((holder, getattr(new[id(holder.__self__)], holder.__name__)))
        is_class = issubclass(cls, type)
        for name, value in list((vars(holder) if is_class else attributes(holder)).items()):
            if id(value) in new:
                (setattr if is_class else object.__setattr__)(holder, name, new[id(value)])
    rebind(rebuilt, known)


def _neighbours(known: list[Any], old: set[int]) -> list[Any]:
    """All the records of a container in which one holds a handle. The search saw only a sample."""
    parts = ((one, (*gc.get_referents(one), *attributes(one).values())) for one in known)
    holding = {id(one) for one, values in parts if not old.isdisjoint(map(id, values))}
    contents = (gc.get_referents(one) for one in known if type(one) in (list, tuple, dict))
    return [one for items in contents if not holding.isdisjoint(map(id, items)) for one in items]
