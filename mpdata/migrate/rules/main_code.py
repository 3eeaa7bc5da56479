"""MP105: a class or function that a spawned worker will not find in ``__main__``."""

import ast
import re
from collections.abc import Iterator
from typing import Any

from mpdata.migrate.analysis import classes, flow, names
from mpdata.migrate.analysis.survey import Survey
from mpdata.migrate.rewrite import edits
from mpdata.migrate.rewrite.edits import Edit, Fault
from mpdata.report.findings import ERROR, WARNING


def find(survey: Survey) -> Iterator[Fault]:
    for item in survey.carried:
        if item.is_protected or not item.is_sure:
            continue
        code = item.dataset.source.code
        if item.loaders:
            severity = ERROR if any(loader.pickles for loader in item.loaders) else None
        elif any("torchreid" in name for name in classes.base_names(item.dataset)):
            # torchreid builds the loaders, with four workers unless it is told otherwise.
            severity = None if re.search(r"workers\s*=\s*0", code) else ERROR
        else:
            severity = WARNING if _has_other_workers(survey, item.dataset.source) else None
        if severity is None:
            continue
        is_own = any(other.cls is item.dataset for other in survey.datasets)
        fix = f"Put @mpdata.worker_safe on {item.dataset.name}, or move the code to a module."
        if not is_own:
            fix = "Load with mpdata.DataLoader, or move it to a module."
        held = [origin.node for _, _, origin in item.held() if not origin.steps]
        for node in [item.cls, *(node for node in held if isinstance(node, names.FUNCTIONS))]:
            edit = edits.make_worker_safe(item.dataset) if is_own else None
            yield from _judge(node, severity, fix, edit)
    values = [value for loader, _, value in survey.callbacks() if loader.pickles]
    for call in survey.foreign_datasets():
        if not survey.is_safe(call) and any(found.pickles for found in survey.loaded.get(call, [])):
            values += [value for given in names.arguments(call) for value in flow.values(given)]
    for value in values:
        node = names.definition(value.func) if isinstance(value, ast.Call) else value
        if node is value or isinstance(node, ast.ClassDef):
            yield from _judge(node, ERROR, "Load with mpdata.DataLoader, or move it to a module.")


def _has_other_workers(survey: Survey, source: Any) -> bool:
    """Whether the file asks for workers anywhere but in loaders whose dataset is known."""
    asked = len(re.findall(r"workers\s*=\s*[^0\s]", source.code))
    known = {
        loader.call
        for call, loaders in survey.loaded.items()
        for loader in loaders
        if loader.call.source is source and loader.workers != 0
        if isinstance(names.definition(call.func), ast.ClassDef)
        or call in survey.foreign_datasets()
    }
    return asked > len(known)


def _judge(node: Any, severity: str, fix: str, edit: Edit | None = None) -> Iterator[Fault]:
    if not isinstance(node, names.DEFINITIONS):
        return
    found: Any = node
    if found.scope is found.source.tree and (found.source.is_notebook or names.is_guarded(node)):
        place = "in a notebook" if found.source.is_notebook else "under the main guard"
        message = f"{node.name} is defined {place}, where spawned workers cannot find it."
        yield Fault("MP105", severity, node, node.name, message, fix, edit)
