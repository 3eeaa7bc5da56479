"""What a name means: its bindings, the import behind it, and the class or function it is.

Nodes are typed ``Any`` because ``Source.tree`` gives them attributes that ``ast`` does not know.
"""

import ast
import functools
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
DEFINITIONS = (ast.ClassDef, *FUNCTIONS)
# A step is done to a value: ("item", key), ("each", None), ("attr", name) or ("call", name).
Step = tuple[str, Any]
EACH: Step = ("each", None)
T = TypeVar("T")


class Binding(NamedTuple):
    """``target`` gets ``value`` after ``steps``. If ``inside``, the target is a container of it."""

    target: Any
    value: Any
    steps: tuple[Step, ...] = ()
    inside: bool = False


def remembered(function: Callable[[Any], T]) -> Callable[[Any], T]:
    """Keep the result on the argument, so that it goes when the tree goes."""
    key = f"_{function.__name__}"

    @functools.wraps(function)
    def wrapper(node: Any) -> T:
        if key not in vars(node):
            setattr(node, key, function(node))
        return vars(node)[key]

    return wrapper


def around(node: Any) -> Iterator[Any]:
    while (node := node.parent) is not None:
        yield node


@remembered
def within(node: Any) -> list[Any]:
    return [inner for inner in ast.walk(node) if hasattr(inner, "source")]


def calls(node: Any) -> list[Any]:
    return [inner for inner in within(node) if isinstance(inner, ast.Call)]


def dotted(node: Any) -> str:
    """``a.b.c`` as written, or "" for any other expression."""
    if isinstance(node, ast.Attribute):
        head = dotted(node.value)
        return head and f"{head}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def last_name(node: Any) -> str:
    return getattr(node, "attr", None) or getattr(node, "id", "")


@remembered
def words(node: Any) -> set[str]:
    """Every name and attribute name in a piece of code."""
    return {last_name(inner) for inner in within(node)}


def argument(call: Any, name: str, position: int | None = None) -> Any:
    found = [keyword.value for keyword in call.keywords if keyword.arg == name]
    if not found and position is not None:
        found = call.args[position : position + 1]
    return found[0] if found else None


def arguments(call: Any) -> list[Any]:
    return [*call.args, *(keyword.value for keyword in call.keywords)]


def is_main_guard(node: Any) -> bool:
    return isinstance(node, ast.If) and "__name__" in words(node.test)


def is_guarded(node: Any) -> bool:
    return any(map(is_main_guard, around(node)))


@remembered
def bindings(source: Any) -> dict[tuple[Any, str], list[Binding]]:
    """By scope and dotted name, such as ``rows`` or ``self.rows``, in order of line."""
    table = defaultdict(list)
    declared = {(node.scope, name) for node in source.nodes(ast.Global) for name in node.names}

    def add(name: str, binding: Binding) -> None:
        scope = binding.target.scope
        table[source.tree if (scope, name) in declared else scope, name].append(binding)

    def bind(target: Any, value: Any, steps: tuple[Step, ...] = (), inside: bool = False) -> None:
        if isinstance(target, ast.Tuple | ast.List):
            for position, element in enumerate(target.elts):
                bind(element, value, (*steps, ("item", ast.Constant(position))))
        elif isinstance(target, ast.Subscript):
            bind(target.value, value, steps, inside=True)
        elif dotted(target):
            add(dotted(target), Binding(target, value, steps, inside))

    for node in source.nodes(ast.Assign, ast.AnnAssign, ast.NamedExpr):
        for target in getattr(node, "targets", None) or [node.target] * bool(node.value):
            bind(target, node.value)
    for node in source.nodes(ast.For, ast.comprehension):
        bind(node.target, node.iter, (EACH,))
    for node in source.nodes(ast.withitem):
        bind(node.optional_vars, node)
    for node in source.nodes(ast.AugAssign):
        bind(node.target, node.value, (EACH,), inside=True)
    for node in source.nodes(ast.Call):
        if isinstance(node.func, ast.Attribute) and node.args:
            if node.func.attr in ("append", "add", "insert", "setdefault"):
                bind(node.func.value, node.args[-1], inside=True)
            elif node.func.attr == "extend":
                bind(node.func.value, node.args[0], (EACH,), inside=True)
    for node in source.nodes(*DEFINITIONS):
        add(node.name, Binding(node, node))
    for node in source.nodes(ast.arg):
        add(node.arg, Binding(node, node))
    for node in source.nodes(ast.alias):
        add(node.asname or node.name.partition(".")[0], Binding(node, node))
    return {key: sorted(found, key=lambda b: b.target.lineno) for key, found in table.items()}


