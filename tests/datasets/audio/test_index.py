"""The index cache, and headers that cannot be trusted."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import h5py
import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from mpdata import AudioChunkDataset, MpdataError, ReadError, RecordError
from mpdata.datasets.index_cache import Probe
from tests.datasets.audio.test_dataset import HOP, write, write_mel
from tests.formats.audio.test_libsndfile import TOLERANCE
from tests.helpers import QUICK


@pytest.fixture
def data(tmp_path):
    for n in range(3):
        write(tmp_path / "data" / f"{n}.wav", 500 + n)
        write_mel(tmp_path / "data" / f"{n}.npy", 32)
    return tmp_path / "data"


@pytest.fixture
def probed(monkeypatch):
    """The names of the files whose headers were read."""
    names, index = [], Probe.index

    def counting(probe, store, path, name):
        names.append(os.path.basename(path))
        return index(probe, store, path, name)

    monkeypatch.setattr(Probe, "index", counting)
    return names


def contents(data, cached=True, **options):
    cache = data.parent / "cache" if cached else None
    dataset = AudioChunkDataset(data, features=data, hop_length=HOP, cache=cache, **options)
    return list(dataset.records), [(i["audio"].tolist(), i["features"].tolist()) for i in dataset]


@pytest.mark.parametrize("options", [{}, {"peak": 0.5}])
def test_a_second_start_reads_only_the_headers_that_changed(data, probed, options):
    contents(data)
    truth = contents(data, cached=False, **options)
    assert contents(data, **options) == truth
    probed.clear()
    assert contents(data, **options) == truth
    assert probed == []
    write(data / "1.wav", 520)
    write(data / "3.wav", 490)
    write_mel(data / "3.npy", 31)
    (data / "0.wav").unlink()
    again = contents(data, **options)
    assert probed == ["1.wav", "3.wav", "3.npy"]
    assert again == contents(data, cached=False, **options)


@pytest.mark.parametrize(
    "damage",
    [
        lambda old: b"",
        lambda old: old[: len(old) // 2],
        lambda old: old.replace((501).to_bytes(8, "little"), bytes(8)).replace(b" 32,", b" 31,"),
    ],
    ids=["empty", "cut", "altered"],
)
def test_a_damaged_cache_is_rebuilt(data, probed, damage):
    truth = contents(data)
    for file in (data.parent / "cache").iterdir():
        file.write_bytes(damage(file.read_bytes()))
    probed.clear()
    assert contents(data) == contents(data) == truth
    assert len(probed) == 6


def contents_together(data, barrier):
    barrier.wait(100)
    return contents(data)


def test_several_processes_build_one_cache_at_once(data, probed):
    truth, context = contents(data, cached=False), multiprocessing.get_context(QUICK)
    with context.Manager() as manager, ProcessPoolExecutor(4, context) as pool:
        assert (
            list(pool.map(contents_together, [data] * 4, [manager.Barrier(4)] * 4)) == [truth] * 4
        )
    probed.clear()
    assert contents(data) == truth
    assert probed == []
    assert len(os.listdir(data.parent / "cache")) == 2


def test_a_header_that_claims_too_much_is_refused_by_name(tmp_path):
    write(tmp_path / "a.flac", 100)
    flac = bytearray((tmp_path / "a.flac").read_bytes())
    flac[21] |= 0x0F  # the top bits of the sample count
    (tmp_path / "a.flac").write_bytes(flac)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (2**40,), "f4", chunks=(1024,))
    for name in ("a.flac", "a.h5"):
        with pytest.raises(RecordError, match=f"{name}.*over the limit"):
            AudioChunkDataset(tmp_path / name)


@settings(max_examples=300)
@given(
    name=st.sampled_from(["a.wav", "a.flac", "a.mp3", "a.ogg", "a.aiff", "a.rf64"]),
    kept=st.one_of(st.none(), st.integers(0, 100), st.integers(0, 9000)),
    edits=st.dictionaries(st.integers(0, 63), st.integers(0, 255), max_size=2),
)
def test_a_cut_or_altered_file_equals_soundfile_or_is_named(tmp_path_factory, name, kept, edits):
    path = tmp_path_factory.mktemp("damage") / name
    write(path, 20_000 if name in ("a.mp3", "a.ogg") else 5000)
    damaged = bytearray(path.read_bytes())
    for at, value in edits.items():
        damaged[at] = value
    path.write_bytes(damaged[:kept])
    try:
        dataset = AudioChunkDataset(path, 3000, stride=3000, tail="pad", channels="all")
        audio = np.hstack([item["audio"][:, : item["length"]] for item in dataset])
    except (RecordError, ReadError) as error:
        assert name in str(error)
        assert edits or kept is not None
    else:
        truth = soundfile.read(path, 10**5, dtype="float32", always_2d=True)[0].T
        if edits:  # libsndfile stops at a count that was lowered, and mpdata reads on.
            audio = audio[:, : truth.shape[1]]
        np.testing.assert_allclose(audio, truth, rtol=0, atol=1e-6 * (name == "a.mp3"))


def test_every_public_file_equals_soundfile_or_is_refused_by_name(real_data):
    paths = [
        p for p in real_data.rglob("*") if p.suffix in (".wav", ".flac", ".mp3", ".ogg", ".raw")
    ]
    assert len(paths) > 100
    for path in paths:
        try:
            truth = soundfile.read(path, dtype="float32", always_2d=True)[0].T
        except (soundfile.LibsndfileError, TypeError):
            with pytest.raises(MpdataError, match=path.name):
                AudioChunkDataset(path)[0]
        else:
            audio = AudioChunkDataset(path, channels="all", output="numpy")[0]["audio"]
            assert audio.shape == truth.shape
            assert abs(audio - truth).max() <= TOLERANCE.get(soundfile.info(path).subtype, 0)


def test_a_remote_file_that_needs_a_decoder_is_indexed_once(tmp_path, probed):
    files = pytest.importorskip("fsspec").filesystem("memory")
    write(tmp_path / "a.flac", 100)
    files.pipe(url := f"memory://{tmp_path.name}/a.flac", (tmp_path / "a.flac").read_bytes())
    lengths = [AudioChunkDataset(url, cache=tmp_path / "cache")[0]["length"] for _ in range(2)]
    files.rm(url)
    assert (lengths, probed) == ([100, 100], ["a.flac"])
