"""What `check` found: one fault, its place and its fix, as text and as JSON."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any, TextIO

from mpdata.formats.drawing import counted, printable

ERROR, WARNING, NOTE = "error", "warning", "note"
SEVERITIES = (ERROR, WARNING, NOTE)  # the worst first
_COLOURS = {ERROR: "1;31", WARNING: "1;33", NOTE: "1;36"}


@dataclasses.dataclass(frozen=True)
class Finding:
    """One fault. ``where`` names the value at fault, such as ``dataset.transform.lock``."""

    code: str
    severity: str
    where: str
    message: str
    fix: str
    file: str | None = None
    line: int | None = None
    cell: int | None = None  # in a notebook, where ``line`` counts from the top of this cell

    def text(self, colour: bool = False) -> str:
        """``file:line: CODE severity: message``, then the fix. With no file, ``where`` leads."""

        def paint(words: str, style: str) -> str:
            return f"\x1b[{style}m{words}\x1b[0m" if colour else words

        place = self.file or self.where
        if self.cell:
            place += f":cell {self.cell}"
        if self.file and self.line:
            place += f":{self.line}"
        label = paint(f"{self.code} {self.severity}", _COLOURS[self.severity])
        head = f"{paint(printable(place), '1')}: {label}: {_indented(self.message)}"
        return f"{head}\n  {paint('fix:', '32')} {_indented(self.fix)}"

    def to_dict(self) -> dict[str, Any]:
        """The fields, ready for ``json.dumps``."""
        return dataclasses.asdict(self)

    def __str__(self) -> str:
        return self.text()


def by_severity(findings: Sequence[Finding]) -> str:
    """Such as "2 errors, 1 note", or empty if there are none."""
    counts = {name: sum(one.severity == name for one in findings) for name in SEVERITIES}
    return ", ".join(counted(count, name) for name, count in counts.items() if count)


def wants_colour(stream: TextIO) -> bool:
    """Whether the stream is a terminal whose user has not turned colour off."""
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def _indented(words: str) -> str:
    return "\n    ".join(map(printable, words.split("\n")))
