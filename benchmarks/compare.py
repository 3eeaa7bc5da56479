"""Time passes over the same indices by several sides, with and without workers."""

import dataclasses
import functools
import importlib.util
import random
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import median
from typing import Any

import numpy as np
from torch.utils.data import DataLoader

from benchmarks import measure, report
from benchmarks.command import Settings
from benchmarks.measure import Disagreement
from benchmarks.report import Table

WORKERS = 2
START_METHOD = "fork" if sys.platform == "linux" else "spawn"
PROCESSES = {"num_workers": WORKERS, "multiprocessing_context": START_METHOD, "timeout": 120}
LOADER_OPTIONS: dict[str, dict[str, Any]] = {
    "none": {},
    "processes": {**PROCESSES, "persistent_workers": True},
    "threads": {"num_workers": WORKERS, "worker_method": "thread"},
    "restarted": PROCESSES,
}
MODES = {
    "none": "No workers",
    "processes": "2 processes",
    "threads": "2 threads",
    "restarted": "2 processes, started for each pass",
}
PEERS = {"opencv": "cv2", "lhotse": "lhotse", "lhotse-calls": "lhotse"}
PEERS |= {"dali": "nvidia.dali", "spdl": "spdl.io"}
SIDES = ("usual", "mpdata", "stock", "swapped", "first-epoch", *PEERS, "floor")
CHECKED_BATCHES = 12  # This is enough for each of mpdata's workers to use its buffers again.
FEWEST_BATCHES = {"none": 2, "processes": 6, "threads": 6}

# It takes a pass's indices. Only the iteration of its result is timed.
Passes = Callable[[list[int]], Iterable[Any]]
Times = dict[tuple[str, str], list[float]]  # By side and mode: each repeat's seconds for an item.


@dataclasses.dataclass
class Side:
    """One way to do a row's work.

    Attributes:
        start: Sets the side up for a mode.
        truth: Maps a batch's indices and the batch to what it should be. By default, a batch is
            compared with the usual dataset's.
        tolerance: How large ``gap`` may be.
        order: The indices of its first pass, for a side that chooses its own.
    """

    key: str
    name: str
    start: Callable[[str], Passes]
    modes: Sequence[str] = ("none", "processes")
    truth: Callable[[list[int], Any], Any] | None = None
    tolerance: float = 0
    gap: measure.Gap = measure.largest_gap
    order: list[int] | None = None


