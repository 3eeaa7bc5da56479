"""MP101: a handle that is open on the instance by the time that the dataset is built."""

import ast
from collections.abc import Iterator

from mpdata.migrate.analysis import classes, flow, held, nodes, openers
from mpdata.migrate.rewrite import edits, reopening, switching
from mpdata.migrate.rules import NOTE, Inventory, Violation


def find(inventory: Inventory) -> Iterator[Violation]:
    for handle in held.handles(inventory):
        yield from _check(handle) if handle.is_opened_by_init else ()
    yield from _annotated(inventory)


def _check(handle: held.Handle) -> Iterator[Violation]:
    entry, call, kind, is_sure, _ = handle
    where, doubtful = handle.where, entry.severity_of_risk
    if kind is openers.MAPPED and not entry.pickles_itself:
        message = f"{where} is a memory map, which pickle copies whole into each spawned worker."
        fix = f"Put @mpdata.worker_safe on {entry.dataset.name}, to map it again instead."
        yield Violation("MP101", doubtful if handle.reopens else NOTE, call, where, message, fix)
        return
    if not kind.pickles and not entry.pickles_itself:
        message = f"{where} keeps an open {kind.label}, which cannot be pickled for spawned workers"
        message += " and gives forked ones one shared position." if kind.seeks else "."
    elif kind.seeks and not handle.checks_process:
        message = f"{where} keeps an open {kind.label}, whose position forked workers share."
    else:
        return
    fix, repair = reopening.repair(handle)
    severity = entry.severity if is_sure else doubtful
    yield Violation(
        "MP101", severity, call, where, message, fix, repair * (is_sure and entry.is_sure)
    )


def _annotated(inventory: Inventory) -> Iterator[Violation]:
    """The parameters that ask for a handle, where no checked file shows what is passed."""
    for entry in inventory.worker_classes:
        for attribute, binding, (node, steps, *_) in inventory.held(entry):
            if not isinstance(node, ast.arg) or not (kind := openers.annotated_kind(node)):
                continue
            if entry.pickles_itself or (entry.is_protected and kind.reopens):
                continue
            is_kept = (
                openers.is_tied(kind, steps) and nodes.scope(binding.target) in entry.init_code
            )
            if (
                not is_kept
                or not flow.is_outside(node)
                or held.is_dropped(entry, attribute, binding)
            ):
                continue
            where, holder = f"{entry.cls.name}.{attribute}", classes.owner(node) or entry.cls
            message = f"{where} is given an open {kind.label}, "
            message += "which cannot be pickled for spawned workers."
            fix, repair = "Pass it mpdata.lazy(opener, path) instead.", []
            if kind.reopens:
                fix = switching.advice(f"put @mpdata.worker_safe on {holder.name}", entry.loaders)
                repair = edits.make_worker_safe(holder) if entry.is_sure else []
            severity = entry.severity_of_risk if kind.reopens else NOTE
            yield Violation("MP101", severity, node, where, message, fix, repair)
