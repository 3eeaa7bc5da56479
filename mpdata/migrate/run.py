"""Run every rule over some paths, for ``mpdata check`` and ``mpdata migrate``."""

import dataclasses
import difflib
import gc
import os
import re
import sys
from collections.abc import Iterable

from mpdata.errors import ArgumentError
from mpdata.formats.drawing import counted
from mpdata.migrate.analysis import nodes
from mpdata.migrate.analysis.project import Progress, Project
from mpdata.migrate.analysis.sources import Problem, Source
from mpdata.migrate.rewrite import edits
from mpdata.migrate.rules import Edit, Inventory, Violation, run_all
from mpdata.process.atomic import replacing
from mpdata.report.findings import ERROR, SEVERITIES, WARNING, Finding
from mpdata.report.terminal import tally


@dataclasses.dataclass
class Change:
    """The new content of one file."""

    source: Source
    data: bytes
    cells: dict[int | None, tuple[str, str]]
    fixed: list[Finding]

    def diff(self) -> str:
        """A unified diff. For a notebook it compares the code of the cells, not the JSON."""
        lines: list[str] = []
        for number, codes in self.cells.items():
            name = self.source.path + (f":cell {number}" if number else "")
            old, new = (re.findall(r".*\n|.+", code) for code in codes)
            lines += difflib.unified_diff(old, new, name, name)
        ending = "\n" if self.source.is_notebook else "\n\\ No newline at end of file\n"
        return "".join(line if line.endswith("\n") else line + ending for line in lines)

    def write(self) -> None:
        path = self.source.path
        if not os.access(path, os.W_OK):
            raise OSError("it is read-only")
        with open(path, "rb") as file:
            if file.read() != self.source.data:
                raise OSError("it has changed since it was read")
        with replacing(path) as new:
            new.write(self.data)


@dataclasses.dataclass
class Result:
    files: int
    findings: list[Finding]
    fixable: dict[Finding, list[Edit]]

    @property
    def ok(self) -> bool:
        return all(finding.severity != ERROR for finding in self.findings)

    def summary(self) -> str:
        text = tally(self.findings, f" in {counted(self.files, 'file')}")
        return text + (f" `mpdata migrate` repairs {len(self.fixable)}." if self.fixable else "")

    def changes(self) -> tuple[list[Change], list[Finding]]:
        """The files to change, and the findings that are left for the user."""
        by_file: dict[Source, dict[Finding, list[Edit]]] = {}
        for finding, repair in self.fixable.items():
            for edit in repair:
                by_file.setdefault(nodes.source(edit.node), {}).setdefault(finding, []).append(edit)
        changes, left = [], [finding for finding in self.findings if finding not in self.fixable]
        for source, found in by_file.items():
            try:
                wanted = [edit for repair in found.values() for edit in repair]
                changes.append(Change(source, *edits.rewrite(source, wanted), [*found]))
            except (ValueError, SyntaxError, RecursionError) as error:
                why = f"\nThe file was not rewritten: {error}."
                left += [dataclasses.replace(item, fix=item.fix + why) for item in found]
        return changes, sorted(left, key=_order)


def summarise_changes(changes: list[Change], left: list[Finding], is_written: bool) -> str:
    fixed = counted(len({finding for change in changes for finding in change.fixed}), "fault")
    what = f"{fixed} in {counted(len(changes), 'file')}"
    text = f"Repaired {what}." if is_written else f"--write would repair {what}."
    text = text if changes else "Nothing was changed." if is_written else "Nothing to change."
    return text + (f" {len(left)} left to fix by hand, listed above." if left else "")


def check_paths(paths: Iterable[str], progress: Progress | None = None) -> Result:
    """Check these files and folders without running any of their code."""
    # The trees are millions of objects that all stay alive, so garbage collection only costs time.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        return _check(list(paths), progress)
    finally:
        gc.freeze()  # This pair moves the trees to the oldest generation, which is seldom visited.
        gc.unfreeze()
        if was_collecting:
            gc.enable()


def _check(paths: list[str], progress: Progress | None) -> Result:
    project = Project(paths, progress)
    if not project.sources:
        raise ArgumentError(f"There is no Python file or notebook in {', '.join(paths)}")
    checked = set(project.sources)
    found = [one for one in run_all(Inventory(project)) if nodes.source(one.node) in checked]
    # One value may be at fault in several classes. It is reported once, and repaired in all.
    groups: dict[tuple[object, str], list[Violation]] = {}
    for one in sorted(found, key=lambda one: (SEVERITIES.index(one.severity), not one.edits)):
        if not nodes.source(one.node).ignores(one.node, one.code):
            groups.setdefault((one.node, one.code), []).append(one)
    findings: dict[Finding, list[Edit]] = {}
    for group in groups.values():
        findings.setdefault(_finding(group[0]), []).extend(e for one in group for e in one.edits)
    editable = {source for source in checked if not any(p.uses_old_async for p in source.problems)}
    fixable = {
        finding: repair
        for finding, repair in findings.items()
        if repair and all(nodes.source(edit.node) in editable for edit in repair)
    }
    for source in list(project.unparsed):
        source.parse()  # no rule needed this file, but its syntax errors are still reported
    unparsed = [_unparsed_finding(s.path, p) for s in project.sources for p in s.problems]
    return Result(len(checked), sorted([*findings, *unparsed], key=_order), fixable)


def _finding(violation: Violation) -> Finding:
    code, severity, node, where, message, fix, _ = violation
    cell, line = nodes.source(node).locate(nodes.line(node))
    return Finding(code, severity, where, message, fix, nodes.source(node).path, line, cell.number)


def _unparsed_finding(path: str, problem: Problem) -> Finding:
    what, python = "cell" if problem.cell else "file", "Python {}.{}".format(*sys.version_info)
    reason = problem.reason.rstrip(".")
    message = f"This {what} was not checked: {reason}{'' if reason.endswith('?') else '.'}"
    fix = f"Repair it so that {python} can read it, or leave it out."
    if problem.uses_old_async:
        message = f"This {what} cannot run or be migrated: async is a keyword since Python 3.7."
        fix = "Write non_blocking= for async=."
    elif problem.is_syntax and not reason.startswith("Missing parentheses"):  # that is Python 2
        message += f" Its syntax may be newer than {python}, which runs mpdata."
        fix = "Run mpdata with the Python that runs this code, or repair it, or leave it out."
    # A notebook still runs without its scratch cells, and a newer Python may run the file.
    severity = WARNING if problem.cell or problem.looks_newer else ERROR
    return Finding("MP100", severity, path, message, fix, path, problem.line, problem.cell)


def _order(finding: Finding) -> tuple[str, int, int, str]:
    return finding.file or "", finding.cell or 0, finding.line or 0, finding.code
