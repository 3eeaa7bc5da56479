"""MP106: a ``__getattr__`` that does not raise ``AttributeError`` for the names pickle looks up."""

import ast
from collections.abc import Iterator
from typing import TYPE_CHECKING, cast

from mpdata.migrate.analysis import classes, flow, names, nodes
from mpdata.migrate.rules import ERROR, NOTE, WARNING, Edit, Inventory, Violation, WorkerClass

if TYPE_CHECKING:
    import libcst as cst

_FIX = "Catch KeyError in __getattr__, and raise AttributeError(name)."
_FIX_SPECIAL = 'Begin __getattr__ with: if name.startswith("_"): raise AttributeError(name)'
_TRY = "try:\n    pass\nexcept KeyError:\n    raise AttributeError({}) from None\n"


def find(inventory: Inventory) -> Iterator[Violation]:
    users_of: dict[ast.ClassDef, list[WorkerClass]] = {}
    for entry in inventory.worker_classes:
        for cls in classes.hierarchy(entry.cls):
            users_of.setdefault(cls, []).append(entry)
    for cls in inventory.project.nodes(ast.ClassDef, r"__getattr__ *(=|\(self)"):
        users = users_of.get(cls, [])
        is_dict = any("dict" in name.lower() for name in classes.base_names(cls))
        is_safe = all(entry.is_protected for entry in users) if users else not is_dict
        if is_safe or "__reduce__" in classes.methods(cls):
            continue
        if users:
            severity = ERROR if any(entry.severity == ERROR for entry in users) else NOTE
        elif nodes.source(cls).is_test:
            continue
        else:
            severity = ERROR if inventory.assumes_workers else NOTE
        for binding in names.bindings(nodes.source(cls)).get((cls, "__getattr__"), [])[-1:]:
            yield from _check_getattr(cls, binding.value, severity)


def _check_getattr(cls: ast.ClassDef, value: ast.AST, severity: str) -> Iterator[Violation]:
    where = f"{cls.name}.__getattr__"
    handles_state = {"__getstate__", "__setstate__"} <= set(classes.methods(cls))
    doubtful, statement = WARNING if severity == ERROR else NOTE, nodes.parent(value)
    severity = NOTE if handles_state else severity

    def report(what: str, fix: str, edit: Edit | None = None, level: str = severity) -> Violation:
        node = value if isinstance(value, ast.FunctionDef) else statement
        if edit and (place := _key_error_handler(cls)):
            edit, fix = None, f"{fix} Then catch that too at {place}, which expects KeyError."
        return Violation(
            "MP106", level, node, where, f"{where} {what}.", fix, [edit] if edit else []
        )

    wrong = "for a missing name, which breaks pickle, deepcopy and hasattr"
    silent = "returns None for a missing name, which breaks pickle on Python 3.10"
    has_default = "__missing__" in classes.methods(cls) or "defaultdict" in nodes.identifiers(cls)
    if nodes.last_name(value) == "__getitem__" and not has_default:
        is_alone = isinstance(value, ast.Attribute) and cls.body[0].lineno > cls.lineno
        is_plain = isinstance(statement, ast.Assign) and len(statement.targets) == 1
        edit = Edit(statement, _replace_alias) if is_alone and is_plain else None
        yield report(f"raises KeyError {wrong}", _FIX, edit)
    elif nodes.last_name(value) == "get" and not handles_state:
        yield report(silent, _FIX_SPECIAL, level=doubtful)
    elif isinstance(value, ast.FunctionDef) and len(value.args.args) == 2:
        raised = [node.exc for node in nodes.find(ast.Raise, value) if node.exc]
        raised = [error.func if isinstance(error, ast.Call) else error for error in raised]
        kinds = [nodes.last_name(error) for error in raised]
        tests = {type(test.ops[0]) for test in nodes.find(ast.Compare, value)}
        tests_name = "startswith" in nodes.identifiers(value) or tests - {ast.In, ast.NotIn}
        if not handles_state and not tests_name and (inner := _recursive_read(cls, value)):
            what = f"reads self.{inner}, which is not there yet as a worker unpickles it"
            yield report(f"{what}, and recurses without end", _FIX_SPECIAL)
        elif "AttributeError" in kinds:
            return
        elif other := next((kind for kind in kinds if kind.endswith(("Error", "Exception"))), ""):
            if names.definition(raised[0]) is None:
                yield report(f"raises {other} {wrong}", "Raise AttributeError instead.")
        elif not has_default and _has_bare_lookup(value):
            edit = Edit(value, _catch_key_error) if value.body[0].lineno > value.lineno else None
            yield report(f"raises KeyError {wrong}", _FIX, edit)
        elif len(value.body) == 1 and "get" in nodes.identifiers(value) and not handles_state:
            yield report(silent, _FIX_SPECIAL, level=doubtful)


