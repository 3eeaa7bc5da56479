"""What is known of a stored signal before any of its samples is read."""

import os
import stat
from typing import NamedTuple

from mpdata.errors import unreadable

# Values of ``stream`` other than a position in the file.
AT_OFFSET, BY_H5PY = -1, -2


class Signal(NamedTuple):
    """Samples over time, in an audio file or a stored array. It fits one row of a ``Records``.

    Features are signals too: their bins are ``channels`` and their frames are ``samples``.
    """

    path: str
    stamp: int  # from ``stamp_of``, taken before the header was read
    samples: int
    channels: int
    rate: int = 0  # 0 for an array, which has none
    dtype: str = "<f4"
    # The rest locates an array, or plain samples in an audio file.
    key: str = ""
    offset: int = 0  # of the first value: in the file, or in the inflated stream
    stream: int = AT_OFFSET  # where the deflated stream begins in the file, if there is one
    interleaved: int = 0  # 1 if the channels of one sample lie side by side
    pcm: str = ""  # how an audio file stores a plain sample, such as "<i3"; else it needs decoding

    @property
    def name(self) -> str:
        return array_name(self.path, self.key)

    def check_unchanged(self) -> None:
        check_unchanged(self.path, self.stamp)


def array_name(path: str, key: str) -> str:
    return f"{path}[{key!r}]" if key else path


def check_unchanged(path: str, stamp: int) -> None:
    check_status(path, os.stat(path), stamp)


def check_status(path: str | bytes, status: os.stat_result, stamp: int) -> None:
    if _stamp(status) != stamp:
        path = os.fsdecode(path)
        _require_content(path, status)
        raise unreadable(path, "it changed after the dataset was made. Make it anew.")


def stamp_of(path: str) -> int:
    """A number that changes when the file does. It refuses what cannot hold a signal."""
    status = os.stat(path)
    _require_content(path, status)
    return _stamp(status)


def _stamp(status: os.stat_result) -> int:
    return (status.st_mtime_ns + status.st_size * 0x9E3779B97F4A7C15) & (2**63 - 1)


def _require_content(path: str, status: os.stat_result) -> None:
    if not stat.S_ISREG(status.st_mode):  # opening a pipe would hang
        raise unreadable(path, "it is not a regular file")
    if status.st_size == 0:
        raise unreadable(path, "the file is empty")
