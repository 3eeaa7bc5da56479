"""The command line that the benchmark scripts share."""

import argparse
import dataclasses
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import torch

from benchmarks import data, report
from benchmarks.report import Table


@dataclasses.dataclass(frozen=True)
class Settings:
    root: Path
    sizes: data.Sizes = data.FULL
    repeats: int = 3
    span: float = 0.5  # The seconds that a pass should take, where its length is free.
    sides: Sequence[str] = ()  # If it is empty, all sides run.
    modes: Sequence[str] = ()

    @property
    def is_tiny(self) -> bool:
        return self.sizes is data.TINY

    def files(self, make: Callable[[Path, data.Sizes], None]) -> Path:
        return data.folder(self.root, make, self.sizes)


Run = Callable[[Settings], Iterable[Table]]
Rows = Mapping[str, Run]


def parse(
    about: str, rows: Rows, argv: Sequence[str] | None, sides: Sequence[str], modes: Sequence[str]
) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=about)
    parser.set_defaults(side=[], mode=[], span=Settings.span)
    add = parser.add_argument
    add("--only", action="append", choices=rows, metavar="ROW", help=f"one of {', '.join(rows)}")
    if sides:
        add("--side", action="append", choices=sides, help="run only this side")
        add("--mode", action="append", choices=modes, help="run only with these workers")
        add("--span", type=float, metavar="SECONDS", help="of one pass (default: %(default)s)")
    add("--data", type=Path, metavar="DIR", help="keep the files here, and use them again")
    add("--repeats", type=int, default=3, metavar="N", help="passes of each side (default: 3)")
    add("--write-docs", action="store_true", help="put each table in docs/performance.md")
    add("--tiny", action="store_true", help="try the script on sizes too small to time")
    args = parser.parse_args(argv)
    if args.repeats < 1:
        parser.error("--repeats must be at least 1")
    if args.write_docs and (args.side or args.mode or args.tiny):
        parser.error("--write-docs needs whole rows, so leave out --side, --mode and --tiny")
    if args.data and args.data.is_file():
        parser.error(f"--data must be a folder, but {args.data} is a file")
    return args


def run_row(name: str, row: Run, settings: Settings, write_docs: bool) -> None:
    start = time.perf_counter()
    tables = list(row(settings))
    print(f"## {name} ({time.perf_counter() - start:.0f} s)", end="\n\n")
    print(*tables[:1], end="\n\n", flush=True)  # The other tables repeat its figures.
    if write_docs:
        report.write(report.PAGE, "machine", report.machine())
        for table in tables:
            table.write()


def main(
    about: str,
    rows: Rows,
    argv: Sequence[str] | None = None,
    sides: Sequence[str] = (),
    modes: Sequence[str] = (),
) -> int:
    """Print and write each row's tables as soon as it has run. The result is the exit status."""
    args, failed = parse(about, rows, argv, sides, modes), []
    torch.set_num_threads(1)  # A worker has one too.
    warnings.filterwarnings("ignore", "This DataLoader will create")
    with tempfile.TemporaryDirectory(prefix="mpdata-bench-", ignore_cleanup_errors=True) as scratch:
        root, sizes = (args.data or Path(scratch)).resolve(), data.TINY if args.tiny else data.FULL
        settings = Settings(root, sizes, args.repeats, args.span, args.side, args.mode)
        for name in dict.fromkeys(args.only or rows):
            try:
                run_row(name, rows[name], settings, args.write_docs)
            except Exception:  # The other rows are still worth having.
                traceback.print_exc()
                failed.append(name)
    print(report.machine())
    if failed:
        print(f"These rows failed, as shown above: {', '.join(failed)}.", file=sys.stderr)
    return bool(failed)
