"""Time mpdata beside hand-written datasets and lhotse, and print the results as Markdown."""

import argparse
import functools
import importlib.util
import sys
import tempfile
import time
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parents[1]
if not __package__:
    sys.path[0] = str(ROOT)

from benchmarks import apart, data, report, rows  # noqa: E402
from benchmarks.measure import Disagreement, Result  # noqa: E402

PAGE = ROOT / "docs" / "performance.md"
ROWS = {
    "chunks": rows.chunks,
    "wav": functools.partial(rows.long_audio, suffix="wav"),
    "flac": functools.partial(rows.long_audio, suffix="flac"),
    "wavenet": rows.wavenet,
    "images": rows.images,
    "loader": rows.loader_only,
    "hdf5": rows.hdf5,
    "forkserver": apart.second_epoch,
    "records": apart.records,
}


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", action="append", choices=ROWS, metavar="ROW", help=f"one of {', '.join(ROWS)}")
    add("--data", type=Path, metavar="DIR", help="keep the files here, and use them again")
    add("--repeats", type=int, default=3, metavar="N", help="passes of each side (default: 3)")
    add("--plot", type=Path, metavar="FILE", help="draw the speed-ups, as .png, .svg or .pdf")
    add("--write-docs", action="store_true", help="update docs/performance.md and its plot")
    add("--tiny", action="store_true", help="try the script on sizes too small to time")
    args = parser.parse_args(argv)
    if args.repeats < 1:
        parser.error("--repeats must be at least 1")
    if args.write_docs and (args.only or args.tiny):
        parser.error("--write-docs replaces the whole table, so leave out --only and --tiny")
    if (args.plot or args.write_docs) and importlib.util.find_spec("matplotlib") is None:
        parser.error('the plot needs matplotlib: pip install -e ".[benchmark]"')
    if args.plot and args.plot.suffix not in (".png", ".svg", ".pdf"):
        parser.error("--plot must end in .png, .svg or .pdf")
    if args.plot and not args.plot.parent.is_dir():
        parser.error(f"--plot: there is no folder {args.plot.parent}")
    if args.data and args.data.is_file():
        parser.error(f"--data must be a folder, but {args.data} is a file")
    return args


def main(argv: list[str] | None = None) -> int:
    args = parse(argv)
    torch.set_num_threads(1)  # as in a worker
    results = []
    with tempfile.TemporaryDirectory(prefix="mpdata-bench-", ignore_cleanup_errors=True) as scratch:
        sizes = data.TINY if args.tiny else data.FULL
        settings = rows.Settings((args.data or Path(scratch)).resolve(), sizes, args.repeats)
        for name in dict.fromkeys(args.only or ROWS):
            start = time.perf_counter()
            try:
                new = ROWS[name](settings)
            except Disagreement as error:
                print(f"The outputs disagree. {error}", file=sys.stderr)
                return 1
            results += new
            # Shown now, so that a run that is cut short still tells something.
            ratios = [f"{r.ratio:.1f}×" for r in new if isinstance(r, Result) and not r.skipped]
            print(f"{name} ({time.perf_counter() - start:.0f} s)", *ratios, file=sys.stderr)
    speeds = [result for result in results if isinstance(result, Result)]
    records = [result for result in results if not isinstance(result, Result)]
    text = report.markdown(speeds, records, settings)
    print(text)
    if args.plot and all(result.skipped for result in speeds):
        print("No speed row was run, so there is nothing to plot.", file=sys.stderr)
    elif args.plot:
        report.plot(speeds, args.plot)
    if args.write_docs:
        report.plot(speeds, PAGE.with_suffix(".png"))
        image = "![The speed-up of each row, with its range and target](performance.png)"
        report.write_page(PAGE, f"{image}\n\n{text}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
