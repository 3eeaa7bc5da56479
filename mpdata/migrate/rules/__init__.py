"""The rules. Each file here is one rule, named after its code, and defines ``find(inventory)``."""

import ast
import importlib
import pkgutil
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mpdata.migrate.analysis.inventory import Inventory
from mpdata.migrate.analysis.worker_class import WorkerClass
from mpdata.migrate.rewrite.edits import Edit
from mpdata.report.findings import ERROR, NOTE, WARNING

__all__ = ["ERROR", "NOTE", "WARNING", "Edit", "Inventory", "Violation", "WorkerClass", "run_all"]


class Violation(NamedTuple):
    """A finding together with its syntax node, and the edits that fix it if any are safe."""

    code: str
    severity: str
    node: ast.AST
    where: str
    message: str
    fix: str
    edits: Sequence[Edit] = ()


def run_all(inventory: Inventory) -> Iterator[Violation]:
    """Run every rule in this folder, in the order of the file names."""
    for name in sorted(module.name for module in pkgutil.iter_modules(__path__)):
        yield from importlib.import_module(f"{__name__}.{name}").find(inventory)
