"""Datasets over URLs, against real servers on this machine."""
# ruff: noqa: F811 (a test names the fixtures that it imports)

import base64
import io
import pickle
import sys
import warnings
from pathlib import Path

import h5py
import numpy as np
import pytest
import soundfile
from PIL import Image

import mpdata
from mpdata.process.private import holds_hdf5_lock
from mpdata.storage import network
from mpdata.storage.paths import absolute, split_url
from tests.helpers import PICKLING, load
from tests.servers import bucket, s3_options, web  # noqa: F401

SOUND = np.random.default_rng(0).integers(-9999, 9999, 40_000).astype("<i2")
PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
ROWS = np.arange(40_000.0).reshape(8, -1)


def saved(write):
    write(file := io.BytesIO())
    return file.getvalue()


def audio(samples=SOUND, form="WAV"):
    return saved(lambda file: soundfile.write(file, samples, 8000, format=form))


def picture(pixels=PIXELS):
    return saved(lambda file: Image.fromarray(pixels).save(file, "PNG"))


def write_hdf5(file):
    with h5py.File(file, "w") as hdf5:
        hdf5.create_dataset("x", data=ROWS, compression="gzip", chunks=(1, 5000))


def samples_of(items):
    return np.hstack([item["audio"][0] for item in items]) * 2**15


@pytest.fixture(params=["web", "bucket"])
def place(request):
    return request.getfixturevalue(request.param)


def test_every_dataset_reads_in_workers_after_the_parent_has(place, start_methods):
    place.put("audio/a b#1.wav", audio())
    place.put("audio/deep/2.flac", audio(form="FLAC"))
    place.put("audio/.hidden/3.wav", b"not audio")
    place.put("images/é.png", picture())
    place.put("images/list.csv", "path,pid\né.png,1\n".encode())
    place.put("arrays/1.npy", saved(lambda file: np.save(file, ROWS)))
    place.put("arrays/2.npz", saved(lambda file: np.savez_compressed(file, x=ROWS)))
    place.put("arrays/3.h5", saved(write_hdf5))
    url, options = place.url, {"storage_options": place.options}
    whole = (
        mpdata.AudioChunkDataset(f"{url}/audio", 20_000, stride=20_000, **options)
        + mpdata.ImageListDataset(f"{url}/images/list.csv", **options)
        + mpdata.ArrayDataset(f"{url}/arr*/*", "x", **options)
    )
    for method in (None, *start_methods, None):
        items = load(whole, method)
        assert np.array_equal(samples_of(items[:4]), np.tile(SOUND, 2))
        assert np.array_equal(items[4]["img"].permute(1, 2, 0), PIXELS)
        assert np.array_equal([item["x"] for item in items[5:]], np.tile(ROWS, (3, 1)))


@pytest.fixture
def hurried(monkeypatch):
    monkeypatch.setattr(network, "FIRST_PAUSE", 0.001)
    monkeypatch.setattr(network, "TIMEOUT", 0.5)


def one_of_each(web, query="", **options):
    """Functions that each check an item of another kind of file."""
    urls = [web.put(f"a.{form}", audio(form=form)) + query for form in ("wav", "flac")]
    clips = mpdata.AudioChunkDataset(urls, **options)
    images = mpdata.ImageListDataset([(web.put("a.png", picture()) + query, 1)], **options)
    rows = mpdata.ArrayDataset(web.put("a.h5", saved(write_hdf5)) + query, **options)
    return {
        "a.wav": lambda: np.array_equal(samples_of([clips[0]]), SOUND),
        "a.flac": lambda: np.array_equal(samples_of([clips[1]]), SOUND),
        "a.png": lambda: np.array_equal(images[0]["img"].permute(1, 2, 0), PIXELS),
        "a.h5": lambda: np.array_equal(rows[5]["x"], ROWS[5]),
    }


@pytest.mark.parametrize(
    "quirks",
    ["no ranges", "no length", "chunked", "gzip", "redirect", "no etag", "small ranges"]
    + [f"no ranges,{other}" for other in ("no length", "chunked", "gzip")],
)
def test_odd_servers_give_the_right_data(web, quirks):
    web.quirks = set(quirks.split(","))
    assert all(is_right() for is_right in one_of_each(web).values())


@pytest.mark.parametrize("quirks", ["", "no length", "no ranges,no length", "no ranges,gzip"])
def test_passing_faults_are_retried(web, hurried, quirks):
    web.quirks = set(quirks.split(","))
    for is_right in one_of_each(web).values():
        web.faults = ["short", 429, "reset", 503]
        assert is_right() and not web.faults


