"""The calls that make a loader, and what the source shows about its workers."""

import ast
import operator
import re
from typing import NamedTuple

from mpdata.migrate.analysis import classes, flow, names, nodes
from mpdata.report.findings import ERROR, NOTE

_TORCH = re.compile(r"torch\.utils\.data\.(dataloader\.)?DataLoader")
_COMPARISONS = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


class Loader(NamedTuple):
    call: ast.Call
    workers: int | None  # None if the source code does not show the number
    is_mpdata: bool
    start_methods: frozenset[str]  # those that the source names
    is_explicit: bool  # False if nothing shows that it is given num_workers at all

    @property
    def severity(self) -> str:
        """That of a fault which only its workers would meet."""
        return ERROR if self.is_explicit else NOTE

    @property
    def is_torch(self) -> bool:
        """Whether it is torch's own class, which ``mpdata.DataLoader`` can replace."""
        return bool(_TORCH.fullmatch(names.qualified(self.call.func)))

    @property
    def forks(self) -> bool:
        return self.start_methods == {"fork"}

    @property
    def pickles(self) -> bool:
        """Whether plain pickle may have to send the dataset and callbacks to workers."""
        return self.workers != 0 and not self.is_mpdata and not self.forks


@nodes.cached
def as_loader(call: ast.Call) -> Loader | None:
    """The loader that the call makes, if it makes one."""
    name, count = names.qualified(call.func), nodes.argument(call, "num_workers", 5)
    if count is None and "loader" not in f"{name} {nodes.last_name(call.func)}".lower():
        return None  # Resolving every call would parse every imported module.
    cls = classes.instantiated(call)
    kinds = classes.base_names(cls) if cls else [name]
    if not any(kind.endswith("DataLoader") for kind in kinds):
        return None
    options = [keyword.value for keyword in call.keywords if keyword.arg is None]
    found = [one for table in options for one in flow.origins(table, names.item("num_workers"))]
    given = flow.values(count) if count else [one.node for one in found if not one.steps]
    sets_its_own = cls and any(
        "num_workers" in nodes.identifiers(f) for f in classes.init_code(cls)
    )
    known = {_count(value) for value in given if not isinstance(value, ast.alias)}
    if not count and (sets_its_own or not all(_is_literal(one.node) for one in found if one.steps)):
        known.add(None)
    workers = None if len(known) > 1 or (count and not known) else next(iter(known), 0)
    workers = _fixed(count) if workers is None else workers
    methods = flow.strings(nodes.argument(call, "multiprocessing_context"))
    methods = methods or re.findall(r"set_start_method\(\s*.(\w+)", nodes.source(call).code)
    is_mpdata = any(kind.startswith("mpdata.") for kind in kinds)
    named = frozenset(methods) & {"fork", "spawn", "forkserver"}
    is_explicit = bool(count) or any(not one.steps and not one.passed_by for one in found)
    return Loader(call, workers, is_mpdata, named, is_explicit)


def _count(value: ast.AST) -> int | None:
    return value.value if isinstance(value, ast.Constant) and isinstance(value.value, int) else None


def _fixed(node: ast.AST | None, depth: int = 0) -> int | None:
    """The number, if constants alone decide it, as in ``jobs = 1`` and ``0 if jobs < 2 else 4``."""
    if node is None or depth > 8:
        return None
    if isinstance(node, ast.Name):
        found = names.lookup(node)
        is_set_once = len(found) == 1 and not found[0].steps and not found[0].is_element
        return _fixed(found[0].value, depth + 1) if is_set_once else None
    if isinstance(node, ast.IfExp) and (test := _fixed(node.test, depth + 1)) is not None:
        return _fixed(node.body if test else node.orelse, depth + 1)
    if isinstance(node, ast.Compare) and len(node.ops) == 1:
        compare = _COMPARISONS.get(type(node.ops[0]))
        left, right = _fixed(node.left, depth + 1), _fixed(node.comparators[0], depth + 1)
        return compare(left, right) if compare and left is not None and right is not None else None
    return _count(node)


def _is_literal(options: ast.AST) -> bool:
    """Whether a step on the way to ``**options`` hides no key."""
    if isinstance(options, ast.Call):
        return nodes.dotted(options.func) == "dict" and not options.args
    return isinstance(options, ast.Dict | ast.IfExp | ast.arg) and not flow.is_outside(options)
