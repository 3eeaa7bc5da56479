"""What is known of a stored signal before any of its samples is read."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

# The values of ``stream`` that are not a position in the file.
AT_OFFSET, BY_DECODER = -1, -2


class Signal(NamedTuple):
    """Samples over time, in an audio file or a stored array. It fits one row of a ``Records``.

    Features are signals too: their bins are ``channels`` and their frames are ``samples``.
    """

    path: str
    stamp: int  # The store's stamp, taken before the header was read.
    samples: int
    channels: int
    rate: int = 0  # An array has none.
    dtype: str = "<f4"
    # The rest locates an array, or plain samples in an audio file.
    key: str = ""
    offset: int = 0  # Where the first value is, in the file or in the inflated stream.
    stream: int = AT_OFFSET  # Where the deflated stream begins in the file, if there is one.
    interleaved: int = 0  # 1 if the channels of one sample lie side by side.
    pcm: str = ""  # The type of a plain sample, such as "<i3". Empty if the audio needs decoding.
    plan: str = ""  # What a decoder learnt at indexing and needs for reading, in its own notation.

    @property
    def name(self) -> str:
        return array_name(self.path, self.key)


class Signals:
    """Many signals, as an array for each field of ``Signal``."""

    def __init__(self, columns: Iterable[np.ndarray]) -> None:
        self.columns = dict(zip(Signal._fields, columns, strict=True))

    @classmethod
    def of(cls, signals: Iterable[Sequence[Any]]) -> "Signals":
        return cls(as_columns(list(signals)) or [as_column([])] * len(Signal._fields))

    def __len__(self) -> int:
        return len(self.columns["path"])

    def __getitem__(self, row: int) -> Signal:
        return Signal._make(column.item(row) for column in self.columns.values())

    def __iter__(self) -> Iterator[Signal]:
        columns = (column.tolist() for column in self.columns.values())
        return map(Signal._make, zip(*columns, strict=True))

    def take(self, rows: np.ndarray) -> "Signals":
        """Those that a mask or some indices select."""
        return Signals(column[rows] for column in self.columns.values())

    def one_of_each(self, field: str) -> list[Signal]:
        """A signal for each value that a field has."""
        values = self.columns[field].tolist()
        return [self[values.index(value)] for value in set(values)]


def as_columns(rows: Sequence[Sequence[Any]]) -> list[np.ndarray]:
    """The columns of equally long rows. ``zip`` would make an iterator for each row."""
    values, width = list(itertools.chain.from_iterable(rows)), len(rows[0]) if rows else 0
    return [as_column(values[at::width]) for at in range(width)]


def as_column(values: Sequence[Any]) -> np.ndarray:
    """An array that gives back the same values: of 64-bit ints if it can be, or else of objects."""
    if all(type(first) is int for first in values[:1]) and set(map(type, values)) <= {int}:
        with contextlib.suppress(OverflowError):
            return np.fromiter(values, np.int64, len(values))
    return np.fromiter(values, object, len(values))


def array_name(path: str, key: str) -> str:
    return f"{path}[{key!r}]" if key else path
