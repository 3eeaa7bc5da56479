from contextlib import closing

import numpy as np
import pytest
import soundfile
import soxr

from mpdata import LazyFileDataset, ReadError
from mpdata.formats.audio.decoder import AudioReader, probe
from mpdata.formats.audio.resample import read_resampled, resampled_length
from mpdata.process import kinds
from mpdata.storage.local import LOCAL

# What docs/audio_formats.md states. Every other codec is exact.
TOLERANCE = {"OPUS": 1e-2, "MPEG_LAYER_III": 1e-6}
CODECS = [
    (container, codec)
    for container in soundfile.available_formats()
    for codec in soundfile.available_subtypes(container)
    # libsndfile cannot both write these and read them back by name alone.
    if container not in ("RAW", "SD2")
    and not codec.startswith("DWVW")
    and (not codec.startswith("MPEG") or (container, codec) == ("MP3", "MPEG_LAYER_III"))
]


def sound(samples, channels=1):
    noise = np.random.default_rng(0).standard_normal((samples, channels))
    return (0.3 * np.sin(np.arange(samples) * 0.05)[:, None] + 0.1 * noise).astype(np.float32)


def assert_spans_equal_a_full_decode(path, count=8):
    full = soundfile.read(path, soundfile.info(path).frames, dtype="float32", always_2d=True)[0].T
    tolerance, samples = TOLERANCE.get(soundfile.info(path).subtype, 0), full.shape[1]
    signal = probe(LOCAL, str(path))
    assert (signal.channels, signal.samples) == full.shape
    starts = np.random.default_rng(0).integers(0, samples, count).tolist()
    with closing(AudioReader(LOCAL, str(path))) as reader:
        for start in [*starts, samples - 1, max(0, samples - 700), max(0, samples - 5000), 0]:
            stop = min(samples, start + 700)
            np.testing.assert_allclose(
                reader.read(signal, start, stop), full[:, start:stop], rtol=0, atol=tolerance
            )


@pytest.mark.parametrize(("container", "codec"), CODECS)
def test_spans_of_every_codec_equal_a_full_decode(tmp_path, container, codec):
    soundfile.write(tmp_path / "a", sound(12_345), 16000, codec, format=container)
    assert_spans_equal_a_full_decode(tmp_path / "a", count=3)


@pytest.mark.parametrize("level", [0.3, 0.95])
@pytest.mark.parametrize(("rate", "channels"), [(16000, 1), (48000, 2)])
@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp3", "MPEG_LAYER_III"), ("a.ogg", "VORBIS"), ("a.ogg", "OPUS")]
)
def test_spans_of_long_lossy_files_equal_a_full_decode(
    tmp_path, name, codec, rate, channels, level
):
    soundfile.write(tmp_path / name, sound(150_000, channels), rate, codec, compression_level=level)
    assert_spans_equal_a_full_decode(tmp_path / name, count=15)


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp3", "MPEG_LAYER_III"), ("a.ogg", "VORBIS"), ("a.opus", "OPUS")]
)
def test_a_seek_on_a_dataset_s_handle_lands_on_its_sample(tmp_path, name, codec):
    path, container = tmp_path / name, "MP3" if name == "a.mp3" else "OGG"
    soundfile.write(path, sound(90_000), 16000, codec, format=container)
    full, tolerance = soundfile.read(path, dtype="float32")[0], TOLERANCE.get(codec, 0)
    with LazyFileDataset([path]) as dataset:
        handle = dataset.handle(0)
        assert isinstance(handle, soundfile.SoundFile)
        for start in [*np.random.default_rng(0).integers(0, 89_000, 12).tolist(), 89_000, 0]:
            assert handle.seek(start - len(full), soundfile.SEEK_END) == start == handle.tell()
            read = np.hstack([handle.read(500, dtype="float32") for _ in range(2)])
            np.testing.assert_allclose(read, full[start : start + 1000], rtol=0, atol=tolerance)
        with pytest.raises(soundfile.LibsndfileError):
            handle.seek(-1)
        handle.seek(88_000)
        opener, arguments = kinds.recipe(handle)
        with opener(*arguments) as copy:
            np.testing.assert_allclose(copy.read(), full[88_000:], rtol=0, atol=tolerance)


def test_public_files_equal_a_full_decode_or_are_refused_by_name(real_data):
    patterns = ["wav_formats_*/*.wav", "librosa_audio/*.ogg", "ljspeech/other_codecs/*"]
    paths = [path for pattern in patterns for path in real_data.glob(pattern)]
    assert len(paths) > 25
    for path in paths:
        try:
            soundfile.info(path)
        except soundfile.LibsndfileError:
            with pytest.raises(ReadError, match=path.name):
                probe(LOCAL, str(path))
        else:
            assert_spans_equal_a_full_decode(path)


@pytest.mark.parametrize("name", ["a.mp3", "a.ogg", "a.wav"])
def test_a_truncated_file_has_the_length_that_decodes(tmp_path, name):
    path = tmp_path / name
    soundfile.write(path, sound(150_000), 16000)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    full = soundfile.read(path, 150_000, dtype="float32")[0]
    signal = probe(LOCAL, str(path))
    assert 0 < signal.samples == len(full) < 100_000
    with closing(AudioReader(LOCAL, str(path))) as reader:
        end = reader.read(signal, len(full) - 500, len(full))
    np.testing.assert_allclose(end[0], full[-500:], rtol=0, atol=1e-6)


def test_an_mp3_whose_length_is_an_estimate_is_counted(tmp_path):
    path = tmp_path / "a.mp3"
    soundfile.write(path, sound(100_000), 44100, bitrate_mode="CONSTANT", compression_level=0.5)
    path.write_bytes(path.read_bytes().replace(b"Info", bytes(4), 1) + bytes(600))
    decoded = len(soundfile.read(path)[0])
    assert probe(LOCAL, str(path)).samples == decoded < soundfile.info(path).frames


@pytest.mark.parametrize("samples", [3, 30_000, 30_001])
@pytest.mark.parametrize(
    ("rate", "new_rate"), [(48000, 22050), (8000, 48000), (44100, 8000), (16001, 16000), (2, 1)]
)
def test_resampled_spans_have_no_seam(rate, new_rate, samples):
    original = sound(samples, 2)
    full = soxr.resample(original, rate, new_rate).T
    assert resampled_length(samples, rate, new_rate) == full.shape[1]
    spans = [
        read_resampled(
            lambda a, b: original[a:b].T, samples, rate, new_rate, at, min(at + 4999, full.shape[1])
        )
        for at in range(0, full.shape[1], 4999)
    ]
    np.testing.assert_allclose(np.concatenate(spans, axis=1), full, rtol=0, atol=1e-5)
