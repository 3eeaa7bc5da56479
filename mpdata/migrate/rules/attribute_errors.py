"""MP106: a ``__getattr__`` that answers pickle's questions with the wrong exception."""

import ast
from collections.abc import Iterator
from typing import Any

from mpdata.migrate.analysis import classes, flow, names
from mpdata.migrate.analysis.survey import Survey
from mpdata.migrate.rewrite.edits import Edit, Fault
from mpdata.report.findings import ERROR, WARNING

_FIX = "Catch KeyError in __getattr__, and raise AttributeError(name)."
_FIX_SPECIAL = 'Begin __getattr__ with: if name.startswith("_"): raise AttributeError(name)'
_METHOD = """\
def __getattr__(self, name):
    return self[name]
"""
_TRY = """\
try:
    pass
except KeyError:
    raise AttributeError({}) from None
"""


def find(survey: Survey) -> Iterator[Fault]:
    for source in survey.project.mentioning(r"__getattr__ *(=|\(self)"):
        for cls in source.nodes(ast.ClassDef):
            holders = [item for item in survey.carried if cls in classes.lineage(item.cls)]
            is_dict = any("dict" in name.lower() for name in classes.base_names(cls))
            is_safe = all(item.is_protected for item in holders) if holders else not is_dict
            if is_safe or "__reduce__" in classes.methods(cls):
                continue
            for binding in names.bindings(source).get((cls, "__getattr__"), [])[-1:]:
                is_sure = is_dict or any(item.is_sure for item in holders)
                yield from _judge(cls, binding.value, ERROR if is_sure else WARNING)


def _judge(cls: Any, value: Any, severity: str) -> Iterator[Fault]:
    where = f"{cls.name}.__getattr__"
    handles_state = {"__getstate__", "__setstate__"} <= set(classes.methods(cls))
    severity = WARNING if handles_state else severity

    def fault(what: str, fix: str, edit: Edit | None = None, level: str = severity) -> Fault:
        node = value if isinstance(value, ast.FunctionDef) else value.parent
        if edit and (place := _catcher(cls)):
            edit, fix = None, f"{fix} Then catch that too at {place}, which expects KeyError."
        return Fault("MP106", level, node, where, f"{where} {what}.", fix, edit)

    wrong = "for a missing name, which breaks pickle, deepcopy and hasattr"
    silent = "returns None for a missing name, which breaks pickle on Python 3.10"
    has_default = "__missing__" in classes.methods(cls) or "defaultdict" in names.words(cls)
    if names.last_name(value) == "__getitem__" and not has_default:
        is_alone = isinstance(value, ast.Attribute) and cls.body[0].lineno > cls.lineno
        is_plain = isinstance(value.parent, ast.Assign) and len(value.parent.targets) == 1
        edit = Edit(value.parent, _replace_alias) if is_alone and is_plain else None
        yield fault(f"raises KeyError {wrong}", _FIX, edit)
    elif names.last_name(value) == "get" and not handles_state:
        yield fault(silent, _FIX_SPECIAL, level=WARNING)
    elif isinstance(value, ast.FunctionDef) and len(value.args.args) == 2:
        name, inside = value.args.args[1].arg, names.within(value)
        raised = [n.exc for n in inside if isinstance(n, ast.Raise) and n.exc]
        kinds = [names.last_name(getattr(error, "func", error)) for error in raised]
        is_screened = "startswith" in names.words(value) or any(
            isinstance(node, ast.Compare) and not isinstance(node.ops[0], ast.In | ast.NotIn)
            for node in inside
        )
        if not handles_state and not is_screened and (inner := _recurses(cls, value)):
            what = f"reads self.{inner}, which is not there yet as a worker unpickles it"
            yield fault(f"{what}, and recurses without end", _FIX_SPECIAL)
        elif "AttributeError" in kinds:
            return
        elif other := next((kind for kind in kinds if kind.endswith(("Error", "Exception"))), ""):
            if names.definition(getattr(raised[0], "func", raised[0])) is None:
                yield fault(f"raises {other} {wrong}", "Raise AttributeError instead.")
        elif not has_default and any(_is_bare_lookup(node, name) for node in inside):
            is_block = value.body[0].lineno > value.lineno
            yield fault(f"raises KeyError {wrong}", _FIX, Edit(value, _catch) if is_block else None)
        elif len(value.body) == 1 and "get" in names.words(value) and not handles_state:
            yield fault(silent, _FIX_SPECIAL, level=WARNING)


def _catcher(cls: Any) -> str:
    """The place of a ``try`` that may count on the KeyError of a missing attribute, or ""."""
    for source in cls.source.project.mentioning(r"except.*KeyError"):
        for handler in source.nodes(ast.ExceptHandler):
            caught = names.words(handler.type) if handler.type else set()
            if "KeyError" not in caught or "AttributeError" in caught:
                continue
            inside = [node for line in handler.parent.body for node in names.within(line)]
            read: list[Any] = [node for node in inside if isinstance(node, ast.Attribute)]
            has_other_cause = any(isinstance(node, ast.Subscript | ast.Call) for node in inside)
            read = [node for node in read if getattr(node.parent, "func", None) is not node]
            read = [node for node in read if isinstance(node.ctx, ast.Load)]
            kinds = [kind for node in read for kind in flow.instances(node.value)]
            if (read and not has_other_cause) or any(cls in classes.lineage(k) for k in kinds):
                return f"{source.path}:{source.locate(handler.lineno)[1]}"
    return ""


def _is_bare_lookup(node: Any, name: str) -> bool:
    if isinstance(node, ast.Subscript):
        key = node.slice
    elif isinstance(node, ast.Call) and names.last_name(node.func) == "__getitem__" and node.args:
        key = node.args[-1]
    else:
        return False
    inside = names.within(node.scope)
    is_tested = any(isinstance(n, ast.Try | ast.Compare) for n in inside)
    return names.dotted(key) == name and not is_tested


def _recurses(cls: Any, method: Any) -> str:
    """An instance attribute that the method reads, if the class has no default for it."""
    if "__setstate__" in classes.methods(cls) or names.words(method) & {"__dict__", "vars"}:
        return ""
    if "__setattr__" in classes.methods(cls) and "dict" in str(classes.base_names(cls)).lower():
        return ""
    table = names.bindings(cls.source)
    read = [classes.own_attribute(node) for node in names.within(method)]
    return next((n for n in read if n in classes.attributes(cls) and (cls, n) not in table), "")


def _replace_alias(cst: Any, old: Any) -> Any:
    if len(old.body) > 1:
        raise ValueError("__getattr__ shares its line with another statement")
    method = cst.parse_module(_METHOD).body[0]
    call = cst.Call(old.body[0].value, [cst.Arg(cst.Name("self")), cst.Arg(cst.Name("name"))])
    method = method.with_deep_changes(method.body.body[0].body[0], value=call)
    method = _catch(cst, method.with_deep_changes(method.body, header=old.trailing_whitespace))
    method = method.with_deep_changes(method.body, footer=[cst.EmptyLine(indent=False)])
    return method.with_changes(leading_lines=old.leading_lines)


def _catch(cst: Any, old: Any) -> Any:
    skipped = 0 if old.get_docstring() is None else 1
    attempt = cst.parse_module(_TRY.format(old.params.params[1].name.value)).body[0]
    attempt = attempt.with_deep_changes(attempt.body, body=old.body.body[skipped:])
    return old.with_deep_changes(old.body, body=[*old.body.body[:skipped], attempt])
