"""MP101 and MP103: a handle on the instance, opened in ``__init__`` or on first use."""

import ast
from collections.abc import Iterable, Iterator, Sequence

from mpdata.migrate.analysis import classes, flow, names, nodes, openers
from mpdata.migrate.analysis.flow import AttributeValue
from mpdata.migrate.analysis.names import Binding
from mpdata.migrate.rewrite import edits
from mpdata.migrate.rules import NOTE, WARNING, Edit, Inventory, Violation, WorkerClass
from mpdata.process.kinds import HandleKind

_PREPARING = ("read", "seek", "set", "exec", "create", "grab")
_PER_PROCESS = {"getpid", "get_worker_info", "current_process", "register_at_fork"}


def find(inventory: Inventory) -> Iterator[Violation]:
    for entry in inventory.worker_classes:
        by_call: dict[ast.Call, list[AttributeValue]] = {}
        for attribute, binding, origin in flow.attribute_values(entry.cls):
            call = origin.node
            if not isinstance(call, ast.Call) or not _is_open(origin):
                continue
            if _is_lazy(call) and not origin.steps:
                continue
            if not is_dropped(entry, attribute, binding) and not _is_closed(entry.cls, origin):
                by_call.setdefault(call, []).append((attribute, binding, origin))
        yield from filter(None, (_check(entry, call, kept) for call, kept in by_call.items()))


def _is_lazy(call: ast.Call) -> bool:
    return names.is_mpdata(call.func, "lazy") and bool(call.args)


def _kind(node: ast.AST) -> HandleKind | None:
    # A part that is taken out of a lazy handle, such as an HDF5 dataset, is open in the parent.
    if isinstance(node, ast.Call) and _is_lazy(node):
        return openers.opened_by(names.qualified(node.args[0]))
    return openers.kind_of(node)


def _is_open(origin: flow.Origin) -> bool:
    return (kind := _kind(origin.node)) is not None and openers.is_tied(kind, origin.steps)


def is_dropped(entry: WorkerClass, attribute: str, binding: Binding) -> bool:
    """Whether the method that sets the attribute, or ``__init__``, later closes or replaces it."""
    for use in classes.uses(entry.cls, attribute):
        if nodes.scope(use) is nodes.scope(binding.target):
            is_on_same_path = _branch(use) in (None, _branch(binding.target))
            if use.lineno <= nodes.line(binding.target) or not is_on_same_path:
                continue
        elif nodes.scope(use) not in classes.init_code(entry.cls) or not _follows(use, binding):
            continue
        if isinstance(use.ctx, ast.Del) or nodes.last_name(nodes.parent(use)) == "close":
            return True
        new_value = getattr(nodes.parent(use), "value", None)
        if isinstance(use.ctx, ast.Store) and not any(map(_is_open, flow.origins(new_value))):
            return True
    return False


def _branch(node: ast.AST) -> tuple[ast.AST, bool] | None:
    """The arm of the nearest ``if`` around a node."""
    for outer in nodes.parents(node):
        if isinstance(outer, ast.If | ast.ExceptHandler):
            return outer, node in outer.body
        node = outer
    return None


def _follows(use: ast.Attribute, binding: Binding) -> bool:
    """Whether ``__init__`` reaches the use after the binding, directly or through methods."""
    in_class = nodes.find(ast.Attribute, classes.owner(use) or nodes.scope(use))
    in_init = [node for node in in_class if nodes.defined_name(nodes.scope(node)) == "__init__"]

    def when(node: ast.AST) -> int:
        method = nodes.defined_name(nodes.scope(node))
        if method in ("", "__init__"):
            return nodes.line(node)
        return max((n.lineno for n in in_init if classes.own_attribute(n) == method), default=0)

    return 0 < when(binding.target) < when(use)


def _is_closed(cls: ast.ClassDef, origin: flow.Origin) -> bool:
    """Whether a local name on the way from the opener is closed."""
    return any(
        nodes.dotted(call.func) == f"{node.id}.close"
        for node in origin.route
        if isinstance(node, ast.Name)
        and isinstance(nodes.scope(node), nodes.Function)
        and classes.owner(node) in classes.hierarchy(cls)
        for call in nodes.find(ast.Call, nodes.scope(node))
    )


def _handle_uses(binding: Binding, uses: Iterable[ast.Attribute]) -> Sequence[ast.AST]:
    """The uses of the handle itself, where the attribute may be a container of handles."""
    if binding.is_element or not isinstance(binding.value, ast.Call | ast.Name | ast.IfExp):
        return nodes.subscripts(uses)
    return list(uses)


