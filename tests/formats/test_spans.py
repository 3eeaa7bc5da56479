import contextlib
import io
import os
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import h5py
import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from mpdata import AudioChunkDataset, ReadError
from mpdata.formats.arrays.decoder import stored_arrays
from mpdata.formats.arrays.reader import ArrayReader
from mpdata.formats.audio import wav
from mpdata.formats.audio.decoder import probe
from mpdata.formats.spans import place_of, read_span
from mpdata.process import handles
from mpdata.storage import local
from mpdata.storage.local import LOCAL
from mpdata.storage.mounts import Storage

CONTAINERS = [("WAV", "FILE"), ("WAV", "BIG"), ("WAVEX", "FILE"), ("RF64", "FILE")]
SUBTYPES = ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE"]


def write(path, subtype="PCM_16", container=CONTAINERS[0], channels=1, samples=501):
    values = np.random.default_rng(0).uniform(-1, 1, (samples, channels))
    values[:2] = [[-1], [1]]
    soundfile.write(path, values, 8000, subtype, container[1], container[0])
    return str(path)


def decoded(path):
    return soundfile.read(path, 10**5, dtype="float32", always_2d=True)[0].T


def assert_spans_equal_soundfile(signal):
    truth, n = decoded(signal.path), signal.samples
    assert truth.shape == (signal.channels, n)
    for start, stop in [(0, n), (n // 3, n // 2), (n, n), (max(0, n - 1), n)]:
        values = read_span(Storage(), place_of(signal), start, stop)
        np.testing.assert_array_equal(values, truth[:, start:stop], strict=True)
        assert values.flags.writeable and values.flags.c_contiguous


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("subtype", SUBTYPES)
@pytest.mark.parametrize("container", CONTAINERS)
def test_plain_wav_is_read_in_place_and_equals_soundfile(tmp_path, container, subtype, channels):
    signal = probe(LOCAL, write(tmp_path / "a.wav", subtype, container, channels))
    assert signal.pcm
    assert_spans_equal_soundfile(signal)


def test_doubles_beyond_float32_equal_soundfile(tmp_path):
    soundfile.write(tmp_path / "a.wav", [1e300, -1e-300, np.nan, -np.inf, 7], 8000, "DOUBLE")
    assert_spans_equal_soundfile(probe(LOCAL, str(tmp_path / "a.wav")))


def test_public_wav_files_that_are_read_in_place_equal_soundfile(real_data):
    in_place = 0
    for path in real_data.glob("wav_formats_*/*.wav"):
        try:
            signal = probe(LOCAL, str(path))
        except ReadError:
            with pytest.raises(soundfile.LibsndfileError):
                soundfile.info(path)
            continue
        if signal.pcm:
            in_place += 1
            assert_spans_equal_soundfile(signal)
    assert in_place >= 14


@pytest.mark.parametrize("name", ["ULAW", "IMA_ADPCM"])
def test_coded_wav_is_left_to_libsndfile(tmp_path, name):
    assert place_of(probe(LOCAL, write(tmp_path / "a.wav", name))) == b""


@pytest.mark.parametrize("wrong", [{"offset": 42}, {"pcm": ">i2"}, {"samples": 500}])
def test_a_layout_that_libsndfile_disagrees_with_is_not_used(tmp_path, monkeypatch, wrong):
    path = write(tmp_path / "a.wav")
    layout = wav.layout(io.BytesIO(Path(path).read_bytes()))._replace(**wrong)
    monkeypatch.setattr(wav, "layout", lambda file: layout)
    monkeypatch.setattr("mpdata.formats.audio.libsndfile._confirmed", {})
    assert not probe(LOCAL, path).pcm
    assert np.array_equal(AudioChunkDataset(path)[0]["audio"], decoded(path))


def test_other_chunks_are_skipped_and_a_second_data_chunk_is_a_doubt(tmp_path):
    path = tmp_path / "a.wav"
    write(path)
    plain, odd = path.read_bytes(), b"note" + struct.pack("<I", 3) + b"abc\0"
    body = plain[8:36] + odd + plain[36:] + odd
    path.write_bytes(b"RIFF" + struct.pack("<I", len(body)) + body)
    assert_spans_equal_soundfile(probe(LOCAL, str(path)))
    path.write_bytes(plain + plain[36:])
    assert wav.layout(io.BytesIO(path.read_bytes())) is None


@settings(max_examples=400)
@given(
    st.sampled_from(CONTAINERS),
    st.sampled_from(SUBTYPES),
    st.dictionaries(
        st.integers(0, 115),
        st.sampled_from([0, 1, 2, 3, 4, 8, 24]) | st.integers(0, 255),
        max_size=3,
    ),
    st.none() | st.integers(1, 1500),
)
def test_any_header_gives_what_soundfile_gives_or_an_error(
    tmp_path_factory, container, subtype, edits, kept
):
    path = tmp_path_factory.getbasetemp() / "altered.wav"
    write(path, subtype, container, channels=2)
    damaged = bytearray(path.read_bytes())
    for at, value in edits.items():
        damaged[at] = value
    path.write_bytes(damaged[:kept])
    try:
        signal = probe(LOCAL, str(path))
    except ReadError as error:
        if "of audio that its header states" not in str(error):  # soundfile would drop the rest.
            with pytest.raises(soundfile.LibsndfileError):
                decoded(path)
    else:
        if signal.pcm:
            with contextlib.suppress(soundfile.LibsndfileError):  # mpdata mends some headers.
                assert_spans_equal_soundfile(signal)


def save_hdf5(path, array):
    with h5py.File(f"{path}.h5", "w") as file:
        file["x"] = array


@pytest.mark.parametrize("save", [np.save, np.savez, save_hdf5])
@pytest.mark.parametrize("dtype", ["u1", ">i2", "<f2", "<i8", ">f8"])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(
    ("shape", "axis"), [((9000,), 0), ((3, 9000), 1), ((9000, 3), 0), ((1, 5, 70), 2)]
)
def test_array_spans_equal_slices_and_the_reader(tmp_path, save, dtype, order, shape, axis):
    array = np.asarray(np.random.default_rng(0).integers(0, 250, shape), dtype, order=order)
    save(tmp_path / "a", array)
    signal = stored_arrays(LOCAL, str(next(tmp_path.iterdir())))[0].as_signal(axis)
    n = shape[axis]
    truth = np.moveaxis(array, axis, -1).reshape(-1, n)
    with closing(ArrayReader(LOCAL, signal.path)) as reader:
        for start, stop in [(0, n), (7, 7), (n, n), (5, 60), (n - 9, n)]:
            values = read_span(Storage(), place_of(signal), start, stop)
            assert np.array_equal(values, truth[:, start:stop])
            np.testing.assert_array_equal(values, reader.read(signal, start, stop), strict=True)
            assert values.flags.writeable and values.flags.c_contiguous


@pytest.mark.parametrize("read", [None, lambda fd, arrays, offset: 7])
def test_a_span_larger_than_one_system_read_is_whole(tmp_path, monkeypatch, read):
    monkeypatch.setattr(local, "_preadv", read)
    assert_spans_equal_soundfile(probe(LOCAL, write(tmp_path / "a.wav")))


def replace_with(make):
    return lambda path: (os.remove(path), make(path))


@pytest.mark.parametrize(
    "damage",
    [
        os.remove,
        lambda path: os.truncate(path, 600),
        lambda path: os.truncate(path, 0),
        lambda path: os.utime(write(path, "PCM_U8", samples=1002), (1, 1)),
        lambda path: os.replace(write(f"{path}.new", samples=700), path),
        replace_with(os.mkdir),
        replace_with(getattr(os, "mkfifo", os.mkdir)),
    ],
)
def test_a_file_that_changes_between_reads_is_named(tmp_path, damage):
    path = write(tmp_path / "a.wav")
    dataset = AudioChunkDataset(path, 100, stride=100)
    dataset[0]
    damage(path)
    with pytest.raises(ReadError, match=r"Item 0: .*a\.wav") as caught:
        dataset[0]
    assert caught.value.path == path


def test_a_span_past_the_end_of_the_file_is_refused(tmp_path):
    signal = probe(LOCAL, write(tmp_path / "a.wav"))
    with pytest.raises(ReadError, match="ends before"):
        read_span(Storage(), place_of(signal), 500, 502)


def test_threads_read_the_right_samples_and_keep_no_handle(tmp_path):
    path = write(tmp_path / "é.wav", samples=4000)
    dataset, before = AudioChunkDataset(path, 10, stride=10), handles.cached()
    with ThreadPoolExecutor(4) as pool:
        items = list(pool.map(dataset.__getitem__, range(400)))
    assert np.array_equal(np.hstack([item["audio"] for item in items]), decoded(path))
    assert all(any(handle is old for old in before) for handle in handles.cached())
