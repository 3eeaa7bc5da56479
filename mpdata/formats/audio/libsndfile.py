"""WAV, FLAC, Ogg and the other formats of libsndfile.

libsndfile seeks in nearly every codec, but in several it then gives other samples than a full
decode does. This module knows where a seek is safe. It also believes what a header claims, so
it is shown each recording of a file apart, with the header put right.
"""

import bisect
import functools
import itertools
import json
import os
import re
from typing import TYPE_CHECKING, Any, BinaryIO, cast

import numpy as np

from mpdata.formats.audio import chunks, flac, ogg, sphere, tags, wav
from mpdata.formats.audio.decoder import AUDIO_DECODERS, AudioDecoder
from mpdata.formats.audio.parts import Part, View, mixed
from mpdata.formats.signals import Signal
from mpdata.formats.spans import place_of, read_span
from mpdata.process.kinds.sound import SUFFIXES
from mpdata.process.kinds.sound_seeks import UNKNOWN_LENGTH, seek_limits, skip
from mpdata.storage.mounts import Storage
from mpdata.storage.store import EXCERPT_HEAD, Store

if TYPE_CHECKING:
    from soundfile import SoundFile

EXACT_SEEK = ("PCM_", "FLOAT", "DOUBLE", "ULAW", "ALAW", "IMA_ADPCM", "MS_ADPCM", "ALAC_")
# These pack PCM in blocks, and lose samples after a seek into the last one.
BLOCKED_FORMATS = ("PAF", "SDS")
COMPARED = 64
# The last is MP3 with a free bit rate, whose frames state no size.
MAGIC = re.compile(rb"RIF[FX]|RF64|riff|fLaC|OggS|FORM|caff|\.snd|NIST_|\xff[\xe2-\xff][\0-\x0b]")
FINDERS = {
    b"fLaC": flac.parts,
    b"OggS": ogg.parts,
    b"NIST": sphere.parts,
    **dict.fromkeys(chunks.FAMILIES, chunks.parts),
}
MOST_KINDS = 1000
SHORT_HEAD = 512
# By kind of WAV header: the bytes of a sample, and the fields of a ``Signal`` from channels on.
_confirmed: dict[bytes, tuple[int, tuple[Any, ...]]] = {}


@AUDIO_DECODERS.register
class Libsndfile(AudioDecoder):
    """The plan of a file that is not as it claims lists each ``Part`` with its samples."""

    suffixes = SUFFIXES
    priority = -1

    def recognises(self, head: bytes) -> bool:
        return MAGIC.match(head) is not None

    def read_header(self, store: Store, path: str) -> Signal:
        """libsndfile is asked once for each kind of plain WAV header, and for every other file."""
        with store.open(path) as file:
            head = file.read(SHORT_HEAD)  # More may cost a second request to a server.
            if head.startswith(b"RIFF") and b"data" not in head[:-8]:
                head += file.read(EXCERPT_HEAD - SHORT_HEAD)
            size = file.seek(0, os.SEEK_END)
        if known := recall(path, 0, head, size):
            return Signal(*known)
        signal = self._ask(store, path)
        if (kind := wav.kind(head, size)) and signal.pcm and len(_confirmed) < MOST_KINDS:
            shared, offset, length = kind
            if (offset, length) == (signal.offset, signal.samples * _width(signal)):
                _confirmed[shared] = _width(signal), signal[3:]
        return signal

    def _ask(self, store: Store, path: str) -> Signal:
        """The file is decoded only if its header has no length to trust."""
        with store.open(path) as file:
            start, end = tags.skip(file, 0), file.seek(0, os.SEEK_END)
            find = FINDERS.get(tags.read_at(file, start, 4))
            try:
                parts = find(file, start, end) if find else [Part(0, tags.trim(file, 0, end))]
            except chunks.TooLong as error:
                return _over_4_gib(store, path, error)
            if parts == [Part(0, end)]:
                return _describe(store, path, file, None)
        signals = []
        for part in parts:
            with _bytes_of(store, path, part) as file:
                signals.append(one := _describe(store, path, file, part))
            first = signals[0]
            if (one.channels, one.rate) != (first.channels, first.rate):
                raise mixed((first.channels, first.rate), (one.channels, one.rate))
        if len(parts) == 1 and first.pcm:
            return first
        plan = json.dumps([(one.samples, *part) for one, part in zip(signals, parts, strict=True)])
        samples = sum(one.samples for one in signals)
        return Signal(path, 0, samples, first.channels, first.rate, plan=plan)

    def open(self, store: Store, path: str) -> "Recordings":
        return Recordings(store, path)

    def decode(self, handle: "Recordings", signal: Signal, start: int, stop: int) -> np.ndarray:
        samples = handle.read(signal, start, stop)
        if len(samples) < stop - start:
            handle.close()
            raise ValueError(
                f"it ends before the {signal.samples:,} samples that its header states"
            )
        return samples.T


