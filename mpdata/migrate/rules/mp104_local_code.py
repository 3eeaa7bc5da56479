"""MP104: a lambda, local function or local class that pickle must send to a worker."""

import ast
from collections.abc import Iterator

from mpdata.migrate.analysis import flow, nodes
from mpdata.migrate.rewrite import switching
from mpdata.migrate.rules import ERROR, NOTE, WARNING, Edit, Inventory, Violation

_MOVE = "move it to the top of a module"


def find(inventory: Inventory) -> Iterator[Violation]:
    for entry in inventory.worker_classes:
        only_forks = entry.loaders and all(loader.forks for loader in entry.loaders)
        if only_forks or entry.is_protected or entry.pickles_itself:
            continue
        fix, repair = switching.for_dataset(
            entry, entry.dataset in inventory.dataset_classes, _MOVE
        )
        if _is_local(entry.cls) and any(loader.pickles for loader in entry.loaders):
            yield _report(entry.cls, entry.cls.name, entry.severity, fix, repair)
        for attribute, binding, (node, steps, *_) in inventory.held(entry):
            if not steps and _is_local(node) and nodes.scope(binding.target) in entry.init_code:
                yield _report(node, f"{entry.cls.name}.{attribute}", entry.severity, fix, repair)
    for call in inventory.library_datasets:
        loaders = inventory.loaders_of.get(call, [])
        if inventory.is_safe(call) or (loaders and not any(loader.pickles for loader in loaders)):
            continue
        fix = switching.advice("wrap the dataset in mpdata.worker_safe(...)", loaders)
        severity, repair = (
            ERROR if loaders else WARNING if inventory.assumes_workers else NOTE,
            switching.use_mpdata_loader(loaders),
        )
        # A filter of file names is called once by the constructor, and is not kept.
        kept = [a for a in nodes.arguments(call) if a is not nodes.argument(call, "is_valid_file")]
        for value in filter(_is_local, flow.values(*kept)):
            yield _report(value, nodes.last_name(call.func), severity, fix, repair)
    for loader, name, value in inventory.callbacks():
        if loader.pickles and _is_local(value):
            fix, repair = switching.advice(_MOVE, [loader]), switching.use_mpdata_loader([loader])
            yield _report(value, name, loader.severity, fix, repair)


def _is_local(node: ast.AST) -> bool:
    if isinstance(node, nodes.Definition):
        return isinstance(nodes.scope(node), nodes.Function)
    return isinstance(node, ast.Lambda)


def _report(node: ast.AST, where: str, level: str, fix: str, repair: list[Edit]) -> Violation:
    what = f"This lambda in {where}"
    if isinstance(node, ast.ClassDef):
        what = f"The class {node.name} is defined in a function, so it"
    elif isinstance(node, nodes.Function):
        what = f"The local function {node.name} in {where}"
    message = f"{what} cannot be pickled for spawned workers."
    return Violation("MP104", level, node, where, message, fix, repair)
