"""MP112: a lock, generator or the like on a dataset, which not even mpdata can send."""

import ast
import re
from collections.abc import Iterator
from typing import Any

from mpdata.migrate.analysis import classes, flow, names
from mpdata.migrate.analysis.survey import Survey
from mpdata.migrate.rewrite.edits import Fault
from mpdata.migrate.rules.held_handles import is_dropped
from mpdata.report.findings import WARNING

_LOCAL = re.compile(
    r"threading\.(R?Lock|Condition|Event|Semaphore|Thread|local)|queue\.\w*Queue"
    r"|concurrent\.futures\.\w+Executor|(torch\.)?multiprocessing\.(pool\.)?(Thread)?Pool"
)


def find(survey: Survey) -> Iterator[Fault]:
    for item in survey.carried:
        if classes.pickles_itself(item.cls):
            continue
        for attribute, binding, (node, steps, _) in item.held():
            what = "" if steps else _describe(node)
            if steps in ((), (names.EACH,)) and _makes_row_class(node) and not item.is_protected:
                what = "rows of itertuples()"
            if not what or binding.target.scope not in classes.building(item.cls):
                continue
            if is_dropped(item, attribute, binding) or ("view" in what and item.is_protected):
                continue
            where = f"{item.cls.name}.{attribute}"
            message = f"{where} keeps {what}, which cannot be pickled for spawned workers."
            fix = "Create it where it is used, or keep mpdata.lazy(maker, *args)."
            if _makes_row_class(node):
                fix = 'Keep df.to_dict("records"), or a list of itertuples(name=None).'
            elif not what.startswith("a " + names.qualified(getattr(node, "func", node)) + "()"):
                fix = "Keep a list of its values instead."
            severity = item.severity if item.has_workers() else WARNING
            yield Fault("MP112", severity, node, where, message, fix)


def _makes_row_class(node: Any) -> bool:
    """Whether it is pandas' ``itertuples``, whose rows are of a class that pickle cannot name."""
    if names.last_name(getattr(node, "func", None)) != "itertuples":
        return False
    return None not in flow.constants(names.argument(node, "name", 1))


def _describe(node: Any) -> str:
    if isinstance(node, ast.GeneratorExp):
        return "a generator"
    if not isinstance(node, ast.Call):
        return ""
    if _LOCAL.fullmatch(name := names.qualified(node.func)):
        return f"a {name}()"
    function = flow.called(node)
    if isinstance(function, ast.FunctionDef) and not function.decorator_list:
        yields = [n for n in names.within(function) if isinstance(n, ast.Yield | ast.YieldFrom)]
        return "a generator" if any(n.scope is function for n in yields) else ""  # type: ignore[union-attr]
    if isinstance(node.func, ast.Attribute) and node.func.attr in ("keys", "values", "items"):
        for value in flow.values(node.func.value):
            maker = names.qualified(value.func) if isinstance(value, ast.Call) else ""
            if isinstance(value, ast.Dict | ast.DictComp) or maker in ("dict", "json.load"):
                return "a view of a dict"
    return ""