@pytest.mark.parametrize(("fault", "tries"), [(500, 5), ("short", 5), (403, 1), (404, 1)])
def test_a_lasting_fault_is_named_after_a_bounded_number_of_tries(web, hurried, fault, tries):
    for name, is_right in one_of_each(web).items():
        web.broken[name] = fault
        web.reset_counters()
        with pytest.raises(mpdata.ReadError, match=f"{web.url}/{name}"):
            is_right()
        assert len(web.requests) == tries
        web.broken.clear()
        assert is_right()


def test_a_stall_times_out_and_a_wrong_range_is_refused(web, hurried):
    is_right = one_of_each(web, storage_options={"headers": {"X-Own": "client"}})["a.wav"]
    for fault, reason in (("stall", r"timed out \(3 tries"), ("wrong range", "other bytes")):
        web.broken["a.wav"] = fault
        with pytest.raises(mpdata.ReadError, match=reason):
            is_right()
    assert all(request.headers["X-Own"] == "client" for request in web.requests)


def test_s3_has_no_retries_but_ours(web, bucket, hurried):
    web.put("set/a.wav", audio())  # To GetObject, any web server is an S3 server.
    dataset = mpdata.AudioChunkDataset("s3://set/a.wav", storage_options=s3_options(web.url))
    for fault in (503, "short"):
        web.faults = [fault] * 20
        with pytest.raises(mpdata.ReadError, match=r"s3://set/a\.wav.*5 tries"):
            dataset[0]
        assert len(web.faults) == 15
    web.faults = ["reset", 429, "short"]
    assert np.array_equal(samples_of(dataset), SOUND)


def test_a_failure_that_a_decoder_swallows_is_not_taken_for_the_end(web, hurried):
    url = web.put("a.mp3", audio(np.tile(SOUND, 4), "MP3").replace(b"Xing", b"none"))
    web.faults = [None, None, *[500] * 5]
    with pytest.raises(mpdata.ReadError, match="500"):
        mpdata.AudioChunkDataset(url)


def test_a_file_that_is_replaced_by_one_of_its_size_is_named(place):
    options = {"storage_options": place.options}
    files = {
        "a.wav": (audio(), audio(-SOUND)),
        "a.npy": [saved(lambda file, n=n: np.save(file, ROWS + n)) for n in (0, 1)],
        "a.bmp": [saved(lambda f, n=n: Image.fromarray(PIXELS ^ n).save(f, "BMP")) for n in (0, 1)],
    }
    urls = [place.put(name, old) for name, (old, _) in files.items()]
    datasets = (
        mpdata.AudioChunkDataset(urls[0], **options),
        mpdata.ArrayDataset(urls[1], **options),
        mpdata.ImageListDataset([(urls[2], 1)], **options),
    )
    for dataset, (name, (_, new)) in zip(datasets, files.items(), strict=True):
        dataset[0]
        place.put(name, new)
        for copy in (dataset, dataset, pickle.loads(pickle.dumps(dataset))):
            with pytest.raises(mpdata.ReadError, match=f"{name}: it changed"):
                copy[0]


def test_an_item_costs_one_request_for_its_own_bytes(web):
    chunks = mpdata.AudioChunkDataset(web.put("a.wav", audio()), 1000)
    assert len(web.requests) <= 3 and web.sent <= 3 * 4096
    rows = mpdata.ArrayDataset(web.put("a.npy", saved(lambda file: np.save(file, ROWS))))
    images = mpdata.ImageListDataset([(web.put("a.png", picture()), 1)])
    for dataset, size in ((chunks, 2000), (rows, ROWS[0].nbytes), (images, len(picture()))):
        web.reset_counters()
        dataset[0]
        assert (len(web.requests), web.sent) == (1, size)


def test_headers_and_stamps_are_fetched_at_once_from_a_server_that_lists_nothing(web):
    web.latency, web.quirks = 0.05, {"no listing"}
    for n in range(12):
        web.put(f"set/{n}.wav", audio(SOUND[:99]))
        web.put(f"set/{n}.png", picture())
    mpdata.AudioChunkDataset([f"{n}.wav" for n in range(12)], root=f"{web.url}/set")
    assert web.most_at_once > 2
    web.reset_counters()
    mpdata.ImageListDataset([(f"{n}.png", n) for n in range(12)], root=f"{web.url}/set")
    assert web.most_at_once > 2
    with pytest.raises(mpdata.RecordError, match="no such file"):
        mpdata.ImageListDataset([("absent.png", 1)], root=f"{web.url}/set")
    with pytest.raises(mpdata.ReadError, match="no page that lists it"):
        mpdata.AudioChunkDataset(f"{web.url}/set")


