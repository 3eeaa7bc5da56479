"""What is known of a stored signal before any of its samples is read."""

from typing import NamedTuple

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


def array_name(path: str, key: str) -> str:
    return f"{path}[{key!r}]" if key else path
