"""Adding a main guard around the statements that workers do not need when they import a script."""

import ast
import itertools
import re
import statistics
from functools import partial
from typing import TYPE_CHECKING, cast

from mpdata.migrate.analysis import changes, classes, names, nodes, openers
from mpdata.migrate.analysis.sources import Source
from mpdata.migrate.rewrite.edits import Edit

if TYPE_CHECKING:
    import libcst as cst

# Calls that set up the process, which a worker needs as much as its parent does.
_SETUP = re.compile(
    r"sys\.path|os\.environ|warnings\.|.*\.(set_(default|sharing)_\w+|register\w*|use)$|PIL\."
)
_PREPARES_IMPORTS = re.compile(r"chdir|system|run|(check_)?call|Popen|write\w*|download\w*")
_FIRST_INDENTS = re.compile(r"(?m)^\w.*:\s*\n([ \t]+)\w")
# Calls that would give each worker a different result from the parent's.
_VARYING = re.compile(r"rand.*|shuffle|mk[ds]temp|\w*Temporary\w+|uuid\d|time|now|strftime|input")
# Calls that start an experiment's log or join a process group, which only the parent may do.
_ONCE = re.compile(r"wandb\.init|mlflow\.start_run|.*\.(SummaryWriter|init_process_group)")


def add_guard(source: Source, starts: list[ast.stmt]) -> list[Edit]:
    """Guard ``starts``, the statements that start workers. Empty if that cannot be done safely."""
    body = source.tree.body
    if len({statement.lineno for statement in body}) < len(body):
        return []  # statements share a line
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
        return []
    if nodes.contains(nodes.Definition, *starts):
        return []  # a worker would not find a class or function that is defined under the guard
    if needed & {names.Import(alias).variable for alias in nodes.find(ast.alias, *starts)}:
        return []
    # A constant that follows an unguarded statement stays unguarded, so that it can be imported.
    for before, statement in zip([None, *body], body, strict=False):
        is_constant = isinstance(statement, ast.Assign) and not nodes.contains(ast.Call, statement)
        unset = {name for s in body if s not in kept and s is not statement for name in _changed(s)}
        if is_constant and before in [None, *kept] and not _read_on_import(statement) & unset:
            kept.append(statement)
    guarded = {statement for statement in body if statement not in kept}
    return [Edit(source.tree, partial(_guard, body, guarded))] if guarded else []


def _reordered(body: list[ast.stmt], guarded: set[ast.stmt]) -> list[ast.stmt]:
    """The statements, with as many as possible of the unguarded ones moved above the others."""
    done: list[ast.stmt] = []
    waiting: list[ast.stmt] = []
    for statement in body:
        if statement in guarded:
            waiting.append(statement)
        elif _can_precede(statement, waiting):
            done.append(statement)
        else:
            done, waiting = [*done, *waiting, statement], []
    return done + waiting


def _can_precede(statement: ast.stmt, steps: list[ast.stmt]) -> bool:
    """Whether the statement and these earlier steps give the same results in the other order."""
    source, inside = nodes.source(statement), nodes.walk(statement)
    used = _with_indirect_reads(source, {word for s in steps for word in nodes.identifiers(s)})
    bound = {nodes.defined_name(node) for node in inside if nodes.is_top_level(node)}
    bound |= {names.Import(alias).variable for alias in nodes.find(ast.alias, statement)}
    if nodes.is_main_guard(statement) or (bound - {""} | _changed(statement)) & used:
        return False
    done = {nodes.called_name(call) for call in nodes.find(ast.Call, *steps)}
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return not any(map(_PREPARES_IMPORTS.fullmatch, done))
    bodies = [s for node in inside if isinstance(node, nodes.Function) for s in node.body]
    decorators = [one for node in inside for one in getattr(node, "decorator_list", [])]
    later = set(nodes.find(ast.Call, *bodies, *decorators))
    is_inert = later.issuperset(nodes.find(ast.Call, statement))
    # A call may read a file or a setting that any other call has prepared.
    return (is_inert and not _is_setup(statement)) or done <= {"print"}


def _is_preamble(statement: ast.stmt) -> bool:
    """Whether the statement is the docstring, imports or defines something, or is process setup."""
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant):
        return statement is nodes.source(statement).tree.body[0]
    if nodes.is_main_guard(statement) or nodes.contains(ast.alias | nodes.Definition, statement):
        return True
    return _is_setup(statement)