def test_a_listing_and_the_cache_spare_every_request_for_a_file(bucket, tmp_path):
    for n in range(12):
        bucket.put(f"set/{n}.wav", audio(SOUND[: 99 + n]))
    for expected in (12, 0):
        bucket.requests.clear()
        dataset = mpdata.AudioChunkDataset(
            f"{bucket.url}/set", cache=tmp_path, storage_options=bucket.options
        )
        assert sum(".wav" in path for _, path in bucket.requests) == expected
        assert list(dataset.records.column("samples")) == list(range(99, 111))


def test_a_server_that_is_down_does_not_make_files_seem_missing(web, hurried):
    url = web.put("a.png", picture())
    web.broken["a.png"] = 503
    with pytest.raises(mpdata.ReadError, match=r"a\.png: the server answered 503"):
        mpdata.ImageListDataset([(url, 1)])


def test_signed_urls_work_and_their_secrets_are_never_shown(web, hurried, tmp_path):
    query, login = "X-Amz-Credential=a%2Fb&X-Amz-Signature=HUSH[*]", "ann:HUSH@"
    basic = "Basic " + base64.b64encode(b"ann:HUSH").decode()
    web.guard = lambda r: "HUSH" in r.query and r.headers.get("Authorization") == basic
    plain = [web.put(f"{n}.wav", audio(SOUND[n:])) for n in range(3)]
    urls = [f"{url.replace('//', '//' + login)}?{query}" for url in plain]
    (tmp_path / "list.txt").write_text("\n".join(urls))
    for source in (urls, tmp_path / "list.txt"):
        dataset = mpdata.AudioChunkDataset(source, cache=tmp_path / "cache")
        assert np.array_equal(samples_of(load(dataset, PICKLING)[:1]), SOUND)
    assert web.requests[0].query.startswith("X-Amz-Credential=a%2Fb&")
    web.reset_counters()
    renewed = mpdata.AudioChunkDataset([url + "2" for url in urls], cache=tmp_path / "cache")
    assert web.sent < 4 * 4096 and renewed[0] and web.requests[-1].query.endswith("2")

    shown = [file.read_bytes().decode("latin-1") for file in (tmp_path / "cache").iterdir()]
    shown += [repr(dataset), dataset._repr_html_()]
    for fault in (403, 404, 500, "reset", "short"):
        web.broken["1.wav"] = fault
        for fails in (lambda: dataset[1], lambda: mpdata.AudioChunkDataset(urls)):
            with pytest.raises(mpdata.MpdataError, match=plain[1]) as caught:
                fails()
            error = caught.value
            while error is not None:
                shown += [str(error), repr(error), repr(vars(error))]
                error = error.__cause__ or error.__context__
    with pytest.warns(UserWarning, match=plain[1]) as warned:
        mpdata.AudioChunkDataset(urls, on_error="replace")
    shown += [str(each.message) for each in warned]
    assert [text for text in shown if "HUSH" in text or "://~" in text] == []


def test_urls_that_differ_only_in_their_queries_are_different_files():
    paths = [absolute(f"https://example.invalid/get.wav?id={n}") for n in (1, 2)]
    assert paths[0] != paths[1] and [absolute(path) for path in paths] == paths
    assert split_url(absolute("b.wav", "https://u:p@example.invalid/set?sig=a/../b")) == (
        *("https", "u:p", "example.invalid/set/b.wav", "sig=a/../b"),
    )
    assert absolute("s3://set/a?.wav") == "s3://set/a?.wav"


def test_a_missing_back_end_is_named_with_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "gcsfs", None)
    with pytest.raises(mpdata.MpdataError, match="pip install gcsfs"):
        mpdata.AudioChunkDataset("gs://set/wavs")
    with pytest.raises(mpdata.MpdataError, match="no nonesuch:// URLs"):
        mpdata.ImageListDataset([("nonesuch://set/a.png", 1)])


