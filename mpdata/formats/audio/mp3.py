"""MP3 and the other layers of MPEG audio.

libsndfile stops at the length that a file claims, or at a guess, and its decoder prints errors
after a seek. So the frames are found here, and libsndfile decodes only those that a span needs.
"""

import functools
import io
import os
from array import array
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from mpdata.formats.audio import chunks, libsndfile, mpeg, parts, tags
from mpdata.formats.audio.decoder import AUDIO_DECODERS, AudioDecoder
from mpdata.formats.signals import Signal
from mpdata.storage.store import Store

if TYPE_CHECKING:
    from soundfile import SoundFile

SUFFIXES = (".mp3", ".mp2")
WAV_TAGS = (b"\x50\0", b"\x55\0")
RESERVOIR = 511  # A frame's main data may start this many bytes back, in earlier frames.
RUN_UP = 2  # Frames to decode and discard, so that the filters hold what a full decode's do.
PHASE = 8  # The filter bank's rounding repeats after this many frames.
COUNTED = 2**16  # The frames of a file up to this size are always counted.
# The plan of a file that libsndfile reads rightly from its start, which is quicker for early spans.
AS_STATED, EARLY = "as stated", 2**14


@AUDIO_DECODERS.register
class Mp3(AudioDecoder):
    suffixes = SUFFIXES

    def recognises(self, head: bytes) -> bool:
        is_in_wav = head[8:16] == b"WAVEfmt " and head[20:22] in WAV_TAGS
        return is_in_wav or mpeg.parse(head[:4]) is not None

    def read_header(self, store: Store, path: str) -> Signal:
        """The frames are counted, unless a Xing frame accounts for all bytes of a large file."""
        with closing(self.open(store, path)) as frames:
            if not (samples := frames.stated_samples()):
                samples = frames.count()
                frames.check_rest()
            form, plan = frames.recordings[0].form, AS_STATED if frames.is_as_stated() else ""
            return Signal(path, 0, samples, form.channels, form.rate, plan=plan)

    def open(self, store: Store, path: str) -> "Frames":
        return Frames(store, path)

    def decode(self, handle: "Frames", signal: Signal, start: int, stop: int) -> np.ndarray:
        if signal.plan == AS_STATED and start < EARLY:
            with libsndfile.open_part(handle.store, signal.path) as sound:
                sound.seek(0)  # soundfile.read does, and it changes the rounding.
                return _read(sound, start, stop).T
        found = handle.count(stop if stop < signal.samples else None)
        if found < stop or (found > signal.samples == stop):
            raise ValueError(
                f"its frames hold {found:,} samples, not the {signal.samples:,} that its header "
                "states. Encode it again, or make the dataset anew"
            )
        pieces = [np.empty((0, signal.channels), np.float32)]
        for recording in handle.recordings:
            first, last = recording.span()
            if max(start, 0) < min(stop, last - first):
                span = first + max(start, 0), min(first + stop, last)
                pieces.append(_decode(handle.file, recording, *span))
            start, stop = start - (last - first), stop - (last - first)
        return (pieces[1] if len(pieces) == 2 else np.concatenate(pieces)).T


@dataclass
class Recording:
    """One of the files that were joined, and where each of its frames starts and ends."""

    form: mpeg.Form
    xing: mpeg.Xing
    starts: "array[int]" = field(default_factory=lambda: array("q"))
    ends: "array[int]" = field(default_factory=lambda: array("q"))

    def span(self) -> tuple[int, int]:
        return self.xing.span(self.form, len(self.starts))


