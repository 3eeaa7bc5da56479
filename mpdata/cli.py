"""The ``mpdata`` command: arguments and printing only.

Each command imports what it needs when it runs, so that none pays for another's torch.
"""

import argparse
import io
import json
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import mpdata
from mpdata.errors import ArgumentError, MpdataError

CLEAN, FOUND, MISUSE = 0, 1, 2
INTERRUPTED, PIPE_CLOSED = 130, 141  # what a shell reports for SIGINT and SIGPIPE


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # the console may not have a name's letters
            stream.reconfigure(errors="backslashreplace")
    try:
        try:
            options = _parser().parse_args(arguments)
            return int(options.run(options))
        finally:
            sys.stdout.flush()
    except KeyboardInterrupt:
        _complain("interrupted")
        return INTERRUPTED
    except BrokenPipeError:
        _discard_output()
        return PIPE_CLOSED
    except MpdataError as error:
        _complain(error)
        return MISUSE
    except OSError as error:  # such as a full disk under standard output
        _complain(error)
        _discard_output()
        return MISUSE


def _discard_output() -> None:
    # Python flushes once more as it exits, and would print that failure.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _complain(message: object, *_: Any) -> None:
    from mpdata.formats.drawing import printable

    print("mpdata:", "\n".join(map(printable, str(message).split("\n"))), file=sys.stderr)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mpdata", epilog="Exit status: 0 when clean, 1 when errors were found, 2 on misuse."
    )
    parser.add_argument("--version", action="version", version=f"mpdata {mpdata.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    _add_scan(commands)
    return parser


def _add_scan(commands: Any) -> None:
    about = "decode every audio file and image, list the bad ones and summarise the rest"
    scan = commands.add_parser("scan", help=about, description=about.capitalize() + ".")
    scan.add_argument(
        "data",
        metavar="DATA",
        nargs="+",
        help="a folder, glob, file, zip of images, npz or HDF5 file of clips, or list file",
    )
    scan.add_argument("--root", help="the folder or zip in which a list's paths start")
    scan.add_argument("--json", action="store_true", help="print the report as JSON")
    scan.add_argument("--html", metavar="FILE", help="also write the report as one web page")
    scan.add_argument("--workers", type=int, metavar="N", help="files to decode at once")
    scan.add_argument("--quiet", action="store_true", help="show no progress bar")
    scan.set_defaults(run=_scan)


def _scan(options: argparse.Namespace) -> int:
    if options.html is not None:
        _check_page_path(options.html)
    from mpdata.diagnose.scan import scan

    with warnings.catch_warnings():
        warnings.showwarning = _complain  # type: ignore[assignment]
        report = scan(
            options.data, root=options.root, workers=options.workers, progress=not options.quiet
        )
    try:
        # First, so that a reader who closes the pipe early does not lose the page.
        if options.html is not None:
            report.save_html(options.html)
    finally:
        print(json.dumps(report.to_dict(), indent=2) if options.json else report)
    return CLEAN if report.ok else FOUND


def _check_page_path(path: str) -> None:
    """Refuse before a long scan what would fail, or destroy data, after it."""
    folder = os.path.dirname(os.path.abspath(path))
    if not path or os.path.isdir(path) or not os.access(folder, os.W_OK):
        raise ArgumentError(f"--html needs a file name in a folder that can be written: {path}")
    if os.path.exists(path) and not path.lower().endswith((".html", ".htm")):
        raise ArgumentError(f"--html would overwrite {path}. Give a name that ends in .html.")
