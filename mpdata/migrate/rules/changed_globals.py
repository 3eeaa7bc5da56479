"""MP113: a global that the parent sets as it runs, and that a spawned worker reads."""

import ast
from collections.abc import Iterator
from typing import Any

from mpdata.migrate import classes, names
from mpdata.migrate.edits import Fault
from mpdata.migrate.findings import WARNING
from mpdata.migrate.survey import Survey

_FIX = "Pass the value to the dataset, and keep it on self."


def find(survey: Survey) -> Iterator[Fault]:
    hooks = [value for _, name, value in survey.callbacks() if name == "worker_init_fn"]
    for item in survey.carried:
        cls = item.cls
        # A class that goes by value takes its globals along.
        if cls.source.is_notebook or names.is_guarded(cls) or cls.scope is not cls.source.tree:
            continue
        if item.loaders and all(loader.forks or loader.workers == 0 for loader in item.loaders):
            continue
        in_worker = [*classes.serving(cls), *hooks]
        for node in (node for function in classes.serving(cls) for node in names.within(function)):
            if not isinstance(node, ast.Name) or not isinstance(node.ctx, ast.Load):
                continue
            source: Any = node.source  # type: ignore[attr-defined]
            found = names.bindings(source).get((source.tree, node.id), [])
            if not set(found) & set(names.lookup(node)):
                continue
            late = [
                b.target
                for b in found
                if b.target.scope is not source.tree or names.is_guarded(b.target)
            ]
            if not late or any(target.scope in in_worker for target in late):
                continue
            if all(_runs_on_import(target) for target in late):
                continue
            is_missing = len(late) == len(found)
            effect = "do not have it" if is_missing else "see the value that it has on import"
            message = f"{node.id} is set here and read by {cls.name}, but spawned workers {effect}."
            is_sure = is_missing or any(
                names.is_guarded(t) or t.scope.name == "main"
                for t in late
                if t.scope is not source.tree or names.is_guarded(t)
            )
            severity = item.severity if is_sure else WARNING
            yield Fault("MP113", severity, late[0], node.id, message, _FIX)


def _runs_on_import(target: Any) -> bool:
    """Whether the module calls the function around this node outside any main guard."""
    tree = target.source.tree
    calls = [call for call in target.source.nodes(ast.Call) if call.scope is tree]
    return any(names.definition(c.func) is target.scope and not names.is_guarded(c) for c in calls)
