"""Identity and camera labels: which values are valid, and which numbers they get."""

import re
import reprlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from mpdata.errors import warn
from mpdata.process.records.table import Records

UNLABELLED = -1
LOWEST, HIGHEST = -(2**63), 2**63 - 1
PASS_INTS = "Pass ints, or coerce=True to convert them."
USE_LABEL = "To use the labels as the names of classes, pass label={!r} instead."
CORRECT = "Correct those rows, or leave them out."

Label = int | str
_DIGITS = re.compile(r"\s*([+-]?[0-9]{1,40})(\.0*)?\s*")


class Lost(NamedTuple):
    """What a spreadsheet wrote in place of an id. As a name it would merge different ids."""

    text: str


def label(value: object) -> Label | None:
    """The value as a plain int or a name, or None if that would lose something."""
    if type(value) is int:
        return value if LOWEST <= value <= HIGHEST else None
    if isinstance(value, str):
        return str.__str__(value) if value.strip() else None
    if isinstance(value, bool | np.bool_ | np.timedelta64 | np.datetime64):
        return None
    if isinstance(value, int | np.integer):
        return label(int(value))
    if isinstance(value, float | np.floating):
        # From here on floats skip integers, so two ids may have become one already.
        exact = 2 ** (np.finfo(type(value)).nmant + 1)
        return label(int(value)) if float(value).is_integer() and abs(value) < exact else None
    if getattr(value, "ndim", None) == 0 and hasattr(value, "item"):  # a tensor of one number
        return label(value.item())
    return None


def faults(values: Sequence[Any], coerce: bool) -> Iterator[tuple[int, str]]:
    """The row and the fix of each invalid value."""
    if all(map(_is_int_type, set(map(type, values)))):
        try:
            np.fromiter(map(int, values), np.int64)
        except OverflowError:
            pass
        else:
            return
    for row, value in enumerate(values):
        if label(value) is None:
            yield row, CORRECT
        elif not coerce and not _is_int_type(type(value)):
            yield row, PASS_INTS


def is_name(value: object) -> bool:
    """Whether it is text that spells no number."""
    return isinstance(value, str) and bool(value.strip()) and not _DIGITS.fullmatch(value)


def describe(value: object) -> str:
    """What is wrong with an invalid value, to follow "pid is"."""
    if value is None:
        return "None, not an int"
    if isinstance(value, Lost):
        return f"{value.text!r}, which stands for a missing or rounded value"
    if _is_int_type(type(value)):
        return "an int that does not fit 64 bits"
    kind = "string" if isinstance(value, str) else type(value).__name__
    return f"the {kind} {reprlib.repr(value)}, not an int"


def _is_int_type(kind: type) -> bool:
    return issubclass(kind, int | np.integer) and kind not in (bool, np.timedelta64)


def numbering(name: str, labels: Iterable[Label], relabel: bool) -> dict[Label, int]:
    """A number for each distinct label. Lists that share ids must be numbered in one call."""
    distinct = set(labels)
    numbers: dict[Label, int] = {each: each for each in distinct if isinstance(each, int)}
    names: list[str] = []
    spellings: dict[int, list[str]] = {}
    for text in (each for each in distinct if isinstance(each, str)):
        digits = _DIGITS.fullmatch(text)
        if digits and LOWEST <= int(digits[1]) <= HIGHEST:
            spellings.setdefault(int(digits[1]), []).append(text)
        else:
            names.append(text)

    clashes = []
    for number, texts in spellings.items():
        keeper = min(texts, key=lambda text: (len(text), text))
        numbers[keeper] = number
        if len(texts) > 1:
            clashes.append(sorted(texts))
            names += [text for text in texts if text != keeper]
    if clashes:
        warn(
            f"The {name}s {' and '.join(map(repr, min(clashes)))} spell the same number, and are "
            "kept as different ids. If they are one, convert the column to ints yourself.",
            stacklevel=4,
        )

    taken = set(numbers.values())
    free = max(max(taken, default=-1) + 1, 0)
    if free + len(names) > HIGHEST:
        free = 0
    for text in sorted(names):
        while free in taken:
            free += 1
        numbers[text] = free
        free += 1

    if relabel:
        rank = {old: new for new, old in enumerate(sorted(set(numbers.values()) - {UNLABELLED}))}
        return {each: rank.get(number, UNLABELLED) for each, number in numbers.items()}
    return numbers


def pack(numbers: dict[Label, int]) -> Records:
    """A numbering as a table, which workers share instead of each getting a copy."""
    return Records.from_columns(
        {
            "label": list(map(str, numbers)),
            "is_text": np.array([isinstance(each, str) for each in numbers], np.int64),
            "number": np.fromiter(numbers.values(), np.int64),
        }
    )


def unpack(table: Records) -> dict[Label, int]:
    rows = sorted(table, key=lambda row: (row[2], row[1]))
    return {(text if is_text else int(text)): number for text, is_text, number in rows}
