"""Files that hold more or less than their headers say."""

import os
import struct

import numpy as np
import pytest
import soundfile

from mpdata import AudioChunkDataset, ReadError
from mpdata.formats.audio.decoder import probe
from mpdata.storage.local import LOCAL
from tests.formats.audio.made import (
    APE,
    ID3V1,
    ID3V2,
    PICTURE,
    assert_reads_as,
    decoded,
    encoded,
    saved,
    sweep,
    written,
)

CHUNKED = [
    *(("WAV", codec) for codec in ("PCM_16", "PCM_24", "FLOAT", "ULAW", "IMA_ADPCM")),
    *((container, "PCM_16") for container in ("WAVEX", "RF64", "W64", "AIFF", "AU", "CAF")),
    ("AIFF", "FLOAT"),
]
LINKED = [("FLAC", "PCM_16"), ("OGG", "VORBIS"), ("OGG", "OPUS"), ("MP3", "MPEG_LAYER_III")]
TOLERANCE = {"OPUS": 1e-2, "MPEG_LAYER_III": 1e-6}


def stating(data, container, size):
    """The file with another size for its samples. -1 stands for all bits set."""
    name, after, width, order = {
        "RF64": (b"ds64", 16, 8, "little"),
        "W64": (b"data", 16, 8, "little"),
        "AIFF": (b"SSND", 4, 4, "big"),
        "AU": (b".snd", 8, 4, "big"),
        "CAF": (b"data", 4, 8, "big"),
    }.get(container, (b"data", 4, 4, "little"))
    at = data.index(name) + after
    if container == "AIFF":
        frames = data.index(b"COMM") + 10
        data = data[:frames] + bytes(4) + data[frames + 4 :]
    return data[:at] + (size % 256**width).to_bytes(width, order) + data[at + width :]


def chunk(container, name=b"LIST", body=b"INFOISFT\4\0\0\0Lav\0"):
    if container == "W64":
        return name + bytes(12) + struct.pack("<Q", 24 + len(body)) + body
    return name + struct.pack({"AIFF": ">I", "CAF": ">Q"}.get(container, "<I"), len(body)) + body


@pytest.mark.parametrize("between", [b"", ID3V1 + ID3V2], ids=["bare", "tagged"])
@pytest.mark.parametrize(("container", "codec"), [*CHUNKED, *LINKED, ("NIST", "PCM_16")])
def test_joined_files_are_read_one_after_another(tmp_path, container, codec, between):
    files = [written(sweep(n, 1, n), container, codec) for n in (9001, 4000, 6003)]
    truth = np.hstack([decoded(file) for file in files])
    assert_reads_as(saved(tmp_path, between.join(files)), truth, TOLERANCE.get(codec, 0))


@pytest.mark.parametrize("copies", [2, 3, 5])
@pytest.mark.parametrize(("container", "codec"), [LINKED[0], LINKED[1], LINKED[3]])
def test_a_long_file_joined_to_itself_is_read_each_time(tmp_path, container, codec, copies):
    values = sweep(100_000)
    values[20_000:70_000] = 0
    data = written(values, container, codec)
    assert_reads_as(saved(tmp_path, data * copies), np.tile(decoded(data), copies), 1e-6, count=3)


@pytest.mark.parametrize("other", [{"rate": 8000}, {"values": sweep(5000, 2)}])
@pytest.mark.parametrize("container", ["WAV", "FLAC", "OGG", "MP3"])
def test_joined_files_that_differ_in_rate_or_channels_are_refused(tmp_path, container, other):
    first = {"values": sweep(5000), "container": container}
    with pytest.raises(ReadError, match=r"joins audio of 1 channel\(s\) at 16000 Hz"):
        probe(LOCAL, saved(tmp_path, written(**first) + written(**first | other)))


@pytest.mark.parametrize("pair", ["MP3 WAV", "FLAC WAV", "OGG FLAC", "WAV MP3"])
def test_joined_files_of_two_formats_are_refused(tmp_path, pair):
    data = b"".join(written(sweep(5000), container) for container in pair.split())
    with pytest.raises(ReadError, match=r"byte for byte|bytes follow"):
        probe(LOCAL, saved(tmp_path, data))


@pytest.mark.parametrize("container", ["NIST", "VOC", "IRCAM"])
def test_a_tag_ends_a_format_that_states_no_size(tmp_path, container):
    data = written(sweep(900), container, "PCM_16")
    assert_reads_as(saved(tmp_path, data + ID3V1), decoded(data))


