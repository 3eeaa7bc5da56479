"""MP107: a script that starts workers on import, although each spawned worker imports it."""

import ast
import os
import re
from collections.abc import Callable, Iterator

from mpdata.migrate.analysis import calls, classes, flow, nodes
from mpdata.migrate.analysis.loaders import Loader, as_loader
from mpdata.migrate.analysis.project import Project
from mpdata.migrate.rewrite import guarding, switching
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
_GUARD = 'put the work under `if __name__ == "__main__":`'
# A script has a loop or a call at the left margin, or in a block there.
_SCRIPT = r"(?m)^(for |while |with |try:|if (?!__name__)|(?!def |class )\w[\w., ]*(=.*)?\()"
_PACKAGE_HINTS = r"DataLoader|(?m:^\S.*(loader|train\(|main\())"
_MANY_FILES = 50  # With more, a project is taken to be whole, and not to import its loaders.
_MESSAGE = "Workers start here with no main guard, so each spawned worker runs the script again."
Started = tuple[Loader, tuple[ast.Call, ...]]  # with the calls that pass it to the loop


def find(inventory: Inventory) -> Iterator[Violation]:
    project = inventory.project
    if (
        not any(loader.pickles for loader in inventory.loaders)
        and len(project.sources) > _MANY_FILES
    ):
        return
    for source in project.mentioning(_SCRIPT):
        in_package = os.path.exists(os.path.join(os.path.dirname(source.path), "__init__.py"))
        hints = _PACKAGE_HINTS if in_package else r"(?i)loader|train|data"
        if source.is_notebook or not re.search(hints, source.code):
            continue
        work = [s for s in source.tree.body if not isinstance(s, nodes.Definition)]
        if started := {s: loader for s in work if (loader := _loader_started_by(s))}:
            starts = sorted(started, key=lambda s: started[s].severity != ERROR)
            severity, repair = started[starts[0]].severity, guarding.add_guard(source, starts)
            fix = switching.advice(_GUARD, list(started.values()))
            yield Violation("MP107", severity, starts[0], "__main__", _MESSAGE, fix, repair)


def _loader_started_by(statement: ast.stmt) -> Loader | None:
    """A loader with workers that is not mpdata's, and that running the statement iterates."""
    queue = [statement]
    for code in queue:
        if len(queue) < classes.MAX_FUNCTIONS:
            queue += [function for function in _work_of(code)[1] if function not in queue]

    def belongs(call: ast.Call) -> bool:
        """Whether this script makes the call. Another caller of a helper may pass other values."""
        is_here = nodes.source(call) is nodes.source(statement)
        if nodes.scope(call) in queue or (is_here and nodes.is_top_level(call)):
            return True
        is_setup = any(function.name == "__init__" for function in calls.entered(call))
        return is_setup and (is_here or not _is_in_script(call))

    for loader, passed_by in (started for code in queue for started in _work_of(code)[0]):
        if all(map(belongs, passed_by)) and not _is_left_at_zero(loader, belongs):
            return loader
    return None


def _is_left_at_zero(loader: Loader, belongs: Callable[[ast.Call], bool]) -> bool:
    """Whether ``num_workers`` is a parameter, and 0 is all that this script gives it."""
    found = flow.origins(nodes.argument(loader.call, "num_workers"))
    given = [one.node for one in found if all(map(belongs, one.passed_by))]
    ends = [
        node for node in given if not isinstance(node, ast.arg) and not classes.own_attribute(node)
    ]
    return bool(ends) and all(getattr(node, "value", None) == 0 for node in ends)


def _is_in_script(call: ast.Call) -> bool:
    is_main = nodes.is_top_level(call) or nodes.defined_name(nodes.scope(call)) == "main"
    return is_main or nodes.source(call).is_test


@nodes.cached
def _work_of(code: ast.stmt) -> tuple[list[Started], list[nodes.Function]]:
    """The loaders that a statement or function iterates itself, and the functions that it calls."""
    scope = code if isinstance(code, nodes.Function) else nodes.scope(code)
    started, functions = [], []
    for node in nodes.walk(code):
        if not isinstance(node, ast.For | ast.comprehension | ast.Call):
            continue
        if nodes.scope(node) is not scope or nodes.is_guarded(node):
            continue
        functions += (targets := _targets(node) if isinstance(node, ast.Call) else [])
        started += [] if targets else [x for rows in _iterated_by(node) for x in _loaders(rows)]
    return started, list(dict.fromkeys(functions))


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
    if calls.called(call) or not isinstance(receiver, ast.Name | ast.Call):
        return calls.entered(call)
    name, project = nodes.called_name(call), nodes.source(call).project
    if len(project.sources) > _MANY_FILES and name not in _methods_near_loaders(project):
        return []  # To trace the object behind every method call would take most of the time.
    return [method for cls in flow.instances(receiver) for method in classes.resolve(cls, name)]


@nodes.cached
def _methods_near_loaders(project: Project) -> set[str]:
    code = "".join(source.code for source in project.mentioning(r"for .*oader|iter\(.*oader"))
    return {*re.findall(r"def (\w+)\(\s*self", code), "train", "fit", "run"}


def _loaders(node: ast.expr, depth: int = 0) -> Iterator[Started]:
    if isinstance(node, ast.List | ast.Tuple):  # a loop over loaders starts none of them
        return
    for call, steps, _, _, passed_by in flow.origins(node):
        if steps or not isinstance(call, ast.Call):
            continue
        if loader := as_loader(call):
            yield from [(loader, passed_by)] if loader.pickles else []
        elif nodes.called_name(call) in _WRAPPERS and depth < 3:
            yield from (found for inner in call.args for found in _loaders(inner, depth + 1))
