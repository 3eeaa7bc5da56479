"""What a rule returns, and how its edits reach the text: through LibCST, which keeps the rest."""

import ast
import dataclasses
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

from mpdata.migrate.analysis import names, notebooks
from mpdata.migrate.analysis.sources import Cell, Source, parse


class Edit(NamedTuple):
    """``change(cst, old)`` gets the libcst module and its form of ``node``, and returns the new."""

    node: Any
    change: Callable[[Any, Any], Any]
    needs_import: bool = False


@dataclasses.dataclass
class Fault:
    """A finding that still knows its node, and the edit that cures it if there is a safe one."""

    code: str
    severity: str
    node: Any
    where: str
    message: str
    fix: str
    edit: Edit | None = None


def make_worker_safe(cls: Any) -> Edit:
    return Edit(cls, _decorate, needs_import=True)


def _decorate(cst: Any, old: Any) -> Any:
    # Innermost, because another decorator may return something other than the class.
    decorator = cst.Decorator(cst.parse_expression("mpdata.worker_safe"))
    return old.with_changes(decorators=[*old.decorators, decorator])


def make_lazy(call: Any) -> Edit:
    return Edit(call, _wrap, needs_import=True)


def _wrap(cst: Any, old: Any) -> Any:
    gap = old.whitespace_before_args
    gap = gap if isinstance(gap, cst.ParenthesizedWhitespace) else cst.SimpleWhitespace(" ")
    if isinstance(gap, cst.ParenthesizedWhitespace):  # its comments stay after the bracket
        gap = gap.with_changes(first_line=cst.TrailingWhitespace(), empty_lines=[])
    comma = cst.Comma(whitespace_after=gap) if old.args else cst.MaybeSentinel.DEFAULT
    opener = cst.Arg(old.func, comma=comma)
    return old.with_changes(func=cst.parse_expression("mpdata.lazy"), args=[opener, *old.args])


def rewrite(source: Source, edits: list[Edit]) -> tuple[bytes, dict[int | None, tuple[str, str]]]:
    """The file's new bytes, and the old and new code of each changed cell.

    It is a ``ValueError`` if the edits cannot be made exactly.
    """
    by_cell: dict[int, list[Edit]] = {}
    for edit in edits:
        cell = source.locate(getattr(edit.node, "lineno", 1))[0]
        by_cell.setdefault(source.cells.index(cell), []).append(edit)
    first = min((edit.node.lineno for edit in edits if edit.needs_import), default=0)
    imports = names.bindings(source).get((source.tree, "mpdata"), [])
    if first and any(not isinstance(binding.value, ast.alias) for binding in imports):
        raise ValueError("it has a variable named mpdata")
    if any(b.target.parent in source.tree.body and b.target.lineno < first for b in imports):
        first = 0
    changes = {}
    for index, found in sorted(by_cell.items()):
        cell = source.cells[index]
        code = _edit_cell(cell, found)
        if first and source.locate(first)[0] is cell:
            code = _add_import(code)
        parse(code)
        changes[cell.number] = (cell.code, code)
    if not source.is_notebook:
        return changes[None][1].encode(source.encoding), changes
    changes = {n: (notebooks.unmask(a), notebooks.unmask(b)) for n, (a, b) in changes.items()}
    text = source.data.decode(source.encoding)
    text = notebooks.with_cells(text, {n or 0: new for n, (_, new) in changes.items()})
    return text.encode(source.encoding), changes


def _parse_exactly(code: str) -> Any:
    import libcst as cst

    try:
        module = cst.parse_module(code)
    except cst.ParserSyntaxError as error:
        raise ValueError(f"LibCST cannot parse it: {error.message}") from None
    if module.code != code:
        raise ValueError("LibCST would change other lines of it")
    return module


def _edit_cell(cell: Cell, edits: list[Edit]) -> str:
    import libcst as cst
    from libcst.metadata import PositionProvider

    wrapper = cst.MetadataWrapper(_parse_exactly(cell.code))
    spans = wrapper.resolve(PositionProvider)
    pending: dict[Any, Any] = {_place(edit.node, cell): edit.change for edit in edits}

    class Editor(cst.CSTTransformer):
        def on_leave(self, original_node: Any, updated_node: Any) -> Any:
            kind, span = type(original_node).__name__, spans.get(original_node)
            if span is None:
                return updated_node
            key = (span.end.line, span.end.column) if kind == "Call" else (span.start.line, 0)
            change = pending.pop((kind, *((0, 0) if kind == "Module" else key)), None)
            return change(cst, updated_node) if change else updated_node

    code = wrapper.module.visit(Editor()).code
    if pending:
        raise ValueError("LibCST reads it otherwise than Python does")
    return str(code)


def _place(node: Any, cell: Cell) -> tuple[str, int, int]:
    """The LibCST type and position of a node. Calls are told apart by their ends."""
    if isinstance(node, ast.Module):
        return "Module", 0, 0
    if isinstance(node, ast.Call):
        line = (node.end_lineno or 0) - cell.offset
        return "Call", line, len(cell.lines[line - 1].encode()[: node.end_col_offset].decode())
    kind = "SimpleStatementLine" if isinstance(node, ast.Assign) else type(node).__name__
    return kind, node.lineno - cell.offset, 0


def _add_import(code: str) -> str:
    """Put the import after those at the top, and so after what sets up their path or threads."""
    import libcst as cst

    def is_heading(line: Any) -> bool:
        if not isinstance(line, cst.SimpleStatementLine):
            return False
        value = getattr(line.body[0], "value", None)
        if isinstance(line.body[0], cst.Expr):  # a cell magic must stay first, as a docstring must
            return isinstance(value, cst.BaseString) or "_mpdata_magic_" in module.code_for_node(
                line
            )
        return isinstance(line.body[0], cst.Import | cst.ImportFrom)

    module = _parse_exactly(code)
    head = list(itertools.takewhile(is_heading, module.body))
    for count, line in enumerate(module.body, 1):
        if isinstance(line, cst.ClassDef | cst.FunctionDef) or "mpdata." in module.code_for_node(
            line
        ):
            break
        if count > len(head) and is_heading(line) and not isinstance(line.body[0], cst.Expr):
            head = list(module.body[:count])
    rest = list(module.body[len(head) :])
    if not head and not rest[0].leading_lines:
        rest[0] = rest[0].with_changes(leading_lines=[cst.EmptyLine(), cst.EmptyLine()])
    line = cst.SimpleStatementLine([cst.Import([cst.ImportAlias(cst.Name("mpdata"))])])
    return str(module.with_changes(body=[*head, line, *rest]).code)
