"""The formats that need PyAV, and how a folder's media files are chosen."""

import pickle
import re
import socket
import sys
import warnings
import zipfile

import numpy as np
import psutil
import pytest

from mpdata import ArrayDataset, AudioChunkDataset, ImageListDataset, MpdataError, ReadError
from mpdata.formats.audio import pyav
from mpdata.formats.audio.decoder import probe
from mpdata.storage.local import LOCAL
from mpdata.storage.mounts import Storage
from tests.formats.audio.made import (
    APE,
    ID3V2,
    assert_reads_as,
    decoded_by_ffmpeg,
    encoded,
    saved,
    sweep,
    written,
)
from tests.helpers import load

pytest.importorskip("av")
TOLERANCE = 1e-3  # What docs/audio_formats.md states.
NO_NOISE = {"aac_pns": "0", "aac_coder": "fast"}


@pytest.fixture(scope="module")
def m4a():
    return encoded(sweep(80_000), "ipod", "aac", 8000, **NO_NOISE)


@pytest.mark.parametrize(
    ("container", "codec", "options", "seeks"),
    [
        ("ipod", "aac", {"aac_coder": "fast", "b": "8000"}, False),
        ("ipod", "alac", {}, True),
        ("mp4", "aac", {"video": True, **NO_NOISE}, True),
        ("mp4", "aac", {"muxing": {"movflags": "frag_keyframe+empty_moov"}, **NO_NOISE}, True),
        ("mov", "pcm_s24le", {"video": True}, True),
        ("adts", "aac", NO_NOISE, True),
        ("mpegts", "aac", {"video": True, **NO_NOISE}, True),
        ("flv", "aac", NO_NOISE, True),
        ("webm", "libopus", {"compression_level": "0"}, True),
        ("webm", "libopus", {"muxing": {"live": "1"}, "compression_level": "0"}, True),
        ("matroska", "flac", {"video": True}, True),
        ("matroska", "pcm_u8", {}, False),
        ("avi", "libmp3lame", {"video": True}, True),
        ("asf", "wmav2", {"b": "24000"}, False),
        ("ogg", "flac", {}, True),
        ("ac3", "ac3", {"rate": 32000}, False),
        ("eac3", "eac3", {"rate": 32000}, False),
        ("vob", "mp2", {"rate": 16000}, False),
        ("wv", "wavpack", {}, True),
        ("tta", "tta", {}, True),
    ],
)
def test_spans_equal_a_full_decode_whatever_the_suffix(
    tmp_path, capfd, container, codec, options, seeks
):
    options = {"rate": 8000, **options}
    data = encoded(sweep(10 * options["rate"] + 7), container, codec, **options)
    signal = assert_reads_as(saved(tmp_path, data, "a.wav"), decoded_by_ffmpeg(data), TOLERANCE)
    assert signal.plan != "[]" or not seeks
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("channels", [2, 6, 8])
def test_each_channel_is_in_its_place(tmp_path, channels):
    data = encoded(sweep(3000, channels), "ipod", "aac", **NO_NOISE)
    assert_reads_as(saved(tmp_path, data), decoded_by_ffmpeg(data))


def test_chunks_equal_the_whole_clip_where_the_decoder_makes_up_noise(tmp_path, monkeypatch):
    monkeypatch.setattr(pyav, "NOISY_SPACING", 8)
    data = encoded(sweep(320_000), "ac3", "ac3", 32000, b="32000")
    path, truth = saved(tmp_path, data), decoded_by_ffmpeg(data)
    whole = AudioChunkDataset(path, output="numpy")[0]["audio"]
    assert np.array_equal(whole[:, :256_000], truth[:, :256_000])
    assert not np.array_equal(whole, truth) and whole.std() == pytest.approx(truth.std(), rel=0.02)
    assert_reads_as(path, whole)


@pytest.mark.parametrize(("container", "codec"), [("adts", "aac"), ("webm", "libopus")])
def test_joined_streams_are_read_to_the_end(tmp_path, container, codec):
    data = encoded(sweep(40_000), container, codec, 8000)
    joined = (ID3V2 + data) * 2 + APE if container == "adts" else data * 2
    once = decoded_by_ffmpeg(data).shape[1]
    whole = AudioChunkDataset(saved(tmp_path, joined), output="numpy")[0]["audio"]
    assert abs(whole.shape[1] - 2 * once) < 1000
    assert_reads_as(saved(tmp_path, joined), whole)


def test_workers_read_the_same_after_a_read_in_the_parent(tmp_path, m4a, method):
    threads = psutil.Process().num_threads()
    dataset = AudioChunkDataset(saved(tmp_path, m4a), 9000, stride=9000, output="numpy")
    dataset[3]
    assert psutil.Process().num_threads() <= threads
    audio = np.hstack([item["audio"] for item in load(pickle.loads(pickle.dumps(dataset)), None)])
    assert np.array_equal(np.hstack([item["audio"] for item in load(dataset, method)]), audio)
    assert np.abs(audio - decoded_by_ffmpeg(m4a)[:, :72_000]).max() <= TOLERANCE


