"""Which variable of which module a name stands for, and which uses change a value in place."""

import ast
from collections.abc import Callable, Iterator
from typing import NamedTuple

from mpdata.migrate.analysis import calls, names, nodes
from mpdata.migrate.analysis.sources import Source

Keys = tuple[object, ...]  # the attributes and constant keys that lead into a value


class Variable(NamedTuple):
    """A global, by the file that creates it and the name that it first has there."""

    source: Source
    name: str


def follow(name: ast.Name) -> tuple[ast.expr, Keys]:
    """The longest chain such as ``name.a["b"][i]`` that starts here, and its keys up to ``i``."""
    outer: ast.expr = name
    keys: list[object] = []
    for node in nodes.parents(name):
        if not isinstance(node, ast.Attribute | ast.Subscript) or node.value is not outer:
            break
        outer = node
        if isinstance(node, ast.Attribute):
            keys += [] if nodes.is_called(node) else [node.attr]
        else:
            keys.append(node.slice.value if isinstance(node.slice, ast.Constant) else None)
    return outer, tuple(keys[: keys.index(None)] if None in keys else keys)


def changes(
    name: ast.Name, is_change: Callable[[ast.Call], bool], depth: int = 0
) -> Iterator[Keys]:
    """The parts of its value that this use of a name sets, itself or through a function.

    ``is_change`` says whether a call of one of the value's methods changes it.
    """
    outer, keys = follow(name)
    call = nodes.parent(outer)
    if not nodes.is_read(outer):
        yield keys
    elif isinstance(call, ast.Call) and call.func is outer:
        yield from [keys] if outer is not name and is_change(call) else []
    elif nodes.called_name(call) in ("shuffle", "setattr"):
        yield from [keys] if isinstance(call, ast.Call) and call.args[:1] == [outer] else []
    for parameter in calls.receivers(outer) if depth < 3 else []:
        for use in names.reads(nodes.scope(parameter)).get(parameter.arg, []):
            yield from (keys + inner for inner in changes(use, is_change, depth + 1))


@nodes.cached
def variable(name: ast.Name) -> tuple[Variable, Keys] | None:
    """The global that a use is of, through imports and aliases, and the keys that lead into it."""
    is_set = not all(binding.is_element for binding in names.lookup(name))
    if is_set and not names.global_bindings(name):
        return None
    return _resolve(nodes.source(name), name.id, follow(name)[1], 0)


def _resolve(source: Source, name: str, keys: Keys, depth: int) -> tuple[Variable, Keys] | None:
    found = [binding for binding in names.top_level(source, name) if not binding.is_element]
    found = found or names.star_imported(source, name, set())
    if not found or depth > 8:
        return None
    value, source = found[0].value, nodes.source(found[0].target)
    if isinstance(value, ast.Name) and len(found) == 1 and not found[0].steps:
        return _resolve(source, value.id, keys, depth + 1)
    if not isinstance(value, ast.alias):
        return Variable(source, name), keys
    imported = names.Import(value)
    parts = [*imported.path.split("."), *keys]
    for cut in range(len(parts) - 1, -1 if imported.level else 0, -1):
        if module := imported.file(".".join(map(str, parts[:cut]))):
            return _resolve(module, str(parts[cut]), tuple(parts[cut + 1 :]), depth + 1)
    return None


def uses(wanted: Variable) -> Iterator[tuple[ast.Name, Keys]]:
    """Each use of a global in the checked files, other than in tests, with its keys."""
    home = wanted.source
    plain = [
        (name, b.value)
        for (s, name), f in names.bindings(home).items()
        if s is home.tree
        for b in f
    ]
    aliases = {wanted.name} | {name for name, value in plain if nodes.dotted(value) == wanted.name}
    files = [file for alias in sorted(aliases) for file in home.project.using(alias)]
    for source in dict.fromkeys([home, *files]):
        if source is home or not source.is_test:
            renamed = {one.asname for one in source.nodes(ast.alias) if one.name in aliases}
            for node in source.nodes(ast.Name):
                is_owner = getattr(nodes.parent(node), "attr", None) in aliases
                is_named = is_owner or node.id in aliases or node.id in renamed
                if is_named and (found := variable(node)) and found[0] == wanted:
                    yield node, found[1]
