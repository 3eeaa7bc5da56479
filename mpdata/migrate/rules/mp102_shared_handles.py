"""MP102: a handle in a global, on a class or in a cache, which a worker reads."""

import ast
import re
from collections.abc import Iterator, Sequence

from mpdata.migrate.analysis import calls, classes, flow, held, names, nodes, openers
from mpdata.migrate.analysis.names import Binding
from mpdata.migrate.analysis.sources import Source
from mpdata.migrate.rewrite import reopening, switching
from mpdata.migrate.rules import Inventory, Violation, WorkerClass


def find(inventory: Inventory) -> Iterator[Violation]:
    for entry in inventory.worker_classes:
        code = _worker_code(inventory, entry)
        for function in code:
            if nodes.identifiers(function) & held.PER_PROCESS:
                continue
            for node, binding in _shared_handles(function):
                name, on_first_use = nodes.last_name(node), nodes.scope(binding.target) in code
                uses = _uses(nodes.source(node), name)
                yield from _check(entry, name, binding, uses, on_first_use)
            if nodes.is_decorated(function, "lru_cache", "cache") and function in entry.init_code:
                for value in nodes.returned(function):
                    binding = Binding(nodes.parent(value), value)
                    name = f"What {function.name}() caches"
                    yield from _check(entry, name, binding, calls.callers(function), False)


def _worker_code(inventory: Inventory, entry: WorkerClass) -> list[nodes.Function]:
    """The methods, and the functions that they call through an attribute such as ``loader``."""
    methods = classes.worker_code(entry.cls)
    given = [(n, o.node) for n, _, o in inventory.held(entry) if isinstance(o.node, nodes.Function)]
    called = [f for name, f in given if any(map(nodes.is_called, classes.uses(entry.cls, name)))]
    return methods + classes.with_callees(called)


@nodes.cached
def _shared_handles(function: nodes.Function) -> list[tuple[ast.AST, Binding]]:
    """The reads of globals and class attributes that may be handles, with what sets each."""
    return [
        (node, binding)
        for node in nodes.walk(function)
        for binding in _shared(node)
        if any(openers.kind_of(origin.node) for origin in flow.origins(binding.value))
    ]


def _shared(node: ast.AST) -> list[Binding]:
    """The bindings of a global or a class attribute that this node reads."""
    if not isinstance(node, ast.Attribute):
        return names.global_bindings(node)
    owner = nodes.dotted(node.value)
    cls = classes.owner(node) if owner in ("self", "cls") else None
    if cls is None and isinstance(node.value, ast.Name) and names.global_bindings(node.value):
        cls = named if isinstance(named := names.definition(node.value), ast.ClassDef) else None
    if cls is None:
        return []
    # A handle that is stored through a local alias ends up in the same container.
    alias = getattr(nodes.parent(node), "targets", [None])[0]
    found = [b for b in names.lookup(alias) if b.is_element] if isinstance(alias, ast.Name) else []
    for current in classes.hierarchy(cls):
        source = nodes.source(current)
        found += names.bindings(source).get((current, node.attr), [])
        for prefix in ("cls", current.name):
            found += names.by_name(source).get(f"{prefix}.{node.attr}", [])
    return found


def _uses(source: Source, name: str) -> Sequence[ast.AST]:
    """Every use of a name in a file and in the files that may import it."""
    importers = [file for file in source.project.using(name) if source.stem in file.code]
    files = dict.fromkeys([source, *importers])
    found = [use for file in files for use in file.nodes(ast.Name) + file.nodes(ast.Attribute)]
    return [use for use in found if nodes.last_name(use) == name]


def _check(
    entry: WorkerClass, name: str, binding: Binding, uses: Sequence[ast.AST], on_first_use: bool
) -> Iterator[Violation]:
    scope = nodes.scope(binding.target)
    if re.search(r"(?i)worker.*init|init.*worker", nodes.defined_name(scope)):
        return
    for origin in flow.origins(binding.value, binding.steps):
        call, kind, is_sure = origin.node, openers.kind_of(origin.node), True
        if not isinstance(call, ast.Call) or kind is None or openers.is_closed_by_with(origin):
            continue
        if not openers.is_tied(kind, origin.steps):
            continue
        if kind is openers.NPZ:
            kind, is_sure = openers.loaded_kind(call, uses)
        if kind is None or kind.pickles or (kind is openers.FILE and openers.writes(call)):
            continue
        direct = nodes.subscripts(uses) if binding.is_element else uses
        is_in_order = openers.is_read_in_order(kind, direct)
        # A forked worker of mpdata's has its own position in each read-only file.
        is_curable = kind.reopens and not kind.tracks_changes and not openers.writes(call)
        if entry.is_protected and is_curable and not is_in_order:
            continue
        is_proven = kind.seeks and is_sure and not on_first_use
        severity = entry.severity if is_proven else entry.severity_of_risk
        effect = "share its position and read wrong data" if kind.seeks else "inherit it"
        message = f"{name} is one open {kind.label} for the whole process: forked workers {effect}."
        lazily = f"mpdata.lazy({ast.unparse(call.func)}, ...)"
        fix = f"Open it in each process: {lazily}."
        if is_curable:
            fix = switching.advice(f"open it in each process: {lazily}", entry.loaders)
        used_here = [nodes.last_name(nodes.parent(u)) for u in direct if nodes.scope(u) is scope]
        is_read = any(method.startswith(("read", "seek")) for method in used_here)
        is_safe = is_sure and entry.is_sure and call is binding.value and not is_read
        repair = []
        if is_in_order:
            fix = openers.IN_ORDER.format(lazily)
        elif is_safe and reopening.suits_lazy(call, direct):
            repair = reopening.make_lazy(call, kind, fails_early=not on_first_use)
        yield Violation("MP102", severity, call, name, message, fix, repair)
