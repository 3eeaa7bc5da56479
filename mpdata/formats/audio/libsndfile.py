"""WAV, FLAC, Ogg, MP3 and the other formats of libsndfile.

libsndfile seeks in nearly every codec, but in several it then gives other samples than a full
decode does. This module knows where a seek is safe.
"""

import functools
import os
from typing import TYPE_CHECKING

import numpy as np

from mpdata.errors import unreadable
from mpdata.formats.audio import headers, wav
from mpdata.formats.audio.decoder import AUDIO_DECODERS, AudioDecoder
from mpdata.formats.signals import Signal
from mpdata.formats.spans import place_of, read_span
from mpdata.process.kinds.sound import SUFFIXES
from mpdata.storage.mounts import Storage
from mpdata.storage.store import Store

if TYPE_CHECKING:
    from soundfile import SoundFile

EXACT_SEEK = ("PCM_", "FLOAT", "DOUBLE", "ULAW", "ALAW", "IMA_ADPCM", "MS_ADPCM", "ALAC_")
# These pack PCM in blocks, and lose samples after a seek into the last one.
BLOCKED_FORMATS = ("PAF", "SDS")
# Samples to decode and discard, so that the decoder's state is that of a full decode.
MPEG_RUN_UP = 16384
OPUS_RUN_UP = 24000
VORBIS_LONGEST_BLOCK = 8192
UNKNOWN_LENGTH = 2**62
BLOCK = 2**16
COMPARED = 64


@AUDIO_DECODERS.register
class Libsndfile(AudioDecoder):
    suffixes = SUFFIXES
    priority = -1

    def recognises(self, head: bytes) -> bool:
        return head.startswith((b"RIFF", b"RIFX", b"RF64", b"fLaC", b"OggS", b"FORM"))

    def read_header(self, store: Store, path: str) -> Signal:
        """The file is decoded only if its header has no length to trust."""
        stamp = store.stamp(path)
        with _open(store, path) as sound, store.open(path) as file:
            samples = sound.frames
            is_guess = sound.format == "MP3" and not headers.mp3_states_its_length(file)
            if is_guess or samples >= UNKNOWN_LENGTH:
                samples = _skip(sound, samples)
            signal = Signal(path, stamp, samples, sound.channels, sound.samplerate)
            layout = wav.layout(file) if sound.format in ("WAV", "WAVEX", "RF64") else None
            if layout is None or layout[2:] != (sound.subtype, signal.channels, samples):
                return signal
            plain = signal._replace(offset=layout.offset, interleaved=1, pcm=layout.pcm)
            return plain if _reads_alike(store, plain, sound) else signal

    def open(self, store: Store, path: str) -> "Seeker":
        return Seeker(store, path)

    def decode(self, handle: "Seeker", signal: Signal, start: int, stop: int) -> np.ndarray:
        samples = handle.read(start, stop)
        if len(samples) < stop - start:
            handle.close()
            reason = f"it ends before the {signal.samples:,} samples that its header states"
            raise unreadable(signal.path, reason)
        return samples.T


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


class Seeker:
    """One file, and how far before a span its decoder must start."""

    def __init__(self, store: Store, path: str) -> None:
        self._open = functools.partial(_open, store, path)
        self._sound = sound = self._open()
        self._exact = sound.subtype.startswith(EXACT_SEEK) and sound.format not in BLOCKED_FORMATS
        self._run_up, self._last_seek = 0, 0  # A codec that is not known is read from its start.
        if self._exact:
            return
        with sound, store.open(path) as file:
            if sound.subtype.startswith("MPEG_"):
                self._run_up, self._last_seek = MPEG_RUN_UP, sound.frames
            elif sound.format == "OGG":
                self._run_up = OPUS_RUN_UP if sound.subtype == "OPUS" else 0
                # A seek into the last page lands on the wrong sample.
                last_page = headers.ogg_last_page_samples(file)
                if last_page is not None and sound.frames < UNKNOWN_LENGTH:
                    self._last_seek = sound.frames - last_page - VORBIS_LONGEST_BLOCK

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
            _skip(sound, start - begin)
            return _read(sound, stop - start)


def _read(sound: "SoundFile", count: int) -> np.ndarray:
    return sound.read(count, dtype="float32", always_2d=True)


def _skip(sound: "SoundFile", count: int) -> int:
    """Decode and discard up to ``count`` samples. Returns how many there were."""
    done = 0
    while done < count and (step := len(_read(sound, min(BLOCK, count - done)))):
        done += step
    return done


def _open(store: Store, path: str) -> "SoundFile":
    import soundfile

    try:
        if (local := store.local_path(path)) is None:
            return _stream_class()(store.open(path))
        # As bytes, so that a name that is not valid UTF-8 opens too.
        return _stream_class()(local if os.name == "nt" else os.fsencode(local))
    except soundfile.LibsndfileError as error:
        store.open(path).close()  # libsndfile says "System error" where Python gives the cause.
        raise unreadable(path, f"libsndfile cannot decode it: {error.error_string}") from None


@functools.cache
def _stream_class() -> type:
    import soundfile

    class Stream(soundfile.SoundFile):
        def seekable(self) -> bool:
            # Otherwise soundfile seeks after each read, which is slow in FLAC and resets MP3.
            return False

    return Stream
