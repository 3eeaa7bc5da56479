"""Findings, diffs and their closing lines, for a terminal or a pipe."""

import sys
from collections.abc import Sequence
from typing import TextIO

from mpdata.formats.drawing import counted, printable
from mpdata.migrate.run import Change, Result
from mpdata.report.findings import Finding, by_severity, wants_colour

_DIFF_COLOURS = {"+": "32", "-": "31", "@": "36"}


def show(findings: Sequence[Finding], closing: str, stream: TextIO) -> None:
    for finding in findings:
        print(finding.text(wants_colour(stream)), file=stream)
    print(closing, file=stream)


def show_diff(change: Change) -> None:
    if not sys.stdout.isatty():  # the file's own bytes, so that the diff applies
        sys.stdout.flush()
        encoding = change.source.encoding.removesuffix("-sig")
        sys.stdout.buffer.write(change.diff().encode(encoding, "backslashreplace"))
        sys.stdout.buffer.flush()
        return
    for line in change.diff().split("\n")[:-1]:
        colour = _DIFF_COLOURS.get(line[:1]) if wants_colour(sys.stdout) else None
        line = printable(line.rstrip("\r").expandtabs())
        print(f"\x1b[{colour}m{line}\x1b[0m" if colour else line)


def tally(findings: Sequence[Finding], place: str = "") -> str:
    return f"Found {by_severity(findings) or 'no faults'}{place}."


def summary(result: Result) -> str:
    text = tally(result.findings, f" in {counted(result.files, 'file')}")
    return text + (f" `mpdata migrate` repairs {len(result.faults)}." if result.faults else "")


def outcome(changes: Sequence[Change], left: Sequence[Finding], is_written: bool) -> str:
    cured = counted(sum(len(change.cured) for change in changes), "fault")
    what = f"{cured} in {counted(len(changes), 'file')}"
    text = f"Repaired {what}." if is_written else f"--write would repair {what}."
    text = text if changes else "Nothing was changed." if is_written else "Nothing to change."
    return text + (f" {len(left)} left to fix by hand, listed above." if left else "")
