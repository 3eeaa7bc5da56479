"""MP107: a script that starts workers as it is imported, which each spawned worker does."""

import ast
import itertools
import os
import re
from collections.abc import Iterator
from typing import Any

from mpdata.migrate import classes, flow, names
from mpdata.migrate.edits import Edit, Fault
from mpdata.migrate.findings import ERROR
from mpdata.migrate.survey import Survey, as_loader

_CONSUMERS = ("iter", "list", "tuple", "sum", "fit", "validate", "test", "predict", "run")
_WRAPPERS = ("enumerate", "zip", "tqdm", "islice", "cycle", "chain", "track", "prepare")
# Calls that set up the process, which a worker needs as much as its parent does.
_SETUP = re.compile(
    r"sys\.path|os\.environ|warnings\.|.*\.(set_default_\w+|register\w*|use)$|PIL\."
)
_IMPORTS = (ast.Import, ast.ImportFrom)
_MESSAGE = "Workers start here with no main guard, so each spawned worker runs the script again."


def find(survey: Survey) -> Iterator[Fault]:
    if not any(loader.pickles for loader in survey.loaders) and len(survey.project.sources) > 50:
        return
    # A script has a loop or a call at the left margin, or in a block there.
    for source in survey.project.mentioning(
        r"(?m)^(for |while |with |try:|if (?!__name__)|[\w., ]+(=.*)?\()"
    ):
        if source.is_notebook or not re.search(r"(?i)loader|train|data", source.code):
            continue
        body = source.tree.body
        starts = [s for s in body if not isinstance(s, names.DEFINITIONS) and _starts(s, set())]
        if starts:
            guarded = _to_guard(source, starts)
            fix = 'Put the work under if __name__ == "__main__":, or load with mpdata.DataLoader.'
            edit = Edit(source.tree, _guard(body, guarded)) if guarded else None
            yield Fault("MP107", ERROR, starts[0], "__main__", _MESSAGE, fix, edit)


def _starts(code: Any, seen: set[Any]) -> bool:
    """Whether running this statement or function iterates a stock loader with workers."""
    scope = code if isinstance(code, names.FUNCTIONS) else code.scope
    for node in names.within(code):
        if node.scope is not scope or not isinstance(node, ast.For | ast.comprehension | ast.Call):
            continue
        if names.is_guarded(node):
            continue
        if not isinstance(node, ast.Call):
            if _is_loader(node.iter):
                return True
            continue
        targets = _targets(node)
        if (
            not targets
            and names.last_name(node.func) in _CONSUMERS
            and any(map(_is_loader, names.arguments(node)))
        ):
            return True
        for function in targets:
            if function not in seen and len(seen) < 200:
                seen.add(function)
                if _starts(function, seen):
                    return True
    return False


def _targets(call: Any) -> list[Any]:
    target = flow.called(call)
    if isinstance(target, ast.ClassDef):
        return classes.methods(target).get("__init__", [])[:1]
    if (
        target is None
        and isinstance(call.func, ast.Attribute)
        and isinstance(call.func.value, ast.Name | ast.Call)
    ):
        owners = flow.instances(call.func.value)
        return [m for cls in owners for m in classes.methods(cls).get(call.func.attr, [])[:1]]
    return [target] if target else []


def _is_loader(node: Any, depth: int = 0) -> bool:
    if isinstance(node, ast.List | ast.Tuple):  # a loop over loaders starts none of them
        return False
    for value in flow.values(node):
        if loader := as_loader(value):
            if loader.pickles:
                return True
        elif isinstance(value, ast.Call) and names.last_name(value.func) in _WRAPPERS and depth < 3:
            if any(_is_loader(inner, depth + 1) for inner in value.args):
                return True
    return False


def _to_guard(source: Any, starts: list[Any]) -> list[Any]:
    """The statements that no worker or importer needs. None, if one that is needed cannot stay."""
    body = source.tree.body
    if len({statement.lineno for statement in body}) < len(body):
        return []  # statements share a line
    kept = [s for s in body if s not in starts and _is_preamble(s)]
    needed = _read_by_workers(source) | _imported_elsewhere(source)
    while True:
        needed |= {name for statement in kept for name in _read_on_import(statement)}
        more = [s for s in body if s not in kept and _changed(s) & needed]
        if not more:
            break
        kept += more
    for statement in kept:
        is_random = any("rand" in word or word == "shuffle" for word in names.words(statement))
        is_work = not isinstance(statement, (*names.DEFINITIONS, *_IMPORTS))
        if statement in starts or (is_random and is_work and not names.is_main_guard(statement)):
            return []  # a worker would draw other values than its parent did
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


def _globals(node: Any) -> set[str]:
    """The module's names that a piece of code reads."""
    table, tree = names.bindings(node.source), node.source.tree
    return {
        inner.id
        for inner in names.within(node)
        if isinstance(inner, ast.Name)
        and isinstance(inner.ctx, ast.Load)
        and set(names.lookup(inner)) & set(table.get((tree, inner.id), []))
    }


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
    stem, found = os.path.splitext(os.path.basename(source.path))[0], set()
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
    found, source = set(), statement.source
    if isinstance(statement, (*names.DEFINITIONS, *_IMPORTS)):
        return set()
    for code in classes.with_callees([statement]):
        for node in names.within(code) if code.source is source else []:
            if isinstance(node, ast.Global):
                found |= set(node.names)
            if not isinstance(node, ast.Name):
                continue
            outer: Any = node
            while (
                isinstance(outer.parent, ast.Attribute | ast.Subscript)
                and outer.parent.value is outer
            ):
                outer = outer.parent
            call = outer.parent
            is_call = isinstance(call, ast.Call) and isinstance(outer.parent.parent, ast.Expr)
            is_altered = is_call and (
                outer is not node
                if call.func is outer
                else names.last_name(call.func) in ("shuffle", "setattr")
            )
            bound = names.lookup(node)
            is_variable = any(
                b.target.scope is source.tree and not isinstance(b.value, ast.alias) for b in bound
            )
            if is_variable and (is_altered or isinstance(outer.ctx, ast.Store)):
                found.add(node.id)
    return found


def _guard(body: list[Any], guarded: list[Any]) -> Any:
    def change(cst: Any, module: Any) -> Any:
        if len(module.body) != len(body):
            raise ValueError("its statements share lines")
        result, test = [], cst.parse_expression('__name__ == "__main__"')
        pairs = zip(body, module.body, strict=True)
        for is_guarded, group in itertools.groupby(pairs, lambda pair: pair[0] in guarded):
            lines = [line for _, line in group]
            if is_guarded:
                lines = [_without_blank_indents(cst, line) for line in lines]
                above = list(lines[0].leading_lines)
                gap = list(itertools.takewhile(lambda line: line.comment is None, above))
                lines[0] = lines[0].with_changes(leading_lines=above[len(gap) :])
                lines = [cst.If(test, cst.IndentedBlock(lines), leading_lines=gap)]
            result += lines
        return module.with_changes(body=result)

    return change


def _without_blank_indents(cst: Any, statement: Any) -> Any:
    class Trimmer(cst.CSTTransformer):
        def leave_EmptyLine(self, original_node: Any, updated_node: Any) -> Any:
            return updated_node if updated_node.comment else updated_node.with_changes(indent=False)

    return statement.visit(Trimmer())
