"""Findings and diffs as text, for a terminal or a pipe."""

import sys
from collections.abc import Sequence
from typing import TextIO

from mpdata.formats.drawing import printable
from mpdata.report.findings import Finding, by_severity, wants_colour

_DIFF_COLOURS = {"+": "32", "-": "31", "@": "36"}


def print_findings(findings: Sequence[Finding], summary: str, stream: TextIO) -> None:
    for finding in findings:
        print(finding.text(wants_colour(stream)), file=stream)
    print(summary, file=stream)


def print_diff(diff: str, encoding: str) -> None:
    """Print in colour to a terminal. A pipe gets the file's own encoding, so that patch works."""
    if not sys.stdout.isatty():
        sys.stdout.flush()
        sys.stdout.buffer.write(diff.encode(encoding.removesuffix("-sig"), "backslashreplace"))
        sys.stdout.buffer.flush()
        return
    for line in diff.split("\n")[:-1]:
        colour = _DIFF_COLOURS.get(line[:1]) if wants_colour(sys.stdout) else None
        line = printable(line.rstrip("\r").expandtabs())
        print(f"\x1b[{colour}m{line}\x1b[0m" if colour else line)


def tally(findings: Sequence[Finding], place: str = "") -> str:
    return f"Found {by_severity(findings) or 'no faults'}{place}."
