"""Adding a main guard: around all that a worker, which imports the script, has no need of."""

import ast
import itertools
import os
import re
import statistics
from typing import Any

from mpdata.migrate.analysis import classes, flow, names, openers
from mpdata.migrate.rewrite.edits import Edit

# Calls that set up the process, which a worker needs as much as its parent does.
_SETUP = re.compile(
    r"sys\.path|os\.environ|warnings\.|.*\.(set_(default|sharing)_\w+|register\w*|use)$|PIL\."
)
_FIRST_INDENTS = re.compile(r"(?m)^\w.*:\s*\n([ \t]+)\w")
_IMPORTS = (ast.Import, ast.ImportFrom)
# What would come out otherwise in each worker than it did in the parent.
_VARYING = re.compile(r"rand.*|shuffle|mk[ds]temp|\w*Temporary\w+|uuid\d|time|now|strftime|input")


def add_guard(source: Any, starts: list[Any]) -> Edit | None:
    """The edit, or None if what workers need cannot be told from the work."""
    guarded = _to_guard(source, starts)
    return Edit(source.tree, _guard(source.tree.body, guarded)) if guarded else None


def _to_guard(source: Any, starts: list[Any]) -> list[Any]:
    """The statements that no worker or importer needs. Empty if there is no such set."""
    body = source.tree.body
    if len({statement.lineno for statement in body}) < len(body):
        return []  # statements share a line
    kept = [s for s in body if s not in starts and _is_preamble(s)]
    needed = _read_by_workers(source) | _imported_elsewhere(source)
    while True:
        needed |= {name for statement in kept for name in _read_on_import(statement)}
        needed |= {name for s in kept if isinstance(s, ast.Assign) for name in _changed(s)}
        more = [s for s in body if s not in kept and _changed(s) & needed]
        if not more:
            break
        kept += more
    work = [s for s in kept if not isinstance(s, names.DEFINITIONS) and not names.is_main_guard(s)]
    if any(statement in starts or not _is_repeatable(statement) for statement in work):
        return []
    if any(isinstance(node, names.DEFINITIONS) for s in starts for node in names.within(s)):
        return []  # under the guard, a worker would not find it
    imported = [node for s in starts for node in names.within(s) if isinstance(node, ast.alias)]
    if needed & {alias.asname or alias.name.partition(".")[0] for alias in imported}:
        return []
    # Constants that follow what stays may stay too, for whoever imports them.
    for before, statement in zip([None, *body], body, strict=False):
        is_constant = isinstance(statement, ast.Assign) and not names.calls(statement)
        unset = {name for s in body if s not in kept and s is not statement for name in _changed(s)}
        if is_constant and before in [None, *kept] and not _read_on_import(statement) & unset:
            kept.append(statement)
    return [statement for statement in body if statement not in kept]


def _is_preamble(statement: Any) -> bool:
    if isinstance(statement, names.DEFINITIONS) or names.is_main_guard(statement):
        return True
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant):
        return statement is statement.parent.body[0]  # type: ignore[attr-defined]
    inside = names.within(statement)
    if any(isinstance(node, (*_IMPORTS, *names.DEFINITIONS)) for node in inside):
        return True
    changed = [n.func for n in inside if isinstance(n, ast.Call) and isinstance(n.parent, ast.Expr)]  # type: ignore[attr-defined]
    changed += [
        n.value
        for n in inside
        if isinstance(getattr(n, "ctx", None), ast.Store) and hasattr(n, "value")
    ]
    return any(_SETUP.match(names.qualified(node)) for node in changed)


def _is_repeatable(statement: Any) -> bool:
    """Whether each worker may run it again, and gets what its parent got."""
    return not any(
        _VARYING.fullmatch(names.last_name(call.func))
        or ".random." in f".{names.qualified(call.func)}"
        or (openers.kind_of(call) not in (None, openers.LMDB) and openers.writes(call))
        for code in classes.with_callees([statement])
        for call in names.calls(code)
    )


def _globals(node: Any) -> set[str]:
    """The module's names that a piece of code reads."""
    found = (inner for inner in names.within(node) if names.global_bindings(inner))
    return {inner.id for inner in found if isinstance(inner.ctx, ast.Load)}


def _read_on_import(statement: Any) -> set[str]:
    if names.is_main_guard(statement):
        return set()
    if isinstance(statement, names.FUNCTIONS):
        heading = [statement.args, *statement.decorator_list, statement.returns]
        return {word for part in heading if part for word in names.words(part)}
    return _with_callees(statement.source, _globals(statement))


