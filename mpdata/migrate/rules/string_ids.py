"""MP111: re-id records whose person or camera id is a string."""

import ast
from collections.abc import Iterator
from typing import Any

from mpdata.migrate.analysis import classes, flow, names
from mpdata.migrate.analysis.survey import Survey
from mpdata.migrate.rewrite.edits import Fault
from mpdata.report.findings import ERROR

_GIVE_TEXT = {"str", "format", "strip", "replace", "basename", "group", "zfill", "lower", "join"}
_GIVE_TEXTS = {"split", "rsplit", "splitext", "partition", "groups", "listdir", "findall"}
_FIX = "Convert it with int(), and number the training pids from 0."


def find(survey: Survey) -> Iterator[Fault]:
    tables = []
    for item in survey.datasets:
        bases = classes.base_names(item.cls)
        if any("torchreid" in name for name in bases) or (
            any(name.endswith(("ImageDataset", "VideoDataset")) for name in bases)
            and {"query", "gallery"} <= names.words(item.cls)
        ):
            inits = [c for c in names.calls(item.cls) if names.last_name(c.func) == "__init__"]
            tables += [table for call in inits for table in names.arguments(call)]
    for call in survey.calls("mpdata"):
        is_ours = names.is_mpdata(call.func, "ImageListDataset") or names.is_mpdata(
            call.func, "ReidSplits"
        )
        if is_ours and names.argument(call, "coerce") is None:
            tables += call.args
    for table in tables:
        for row, steps, _ in flow.origins(table, (names.EACH,)):
            if steps or not isinstance(row, ast.Tuple | ast.List) or len(row.elts) not in (3, 4):
                continue
            wrong = [n for n, v in zip(("pid", "camid"), row.elts[1:], strict=False) if _is_text(v)]
            if wrong:
                message = f"This record has a string as its {' and '.join(wrong)}, "
                message += "so labels do not collate to a tensor."
                yield Fault("MP111", ERROR, row, wrong[0], message, _FIX)


def _is_text(node: Any, depth: int = 0) -> bool:
    """Whether the value is a string, however it got here."""
    if isinstance(node, ast.Name) and depth < 8:
        found = flow.reaching(node)
        return bool(found) and all(
            _are_texts(b.value, depth + 1) if b.steps else _is_text(b.value, depth + 1)
            for b in found
        )
    if isinstance(node, ast.Subscript):
        return _are_texts(node.value, depth) or _is_text(node.value, depth)
    if isinstance(node, ast.Call):
        return names.last_name(node.func) in _GIVE_TEXT
    if isinstance(node, ast.Attribute):
        return node.attr in ("stem", "name")
    return isinstance(node, ast.JoinedStr) or isinstance(getattr(node, "value", None), str)


def _are_texts(node: Any, depth: int) -> bool:
    if isinstance(node, ast.Name) and depth < 8:
        found = flow.reaching(node)
        return bool(found) and all(not b.steps and _are_texts(b.value, depth + 1) for b in found)
    if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Slice):
        return _are_texts(node.value, depth)
    if isinstance(node, ast.Call) and names.dotted(node.func) == "sorted" and node.args:
        return _are_texts(node.args[0], depth)
    return isinstance(node, ast.Call) and names.last_name(node.func) in _GIVE_TEXTS
