"""MP109: an ``IterableDataset`` that gives every row once per worker."""

import ast
import re
from collections.abc import Iterator

from mpdata.migrate.analysis import classes, names
from mpdata.migrate.analysis.survey import Survey
from mpdata.migrate.rewrite.edits import Fault
from mpdata.report.findings import ERROR, WARNING

_SHARDS = re.compile(r"(?i)worker|shard|queue")
_DRAWS = re.compile(r"rand(int|n|om|range|_like)?|choices?|sample|uniform|normal|integers")
_FIX = (
    "Take one share: info = torch.utils.data.get_worker_info(), then "
    "itertools.islice(rows, info.id, None, info.num_workers) if info is not None."
)


def find(survey: Survey) -> Iterator[Fault]:
    for item in survey.datasets:
        cls = item.cls
        code = classes.reached(cls, ["__iter__", "__next__"])
        if not code or not any(n.endswith("IterableDataset") for n in classes.base_names(cls)):
            continue
        if any("DataPipe" in name for name in [cls.name, *classes.base_names(cls)]):
            continue  # one step anywhere in a pipeline shards all of it
        words = {word for function in code for word in names.words(function)}
        has_hook = any(names.argument(loader.call, "worker_init_fn") for loader in item.loaders)
        hooks = [f for f in cls.source.nodes(ast.FunctionDef) if f.scope is cls.source.tree]
        has_hook |= any({"get_worker_info", "dataset"} <= names.words(hook) for hook in hooks)
        if has_hook or any(map(_SHARDS.search, words)):
            continue
        if item.has_workers() and not item.has_workers(2):
            continue  # one worker is right, and is chosen for that
        inside = [node for function in code for node in names.within(function)]
        if not any(isinstance(node, ast.Yield | ast.YieldFrom | ast.Return) for node in inside):
            continue
        loops = [node.iter for node in inside if isinstance(node, ast.For)]
        is_counted = all(names.last_name(getattr(loop, "func", None)) == "range" for loop in loops)
        if is_counted and any(map(_DRAWS.fullmatch, words)):
            continue  # a stream of random draws differs by worker as it is
        # What it is handed may be a dataset that shards itself.
        is_wrapper = any(
            isinstance(binding.value, ast.Name)
            and attribute in words
            and re.search(r"(?i)data|source|iter|stream|pipe|^_?ds$", attribute)
            for attribute, found in classes.attributes(cls).items()
            for binding in found
        )
        is_sure = not is_wrapper and "shuffle" not in words and item.has_workers()
        message = f"{cls.name} ignores the worker id, so each worker yields every row."
        yield Fault("MP109", ERROR if is_sure else WARNING, code[0], cls.name, message, _FIX)
