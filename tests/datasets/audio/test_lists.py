import json

import numpy as np
import pytest
import soundfile
import soxr
from hypothesis import given
from hypothesis import strategies as st

from mpdata import ArgumentError, AudioChunkDataset, RecordError
from tests.datasets.audio.test_dataset import HOP, write, write_mel
from tests.helpers import PICKLING, load

NAMES = ["b 1", "a2", "é3"]
TEXTS = ['"Well," she said; in 1455', 'an "open quote', "café"]
SPEAKERS = ["007", "p2", "007"]


@pytest.fixture
def waves(tmp_path):
    return [write(tmp_path / "wavs" / f"{name}.wav", 8000 + n) for n, name in enumerate(NAMES)]


def save(path, *lines, encoding="utf-8"):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes("".join(f"{line}\r\n" for line in lines).encode(encoding))
    return path


def assert_audio(items, truths):
    for item, truth in zip(items, truths, strict=True):
        np.testing.assert_array_equal(item["audio"], truth)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    ("name", "header", "row"),
    [
        ("metadata.csv", "", "{name}|{text}|{text}"),
        ("piper.csv", "", "{name}|{speaker}|{text}"),
        ("tacotron.txt", "", "wavs/{name}.wav|{text}"),
        ("vits.txt.cleaned", "", "wavs\\{name}.wav|{speaker}|{text}"),
        ("styletts.txt", "", "wavs/{name}.wav|{text}|{speaker}"),
        ("plain.txt", "", "wavs/{name}.wav"),
        ("words.txt", "", "wavs/{name}.wav {text}"),
        ("voice.tsv", "client_id\tpath\tsentence\tage", "{speaker}\t{name}.wav\t{text}\t"),
        ("own.csv", "Text,Duration,File name,Speaker", '"{csv}",0.5,wavs/{name}.wav,{speaker}'),
        ("nemo.json", "", '{{"audio_filepath": "wavs/{name}.wav", "text": {json}}}'),
    ],
)
def test_a_list_gives_its_clips_texts_and_speakers(tmp_path, waves, name, header, row, encoding):
    rows = [
        row.format(name=n, text=t, speaker=s, csv=t.replace('"', '""'), json=json.dumps(t))
        for n, t, s in zip(NAMES, TEXTS, SPEAKERS, strict=True)
    ]
    dataset = AudioChunkDataset(save(tmp_path / name, header, *rows, encoding=encoding))
    assert_audio(dataset, waves)
    has_text = any(field in row for field in ("{text}", "{csv}", "{json}"))
    assert dataset.records.column("text") == (TEXTS if has_text else [""] * 3)
    assert dataset.records.column("speaker") == (SPEAKERS if "{speaker}" in row else [""] * 3)


def test_ljspeech_keeps_both_texts_and_its_quotes(real_data):
    path = real_data / "ljspeech" / "metadata.csv"
    ids, texts, normalized = zip(
        *(line.split("|") for line in path.read_text("utf-8").splitlines()), strict=True
    )
    dataset = AudioChunkDataset(path)
    assert dataset.records.column("text") == texts
    assert dataset.records.column("normalized_text") == normalized
    files = [path.parent / "wavs" / f"{name}.wav" for name in ids]
    assert_audio(dataset, [soundfile.read(file, dtype="float32")[0][None] for file in files])


def test_paths_start_at_root_else_the_list_else_the_working_directory(tmp_path, waves, monkeypatch):
    listed = save(tmp_path / "lists" / "training.txt", "a2|one|one", "b 1|two|two")
    with pytest.raises(RecordError, match=r"training\.txt, line 2(.|\n)*root="):
        AudioChunkDataset(listed)
    assert_audio(AudioChunkDataset(listed, root=tmp_path / "wavs"), [waves[1], waves[0]])
    monkeypatch.chdir(tmp_path / "wavs")
    beside = write(tmp_path / "lists" / "a2.wav", 9)
    assert_audio(AudioChunkDataset(listed), [beside, waves[0]])
    with pytest.raises(ArgumentError, match="root"):
        AudioChunkDataset(listed, root=tmp_path / "absent")