def _with_callees(source: Any, found: set[str]) -> set[str]:
    functions = {f.name: f for f in source.nodes(*names.FUNCTIONS) if f.scope is source.tree}
    queue = list(found)
    for name in queue:
        if name in functions:
            queue += _globals(functions[name]) - set(queue)
    return set(queue)


def _read_by_workers(source: Any) -> set[str]:
    """What the functions read that are handed on, as a transform or a ``collate_fn`` is."""
    handed = {
        node.id
        for node in source.nodes(ast.Name)
        if getattr(node.parent, "func", None) is not node
        and isinstance(names.definition(node), names.FUNCTIONS)
    }
    return _with_callees(source, handed)


def _imported_elsewhere(source: Any) -> set[str]:
    stem = os.path.splitext(os.path.basename(source.path))[0]
    found: set[str] = set()
    for other in source.project.mentioning(re.escape(stem)):
        for alias in other.nodes(ast.alias):
            module = getattr(alias.parent, "module", None) or alias.name
            if source.project.module(module, other, getattr(alias.parent, "level", 0)) is source:
                is_named = module != alias.name and alias.name != "*"
                found |= {alias.name} if is_named else names.words(other.tree)
    return _with_callees(source, found)


@names.remembered
def _changed(statement: Any) -> set[str]:
    """The module's variables that a statement may set or alter, itself or through a function."""
    if isinstance(statement, (*names.DEFINITIONS, *_IMPORTS)):
        return set()
    return {
        node.id
        for code in classes.with_callees([statement])
        for node in names.within(code)
        if node.source is statement.source
        and any(not isinstance(b.value, ast.alias) for b in names.global_bindings(node))
        and _is_altered(node)
    }


def _is_altered(name: Any, depth: int = 0) -> bool:
    """Whether this use of a name sets it, or changes its value in place."""
    outer: Any = name
    for node in names.around(name):
        if not isinstance(node, ast.Attribute | ast.Subscript) or node.value is not outer:
            break
        outer = node
    call = next(node for node in names.around(outer) if not isinstance(node, ast.keyword))
    if not isinstance(outer.ctx, ast.Load) or type(call) is not ast.Call:
        return not isinstance(outer.ctx, ast.Load)
    if call.func is outer:  # a method whose result is not wanted, or one such as add_subparsers
        is_for_effect = isinstance(next(names.around(call)), ast.Expr)
        return outer is not name and (is_for_effect or names.last_name(outer).startswith("add_"))
    function = flow.called(call)
    if not isinstance(function, names.FUNCTIONS) or depth > 2:
        return names.last_name(call.func) in ("shuffle", "setattr") and outer is call.args[0]
    given = [
        p.arg for at, p in enumerate(function.args.args) if names.argument(call, p.arg, at) is outer
    ]
    uses = [node for node in names.within(function) if names.dotted(node) in given]
    return any(isinstance(use.ctx, ast.Load) and _is_altered(use, depth + 1) for use in uses)


def _guard(body: list[Any], guarded: list[Any]) -> Any:
    def change(cst: Any, module: Any) -> Any:
        if len(module.body) != len(body):
            raise ValueError("its statements share lines")
        result, test = [], cst.parse_expression('__name__ == "__main__"')
        # LibCST's default is the file's first indent, which may be an odd one.
        indent = statistics.mode(_FIRST_INDENTS.findall(module.code) or [None])
        pairs = zip(body, module.body, strict=True)
        for is_guarded, group in itertools.groupby(pairs, lambda pair: pair[0] in guarded):
            lines = [line for _, line in group]
            if is_guarded:
                lines = [_without_blank_indents(cst, line) for line in lines]
                above = list(lines[0].leading_lines)
                gap = list(itertools.takewhile(lambda line: line.comment is None, above))
                lines[0] = lines[0].with_changes(leading_lines=above[len(gap) :])
                lines = [cst.If(test, cst.IndentedBlock(lines, indent=indent), leading_lines=gap)]
            result += lines
        return module.with_changes(body=result)

    return change


def _without_blank_indents(cst: Any, statement: Any) -> Any:
    class Trimmer(cst.CSTTransformer):
        def leave_EmptyLine(self, original_node: Any, updated_node: Any) -> Any:
            return updated_node if updated_node.comment else updated_node.with_changes(indent=False)

    return statement.visit(Trimmer())
