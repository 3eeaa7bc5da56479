"""MP102: a handle in a global or on a class, which a worker reads."""

import ast
import os
import re
from collections.abc import Iterator
from typing import Any

from mpdata.migrate.analysis import classes, flow, names, openers
from mpdata.migrate.analysis.names import Binding
from mpdata.migrate.analysis.survey import Carried, Survey
from mpdata.migrate.rewrite import edits
from mpdata.migrate.rewrite.edits import Fault
from mpdata.report.findings import WARNING


def find(survey: Survey) -> Iterator[Fault]:
    for item in survey.carried:
        in_worker = _worker_code(item)
        for function in in_worker:
            if names.words(function) & {"getpid", "get_worker_info"}:
                continue
            for node in names.within(function):
                for binding in _shared(item.cls, node):
                    yield from _faults(item, node, binding, binding.target.scope in in_worker)


def _worker_code(item: Carried) -> list[Any]:
    """The methods, and the functions that they call through an attribute such as ``loader``."""
    methods = classes.serving(item.cls)
    called = {classes.own_attribute(call.func) for code in methods for call in names.calls(code)}
    held = [origin.node for attribute, _, origin in item.held() if attribute in called]
    return methods + classes.with_callees([f for f in held if isinstance(f, names.FUNCTIONS)])


def _shared(cls: Any, node: Any) -> list[Binding]:
    """The bindings of a global or a class attribute that this node reads."""
    if not isinstance(node, ast.Attribute):
        return names.global_bindings(node)
    if isinstance(named := names.definition(node.value), ast.ClassDef):
        cls = named
    elif names.dotted(node.value) == "cls":
        cls = classes.owner(node) or cls
    owners = {"cls", *(current.name for current in classes.lineage(cls))}
    if names.dotted(node.value) not in {"self", *owners}:
        return []
    wanted = {f"{owner}.{node.attr}" for owner in owners}
    # A handle that is stored through a local alias ends up in the same container.
    alias = getattr(next(names.around(node)), "targets", [None])[0]
    filled = names.lookup(alias) if isinstance(alias, ast.Name) else []
    return [binding for binding in filled if binding.inside] + [
        binding
        for current in classes.lineage(cls)
        for (scope, name), found in names.bindings(current.source).items()
        if name in wanted or (scope is current and name == node.attr)
        for binding in found
    ]


def _faults(item: Carried, node: Any, binding: Binding, on_first_use: bool) -> Iterator[Fault]:
    scope, name = binding.target.scope, names.last_name(node)
    if re.search(r"(?i)worker.*init|init.*worker", getattr(scope, "name", "")):
        return
    for call, steps, _ in flow.origins(binding.value, binding.steps):
        kind, is_sure = openers.kind_of(call), True
        if kind is None or not openers.is_tied(kind, steps):
            continue
        stem = re.escape(os.path.splitext(os.path.basename(node.source.path))[0])
        importers = node.source.project.mentioning(rf"(?m)^\s*(from|import) .*\b{stem}\b")
        sources = dict.fromkeys([node.source, *importers])
        everywhere = [use for source in sources for use in source.nodes(ast.Name, ast.Attribute)]
        uses = [use for use in everywhere if names.last_name(use) == name]
        if kind is openers.NPZ:
            kind, is_sure = openers.loaded_kind(call, uses)
        if kind is None or kind.pickles or (kind is openers.FILE and openers.writes(call)):
            continue
        is_sure = is_sure and item.is_sure
        severity = item.severity if kind.seeks and is_sure and not on_first_use else WARNING
        effect = "share its position and read wrong data" if kind.seeks else "inherit it"
        message = f"{name} is one open {kind.label} for the whole process: forked workers {effect}."
        lazily = f"mpdata.lazy({ast.unparse(call.func)}, ...)"
        fix = f"Open it in each process: {lazily}."
        if binding.inside:
            uses = [use.parent for use in uses if isinstance(use.parent, ast.Subscript)]
        is_read = any(
            u.scope is scope and names.last_name(u.parent).startswith(("read", "seek"))
            for u in uses
        )
        is_safe = (
            is_sure and call is binding.value and not is_read and openers.suits_lazy(call, uses)
        )
        if openers.is_read_in_order(kind, uses):
            is_safe, fix = False, openers.IN_ORDER.format(lazily)
        edit = edits.make_lazy(call) if is_safe else None
        yield Fault("MP102", severity, call, name, message, fix, edit)
