"""Edits, and how they are applied with LibCST, which preserves the formatting.

LibCST is imported inside functions, because it is slow to load and ``check`` does not need it.
"""

import ast
import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, cast

from mpdata.migrate.analysis import names, nodes, notebooks
from mpdata.migrate.analysis.sources import Cell, Source, parse

if TYPE_CHECKING:
    import libcst as cst


class Edit(NamedTuple):
    """``change`` takes the LibCST node that corresponds to ``node``, and returns the new one.

    For a module, it also takes the new lines that stand for each top-level statement.
    """

    node: ast.AST
    change: Callable[..., "cst.CSTNode | cst.FlattenSentinel[cst.BaseStatement]"]
    needs_import: bool = False


def make_worker_safe(cls: ast.ClassDef) -> list[Edit]:
    def decorate(old: "cst.ClassDef") -> "cst.ClassDef":
        import libcst as cst

        # It goes innermost, because another decorator may return something other than the class.
        decorator = cst.Decorator(cst.parse_expression("mpdata.worker_safe"))
        return old.with_changes(decorators=[*old.decorators, decorator])

    return [Edit(cls, decorate, needs_import=True)]


def is_alone_on_its_line(statement: ast.stmt) -> bool:
    """Whether it is a simple statement with lines of its own, so that one can be put beside it."""
    source = nodes.source(statement)
    (cell, first), (_, last) = map(source.locate, (statement.lineno, statement.end_lineno or 0))
    before = cell.lines[first - 1].encode()[: statement.col_offset]
    after = cell.lines[last - 1].encode()[statement.end_col_offset :]
    return not hasattr(statement, "body") and not (before + after.partition(b"#")[0]).strip()


def rewrite(source: Source, edits: list[Edit]) -> tuple[bytes, dict[int | None, tuple[str, str]]]:
    """The file's new bytes, and the old and new code of each changed cell.

    Raises ``ValueError`` if the edits cannot be made exactly.
    """
    first = min((nodes.line(edit.node) for edit in edits if edit.needs_import), default=0)
    imports = names.top_level(source, "mpdata")
    if first and any(not isinstance(binding.value, ast.alias) for binding in imports):
        raise ValueError("it has a variable named mpdata")
    earlier = [binding.target for binding in imports if nodes.line(binding.target) < first]
    if any(nodes.parent(alias) in source.tree.body for alias in earlier):
        first = 0
    changes = {}
    cells = {edit: source.locate(getattr(edit.node, "lineno", 1))[0] for edit in edits}
    for cell in sorted(set(cells.values()), key=source.cells.index):
        code = _edit_cell(cell, [edit for edit in edits if cells[edit] is cell])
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


def _parse_exactly(code: str) -> "cst.Module":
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
    pending = {_position(edit.node, cell): edit.change for edit in edits}
    top_level = set(wrapper.module.body)
    groups: list[list[object]] = []

    class Editor(cst.CSTTransformer):
        def on_leave(self, original_node: cst.CSTNodeT, updated_node: cst.CSTNodeT) -> cst.CSTNodeT:
            kind, span = type(original_node).__name__, spans.get(original_node)
            if span is None:
                return updated_node
            key = (span.end.line, span.end.column) if kind == "Call" else (span.start.line, 0)
            new: object = updated_node
            if change := pending.pop((kind, *((0, 0) if kind == "Module" else key)), None):
                new = change(new, groups) if kind == "Module" else change(new)
            if original_node in top_level:
                groups.append(list(new) if isinstance(new, cst.FlattenSentinel) else [new])
            return cast(cst.CSTNodeT, new)

    code = wrapper.module.visit(Editor()).code
    if pending:
        raise ValueError("LibCST reads it otherwise than Python does")
    return code


def _position(node: ast.AST, cell: Cell) -> tuple[str, int, int]:
    """The LibCST type and position of a node. Chained calls share a start, so their end is used."""
    if isinstance(node, ast.Module):
        return "Module", 0, 0
    if isinstance(node, ast.Call):
        line = (node.end_lineno or 0) - cell.offset
        return "Call", line, len(cell.lines[line - 1].encode()[: node.end_col_offset].decode())
    kind = type(node).__name__ if hasattr(node, "body") else "SimpleStatementLine"
    return kind, nodes.line(node) - cell.offset, 0


def _add_import(code: str) -> str:
    """Add ``import mpdata`` after the leading imports, and so after any setup between them."""
    import libcst as cst

    def is_import(line: cst.CSTNode) -> bool:
        first = line.body[0] if isinstance(line, cst.SimpleStatementLine) else None
        return isinstance(first, cst.Import | cst.ImportFrom)

    def is_heading(line: cst.CSTNode) -> bool:
        if isinstance(line, cst.SimpleStatementLine) and isinstance(line.body[0], cst.Expr):
            is_magic = "_mpdata_magic_" in module.code_for_node(line)
            return is_magic or isinstance(line.body[0].value, cst.BaseString)  # both must be first
        return is_import(line)

    module = _parse_exactly(code)
    head = list(itertools.takewhile(is_heading, module.body))
    for count, line in enumerate(module.body, 1):
        is_definition = isinstance(line, cst.ClassDef | cst.FunctionDef)
        if is_definition or "mpdata." in module.code_for_node(line):
            break
        if count > len(head) and is_import(line):
            head = list(module.body[:count])
    rest = list(module.body[len(head) :])
    if not head and not rest[0].leading_lines:
        rest[0] = rest[0].with_changes(leading_lines=[cst.EmptyLine(), cst.EmptyLine()])
    line = cst.SimpleStatementLine([cst.Import([cst.ImportAlias(cst.Name("mpdata"))])])
    return module.with_changes(body=[*head, line, *rest]).code
