"""MP113: a global that the parent sets as it runs, and that a spawned worker reads."""

import ast
from collections.abc import Iterator
from typing import Any

from mpdata.migrate.analysis import classes, names
from mpdata.migrate.analysis.survey import Survey
from mpdata.migrate.rewrite.edits import Fault
from mpdata.report.findings import ERROR, WARNING

_FIX = "Pass the value to the dataset, and keep it on self."


def find(survey: Survey) -> Iterator[Fault]:
    hooks = [value for _, name, value in survey.callbacks() if name == "worker_init_fn"]
    for item in survey.carried:
        cls = item.cls
        # A class that goes by value takes its globals along.
        if cls.source.is_notebook or names.is_guarded(cls) or cls.scope is not cls.source.tree:
            continue
        is_inherited = item.loaders and all(x.forks or x.workers == 0 for x in item.loaders)
        if is_inherited or not item.is_sure:
            continue
        in_worker = [*classes.serving(cls), *hooks]
        for node in (node for function in classes.serving(cls) for node in names.within(function)):
            found = [binding.target for binding in names.global_bindings(node)]
            late = [t for t in found if t.scope is not t.source.tree or names.is_guarded(t)]
            if any(t.scope in in_worker for t in late) or all(map(_runs_on_import, late)):
                continue
            is_missing = len(late) == len(found)
            effect = "do not have it" if is_missing else "see the value that it has on import"
            message = f"{node.id} is set here and read by {cls.name}, but spawned workers {effect}."
            in_main = names.is_guarded(late[0]) or getattr(late[0].scope, "name", "") == "main"
            severity = ERROR if in_main and (is_missing or item.loaders) else WARNING
            yield Fault("MP113", severity, late[0], node.id, message, _FIX)


def _runs_on_import(target: Any) -> bool:
    """Whether the module calls the function around this node outside any main guard."""
    tree = target.source.tree
    calls = [call for call in target.source.nodes(ast.Call) if call.scope is tree]
    return any(names.definition(c.func) is target.scope and not names.is_guarded(c) for c in calls)
