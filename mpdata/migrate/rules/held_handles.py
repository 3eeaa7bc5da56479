"""MP101 and MP103: a handle on the instance, opened as it is built or on first use."""

import ast
from collections.abc import Iterator
from typing import Any

from mpdata.migrate.analysis import classes, flow, names, openers
from mpdata.migrate.analysis.names import Binding
from mpdata.migrate.analysis.survey import Carried, Survey
from mpdata.migrate.rewrite import edits
from mpdata.migrate.rewrite.edits import Edit, Fault
from mpdata.process.kinds import HandleKind
from mpdata.report.findings import NOTE, WARNING

Kept = tuple[str, Binding, flow.Origin]  # An attribute, its assignment, and the handle's origin.
_PER_PROCESS = ("getpid", "get_worker_info", "current_process", "register_at_fork")


def find(survey: Survey) -> Iterator[Fault]:
    for item in survey.carried:
        by_call: dict[Any, list[Kept]] = {}
        for attribute, binding, origin in item.held():
            kind = _kind(origin.node)
            if kind is None or not openers.is_tied(kind, origin.steps):
                continue
            if _is_lazy(origin.node) and not origin.steps:
                continue
            if not is_dropped(item, attribute, binding) and not _is_closed(item.cls, origin):
                by_call.setdefault(origin.node, []).append((attribute, binding, origin))
        for call, kept in by_call.items():
            if fault := _fault(item, call, kept):
                yield fault


def _is_lazy(call: Any) -> bool:
    return isinstance(call, ast.Call) and names.is_mpdata(call.func, "lazy") and bool(call.args)


def _kind(call: Any) -> HandleKind | None:
    # A part that is taken out of a lazy handle, such as an HDF5 dataset, is open in the parent.
    if _is_lazy(call):
        return openers.opened_by(names.qualified(call.args[0]))
    return openers.kind_of(call)


def is_dropped(item: Carried, attribute: str, binding: Binding) -> bool:
    """Whether the method that sets the attribute, or ``__init__``, later closes or replaces it."""
    for use in classes.uses(item.cls, attribute):
        if use.scope is binding.target.scope:
            is_on_same_path = _branch(use) in (None, _branch(binding.target))
            if use.lineno <= binding.target.lineno or not is_on_same_path:
                continue
        elif use.scope not in classes.building(item.cls) or not _follows(use, binding):
            continue
        if isinstance(use.ctx, ast.Del) or names.last_name(use.parent) == "close":
            return True
        if isinstance(use.ctx, ast.Store) and not _is_open(getattr(use.parent, "value", None)):
            return True
    return False


def _is_open(value: Any) -> bool:
    found = [(_kind(origin.node), origin.steps) for origin in flow.origins(value)]
    return any(kind and openers.is_tied(kind, steps) for kind, steps in found)


def _branch(node: Any) -> tuple[ast.AST, bool] | None:
    """The arm of the nearest ``if`` around a node."""
    for outer in names.around(node):
        if isinstance(outer, ast.If | ast.ExceptHandler):
            return outer, node in outer.body
        node = outer
    return None


def _follows(use: Any, binding: Binding) -> bool:
    """Whether the use comes after a call of the method that holds the binding."""

    def lines(method: Any) -> list[int]:
        found = names.within(classes.owner(use))
        wanted = [n for n in found if classes.own_attribute(n) == method.name]
        return [n.lineno for n in wanted if getattr(n.scope, "name", "") == "__init__"]

    def when(node: Any) -> int:
        is_direct = getattr(node.scope, "name", "__init__") == "__init__"
        return int(node.lineno if is_direct else max(lines(node.scope), default=0))

    return 0 < when(binding.target) < when(use)


def _is_closed(cls: Any, origin: flow.Origin) -> bool:
    """Whether a local name on the way from the opener is closed."""
    return any(
        names.dotted(call.func) == f"{node.id}.close"
        for node in origin.route
        if isinstance(node, ast.Name)
        and isinstance(node.scope, names.FUNCTIONS)  # type: ignore[attr-defined]
        and classes.owner(node) in classes.lineage(cls)
        for call in names.calls(node.scope)  # type: ignore[attr-defined]
    )


def _handle_uses(binding: Binding, uses: list[Any]) -> list[Any]:
    """The uses of the handle itself, where the attribute may be a container of handles."""
    if binding.inside or not isinstance(binding.value, ast.Call | ast.Name | ast.IfExp):
        return [use.parent for use in uses if isinstance(use.parent, ast.Subscript)]
    return uses


