"""MP107: a script that starts workers as it is imported, which each spawned worker does."""

import ast
import os
import re
from collections.abc import Iterator
from typing import Any

from mpdata.migrate.analysis import classes, flow, names
from mpdata.migrate.analysis.survey import Survey, as_loader
from mpdata.migrate.rewrite import guarding
from mpdata.migrate.rewrite.edits import Fault
from mpdata.report.findings import ERROR

# Each call of a Lightning trainer, and the methods of its arguments that it gets loaders from.
_HOOKS = {
    "fit": ("train_dataloader", "val_dataloader"),
    "validate": ("val_dataloader",),
    "test": ("test_dataloader",),
    "predict": ("predict_dataloader",),
}
_CONSUMERS = ("iter", "list", "tuple", "sum", "run", *_HOOKS)
_WRAPPERS = ("enumerate", "zip", "tqdm", "islice", "cycle", "chain", "track", "prepare")
_MESSAGE = "Workers start here with no main guard, so each spawned worker runs the script again."


def find(survey: Survey) -> Iterator[Fault]:
    if not any(loader.pickles for loader in survey.loaders) and len(survey.project.sources) > 50:
        return
    # A script has a loop or a call at the left margin, or in a block there.
    for source in survey.project.mentioning(
        r"(?m)^(for |while |with |try:|if (?!__name__)|[\w., ]+(=.*)?\()"
    ):
        in_package = os.path.exists(os.path.join(os.path.dirname(source.path), "__init__.py"))
        hint = (
            r"DataLoader|(?m:^\S.*(loader|train\(|main\())"
            if in_package
            else r"(?i)loader|train|data"
        )
        if source.is_notebook or not re.search(hint, source.code):
            continue
        body = source.tree.body
        starts = [s for s in body if not isinstance(s, names.DEFINITIONS) and _starts(s, set())]
        if starts:
            fix = 'Put the work under if __name__ == "__main__":, or load with mpdata.DataLoader.'
            edit = guarding.add_guard(source, starts)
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
        name = names.last_name(node.func)
        if not targets and name in _CONSUMERS:
            given = names.arguments(node)
            if any(map(_is_loader, [*given, *_from_hooks(given, name)])):
                return True
        for function in targets:
            if function not in seen and len(seen) < 200:
                seen.add(function)
                if _starts(function, seen):
                    return True
    return False


def _from_hooks(arguments: list[Any], call: str) -> Iterator[Any]:
    for hook in _HOOKS.get(call, ()):
        for cls in (cls for argument in arguments for cls in flow.instances(argument)):
            for method in classes.methods(cls).get(hook, [])[:1]:
                returns = (node for node in names.within(method) if isinstance(node, ast.Return))
                yield from (node.value for node in returns if node.value)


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
    wrapped = []
    for value in flow.values(node):
        if loader := as_loader(value):
            if loader.pickles:
                return True
        elif names.last_name(getattr(value, "func", None)) in _WRAPPERS and depth < 3:
            wrapped += value.args
    return any(_is_loader(inner, depth + 1) for inner in wrapped)