def recall(path: str, stamp: int, head: bytes, size: int) -> tuple[Any, ...] | None:
    """The values of a file's ``Signal``, if libsndfile has confirmed a file of its kind.

    The garbage collector passes over a plain tuple, but would walk a ``Signal`` again and again.
    """
    if (kind := wav.kind(head, size)) and (known := _confirmed.get(kind[0])):
        width, fields = known
        if not kind[2] % width:
            return (path, stamp, kind[2] // width, *fields)
    return None


def _width(plain: Signal) -> int:
    """The bytes of one sample in all channels."""
    return plain.channels * int(plain.pcm[2:])


def _describe(store: Store, path: str, file: BinaryIO, part: Part | None) -> Signal:
    with open_part(store, path, part) as sound:
        samples = sound.frames
        if sound.subtype.startswith("MPEG_") or samples >= UNKNOWN_LENGTH:
            samples = skip(sound, samples)
        signal = Signal(path, 0, samples, sound.channels, sound.samplerate)
        layout = wav.layout(file) if sound.format in ("WAV", "WAVEX", "RF64") else None
        if layout is None or layout[2:] != (sound.subtype, signal.channels, samples):
            return signal
        offset = layout.offset + (part.start if part else 0)
        plain = signal._replace(
            stamp=store.stamp(path), offset=offset, interleaved=1, pcm=layout.pcm
        )
        return plain if _reads_alike(store, plain, sound) else signal


def _over_4_gib(store: Store, path: str, error: chunks.TooLong) -> Signal:
    """Plain samples need no decoder, so only the start of such a file is shown to libsndfile."""
    if error.beginning.start == 0:
        with _bytes_of(store, path, error.beginning) as beginning:
            signal = _describe(store, path, beginning, error.beginning)
        if signal.pcm:
            return signal._replace(samples=error.size // _width(signal))
    raise error


def _reads_alike(store: Store, plain: Signal, sound: "SoundFile") -> bool:
    """Whether reading at offsets gives what libsndfile does, at the start, middle and end."""
    count = min(COMPARED, plain.samples)
    last = plain.samples - count
    for start in {0, last // 2, last}:
        sound.seek(start)
        ours = read_span(Storage([store]), place_of(plain), start, start + count)
        if ours.tobytes() != _read(sound, count).T.tobytes():
            return False
    return True


class Recordings:
    """The parts of one file as one signal. Only the part that was read last is open."""

    def __init__(self, store: Store, path: str) -> None:
        self._open = functools.partial(Seeker, store, path)
        self._seeker: Seeker | None = None
        self._part: Part | None = None
        self._parts: list[Part] = []
        self._bounds: list[int] = []

    def close(self) -> None:
        if self._seeker is not None:
            self._seeker.close()

    def read(self, signal: Signal, start: int, stop: int) -> np.ndarray:
        """``[samples, channels]``, with fewer samples if the file ends first."""
        if not signal.plan:
            return self._seeker_of(None).read(start, stop)
        if not self._parts:
            plan = json.loads(signal.plan)
            self._bounds = [0, *itertools.accumulate(row[0] for row in plan)]
            self._parts = [Part(*row[1:]) for row in plan]
        bounds, pieces = self._bounds, [np.empty((0, signal.channels), np.float32)]
        for n in range(bisect.bisect(bounds, start) - 1, bisect.bisect_left(bounds, stop)):
            first, last = max(start, bounds[n]) - bounds[n], min(stop, bounds[n + 1]) - bounds[n]
            if first < last:
                pieces.append(self._seeker_of(self._parts[n]).read(first, last))
        return np.concatenate(pieces)

    def _seeker_of(self, part: Part | None) -> "Seeker":
        if self._seeker is None or part is not self._part:
            self.close()
            self._seeker, self._part = self._open(part), part
        return self._seeker


class Seeker:
    """One recording, and how far before a span its decoder must start."""

    def __init__(self, store: Store, path: str, part: Part | None) -> None:
        self._open = functools.partial(open_part, store, path, part)
        self._sound = sound = self._open()
        self._exact = sound.subtype.startswith(EXACT_SEEK) and sound.format not in BLOCKED_FORMATS
        if not self._exact:
            with sound, _bytes_of(store, path, part) as file:
                self._run_up, self._last_seek = seek_limits(sound, file)

    def close(self) -> None:
        self._sound.close()

    def read(self, start: int, stop: int) -> np.ndarray:
        """``[samples, channels]``, with fewer samples if the file ends first."""
        if self._exact:
            if self._sound.closed:
                self._sound = self._open()
            try:
                self._sound.seek(start)
                return _read(self._sound, stop - start)
            except Exception:
                self.close()  # After one error, a FLAC decoder fails on undamaged parts too.
                raise
        begin = max(0, min(start - self._run_up, self._last_seek))
        with self._open() as sound:  # A used decoder carries state across a seek.
            if begin or sound.format == "MP3":  # soundfile.read seeks too, which changes rounding.
                sound.seek(begin)
            if sound.format in BLOCKED_FORMATS:  # A read cannot begin in their last block either.
                return _read(sound, stop)[start:]
            skip(sound, start - begin)
            return _read(sound, stop - start)


def _read(sound: "SoundFile", count: int) -> np.ndarray:
    return sound.read(count, dtype="float32", always_2d=True)


def _bytes_of(store: Store, path: str, part: Part | None) -> BinaryIO:
    return store.open(path) if part is None else cast(BinaryIO, View(store.open(path), part))


def open_part(store: Store, path: str, part: Part | None = None) -> "SoundFile":
    """One recording of a file, or the file as it is."""
    if part is not None or (local := store.local_path(path)) is None:
        return open_stream(_bytes_of(store, path, part))
    try:
        # As bytes, so that a name that is not valid UTF-8 opens too.
        return open_stream(local if os.name == "nt" else os.fsencode(local))
    except ValueError:
        store.open(path).close()  # libsndfile says "System error" where Python gives the cause.
        raise


def open_stream(source: str | bytes | BinaryIO) -> "SoundFile":
    """A sound file that does not seek between reads."""
    import soundfile

    try:
        return _stream_class()(source)
    except soundfile.LibsndfileError as error:
        raise ValueError(f"libsndfile cannot decode it: {error.error_string}") from None


@functools.cache
def _stream_class() -> type:
    import soundfile

    class Stream(soundfile.SoundFile):
        def seekable(self) -> bool:
            # Otherwise soundfile seeks after each read, which is slow in FLAC and resets MP3.
            return False

    return Stream
