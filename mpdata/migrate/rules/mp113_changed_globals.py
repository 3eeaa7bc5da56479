"""MP113: a global that the parent sets as it runs, and that a spawned worker reads."""

import ast
from collections.abc import Iterator

from mpdata.migrate.analysis import classes, names, nodes
from mpdata.migrate.rules import ERROR, WARNING, Inventory, Violation

_FIX = "Pass the value to the dataset, and keep it on self."


def find(inventory: Inventory) -> Iterator[Violation]:
    hooks = [value for _, name, value in inventory.callbacks() if name == "worker_init_fn"]
    for entry in inventory.worker_classes:
        cls, source = entry.cls, nodes.source(entry.cls)
        # Such a class is pickled by value, together with the globals that it reads.
        if source.is_notebook or nodes.is_guarded(cls) or not nodes.is_top_level(cls):
            continue
        is_inherited = entry.loaders and all(x.forks or x.workers == 0 for x in entry.loaders)
        if is_inherited or not entry.is_sure:
            continue
        in_worker = [*classes.worker_code(cls), *hooks]
        for node in nodes.find(ast.Name, *classes.worker_code(cls)):
            found = [binding.target for binding in names.global_bindings(node)]
            late = [t for t in found if not nodes.is_top_level(t) or nodes.is_guarded(t)]
            if any(nodes.scope(t) in in_worker for t in late) or all(map(_runs_on_import, late)):
                continue
            is_missing = len(late) == len(found)
            effect = "do not have it" if is_missing else "see the value that it has on import"
            message = f"{node.id} is set here and read by {cls.name}, but spawned workers {effect}."
            first = late[0]
            in_main = nodes.is_guarded(first) or nodes.defined_name(nodes.scope(first)) == "main"
            severity = ERROR if in_main and (is_missing or entry.loaders) else WARNING
            yield Violation("MP113", severity, first, node.id, message, _FIX)


def _runs_on_import(target: ast.AST) -> bool:
    """Whether the module calls the function around this node outside any main guard."""
    calls = filter(nodes.is_top_level, nodes.source(target).nodes(ast.Call))
    unguarded = (call for call in calls if not nodes.is_guarded(call))
    return any(names.definition(call.func) is nodes.scope(target) for call in unguarded)