def lookup(node: Any) -> list[Binding]:
    """The bindings of a name in the nearest scope that has any."""
    table, name, scope = bindings(node.source), dotted(node), node.scope
    filled: list[Binding] = []  # to put something into a container does not make its name local
    while scope is not None:
        if scope is node.scope or not isinstance(scope, ast.ClassDef):
            filled += table.get((scope, name), [])
            if not all(binding.inside for binding in filled):
                break
        scope = scope.scope
    return filled


@remembered
def qualified(node: Any) -> str:
    """The dotted name with import aliases undone: ``np.load`` is ``numpy.load``."""
    node._qualified = ""  # ends a cycle such as a = b; b = a
    if isinstance(node, ast.Attribute):
        head = qualified(node.value)
        return head and f"{head}.{node.attr}"
    if not dotted(node):
        return ""
    found = [b for b in lookup(node) if not b.inside] or _starred(node.source, node.id, set())
    for binding in found:
        if isinstance(alias := binding.value, ast.alias):
            statement = binding.value.parent
            if isinstance(statement, ast.Import):
                return alias.name if alias.asname else node.id
            return f"{'.' * statement.level}{statement.module or ''}.{alias.name}"
    if len(found) == 1 and not found[0].steps:
        return qualified(found[0].value)
    return "" if found else node.id


def global_bindings(node: Any) -> list[Binding]:
    """The bindings of a name, if it is one of its module's; else none."""
    if not dotted(node) or "." in dotted(node):
        return []
    found = bindings(node.source).get((node.source.tree, node.id), [])
    seen = lookup(node)
    return list(dict.fromkeys([*seen, *found])) if set(seen) & set(found) else []


def _starred(source: Any, name: str, seen: set[Any]) -> list[Binding]:
    """The bindings of a name that ``from module import *`` brings."""
    for star in bindings(source).get((source.tree, "*"), []):
        statement = star.value.parent
        module = source.project.module(statement.module or "", source, statement.level)
        if module is not None and module not in seen:
            seen.add(module)
            if found := bindings(module).get((module.tree, name)) or _starred(module, name, seen):
                return found
    return []


@remembered
def definition(node: Any) -> Any:
    """The class or function that an expression names, in whichever file, or None."""
    (head, *rest), source = dotted(node).split("."), node.source
    while isinstance(node, ast.Attribute):
        node = node.value
    if not head:
        return None
    return _follow(lookup(node) or _starred(source, head, set()), rest, 0)


def _follow(found: list[Binding], rest: list[str], depth: int) -> Any:
    for binding in reversed(found if depth < 10 else []):
        value = binding.value
        if isinstance(value, DEFINITIONS) and not rest:
            return value
        if isinstance(value, ast.ClassDef) and len(rest) == 1:
            return next((n for n in value.body if getattr(n, "name", "") == rest[0]), None)
        if isinstance(value, ast.alias) and (result := _imported(value, rest, depth)):
            return result
    return None


def _imported(alias: Any, rest: list[str], depth: int) -> Any:
    statement, source = alias.parent, alias.source
    parts = alias.name.split(".")
    if isinstance(statement, ast.ImportFrom):
        parts = [*filter(None, (statement.module or "").split(".")), *parts]
    elif not alias.asname:
        parts = parts[:1]
    parts, level = [*parts, *rest], getattr(statement, "level", 0)
    if parts[0] == "mpdata" and not level:
        return None
    for cut in range(len(parts) - 1, -1 if level else 0, -1):
        module = source.project.module(".".join(parts[:cut]), source, level)
        if module is not None:
            name = parts[cut]
            found = bindings(module).get((module.tree, name)) or _starred(module, name, set())
            if result := _follow(found, parts[cut + 1 :], depth + 1):
                return result
    return None


def is_mpdata(node: Any, name: str) -> bool:
    full = qualified(node)
    return full.startswith("mpdata.") and full.endswith(f".{name}")
