"""Scripts and notebooks on disk: finding them, parsing them and following their imports."""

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
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar, cast

from mpdata.errors import ArgumentError
from mpdata.migrate.analysis import notebooks

N = TypeVar("N", bound=ast.AST)
SUFFIXES = (".py", ".pyw", ".ipynb")
_SCOPES = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_PARSE_ERRORS = (SyntaxError, ValueError, RecursionError, MemoryError)
_SKIPPED = ("__pycache__", "site-packages", "node_modules")
# Codecs such as future_fstrings only backport syntax: the text is UTF-8.
_BACKPORT = re.compile(rb"(coding[:=][ \t]*)future[-_]\w+")
# Old torch code passes async=True, which is a syntax error since Python 3.7.
_OLD_ASYNC = re.compile(r"\basync(?=\s*=[^=])")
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


class Source:
    """One script or notebook. Errors in reading and parsing it are collected in ``problems``."""

    def __init__(self, path: str, project: "Project") -> None:
        self.path, self.project = path, project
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
                self.problems.append(Problem(cell.number, line, reason, is_syntax, bool(tree)))
            if tree is None:
                self.cells.remove(cell)
                continue
            cell.offset = offset
            body += (ast.increment_lineno(tree, offset) if offset else tree).body
            offset += len(cell.lines) if self.is_notebook else 0
        return ast.Module(body, [])

    @functools.cached_property
    def tree(self) -> ast.Module:
        """The module. Each node gains the attributes that the accessors in ``nodes`` read."""
        tree = self.parse()
        vars(tree).update(parent=None, scope=None, source=self)
        self._nodes: dict[type, list[ast.AST]] = defaultdict(list)
        stack: list[ast.AST] = [tree]
        while stack:
            node = stack.pop()
            self._nodes[type(node)].append(node)
            scope = node if isinstance(node, _SCOPES) else vars(node)["scope"]
            for child in reversed(list(ast.iter_child_nodes(node))):
                if child._fields or isinstance(child, ast.stmt):  # operators are shared objects
                    added = child.__dict__
                    added["parent"], added["scope"], added["source"] = node, scope, self
                    stack.append(child)
        return tree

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


class Project:
    """The files to check, and the modules near them that they import."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._loaded: dict[str, Source] = {}
        self._cached_find = functools.cache(self._find)
        self.mentioning = functools.cache(self._mentioning)
        self.sources = list(dict.fromkeys(self._load(f) for path in paths for f in _files(path)))
        self._by_stem = defaultdict(list)
        for source in self.sources:
            stem = re.sub(r"([\\/]__init__)?\.py$", "", os.path.abspath(source.path))
            self._by_stem[os.path.basename(stem)].append((stem, source))

    def _load(self, path: str) -> Source:
        real = os.path.realpath(path)
        if real not in self._loaded:
            self._loaded[real] = Source(path, self)
        return self._loaded[real]

    def _mentioning(self, pattern: str) -> list[Source]:
        """The files to check whose code matches. Searching the text first avoids most parsing."""
        return [source for source in self.sources if re.search(pattern, source.code)]

    def nodes(self, kind: type[N], pattern: str) -> Iterator[N]:
        """Every node of this type in the files whose code matches."""
        return (node for source in self.mentioning(pattern) for node in source.nodes(kind))

    def module(self, name: str, importer: Source, level: int = 0) -> Source | None:
        """The file that an import names. ``level`` counts the dots of a relative import."""
        return self._cached_find(name, os.path.dirname(os.path.abspath(importer.path)), level)

    def _find(self, name: str, folder: str, level: int) -> Source | None:
        parts = name.split(".") if name else []
        roots = [os.path.join(folder, *[".."] * (level - 1))] if level else _roots(folder)
        for root in roots:
            stem = os.path.normpath(os.path.join(root, *parts))
            for path in (os.path.join(stem, "__init__.py"), stem + ".py"):
                if os.path.isfile(path):
                    return self._load(path)
        if level or len(parts) < 2:
            return None
        # Research code often puts one of its folders on sys.path.
        tail = os.sep + os.path.join(*parts)
        found = [source for stem, source in self._by_stem[parts[-1]] if stem.endswith(tail)]
        return found[0] if len(found) == 1 else None


def _roots(folder: str) -> Iterator[str]:
    """The folder and those above it, as far as the top of the repository."""
    for _ in range(6):
        yield folder
        if os.path.exists(os.path.join(folder, ".git")):
            yield os.path.join(folder, "src")
            return
        folder = os.path.dirname(folder)


def _files(path: str) -> Iterator[str]:
    if not os.path.exists(path):
        raise ArgumentError(f"There is no file or folder {path}")
    if not os.path.isdir(path):
        yield path
        return
    unreadable: list[OSError] = []
    for folder, folders, names in os.walk(path, onerror=unreadable.append):
        folders[:] = sorted(name for name in folders if not _is_skipped(folder, name))
        for name in sorted(names):
            if name.lower().endswith(SUFFIXES) and not name.startswith("."):
                yield os.path.join(folder, name).removeprefix("." + os.sep)
    yield from (error.filename for error in unreadable)


def _is_skipped(folder: str, name: str) -> bool:
    marks = (os.path.join(folder, name, mark) for mark in ("pyvenv.cfg", "conda-meta"))
    return name.startswith(".") or name in _SKIPPED or any(map(os.path.exists, marks))
