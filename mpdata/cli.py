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
            options = _parse(list(sys.argv[1:] if arguments is None else arguments))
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


def _parse(arguments: list[str]) -> argparse.Namespace:
    # Cut off by hand, because argparse would drop a "--" among the script's own arguments.
    rest: list[str] = []
    for at, word in enumerate(arguments if arguments[:1] == ["check"] else []):
        if word == "--run" or word.startswith("--run="):
            end = at + 1 + (word == "--run")
            arguments, rest = arguments[:end], arguments[end:]
            break
    return _parser().parse_args(arguments, argparse.Namespace(script_arguments=rest))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mpdata",
        epilog="Exit status: 0 when clean, 1 on errors found or changes pending, 2 on misuse.",
    )
    parser.add_argument("--version", action="version", version=f"mpdata {mpdata.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    _add_check(commands)
    _add_migrate(commands)
    _add_scan(commands)
    return parser


def _add_check(commands: Any) -> None:
    about = "find why workers fail or give wrong data, in scripts, packages and notebooks"
    check = commands.add_parser(
        "check", help=about, description=about.capitalize() + ".", allow_abbrev=False
    )
    check.add_argument("paths", metavar="PATH", nargs="*", help="a file or folder; none is run")
    check.add_argument("--json", action="store_true", help="print the findings as JSON")
    check.add_argument(
        "--run",
        dest="script",
        metavar="SCRIPT",
        help="run a script up to its first loader and check that; later arguments are the script's",
    )
    check.set_defaults(run=_check)


def _check(options: argparse.Namespace) -> int:
    from mpdata.migrate import printing

    if bool(options.paths) == (options.script is not None):
        raise ArgumentError("Give either paths to read, as in: mpdata check . or --run SCRIPT.")
    if options.script is not None:
        from mpdata.diagnose.run_script import check_script

        report = check_script(options.script, options.script_arguments)
        findings, ok, summary = report.findings, report.ok, printing.tally(report.findings)
    else:
        from mpdata.migrate.run import check_paths

        result = check_paths(options.paths)
        findings, ok, summary = result.findings, result.ok, printing.summary(result)
    if options.json:
        print(json.dumps([finding.to_dict() for finding in findings], indent=2))
    else:
        printing.show(findings, summary, sys.stdout)
    return CLEAN if ok else FOUND


def _add_migrate(commands: Any) -> None:
    about = "repair what check finds, where a small edit is safe"
    migrate = commands.add_parser("migrate", help=about, description=about.capitalize() + ".")
    migrate.add_argument("paths", metavar="PATH", nargs="+", help="a script, notebook or folder")
    migrate.add_argument("--write", action="store_true", help="change the files; else show a diff")
    migrate.set_defaults(run=_migrate)


def _migrate(options: argparse.Namespace) -> int:
    from mpdata.migrate import printing
    from mpdata.migrate.run import check_paths

    changes, left = check_paths(options.paths).changes()
    written = []
    for change in changes if options.write else []:
        try:
            change.write()
            written.append(change)
        except OSError as error:
            _complain(f"Cannot write {change.source.path}: {error.strerror or error}")
            left += change.cured
    for change in written if options.write else changes:
        printing.show_diff(change)
    # Only the diff goes to standard output, so that it can be piped to patch.
    summary = printing.outcome(written if options.write else changes, left, options.write)
    printing.show(left, summary, sys.stderr)
    is_done = len(written) == len(changes) and all(item.severity != "error" for item in left)
    return CLEAN if is_done else FOUND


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
    from mpdata.scanning.run import scan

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
