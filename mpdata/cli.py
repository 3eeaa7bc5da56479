"""The ``mpdata`` command: arguments and printing only.

Each command imports what it needs when it runs, so that only those that use torch load it.
"""

import atexit
import gc
import io
import json
import os
import sys
import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import mpdata
from mpdata.errors import ArgumentError, MpdataError

if TYPE_CHECKING:
    from mpdata.migrate.run import Result

QUIET_SECONDS = 1
CLEAN, FOUND, MISUSE = 0, 1, 2
INTERRUPTED, PIPE_CLOSED = 130, 141  # what a shell reports for SIGINT and SIGPIPE


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a file name may not fit the console's encoding
            stream.reconfigure(errors="backslashreplace")
    try:
        try:
            options = _parse(list(sys.argv[1:] if arguments is None else arguments))
            return int(options.run(options))
        finally:
            sys.stdout.flush()
    except KeyboardInterrupt:
        _print_error("interrupted")
        return INTERRUPTED
    except BrokenPipeError:
        _discard_output()
        return PIPE_CLOSED
    except MpdataError as error:
        _print_error(error)
        return MISUSE
    except OSError as error:  # such as a full disk under standard output
        _print_error(error)
        _discard_output()
        return MISUSE


def _discard_output() -> None:
    # Python flushes once more as it exits, and would print that failure.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _print_error(message: object, *_: object, **__: object) -> None:
    from mpdata.formats.drawing import printable

    print("mpdata:", "\n".join(map(printable, str(message).split("\n"))), file=sys.stderr)


def _parse(arguments: list[str]) -> Namespace:
    # The script's own arguments are split off first, because argparse would drop a "--" in them.
    rest: list[str] = []
    for at, word in enumerate(arguments if arguments[:1] == ["check"] else []):
        if word == "--run" or word.startswith("--run="):
            end = at + 1 + (word == "--run")
            arguments, rest = arguments[:end], arguments[end:]
            break
    return _parser().parse_args(arguments, Namespace(script_arguments=rest))


def _parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="mpdata",
        epilog="Exit status: 0 when clean, 1 on errors found or changes pending, 2 on misuse.",
    )
    parser.add_argument("--version", action="version", version=f"mpdata {mpdata.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def add(name: str, run: Callable[[Namespace], int], about: str) -> ArgumentParser:
        command = commands.add_parser(name, help=about, description=about.capitalize() + ".")
        command.set_defaults(run=run)
        return command

    about = "find why workers fail or give wrong data, in scripts, packages and notebooks"
    check = add("check", _check, about)
    check.allow_abbrev = False  # _parse looks for --run by its full name
    check.add_argument("paths", metavar="PATH", nargs="*", help="a file or folder; none is run")
    check.add_argument("--json", action="store_true", help="print the findings as JSON")
    check.add_argument(
        "--run",
        dest="script",
        metavar="SCRIPT",
        help="run a script up to its first loader and check that; later arguments are the script's",
    )

    migrate = add("migrate", _migrate, "repair what check finds, where a small edit is safe")
    migrate.add_argument("paths", metavar="PATH", nargs="+", help="a script, notebook or folder")
    migrate.add_argument("--write", action="store_true", help="change the files; else show a diff")

    about = "decode every audio file and image, list the bad ones and summarise the rest"
    scan = add("scan", _scan, about)
    scan.add_argument(
        "data",
        metavar="DATA",
        nargs="+",
        help="a folder, glob, URL, list file, archive, Parquet file, or npz or HDF5 file of clips",
    )
    scan.add_argument("--root", help="the folder or archive in which a list's paths start")
    scan.add_argument("--json", action="store_true", help="print the report as JSON")
    scan.add_argument("--html", metavar="FILE", help="also write the report as one web page")
    scan.add_argument("--workers", type=int, metavar="N", help="files to decode at once")
    scan.add_argument("--quiet", action="store_true", help="show no progress bar")
    return parser


def _check(options: Namespace) -> int:
    from mpdata.report import terminal

    if bool(options.paths) == (options.script is not None):
        raise ArgumentError("Give either paths to read, as in: mpdata check . or --run SCRIPT.")
    if options.script is not None:
        from mpdata.diagnose.run_script import check_script

        report = check_script(options.script, options.script_arguments)
        findings, ok, summary = report.findings, report.ok, terminal.tally(report.findings)
    else:
        result = _read_sources(options.paths)
        findings, ok, summary = result.findings, result.ok, result.summary()
    if options.json:
        print(json.dumps([finding.to_dict() for finding in findings], indent=2))
    else:
        terminal.print_findings(findings, summary, sys.stdout)
    return CLEAN if ok else FOUND


def _read_sources(paths: list[str]) -> "Result":
    """Check the paths, with a bar on a terminal once that has taken a while."""
    from tqdm import tqdm

    from mpdata.migrate.run import check_paths

    atexit.register(gc.freeze)  # Python would spend seconds on freeing the trees as it exits.
    with tqdm(desc="Checking", unit="file", delay=QUIET_SECONDS, leave=False, disable=None) as bar:

        def show(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        return check_paths(paths, show)


def _migrate(options: Namespace) -> int:
    from mpdata.migrate.run import summarise_changes
    from mpdata.report import terminal

    changes, left = _read_sources(options.paths).changes()
    written = []
    for change in changes if options.write else []:
        try:
            change.write()
            written.append(change)
        except OSError as error:
            _print_error(f"Cannot write {change.source.path}: {error.strerror or error}")
            left += change.fixed
    shown = written if options.write else changes
    for change in shown:
        terminal.print_diff(change.diff(), change.source.encoding)
    # Only the diff goes to standard output, so that it can be piped to patch.
    terminal.print_findings(left, summarise_changes(shown, left, options.write), sys.stderr)
    is_done = len(written) == len(changes) and all(item.severity != "error" for item in left)
    return CLEAN if is_done else FOUND


def _scan(options: Namespace) -> int:
    if options.html is not None:
        _check_page_path(options.html)
    from mpdata.scanning.run import scan

    with warnings.catch_warnings():
        warnings.showwarning = _print_error
        report = scan(
            options.data, root=options.root, workers=options.workers, progress=not options.quiet
        )
    try:
        # The page is saved first, so that it is not lost if the pipe is closed early.
        if options.html is not None:
            report.save_html(options.html)
    finally:
        print(json.dumps(report.to_dict(), indent=2) if options.json else report)
    return CLEAN if report.ok else FOUND


def _check_page_path(path: str) -> None:
    """Reject a path that cannot be written or holds other data, before the long scan starts."""
    folder = os.path.dirname(os.path.abspath(path))
    if not path or os.path.isdir(path) or not os.access(folder, os.W_OK):
        raise ArgumentError(f"--html needs a file name in a folder that can be written: {path}")
    if os.path.exists(path) and not path.lower().endswith((".html", ".htm")):
        raise ArgumentError(f"--html would overwrite {path}. Give a name that ends in .html.")
