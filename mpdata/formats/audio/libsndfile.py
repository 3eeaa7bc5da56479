"""Parts of audio files that equal the same part of a full decode.

libsndfile seeks in nearly every codec, but in several it then gives other samples.
"""

import functools
import os
from typing import Any

import numpy as np

from mpdata.errors import unreadable
from mpdata.formats.audio import headers as audio_headers
from mpdata.formats.signals import Signal, stamp_of
from mpdata.formats.spans import place_of, read_span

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


def probe(path: str) -> Signal:
    """Describe an audio file. It is decoded only if its header has no length to trust."""
    stamp = stamp_of(path)
    with _open(path) as file:
        samples = file.frames
        if samples >= UNKNOWN_LENGTH or (
            file.format == "MP3" and not audio_headers.mp3_states_its_length(path)
        ):
            samples = _skip(file, samples)
        signal = Signal(path, stamp, samples, file.channels, file.samplerate)
        return _located(signal, file) if file.format in ("WAV", "WAVEX", "RF64") else signal


def _located(signal: Signal, file: Any) -> Signal:
    """The signal with the place of its samples, if libsndfile agrees on all that can be asked."""
    layout = audio_headers.wav_layout(signal.path)
    if layout is None or layout[2:] != (file.subtype, signal.channels, signal.samples):
        return signal
    located = signal._replace(offset=layout.offset, interleaved=1, pcm=layout.pcm)
    count = min(COMPARED, signal.samples)
    last = signal.samples - count
    for start in {0, last // 2, last}:
        file.seek(start)
        decoded = file.read(count, dtype="float32", always_2d=True).T
        if read_span(place_of(located), start, start + count).tobytes() != decoded.tobytes():
            return signal
    return located


class AudioReader:
    """Reads spans of one audio file. For one thread."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._file = file = _open(path)
        self._exact = file.subtype.startswith(EXACT_SEEK) and file.format not in BLOCKED_FORMATS
        self._run_up, self._last_seek = 0, 0  # a codec that is not known is read from its start
        if self._exact:
            return
        with file:
            if file.subtype.startswith("MPEG_"):
                self._run_up, self._last_seek = MPEG_RUN_UP, file.frames
            elif file.format == "OGG":
                self._run_up = OPUS_RUN_UP if file.subtype == "OPUS" else 0
                # A seek into the last page lands on the wrong sample.
                last_page = audio_headers.ogg_last_page_samples(path)
                if last_page is not None and file.frames < UNKNOWN_LENGTH:
                    self._last_seek = file.frames - last_page - VORBIS_LONGEST_BLOCK

    def close(self) -> None:
        self._file.close()

    def read(self, signal: Signal, start: int, stop: int) -> np.ndarray:
        """Samples ``start`` to ``stop`` as float32 ``[channels, samples]``."""
        if self._exact:
            if self._file.closed:
                self._file = _open(self._path)
            try:
                self._file.seek(start)
                return self._decode(self._file, signal, stop - start)
            except Exception:
                self._file.close()  # after one error, a FLAC decoder fails on sound parts too
                raise
        begin = max(0, min(start - self._run_up, self._last_seek))
        with _open(self._path) as file:  # a used decoder carries state across a seek
            if begin or file.format == "MP3":  # as soundfile.read does; it changes the rounding
                file.seek(begin)
            if file.format in BLOCKED_FORMATS:  # nor can a read begin in their last block
                return self._decode(file, signal, stop)[:, start:]
            _skip(file, start - begin)
            return self._decode(file, signal, stop - start)

    def _decode(self, file: Any, signal: Signal, count: int) -> np.ndarray:
        samples = file.read(count, dtype="float32", always_2d=True)
        if len(samples) < count:
            raise unreadable(
                self._path, f"it ends before the {signal.samples:,} samples that its header states"
            )
        return samples.T


def _skip(file: Any, count: int) -> int:
    """Decode and discard up to ``count`` samples. Returns how many there were."""
    done = 0
    while done < count and (step := len(file.read(min(BLOCK, count - done), dtype="float32"))):
        done += step
    return done


def _open(path: str) -> Any:
    import soundfile

    try:
        # As bytes, so that a name that is not valid UTF-8 opens too.
        return _stream_class()(path if os.name == "nt" else os.fsencode(path))
    except soundfile.LibsndfileError as error:
        open(path, "rb").close()  # libsndfile says "System error" where Python gives the cause
        raise unreadable(path, f"libsndfile cannot decode it: {error.error_string}") from None


@functools.cache
def _stream_class() -> type:
    import soundfile

    class Stream(soundfile.SoundFile):
        def seekable(self) -> bool:
            # Else soundfile seeks after each read, which is slow in FLAC and resets MP3.
            return False

    return Stream
