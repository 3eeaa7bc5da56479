"""Adding a main guard around the statements that workers do not need when they import a script."""

import ast
import itertools
import re
import statistics
from functools import partial
from typing import TYPE_CHECKING

from mpdata.migrate.analysis import classes, flow, names, nodes, openers
from mpdata.migrate.analysis.sources import Source
from mpdata.migrate.rewrite.edits import Edit

if TYPE_CHECKING:
    import libcst as cst

# Calls that set up the process, which a worker needs as much as its parent does.
_SETUP = re.compile(
    r"sys\.path|os\.environ|warnings\.|.*\.(set_(default|sharing)_\w+|register\w*|use)$|PIL\."
)
_FIRST_INDENTS = re.compile(r"(?m)^\w.*:\s*\n([ \t]+)\w")
# Calls that would give each worker a different result from the parent's.
_VARYING = re.compile(r"rand.*|shuffle|mk[ds]temp|\w*Temporary\w+|uuid\d|time|now|strftime|input")


def add_guard(source: Source, starts: list[ast.stmt]) -> Edit | None:
    """Guard ``starts``, the statements that start workers. None if that cannot be done safely."""
    body = source.tree.body
    if len({statement.lineno for statement in body}) < len(body):
        return None  # statements share a line
    # The statements that stay unguarded grow until they set every global that is needed.
    kept = [s for s in body if s not in starts and _is_preamble(s)]
    needed = _read_by_workers(source) | _imported_elsewhere(source)
    while True:
        needed |= {name for statement in kept for name in _read_on_import(statement)}
        needed |= {name for s in kept if isinstance(s, ast.Assign) for name in _changed(s)}
        more = [s for s in body if s not in kept and _changed(s) & needed]
        if not more:
            break
        kept += more
    work = [s for s in kept if not isinstance(s, nodes.Definition) and not nodes.is_main_guard(s)]
    if any(statement in starts or not _is_repeatable(statement) for statement in work):
        return None
    if nodes.contains(nodes.Definition, *starts):
        return None  # a worker would not find a class or function that is defined under the guard
    if needed & {names.Import(alias).variable for alias in nodes.find(ast.alias, *starts)}:
        return None
    # A constant that follows an unguarded statement stays unguarded, so that it can be imported.
    for before, statement in zip([None, *body], body, strict=False):
        is_constant = isinstance(statement, ast.Assign) and not nodes.contains(ast.Call, statement)
        unset = {name for s in body if s not in kept and s is not statement for name in _changed(s)}
        if is_constant and before in [None, *kept] and not _read_on_import(statement) & unset:
            kept.append(statement)
    guarded = [statement for statement in body if statement not in kept]
    return Edit(source.tree, partial(_guard, body, guarded)) if guarded else None


def _is_preamble(statement: ast.stmt) -> bool:
    """Whether the statement is the docstring, imports or defines something, or is process setup."""
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant):
        return statement is nodes.source(statement).tree.body[0]
    if nodes.is_main_guard(statement) or nodes.contains(ast.alias | nodes.Definition, statement):
        return True
    calls = [names.qualified_call(node.value) for node in nodes.find(ast.Expr, statement)]
    inside = nodes.walk(statement)
    targets = [n for n in inside if isinstance(n, ast.Attribute | ast.Subscript | ast.Starred)]
    changed = [names.qualified(node.value) for node in targets if isinstance(node.ctx, ast.Store)]
    return any(map(_SETUP.match, calls + changed))


def _is_repeatable(statement: ast.stmt) -> bool:
    """Whether each worker can safely run it again and get the same result as the parent."""
    return not any(
        _VARYING.fullmatch(nodes.last_name(call.func))
        or ".random." in f".{names.qualified(call.func)}"
        or (openers.kind_of(call) not in (None, openers.LMDB) and openers.writes(call))
        for call in nodes.find(ast.Call, *classes.with_callees([statement]))
    )


def _globals_read(node: ast.AST) -> set[str]:
    """The globals that a piece of code reads."""
    found = filter(names.global_bindings, nodes.find(ast.Name, node))
    return {inner.id for inner in found if nodes.is_read(inner)}


def _read_on_import(statement: ast.stmt) -> set[str]:
    if nodes.is_main_guard(statement):
        return set()
    if isinstance(statement, nodes.Function):
        heading = [statement.args, *statement.decorator_list, statement.returns]
        return {word for part in heading if part for word in nodes.identifiers(part)}
    return _with_indirect_reads(nodes.source(statement), _globals_read(statement))


