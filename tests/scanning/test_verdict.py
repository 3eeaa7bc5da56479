"""A scan is green exactly when the dataset, with its defaults, reads all of the data."""

import shutil

import numpy as np
import pytest

import mpdata
from tests.scanning.making import cut, picture, sound


def market(folder, *extra, cameras=(1, 2)):
    names = ["bounding_box_train/0001_c1", "query/0002_c{}", "bounding_box_test/0002_c{}"]
    for name, camera in zip(names, (1, *cameras), strict=True):
        picture(folder / f"{name.format(camera)}s1_000100_00.jpg")
    for name in extra:
        picture(folder / name)
    return folder


def listed(folder, text):
    picture(folder / "a.png")
    (folder / "list.csv").write_text(f"path,pid,camid\n{text}\n")
    return folder / "list.csv"


def arrays(folder, *widths):
    for n, width in enumerate(widths):
        np.save(folder / f"{n}.npy", np.ones((4, 3, 2, width)))
    return folder / "*.npy"


def splits(folder):
    found = mpdata.ReidSplits.from_folder(folder)
    return found.train + found.query + found.gallery


AUDIO, IMAGES, ARRAYS = mpdata.AudioChunkDataset, mpdata.ImageListDataset, mpdata.ArrayDataset
CASES = {
    "one rate": (AUDIO, lambda d: sound(d / "a.wav").parent, ()),
    "two rates": (
        AUDIO,
        lambda d: sound(d / "a.wav") and sound(d / "b.wav", rate=16000).parent,
        ("resample=True",),
    ),
    "cut audio": (AUDIO, lambda d: cut(sound(d / "a.flac", 40000)).parent, None),
    "no samples": (AUDIO, lambda d: np.save(d / "a.npy", np.ones((5, 0))) or d / "a.npy", None),
    "int ids": (IMAGES, lambda d: listed(d, "a.png,1,0"), ()),
    "named ids": (IMAGES, lambda d: listed(d, "a.png,ann,0"), ("coerce=True",)),
    "no id": (IMAGES, lambda d: listed(d, "a.png,,0"), None),
    "like arrays": (ARRAYS, lambda d: arrays(d, 2, 2), ()),
    "unlike arrays": (ARRAYS, lambda d: arrays(d, 2, 3), ("keys=",)),
    "market": (splits, market, ()),
    "stray image": (splits, lambda d: market(d, "query/preview.jpg"), None),
    "one camera": (splits, lambda d: market(d, cameras=(1, 1)), None),
    "two sets": (splits, lambda d: market(d / "a") and market(d / "b").parent, ("subfolder=",)),
    "no query": (splits, lambda d: shutil.rmtree(market(d) / "query") or d, None),
}


@pytest.mark.parametrize("case", CASES)
def test_the_verdict_agrees_with_the_default_dataset(tmp_path, case):
    make_dataset, make_data, needs = CASES[case]
    source = make_data(tmp_path)
    report = mpdata.scan(source)
    if needs == ():
        assert list(make_dataset(source))
    else:
        with pytest.raises(mpdata.MpdataError):
            list(make_dataset(source))
    assert (report.ok, report.needs) == (needs is not None, needs or ())
    assert ('class="verdict"' in report._repr_html_()) == (needs == ())
    assert all(need in str(report).splitlines()[-1] for need in needs or ())


def test_a_zip_that_is_named_twice_is_read_once(tmp_path):
    archive = shutil.make_archive(
        tmp_path / "set", "zip", picture(tmp_path / "in" / "a.png").parent
    )
    report = mpdata.scan([archive, archive])
    assert report.ok and report.to_dict()["images"]["count"] == 1
