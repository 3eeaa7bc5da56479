"""The errors that mpdata raises, and the wording that they share.

Each can be built from one string, because that is how torch rebuilds a worker's exception.
"""

import numbers
from collections.abc import Sequence
from typing import Any

SHOWN = 5


class MpdataError(Exception):
    """The base of every error that mpdata raises."""


class ArgumentError(MpdataError, ValueError):
    """An argument has a value that cannot work. The message names the argument."""


class RecordError(MpdataError, ValueError):
    """Rows or files do not make a valid data set. The message names the first bad ones."""


class ReadError(MpdataError, OSError):
    """A file cannot be read. The message names the file and, for an item, its index."""

    def __init__(self, message: str, path: str | None = None) -> None:
        super().__init__(message)
        self.path = path


class TransferError(MpdataError):
    """A value cannot go to another process. The message gives its attribute path."""


def unreadable(path: str, cause: object) -> ReadError:
    """The error for one file, where ``cause`` is an exception or a phrase."""
    if isinstance(cause, ReadError):
        return cause
    reason = getattr(cause, "strerror", None) or str(cause) or type(cause).__name__
    return ReadError(f"Cannot read {path}: {reason.replace(chr(10), ' ')}", path)


def listing(headline: str, problems: Sequence[str], fix: str) -> str:
    """A message that shows the first few of many problems, then the fix."""
    lines = [headline, *(f"  {problem}" for problem in problems[:SHOWN])]
    if len(problems) > SHOWN:
        lines.append(f"  ... and {len(problems) - SHOWN:,} more")
    return "\n".join([*lines, fix])


def whole_number(name: str, value: Any, minimum: int = 1) -> int:
    """The argument as an int, if it is one and at least ``minimum``."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise ArgumentError(f"{name} must be an int of at least {minimum}, not {value!r}.")
    return int(value)


def one_of(name: str, value: Any, *choices: str) -> str:
    """The argument, if it is among the choices."""
    if not isinstance(value, str) or value not in choices:
        raise ArgumentError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}.")
    return value
