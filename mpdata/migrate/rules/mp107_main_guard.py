"""MP107: a script that starts workers on import, although each spawned worker imports it."""

import ast
import os
import re
from collections.abc import Iterator

from mpdata.migrate.analysis import classes, flow, nodes
from mpdata.migrate.analysis.inventory import as_loader
from mpdata.migrate.rewrite import guarding
from mpdata.migrate.rules import ERROR, Inventory, Violation

# For each method of a Lightning trainer, the methods of its arguments that supply the loaders.
_HOOKS = {
    "fit": ("train_dataloader", "val_dataloader"),
    "validate": ("val_dataloader",),
    "test": ("test_dataloader",),
    "predict": ("predict_dataloader",),
}
_CONSUMERS = ("iter", "list", "tuple", "sum", "run", *_HOOKS)
_WRAPPERS = ("enumerate", "zip", "tqdm", "islice", "cycle", "chain", "track", "prepare")
_FIX = 'Put the work under if __name__ == "__main__":, or load with mpdata.DataLoader.'
# A script has a loop or a call at the left margin, or in a block there.
_SCRIPT = r"(?m)^(for |while |with |try:|if (?!__name__)|[\w., ]+(=.*)?\()"
_PACKAGE_HINTS = r"DataLoader|(?m:^\S.*(loader|train\(|main\())"
_MESSAGE = "Workers start here with no main guard, so each spawned worker runs the script again."


def find(inventory: Inventory) -> Iterator[Violation]:
    project = inventory.project
    if not any(loader.pickles for loader in inventory.loaders) and len(project.sources) > 50:
        return
    for source in project.mentioning(_SCRIPT):
        in_package = os.path.exists(os.path.join(os.path.dirname(source.path), "__init__.py"))
        hints = _PACKAGE_HINTS if in_package else r"(?i)loader|train|data"
        if source.is_notebook or not re.search(hints, source.code):
            continue
        work = [s for s in source.tree.body if not isinstance(s, nodes.Definition)]
        if starts := [statement for statement in work if _starts_workers(statement, set())]:
            edit = guarding.add_guard(source, starts)
            yield Violation("MP107", ERROR, starts[0], "__main__", _MESSAGE, _FIX, edit)


def _starts_workers(code: ast.AST, seen: set[nodes.Function]) -> bool:
    """Whether running this statement or function iterates a torch loader with workers."""
    scope = code if isinstance(code, nodes.Function) else nodes.scope(code)
    for node in nodes.walk(code):
        if not isinstance(node, ast.For | ast.comprehension | ast.Call):
            continue
        if nodes.scope(node) is not scope or nodes.is_guarded(node):
            continue
        targets = _targets(node) if isinstance(node, ast.Call) else []
        if not targets and any(map(_is_loader, _iterated_by(node))):
            return True
        for function in targets:
            if function not in seen and len(seen) < 200:
                seen.add(function)
                if _starts_workers(function, seen):
                    return True
    return False


def _iterated_by(node: ast.For | ast.comprehension | ast.Call) -> list[ast.expr]:
    """What a loop, a builtin or a Lightning trainer iterates over."""
    if not isinstance(node, ast.Call):
        return [node.iter]
    name = nodes.called_name(node)
    found = nodes.arguments(node) if name in _CONSUMERS else []
    for cls in flow.instances(*found) if name in _HOOKS else ():
        found += [v for hook in classes.resolve(cls, *_HOOKS[name]) for v in nodes.returned(hook)]
    return found


def _targets(call: ast.Call) -> list[nodes.Function]:
    """The functions that a call may enter, including methods of other objects."""
    receiver = call.func.value if isinstance(call.func, ast.Attribute) else None
    if flow.called(call) or not isinstance(receiver, ast.Name | ast.Call):
        return flow.entered(call)
    name = nodes.called_name(call)
    return [method for cls in flow.instances(receiver) for method in classes.resolve(cls, name)]


def _is_loader(node: ast.expr, depth: int = 0) -> bool:
    if isinstance(node, ast.List | ast.Tuple):  # a loop over loaders starts none of them
        return False
    wrapped = []
    for call in (value for value in flow.values(node) if isinstance(value, ast.Call)):
        if loader := as_loader(call):
            if loader.pickles:
                return True
        elif nodes.called_name(call) in _WRAPPERS and depth < 3:
            wrapped += call.args
    return any(_is_loader(inner, depth + 1) for inner in wrapped)