def _is_setup(statement: ast.stmt) -> bool:
    if isinstance(statement, nodes.Definition):
        return False
    calls = [names.qualified_call(node.value) for node in nodes.find(ast.Expr, statement)]
    inside = nodes.walk(statement)
    targets = [n for n in inside if isinstance(n, ast.Attribute | ast.Subscript | ast.Starred)]
    changed = [names.qualified(node.value) for node in targets if isinstance(node.ctx, ast.Store)]
    return any(map(_SETUP.match, calls + changed))


def _is_repeatable(statement: ast.stmt) -> bool:
    """Whether each worker can safely run it again and get the same result as the parent."""
    return not any(
        _VARYING.fullmatch(nodes.last_name(call.func))
        or _ONCE.fullmatch(names.qualified(call.func))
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
        and any(True for _ in changes.changes(node, _is_for_effect))
    }


def _is_for_effect(call: ast.Call) -> bool:
    """Whether a method's result is discarded, or it is one like ``add_subparsers``."""
    return isinstance(nodes.parent(call), ast.Expr) or nodes.called_name(call).startswith("add_")


def _guard(
    body: list[ast.stmt],
    guarded: set[ast.stmt],
    module: "cst.Module",
    groups: "list[list[cst.BaseStatement]]",
) -> "cst.Module":
    import libcst as cst

    class BlankLineTrimmer(cst.CSTTransformer):
        def leave_EmptyLine(self, _: cst.EmptyLine, line: cst.EmptyLine) -> cst.EmptyLine:
            return line if line.comment else line.with_changes(indent=False)

    if len(groups) != len(body):
        raise ValueError("its statements share lines")
    result, test = [], cst.parse_expression('__name__ == "__main__"')
    # Use the most common indent. LibCST would use the file's first, which may be unusual.
    indent = statistics.mode(_FIRST_INDENTS.findall(module.code) or [None])
    lines_of = dict(zip(body, groups, strict=True))
    ordered = _reordered(body, guarded)
    _leave_headings(lines_of, ordered, guarded)
    for at, statement in enumerate(ordered[1:]):  # The script's own guard takes the steps above it.
        if ordered[at] in guarded and _is_plain_guard(statement):
            own = cast(cst.If, lines_of[statement][0])
            if isinstance(own.body, cst.IndentedBlock) and not own.body.header.comment:
                first, *rest = own.body.body
                above = [*own.leading_lines, *cast(cst.If, first).leading_lines]
                first = first.with_changes(leading_lines=[x for x in above if x.comment])
                lines_of[statement], guarded = [first, *rest], guarded | {statement}
    for is_guarded, group in itertools.groupby(ordered, guarded.__contains__):
        lines = [line for statement in group for line in lines_of[statement]]
        if is_guarded:
            lines = list(cst.Module(cast(list[cst.If], lines)).visit(BlankLineTrimmer()).body)
            above = list(cast(cst.If, lines[0]).leading_lines)
            gap = list(itertools.takewhile(lambda line: line.comment is None, above))
            lines[0] = lines[0].with_changes(leading_lines=above[len(gap) :])
            lines = [cst.If(test, cst.IndentedBlock(lines, indent=indent), leading_lines=gap)]
        result += lines
    return module.with_changes(body=result)


def _leave_headings(
    lines_of: "dict[ast.stmt, list[cst.BaseStatement]]",
    ordered: list[ast.stmt],
    guarded: set[ast.stmt],
) -> None:
    """A comment with a blank line below it heads a section, so it stays when an import moves."""
    body = list(lines_of)
    for at, statement in reversed(list(enumerate(body))):
        step = next((later for later in body[at:] if later in guarded), None)
        if step is None or ordered.index(statement) >= at:
            continue
        moved, stays = (cast("cst.If", lines_of[one][0]) for one in (statement, step))
        above = list(moved.leading_lines)
        cut = max((n for n, line in enumerate(above) if not line.comment), default=0)
        if any(line.comment for line in above[:cut]):
            lines_of[statement][0] = moved.with_changes(leading_lines=above[cut:])
            lines_of[step][0] = stays.with_changes(
                leading_lines=[*above[:cut], *stays.leading_lines]
            )


def _is_plain_guard(statement: ast.stmt) -> bool:
    is_bare = isinstance(statement, ast.If) and not statement.orelse
    return is_bare and ast.unparse(statement).startswith("if __name__ == '__main__':")