def _with_indirect_reads(source: Source, found: set[str]) -> set[str]:
    """These globals, and the globals that the functions among them read."""
    functions = {f.name: f for f in source.functions() if nodes.is_top_level(f)}
    queue = list(found)
    for name in queue:
        if name in functions:
            queue += _globals_read(functions[name]) - set(queue)
    return set(queue)


def _read_by_workers(source: Source) -> set[str]:
    """The globals read by functions that are passed as values, such as a ``collate_fn``."""
    passed = [node for node in source.nodes(ast.Name) if not nodes.is_called(node)]
    functions = {node.id for node in passed if isinstance(names.definition(node), nodes.Function)}
    return _with_indirect_reads(source, functions)


def _imported_elsewhere(source: Source) -> set[str]:
    """The globals that other checked files may use."""
    found: set[str] = set()
    for alias in source.project.nodes(ast.alias, re.escape(source.stem)):
        imported = names.Import(alias)
        if imported.file(imported.module or imported.name) is source:
            is_named = imported.module and imported.name not in ("", "*", imported.module)
            found |= {imported.name} if is_named else nodes.identifiers(nodes.source(alias).tree)
    return _with_indirect_reads(source, found)


@nodes.cached
def _changed(statement: ast.stmt) -> set[str]:
    """The globals that a statement may set or alter, itself or through a function."""
    if isinstance(statement, nodes.Definition | ast.Import | ast.ImportFrom):
        return set()
    return {
        node.id
        for node in nodes.find(ast.Name, *classes.with_callees([statement]))
        if nodes.source(node) is nodes.source(statement)
        and any(not isinstance(b.value, ast.alias) for b in names.global_bindings(node))
        and _is_altered(node)
    }


def _is_altered(name: ast.Name, depth: int = 0) -> bool:
    """Whether this use of a name sets it, or changes its value in place."""
    outer: ast.Name | ast.Attribute | ast.Subscript = name
    for node in nodes.parents(name):
        if not isinstance(node, ast.Attribute | ast.Subscript) or node.value is not outer:
            break
        outer = node
    call = next(node for node in nodes.parents(outer) if not isinstance(node, ast.keyword))
    if not nodes.is_read(outer) or type(call) is not ast.Call:
        return not nodes.is_read(outer)
    if call.func is outer:  # a method whose result is discarded, or one like add_subparsers
        is_for_effect = isinstance(nodes.parent(call), ast.Expr)
        return outer is not name and (is_for_effect or nodes.last_name(outer).startswith("add_"))
    function = flow.called(call)
    if not isinstance(function, nodes.Function) or depth > 2:
        return nodes.last_name(call.func) in ("shuffle", "setattr") and outer is call.args[0]
    parameters = enumerate(parameter.arg for parameter in function.args.args)
    given = [arg for position, arg in parameters if nodes.argument(call, arg, position) is outer]
    uses = [node for node in nodes.find(ast.Name, function) if node.id in given]
    return any(nodes.is_read(use) and _is_altered(use, depth + 1) for use in uses)


def _guard(body: list[ast.stmt], guarded: list[ast.stmt], module: "cst.Module") -> "cst.Module":
    import libcst as cst

    class BlankLineTrimmer(cst.CSTTransformer):
        def leave_EmptyLine(self, _: cst.EmptyLine, line: cst.EmptyLine) -> cst.EmptyLine:
            return line if line.comment else line.with_changes(indent=False)

    if len(module.body) != len(body):
        raise ValueError("its statements share lines")
    result, test = [], cst.parse_expression('__name__ == "__main__"')
    # Use the most common indent. LibCST would use the file's first, which may be unusual.
    indent = statistics.mode(_FIRST_INDENTS.findall(module.code) or [None])
    pairs = zip(body, module.body, strict=True)
    for is_guarded, group in itertools.groupby(pairs, lambda pair: pair[0] in guarded):
        lines = [line for _, line in group]
        if is_guarded:
            lines = list(cst.Module(lines).visit(BlankLineTrimmer()).body)
            above = list(lines[0].leading_lines)
            gap = list(itertools.takewhile(lambda line: line.comment is None, above))
            lines[0] = lines[0].with_changes(leading_lines=above[len(gap) :])
            lines = [cst.If(test, cst.IndentedBlock(lines, indent=indent), leading_lines=gap)]
        result += lines
    return module.with_changes(body=result)
