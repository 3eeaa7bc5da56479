"""The open handles that a dataset keeps in its attributes."""

import ast
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from mpdata.migrate.analysis import classes, flow, names, nodes, openers
from mpdata.migrate.analysis.flow import AttributeValue
from mpdata.migrate.analysis.inventory import Inventory
from mpdata.migrate.analysis.names import Binding
from mpdata.migrate.analysis.worker_class import WorkerClass
from mpdata.process.kinds import HandleKind

PER_PROCESS = {"getpid", "get_worker_info", "current_process", "register_at_fork"}


class Handle(NamedTuple):
    """What ``call`` opens, and the attributes that keep it or a part of it."""

    entry: WorkerClass
    call: ast.Call
    kind: HandleKind
    is_sure: bool  # False if the call may give something else, as ``numpy.load`` may
    kept: list[AttributeValue]

    @property
    def attribute(self) -> str:
        return self.kept[0][0]

    @property
    def binding(self) -> Binding:
        return self.kept[0][1]

    @property
    def where(self) -> str:
        return f"{self.entry.cls.name}.{self.attribute}"

    @property
    def is_opened_by_init(self) -> bool:
        return nodes.scope(self.binding.target) in self.entry.init_code

    @property
    def reopens(self) -> bool:
        """Whether ``worker_safe`` and mpdata's loader give each worker its own."""
        is_read_only = is_lazy(self.call) or not openers.writes(self.call)
        return self.kind.reopens and self.kind is not openers.TRANSACTION and is_read_only

    @property
    def checks_process(self) -> bool:
        return any(PER_PROCESS & nodes.identifiers(c) for c in classes.hierarchy(self.entry.cls))


def handles(inventory: Inventory) -> Iterator[Handle]:
    """Each handle that stays open on an object which goes to workers, unless mpdata reopens it."""
    for entry in inventory.worker_classes:
        by_call: dict[ast.Call, dict[object, AttributeValue]] = {}
        for attribute, binding, origin in inventory.held(entry):
            call = origin.node
            if not isinstance(call, ast.Call) or not _is_open(origin):
                continue
            if is_lazy(call) and not origin.steps:
                continue
            if not is_dropped(entry, attribute, binding) and not _is_closed(entry.cls, origin):
                by_call.setdefault(call, {})[binding, origin.steps] = attribute, binding, origin
        for call, kept in by_call.items():
            handle = _describe(entry, call, list(kept.values()))
            if handle and not (entry.is_protected and handle.reopens):
                yield handle


def _describe(entry: WorkerClass, call: ast.Call, kept: list[AttributeValue]) -> Handle | None:
    kept.sort(key=lambda value: nodes.scope(value[1].target) not in entry.init_code)
    (attribute, binding, origin), kind, is_sure = kept[0], _kind(call), True
    if kind is openers.NPZ and not origin.steps:
        uses = direct_uses(binding, classes.uses(entry.cls, attribute))
        kind, is_sure = openers.loaded_kind(call, uses)
    if kind is openers.LMDB and (parts := [value for value in kept if value[2].steps]):
        kind, kept = openers.TRANSACTION, parts
    return Handle(entry, call, kind, is_sure, kept) if kind else None


def is_lazy(call: ast.Call) -> bool:
    return names.is_mpdata(call.func, "lazy") and bool(call.args)


def _kind(node: ast.AST) -> HandleKind | None:
    # A part that is taken out of a lazy handle, such as an HDF5 dataset, is open in the parent.
    if isinstance(node, ast.Call) and is_lazy(node):
        return openers.opened_by(names.qualified(node.args[0]))
    return openers.kind_of(node)


def _is_open(origin: flow.Origin) -> bool:
    if (kind := _kind(origin.node)) is None or openers.is_closed_by_with(origin):
        return False
    return openers.is_tied(kind, origin.steps)


def is_dropped(entry: WorkerClass, attribute: str, binding: Binding) -> bool:
    """Whether the method that sets the attribute, or ``__init__``, later closes or replaces it."""
    for use in classes.uses(entry.cls, attribute):
        if nodes.scope(use) is nodes.scope(binding.target):
            is_on_same_path = branch(use) in (None, branch(binding.target))
            if use.lineno <= nodes.line(binding.target) or not is_on_same_path:
                continue
        elif nodes.scope(use) in classes.init_code(entry.cls):
            if not _follows(use, binding):
                continue
        elif nodes.scope(use) not in entry.init_code:
            continue
        if isinstance(use.ctx, ast.Del) or nodes.last_name(nodes.parent(use)) == "close":
            return True
        new_value = getattr(nodes.parent(use), "value", None)
        if isinstance(use.ctx, ast.Store) and not any(map(_is_open, flow.origins(new_value))):
            return True
    return False


def branch(node: ast.AST) -> tuple[ast.AST, bool] | None:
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


def direct_uses(binding: Binding, uses: Iterable[ast.Attribute]) -> Sequence[ast.AST]:
    """The uses of the handle itself, where the attribute may be a container of handles."""
    if binding.is_element or not isinstance(binding.value, ast.Call | ast.Name | ast.IfExp):
        return nodes.subscripts(uses)
    return list(uses)