def test_a_glob_starts_at_a_root_whose_name_looks_like_one(tmp_path):
    root = tmp_path / "take [1]"
    truths = [write(root / name, 9 + n) for n, name in enumerate(["a.wav", "s/b.WAV", "a.flac"])]
    assert_audio(AudioChunkDataset("**/*.[wW][aA][vV]", root=root), truths[:2])
    assert_audio(AudioChunkDataset(["a.flac"], root=root), truths[2:])


def test_a_missing_file_is_named_where_its_neighbours_lie(tmp_path, waves):
    listed = save(tmp_path / "metadata.csv", "gone|x y|x y", "a2|x y|x y")
    with pytest.raises(RecordError, match=r"wavs.gone\.wav.*line 1"):
        AudioChunkDataset(listed)
    with pytest.warns(UserWarning, match="gone"):
        assert_audio(AudioChunkDataset(listed, on_error="replace"), waves[1:2])


@pytest.fixture
def kaldi(tmp_path, waves):
    folder = tmp_path / "data"
    save(folder / "wav.scp", *(f"r{n} {tmp_path / 'wavs' / NAMES[n]}.wav" for n in range(2)))
    save(folder / "segments", "u1 r1 0.25 0.5", "u2 r0 0.5 -1", "u3\tr0\t0.75\t1.5")
    save(folder / "text", "u3 the end", "u2", "u1 it's  here")
    save(folder / "utt2spk", "u1 ann", "u2 bo", "u3 bo")
    return folder


def test_kaldi_segments_reach_workers_with_their_text_and_speaker(kaldi, waves):
    dataset = AudioChunkDataset(kaldi / "wav.scp")
    truths = [waves[1][:, 2000:4000], waves[0][:, 4000:], waves[0][:, 6000:]]
    assert_audio(load(dataset, PICKLING, workers=1), truths)
    assert dataset.records.column("text") == ["it's  here", "", "the end"]
    assert dataset.records.column("speaker") == ["ann", "bo", "bo"]
    assert list(dataset.records.column("offset")) == [2000, 4000, 6000]
    assert AudioChunkDataset(kaldi).records == dataset.records
    (kaldi / "segments").unlink()
    assert_audio(AudioChunkDataset(kaldi / "wav.scp"), waves[:2])


def test_a_segment_has_its_own_features_and_is_resampled_alone(kaldi, waves):
    mels = [write_mel(kaldi / f"u{n}.npy", size // HOP) for n, size in [(1, 1000), (2, 2000)]]
    mels.append(write_mel(kaldi / "u3.npy", 63))
    dataset = AudioChunkDataset(
        kaldi, features=kaldi, hop_length=HOP, sample_rate=4000, resample=True
    )
    assert [item["features"].tolist() for item in dataset] == [mel.tolist() for mel in mels]
    truth = soxr.resample(waves[1][0, 2000:4000], 8000, 4000)
    np.testing.assert_allclose(dataset[0]["audio"][0], truth, rtol=0, atol=1e-5)


@pytest.mark.parametrize("on_error", ["raise", "replace"])
def test_a_command_in_a_wav_scp_is_refused_and_not_run(tmp_path, waves, on_error):
    listed = save(tmp_path / "wav.scp", "a wavs/a2.wav", f"b echo > {tmp_path / 'ran'} | ")
    with pytest.raises(RecordError, match=r"wav\.scp, line 2: .*shell command"):
        AudioChunkDataset(listed, on_error=on_error)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "line",
    [
        *("u r0 0.5 1.51", "u r0 1 1.2", "u r0 0.5 0.5", "u r0 -0.1 0.5", "u r0 0 nan"),
        *("u r0 0 1e400", "u r0 1e300 -1", "u r0 0", "u r0 0 1 1", "u r9 0 1", "ok r0 0 1"),
    ],
)
def test_a_bad_segment_is_named_by_line(kaldi, line):
    save(kaldi / "segments", "ok r0 0 1", line)
    with pytest.raises(RecordError, match="segments, line 2"):
        AudioChunkDataset(kaldi / "wav.scp")


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        (["a2.wav,0.1,0.5"], "line 1: .*header"),
        (["a2.wav 0.1 0.5"], "line 1: .*header"),
        (["a2.wav|x|y|z"], "line 1: .*header"),
        (["a2.wav|x", "a2.wav|y", "a2.wav|x|y"], "line 3: it has 3 fields"),
        (["path,text", "a2.wav,x", ",y"], "line 3: it names no audio"),
        (["path;start", "a2.wav;1,250"], "line 2: .*'1,250'"),
        (['{"audio_filepath": "a2.wav", "duration": true}'], "line 1: the duration"),
    ],
)
def test_an_unclear_list_is_refused_by_line(tmp_path, waves, lines, words):
    with pytest.raises(RecordError, match=words):
        AudioChunkDataset(save(tmp_path / "list.txt", *lines))


