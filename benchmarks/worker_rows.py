"""The rows about how workers start and what memory they hold."""

import multiprocessing
from collections.abc import Sequence
from typing import Any

from benchmarks import apart
from benchmarks.command import Settings
from benchmarks.measure import Disagreement
from benchmarks.report import Table, ratios, spread

FEW_RECORDS = 1_000
Answers = dict[str, list[dict[str, Any]]]


def require_same(label: str, answers: Answers, *sides: str) -> None:
    outputs = [answer["output"] for side in sides for answer in answers[side]]
    if any(output != outputs[0] for output in outputs):
        raise Disagreement(f"{label}: the checksums differ: {outputs}.")


def second_epoch(settings: Settings, method: str = "forkserver") -> list[Table]:
    if method not in multiprocessing.get_all_start_methods():
        return []
    sides = {name: ["benchmarks.worker_sides:SecondEpoch", name] for name in ("torch", "mpdata")}
    with apart.started(sides) as ask:
        answers = ask(settings.repeats, method)
    require_same(method, answers, *sides)
    stock, ours = ([answer["seconds"] for answer in answers[side]] for side in sides)
    cells = spread(stock, " ms", 1e3), spread(ours, " ms", 1e3), spread(ratios(stock, ours), "×")
    head = ["Wait", "torch's loader", "mpdata's loader", "Speed-up"]
    return [Table("forkserver", head, [[f"The first batch of epoch 2, by {method}", *cells]])]


def records(settings: Settings, methods: Sequence[str] = ("fork", "spawn")) -> list[Table]:
    count, memory, lines = settings.sizes.records, "benchmarks.worker_sides:Memory", []
    sides = {
        f"{FEW_RECORDS:,} in `Records`": [memory, "mpdata", FEW_RECORDS],
        f"{count:,} in `Records`": [memory, "mpdata", count],
        f"{count:,} in a list": [memory, "list", count],
    }
    with apart.started(sides) as ask:
        for method in filter(multiprocessing.get_all_start_methods().__contains__, methods):
            answers = ask(settings.repeats, method)
            require_same(f"Records under {method}", answers, *list(sides)[1:])
            for side, each in answers.items():
                size = spread([answer["bytes"] for answer in each], " MB", 1e-6)
                start = spread([answer["seconds"] for answer in each], " ms", 1e3)
                lines.append([f"{side}, by {method}", size, start])
    return [Table("records", ["Records", "A worker's private memory", "Start"], lines)]