def test_a_member_of_a_zip_is_read_through_its_store(tmp_path, m4a):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.m4a", m4a)
    storage, path = Storage(), str(tmp_path / "a.zip" / "a.m4a")
    storage.mount(str(tmp_path / "a.zip"))
    assert probe(storage.of(path), path).samples == decoded_by_ffmpeg(m4a).shape[1]


def test_a_tag_that_is_not_utf8_does_no_harm(tmp_path):
    data = encoded(sweep(8000), "matroska", "flac", 8000)
    assert b"Lavf" in data  # The muxer names itself in a tag.
    path = saved(tmp_path, data.replace(b"Lavf", b"Caf\xe9"))
    assert_reads_as(path, decoded_by_ffmpeg(data), TOLERANCE)


def test_a_playlist_is_never_followed(tmp_path, m4a, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(tmp_path, m4a, "real.m4a")
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        for target in ("real.m4a", f"http://127.0.0.1:{server.getsockname()[1]}/a.m4a"):
            playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:9\n#EXTINF:9,\n{target}\n#EXT-X-ENDLIST\n"
            for text in (playlist, f"ffconcat version 1.0\nfile {target}\n"):
                with pytest.raises(ReadError, match="no known audio or video format"):
                    probe(LOCAL, saved(tmp_path, text.encode(), "a.m4a"))
                # FFmpeg opens nothing even if a demuxer that follows references gets to run.
                with monkeypatch.context() as patch, pytest.raises(ReadError, match="FFmpeg"):
                    demuxer = "hls" if text is playlist else "concat"
                    patch.setattr(pyav, "FORMATS", [(re.compile(b""), "a playlist", demuxer)])
                    probe(LOCAL, str(tmp_path / "a.m4a"))
        with pytest.raises(BlockingIOError):
            server.accept()


def test_what_cannot_be_read_whole_is_refused_with_the_cause(tmp_path, m4a):
    for data, cause in [
        (m4a * 2, "several MP4 .* joined"),
        (encoded(sweep(900), "flv", "aac") * 2, "several Flash video files"),
        (encoded(sweep(900), "asf", "wmav2", b="24000") * 2, "several WMA"),
        (m4a[: len(m4a) // 2], "cannot decode it as MP4"),
        (encoded(sweep(16000), "mp4", None, video=True), "no audio track"),
    ]:
        with pytest.raises(ReadError, match=cause):
            probe(LOCAL, saved(tmp_path, data))


def test_without_pyav_the_format_and_the_command_are_named(tmp_path, m4a, monkeypatch):
    webm = encoded(sweep(900), "webm", "libopus")
    monkeypatch.setitem(sys.modules, "av", None)
    for data, name in [(m4a, "M4A"), (webm, "WebM")]:
        with pytest.raises(MpdataError, match=rf'a\.wav.*{name}.*pip install "mpdata\[codecs\]"'):
            AudioChunkDataset(saved(tmp_path, data, "a.wav"))


@pytest.mark.parametrize(
    ("names", "taken", "named"),
    [
        ("1.wav 2.m4a 10.flac notes.txt", "1.wav 2.m4a 10.flac", ""),
        ("a.wav a.mp3", "a.mp3 a.wav", ""),
        ("a.mp4 b.mkv", "a.mp4 b.mkv", ""),
        ("a.wav a.m4a b.webm b.webm.wav", "a.wav b.webm.wav", "a.m4a b.webm"),
        ("wav/a_16k.wav video/a.mp4", "wav/a_16k.wav", "a.mp4"),
        ("a.m4a a.mp4", "a.m4a", "a.mp4"),
        ("a.wav b.shn", "a.wav", "b.shn"),
    ],
)
def test_each_media_file_of_a_folder_is_read_once_or_named(tmp_path, names, taken, named):
    for name in names.split():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        saved(tmp_path, written(sweep(100), "WAV"), name)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        assert list(AudioChunkDataset(tmp_path).paths) == [str(tmp_path / n) for n in taken.split()]
    assert len(caught) == bool(named)
    assert all(name in str(caught[0].message) for name in named.split())


@pytest.mark.parametrize(
    ("text", "called"),
    [
        ("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        ("/annex/objects/SHA256E-s9--00.wav\n", "git-annex pointer"),
        ("\ufeff\n<!DOCTYPE html><title>404</title>", "HTML page"),
        ('<?xml version="1.0" encoding="UTF-8"?>\n<Error><Code>AccessDenied', "XML error page"),
    ],
)
def test_a_pointer_or_an_error_page_is_called_one(tmp_path, text, called):
    for name, make in [
        *((name, AudioChunkDataset) for name in ("a.wav", "a.mp3", "a.m4a")),
        *((name, ArrayDataset) for name in ("a.npy", "a.h5")),
        ("a.jpg", lambda path: ImageListDataset([(path, 0)])[0]),
    ]:
        with pytest.raises(MpdataError, match=f"{name}.*{called}"):
            make(saved(tmp_path, text.encode(), name))