def _check(entry: WorkerClass, call: ast.Call, kept: list[AttributeValue]) -> Violation | None:
    attribute, binding, origin = kept[0]
    cls, kind, severity = entry.cls, _kind(call), entry.severity
    if kind is openers.NPZ and not origin.steps:
        uses = _handle_uses(binding, classes.uses(cls, attribute))
        kind, is_sure = openers.loaded_kind(call, uses)
        severity = severity if is_sure else WARNING
    if kind is openers.LMDB and any(found.steps for _, _, found in kept):
        kind = openers.TRANSACTION
        attribute = next(name for name, _, found in kept if found.steps)
    if kind is None:
        return None
    reopens = kind.reopens and kind is not openers.TRANSACTION
    reopens = reopens and (_is_lazy(call) or not openers.writes(call))
    if entry.is_protected and reopens:
        return None
    checks_process = any(_PER_PROCESS & nodes.identifiers(c) for c in classes.hierarchy(cls))
    code, where = "MP101", f"{cls.name}.{attribute}"
    message = f"{where} keeps an open {kind.label}, which cannot be pickled for spawned workers"
    message += " and gives forked ones one shared position." if kind.seeks else "."
    if (method := nodes.scope(binding.target)) not in classes.init_code(cls):
        in_parent = method in classes.reachable(cls, "__len__")
        in_worker = method in classes.worker_code(cls)
        if checks_process or (in_worker and not _is_cached(cls, attribute)):
            return None
        if not in_worker and not in_parent and "worker_init" in nodes.source(cls).code:
            return None
        code, severity = "MP103", severity if in_parent else WARNING
        message = (
            f"{where} is opened on first use with no check of the process id, so "
            f"{'len()' if in_parent else 'one read'} in the parent hands that {kind.label} "
            "to every worker."
        )
    if kind.pickles or classes.pickles_itself(cls):
        if kind is openers.MAPPED and not classes.pickles_itself(cls) and code == "MP101":
            message = (
                f"{where} is a memory map, which pickle copies whole into each spawned worker."
            )
            fix = f"Put @mpdata.worker_safe on {entry.dataset.name}, to map it again instead."
            return Violation(code, WARNING if reopens else NOTE, call, where, message, fix)
        if not kind.seeks or checks_process:
            return None
        if code == "MP101":
            message = f"{where} keeps an open {kind.label}, whose position forked workers share."
    edit, fix = _repair(entry, call, kept, kind, reopens)
    is_guess = not entry.is_sure or (code == "MP101" and severity == WARNING)
    return Violation(code, severity, call, where, message, fix, None if is_guess else edit)


def _is_cached(cls: ast.ClassDef, attribute: str) -> bool:
    """Whether the attribute is set only on some calls, and so outlives an item."""
    for store in (binding.target for binding in classes.attributes(cls)[attribute]):
        if (method := nodes.scope(store)) in classes.init_code(cls):
            continue
        returns = [n for n in nodes.find(ast.Return, method) if n.lineno < nodes.line(store)]
        callers = classes.uses(cls, name) if (name := nodes.defined_name(method)) else []
        is_property = isinstance(store, ast.Return)
        if is_property or returns or any(map(_branch, [store, *callers])):
            return True
    return False


def _keeps_query(entry: WorkerClass, attribute: str) -> bool:
    """Whether a method may read a cursor that another has run: a reopened one has no rows."""
    uses = filter(nodes.is_read, classes.uses(entry.cls, attribute))
    done = [(nodes.scope(use), nodes.last_name(nodes.parent(use))) for use in uses]
    running = {method for method, name in done if name.startswith("execute")}
    return any(method not in running and name != "close" for method, name in done)


def _repair(
    entry: WorkerClass, call: ast.Call, kept: list[AttributeValue], kind: HandleKind, reopens: bool
) -> tuple[Edit | None, str]:
    attribute, binding, origin = kept[0]
    if kind is openers.TRANSACTION:
        return None, (
            "Keep only the environment, as mpdata.lazy(lmdb.open, path, readonly=True, lock=False),"
            " and call begin() in __getitem__."
        )
    opener = ast.unparse(call.args[0] if _is_lazy(call) else call.func)
    lazily = f"mpdata.lazy({opener}, ...)"
    if kind is openers.SQLITE and any(_keeps_query(entry, name) for name, _, o in kept if o.steps):
        return None, f"Keep only {lazily}, and run each query where its rows are read."
    uses = _handle_uses(binding, classes.uses(entry.cls, attribute))
    if openers.is_read_in_order(kind, uses):
        return None, openers.IN_ORDER.format(lazily)
    is_direct = len(kept) == 1 and not origin.steps and call in nodes.walk(binding.value)
    # A lazy handle is opened afresh, so it would lose what __init__ has read past or set up.
    is_prepared = (kind in (openers.FILE, openers.SQLITE) or not kind.reopens) and any(
        nodes.scope(use) in classes.init_code(entry.cls)
        and nodes.last_name(nodes.parent(use)).startswith(_PREPARING)
        for use in uses
    )
    holder = classes.owner(binding.target) or entry.cls
    outside = _handle_uses(binding, classes.outside_uses(holder, attribute))
    if is_direct and not is_prepared and openers.suits_lazy(call, [*uses, *outside]):
        return edits.make_lazy(call), f"Open it in each process: {lazily}."
    if reopens and not classes.pickles_itself(entry.cls):
        fix = f"Put @mpdata.worker_safe on {holder.name}, to open it again in each worker."
        return edits.make_worker_safe(holder), fix
    return None, f"Keep only a read-only {lazily}, and take what you need from it in __getitem__."