@pytest.mark.parametrize("mark", ",;")
@pytest.mark.parametrize(
    "row", ["a2.wav{}Hello{} you", "a2.wav{}Oh well{} yes", "u a2.wav{}No{} sir"]
)
def test_a_text_that_its_own_commas_may_have_split_draws_a_warning(tmp_path, waves, row, mark):
    line = row.format(mark, mark).replace("u a2", f"u{mark}a2")
    with pytest.warns(UserWarning, match=rf"a\.csv: .* one text that holds '{mark}'"):
        AudioChunkDataset(save(tmp_path / "a.csv", line))


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    "lines",
    [
        ['a2.wav,"Hello, you"'],
        ["a2.wav|ann|Hello, you"],
        ["path,speaker,text", 'a2.wav,ann,"Hello, you"'],
    ],
)
def test_a_text_with_a_comma_that_cannot_be_misread_draws_none(tmp_path, waves, lines):
    dataset = AudioChunkDataset(save(tmp_path / "a.csv", *lines))
    assert dataset.records.column("text") == ["Hello, you"]


def test_the_repr_counts_items_and_clips(tmp_path, waves):
    dataset = AudioChunkDataset(tmp_path / "wavs", 4000, stride=4000)
    assert repr(dataset) == "AudioChunkDataset(items=6, clips=3)"


def test_start_and_end_may_have_decimal_commas(tmp_path, waves):
    listed = save(tmp_path / "a.csv", "File;Start;End", "a2.wav;0,125;0,5", "a2.wav;;")
    assert_audio(AudioChunkDataset(listed), [waves[1][:, 1000:4000], waves[1]])


@given(
    spans=st.lists(st.tuples(st.integers(0, 299), st.integers(1, 120)), min_size=1, max_size=4),
    chunk=st.integers(1, 90),
    join=st.booleans(),
    suffix=st.sampled_from([".wav", ".flac"]),
)
def test_any_chunks_of_any_nemo_segments_equal_slices(tmp_path_factory, spans, chunk, join, suffix):
    folder = tmp_path_factory.mktemp("nemo")
    wave = write(folder / f"a{suffix}", 300, channels=2, rate=22050)
    rows = [
        {"audio_filepath": f"a{suffix}", "offset": first / 22050, "duration": count / 22050}
        for first, count in spans
    ]
    options = {"stride": chunk, "tail": "pad", "join": join, "channels": "all"}
    dataset = AudioChunkDataset(save(folder / "m.json", *map(json.dumps, rows)), chunk, **options)
    np.testing.assert_array_equal(
        np.hstack([item["audio"][:, : item["length"]] for item in dataset]),
        np.hstack([wave[:, first : first + count] for first, count in spans]),
    )


@pytest.mark.parametrize("names", ["Start (s),End (s)", "start_seconds,stop_sec", "onset,offset"])
def test_times_go_by_several_names(tmp_path, waves, names):
    listed = save(tmp_path / "a.csv", f"filename,{names}", "a2.wav,0.25,0.5")
    assert_audio(AudioChunkDataset(listed), [waves[1][:, 2000:4000]])


def test_times_in_other_units_are_not_ignored_silently(tmp_path, waves):
    with pytest.warns(UserWarning, match="start_ms"):
        AudioChunkDataset(save(tmp_path / "a.csv", "path,start_ms,end_ms", "a2.wav,250,500"))


def test_a_missing_file_does_not_make_another_column_the_path(tmp_path, waves):
    with pytest.raises(RecordError, match=r"gone\.wav"):
        AudioChunkDataset(save(tmp_path / "a.csv", "reference,path", "a2.wav,gone.wav"))