def _fault(item: Carried, call: Any, kept: list[Kept]) -> Fault | None:
    attribute, binding, origin = kept[0]
    cls, method, kind, severity = item.cls, binding.target.scope, _kind(call), item.severity
    uses = _handle_uses(binding, classes.uses(cls, attribute))
    if kind is openers.NPZ and not origin.steps:
        kind, is_sure = openers.loaded_kind(call, uses)
        severity = severity if is_sure else WARNING
    if kind is openers.LMDB and any(found.steps for _, _, found in kept):
        kind = openers.TRANSACTION
        attribute = next(name for name, _, found in kept if found.steps)
    if kind is None:
        return None
    reopens = kind.reopens and kind is not openers.TRANSACTION
    reopens = reopens and (_is_lazy(call) or not openers.writes(call))
    if item.is_protected and reopens:
        return None
    code, where = "MP101", f"{cls.name}.{attribute}"
    message = f"{where} keeps an open {kind.label}, which cannot be pickled for spawned workers"
    message += " and gives forked ones one shared position." if kind.seeks else "."
    if method not in classes.building(cls):
        in_parent = method in classes.reached(cls, ["__len__"])
        in_worker = method in classes.serving(cls)
        if classes.mentions(cls, *_PER_PROCESS) or (in_worker and not _is_cached(cls, attribute)):
            return None
        if not in_worker and not in_parent and "worker_init" in cls.source.code:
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
            fix = f"Put @mpdata.worker_safe on {item.dataset.name}, to map it again instead."
            return Fault(code, WARNING if reopens else NOTE, call, where, message, fix)
        if not kind.seeks or classes.mentions(cls, *_PER_PROCESS):
            return None
        if code == "MP101":
            message = f"{where} keeps an open {kind.label}, whose position forked workers share."
    edit, fix = _repair(item, call, kept, uses, kind, reopens)
    is_guess = not item.is_sure or (code == "MP101" and severity == WARNING)
    return Fault(code, severity, call, where, message, fix, None if is_guess else edit)


def _is_cached(cls: Any, attribute: str) -> bool:
    """Whether the attribute is set only on some calls, and so outlives an item."""
    stores = [b.target for b in classes.attributes(cls)[attribute]]
    stores = [node for node in stores if node.scope not in classes.building(cls)]
    callers = [use for node in stores for use in classes.uses(cls, node.scope.name)]
    returns_early = any(
        isinstance(inner, ast.Return) and inner.lineno < node.lineno
        for node in stores
        for inner in names.within(node.scope)
    )
    is_property = any(isinstance(node, ast.Return) for node in stores)
    return is_property or returns_early or any(map(_branch, [*stores, *callers]))


def _keeps_query(item: Carried, attribute: str) -> bool:
    """Whether a method may read a cursor that another has run: a reopened one has no rows."""
    uses = [use for use in classes.uses(item.cls, attribute) if isinstance(use.ctx, ast.Load)]
    running = {use.scope for use in uses if names.last_name(use.parent).startswith("execute")}
    return any(use.scope not in running and names.last_name(use.parent) != "close" for use in uses)


def _repair(
    item: Carried, call: Any, kept: list[Kept], uses: list[Any], kind: HandleKind, reopens: bool
) -> tuple[Edit | None, str]:
    attribute, binding, origin = kept[0]
    if kind is openers.TRANSACTION:
        return None, (
            "Keep only the environment, as mpdata.lazy(lmdb.open, path, readonly=True, lock=False),"
            " and call begin() in __getitem__."
        )
    opener = ast.unparse(call.args[0] if _is_lazy(call) else call.func)
    lazily = f"mpdata.lazy({opener}, ...)"
    if kind is openers.SQLITE and any(_keeps_query(item, name) for name, _, o in kept if o.steps):
        return None, f"Keep only {lazily}, and run each query where its rows are read."
    if openers.is_read_in_order(kind, uses):
        return None, openers.IN_ORDER.format(lazily)
    is_direct = len(kept) == 1 and not origin.steps and call in names.within(binding.value)
    # A lazy handle is opened afresh, so it would lose what __init__ has read past or set up.
    is_prepared = (kind in (openers.FILE, openers.SQLITE) or not kind.reopens) and any(
        use.scope in classes.building(item.cls)
        and isinstance(use.parent, ast.Attribute)
        and use.parent.attr.startswith(("read", "seek", "set", "exec", "create", "grab"))
        for use in uses
    )
    outside = _handle_uses(binding, classes.outside_uses(classes.owner(binding.target), attribute))
    if is_direct and not is_prepared and openers.suits_lazy(call, [*uses, *outside]):
        return edits.make_lazy(call), f"Open it in each process: {lazily}."
    if reopens and not classes.pickles_itself(item.cls):
        holder = classes.owner(binding.target)
        fix = f"Put @mpdata.worker_safe on {holder.name}, to open it again in each worker."
        return edits.make_worker_safe(holder), fix
    return None, f"Keep only a read-only {lazily}, and take what you need from it in __getitem__."
