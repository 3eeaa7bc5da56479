"""Audio files made in memory, and a comparison of every way to read one with the truth."""

import io
from contextlib import closing

import numpy as np
import pytest
import soundfile

from mpdata.formats.audio.decoder import AudioReader, probe
from mpdata.formats.spans import place_of, read_span
from mpdata.storage.local import LOCAL
from mpdata.storage.mounts import Storage

ID3V1 = b"TAG" + b"title".ljust(124, b"\0") + b"\xff"
PICTURE = np.random.default_rng(7).bytes(5000)
ID3V2 = b"ID3\3\0\0\0\0" + bytes(divmod(len(PICTURE), 128)) + PICTURE
APE = PICTURE + b"APETAGEX" + np.array([2000, len(PICTURE) + 32, 1, 0, 0, 0], "<u4").tobytes()


def sweep(samples, channels=1, seed=0):
    """``[samples, channels]`` that never repeat, so that a span from the wrong place shows."""
    rng, time = np.random.default_rng(seed), np.arange(samples)[:, None]
    phase = time * rng.uniform(0.05, 0.2, channels) + 90 * np.sin(time / 2999)
    return (0.4 * np.sin(phase) + 0.03 * rng.standard_normal(phase.shape)).astype(np.float32)


def written(values, container, codec=None, rate=16000, **options):
    file = io.BytesIO()
    soundfile.write(file, values, rate, codec, format=container, **options)
    return file.getvalue()


def decoded(data):
    with soundfile.SoundFile(io.BytesIO(data)) as sound:
        return sound.read(sound.frames, dtype="float32", always_2d=True).T


def encoded(values, container, codec, rate=16000, video=False, muxing=None, **options):
    av = pytest.importorskip("av")
    file, layout = io.BytesIO(), {1: "mono", 2: "stereo", 6: "5.1", 8: "7.1"}[values.shape[1]]
    with av.open(file, "w", container, muxing) as output:
        pictures = output.add_stream("mpeg4", 5, width=16, height=16) if video else None
        if codec:
            stream = output.add_stream(codec, rate, options, layout=layout)
            frame = av.AudioFrame.from_ndarray(values.reshape(1, -1), "flt", layout)
            frame.sample_rate, frame.pts = rate, 0
            output.mux([*stream.encode(frame), *stream.encode(None)])
        if pictures:
            for n in range(len(values) * 5 // rate):
                picture = av.VideoFrame.from_ndarray(np.full((16, 16, 3), n % 256, np.uint8))
                output.mux(pictures.encode(picture))
            output.mux(pictures.encode(None))
    return file.getvalue()


def decoded_by_ffmpeg(data):
    av = pytest.importorskip("av")
    with av.open(io.BytesIO(data)) as file:
        convert = av.AudioResampler("flt")
        frames = [one for frame in file.decode(audio=0) for one in convert.resample(frame)]
    values = np.hstack([frame.to_ndarray() for frame in frames])
    return values.reshape(-1, frames[0].layout.nb_channels).T


def saved(folder, data, name="a"):
    (folder / name).write_bytes(data)
    return str(folder / name)


def assert_reads_as(path, truth, tolerance=0, count=6):
    """The length, the whole, and spans at random places and at both ends."""
    signal, samples = probe(LOCAL, path), truth.shape[1]
    assert (signal.channels, signal.samples) == truth.shape
    starts = [*np.random.default_rng(0).integers(0, samples, count), max(0, samples - 9), 0]
    with closing(AudioReader(LOCAL, path)) as reader:
        for start, stop in [
            *((int(at), min(samples, int(at) + 3000)) for at in starts),
            (0, samples),
        ]:
            if signal.pcm:
                span = read_span(Storage(), place_of(signal), start, stop)
            else:
                span = reader.read(signal, start, stop)
            assert span.dtype == np.float32 and span.shape == (len(truth), stop - start)
            assert np.abs(span - truth[:, start:stop]).max() <= tolerance, f"from {start}"
    return signal
