"""The errors that mpdata raises, and the wording that they share.

Each can be built from one string, because that is how torch rebuilds a worker's exception.
"""

import copy
import numbers
import re
import warnings
from collections.abc import Sequence
from typing import NamedTuple

SHOWN = 5
IN_MEMORY = "the source"  # It stands for the path of a list where rows were given instead.


def without_secrets(text: str) -> str:
    """The text, with no ``user:password@`` and no query in any of its URLs."""
    if ":/" not in text:
        return text
    text = re.sub(r"(?<=://)[^/?\s]*@|(?<=:/)~[\w=-]+@", "", text)  # pathlib leaves one slash.
    # Outside the web a ? may be a wildcard. What ends the sentence or the quotation stays.
    query = r"(?i)(https?:/[^?\n]*|://[^?\n]*(?=\?\S*=))\?\S*[^\s'\"),.:;\]]"
    return re.sub(query, r"\1", text)


def warn(message: str, stacklevel: int = 1) -> None:
    """``warnings.warn``, for a message that may name a URL."""
    warnings.warn(without_secrets(message), stacklevel=stacklevel + 1)


class _Problem(NamedTuple):
    path: str
    cause: str
    line: int | None = None


class Problem(_Problem):
    """A bad or doubtful file or row. For a row, ``path`` is the list and ``line`` is set."""

    __slots__ = ()

    def __new__(cls, path: str, cause: str, line: int | None = None) -> "Problem":
        return super().__new__(cls, without_secrets(path), without_secrets(cause), line)


class MpdataError(Exception):
    """The base of every error that mpdata raises. None shows the credentials in a URL."""

    def __init__(self, *args: object) -> None:
        super().__init__(*(without_secrets(a) if isinstance(a, str) else a for a in args))


class ArgumentError(MpdataError, ValueError):
    """An argument has a value that cannot work. The message names the argument."""


class RecordError(MpdataError, ValueError):
    """Rows or files do not make a valid data set. The message names the first bad ones.

    Attributes:
        problems: The ``path``, ``cause`` and ``line`` of each bad file or list row that was found.
        can_skip: Whether leaving those out would let the rest be read.
        needs: An argument that would settle it, if one is known.
    """

    def __init__(
        self,
        message: str = "",
        problems: Sequence[Problem] = (),
        can_skip: bool = True,
        needs: str = "",
    ) -> None:
        super().__init__(message)
        self.problems, self.can_skip, self.needs = list(problems), can_skip, needs


class ReadError(MpdataError, OSError):
    """A file cannot be read. The message names the file and, for an item, its index.

    Attributes:
        path: The file.
        reason: What is wrong with it, without its name.
    """

    def __init__(self, message: str, path: str | None = None, reason: str = "") -> None:
        super().__init__(message)
        self.path = without_secrets(path) if isinstance(path, str) else path
        self.reason = without_secrets(reason or message)


class TransferError(MpdataError):
    """A value cannot go to another process. The message gives its attribute path."""


def unreadable(path: str, cause: object) -> ReadError:
    """The error for one file, where ``cause`` is an exception or a phrase."""
    if isinstance(cause, ReadError):
        return copy.copy(cause)  # ``raise ... from cause`` must not make an error its own cause.
    reason = getattr(cause, "strerror", None) or str(cause) or type(cause).__name__
    reason = reason.replace("\n", " ").removeprefix("Error : ")  # libsndfile starts some so.
    return ReadError(f"Cannot read {path}: {reason}", path, reason)


def line_of(path: str, line: int) -> str:
    """A line of a list, or a row of those in memory, as a message names it."""
    return f"row {line} of the source" if path == IN_MEMORY else f"{path}, line {line}"


def line_error(path: str, line: int, cause: str, can_skip: bool = True) -> RecordError:
    """The error for a line of a list. Pass ``can_skip=False`` if all lines share the fault."""
    return RecordError(f"{line_of(path, line)}: {cause}", [Problem(path, cause, line)], can_skip)


def listing(headline: str, problems: Sequence[str], fix: str) -> str:
    """A message that shows the first few of many problems, then the fix."""
    lines = [headline, *(f"  {problem}" for problem in problems[:SHOWN])]
    if len(problems) > SHOWN:
        lines.append(f"  ... and {len(problems) - SHOWN:,} more")
    return "\n".join([*lines, fix])


def whole_number(name: str, value: object, minimum: int = 1) -> int:
    """The argument as an int, if it is one and at least ``minimum``."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise ArgumentError(f"{name} must be an int of at least {minimum}, not {value!r}.")
    return int(value)


def one_of(name: str, value: object, *choices: str) -> str:
    """The argument, if it is among the choices."""
    if not isinstance(value, str) or value not in choices:
        raise ArgumentError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}.")
    return value
