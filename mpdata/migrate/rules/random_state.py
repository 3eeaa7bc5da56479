"""MP108: a random generator that every worker gets a copy of."""

import ast
import re
from collections.abc import Iterator

from mpdata.migrate import classes, names
from mpdata.migrate.edits import Fault
from mpdata.migrate.findings import WARNING
from mpdata.migrate.survey import Survey

_GENERATOR = re.compile(
    r"numpy\.random\.(mtrand\.)?(default_rng|RandomState|Generator)|random\.Random|torch\.Generator"
)
_FIX = "Use the global generators, which torch seeds in each worker, or LazyFileDataset.rng(index)."


def find(survey: Survey) -> Iterator[Fault]:
    for item in survey.carried:
        cls = item.cls
        for attribute, binding, (call, steps, _) in item.held():
            if steps or not isinstance(call, ast.Call):
                continue
            if not _GENERATOR.fullmatch(names.qualified(call.func)):
                continue
            uses = [
                use for use in classes.uses(cls, attribute) if use.scope in classes.serving(cls)
            ]
            is_reseeded = any(
                isinstance(use.ctx, ast.Store) or "seed" in names.last_name(use.parent)
                for use in uses
            ) or any(
                function.name != "__init__"
                and "get_worker_info" in names.words(function)
                and (
                    classes.owner(function) in classes.lineage(cls)
                    or names.words(function) & {attribute, binding.target.scope.name} - {"__init__"}
                )
                for source in dict.fromkeys(
                    [cls.source, *survey.project.mentioning("get_worker_info")]
                )
                for function in source.nodes(ast.FunctionDef)
            )
            if uses and not is_reseeded:
                where = f"{cls.name}.{attribute}"
                message = (
                    f"Each worker gets a copy of {where}, and draws the same numbers every epoch."
                )
                has_hook = any(
                    names.argument(found.call, "worker_init_fn") for found in item.loaders
                )
                severity = item.severity if item.has_workers() and not has_hook else WARNING
                yield Fault("MP108", severity, call, where, message, _FIX)