class Frames:
    """The frames of a file, found only as far as they are needed."""

    def __init__(self, store: Store, path: str) -> None:
        self.store, self._path = store, path
        self.recordings: list[Recording] = []
        self._runs: Iterator[mpeg.Run] | None = None
        self._earlier = 0  # The samples of all recordings but the last.

    @functools.cached_property
    def file(self) -> BinaryIO:
        return self.store.open(self._path)

    def close(self) -> None:
        if "file" in vars(self):
            self.file.close()

    def check_rest(self) -> None:
        """Refuse a file that holds other audio after its last frame."""
        if ends := self.recordings[-1].ends:
            parts.refuse_other_formats(self.file, ends[-1], self._extent()[1], "MP3")

    def is_as_stated(self) -> bool:
        """Whether the frames were counted, and are those of the Xing frame and all of the file."""
        xing, size = self.recordings[0].xing, self.file.seek(0, os.SEEK_END)
        is_all = xing.size == size - tags.skip(self.file, 0)
        return is_all and 0 < xing.frames == len(self.recordings[0].starts)

    def stated_samples(self) -> int:
        """The length that the Xing frame gives, or 0 if there is reason to doubt it."""
        start, end = self._extent()
        head = tags.read_at(self.file, start, mpeg.LARGEST_FRAME)
        if end - start <= COUNTED or not (parsed := mpeg.parse(head[:4])):
            return 0
        form, size = parsed
        if not (xing := mpeg.xing_in(form, head[:size])) or xing.size != end - start:
            return 0
        # The bit rate that the counts imply must be one that frames can have.
        rates = mpeg.BIT_RATES[form.samples == 1152, 3]
        implied = (xing.size - size) * form.rate / max(1, xing.frames * form.samples) / 125
        if not rates[0] * 0.99 < implied < rates[-1] * 1.01:
            return 0
        if b"Info" in head[:40] and min(abs(implied / rate - 1) for rate in rates) > 0.005:
            return 0  # "Info" stands for a constant bit rate.
        self.recordings.append(Recording(form, xing))
        first, last = xing.span(form, xing.frames)
        return last - first

    def count(self, enough: int | None = None) -> int:
        """Find frames until there are enough samples, or no more. Returns how many there are."""
        if self._runs is None:
            self._runs, self.recordings, self._earlier = (
                mpeg.runs(self.file, *self._extent()),
                [],
                0,
            )
        try:
            # The end of a recording is trimmed only if its Xing frame is right, so look past it.
            while enough is None or self._samples() < enough + 4 * 1152:
                if (run := next(self._runs, None)) is None:
                    break
                self._add(run)
        except BaseException:
            self._runs = None  # The next read must meet the same error.
            raise
        if not self.recordings:
            raise ValueError("it holds no MPEG audio frames")
        return self._samples()

    def _samples(self) -> int:
        first, last = self.recordings[-1].span() if self.recordings else (0, 0)
        return self._earlier + last - first

    def _add(self, run: mpeg.Run) -> None:
        last = self.recordings[-1] if self.recordings else None
        if last and run.form[:2] != last.form[:2]:
            raise parts.mixed(last.form[:2], run.form[:2])
        follows_gap = bool(last and last.ends and last.ends[-1] != run.bounds[0])
        if last and not run.xing and follows_gap and len(last.ends) < last.xing.frames - 1:
            raise ValueError(f"it is damaged: frames are missing at byte {last.ends[-1]:,}")
        if not last or run.xing or run.form != last.form:
            self._earlier = self._samples()
            self.recordings.append(last := Recording(run.form, run.xing or mpeg.Xing()))
        last.starts.extend(run.bounds[:-1])
        last.ends.extend(run.bounds[1:])

    def _extent(self) -> tuple[int, int]:
        start, end = tags.skip(self.file, 0), self.file.seek(0, os.SEEK_END)
        if tags.read_at(self.file, start, 4) == b"RIFF":
            start = chunks.samples_at(self.file, start, end)
        return start, tags.trim(self.file, start, end)


def _decode(file: BinaryIO, recording: Recording, start: int, stop: int) -> np.ndarray:
    """Samples ``start`` to ``stop`` of the recording's frames, as ``[samples, channels]``."""
    form, starts, ends = recording.form, recording.starts, recording.ends
    first = heard = max(0, start // form.samples - RUN_UP)
    last, held = -(-stop // form.samples), 0
    while first and ((held < RESERVOIR and form.layer == 3) or first % PHASE):
        first -= 1
        held += ends[first] - starts[first] - 6 - form.side_info
    base = starts[first]
    data = bytearray(tags.read_at(file, base, ends[last - 1] - base))
    if form.layer == 3:
        _silence(data, form, [(starts[n] - base, ends[n] - base) for n in range(first, heard)])
    if starts[first + 1 : last] != ends[first : last - 1]:
        data = bytearray().join(data[starts[n] - base : ends[n] - base] for n in range(first, last))
    # libsndfile looks at a second frame, and guesses the length from the size of the first.
    size = ends[first] - base
    data += data[:4].ljust(size, b"\0") + bytes(max(0, (last - first + 2) * (size + 1) - len(data)))
    with libsndfile.open_stream(io.BytesIO(data)) as sound:
        return _read(sound, start - first * form.samples, stop - first * form.samples)


def _read(sound: "SoundFile", start: int, stop: int) -> np.ndarray:
    samples = sound.read(stop, dtype="float32", always_2d=True)
    if len(samples) < stop:
        raise ValueError("some of its frames are damaged")
    return samples[start:]


def _silence(data: bytearray, form: mpeg.Form, frames: list[tuple[int, int]]) -> None:
    """Make these frames decode to nothing, and only pass on the bytes that later ones need."""
    held, bits = 0, 9 if form.samples == 1152 else 8
    for start, end in frames:
        side = start + (4 if data[start + 1] & 1 else 6)  # A checksum may follow the header.
        back = min(held, 2**bits - 1) << 16 - bits
        # The last bit has no effect, except that no frame with it is taken for a Xing frame.
        data[side : side + form.side_info] = back.to_bytes(2, "big") + bytes(form.side_info - 2)
        data[side + form.side_info - 1] = 1
        held += end - side - form.side_info
