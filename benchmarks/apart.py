"""Sides that need a process each.

mpdata's loader installs fork hooks, and makes the forkserver import torch for every loader in its
process. The time and memory of a fork also depend on all that the parent holds.

A side is named as ``["module:factory", *arguments]``. The factory sets it up and returns a
function, which is then called once for each repeat. Arguments and answers travel as JSON.
"""

import contextlib
import functools
import importlib.util
import json
import os
import pkgutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch  # It is imported at the top, as in a user's script.

from benchmarks.measure import interleave


@contextlib.contextmanager
def started(sides: Mapping[str, list[Any]]) -> Iterator[Callable[..., dict[str, list[Any]]]]:
    """Start the sides, and give a function of ``repeats, *arguments`` that asks them in turn."""
    # Children use this process's mpdata, installed or not.
    roots = [Path(importlib.util.find_spec("mpdata").origin).parents[1], Path(__file__).parents[1]]
    path = os.pathsep.join(map(str, [*roots, *filter(None, [os.environ.get("PYTHONPATH")])]))
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    pipes["env"] = {**os.environ, "PYTHONPATH": path}
    command = [sys.executable, "-m", "benchmarks.apart"]

    def ask_in_turn(repeats: int, *arguments: Any) -> dict[str, list[Any]]:
        asks = {name: functools.partial(_ask, one, arguments) for name, one in processes.items()}
        return interleave(asks, repeats)

    with contextlib.ExitStack() as stack:  # Each process ends when its input is closed.
        processes = {
            name: stack.enter_context(subprocess.Popen([*command, json.dumps(side)], **pipes))
            for name, side in sides.items()
        }
        for process in processes.values():
            _answer(process)
        yield ask_in_turn


def _answer(process: Any) -> Any:
    if not (line := process.stdout.readline()):
        raise RuntimeError(f"The side {process.args[-1]} ended early. Its error is above.")
    return json.loads(line)


def _ask(process: Any, arguments: Any) -> Any:
    print(json.dumps(arguments), file=process.stdin, flush=True)
    return _answer(process)


if __name__ == "__main__":
    torch.set_num_threads(1)
    factory, *given = json.loads(sys.argv[1])
    side = pkgutil.resolve_name(factory)(*given)
    print(json.dumps("ready"), flush=True)
    for request in sys.stdin:
        print(json.dumps(side(*json.loads(request))), flush=True)
