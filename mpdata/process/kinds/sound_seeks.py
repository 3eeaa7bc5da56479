"""Seeks in Vorbis, Opus and MP3 that give the samples of a full decode.

libsndfile's own do not: a used decoder carries its state across one, a new decoder needs a run-up,
and a seek into the last page of an Ogg file lands on the wrong sample.
"""

import contextlib
import functools
import os
import struct
from typing import Any, BinaryIO

OGG_HEADER = 27
OGG_LARGEST_PAGE = OGG_HEADER + 255 + 255 * 255
# Samples to decode and discard, so that the decoder's state is that of a full decode.
MPEG_RUN_UP = 16384
OPUS_RUN_UP = 24000
VORBIS_LONGEST_BLOCK = 8192
UNKNOWN_LENGTH = 2**62
BLOCK = 2**16


def seek_limits(sound: Any, file: BinaryIO) -> tuple[int, int]:
    """The run-up that a new decoder needs, and the last sample to which it can seek."""
    if sound.subtype.startswith("MPEG_"):
        return MPEG_RUN_UP, sound.frames
    is_whole_ogg = sound.format == "OGG" and sound.frames < UNKNOWN_LENGTH
    if is_whole_ogg and (last_page := _last_page_samples(file)) is not None:
        run_up = OPUS_RUN_UP if sound.subtype == "OPUS" else 0
        return run_up, sound.frames - last_page - VORBIS_LONGEST_BLOCK
    return 0, 0  # A codec that is not known is read from its start.


def skip(sound: Any, count: int) -> int:
    """Decode and discard up to ``count`` samples. Returns how many there were."""
    done = 0
    while done < count and (step := len(sound.read(min(BLOCK, count - done), dtype="float32"))):
        done += step
    return done


def open_exact(source: Any, position: int = 0) -> Any:
    """A ``SoundFile`` whose seeks land on their sample."""
    import soundfile

    sound = soundfile.SoundFile(_rewound(source))
    if sound.format in ("OGG", "MP3"):
        with sound, contextlib.ExitStack() as stack:
            file = source if hasattr(source, "read") else stack.enter_context(open(source, "rb"))
            limits = seek_limits(sound, file)
        sound = _exact_class()(source, *limits)
    if position:
        sound.seek(position)
    return sound


def is_exact(sound: object) -> bool:
    return isinstance(sound, _exact_class())


def _rewound(source: Any) -> Any:
    if hasattr(source, "seek"):
        source.seek(0)
    return source


@functools.cache
def _exact_class() -> type:
    import soundfile

    class SoundFile(soundfile.SoundFile):
        def __init__(self, source: str | BinaryIO, run_up: int, last_seek: int) -> None:
            super().__init__(_rewound(source))
            self._run_up, self._last_seek = run_up, last_seek

        def seek(self, frames: int, whence: int = os.SEEK_SET) -> int:
            at = super().seek(0, os.SEEK_CUR)  # This leaves the decoder alone.
            target = frames + (0, at, self.frames)[whence]
            if target == at:  # soundfile seeks after each read.
                return at
            if not 0 <= target <= self.frames:
                return super().seek(frames, whence)  # It raises the usual error.
            begin = max(0, min(target - self._run_up, self._last_seek))
            if not begin <= at <= target:
                self.close()
                super().__init__(_rewound(self.name))
                at = super().seek(begin) if begin else 0
            return at + skip(self, target - at)

    return SoundFile


def _last_page_samples(file: BinaryIO) -> int | None:
    """At least the number of samples in the last page, or None if the file ends oddly."""
    file.seek(max(0, file.seek(0, os.SEEK_END) - 2 * OGG_LARGEST_PAGE))
    tail = file.read()
    pages: list[tuple[int, int]] = []
    end = begin = len(tail)
    while len(pages) < 2 and (begin := tail.rfind(b"OggS", 0, begin)) >= 0:
        table = begin + OGG_HEADER
        if table > end:
            continue
        segments = tail[table - 1]
        # Packets may hold the same four bytes, but a real page ends where the next begins.
        if table + segments + sum(tail[table : table + segments]) == end:
            pages.append(struct.unpack_from("<qI", tail, begin + 6))
            end = begin
    if len(pages) < 2:
        return None
    (last, stream), (previous, previous_stream) = pages
    return last - previous if stream == previous_stream and 0 <= previous <= last else None
