"""Spans of the signals that lie plainly in their files: PCM and float WAV, and stored arrays.

Each read opens the file and closes it again. That costs about as much as checking that a kept
handle's file is unchanged, and leaves nothing to evict, to inherit or to share between threads.
"""

import functools
import os
import struct

import numpy as np

from mpdata.errors import ReadError, unreadable
from mpdata.formats.signals import AT_OFFSET, Signal, check_status

PAGE = 4096
# Not blocking, or a pipe that took the file's place would hang the open.
FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0) | getattr(os, "O_NONBLOCK", 0)
LARGEST_READ = 2**30
# Stamp, offset, samples, channels, interleaved, is audio, stored type. The path follows.
PLACE = struct.Struct("<qqqq??4s")


def place_of(signal: Signal) -> bytes:
    """What ``read_span`` needs, as one value that is quick to fetch from a table.

    It is empty for a signal that needs a decoder.
    """
    stored = signal.pcm if signal.rate else signal.dtype
    if not stored or signal.stream != AT_OFFSET:
        return b""
    where = signal.stamp, signal.offset, signal.samples, signal.channels, signal.interleaved
    return PLACE.pack(*where, signal.rate, stored.ljust(4).encode()) + os.fsencode(signal.path)


def read_span(place: bytes, start: int, stop: int) -> np.ndarray:
    """Samples ``start`` to ``stop`` as ``[channels, samples]``, as the file's reader gives them."""
    stamp, offset, samples, channels, interleaved, is_audio, stored = PLACE.unpack_from(place)
    path, count = place[PLACE.size :], stop - start
    dtype, native, width = _types(stored)
    try:
        file = os.open(path, FLAGS)
        try:
            if interleaved:
                strides = width, channels * width
                size = count * strides[1]
                data = read_bytes(file, size, offset + start * strides[1])
            elif (samples - count) * width <= PAGE:
                # The system reads whole pages, so skipping gaps this small would only add calls.
                strides = samples * width, width
                size = max(0, (channels - 1) * samples + count) * width
                data = read_bytes(file, size, offset + start * width)
            else:
                strides = count * width, width
                size = channels * strides[0]
                firsts = range(start, start + channels * samples, samples)
                data = b"".join([read_bytes(file, strides[0], offset + n * width) for n in firsts])
            # After the read, so that a change in the middle of it counts too.
            check_status(path, os.fstat(file), stamp)
        finally:
            os.close(file)
    except ReadError:
        raise
    except (OSError, MemoryError) as error:
        raise unreadable(os.fsdecode(path), error) from error
    if len(data) < size:
        raise unreadable(os.fsdecode(path), "the file ends before its samples do")
    if width == 3:  # take a neighbour's byte with each sample, as its lowest, and clear that
        data = data + b"\0" if stored.startswith(b">") else b"\0" + data
    values = np.ndarray((channels, count), dtype, data, 0, strides)
    if not is_audio:
        return values.astype(native, "C")
    return _as_float(values & -256 if width == 3 else values)


def _as_float(values: np.ndarray) -> np.ndarray:
    """Scale as libsndfile does."""
    kind = values.dtype.kind
    if kind == "f":
        with np.errstate(all="ignore"):  # a double may be too large, or a signalling NaN
            return values.astype(np.float32, "C")
    audio = values.astype(np.float32, "C")
    if kind == "u":
        audio -= 128
    audio *= _scale(values.itemsize)
    return audio


@functools.cache
def _scale(width: int) -> np.ndarray:
    return np.array(2.0 ** (1 - 8 * width), np.float32)  # numpy would convert a scalar each time


@functools.cache
def _types(stored: bytes) -> tuple[np.dtype, np.dtype, int]:
    """The dtype to view the bytes as, the same in native order, and the bytes in a value."""
    name = stored.decode().strip()
    dtype = np.dtype(name.replace("i3", "i4"))
    return dtype, np.dtype(dtype.newbyteorder("=").name), int(name[2:])


def read_bytes(file: int, size: int, offset: int) -> bytes:
    """So many bytes, or fewer if the file ends."""
    data = _pread(file, min(size, LARGEST_READ), offset)
    while (done := len(data)) < size:
        if not (more := _pread(file, min(size - done, LARGEST_READ), offset + done)):
            break
        data += more
    return data


def _seek_and_read(file: int, size: int, offset: int) -> bytes:
    os.lseek(file, offset, os.SEEK_SET)
    return os.read(file, size)


_pread = getattr(os, "pread", _seek_and_read)  # Windows has none
