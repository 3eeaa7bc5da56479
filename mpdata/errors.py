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
    """One bad or doubtful file, or one row of a list.

    Attributes:
        path: The file. For a row, it is the list that holds the row.
        cause: What is wrong.
        line: The row's line number in the list, or None for a file.
    """

    __slots__ = ()

    def __new__(cls, path: str, cause: str, line: int | None = None) -> "Problem":
        return super().__new__(cls, without_secrets(path), without_secrets(cause), line)


class MpdataError(Exception):
    """The base class of every error that mpdata raises.

    Passwords and query strings are removed from any URL in the message.

    Args:
        *args: The message, as for any exception.

    Example:
        >>> try:
        ...     mpdata.ArrayDataset("missing.npy")
        ... except mpdata.MpdataError as error:
        ...     print(type(error).__name__)
        RecordError
    """

    def __init__(self, *args: object) -> None:
        super().__init__(*(without_secrets(a) if isinstance(a, str) else a for a in args))


class ArgumentError(MpdataError, ValueError):
    """An argument has a value that cannot work. The message names the argument.

    It is also a ``ValueError``.

    Example:
        >>> try:
        ...     mpdata.LazyFileDataset(seed=-1)
        ... except mpdata.ArgumentError as error:
        ...     print(error)
        seed must be an int of at least 0, not -1.
    """


class RecordError(MpdataError, ValueError):
    """Bad rows or files were found while a dataset was being constructed.

    The message names the first few, and ``problems`` has them all. It is also a ``ValueError``.
    Each argument after the message is kept as an attribute of the same name.

    Args:
        message: What is wrong, and how to fix it.
        problems: The ``path``, ``cause`` and ``line`` of each bad file or list row.
        can_skip: Whether the rest of the data could be read if those were left out.
        needs: An argument of the dataset that would solve the problem, if one is known.

    Example:
        >>> np.save("good.npy", np.arange(3))
        >>> open("empty.npy", "w").close()
        >>> try:
        ...     mpdata.ArrayDataset(["good.npy", "empty.npy"])
        ... except mpdata.RecordError as error:
        ...     print([problem.path for problem in error.problems])
        ['...empty.npy']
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
    """A file is missing, damaged or changed at the moment that it is read.

    The message names the file and, if an item was being read, its index. It is also an ``OSError``.
    Each argument after the message is kept as an attribute of the same name.

    Args:
        message: The whole message.
        path: The file that could not be read.
        reason: What is wrong with the file, without its name. The default is the message.

    Example:
        >>> dataset = mpdata.LazyFileDataset(["missing.npy"])
        >>> try:
        ...     dataset.handle(0)
        ... except mpdata.ReadError as error:
        ...     print(error)
        Cannot read ...missing.npy: ...
    """

    def __init__(self, message: str, path: str | None = None, reason: str = "") -> None:
        super().__init__(message)
        self.path = without_secrets(path) if isinstance(path, str) else path
        self.reason = without_secrets(reason or message)


class TransferError(MpdataError):
    """A value cannot be sent to a worker, or back from one. The message says which value.

    Example:
        >>> import pickle
        >>> dataset = mpdata.LazyFileDataset()
        >>> dataset.rows = (row for row in range(3))  # a generator cannot be copied
        >>> try:
        ...     pickle.dumps(dataset)
        ... except mpdata.TransferError as error:
        ...     print("dataset.rows" in str(error))
        True
    """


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
