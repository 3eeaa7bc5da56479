"""The seam for files of arrays."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from mpdata.errors import unreadable, warn
from mpdata.formats.decoder import Decoder, decoder_for
from mpdata.formats.signals import AT_OFFSET, Signal, array_name
from mpdata.plugins import Registry
from mpdata.storage.store import Store


class StoredArray(NamedTuple):
    """An array's header, and where its values lie. ``Signal`` explains the shared fields."""

    path: str
    key: str  # Empty for a file that holds just one array, with no name.
    dtype: np.dtype
    shape: tuple[int, ...]
    offset: int = 0
    stream: int = AT_OFFSET
    fortran_order: bool = False
    stamp: int = 0
    note: str = ""  # What its user must be warned of, as words that follow its name.

    def as_signal(self, time_axis: int) -> Signal:
        """The array as channels over time. At most one other axis may be longer than 1."""
        others = [axis for axis, size in enumerate(self.shape) if axis != time_axis and size != 1]
        if not self.shape or len(others) > 1 or self.dtype.kind not in "iuf":
            raise unreadable(
                self.path,
                f"{self.key or 'its array'} is {self.dtype} of shape {self.shape}, "
                "not ints or floats along one or two axes",
            )
        if self.note:
            warn(f"{array_name(self.path, self.key)} {self.note}", stacklevel=2)
        return Signal(
            self.path,
            self.stamp,
            samples=self.shape[time_axis],
            channels=self.shape[others[0]] if others else 1,
            dtype=self.dtype.str,
            key=self.key,
            offset=self.offset,
            stream=self.stream,
            interleaved=int(not others or (time_axis < others[0]) != self.fortran_order),
        )


class ArrayDecoder(Decoder, Protocol):
    """A new format subclasses this, and is decorated with ``@ARRAY_DECODERS.register``."""

    def read_header(self, store: Store, path: str, keys: Sequence[str] | None) -> list[StoredArray]:
        """The file's arrays, or those of ``keys`` that it has. The caller fills in the stamps."""

    def open(self, store: Store, path: str, key: str) -> Any:
        """An object that slices as the array would. Only a ``BY_DECODER`` array needs one."""
        raise unreadable(path, "its format changed after the dataset was made")

    def damaged(self, store: Store, path: str, keys: Iterable[str]) -> list[str]:
        """Which of these arrays fail a checksum that reading a part of them would not test."""
        return []


ARRAY_DECODERS: Registry[ArrayDecoder] = Registry(__package__)


def stored_arrays(store: Store, path: str, keys: Sequence[str] | None = None) -> list[StoredArray]:
    """Describe a file's arrays from headers alone. Nothing is unpickled."""
    stamp = store.stamp(path)
    found = decoder_for(ARRAY_DECODERS, store, path).read_header(store, path, keys)
    return [array._replace(stamp=stamp) for array in found]
