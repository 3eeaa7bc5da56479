"""The globals and class attributes that a dataset's code reads, which no pickle carries."""

import argparse
import sys
import types
from collections.abc import Iterable
from typing import Any

from mpdata.diagnose.target import CheckTarget
from mpdata.process.walk import ATOMS, attributes, is_users

Key = tuple[str, str, str]  # module, class or "", name


def values_in(held: Iterable[tuple[str, Any]]) -> dict[Key, object]:
    found: dict[Key, object] = {}
    for _, value in held:
        if type(value) is types.FunctionType and is_users(value):
            names = value.__code__.co_names
            used = {name: value.__globals__[name] for name in names if name in value.__globals__}
            found |= {(value.__module__, "", name): item for name, item in used.items()}
            for module in (item for item in used.values() if type(item) is types.ModuleType):
                if is_users(types.SimpleNamespace(__module__=module.__name__)):
                    own = vars(module)
                    found |= {(module.__name__, "", n): own[n] for n in names if n in own}
        elif issubclass(type(value), type) and is_users(value):
            found |= {(value.__module__, value.__name__, k): v for k, v in vars(value).items()}
    return {
        (module.replace("__mp_main__", "__main__"), cls, name): value
        for (module, cls, name), value in found.items()
        if not name.startswith("__") and _is_plain(value)
    }


def restore(target: CheckTarget, found: dict[Key, object]) -> None:
    """Give a spawned copy the values that the caller has."""
    for (module, cls, name), value in found.items():
        owner: Any = sys.modules.get(module)
        if (owner := getattr(owner, cls, None) if cls else owner) is not None:
            setattr(owner, name, value)
    # In a spawned copy, __main__ only duplicates the globals that the script's functions read.
    in_main = {name: value for (*owner, name), value in found.items() if owner == ["__main__", ""]}
    for _, held in target.held():
        if type(held) is types.FunctionType and held.__globals__.get("__name__") == "__mp_main__":
            held.__globals__.update(in_main)


def shown(found: dict[Key, object]) -> dict[str, str]:
    return {
        ".".join(filter(None, key)).removeprefix("__main__."): repr(value)
        for key, value in found.items()
    }


def _is_plain(value: Any, depth: int = 4) -> bool:
    cls = type(value)
    if cls in (argparse.Namespace, types.SimpleNamespace):
        return _is_plain(attributes(value), depth)
    if cls in (list, tuple, dict) and depth and len(value) <= 1000:
        items = [*value, *value.values()] if cls is dict else value
        return all(_is_plain(item, depth - 1) for item in items)
    return issubclass(cls, ATOMS) and cls.__module__ != "__main__"
