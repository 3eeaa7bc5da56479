"""Ways to use the datasets that would train on the wrong thing are refused or named."""

import json
import warnings

import h5py
import numpy as np
import pytest
import soundfile
import torch
from torch.utils.data import ConcatDataset, Subset

import mpdata
from mpdata.storage.local import LOCAL
from tests.scanning.making import picture, sound

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def test_lowering_a_rate_that_the_user_did_not_choose_draws_a_warning(tmp_path):
    for name, rate in {"a": 8000, "b": 8000, "c": 16000}.items():
        sound(tmp_path / f"{name}.wav", rate=rate)
    with pytest.warns(UserWarning, match=r"1 of 3 clips, such as .*c\.wav.*sample_rate=16000"):
        assert mpdata.AudioChunkDataset(tmp_path, resample=True).sample_rate == 8000
    mpdata.AudioChunkDataset(tmp_path, resample=True, sample_rate=8000)
    sound(tmp_path / "b.wav", rate=16000)
    assert mpdata.AudioChunkDataset(tmp_path, resample=True).sample_rate == 16000


@pytest.mark.parametrize("splits", [("bbox_train", "bbox_test"), ("TrainSet", "val2017")])
def test_the_splits_of_an_unknown_layout_are_not_split_again(tmp_path, splits):
    for number in range(16):
        picture(tmp_path / splits[number // 8] / f"person{number // 2}" / f"view{number}.jpg")
    with pytest.raises(mpdata.RecordError, match=f"{splits[0]}.*train on test images"):
        mpdata.ReidSplits.from_folder(tmp_path)


@pytest.mark.parametrize("name", ["ImageListDataset", "AudioChunkDataset", "ReidSplits"])
def test_a_root_that_is_no_path_is_refused(name):
    with pytest.raises(mpdata.ArgumentError, match="root must be the path of a folder, not None"):
        getattr(mpdata, name).from_folder(None)


def test_one_identity_may_have_a_splits_word_in_its_name(tmp_path):
    for name in ("toy_train", "duck"):
        picture(tmp_path / name / "a.jpg"), picture(tmp_path / name / "b.jpg")
    assert len(mpdata.ReidSplits.from_folder(tmp_path).train) == 2


def test_the_sampler_refuses_parts_that_give_one_pid_to_two_identities(tmp_path):
    def part(pids, **options):
        rows = [(picture(tmp_path / "a.png"), pid) for pid in pids for _ in range(2)]
        return mpdata.ImageListDataset(rows, **options)

    first = part([5, 6], relabel=True)
    for other in (part([7, 8], relabel=True), part(["ann", "bo"], coerce=True), part([0, 1])):
        with pytest.raises(mpdata.ArgumentError, match="pid 0 stands for both 5 and"):
            mpdata.IdentitySampler(ConcatDataset([first, Subset(other, [0, 1])]), 4, 2)
    for parts in (
        [first, part([5, 6], relabel=True)],
        [part([5, 6]), part(["05", "7"], coerce=True)],
    ):
        assert len(mpdata.IdentitySampler(ConcatDataset(parts), 4, 2)) == 2


def test_the_loader_names_a_batch_sampler_that_is_given_as_the_sampler():
    sampler = mpdata.IdentitySampler([0, 0, 1, 1], 4, 2)
    with pytest.warns(UserWarning, match="batch_sampler="):
        mpdata.DataLoader(torch.arange(4), sampler=sampler)
    assert next(iter(mpdata.DataLoader(torch.arange(4), None, sampler=sampler))).shape == (4,)


@pytest.mark.parametrize(
    "convert", [np.array, lambda x: np.array(x).transpose(2, 0, 1), lambda x: x]
)
def test_a_transform_that_gives_another_size_than_the_other_splits_is_named(tmp_path, convert):
    rows = [[(picture(tmp_path / f"{n}.jpg"), 1, n)] for n in range(3)]
    fitting = mpdata.ReidSplits(*rows, size=(8, 4), transform=lambda x: convert(x.resize((4, 8))))
    fitting.train[0]
    splits = mpdata.ReidSplits(*rows, size=(8, 4), transform=convert)
    with pytest.warns(UserWarning, match=r"size=\(8, 4\) applies only"):
        splits.train[0]
    splits.train[0]


@pytest.mark.parametrize(("bad", "count"), [(3, 6), (4, 6), (350, 1000), (650, 1000)])
def test_replace_stops_once_over_half_of_the_items_are_bad(tmp_path, bad, count):
    warnings.filterwarnings("ignore", "(?s).*in its place")
    good, broken = picture(tmp_path / "a.png"), tmp_path / "b.png"
    broken.write_text("no image")
    rows = [(broken if n < bad else good, n) for n in range(count)]
    dataset = mpdata.ImageListDataset(rows, on_error="replace", seed=0)
    if 2 * bad <= count:
        assert all(dataset[n]["pid"] >= bad for n in range(min(count, 40)))
    for _ in range(2 * (2 * bad > count)):
        with pytest.raises(mpdata.ReadError, match=r"Item 0: .*b\.png(.|\n)*over half"):
            dataset[0]


def test_an_open_file_that_would_not_be_used_is_named(tmp_path):
    class Redirects(mpdata.AudioChunkDataset):
        def open_file(self, path):
            return open(path, "rb")

    class UsesIt(Redirects):
        def __getitem__(self, index):
            return self.handle(index).read(4)

    with pytest.warns(UserWarning, match="Redirects.open_file serves only handle"):
        Redirects(sound(tmp_path / "a.wav"))
    with UsesIt(tmp_path) as dataset:
        assert dataset[0] == b"RIFF"


def test_a_batch_of_indices_points_to_batch_sampler(tmp_path):
    dataset = mpdata.ImageListDataset([(picture(tmp_path / "a.png"), n // 2) for n in range(4)])
    loader = torch.utils.data.DataLoader(dataset, sampler=mpdata.IdentitySampler(dataset, 4, 2))
    for kind in (mpdata.ArgumentError, TypeError):
        with pytest.raises(kind, match="batch_sampler="):
            list(loader)


def test_a_length_that_release_01_cached_from_a_wrong_header_is_found_anew(tmp_path):
    path, cache = tmp_path / "joined.wav", tmp_path / "cache"
    soundfile.write(path, np.zeros(1000), 8000)
    first_half = json.dumps([(mpdata.AudioChunkDataset(path, cache=cache)._clip_signals[0], 0.0)])
    (file,) = cache.iterdir()
    file.unlink()
    path.write_bytes(path.read_bytes() * 2)
    released = mpdata.Records([(str(path), LOCAL.stamp(str(path)), first_half)])
    released.save(cache / file.name.replace("index-2", "index-1"))
    assert mpdata.AudioChunkDataset(path, cache=cache)[0]["length"] == 2000
    assert file.exists()


def test_a_matlab_file_is_read_by_its_content(tmp_path):
    with h5py.File(tmp_path / "new.mat", "w", userblock_size=512) as file:
        file["wave"] = np.arange(100.0)
    with open(tmp_path / "new.mat", "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    soundfile.write(tmp_path / "old.mat", np.zeros(50), 8000, format="MAT5")
    for name, samples in (("new.mat", 100), ("old.mat", 50)):
        assert mpdata.AudioChunkDataset(tmp_path / name)[0]["length"] == samples
        assert mpdata.scan(tmp_path / name).ok


@pytest.mark.parametrize(
    "layout",
    [
        "{p}/track_{t}/frame{f}.png",
        "{p}/{t}/{p}_C{t}_F{f}.png",
        "{p}/{p}C{t}T000{t}F00{f}.png",
    ],
)
def test_tracklets_keep_a_person_on_one_side_and_a_tracklet_in_one_split(layout, tmp_path):
    truth = {}
    for p, t, f in np.ndindex(4, 2, 2):
        path = tmp_path / layout.format(p=f"{p + 1:04}", t=t + 1, f=f)
        picture(path, 4, 4)
        truth[str(path)] = p, t
    splits = mpdata.ReidSplits.from_folder(tmp_path)
    train, query, gallery = (
        {truth[path] for path in one.paths} for one in (splits.train, splits.query, splits.gallery)
    )
    assert (len(train), len(query), len(gallery), splits.train.num_pids) == (4, 2, 2, 2)
    assert {p for p, _ in train}.isdisjoint(p for p, _ in query | gallery)
    assert query.isdisjoint(gallery)


@pytest.mark.parametrize("layout", ["{a}/{b}/{c}.png", "{a}{b}/frame_{c}.png"])
def test_what_may_be_tracklets_draws_a_warning(layout, tmp_path):
    for a, b, c in np.ndindex(2, 2, 2):
        picture(tmp_path / layout.format(a=a, b=b, c=c), 4, 4)
    with pytest.warns(UserWarning, match="tracklets|frames"):
        mpdata.ReidSplits.from_folder(tmp_path)


def test_joined_datasets_with_classes_of_their_own_are_refused(tmp_path):
    sound(path := tmp_path / "a.wav")
    names = ["al", "bo", "cy", "di"]
    rows = [[(path, name) for name in pair] for pair in (names[:2], names[2:])]
    first, second = (mpdata.AudioChunkDataset(part, label="label") for part in rows)
    with pytest.raises(mpdata.ArgumentError, match="same classes="):
        mpdata.IdentitySampler(first + second, 2, 1)
    first, second = (mpdata.AudioChunkDataset(p, label="label", classes=names) for p in rows)
    assert len(mpdata.IdentitySampler(first + second, 4, 1)) == 1
