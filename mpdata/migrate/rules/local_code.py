"""MP104: a lambda, local function or local class that pickle must send to a worker."""

import ast
from collections.abc import Iterator
from typing import Any

from mpdata.migrate.analysis import classes, flow, names
from mpdata.migrate.analysis.survey import Survey
from mpdata.migrate.rewrite import edits
from mpdata.migrate.rewrite.edits import Edit, Fault
from mpdata.report.findings import ERROR, WARNING


def find(survey: Survey) -> Iterator[Fault]:
    for item in survey.carried:
        if item.is_protected or classes.pickles_itself(item.cls):
            continue
        if item.loaders and all(loader.forks for loader in item.loaders):
            continue
        severity = item.severity if item.has_workers() else WARNING
        fix = f"Put @mpdata.worker_safe on {item.dataset.name}, or move it to the top of a module."
        is_own = item.is_sure and any(other.cls is item.dataset for other in survey.datasets)
        edit = edits.make_worker_safe(item.dataset) if is_own else None
        if _local(item.cls) and any(loader.pickles for loader in item.loaders):
            yield _fault(item.cls, item.cls.name, severity, fix, edit)
        for attribute, binding, origin in item.held():
            in_worker = binding.target.scope not in classes.building(item.cls)
            if not origin.steps and _local(origin.node) and not in_worker:
                yield _fault(origin.node, f"{item.cls.name}.{attribute}", severity, fix, edit)
    for call in survey.foreign_datasets():
        loaders = survey.loaded.get(call, [])
        if survey.is_safe(call) or (loaders and not any(loader.pickles for loader in loaders)):
            continue
        fix = "Wrap the dataset in mpdata.worker_safe(...), or load it with mpdata.DataLoader."
        for value in (v for given in names.arguments(call) for v in flow.values(given)):
            if _local(value):
                yield _fault(value, names.last_name(call.func), ERROR if loaders else WARNING, fix)
    for loader, name, value in survey.callbacks():
        if loader.pickles and _local(value):
            fix = "Load with mpdata.DataLoader, or move it to the top of a module."
            yield _fault(value, name, ERROR, fix)


def _local(node: Any) -> bool:
    if isinstance(node, names.DEFINITIONS):
        return isinstance(node.scope, names.FUNCTIONS)  # type: ignore[union-attr]
    return isinstance(node, ast.Lambda)


def _fault(node: Any, where: str, severity: str, fix: str, edit: Edit | None = None) -> Fault:
    if isinstance(node, ast.ClassDef):
        what = f"The class {node.name} is defined in a function, so it"
    else:
        what = f"The local function {node.name}" if hasattr(node, "name") else "This lambda"
        what += f" in {where}"
    message = f"{what} cannot be pickled for spawned workers."
    return Fault("MP104", severity, node, where, message, fix, edit)
