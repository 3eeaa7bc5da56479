"""Results as Markdown tables and a plot."""

import contextlib
import os
import platform
import re
from importlib import metadata
from pathlib import Path
from statistics import median

import psutil

from benchmarks.apart import FEW_RECORDS, MOST_EXTRA_MB, MOST_SLOWDOWN, RecordsResult
from benchmarks.measure import Result
from benchmarks.rows import START_METHOD, WORKERS, Settings

PACKAGES = ("mpdata", "torch", "numpy", "soundfile", "h5py", "Pillow", "simplejpeg", "lhotse")
BEGIN, END = "<!-- results: written by benchmarks/run.py -->", "<!-- end of results -->"


def hardware(settings: Settings) -> str:
    cpu = platform.processor() or platform.machine()
    with contextlib.suppress(OSError, IndexError):
        cpu = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    versions = [f"Python {platform.python_version()}"]
    for package in PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions.append(f"{package} {metadata.version(package)}")
    return (
        f"Hardware: {cpu}, {cores} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB, "
        f"{platform.system()}. {', '.join(versions)}. Sizes: {settings.sizes.name}. "
        f"Repeats: {settings.repeats}. Workers: {WORKERS}, by {START_METHOD} unless stated."
    )


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def _spread(values: list[float], unit: str, scale: float = 1) -> str:
    middle, low, high = (_number(pick(values) * scale) for pick in (median, min, max))
    return f"{middle}{unit} ({low}–{high})"


def _time(times: list[float], items: int | None) -> str:
    if items is None:
        return f"{_number(median(times) * 1e3)} ms"
    return f"{_number(median(times) / items * 1e6)} µs"


def _table(head: str, lines: list[list[str]]) -> str:
    rule = "|---" * len(lines[0]) + "|"
    return "\n".join([f"| {head} |", rule, *(f"| {' | '.join(line)} |" for line in lines)])


def speed_table(results: list[Result]) -> str:
    lines = []
    for r in results:
        target = f"{r.target:g}×" if r.target else ""
        ratio = theirs = ours = floor = ""
        if not r.skipped:
            ratio = _spread(r.ratios, "×")
            theirs, ours = _time(r.theirs, r.items), _time(r.ours, r.items)
        if r.floor:
            distance = median(r.ours) / median(r.floor)
            floor = f"{distance:.1f}× {r.floor_name} ({_time(r.floor, r.items)})"
        lines.append([r.work, r.baseline, r.mode, ratio, target, r.verdict, theirs, ours, floor])
    head = "Work | Baseline | Timed | Speed-up (range) | Target | Result | Baseline's time"
    return _table(f"{head} | mpdata's time | mpdata against the floor", lines)


def records_table(results: list[RecordsResult]) -> str:
    lines = []
    for r in results:
        names = {
            "few": f"{FEW_RECORDS:,} in `Records`",
            "many": f"{r.count:,} in `Records`",
            "list": f"{r.count:,} in a list",
        }
        for side, name in names.items():
            extra, slowdown = f"{r.extra(side):+,.1f} MB", f"{r.slowdown(side):.2f}×"
            if side == "few":
                extra = slowdown = ""
            elif side == "many":
                extra += ": met" if r.extra(side) < MOST_EXTRA_MB else ": missed"
                slowdown += ": met" if r.slowdown(side) <= MOST_SLOWDOWN else ": missed"
            memory, start = _spread(r.megabytes[side], " MB"), _spread(r.seconds[side], " ms", 1e3)
            lines.append([r.method, name, memory, extra, start, slowdown])
    return _table(
        f"Start method | Records | A worker's private memory (range) | Against {FEW_RECORDS:,} "
        f"(target: under +{MOST_EXTRA_MB} MB) | Start (range) | Against {FEW_RECORDS:,} "
        f"(target: up to {MOST_SLOWDOWN}×)",
        lines,
    )


def markdown(speeds: list[Result], records: list[RecordsResult], settings: Settings) -> str:
    parts = [speeds and speed_table(speeds), records and records_table(records), hardware(settings)]
    return "\n\n".join(part for part in parts if part)


def write_page(page: Path, text: str) -> None:
    """Replace what lies between the page's two markers."""
    before, _, rest = page.read_text(encoding="utf-8").partition(BEGIN)
    _, found, after = rest.partition(END)
    if not found:
        raise SystemExit(f"{page} must hold the line {BEGIN} and, below it, {END}.")
    partial = page.with_suffix(".partial")
    partial.write_text(f"{before}{BEGIN}\n\n{text}\n\n{END}{after}", "utf-8", newline="\n")
    partial.replace(page)


def plot(results: list[Result], path: Path) -> None:
    from matplotlib.figure import Figure

    shown = [result for result in results if not result.skipped]
    figure = Figure(figsize=(9, 1.3 + 0.42 * len(shown)), layout="constrained")
    axes = figure.subplots()
    for mode, colour, label in [
        ("Read", "#8fbcdb", "Read: CPU time, one process"),
        ("Workers", "#f2b872", f"Workers: wall time, {WORKERS} workers"),
    ]:
        if bars := [(y, r.ratio - 1) for y, r in enumerate(shown) if r.mode == mode]:
            axes.barh(*zip(*bars, strict=True), left=1, height=0.65, color=colour, label=label)
    for y, r in enumerate(shown):
        axes.plot([min(r.ratios), max(r.ratios)], [y, y], color="#444444", linewidth=1)
        end = max(*r.ratios, 1)
        if r.target and end < r.target < end * 1.5:  # the label would cross the mark
            end = r.target
        axes.text(end * 1.06, y, f"{_number(r.ratio)}×", va="center", fontsize=9)
    if targets := [(r.target, y) for y, r in enumerate(shown) if r.target]:
        xs, ys = zip(*targets, strict=True)
        axes.scatter(xs, ys, 260, "#b2182b", marker="|", label="Target", zorder=3)
    labels = [f"{r.work}\nvs. {r.baseline.replace('`', '')}" for r in shown]
    axes.set_yticks(range(len(shown)), labels, fontsize=8)
    axes.invert_yaxis()
    axes.set_xscale("log")
    ticks = [0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200]
    axes.set_xticks(ticks, [f"{tick:g}×" for tick in ticks])
    axes.minorticks_off()
    values = [1, *(value for r in shown for value in (*r.ratios, r.target or 1))]
    axes.set_xlim(min(values) * 0.9, max(values) * 1.5)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("Speed-up over the baseline: median and range, log scale")
    axes.spines[["top", "right", "left"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, dpi=110)
