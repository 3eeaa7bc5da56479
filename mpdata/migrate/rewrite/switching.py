"""Switching from torch's loader to mpdata's, which is the shortest repair for most faults."""

import ast
from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

from mpdata.migrate.analysis import names, nodes
from mpdata.migrate.analysis.loaders import Loader
from mpdata.migrate.analysis.worker_class import WorkerClass
from mpdata.migrate.rewrite import edits
from mpdata.migrate.rewrite.edits import Edit

if TYPE_CHECKING:
    import libcst as cst

IMPORT = "from mpdata import DataLoader"


def advice(other_fix: str, loaders: Sequence[Loader]) -> str:
    """A fix that offers the import too, unless a loader is of a class that it cannot replace."""
    if all(loader.is_torch or loader.is_mpdata for loader in loaders):
        return f"Change one line to `{IMPORT}`, or {other_fix}."
    return f"{other_fix[0].upper()}{other_fix[1:]}."


def for_dataset(entry: WorkerClass, is_own: bool, by_hand: str) -> tuple[str, list[Edit]]:
    """The fix for code that pickle cannot send. A library's dataset cannot be decorated."""
    if not is_own:
        return advice(by_hand, entry.loaders), use_mpdata_loader(entry.loaders)
    repair = edits.make_worker_safe(entry.dataset) if entry.is_sure else []
    return advice(f"put @mpdata.worker_safe on {entry.dataset.name}", entry.loaders), repair


def use_mpdata_loader(loaders: Sequence[Loader]) -> list[Edit]:
    """The edits for those loaders that pickle, or none if any of them is not torch's own."""
    pickling = [loader for loader in loaders if loader.pickles]
    if not all(loader.is_torch for loader in pickling):
        return []
    return [_switch(loader.call) for loader in pickling]


def _switch(call: ast.Call) -> Edit:
    found = names.lookup(call.func) if isinstance(call.func, ast.Name) else []
    if len(found) == 1 and isinstance(alias := found[0].value, ast.alias):
        statement, variable = nodes.statement(alias), names.Import(alias).variable
        # A base class or a type test would mean something else after the change.
        uses = names.reads(nodes.scope(alias))[variable]
        is_only_called = all(nodes.is_called(use) or _is_annotation(use) for use in uses)
        if is_only_called and alias.name == "DataLoader" and edits.is_alone_on_its_line(statement):
            return Edit(statement, _change_import)
    return Edit(call, _change_call, needs_import=True)


def _is_annotation(node: ast.AST) -> bool:
    inner = [node, *nodes.parents(node)]
    return any(
        getattr(n, part, None) in inner[:-1] for n in inner for part in ("annotation", "returns")
    )


def _change_call(old: "cst.Call") -> "cst.Call":
    import libcst as cst

    return old.with_changes(func=cst.parse_expression("mpdata.DataLoader"))


def _change_import(old: "cst.SimpleStatementLine") -> "cst.FlattenSentinel[cst.BaseStatement]":
    import libcst as cst

    statement = cast(cst.ImportFrom, old.body[0])
    aliases = cast(Sequence[cst.ImportAlias], statement.names)
    moved = [alias for alias in aliases if alias.evaluated_name == "DataLoader"]
    others = [alias for alias in aliases if alias not in moved]
    moved[-1] = moved[-1].with_changes(comma=cst.MaybeSentinel.DEFAULT)
    new = cst.ImportFrom(cst.Name("mpdata"), moved)
    if not others:
        return cst.FlattenSentinel([old.with_changes(body=[new])])
    others[-1] = others[-1].with_changes(comma=aliases[-1].comma)
    rest = old.with_changes(body=[statement.with_changes(names=others)])
    return cst.FlattenSentinel([rest, cst.SimpleStatementLine([new])])