def _key_error_handler(cls: ast.ClassDef) -> str:
    """The place of a ``try`` that may rely on the KeyError of a missing attribute, or ""."""
    for handler in nodes.source(cls).project.nodes(ast.ExceptHandler, r"except.*KeyError"):
        caught = nodes.identifiers(handler.type) if handler.type else set()
        if "KeyError" not in caught or "AttributeError" in caught:
            continue
        body, source = cast(ast.Try, nodes.parent(handler)).body, nodes.source(handler)
        read = [node for node in nodes.find(ast.Attribute, *body) if not nodes.is_called(node)]
        objects = [node.value for node in read if nodes.is_read(node)]
        is_instance = any(cls in classes.hierarchy(kind) for kind in flow.instances(*objects))
        if is_instance or (objects and not nodes.contains(ast.Subscript | ast.Call, *body)):
            return f"{source.path}:{source.locate(handler.lineno)[1]}"
    return ""


def _has_bare_lookup(method: ast.FunctionDef) -> bool:
    """Whether ``__getattr__`` uses the name as a key, without handling a missing one."""
    calls = [c for c in nodes.find(ast.Call, method) if nodes.called_name(c) == "__getitem__"]
    keys = [node.slice for node in nodes.find(ast.Subscript, method)]
    keys += [call.args[-1] for call in calls if call.args]
    keys = [key for key in keys if nodes.dotted(key) == method.args.args[1].arg]
    return any(not nodes.contains(ast.Try | ast.Compare, nodes.scope(key)) for key in keys)


def _recursive_read(cls: ast.ClassDef, method: ast.FunctionDef) -> str:
    """An instance attribute that the method reads, if the class has no default for it."""
    if classes.resolve(cls, "__setstate__") or nodes.identifiers(method) & {"__dict__", "vars"}:
        return ""
    if "__setattr__" in classes.methods(cls) and "dict" in str(classes.base_names(cls)).lower():
        return ""
    table = names.bindings(nodes.source(cls))
    # A method that only raises a stored error stands in for a library that is not installed.
    working = [statement for statement in method.body if not isinstance(statement, ast.Raise)]
    read = [classes.own_attribute(node) for node in nodes.find(ast.Attribute, *working)]
    return next((n for n in read if n in classes.attributes(cls) and (cls, n) not in table), "")


def _replace_alias(old: "cst.SimpleStatementLine") -> "cst.FunctionDef":
    """Turn ``__getattr__ = dict.__getitem__`` into a method that catches the KeyError."""
    import libcst as cst

    if len(old.body) > 1:
        raise ValueError("__getattr__ shares its line with another statement")
    arguments = [cst.Arg(cst.Name("self")), cst.Arg(cst.Name("name"))]
    result = cst.Return(cst.Call(cast(cst.Assign, old.body[0]).value, arguments))
    lines, footer = [cst.SimpleStatementLine([result])], [cst.EmptyLine(indent=False)]
    body = cst.IndentedBlock(lines, header=old.trailing_whitespace, footer=footer)
    method = cast(cst.FunctionDef, cst.parse_statement("def __getattr__(self, name): ..."))
    return _catch_key_error(method.with_changes(body=body, leading_lines=old.leading_lines))


def _catch_key_error(old: "cst.FunctionDef") -> "cst.FunctionDef":
    import libcst as cst

    skipped = 0 if old.get_docstring() is None else 1
    attempt = cast(cst.Try, cst.parse_statement(_TRY.format(old.params.params[1].name.value)))
    attempt = attempt.with_deep_changes(attempt.body, body=old.body.body[skipped:])
    return old.with_deep_changes(old.body, body=[*old.body.body[:skipped], attempt])
