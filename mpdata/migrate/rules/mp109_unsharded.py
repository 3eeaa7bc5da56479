"""MP109: an ``IterableDataset`` that gives every row once per worker."""

import ast
import re
from collections.abc import Iterator

from mpdata.migrate.analysis import classes, nodes
from mpdata.migrate.rules import ERROR, WARNING, Inventory, Violation

_SHARDS = re.compile(r"(?i)worker|shard|queue")
_DRAWS = re.compile(r"rand(int|n|om|range|_like)?|choices?|sample|uniform|normal|integers")
_WRAPPED = re.compile(r"(?i)data|source|iter|stream|pipe|^_?ds$")
_FIX = (
    "Take one share: info = torch.utils.data.get_worker_info(), then "
    "itertools.islice(rows, info.id, None, info.num_workers) if info is not None."
)


def find(inventory: Inventory) -> Iterator[Violation]:
    for entry in inventory.datasets:
        cls = entry.cls
        code = classes.reachable(cls, "__iter__", "__next__")
        if not code or not any(n.endswith("IterableDataset") for n in classes.base_names(cls)):
            continue
        if any("DataPipe" in name for name in [cls.name, *classes.base_names(cls)]):
            continue  # one step anywhere in a pipeline shards all of it
        words = {word for function in code for word in nodes.identifiers(function)}
        hooks = filter(nodes.is_top_level, nodes.source(cls).nodes(ast.FunctionDef))
        has_hook = any({"get_worker_info", "dataset"} <= nodes.identifiers(hook) for hook in hooks)
        if has_hook or entry.has_init_hook() or any(map(_SHARDS.search, words)):
            continue
        if entry.has_workers() and not entry.has_workers(2):
            continue  # a single worker repeats nothing, and was probably chosen for that reason
        if not nodes.contains(ast.Yield | ast.YieldFrom | ast.Return, *code):
            continue
        loops = [loop.iter for loop in nodes.find(ast.For, *code)]
        is_counted = all(nodes.called_name(loop) == "range" for loop in loops)
        if is_counted and any(map(_DRAWS.fullmatch, words)):
            continue  # a stream of random draws already differs between workers
        # It may wrap another dataset, which shards itself.
        wrapped = [classes.attributes(cls).get(name, []) for name in words if _WRAPPED.search(name)]
        is_wrapper = any(isinstance(b.value, ast.Name) for found in wrapped for b in found)
        is_sure = not is_wrapper and "shuffle" not in words and entry.has_workers()
        message = f"{cls.name} ignores the worker id, so each worker yields every row."
        yield Violation("MP109", ERROR if is_sure else WARNING, code[0], cls.name, message, _FIX)