@dataclasses.dataclass
class Row:
    """One kind of work. Its first side is the usual dataset.

    Attributes:
        length: The items in the dataset.
        restarted: The batches in a pass whose workers start anew, or 0 to leave that mode out.
        chance: For random work, how far the mean and the deviation of two batches may differ.
        step: What the consumer does with each batch.
        summaries: The shared tables in which the row has a line: "summary" and "headline".
    """

    name: str
    work: str
    sides: list[Side]
    length: int
    batch_size: int
    restarted: int = 0
    chance: float | None = None
    is_shuffled: bool = True
    step: Callable[[], object] | None = None
    summaries: Sequence[str] = ("summary",)

    def order(self, batches: int) -> list[int]:
        """Indices from as many epochs as that takes. A short pass is the start of a long one."""
        count = batches * self.batch_size
        if not self.is_shuffled:
            return (np.arange(count) % self.length).tolist()
        draws = np.random.default_rng(0).random((-(-count // self.length), self.length))
        return draws.argsort().ravel()[:count].tolist()


def in_batches(order: list[int], size: int) -> list[list[int]]:
    return [order[i : i + size] for i in range(0, len(order), size)]


def loading(
    make: Callable[[], Any], batch_size: int, loader_class: type = DataLoader, **options: Any
) -> Callable[[str], Passes]:
    """The ``start`` of a side that is a dataset under a loader."""

    def start(mode: str) -> Passes:
        indices: list[int] = []
        loader = loader_class(
            make(), batch_size, sampler=indices, **options, **LOADER_OPTIONS[mode]
        )

        def one_pass(order: list[int]) -> DataLoader:
            indices[:] = order
            return loader

        return one_pass

    return start


def pipelines(
    work: str, *arguments: Any, truth: Any = None, dali: dict[str, Any], spdl: dict[str, Any]
) -> list[Side]:
    """The sides of DALI and SPDL, whose files each have a function of that name."""

    def side(name: str, options: dict[str, Any]) -> Side:
        def start(mode: str) -> Passes:
            module = importlib.import_module(f"benchmarks.with_{name.lower()}")
            return getattr(module, work)(*arguments, mode)

        return Side(name.lower(), name, start, ("none", "threads"), truth, **options)

    return [side("DALI", dali), side("SPDL", spdl)]


def floor(name: str, work: Callable[[list[int]], object], batch_size: int) -> Side:
    def one_pass(order: list[int]) -> Iterator[None]:
        work(order)
        yield from [None] * (len(order) // batch_size)

    return Side("floor", f"Floor: {name}", lambda mode: one_pass, ["none"])


def is_installed(side: Side) -> bool:
    try:
        return side.key not in PEERS or importlib.util.find_spec(PEERS[side.key]) is not None
    except ModuleNotFoundError:
        return False


def check(row: Row, side: Side, mode: str, passes: Passes, usual: Callable[[int], Any]) -> None:
    """Run a first pass, which starts the workers, and compare its batches with the truth."""
    count = CHECKED_BATCHES if side.key == "mpdata" else WORKERS
    order, gap, tolerance = side.order or row.order(count), side.gap, side.tolerance
    groups = in_batches(order, row.batch_size)
    is_checked = side.key not in ("usual", "floor")
    expected = usual(min(count, len(groups))) if is_checked and not side.truth else []
    # With no workers, the hand-written sides draw the same numbers from this seed.
    random.seed(0)
    if row.chance and not side.truth and (mode != "none" or gap is measure.statistics_gap):
        gap, tolerance = measure.statistics_gap, row.chance
    for number, (indices, batch) in enumerate(zip(groups, passes(order), strict=True)):
        if is_checked and number < count:
            want = side.truth(indices, batch) if side.truth else expected[number]
            if side.key in ("dali", "spdl"):  # These are spared the labels and paths.
                want = {key: want[key] for key in want if key not in ("pid", "camid", "impath")}
            label = f"{row.name}, {side.key}, {mode}, batch {number}"
            measure.check(label, batch, want, tolerance, gap)


def timer(
    settings: Settings, row: Row, side: Side, mode: str, passes: Passes
) -> Callable[[], float]:
    """A function that times one pass, of about ``settings.span``, and gives seconds for an item."""
    clock = time.process_time if mode == "none" else time.perf_counter

    def consume(batches: Iterable[Any], count: int) -> None:
        seen = 0
        for _ in batches:
            seen += 1
            if row.step:
                row.step()
        if seen != count:
            raise Disagreement(f"{row.name}, {side.key}: a pass gave {seen} batches, not {count}.")

    def time_pass(order: list[int]) -> float:
        count = -(-len(order) // row.batch_size)
        return measure.seconds(functools.partial(consume, passes(order), count), clock) / len(order)

    if side.order:
        return functools.partial(time_pass, side.order)
    count = WORKERS
    if mode == "restarted" and not settings.is_tiny:
        count = row.restarted
    elif not settings.is_tiny:
        while (each := time_pass(row.order(count)) * row.batch_size) * count < settings.span / 10:
            count *= 4
        count = max(FEWEST_BATCHES[mode], WORKERS * round(settings.span / each / WORKERS))
    return functools.partial(time_pass, row.order(count))


def measured(settings: Settings, row: Row) -> Times:
    @functools.cache
    def usual(count: int) -> list[Any]:
        passes = row.sides[0].start("none")
        random.seed(0)
        return list(passes(row.order(count)))

    timers = {}
    for mode in ("processes", "restarted", "none", "threads"):  # Fork before there are threads.
        for side in filter(is_installed, row.sides):
            is_chosen = side.key in (settings.sides or SIDES) and mode in (settings.modes or MODES)
            if is_chosen and mode in side.modes and (mode != "restarted" or row.restarted):
                check(row, side, mode, passes := side.start(mode), usual)
                timers[side.key, mode] = timer(settings, row, side, mode, passes)
    usual.cache_clear()
    return measure.interleave(timers, settings.repeats)


def speedups(times: Times, key: str, mode: str) -> list[float]:
    """Against the usual dataset with as many workers. Torch's loader has no threads."""
    usual = times.get(("usual", "processes" if mode == "threads" else mode))
    return report.ratios(usual, times[key, mode]) if usual and (key, mode) in times else []


def details(row: Row, times: Times) -> Table:
    def cell(key: str, mode: str) -> str:
        if (key, mode) not in times:
            return ""
        taken = f"{report.number(median(times[key, mode]) * 1e6)} µs"
        ratios = speedups(times, key, mode) if key != "usual" else []
        return f"{taken}, {report.spread(ratios, '×')}" if ratios else taken

    modes = [mode for mode in MODES if any(mode == one for _, one in times)] or ["none"]
    lines = []
    for side in row.sides:
        cells = [cell(side.key, mode) for mode in modes]
        if not is_installed(side):
            cells[0] = report.ABSENT
        if any(cells):
            lines.append([side.name, *cells])
    return Table(row.name, [row.work, *(MODES[mode] for mode in modes)], lines)


def summaries(row: Row, times: Times) -> Iterator[Table]:
    def best(keys: Iterable[str], *modes: str) -> str:
        found = [
            (median(ratios), side)
            for side in row.sides
            for mode in modes
            if side.key in keys and (ratios := speedups(times, side.key, mode))
        ]
        if not found:
            return ""
        ratio, side = max(found, key=lambda pair: pair[0])
        peer = f" ({side.name.split(',')[0]})" if side.key in PEERS else ""
        return f"{ratio:,.0f}×{peer}" if ratio >= 20 else f"{ratio:.1f}×{peer}"

    ours, two = ["mpdata"], ("processes", "threads")
    if "summary" in row.summaries:
        cells = {
            "Work": row.work,
            "mpdata, no workers": best(ours, "none"),
            "Fastest peer, no workers": best(PEERS, "none"),
            "mpdata, 2 processes": best(ours, "processes"),
            "mpdata, 2 threads": best(ours, "threads"),
            "Fastest peer, 2 workers": best(PEERS, *two),
        }
        yield Table("summary", [*cells], [[*cells.values()]], is_shared=True)
    if "headline" in row.summaries:
        lines = [[row.work, best(ours, "none"), best(ours, *two)]]
        if swapped := best(["swapped"], *two):
            lines.append([f"{row.work}, with only the loader changed", "", swapped])
        yield Table("headline", ["Work", "No workers", "2 workers"], lines, True, report.README)


def run(make: Callable[[Settings], Row], settings: Settings) -> list[Table]:
    row = make(settings)
    times = measured(settings, row)
    return [details(row, times), *summaries(row, times)]
