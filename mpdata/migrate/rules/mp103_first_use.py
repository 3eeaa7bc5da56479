"""MP103: a handle that is opened on first use, which may be in the parent."""

import ast
from collections.abc import Iterator

from mpdata.migrate.analysis import classes, held, nodes
from mpdata.migrate.rewrite import reopening
from mpdata.migrate.rules import Inventory, Violation


def find(inventory: Inventory) -> Iterator[Violation]:
    for handle in held.handles(inventory):
        entry, call, kind, is_sure, _ = handle
        cls, method = entry.cls, nodes.scope(handle.binding.target)
        in_len = method in classes.reachable(cls, "__len__")
        # A check of the process id cures fork, but pickle still meets what len() has opened.
        breaks_pickle = not kind.pickles and not entry.pickles_itself
        breaks_fork = kind.seeks and not handle.checks_process
        if handle.is_opened_by_init or not (breaks_pickle or breaks_fork):
            continue
        if in_len:
            severity, first_use = entry.severity if is_sure else entry.severity_of_risk, "len()"
        elif handle.checks_process or not _outlives_an_item(cls, handle.attribute, method):
            continue
        else:
            severity, first_use = entry.severity_of_risk, "one read"
        message = (
            f"{handle.where} is opened on first use, so {first_use} in the parent hands that "
            f"{kind.label} to every worker."
        )
        fix, repair = reopening.repair(handle)
        yield Violation("MP103", severity, call, handle.where, message, fix, repair * entry.is_sure)


def _outlives_an_item(cls: ast.ClassDef, attribute: str, method: ast.AST) -> bool:
    if method not in classes.worker_code(cls):
        is_overridden = method not in classes.resolve(cls, nodes.defined_name(method))
        return not is_overridden and "worker_init" not in nodes.source(cls).code
    for store in (binding.target for binding in classes.attributes(cls)[attribute]):
        if (method := nodes.scope(store)) in classes.init_code(cls):
            continue
        # It is kept if it is set only on some calls.
        returns = [n for n in nodes.find(ast.Return, method) if n.lineno < nodes.line(store)]
        callers = classes.uses(cls, name) if (name := nodes.defined_name(method)) else []
        is_property = isinstance(store, ast.Return)
        if is_property or returns or any(map(held.branch, [store, *callers])):
            return True
    return False
