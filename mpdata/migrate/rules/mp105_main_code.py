"""MP105: a class or function that a spawned worker will not find in ``__main__``."""

import ast
import re
from collections.abc import Iterator

from mpdata.migrate.analysis import classes, flow, nodes
from mpdata.migrate.analysis.sources import Source
from mpdata.migrate.rewrite import edits, switching
from mpdata.migrate.rules import ERROR, WARNING, Edit, Inventory, Violation

_MOVE = "move it to a module"


def find(inventory: Inventory) -> Iterator[Violation]:
    for entry in inventory.worker_classes:
        if entry.is_protected or not entry.is_sure:
            continue
        source = nodes.source(entry.dataset)
        if entry.loaders:
            severity = ERROR if any(loader.pickles for loader in entry.loaders) else None
        elif any("torchreid" in name for name in classes.base_names(entry.dataset)):
            # torchreid builds the loaders, with four workers unless it is told otherwise.
            severity = None if re.search(r"workers\s*=\s*0", source.code) else ERROR
        else:
            severity = WARNING if _has_other_workers(inventory, source) else None
        if severity is None:
            continue
        fix, repair = (
            switching.advice(_MOVE, entry.loaders),
            switching.use_mpdata_loader(entry.loaders),
        )
        if entry.dataset in inventory.dataset_classes:
            fix = f"Put @mpdata.worker_safe on {entry.dataset.name}, or move the code to a module."
            if entry.loaders:
                fix = switching.advice(
                    f"put @mpdata.worker_safe on {entry.dataset.name}", entry.loaders
                )
            repair = edits.make_worker_safe(entry.dataset)
        held = [origin.node for _, _, origin in inventory.held(entry) if not origin.steps]
        for node in [entry.cls, *(node for node in held if isinstance(node, nodes.Function))]:
            yield from _check_place(node, severity, fix, repair)
    sent = [(value, [loader]) for loader, _, value in inventory.callbacks()]
    for call in inventory.library_datasets:
        loaders = [] if inventory.is_safe(call) else inventory.loaders_of.get(call, [])
        sent += [(value, loaders) for value in flow.values(*nodes.arguments(call))]
    for value, loaders in sent:
        if any(loader.pickles for loader in loaders):
            fix, repair = switching.advice(_MOVE, loaders), switching.use_mpdata_loader(loaders)
            yield from _check_place(classes.instantiated(value) or value, ERROR, fix, repair)


def _has_other_workers(inventory: Inventory, source: Source) -> bool:
    """Whether the file asks for workers anywhere but in loaders whose dataset is known."""
    asked = len(re.findall(r"workers\s*=\s*[^0\s]", source.code))
    known = {
        loader.call
        for call, loaders in inventory.loaders_of.items()
        for loader in loaders
        if nodes.source(loader.call) is source and loader.workers != 0
        if classes.instantiated(call) or call in inventory.library_datasets
    }
    return asked > len(known)


def _check_place(node: ast.AST, level: str, fix: str, repair: list[Edit]) -> Iterator[Violation]:
    if isinstance(node, nodes.Definition) and nodes.is_top_level(node):
        in_notebook = nodes.source(node).is_notebook
        if in_notebook or nodes.is_guarded(node):
            place = "in a notebook" if in_notebook else "under the main guard"
            message = f"{node.name} is defined {place}, where spawned workers cannot find it."
            yield Violation("MP105", level, node, node.name, message, fix, repair)
