"""MP104: a lambda, local function or local class that pickle must send to a worker."""

import ast
from collections.abc import Iterator

from mpdata.migrate.analysis import classes, flow, nodes
from mpdata.migrate.rewrite import edits
from mpdata.migrate.rules import ERROR, WARNING, Edit, Inventory, Violation

_MOVE = "move it to the top of a module."


def find(inventory: Inventory) -> Iterator[Violation]:
    for entry in inventory.worker_classes:
        only_forks = entry.loaders and all(loader.forks for loader in entry.loaders)
        if only_forks or entry.is_protected or classes.pickles_itself(entry.cls):
            continue
        severity = entry.severity_in_workers
        fix = f"Put @mpdata.worker_safe on {entry.dataset.name}, or {_MOVE}"
        is_own = entry.is_sure and entry.dataset in inventory.dataset_classes
        edit = edits.make_worker_safe(entry.dataset) if is_own else None
        if _is_local(entry.cls) and any(loader.pickles for loader in entry.loaders):
            yield _report(entry.cls, entry.cls.name, severity, fix, edit)
        for attribute, binding, (node, steps, _) in flow.attribute_values(entry.cls):
            in_worker = nodes.scope(binding.target) not in classes.init_code(entry.cls)
            if not steps and _is_local(node) and not in_worker:
                yield _report(node, f"{entry.cls.name}.{attribute}", severity, fix, edit)
    for call in inventory.library_datasets:
        loaders = inventory.loaders_of.get(call, [])
        if inventory.is_safe(call) or (loaders and not any(loader.pickles for loader in loaders)):
            continue
        fix = "Wrap the dataset in mpdata.worker_safe(...), or load it with mpdata.DataLoader."
        for value in filter(_is_local, flow.values(*nodes.arguments(call))):
            yield _report(value, nodes.last_name(call.func), ERROR if loaders else WARNING, fix)
    for loader, name, value in inventory.callbacks():
        if loader.pickles and _is_local(value):
            yield _report(value, name, ERROR, f"Load with mpdata.DataLoader, or {_MOVE}")


def _is_local(node: ast.AST) -> bool:
    if isinstance(node, nodes.Definition):
        return isinstance(nodes.scope(node), nodes.Function)
    return isinstance(node, ast.Lambda)


def _report(node: ast.AST, where: str, level: str, fix: str, edit: Edit | None = None) -> Violation:
    what = f"This lambda in {where}"
    if isinstance(node, ast.ClassDef):
        what = f"The class {node.name} is defined in a function, so it"
    elif isinstance(node, nodes.Function):
        what = f"The local function {node.name} in {where}"
    message = f"{what} cannot be pickled for spawned workers."
    return Violation("MP104", level, node, where, message, fix, edit)
