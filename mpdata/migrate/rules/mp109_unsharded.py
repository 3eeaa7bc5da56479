"""MP109: an ``IterableDataset`` that gives every row once per worker."""

import ast
import builtins
import re
import sys
from collections.abc import Iterator

from mpdata.migrate.analysis import calls, classes, flow, names, nodes
from mpdata.migrate.rules import ERROR, NOTE, WARNING, Inventory, Violation, WorkerClass

_SHARDS = re.compile(r"(?i)worker|shard|queue")
_DRAWS = re.compile(r"rand(int|n|om|range|_like)?|choices?|sample|uniform|normal|integers")
# What these give is the same in every worker. Another library's stream may split itself.
_PLAIN = {*sys.stdlib_module_names, *dir(builtins), "h5py", "numpy", "pandas", "tqdm"}
_ADAPTERS = (
    "iter",
    "next",
    "enumerate",
    "zip",
    "map",
    "filter",
    "islice",
    "chain",
    "cycle",
    "tqdm",
)
_FIX = (
    "Take one share: info = torch.utils.data.get_worker_info(), then "
    "itertools.islice(rows, info.id, None, info.num_workers) if info is not None."
)


def find(inventory: Inventory) -> Iterator[Violation]:
    for entry in inventory.datasets:
        cls = entry.cls
        code = classes.reachable(cls, "__iter__", "__next__")
        if not code or not any(n.endswith("IterableDataset") for n in classes.base_names(cls)):
            continue
        if any("DataPipe" in name for name in [cls.name, *classes.base_names(cls)]):
            continue  # one step anywhere in a pipeline shards all of it
        words = {word for function in code for word in nodes.identifiers(function)}
        hooks = filter(nodes.is_top_level, nodes.source(cls).nodes(ast.FunctionDef))
        has_hook = any({"get_worker_info", "dataset"} <= nodes.identifiers(hook) for hook in hooks)
        if has_hook or entry.has_init_hook() or any(map(_SHARDS.search, words)):
            continue
        if entry.has_workers() and not entry.has_workers(2):
            continue  # a single worker repeats nothing, and was probably chosen for that reason
        if not nodes.contains(ast.Yield | ast.YieldFrom | ast.Return, *code):
            continue
        is_counted = all(
            nodes.called_name(loop.iter) == "range" for loop in nodes.find(ast.For, *code)
        )
        is_endless = "cycle" in words or nodes.contains(ast.While, *code)
        is_random = any(map(_DRAWS.fullmatch, words))
        if (is_counted and is_random) or (is_endless and (is_random or "shuffle" in words)):
            continue  # a stream of random draws already differs between workers
        shown = {_shows_every_row(inventory, entry, rows, {cls}) for rows in _iterated(cls)}
        if False in shown:
            continue
        severity = NOTE if None in shown else inventory.severity_if_loaded(entry)
        severity = WARNING if severity == ERROR and "shuffle" in words else severity
        message = f"{cls.name} ignores the worker id, so each worker yields every row"
        message += ", unless what it reads from is split already." if None in shown else "."
        yield Violation("MP109", severity, code[0], cls.name, message, _FIX)


def _iterated(cls: ast.ClassDef) -> list[ast.expr]:
    """The expressions that the class takes its rows from."""
    code = classes.reachable(cls, "__iter__", "__next__")
    found = [
        loop.iter for loop in nodes.find(ast.For, *code) + nodes.find(ast.comprehension, *code)
    ]
    found += [node.value for node in nodes.find(ast.YieldFrom, *code)]
    found += [
        value for method in classes.resolve(cls, "__iter__") for value in nodes.returned(method)
    ]
    adapters = [
        call for call in nodes.find(ast.Call, *code) if nodes.called_name(call) in _ADAPTERS
    ]
    found += [value for call in adapters for value in call.args]
    return [value for value in found if nodes.dotted(value) != "self"]


def _shows_every_row(
    inventory: Inventory, entry: WorkerClass, rows: ast.expr, seen: set[ast.ClassDef]
) -> bool | None:
    """False if the rows come from an object that splits them, and None if nothing shows it."""
    shown: set[bool | None] = set()
    for origin in flow.origins(rows):
        node = origin.node
        if not inventory.applies(entry, origin):
            continue
        if (cls := classes.instantiated(node)) and cls not in seen:
            seen.add(cls)
            code = classes.reachable(cls, "__iter__", "__next__")
            if any(
                _SHARDS.search(word) for function in code for word in nodes.identifiers(function)
            ):
                return False
            shown |= {_shows_every_row(inventory, entry, r, seen) for r in _iterated(cls)}
            shown |= {True} if code or classes.resolve(cls, "__getitem__") else {None}
        elif isinstance(node, ast.Call) and not calls.called(node):
            library = names.qualified(node.func).partition(".")[0]
            is_method = isinstance(node.func, ast.Attribute)
            shown.add(library in _PLAIN or (is_method and not library) or None)
        elif flow.is_outside(node) or (classes.own_attribute(node) and not _is_set(node)):
            shown.add(None)
    return False if False in shown else None if None in shown else True


def _is_set(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and bool(flow.live(node) or nodes.is_called(node))
