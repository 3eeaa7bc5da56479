"""What a name means: its bindings, the import behind it, and the class or function it is."""

import ast
import functools
from collections import defaultdict
from typing import NamedTuple

from mpdata.migrate.analysis import nodes
from mpdata.migrate.analysis.sources import Source

# An operation on a value: ("item", key), ("each", None), ("attr", name) or ("call", name).
Steps = tuple[tuple[str, ast.expr | str | None], ...]
EACH = ("each", None)


@functools.cache
def item(key: int | str) -> Steps:
    """The step that takes one element. Equal keys give equal steps, so that a search can end."""
    return (("item", ast.Constant(key)),)


class Binding(NamedTuple):
    """``target`` is set to ``value`` after ``steps``, or gains it as an element at ``key``."""

    target: ast.AST
    value: ast.AST
    steps: Steps = ()
    is_element: bool = False
    key: object = None  # None if the source does not show it


class Import:
    """What one name in an import statement means. All import aliases are resolved here."""

    def __init__(self, alias: ast.alias) -> None:
        statement, self._importer = nodes.parent(alias), nodes.source(alias)
        self.variable = alias.asname or alias.name.partition(".")[0]
        # The variable stands for ``path``, a dotted name that starts ``level`` folders up.
        if isinstance(statement, ast.ImportFrom):
            self.level, self.module, self.name = statement.level, statement.module or "", alias.name
            self.path = f"{self.module}.{self.name}".lstrip(".")
        else:
            self.level, self.module, self.name = 0, alias.name, ""
            self.path = alias.name if alias.asname else self.variable

    def file(self, module: str | None = None) -> Source | None:
        """The file of the imported module, or of another module as this statement would find it."""
        module = self.module if module is None else module
        return self._importer.project.module(module, self._importer, self.level)


@nodes.cached
def bindings(source: Source) -> dict[tuple[ast.AST, str], list[Binding]]:
    """All bindings by scope and dotted name, such as ``rows`` or ``self.rows``, in line order."""
    table = defaultdict(list)
    declared = {(nodes.scope(n), name) for n in source.nodes(ast.Global) for name in n.names}

    def add(name: str, binding: Binding) -> None:
        scope = nodes.scope(binding.target)
        table[source.tree if (scope, name) in declared else scope, name].append(binding)

    def bind(target: ast.AST, value: ast.AST, steps: Steps = (), is_element: bool = False) -> None:
        key = None
        if isinstance(target, ast.Tuple | ast.List):
            for position, element in enumerate(target.elts):
                bind(element, value, (*steps, *item(position)))
        while isinstance(target, ast.Subscript):
            key = target.slice.value if isinstance(target.slice, ast.Constant) else None
            target, is_element = target.value, True
        if name := nodes.dotted(target):
            add(name, Binding(target, value, steps, is_element, key))

    for assignment in source.nodes(ast.Assign):
        for target in assignment.targets:
            bind(target, assignment.value)
    for single in source.nodes(ast.AnnAssign) + source.nodes(ast.NamedExpr):
        if single.value:
            bind(single.target, single.value)
    for loop in source.nodes(ast.For) + source.nodes(ast.comprehension):
        bind(loop.target, loop.iter, (EACH,))
    for context in source.nodes(ast.withitem):
        if context.optional_vars:
            bind(context.optional_vars, context)
    for update in source.nodes(ast.AugAssign):
        bind(update.target, update.value, (EACH,), is_element=True)
    for call in source.nodes(ast.Call):
        if isinstance(call.func, ast.Attribute) and call.args:
            if call.func.attr in ("append", "add", "insert", "setdefault"):
                bind(call.func.value, call.args[-1], is_element=True)
            elif call.func.attr == "extend":
                bind(call.func.value, call.args[0], (EACH,), is_element=True)
        if nodes.called_name(call) == "update" and isinstance(call.func, ast.Attribute):
            name, target = nodes.dotted(call.func.value), call.func.value
            for key, value in nodes.entries(call) if name else ():
                add(name, Binding(target, value, (), True, key))
    for defined in source.nodes(ast.ClassDef) + source.functions():
        add(defined.name, Binding(defined, defined))
    for parameter in source.nodes(ast.arg):
        add(parameter.arg, Binding(parameter, parameter))
    for alias in source.nodes(ast.alias):
        add(Import(alias).variable, Binding(alias, alias))
    return {key: sorted(found, key=lambda b: nodes.line(b.target)) for key, found in table.items()}


@nodes.cached
def by_name(source: Source) -> dict[str, list[Binding]]:
    """The bindings of each dotted name, in all scopes together."""
    table: dict[str, list[Binding]] = {}
    for (_, name), found in bindings(source).items():
        table.setdefault(name, []).extend(found)
    return table


@nodes.cached
def reads(scope: ast.AST) -> dict[str, list[ast.Name]]:
    """The places where each name is read in a scope, or in the functions inside it."""
    table: dict[str, list[ast.Name]] = {}
    for node in filter(nodes.is_read, nodes.find(ast.Name, scope)):
        table.setdefault(node.id, []).append(node)
    return table


