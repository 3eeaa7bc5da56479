"""MP108: a random generator that every worker gets a copy of."""

import ast
import re
from collections.abc import Iterator

from mpdata.migrate.analysis import classes, flow, names, nodes
from mpdata.migrate.analysis.loaders import Loader
from mpdata.migrate.rules import NOTE, Inventory, Violation

_GENERATOR = re.compile(
    r"numpy\.random\.(mtrand\.)?(default_rng|RandomState|Generator)|random\.Random|torch\.Generator"
)
_FIX = (
    "Load with mpdata.DataLoader(..., reseed=True), or draw from the global generators, "
    "which torch seeds in each worker."
)
_FIX_STREAM = "If they should differ, draw from the global generators."  # reseed spares streams


def find(inventory: Inventory) -> Iterator[Violation]:
    for entry in inventory.worker_classes:
        cls = entry.cls
        for attribute, _, (call, steps, *_) in inventory.held(entry):
            if steps or not _GENERATOR.fullmatch(names.qualified_call(call)):
                continue
            uses, in_worker = classes.uses(cls, attribute), classes.worker_code(cls)
            seeders = {nodes.scope(use) for use in uses if _sets_seed(use)}
            if not any(nodes.scope(use) in in_worker for use in uses) or seeders & set(in_worker):
                continue
            if entry.loaders and all(map(_reseeds, entry.loaders)):
                continue
            if _is_seeded_by_worker(cls, {attribute, *map(nodes.defined_name, seeders)} - {""}):
                continue
            where = f"{cls.name}.{attribute}"
            message = f"Each worker gets a copy of {where}, and draws the same numbers from it."
            is_sure = seeders <= set(classes.init_code(cls)) and not entry.has_init_hook()
            # A stream may want equal draws, to shuffle alike before it takes its share.
            is_stream = classes.methods(entry.dataset).keys() & {"__iter__", "__getitem__"} == {
                "__iter__"
            }
            severity = entry.severity if is_sure and not is_stream else NOTE
            yield Violation(
                "MP108", severity, call, where, message, _FIX_STREAM if is_stream else _FIX
            )


def _reseeds(loader: Loader) -> bool:
    return loader.is_mpdata and any(flow.constants(nodes.argument(loader.call, "reseed")))


def _sets_seed(use: ast.Attribute) -> bool:
    return isinstance(use.ctx, ast.Store) or "seed" in nodes.last_name(nodes.parent(use))


def _is_seeded_by_worker(cls: ast.ClassDef, members: set[str]) -> bool:
    """Whether a function that calls ``get_worker_info`` is in the class, or uses these members."""
    home = nodes.source(cls)
    return any(
        classes.owner(function) in classes.hierarchy(cls)
        or any(
            nodes.identifiers(f) & members - {"__init__"} for f in classes.with_callees([function])
        )
        for source in [home, *home.project.using("get_worker_info")]
        for function in source.nodes(ast.FunctionDef)
        if "get_worker_info" in nodes.identifiers(function)
    )
