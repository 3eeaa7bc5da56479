"""MP113: a global that the parent sets or fills as it runs, and that a spawned worker reads."""

import ast
import re
from collections.abc import Iterator, Sequence

from mpdata.migrate.analysis import calls, changes, classes, names, nodes
from mpdata.migrate.analysis.changes import Keys, Variable
from mpdata.migrate.rewrite import switching
from mpdata.migrate.rules import ERROR, WARNING, Inventory, Violation, WorkerClass

_FILLS = re.compile(r"merge\w*|update\w*|load\w*|read\w*|parse\w*|configure|set|append|extend")
Change = tuple[ast.Name, Keys]


def find(inventory: Inventory) -> Iterator[Violation]:
    hooks = [value for _, name, value in inventory.callbacks() if name == "worker_init_fn"]
    hook_code = set(
        classes.with_callees(f for f in hooks if isinstance(f, nodes.Function | ast.Lambda))
    )
    known: dict[Variable, list[Change]] = {}
    for entry in filter(_is_imported_again, inventory.worker_classes):
        in_worker = {*classes.worker_code(entry.cls), *hook_code}
        for variable, keys in (r for f in classes.worker_code(entry.cls) for r in _reads(f)):
            if variable not in known:
                known[variable] = list(_changes(variable))
            found = [node for node, set_at in known[variable] if _overlap(keys, set_at)]
            if any(nodes.scope(node) in in_worker or _runs_on_import(node) for node in found):
                continue
            if in_main := [node for node in found if _distance_from_main(node) is not None]:
                yield _report(entry, variable, min(in_main, key=_rank))


def _is_imported_again(entry: WorkerClass) -> bool:
    """Whether a worker may get the class's globals from a fresh import."""
    cls = entry.cls
    if nodes.source(cls).is_notebook or nodes.is_guarded(cls) or not nodes.is_top_level(cls):
        return False  # Such a class is pickled by value, together with the globals that it reads.
    may_pickle = not entry.loaders or any(loader.pickles for loader in entry.loaders)
    return may_pickle and entry.is_sure and not entry.is_protected


@nodes.cached
def _reads(function: nodes.Function) -> list[tuple[Variable, Keys]]:
    used = [name for name in nodes.find(ast.Name, *function.body) if not nodes.is_called(name)]
    found = dict.fromkeys(filter(None, map(changes.variable, used)))
    return [(variable, keys) for variable, keys in found if keys or not _is_code(variable)]


def _is_code(variable: Variable) -> bool:
    return isinstance(names.top_level(*variable)[0].value, nodes.Definition)


def _changes(variable: Variable) -> Iterator[Change]:
    """Each use that sets the global or a part of it, other than at the top level of its module."""
    for node, keys in changes.uses(variable):
        is_home = nodes.source(node) is variable.source
        if is_home and nodes.is_top_level(node) and not nodes.is_guarded(node):
            continue
        if is_home or nodes.is_read(node):  # To set an imported name changes nothing in its module.
            own = len(changes.follow(node)[1])
            yield from ((node, keys + more[own:]) for more in changes.changes(node, _fills))


def _fills(call: ast.Call) -> bool:
    is_for_effect = isinstance(nodes.parent(call), ast.Expr)
    return is_for_effect and bool(_FILLS.fullmatch(nodes.called_name(call)))


def _overlap(read: Keys, changed: Keys) -> bool:
    return all(a == b for a, b in zip(read, changed, strict=False))


def _runs_on_import(node: ast.AST) -> bool:
    """Whether a module runs it outside any main guard, so that a worker's import may too."""
    function = nodes.scope(node)
    places = calls.callers(function) if isinstance(function, nodes.Function) else [node]
    return any(nodes.is_top_level(place) and not nodes.is_guarded(place) for place in places)


def _distance_from_main(node: ast.AST) -> int | None:
    """The number of calls from a main guard or a ``main`` function to here, if it is small."""
    places: Sequence[ast.AST] = [node]
    for distance in range(4):
        if any(nodes.is_guarded(p) or nodes.defined_name(nodes.scope(p)) == "main" for p in places):
            return distance
        functions = {f for f in map(nodes.scope, places) if isinstance(f, nodes.Function)}
        places = [call for function in functions for call in calls.callers(function)][:100]
    return None


def _rank(node: ast.AST) -> tuple[bool, int, str, int]:
    source = nodes.source(node)
    return (
        "DataLoader" not in source.code,
        _distance_from_main(node) or 0,
        source.path,
        nodes.line(node),
    )


def _report(entry: WorkerClass, variable: Variable, node: ast.Name) -> Violation:
    targets = [binding.target for binding in names.top_level(*variable)]
    is_missing = all(nodes.is_guarded(one) or not nodes.is_top_level(one) for one in targets)
    effect = "do not have it" if is_missing else "see the value that it has on import"
    message = f"{node.id} is set here and read by {entry.cls.name}, but spawned workers {effect}."
    # The change and the loader are known to be in one program only if they are in one file.
    is_one_program = any(nodes.source(x.call) is nodes.source(node) for x in entry.loaders)
    is_proven = is_missing or (is_one_program and _distance_from_main(node) == 0)
    fix = switching.advice("pass the value to the dataset, and keep it on self", entry.loaders)
    repair = switching.use_mpdata_loader(entry.loaders)
    return Violation("MP113", ERROR if is_proven else WARNING, node, node.id, message, fix, repair)