@pytest.mark.parametrize("size", [0, -1, 0x7FFFFFFF, 2 * 10**9])
@pytest.mark.parametrize(("container", "codec"), CHUNKED)
def test_a_streamed_file_is_read_to_its_last_sample_and_no_further(
    tmp_path, container, codec, size
):
    data = written(sweep(5000), container, codec)
    streamed, truth = stating(data, container, size), decoded(data)
    for tail in (b"", ID3V1, ID3V2, b"" if container == "AU" else chunk(container)):
        assert_reads_as(saved(tmp_path, streamed + tail), truth, count=1)
    assert_reads_as(saved(tmp_path, streamed * 2), np.tile(truth, 2), count=1)


@pytest.mark.parametrize(("container", "codec"), CHUNKED + LINKED)
def test_tags_padding_and_chunks_are_not_audio(tmp_path, container, codec, capfd):
    data = written(sweep(30_001), container, codec)
    tails = [ID3V1, ID3V2, APE, APE + ID3V1, bytes(3000), b"\r\n--boundary--\r\n" * 40]
    if (container, codec) in CHUNKED and container != "AU":
        tails += [chunk(container, b"own1", PICTURE), chunk(container) + PICTURE]
        tails += [chunk(container, body=PICTURE)[:900]]
    for changed in [ID3V2 + data, *(data + tail for tail in tails)]:
        assert_reads_as(saved(tmp_path, changed), decoded(data), TOLERANCE.get(codec, 0), count=1)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(("container", "codec"), CHUNKED)
def test_samples_past_a_size_that_could_be_true_are_refused(tmp_path, container, codec):
    data = stating(written(sweep(9000), container, codec), container, 1024)
    with pytest.raises(ReadError, match=r"bytes follow the .* its header states"):
        probe(LOCAL, saved(tmp_path, data))


def test_a_second_chunk_of_samples_is_refused(tmp_path):
    data = written(sweep(900), "WAV")
    with pytest.raises(ReadError, match="second chunk of samples"):
        probe(LOCAL, saved(tmp_path, data + data[36:]))


def test_a_wav_with_no_samples_stays_empty_and_one_of_silence_does_not(tmp_path):
    empty = written(sweep(0), "WAV")
    assert probe(LOCAL, saved(tmp_path, empty + chunk("WAV"))).samples == 0
    assert probe(LOCAL, saved(tmp_path, empty + bytes(800))).samples == 400


@pytest.mark.skipif(os.name == "nt", reason="the file would not be sparse")
@pytest.mark.parametrize(
    ("container", "stated"), [("WAV", 8000), ("WAV", -1), ("WAV", 0), ("AU", 8000), ("AIFF", 8008)]
)
def test_a_file_over_4_gib_is_read_to_its_end_or_refused(tmp_path, container, stated):
    data, path = written(sweep(4000), container, "PCM_16"), tmp_path / "a"
    with path.open("wb") as file:
        file.write(stating(data, container, stated))
        file.seek(2**32 - 8000, os.SEEK_CUR)
        file.write(data[-8000:] + ID3V1)
    if container == "AIFF":
        with pytest.raises(ReadError, match="over 4 GiB"):
            probe(LOCAL, str(path))
    else:
        dataset = AudioChunkDataset(path, 32, stride=32)
        assert dataset.records.column("samples")[0] == 2**31 + 4000
        assert np.array_equal(dataset[-1]["audio"], decoded(data)[:, -32:])
    path.unlink()


@pytest.mark.parametrize("samples", [100, 9000, 90_000])
@pytest.mark.parametrize("total", [0, 50])
def test_a_flac_is_as_long_as_its_frames(tmp_path, samples, total):
    data = written(sweep(samples), "FLAC")
    unfinished = data[:12] + bytes(6) + data[18:22] + struct.pack(">I", total) + data[26:]
    assert_reads_as(saved(tmp_path, unfinished), decoded(data))
    assert_reads_as(saved(tmp_path, data[:22] + unfinished[22:]), decoded(data))


def test_a_flac_cut_from_the_middle_of_a_stream_is_refused(tmp_path):
    data = written(np.zeros(20_000), "FLAC")
    first = data.index(b"\xff\xf8", 42)
    with pytest.raises(ReadError, match="numbered from sample 4,096"):
        probe(LOCAL, saved(tmp_path, data[:first] + data[data.index(b"\xff\xf8", first + 2) :]))


