"""MP105: a class or function that a spawned worker will not find in ``__main__``."""

import ast
import re
from collections.abc import Iterator

from mpdata.migrate.analysis import classes, flow, nodes
from mpdata.migrate.analysis.sources import Source
from mpdata.migrate.rewrite import switching
from mpdata.migrate.rules import ERROR, NOTE, WARNING, Edit, Inventory, Violation, WorkerClass

_MOVE = "move it to a module"


def find(inventory: Inventory) -> Iterator[Violation]:
    for entry in inventory.worker_classes:
        if entry.is_protected or not entry.is_sure:
            continue
        fix, repair = switching.for_dataset(
            entry, entry.dataset in inventory.dataset_classes, _MOVE
        )
        if repair and not entry.loaders:  # A library makes the loaders, so there is no import.
            fix = f"Put @mpdata.worker_safe on {entry.dataset.name}, or {_MOVE}."
        held = [origin.node for _, _, origin in inventory.held(entry) if not origin.steps]
        for node in [entry.cls, *(node for node in held if isinstance(node, nodes.Function))]:
            if _is_in_main(node) and (severity := _severity(inventory, entry, nodes.source(node))):
                yield _report(node, severity, fix, repair)
    sent = [(value, [loader]) for loader, _, value in inventory.callbacks()]
    for call in inventory.library_datasets:
        loaders = [] if inventory.is_safe(call) else inventory.loaders_of.get(call, [])
        sent += [(value, loaders) for value in flow.values(*nodes.arguments(call))]
    for value, loaders in sent:
        code, pickling = classes.instantiated(value) or value, [x for x in loaders if x.pickles]
        if pickling and _is_in_main(code):
            fix, repair = switching.advice(_MOVE, loaders), switching.use_mpdata_loader(loaders)
            is_proven = any(loader.is_explicit for loader in pickling)
            yield _report(code, ERROR if is_proven else NOTE, fix, repair)


def _severity(inventory: Inventory, entry: WorkerClass, source: Source) -> str | None:
    if entry.loaders:
        return ERROR if any(loader.pickles for loader in entry.loaders) else None
    if any("torchreid" in name for name in classes.base_names(entry.dataset)):
        # torchreid builds the loaders, with four workers unless it is told otherwise.
        return None if re.search(r"workers\s*=\s*0", source.code) else ERROR
    return WARNING if _has_other_workers(inventory, source) else None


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


def _is_in_main(node: ast.AST) -> bool:
    is_global = isinstance(node, nodes.Definition) and nodes.is_top_level(node)
    return is_global and (nodes.source(node).is_notebook or nodes.is_guarded(node))


def _report(node: ast.AST, severity: str, fix: str, repair: list[Edit]) -> Violation:
    name = nodes.defined_name(node)
    place = "in a notebook" if nodes.source(node).is_notebook else "under the main guard"
    message = f"{name} is defined {place}, where spawned workers cannot find it."
    return Violation("MP105", severity, node, name, message, fix, repair)