def top_level(source: Source | None, name: str) -> list[Binding]:
    """The bindings of a name at the top level of a file."""
    return bindings(source).get((source.tree, name), []) if source else []


def lookup(node: ast.AST) -> list[Binding]:
    """The bindings of a name in the nearest scope that has any."""
    table, name, scope = bindings(nodes.source(node)), nodes.dotted(node), nodes.scope(node)
    found: list[Binding] = []
    while scope is not None:
        if scope is nodes.scope(node) or not isinstance(scope, ast.ClassDef):
            found += table.get((scope, name), [])
            # Adding an element to a container does not make the container's name local.
            if not all(binding.is_element for binding in found):
                break
        scope = nodes.scope(scope)
    return found


@nodes.cached
def qualified(node: ast.AST) -> str:
    """The dotted name with import aliases resolved: ``np.load`` gives ``numpy.load``."""
    vars(node)["cached_qualified"] = ""  # this ends a cycle such as a = b; b = a
    if isinstance(node, ast.Attribute):
        head = qualified(node.value)
        return head and f"{head}.{node.attr}"
    if not isinstance(node, ast.Name):
        return ""
    found = [binding for binding in lookup(node) if not binding.is_element]
    found = found or star_imported(nodes.source(node), node.id, set())
    if imports := [Import(b.value) for b in found if isinstance(b.value, ast.alias)]:
        return "." * imports[0].level + imports[0].path
    if len(found) == 1 and not found[0].steps:
        return qualified(found[0].value)
    return "" if found else node.id


def qualified_call(node: ast.AST) -> str:
    """The qualified name of what a call calls, or "" if the node is not a call."""
    return qualified(node.func) if isinstance(node, ast.Call) else ""


def global_bindings(node: ast.AST) -> list[Binding]:
    """The bindings of a name if it is a global of its module, and otherwise none."""
    if not isinstance(node, ast.Name):
        return []
    found, visible = top_level(nodes.source(node), node.id), lookup(node)
    is_global = found and visible and visible[-1] is found[-1]
    return list(dict.fromkeys([*visible, *found])) if is_global else []


def star_imported(source: Source, name: str, seen: set[Source]) -> list[Binding]:
    """The bindings of a name that the file gets through ``from module import *``."""
    for star in top_level(source, "*"):
        module = Import(star.value).file() if isinstance(star.value, ast.alias) else None
        if module is not None and module not in seen:
            seen.add(module)
            if found := top_level(module, name) or star_imported(module, name, seen):
                return found
    return []


@nodes.cached
def definition(node: ast.AST) -> nodes.Definition | None:
    """The class or function that an expression names, in whichever file it is."""
    head, *rest = nodes.dotted(node).split(".")
    while isinstance(node, ast.Attribute):
        node = node.value
    if not head:
        return None
    return _follow(lookup(node) or star_imported(nodes.source(node), head, set()), rest, 0)


def _follow(found: list[Binding], rest: list[str], depth: int) -> nodes.Definition | None:
    """The definition that is reached from one of these bindings by the attributes in ``rest``."""
    for value in (binding.value for binding in reversed(found if depth < 10 else [])):
        if isinstance(value, ast.arg) and nodes.is_decorated(nodes.scope(value), "classmethod"):
            value = nodes.scope(nodes.scope(value)) if value.arg == "cls" else value
        if isinstance(value, ast.arg) and value.arg == "self" and len(rest) == 1:
            cls = nodes.scope(nodes.scope(value))  # A method may be overridden, so it is left out.
            inner = (one for one in ast.iter_child_nodes(cls) if isinstance(one, ast.ClassDef))
            return next((one for one in inner if one.name == rest[0]), None)
        if isinstance(value, nodes.Definition) and not rest:
            return value
        if isinstance(value, ast.ClassDef) and len(rest) == 1:
            members = (member for member in value.body if isinstance(member, nodes.Definition))
            return next((member for member in members if member.name == rest[0]), None)
        if isinstance(value, ast.alias) and (result := _follow_import(Import(value), rest, depth)):
            return result
    return None


def _follow_import(imported: Import, rest: list[str], depth: int) -> nodes.Definition | None:
    parts = [*imported.path.split("."), *rest]
    if parts[0] == "mpdata" and not imported.level:
        return None
    for cut in range(len(parts) - 1, -1 if imported.level else 0, -1):
        if module := imported.file(".".join(parts[:cut])):
            found = top_level(module, parts[cut]) or star_imported(module, parts[cut], set())
            if result := _follow(found, parts[cut + 1 :], depth + 1):
                return result
    return None


def is_mpdata(node: ast.AST, *wanted: str) -> bool:
    """Whether the node names one of these members of mpdata."""
    return qualified(node).startswith("mpdata.") and qualified(node).rpartition(".")[2] in wanted
