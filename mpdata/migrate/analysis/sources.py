"""One script or notebook: reading it and parsing it."""

import ast
import contextlib
import dataclasses
import functools
import io
import os
import re
import tokenize
import warnings
from collections import defaultdict
from typing import Any, NamedTuple, TypeVar, cast

from mpdata.migrate.analysis import notebooks

N = TypeVar("N", bound=ast.AST)
_SCOPES = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_PARSE_ERRORS = (SyntaxError, ValueError, RecursionError, MemoryError)
_SHARED = ("ctx", "op", "ops")  # These fields hold objects that all trees share.
# Codecs such as future_fstrings only backport syntax: the text is UTF-8.
_BACKPORT = re.compile(rb"(coding[:=][ \t]*)future[-_]\w+")
# Old torch code passes async=True, which is a syntax error since Python 3.7.
_OLD_ASYNC = re.compile(r"\basync(?=\s*=[^=])")
_NEWER = re.compile(r"\s*((async )?def \w+\[|class \w+\[|type \w+(\[.*\])? *=|except\*)")
_TEST_NAME = re.compile(r"test_.*|.*_tests?|conftest")
_TEST_LIBRARY = re.compile(r"(?m)^(import|from) (unittest|pytest)\b")
_IGNORE = re.compile(r"#\s*mpdata:\s*ignore(?:\[([^\]]*)\])?")


@dataclasses.dataclass(eq=False)
class Cell:
    """Code that parses by itself. A script is one cell, with no number."""

    number: int | None
    code: str
    offset: int = 0  # the number of lines in all earlier cells

    @functools.cached_property
    def lines(self) -> list[str]:
        return re.split(r"\r\n|\r|\n", self.code)


class Problem(NamedTuple):
    """Why a file or a cell could not be read or parsed."""

    cell: int | None
    line: int
    reason: str
    is_syntax: bool = False
    uses_old_async: bool = False  # such code is still checked, but not rewritten
    looks_newer: bool = False  # whether the line has a form that Python gained after 3.10


