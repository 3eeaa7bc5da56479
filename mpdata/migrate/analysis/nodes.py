"""Helpers for syntax nodes that need no knowledge of what a name refers to."""

import ast
import functools
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from types import UnionType
from typing import TypeVar

from mpdata.migrate.analysis.sources import N, Source

Function = ast.FunctionDef | ast.AsyncFunctionDef
Definition = ast.ClassDef | Function
K = TypeVar("K")
T = TypeVar("T")

# Source.tree adds these three attributes to each node. A module's parent and scope are None.
parent: Callable[[ast.AST], ast.AST] = attrgetter("parent")
scope: Callable[[ast.AST], ast.AST] = attrgetter("scope")  # a module, class, function or lambda
source: Callable[[ast.AST], Source] = attrgetter("source")
line: Callable[[ast.AST], int] = attrgetter("lineno")


def cached(function: Callable[[K], T]) -> Callable[[K], T]:
    """Cache the result on the argument, so that it is freed together with the tree."""
    key = f"cached_{function.__name__}"

    @functools.wraps(function)
    def wrapper(node: K) -> T:
        known = node.__dict__
        if key not in known:
            known[key] = function(node)
        return known[key]

    return wrapper


def parents(node: ast.AST) -> Iterator[ast.AST]:
    """The nodes that contain this one, innermost first."""
    while (node := parent(node)) is not None:
        yield node


def walk(node: ast.AST) -> list[ast.AST]:
    """The node and everything in it, without operators and contexts."""
    return source(node).inside(node)


def find(kind: type[N], *roots: ast.AST) -> list[N]:
    """Every node of one type in these pieces of code."""
    return [node for root in roots for node in walk(root) if isinstance(node, kind)]


def contains(kind: type | UnionType, *roots: ast.AST) -> bool:
    return any(isinstance(node, kind) for root in roots for node in walk(root))


@cached
def returned(function: Definition) -> list[ast.expr]:
    """The value of each ``return`` in a function, but not in the functions inside it."""
    return [s.value for s in find(ast.Return, function) if s.value and scope(s) is function]


def is_decorated(definition: ast.AST, *wanted: str) -> bool:
    """Whether it has one of these decorators, with or without arguments."""
    decorators = getattr(definition, "decorator_list", [])
    return any((last_name(one) or called_name(one)) in wanted for one in decorators)


def statement(node: ast.AST) -> ast.stmt:
    """The innermost statement that contains an expression."""
    return next(outer for outer in parents(node) if isinstance(outer, ast.stmt))


def dotted(node: ast.AST | None) -> str:
    """``a.b.c`` as written, or "" for any other expression."""
    if isinstance(node, ast.Attribute):
        head = dotted(node.value)
        return head and f"{head}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def last_name(node: ast.AST | None) -> str:
    """``c`` for ``a.b.c`` or ``c``, or "" for any other expression."""
    return getattr(node, "attr", None) or getattr(node, "id", "")


def defined_name(node: ast.AST) -> str:
    """The name of a class or function, or "" for any other node."""
    return node.name if isinstance(node, Definition) else ""


def called_name(node: ast.AST) -> str:
    """``f`` for ``a.f(x)`` or ``f(x)``, or "" if the node is not a call."""
    return last_name(node.func) if isinstance(node, ast.Call) else ""


@cached
def identifiers(node: ast.AST) -> set[str]:
    """Every name and attribute name in a piece of code."""
    return {last_name(inner) for inner in walk(node)}


def argument(call: ast.Call, name: str, position: int | None = None) -> ast.expr | None:
    found = [keyword.value for keyword in call.keywords if keyword.arg == name]
    if not found and position is not None:
        found = call.args[position : position + 1]
    return found[0] if found else None


def arguments(call: ast.Call) -> list[ast.expr]:
    return [*call.args, *(keyword.value for keyword in call.keywords)]


def entries(call: ast.Call) -> list[tuple[object, ast.expr]]:
    """The keys and values in a call such as ``update({"a": 1}, b=2)``. None is an unknown key."""
    tables = [table for table in call.args if isinstance(table, ast.Dict)]
    found = [pair for table in tables for pair in zip(table.keys, table.values, strict=True)]
    named: list[tuple[object, ast.expr]] = [
        (one.arg, one.value) for one in call.keywords if one.arg
    ]
    return named + [(k.value if isinstance(k, ast.Constant) else None, v) for k, v in found if k]


def subscripts(containers: Iterable[ast.AST]) -> list[ast.Subscript]:
    """The subscripts, such as ``rows[i]``, that these nodes are part of."""
    return [outer for outer in map(parent, containers) if isinstance(outer, ast.Subscript)]


def is_read(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Load)


def is_string_literal(node: object) -> bool:
    return isinstance(node, ast.JoinedStr) or isinstance(getattr(node, "value", None), str)


def is_called(node: ast.AST) -> bool:
    return getattr(parent(node), "func", None) is node


def is_top_level(node: ast.AST) -> bool:
    return isinstance(scope(node), ast.Module)


def is_main_guard(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and "__name__" in identifiers(node.test)


def is_guarded(node: ast.AST) -> bool:
    return any(map(is_main_guard, parents(node)))
