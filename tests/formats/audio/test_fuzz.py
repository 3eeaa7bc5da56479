"""Damaged files end in data or an error, in bounded work and memory."""

import io
import random
import tracemalloc
from contextlib import closing

import pytest

from mpdata import MpdataError
from mpdata.formats.audio.decoder import AudioReader, probe
from mpdata.storage.store import Store
from tests.formats.audio.made import APE, ID3V1, ID3V2, encoded, sweep, written

MARKS = [b"RIFF", b"data", b"LIST", b"SSND", b"fLaC", b"OggS\0\2", b"Xing", b"APETAGEX", b"TAG"]
VALUES = [*MARKS, b"ID3\4\0", b"\xff\xf8", b"\xff\xfb\x90", bytes(4), bytes(8), b"\xff" * 8]
MAX_READS, MAX_MEMORY = 20_000, 2**25


class Counted(Store):
    """One file in memory. Its reads stand for time, which a busy machine cannot measure."""

    def __init__(self, data):
        self.data, self.reads = data, 0

    def stat(self, path):
        return len(self.data), 0

    def open(self, path):
        store = self

        class File(io.BytesIO):
            def read(self, count=-1):
                store.reads += 1
                assert store.reads < MAX_READS and count < MAX_MEMORY
                return super().read(count)

        return File(self.data)


def damaged(original, rng):
    data = bytearray(rng.choice([b"", b"", ID3V2]) + original)
    data += rng.choice([b"", b"", original, ID3V1, APE, rng.randbytes(400)])
    for _ in range(rng.randint(1, 4)):
        near = rng.choice([0, 0, len(original), len(data) - 130, rng.randrange(len(data))])
        at = max(0, near) + rng.randrange(130)
        value = rng.choice([rng.choice(VALUES), rng.randbytes(1)])
        data[at : at + len(value)] = value
    return bytes(data[: rng.choice([None, None, rng.randrange(1, len(data))])])


# libsndfile seeks to positions that Python refuses, and cffi reports that before it goes on.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(
    "container", ["WAV", "RF64", "W64", "AIFF", "AU", "CAF", "NIST", "FLAC", "OGG", "MP3", "ipod"]
)
def test_a_damaged_file_gives_data_or_an_error(container):
    values, rng, outcomes = sweep(3000), random.Random(container), set()
    original = (
        encoded(values, container, "aac") if container.islower() else written(values, container)
    )
    tracemalloc.start()
    try:
        for _ in range(40 if container in ("OGG", "ipod") else 150):
            store = Counted(damaged(original, rng))
            try:
                signal = probe(store, "a")
                count = min(signal.samples, 100)
                with closing(AudioReader(store, "a")) as reader:
                    span = reader.read(signal, signal.samples - count, signal.samples)
                assert span.shape == (signal.channels, count)
                outcomes.add("data")
            except MpdataError as error:
                # Any exception becomes a ReadError, so see that it was raised on purpose.
                cause = error.__cause__
                assert isinstance(cause, ValueError | RuntimeError | OSError | None), repr(cause)
                outcomes.add("error")
            assert store.reads < MAX_READS
        assert tracemalloc.get_traced_memory()[1] < MAX_MEMORY
    finally:
        tracemalloc.stop()
    assert outcomes == {"data", "error"}