def test_any_other_file_system_of_fsspec_works(tmp_path):
    (tmp_path / "deep").mkdir()
    (tmp_path / "deep" / "a.flac").write_bytes(audio(form="FLAC"))
    (tmp_path / "a.png").write_bytes(picture())
    url = f"file://{tmp_path.as_posix()}"
    assert np.array_equal(samples_of(mpdata.AudioChunkDataset(url)), SOUND)
    images = mpdata.ImageListDataset([("a.png", 1)], root=url)
    assert np.array_equal(images[0]["img"].permute(1, 2, 0), PIXELS)
    (tmp_path / "a.png").write_bytes(picture(PIXELS[1:]))
    with pytest.raises(mpdata.ReadError, match="it changed"):
        images[0]


def test_a_subclass_gets_handles_and_scan_names_the_bad_file(web):
    dataset = mpdata.LazyFileDataset(web.put("a.h5", saved(write_hdf5)) + "?sig=1")
    assert np.array_equal(dataset.handle(0)["x"], ROWS)
    web.put("set/good.wav", audio())
    bad = web.put("set/bad.flac", audio(form="FLAC")[:-999])
    assert [error.path for error in mpdata.scan(f"{web.url}/set").errors] == [bad]


def test_h5py_is_seen_to_hold_its_lock_while_it_reads():
    class Watched(io.BytesIO):
        def readinto(self, buffer):
            seen.add(holds_hdf5_lock())
            return super().readinto(buffer)

    seen = set()
    h5py.File(Watched(saved(write_hdf5))).close()
    assert seen == {True} and not holds_hdf5_lock()


def test_reports_and_the_warnings_of_lists_show_no_signature(web):
    web.put("set/good.wav", audio())
    web.put("set/bad.wav", b"not audio")
    url = web.put("set/list.csv", "path,text\ngood.wav,déjà\nbad.wav,là\n".encode("cp1252"))
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        dataset = mpdata.AudioChunkDataset(url + "?sig=HUSH", on_error="replace")
        reports = [mpdata.scan(each + "?sig=HUSH") for each in (url, f"{web.url}/set")]
    shown = [repr(dataset.paths), *(str(each.message) for each in warned)]
    for report in reports:
        shown += [str(report), repr(report), str(report.to_dict()), report._repr_html_()]
    assert warned and [len(report.errors) for report in reports] == [1, 1]
    assert [text for text in shown if "HUSH" in text or "://~" in text] == []


def test_a_list_asks_no_server_for_its_links_and_finds_its_files_at_once(web, tmp_path):
    (tmp_path / "a.wav").write_bytes(audio())
    (tmp_path / "list.csv").write_text(f"path,link\na.wav,{web.url}/page\n")
    assert len(mpdata.AudioChunkDataset(tmp_path / "list.csv")) == 1 and not web.requests
    urls = [web.put(f"{n}.wav", audio(SOUND[:99])) + "?sig=1" for n in range(12)]
    (tmp_path / "urls.txt").write_text("\n".join(urls))
    assert len(mpdata.AudioChunkDataset(tmp_path / "urls.txt")) == 12
    assert len(web.requests) == 12


def test_a_url_that_went_through_pathlib_is_still_a_url(web):
    web.guard = lambda request: request.query == "sig=hidden"
    web.put("photos/a.png", picture())
    web.put("masks/a.png", picture(PIXELS[..., 0]))
    folder = Path(web.url) / "photos?sig=hidden"

    def mask_of(path):
        return Path(path).parents[1] / "masks" / Path(path).name

    for source, root in (folder, None), ([("a.png", 1)], folder):
        item = mpdata.ImageListDataset(source, root=root, masks=mask_of)[0]
        assert np.array_equal(item["mask"], PIXELS[..., 0])
    assert absolute(r"s3:\set\a.wav") == "s3://set/a.wav"  # As on Windows.
    assert "://" not in absolute("ark:/a.ark")


def test_arguments_that_cannot_work_with_urls_are_named_without_their_secrets(web):
    url = web.put("a.wav", audio())
    for source, options, message in [
        (f"simplecache::{url}?sig=hidden", {}, "Chained URLs"),
        (url, {"cache": f"{web.url}/cache?sig=hidden"}, "cache must be a folder on a local disk"),
        (url, {"storage_options": "hidden"}, "storage_options must be a dict"),
    ]:
        with pytest.raises(mpdata.MpdataError, match=message) as caught:
            mpdata.AudioChunkDataset(source, **options)
        assert "hidden" not in str(caught.value)