def variable_mp3(rate=22050, samples=60_000):
    """The first frames are the largest, so a length that is guessed from them is too short."""
    values = sweep(samples) / 20
    values[:5000] = np.random.default_rng(0).uniform(-0.7, 0.7, (5000, 1))
    return written(values, "MP3", rate=rate, bitrate_mode="VARIABLE", compression_level=0.1)


@pytest.mark.parametrize("before", [b"", ID3V2, bytes(700)], ids=["bare", "tag", "zeros"])
def test_an_mp3_with_no_xing_frame_is_read_to_its_end(tmp_path, before):
    data = variable_mp3()
    frames = struct.unpack_from(">I", data, data.index(b"Xing") + 8)[0]
    path = saved(tmp_path, before + data[data.index(data[:2], 150) :], "a.mp3")
    truth, delay = decoded(data), 576 + 529
    assert soundfile.info(path).frames < truth.shape[1]
    audio = AudioChunkDataset(path, output="numpy")[0]["audio"]
    assert audio.shape[1] == frames * 576
    assert np.abs(audio[:, delay:][:, : truth.shape[1]] - truth).max() < 1e-6
    assert_reads_as(path, audio, 1e-6)


@pytest.mark.parametrize(
    ("frames", "size"), [(10, 2000), (10, None), (10**6, None), (10**6, 10**8)]
)
def test_an_mp3_whose_xing_frame_is_wrong_is_read_whole(tmp_path, frames, size):
    data = bytearray(variable_mp3(samples=150_000))
    truth = decoded(data)
    struct.pack_into(">II", data, data.index(b"Xing") + 8, frames, size or len(data))
    audio = AudioChunkDataset(saved(tmp_path, data), output="numpy")[0]["audio"]
    assert 0 <= audio.shape[1] - truth.shape[1] < 1152
    assert np.abs(audio[:, : truth.shape[1]] - truth).max() < 1e-6


def test_a_xing_count_that_is_only_a_little_wrong_is_an_error_at_the_end(tmp_path):
    data = bytearray(written(sweep(400_000), "MP3", bitrate_mode="VARIABLE", compression_level=0))
    data[data.index(b"Xing") + 11] ^= 4
    with pytest.raises(ReadError, match="its frames hold"):
        AudioChunkDataset(saved(tmp_path, data))[0]


def test_an_mp3_with_a_hole_is_called_damaged(tmp_path):
    data = variable_mp3()
    with pytest.raises(ReadError, match="damaged"):
        probe(LOCAL, saved(tmp_path, data[:4000] + bytes(1500) + data[6000:]))


@pytest.mark.parametrize("level", [0.0, 0.99])
@pytest.mark.parametrize("mode", ["CONSTANT", "VARIABLE"])
@pytest.mark.parametrize(("rate", "channels"), [(8000, 1), (22050, 2), (32000, 1), (44100, 2)])
def test_any_span_of_an_mp3_is_right_and_prints_nothing(
    tmp_path, capfd, rate, channels, mode, level
):
    values = sweep(50_000, channels)
    values[9000:20_000] = 0
    data = written(values, "MP3", rate=rate, bitrate_mode=mode, compression_level=level)
    assert_reads_as(saved(tmp_path, data), decoded(data), 1e-6, count=25)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("container", "codec", "muxing"),
    [
        ("mp3", "libmp3lame", {}),
        ("mp3", "libmp3lame", {"write_xing": "0"}),
        ("mp2", "mp2", {}),
        ("wav", "libmp3lame", {}),
        ("flac", "flac", {}),
        ("ogg", "libopus", {}),
        *((container, "pcm_s16le", {}) for container in ("wav", "w64", "caf")),
        *((container, "pcm_s16be", {}) for container in ("aiff", "au")),
    ],
)
def test_the_files_of_another_encoder_equal_soundfile(tmp_path, container, codec, muxing):
    data = encoded(sweep(70_000, 2), container, codec, 48000, muxing=muxing)
    tolerance = {"libopus": 1e-2, "libmp3lame": 1e-6, "mp2": 1e-6}.get(codec, 0)
    assert_reads_as(saved(tmp_path, data), decoded(data), tolerance)
