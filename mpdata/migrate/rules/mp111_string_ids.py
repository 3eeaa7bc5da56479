"""MP111: re-id records whose person or camera id is a string."""

import ast
from collections.abc import Iterator

from mpdata.migrate.analysis import classes, flow, names, nodes
from mpdata.migrate.rules import ERROR, Inventory, Violation

_RETURN_STR = {"str", "format", "strip", "replace", "basename", "group", "zfill", "lower", "join"}
_RETURN_STRINGS = {"split", "rsplit", "splitext", "partition", "groups", "listdir", "findall"}
_FIX = "Convert it with int(), and number the training pids from 0."


def find(inventory: Inventory) -> Iterator[Violation]:
    tables = []
    for entry in inventory.datasets:
        bases = classes.base_names(entry.cls)
        if any("torchreid" in name for name in bases) or (
            any(name.endswith(("ImageDataset", "VideoDataset")) for name in bases)
            and {"query", "gallery"} <= nodes.identifiers(entry.cls)
        ):
            for call in nodes.find(ast.Call, entry.cls):
                tables += nodes.arguments(call) if nodes.called_name(call) == "__init__" else []
    for call in inventory.project.nodes(ast.Call, "mpdata"):
        takes_records = names.is_mpdata(call.func, "ImageListDataset", "ReidSplits")
        if takes_records and nodes.argument(call, "coerce") is None:
            tables += call.args
    for table in tables:
        for row, steps, *_ in flow.origins(table, (names.EACH,)):
            if steps or not isinstance(row, ast.Tuple | ast.List) or len(row.elts) not in (3, 4):
                continue
            ids = {"pid": row.elts[1], "camid": row.elts[2]}
            if wrong := [name for name, value in ids.items() if _is_string(value)]:
                message = f"This record has a string as its {' and '.join(wrong)}, "
                message += "so labels do not collate to a tensor."
                yield Violation("MP111", ERROR, row, wrong[0], message, _FIX)


def _is_string(node: ast.AST, depth: int = 0) -> bool:
    """Whether the value is a string on every path that leads here."""
    if isinstance(node, ast.Name) and depth < 8:
        found = flow.live(node)
        tests = ((_holds_strings if b.steps else _is_string)(b.value, depth + 1) for b in found)
        return bool(found) and all(tests)
    if isinstance(node, ast.Subscript):
        return _holds_strings(node.value, depth) or _is_string(node.value, depth)
    if isinstance(node, ast.Attribute):
        return node.attr in ("stem", "name")
    return nodes.is_string_literal(node) or nodes.called_name(node) in _RETURN_STR


def _holds_strings(node: ast.AST, depth: int) -> bool:
    if isinstance(node, ast.Name) and depth < 8:
        found = flow.live(node)
        tests = (not b.steps and _holds_strings(b.value, depth + 1) for b in found)
        return bool(found) and all(tests)
    if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Slice):
        return _holds_strings(node.value, depth)
    if isinstance(node, ast.Call) and nodes.dotted(node.func) == "sorted" and node.args:
        return _holds_strings(node.args[0], depth)
    return nodes.called_name(node) in _RETURN_STRINGS
