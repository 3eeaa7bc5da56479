"""MP112: a lock, generator or the like on a dataset, which not even mpdata can send."""

import ast
import re
from collections.abc import Iterator

from mpdata.migrate.analysis import calls, flow, held, names, nodes
from mpdata.migrate.rules import Inventory, Violation

_UNPICKLABLE = re.compile(
    r"threading\.(R?Lock|Condition|Event|Semaphore|Thread|local)|queue\.\w*Queue"
    r"|concurrent\.futures\.\w+Executor|(torch\.)?multiprocessing\.(pool\.)?(Thread)?Pool"
)


def find(inventory: Inventory) -> Iterator[Violation]:
    for entry in inventory.worker_classes:
        if entry.pickles_itself:
            continue
        for attribute, binding, (node, steps, *_) in inventory.held(entry):
            what = "" if steps else _describe(node)
            if steps in ((), (names.EACH,)) and _makes_row_class(node) and not entry.is_protected:
                what = "rows of itertuples()"
            if not what or nodes.scope(binding.target) not in entry.init_code:
                continue
            if held.is_dropped(entry, attribute, binding) or (
                "view" in what and entry.is_protected
            ):
                continue
            where = f"{entry.cls.name}.{attribute}"
            message = f"{where} keeps {what}, which cannot be pickled for spawned workers."
            fix = "Create it where it is used, or keep mpdata.lazy(maker, *args)."
            if _makes_row_class(node):
                fix = 'Keep df.to_dict("records"), or a list of itertuples(name=None).'
            elif not what.startswith("a " + names.qualified_call(node) + "()"):
                fix = "Keep a list of its values instead."
            yield Violation("MP112", entry.severity, node, where, message, fix)


def _makes_row_class(node: ast.AST) -> bool:
    """Whether it is pandas' ``itertuples``, whose rows are of a class that pickle cannot name."""
    if not isinstance(node, ast.Call) or nodes.called_name(node) != "itertuples":
        return False
    return None not in flow.constants(nodes.argument(node, "name", 1))


def _describe(node: ast.AST) -> str:
    if isinstance(node, ast.GeneratorExp):
        return "a generator"
    if not isinstance(node, ast.Call):
        return ""
    if _UNPICKLABLE.fullmatch(name := names.qualified(node.func)):
        return f"a {name}()"
    function = calls.called(node)
    if isinstance(function, ast.FunctionDef) and not function.decorator_list:
        yields = [n for n in nodes.walk(function) if isinstance(n, ast.Yield | ast.YieldFrom)]
        return "a generator" if any(nodes.scope(n) is function for n in yields) else ""
    if isinstance(node.func, ast.Attribute) and node.func.attr in ("keys", "values", "items"):
        for value in flow.values(node.func.value):
            maker = names.qualified_call(value)
            if isinstance(value, ast.Dict | ast.DictComp) or maker in ("dict", "json.load"):
                return "a view of a dict"
    return ""
