"""MP108: a random generator that every worker gets a copy of."""

import ast
import re
from collections.abc import Iterator
from typing import Any

from mpdata.migrate.analysis import classes, names
from mpdata.migrate.analysis.survey import Survey
from mpdata.migrate.rewrite.edits import Fault
from mpdata.report.findings import WARNING

_GENERATOR = re.compile(
    r"numpy\.random\.(mtrand\.)?(default_rng|RandomState|Generator)|random\.Random|torch\.Generator"
)
_FIX = "Use the global generators, which torch seeds in each worker, or LazyFileDataset.rng(index)."


def find(survey: Survey) -> Iterator[Fault]:
    for item in survey.carried:
        cls = item.cls
        for attribute, _, (call, steps, _) in item.held():
            if steps or not _GENERATOR.fullmatch(
                names.qualified(call.func) if isinstance(call, ast.Call) else ""
            ):
                continue
            uses = classes.uses(cls, attribute)
            seeders = [
                use.scope
                for use in uses
                if isinstance(use.ctx, ast.Store) or "seed" in names.last_name(use.parent)
            ]
            in_worker = classes.serving(cls)
            if not any(use.scope in in_worker for use in uses) or set(seeders) & set(in_worker):
                continue
            if _is_seeded_by_worker(survey, cls, {attribute, *(s.name for s in seeders)}):
                continue
            where = f"{cls.name}.{attribute}"
            message = f"Each worker gets a copy of {where}, and draws the same numbers from it."
            has_hook = any(names.argument(found.call, "worker_init_fn") for found in item.loaders)
            is_sure = (
                item.has_workers() and not has_hook and set(seeders) <= set(classes.building(cls))
            )
            yield Fault("MP108", item.severity if is_sure else WARNING, call, where, message, _FIX)


def _is_seeded_by_worker(survey: Survey, cls: Any, handles: set[str]) -> bool:
    """Whether code that asks for the worker belongs to the class, or reaches its generator."""
    return any(
        classes.owner(function) in classes.lineage(cls)
        or names.words(function) & handles - {"__init__"}
        for source in [cls.source, *survey.project.mentioning("get_worker_info")]
        for function in source.nodes(ast.FunctionDef)
        if "get_worker_info" in names.words(function)
    )
