"""A class as a whole: its ancestors, methods and attributes, across files."""

import ast
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from mpdata.migrate.analysis import names
from mpdata.migrate.analysis.names import FUNCTIONS, Binding, remembered

BUILDING = ("__init__", "__post_init__", "__new__")
SERVING = ("__getitem__", "__getitems__", "__iter__", "__next__", "__call__", "forward")


@remembered
def lineage(cls: Any) -> list[Any]:
    """The class and those of its ancestors whose source is at hand, nearest first."""
    found = [cls]
    for current in found:
        for base in map(names.definition, _bases(current)):
            if isinstance(base, ast.ClassDef) and base not in found:
                found.append(base)
    return found


def _bases(cls: Any) -> list[Any]:
    return [base.value if isinstance(base, ast.Subscript) else base for base in cls.bases]


@remembered
def base_names(cls: Any) -> list[str]:
    """The full names of all ancestors, as far as they are known."""
    bases = [base for current in lineage(cls) for base in _bases(current)]
    return [names.qualified(base) or names.dotted(base) for base in bases]


@remembered
def methods(cls: Any) -> dict[str, list[Any]]:
    """By name, the nearest first."""
    table = defaultdict(list)
    for node in (node for current in lineage(cls) for node in current.body):
        if isinstance(node, FUNCTIONS):
            table[node.name].append(node)
    return dict(table)


def pickles_itself(cls: Any) -> bool:
    return any(name in methods(cls) for name in ("__getstate__", "__reduce__", "__reduce_ex__"))


def mentions(cls: Any, *wanted: str) -> bool:
    return any(word in names.words(current) for current in lineage(cls) for word in wanted)


def owner(node: Any) -> Any:
    """The class in whose body a node lies, or None."""
    return next((outer for outer in names.around(node) if isinstance(outer, ast.ClassDef)), None)


def own_attribute(node: Any) -> str:
    """``x`` for ``self.x``, else ""."""
    return (
        node.attr if isinstance(node, ast.Attribute) and names.dotted(node.value) == "self" else ""
    )


@remembered
def attributes(cls: Any) -> dict[str, list[Binding]]:
    """What the methods of a class and its ancestors put on ``self``."""
    table: dict[str, list[Binding]] = defaultdict(list)
    for current in lineage(cls):
        for (scope, name), found in names.bindings(current.source).items():
            if name.startswith("self.") and name.count(".") == 1 and scope.scope is current:
                table[name[5:]] += found
        for method in current.body:
            if "cached_property" in map(names.last_name, getattr(method, "decorator_list", [])):
                returns = [node for node in names.within(method) if isinstance(node, ast.Return)]
                table[method.name] += [Binding(node, node.value) for node in returns if node.value]
    return dict(table)


def uses(cls: Any, attribute: str) -> list[Any]:
    """Every ``self.attribute`` in the class and its ancestors."""
    nodes = (node for current in lineage(cls) for node in names.within(current))
    return [node for node in nodes if own_attribute(node) == attribute]


def outside_uses(cls: Any, attribute: str) -> list[Any]:
    """What may be the same attribute, in a subclass or on an instance, in any checked file."""
    return [
        node
        for source in cls.source.project.mentioning(rf"\.{attribute}\b")
        for node in source.nodes(ast.Attribute)
        if node.attr == attribute and _may_be_on(cls, node)
    ]


def _may_be_on(cls: Any, node: Any) -> bool:
    if own_attribute(node):
        return owner(node) is not None and cls in lineage(owner(node))[1:]
    return not names.qualified(node)  # else it belongs to a module


def reached(cls: Any, entries: Iterable[str]) -> list[Any]:
    """These methods, and the methods, properties and functions that they use."""
    table = methods(cls)
    return with_callees([table[name][0] for name in entries if name in table], table)


def with_callees(start: list[Any], table: dict[str, list[Any]] | None = None) -> list[Any]:
    found, table = list(start), table or {}
    for function in found:
        for node in names.within(function):
            more = []
            if name := own_attribute(node):
                more = table.get(name, [])[:1]
            elif isinstance(node, ast.Attribute) and "super" in names.words(node.value):
                more = table.get(node.attr, [])
            elif isinstance(node, ast.Call):
                more = [names.definition(node.func)]
            found += [new for new in more if isinstance(new, FUNCTIONS) and new not in found]
    return found


@remembered
def building(cls: Any) -> list[Any]:
    """The code that runs as an instance is made."""
    return reached(cls, BUILDING)


@remembered
def serving(cls: Any) -> list[Any]:
    """The code that runs in a worker."""
    return reached(cls, SERVING)
