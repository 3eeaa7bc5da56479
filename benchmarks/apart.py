"""The rows whose sides need a process each.

mpdata's loader makes the forkserver import torch for every loader in its process, and the time
and memory of a fork depend on all that the parent holds.
"""

import contextlib
import dataclasses
import functools
import json
import multiprocessing
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import Any

import mpdata
from benchmarks.measure import Disagreement, Result, interleave
from benchmarks.rows import Settings

FEW_RECORDS, MOST_EXTRA_MB, MOST_SLOWDOWN = 1_000, 5, 1.25
MOST_RECORD_REPEATS = 3  # each takes as long as a whole row of the other table
Answers = dict[str, list[dict[str, Any]]]


@dataclasses.dataclass
class RecordsResult:
    """For the sides "few", "many" and "list": one figure for each repeat."""

    method: str
    count: int
    megabytes: dict[str, list[float]]
    seconds: dict[str, list[float]]

    def extra(self, side: str) -> float:
        return median(self.megabytes[side]) - median(self.megabytes["few"])

    def slowdown(self, side: str) -> float:
        return median(self.seconds[side]) / median(self.seconds["few"])


@contextlib.contextmanager
def started(sides: Mapping[str, list[Any]]) -> Iterator[dict[str, subprocess.Popen[str]]]:
    """A process for each side, all set up and idle. Each ends when its input is closed."""
    command = [sys.executable, str(Path(__file__).with_name("side.py"))]
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    # The mpdata that this process uses, installed or not.
    pipes["env"] = {**os.environ, "PYTHONPATH": str(Path(mpdata.__file__).parents[1])}
    with contextlib.ExitStack() as stack:
        processes = {
            name: stack.enter_context(subprocess.Popen([*command, json.dumps(side)], **pipes))
            for name, side in sides.items()
        }
        for process in processes.values():
            _answer(process)
        yield processes


def _answer(process: Any) -> Any:
    if not (line := process.stdout.readline()):
        raise RuntimeError(f"The side {process.args[-1]} ended early. Its error is above.")
    return json.loads(line)


def _ask(process: Any, method: str) -> Any:
    print(json.dumps(method), file=process.stdin, flush=True)
    return _answer(process)


def ask_in_turn(processes: Mapping[str, Any], method: str, repeats: int) -> Answers:
    sides = {name: functools.partial(_ask, process, method) for name, process in processes.items()}
    return interleave(sides, repeats)


def require_same(label: str, answers: Answers, *sides: str) -> None:
    outputs = [answer["output"] for side in sides for answer in answers[side]]
    if any(output != outputs[0] for output in outputs):
        raise Disagreement(f"{label}: the checksums differ: {outputs}.")


def _figures(answers: Answers, key: str, unit: float = 1) -> dict[str, list[float]]:
    return {side: [answer[key] / unit for answer in answers[side]] for side in answers}


def second_epoch(settings: Settings, method: str = "forkserver") -> list[Result]:
    row = (f"First batch of epoch 2, {method}", "Stock loader", "Workers", 20)
    if method not in multiprocessing.get_all_start_methods():
        return [Result(*row, skipped=f"no {method} here")]
    with started({name: ["second epoch", name] for name in ("torch", "mpdata")}) as processes:
        answers = ask_in_turn(processes, method, settings.repeats)
    require_same(row[0], answers, "torch", "mpdata")
    seconds = _figures(answers, "seconds")
    return [Result(*row, seconds["torch"], seconds["mpdata"])]


def records(settings: Settings, methods: Sequence[str] = ("fork", "spawn")) -> list[RecordsResult]:
    count, results = settings.sizes.records, []
    sides = {
        "few": ["memory", "mpdata", FEW_RECORDS],
        "many": ["memory", "mpdata", count],
        "list": ["memory", "list", count],
    }
    with started(sides) as processes:
        for method in methods:
            if method in multiprocessing.get_all_start_methods():
                answers = ask_in_turn(processes, method, min(settings.repeats, MOST_RECORD_REPEATS))
                require_same(f"Records under {method}", answers, "many", "list")
                figures = _figures(answers, "bytes", 1e6), _figures(answers, "seconds")
                results.append(RecordsResult(method, count, *figures))
    return results