class Source:
    """One script or notebook. Errors in reading and parsing it are collected in ``problems``."""

    def __init__(self, path: str, project: Any) -> None:
        self.path, self.project = path, project
        self.is_in_tests = False  # The project sets this for the files in a folder of tests.
        self.is_notebook = path.lower().endswith(".ipynb")
        self.stem = os.path.splitext(os.path.basename(path))[0]
        self.problems: list[Problem] = []
        self.cells: list[Cell] = []
        self.data, self.encoding = b"", "utf-8"
        try:
            self._read()
        except (OSError, ValueError, SyntaxError, LookupError, RecursionError) as error:
            self.problems.append(Problem(None, 1, getattr(error, "strerror", None) or str(error)))
        self.code = "\n".join(cell.code for cell in self.cells)

    def _read(self) -> None:
        if not os.path.isfile(self.path):  # opening a pipe would hang
            raise ValueError("it is not a regular file")
        megabytes = 200 if self.is_notebook else 5
        if os.path.getsize(self.path) > megabytes * 10**6:
            raise ValueError(f"it is over {megabytes} MB")
        with open(self.path, "rb") as file:
            self.data = file.read()
        declared = _BACKPORT.sub(rb"\1utf-8", self.data)
        self.encoding = tokenize.detect_encoding(io.BytesIO(declared).readline)[0]
        text = self.data.decode(self.encoding)
        cells = notebooks.code_cells(text).items() if self.is_notebook else [(None, text)]
        self.cells = [Cell(number, code) for number, code in cells]

    @functools.cached_property
    def is_test(self) -> bool:
        """Whether it is a unit test. A name alone is no proof: test_net.py may evaluate a model."""
        has_cases = "def test_" in self.code and "__main__" not in self.code
        is_suite = has_cases or bool(_TEST_LIBRARY.search(self.code))
        return self.is_in_tests or (is_suite and bool(_TEST_NAME.fullmatch(self.stem)))

    def parse(self) -> ast.Module:
        """Join the cells that parse into one module, with line numbers that run across cells."""
        body, offset = [], 0
        for cell in list(self.cells):
            try:
                tree: ast.Module | None = _parse_cell(cell)
            except _PARSE_ERRORS as error:
                reason = getattr(error, "msg", None) or str(error) or "it is nested too deeply"
                line = getattr(error, "lineno", None) or 1
                is_syntax = isinstance(error, SyntaxError)
                tree = None
                if is_syntax and _OLD_ASYNC.search(cell.code):
                    with contextlib.suppress(*_PARSE_ERRORS):
                        tree = parse(_OLD_ASYNC.sub("asyn_", cell.code))
                is_newer = bool(_NEWER.match(getattr(error, "text", None) or ""))
                problem = Problem(cell.number, line, reason, is_syntax, bool(tree), is_newer)
                self.problems.append(problem)
            if tree is None:
                self.cells.remove(cell)
                continue
            cell.offset = offset
            body += (ast.increment_lineno(tree, offset) if offset else tree).body
            offset += len(cell.lines) if self.is_notebook else 0
        self.project.parsed(self)
        return ast.Module(body, [])

    @functools.cached_property
    def tree(self) -> ast.Module:
        """The module. Each node gains the attributes that the accessors in ``nodes`` read."""
        tree = self.parse()
        vars(tree).update(parent=None, scope=None, source=self)
        self._nodes: dict[type, list[ast.AST]] = defaultdict(list)
        self._order: list[ast.AST] = []
        stack: list[ast.AST] = [tree]
        while stack:
            node = stack.pop()
            node.__dict__["place"] = len(self._order)
            self._order.append(node)
            self._nodes[type(node)].append(node)
            if type(node) is ast.Name or type(node) is ast.Constant:
                continue
            scope = node if isinstance(node, _SCOPES) else node.__dict__["scope"]
            for child in reversed(_children(node)):
                added = child.__dict__
                added["parent"], added["scope"], added["source"] = node, scope, self
                stack.append(child)
        return tree

    def inside(self, node: ast.AST) -> list[ast.AST]:
        """The node and everything in it, in the order of the tree."""
        last = node
        while children := _children(last):
            last = children[-1]
        return self._order[vars(node)["place"] : vars(last)["place"] + 1]

    def nodes(self, kind: type[N]) -> list[N]:
        """Every node of this type."""
        return cast(list[N], self._nodes[kind][:]) if self.tree else []

    def functions(self) -> list[ast.FunctionDef | ast.AsyncFunctionDef]:
        return [*self.nodes(ast.FunctionDef), *self.nodes(ast.AsyncFunctionDef)]

    def locate(self, line: int) -> tuple[Cell, int]:
        """The cell of a line of the tree, and the line's number in it."""
        cell = next(cell for cell in reversed(self.cells) if cell.offset < line)
        return cell, line - cell.offset

    def ignores(self, node: ast.AST, code: str) -> bool:
        """Whether an ``mpdata: ignore`` comment turns this rule off for the node."""
        # A formatter that splits a long call leaves the comment on its last line.
        last = "end_lineno" if isinstance(node, ast.Call) else "lineno"
        ends = [getattr(node, name) for name in ("lineno", last)]
        found = (_IGNORE.search(cell.lines[line - 1]) for cell, line in map(self.locate, ends))
        return any(m and (m[1] is None or code in re.findall(r"\w+", m[1])) for m in found)


def _children(node: ast.AST) -> list[ast.AST]:
    found: list[ast.AST] = []
    for field in node._fields:
        value = getattr(node, field, None)
        if value is None or field in _SHARED:
            continue
        if type(value) is list:
            found += [item for item in value if isinstance(item, ast.AST)]
        elif isinstance(value, ast.AST):
            found.append(value)
    return found


def parse(code: str) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # invalid escapes and the like are not mpdata's concern
        return ast.parse(code)


def _parse_cell(cell: Cell) -> ast.Module:
    # A magic is masked only at a syntax error, so a line such as "% n" in brackets is kept.
    while True:
        try:
            return parse(cell.code)
        except SyntaxError as error:
            masked = cell.number and notebooks.mask(cell.code, error.lineno or 1)
            if not masked or masked == cell.code:
                raise
            cell.code = masked
