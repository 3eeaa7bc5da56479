"""MP102: a handle in a global or on a class, which a worker reads."""

import ast
import re
from collections.abc import Iterator, Sequence

from mpdata.migrate.analysis import classes, flow, names, nodes, openers
from mpdata.migrate.analysis.names import Binding
from mpdata.migrate.analysis.sources import Source
from mpdata.migrate.rewrite import edits
from mpdata.migrate.rules import WARNING, Inventory, Violation, WorkerClass


def find(inventory: Inventory) -> Iterator[Violation]:
    for entry in inventory.worker_classes:
        for function in _worker_code(entry):
            if nodes.identifiers(function) & {"getpid", "get_worker_info"}:
                continue
            for node in nodes.walk(function):
                for binding in _shared(entry.cls, node):
                    yield from _check(entry, node, binding)


def _worker_code(entry: WorkerClass) -> list[nodes.Function]:
    """The methods, and the functions that they call through an attribute such as ``loader``."""
    methods = classes.worker_code(entry.cls)
    called = {classes.own_attribute(call.func) for call in nodes.find(ast.Call, *methods)}
    held = [origin.node for name, _, origin in flow.attribute_values(entry.cls) if name in called]
    return methods + classes.with_callees([f for f in held if isinstance(f, nodes.Function)])


def _shared(cls: ast.ClassDef, node: ast.AST) -> list[Binding]:
    """The bindings of a global or a class attribute that this node reads."""
    if not isinstance(node, ast.Attribute):
        return names.global_bindings(node)
    if isinstance(named := names.definition(node.value), ast.ClassDef):
        cls = named
    elif nodes.dotted(node.value) == "cls":
        cls = classes.owner(node) or cls
    owners = {"cls", *(current.name for current in classes.hierarchy(cls))}
    if nodes.dotted(node.value) not in {"self", *owners}:
        return []
    wanted = {f"{owner}.{node.attr}" for owner in owners}
    # A handle that is stored through a local alias ends up in the same container.
    alias = getattr(nodes.parent(node), "targets", [None])[0]
    filled = names.lookup(alias) if isinstance(alias, ast.Name) else []
    return [binding for binding in filled if binding.is_element] + [
        binding
        for current in classes.hierarchy(cls)
        for (scope, name), found in names.bindings(nodes.source(current)).items()
        if name in wanted or (scope is current and name == node.attr)
        for binding in found
    ]


def _uses(source: Source, name: str) -> Sequence[ast.AST]:
    """Every use of a name in a file and in the files that may import it."""
    importers = source.project.mentioning(rf"(?m)^\s*(from|import) .*\b{re.escape(source.stem)}\b")
    files = dict.fromkeys([source, *importers])
    found = [use for file in files for use in file.nodes(ast.Name) + file.nodes(ast.Attribute)]
    return [use for use in found if nodes.last_name(use) == name]


def _check(entry: WorkerClass, node: ast.AST, binding: Binding) -> Iterator[Violation]:
    scope, name = nodes.scope(binding.target), nodes.last_name(node)
    if re.search(r"(?i)worker.*init|init.*worker", nodes.defined_name(scope)):
        return
    for call, steps, _ in flow.origins(binding.value, binding.steps):
        kind, is_sure = openers.kind_of(call), True
        if not isinstance(call, ast.Call) or kind is None or not openers.is_tied(kind, steps):
            continue
        uses = _uses(nodes.source(node), name)
        if kind is openers.NPZ:
            kind, is_sure = openers.loaded_kind(call, uses)
        if kind is None or kind.pickles or (kind is openers.FILE and openers.writes(call)):
            continue
        is_sure = is_sure and entry.is_sure
        on_first_use = scope in _worker_code(entry)
        severity = entry.severity if kind.seeks and is_sure and not on_first_use else WARNING
        effect = "share its position and read wrong data" if kind.seeks else "inherit it"
        message = f"{name} is one open {kind.label} for the whole process: forked workers {effect}."
        lazily = f"mpdata.lazy({ast.unparse(call.func)}, ...)"
        fix = f"Open it in each process: {lazily}."
        if binding.is_element:
            uses = nodes.subscripts(uses)
        used_here = [nodes.last_name(nodes.parent(u)) for u in uses if nodes.scope(u) is scope]
        is_read = any(method.startswith(("read", "seek")) for method in used_here)
        is_safe = is_sure and call is binding.value and not is_read
        if openers.is_read_in_order(kind, uses):
            is_safe, fix = False, openers.IN_ORDER.format(lazily)
        edit = edits.make_lazy(call) if is_safe and openers.suits_lazy(call, uses) else None
        yield Violation("MP102", severity, call, name, message, fix, edit)
