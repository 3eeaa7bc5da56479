"""Figures as Markdown tables, and their places in the docs."""

import contextlib
import dataclasses
import os
import platform
import re
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from statistics import median

import psutil

ROOT = Path(__file__).resolve().parents[1]
PAGE, README = ROOT / "docs" / "performance.md", ROOT / "README.md"
PACKAGES = (
    *("torch", "numpy", "soundfile", "h5py", "Pillow", "simplejpeg", "pyarrow"),
    *("opencv-python-headless", "opencv-python", "lhotse", "nvidia-dali-cuda120"),
    *("nvidia-dali-cuda130", "spdl", "webdataset", "datasets"),
)
END, ABSENT = "<!-- end -->", "not installed"


@dataclasses.dataclass
class Table:
    """Lines for the table that follows ``<!-- figures: name -->`` in a page.

    Several rows of a benchmark may share a table. Each then replaces only the lines that have its
    own first cells.
    """

    name: str
    head: Sequence[str]
    lines: Sequence[Sequence[str]]
    is_shared: bool = False
    page: Path = PAGE

    def __str__(self) -> str:
        head, *lines = (f"| {' | '.join(cells)} |" for cells in (self.head, *self.lines))
        return "\n".join([head, "|---" * len(self.head) + "|", *lines])

    def write(self) -> None:
        old = read_lines(self.page, self.name) if self.is_shared else []
        lines = {cells[0]: cells for cells in (*old, *self.lines) if len(cells) == len(self.head)}
        write(self.page, self.name, str(dataclasses.replace(self, lines=[*lines.values()])))


def _split(page: Path, name: str) -> tuple[str, str, str]:
    before, marker, rest = page.read_text(encoding="utf-8").partition(f"<!-- figures: {name} -->")
    inside, end, after = rest.partition(END)
    if not end or "<!-- figures:" in inside:
        raise ValueError(f"{page} must hold <!-- figures: {name} --> and, below it, {END}.")
    return before + marker, inside, end + after


def read_lines(page: Path, name: str) -> list[list[str]]:
    """The cells of a table in a page, without its head."""
    lines = [line for line in _split(page, name)[1].splitlines() if line.startswith("|")]
    return [[cell.strip() for cell in line[1:-1].split("|")] for line in lines[2:]]


def write(page: Path, name: str, text: str) -> None:
    """Replace what lies between two markers."""
    before, _, after = _split(page, name)
    partial = page.with_suffix(".partial")
    partial.write_text(f"{before}\n\n{text}\n\n{after}", "utf-8", newline="\n")
    partial.replace(page)


def machine() -> str:
    import mpdata  # The sides that must not meet it import this module too.

    cpu = platform.processor() or platform.machine()
    with contextlib.suppress(OSError, IndexError):
        cpu = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    versions = [f"Python {platform.python_version()}", f"mpdata {mpdata.__version__}"]
    for package in PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions.append(f"{package} {metadata.version(package)}")
    return (
        f"Measured on {cpu} with {cores} cores and {psutil.virtual_memory().total / 2**30:.0f} "
        f"GiB, under {platform.system()}. Versions: {', '.join(versions)}."
    )


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def spread(values: Sequence[float], unit: str, scale: float = 1) -> str:
    """The median, and then the lowest and the highest."""
    middle, low, high = (number(pick(values) * scale) for pick in (median, min, max))
    return f"{middle}{unit} ({low}–{high})"


def ratios(over: Sequence[float], under: Sequence[float]) -> list[float]:
    return [a / b for a, b in zip(over, under, strict=True)]
