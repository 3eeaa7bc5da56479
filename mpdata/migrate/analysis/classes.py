"""A class as a whole: its base classes, methods and attributes, across files."""

import ast
from collections.abc import Iterable, Iterator

from mpdata.migrate.analysis import names, nodes
from mpdata.migrate.analysis.names import Binding
from mpdata.migrate.analysis.nodes import Function, N
from mpdata.migrate.analysis.sources import Source

MAX_FUNCTIONS = 300  # followed from one place, so that a large library is still checked quickly
_ITEM_METHODS = ("__getitem__", "__getitems__", "__iter__", "__next__")
WORKER_METHODS = (*_ITEM_METHODS, "__call__", "forward")


@nodes.cached
def hierarchy(cls: ast.ClassDef) -> list[ast.ClassDef]:
    """The class and all its base classes whose source is available, nearest first."""
    found = [cls]
    for current in found:
        for base in map(names.definition, _bases(current)):
            if isinstance(base, ast.ClassDef) and base not in found:
                found.append(base)
    return found


def _bases(cls: ast.ClassDef) -> list[ast.expr]:
    return [base.value if isinstance(base, ast.Subscript) else base for base in cls.bases]


@nodes.cached
def base_names(cls: ast.ClassDef) -> list[str]:
    """The qualified names of all base classes, as far as they are known."""
    bases = [base for current in hierarchy(cls) for base in _bases(current)]
    return [names.qualified(base) or nodes.dotted(base) for base in bases]


def library_bases(cls: ast.ClassDef) -> list[str]:
    """The qualified names of the base classes whose source is not available."""
    bases = [base for current in hierarchy(cls) for base in _bases(current)]
    return [names.qualified(b) or nodes.dotted(b) for b in bases if not names.definition(b)]


@nodes.cached
def methods(cls: ast.ClassDef) -> dict[str, list[Function]]:
    """Every definition of each method, nearest first."""
    table: dict[str, list[Function]] = {}
    for node in (node for current in hierarchy(cls) for node in current.body):
        if isinstance(node, Function):
            table.setdefault(node.name, []).append(node)
    return table


def resolve(cls: ast.ClassDef, *wanted: str) -> list[Function]:
    """The nearest definition of each of these methods that the class has."""
    return [methods(cls)[name][0] for name in wanted if name in methods(cls)]


def pickles_itself(cls: ast.ClassDef) -> bool:
    return bool(resolve(cls, "__getstate__", "__reduce__", "__reduce_ex__"))


def instantiated(node: ast.AST) -> ast.ClassDef | None:
    """The class that a call makes an instance of, if its source is available."""
    found = names.definition(node.func) if isinstance(node, ast.Call) else None
    return found if isinstance(found, ast.ClassDef) else None


def owner(node: ast.AST) -> ast.ClassDef | None:
    """The innermost class that contains the node."""
    return next((outer for outer in nodes.parents(node) if isinstance(outer, ast.ClassDef)), None)


def own_attribute(node: ast.AST) -> str:
    """``x`` for ``self.x``, else ""."""
    if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "self":
        return node.attr
    return ""


@nodes.cached
def attributes(cls: ast.ClassDef) -> dict[str, list[Binding]]:
    """What the methods of a class and its base classes assign to ``self``."""
    table: dict[str, list[Binding]] = {}
    for current in hierarchy(cls):
        for method in (node for node in current.body if isinstance(node, Function)):
            for name, found in _assigned(nodes.source(method)).get(method, []):
                table.setdefault(name, []).extend(found)
            if nodes.is_decorated(method, "cached_property"):
                found = [Binding(nodes.parent(value), value) for value in nodes.returned(method)]
                table.setdefault(method.name, []).extend(found)
    return table


@nodes.cached
def _assigned(source: Source) -> dict[ast.AST, list[tuple[str, list[Binding]]]]:
    """What each function of a file assigns to ``self``."""
    table: dict[ast.AST, list[tuple[str, list[Binding]]]] = {}
    for (scope, name), found in names.bindings(source).items():
        if name.startswith("self.") and name.count(".") == 1:
            table.setdefault(scope, []).append((name[5:], found))
    return table


def read_as(cls: ast.ClassDef, attribute: str) -> list[Binding]:
    """The values that reading an attribute of an instance may give. It may be a property."""
    getters = [
        method for method in resolve(cls, attribute) if nodes.is_decorated(method, "property")
    ]
    computed = [Binding(method, value) for method in getters for value in nodes.returned(method)]
    return [*attributes(cls).get(attribute, []), *computed]


@nodes.cached
def _own_uses(code: ast.AST) -> dict[str, list[ast.Attribute]]:
    table: dict[str, list[ast.Attribute]] = {}
    for node in filter(own_attribute, nodes.find(ast.Attribute, code)):
        table.setdefault(node.attr, []).append(node)
    return table


def uses(cls: ast.ClassDef, attribute: str) -> list[ast.Attribute]:
    """Every ``self.attribute`` in the class and its base classes."""
    return [use for current in hierarchy(cls) for use in _own_uses(current).get(attribute, [])]


def outside_uses(cls: ast.ClassDef, attribute: str) -> Iterator[ast.Attribute]:
    """What may be the same attribute, in a subclass or on an instance, in any checked file."""
    files = [file for file in nodes.source(cls).project.using(attribute) if not file.is_test]
    for node in (n for f in files if f".{attribute}" in f.code for n in f.nodes(ast.Attribute)):
        if own_attribute(node) == attribute:
            if (subclass := owner(node)) and cls in hierarchy(subclass)[1:]:
                yield node
        elif node.attr == attribute and not names.qualified(node):  # else it belongs to a module
            yield node


def reachable(cls: ast.ClassDef, *entry_points: str) -> list[Function]:
    """These methods, and the methods, properties and functions that they use."""
    return with_callees(resolve(cls, *entry_points), cls)


def with_callees(start: Iterable[N], cls: ast.ClassDef | None = None) -> list[N | Function]:
    """This code and the functions that it calls. ``cls`` is the class of ``self``."""
    found: list[N | Function] = list(start)
    table, seen = methods(cls) if cls else {}, set(found)
    for function in found:
        inherited, more = _calls_in(function)
        more = more + [method for name in inherited for method in table.get(name, [])]
        more += [table[name][0] for name in _own_uses(function) if name in table]
        found += [new for new in dict.fromkeys(more) if new not in seen]
        seen.update(more)
        if len(found) > MAX_FUNCTIONS:
            break
    return found


@nodes.cached
def _calls_in(code: ast.AST) -> tuple[list[str], list[Function]]:
    """The names that the code takes from ``super()``, and the functions that it calls."""
    inherited = [n.attr for n in nodes.find(ast.Attribute, code) if is_super(n.value)]
    called = [names.definition(call.func) for call in nodes.find(ast.Call, code)]
    return inherited, [function for function in called if isinstance(function, Function)]


def is_super(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and nodes.dotted(node.func) == "super"


@nodes.cached
def init_code(cls: ast.ClassDef) -> list[Function]:
    """The functions that run when an instance is created."""
    return reachable(cls, "__init__", "__post_init__", "__new__")


@nodes.cached
def worker_code(cls: ast.ClassDef) -> list[Function]:
    """The functions that run in a worker."""
    return reachable(cls, *WORKER_METHODS)


@nodes.cached
def per_item_code(cls: ast.ClassDef) -> set[Function]:
    """The functions that run as items are read, and not as an instance is created."""
    return set(reachable(cls, *_ITEM_METHODS)) - set(init_code(cls))
