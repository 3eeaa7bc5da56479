import base64
import io
import json
import os
import re
import sys

import numpy as np
import pytest
import soundfile
from PIL import Image

import mpdata
from mpdata.formats.drawing import Waveform
from tests.notebooks import run_cells
from tests.scanning.making import Page, cut, picture, sound


def test_the_page_holds_its_own_pictures_and_every_error(tmp_path):
    Image.new("RGB", (900, 300), (200, 30, 30)).save(tmp_path / "red.png")
    for n in range(20):
        sound(tmp_path / f"{n}.wav", 800 + 100 * n)
        cut(picture(tmp_path / f"bad{n}.jpg"))
    mpdata.scan(tmp_path).save_html(tmp_path / "scan.html")
    page = Page((tmp_path / "scan.html").read_text(encoding="utf-8"))
    (thumbnail,) = page.all("img")
    image = Image.open(io.BytesIO(base64.b64decode(thumbnail["src"].split(",")[1])))
    assert image.size == (160, 53)
    assert np.abs(np.asarray(image, int) - (200, 30, 30)).max() < 5
    assert len(page.all("svg")) == 12
    assert all(f"bad{n}.jpg" in page.text for n in range(20))
    assert sum(int(bar["title"].split()[-1]) for bar in page.all("i") if "title" in bar) == 20
    assert not page.all("script") + page.all("link")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems forbid such names")
def test_names_and_transcripts_stay_text(tmp_path):
    name, words = '"><img src=x onerror=f()>', "<script>f()</script> &amp;"
    sound(tmp_path / f"{name}.wav")
    rows = [{"path": f"{name}{end}.wav", "text": words, "speaker": "<u>"} for end in ("", "2")]
    (tmp_path / "list.jsonl").write_text("\n".join(map(json.dumps, rows)))
    dataset = mpdata.AudioChunkDataset(tmp_path / f"{name}.wav")
    listed = Page(mpdata.scan(tmp_path / "list.jsonl")._repr_html_())
    for page in (listed, Page(dataset._repr_html_())):
        assert name in page.text
        assert not page.all("img") + page.all("script") + page.all("u")
    assert words in listed.text

    (tmp_path / os.fsdecode(b"\x1b[2J\n\xff\xe2\x80\xae.jpg")).touch()
    report = mpdata.scan(tmp_path)
    report.save_html(tmp_path / "scan.html")
    assert r"\x1b[2J\n\udcff\u202e.jpg: the file is empty" in str(report)


def test_a_waveform_shows_the_peaks_where_they_are_however_it_is_fed():
    signal = np.zeros((1, 2400), "f4")
    signal[0, 605], signal[0, 1805] = 0.5, -0.25
    whole, pieces = Waveform(2400), Waveform(2400)
    whole.add(0, signal)
    for start in range(0, 2400, 7):
        pieces.add(start, signal[:, start : start + 7])
    assert whole.svg() == pieces.svg()
    bars = [tuple(map(int, bar)) for bar in re.findall(r"M(\d+) (\d+)h1V(\d+)", whole.svg())]
    assert [bar for bar in bars if bar[1:] != (49, 51)] == [(60, 3, 51), (180, 49, 74)]


def test_a_dataset_shows_a_bad_file_by_name_and_runs_no_transform(tmp_path):
    rows = [(picture(tmp_path / "good.jpg"), 1), (cut(picture(tmp_path / "bad.jpg")), 2)]
    page = Page(mpdata.ImageListDataset(rows, transform=lambda image: 1 / 0)._repr_html_())
    assert len(page.all("img")) == 1
    assert re.search("Cannot read .*bad.jpg", page.text)


def test_a_notebook_displays_datasets_and_scans(tmp_path):
    for n in range(10):
        sound(tmp_path / "data" / f"{n}.wav")
        picture(tmp_path / "data" / f"{n}.png")
    cells = [
        "import mpdata\nmpdata.AudioChunkDataset('data', 4000, stride=4000)",
        "mpdata.ImageListDataset([(f'data/{n}.png', n % 5, n % 2) for n in range(10)])",
        "mpdata.scan('data', progress=False)",
    ]
    cells = run_cells(tmp_path, cells)
    audio, images, report = (Page(c.outputs[-1].data["text/html"]) for c in cells)
    assert "20 items · chunks of 4,000 samples · 10 clips · 10 s at 8000 Hz" in audio.text
    assert len(audio.all("svg")) == 4
    assert "10 items · 5 ids · 2 cameras" in images.text
    assert len(images.all("img")) == 8
    assert "No errors, 0 warnings. Decoded 10 clips, 10 images." in report.text


def test_a_segment_is_drawn_without_the_rest_of_its_file(tmp_path):
    signal = np.random.default_rng(0).uniform(-1, 1, 24_000).astype("f4")
    soundfile.write(tmp_path / "a.wav", signal, 8000, "FLOAT")
    (tmp_path / "list.csv").write_text("path,start,end\na.wav,1,1.5\n")
    expected = Waveform(4000)
    expected.add(0, signal[None, 8000:12_000])
    html = mpdata.AudioChunkDataset(tmp_path / "list.csv")._repr_html_()
    assert expected.svg() in html
    assert "samples 8,000 to 12,000" in html


def test_an_array_dataset_shows_its_keys_and_first_row(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.arange(40, dtype="i2").reshape(2, 4, 5), y=["<u>", "b"])
    page = Page(mpdata.ArrayDataset(tmp_path / "a.npz", transform=lambda _: 1 / 0)._repr_html_())
    assert "2 items · 1 file · 2 keys" in page.text
    assert "x\nint16\n(4, 5)\n0, 1, 2, 3, 4, 5, …" in page.text
    assert "<u>" in page.text
