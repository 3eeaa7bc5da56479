import pickle
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mpdata import ArgumentError, IdentitySampler, RecordError, ReidSplits
from tests.helpers import load

pytestmark = pytest.mark.filterwarnings("error::UserWarning:mpdata", "error::UserWarning:tests")

# (pid, camera) as on disk, for train, query and gallery.
PEOPLE = [[(2, 1), (2, 2), (7, 12)], [(5, 1)], [(0, 3), (5, 1), (5, 2)]]
TRUTH = [[(0, 0), (0, 1), (1, 11)], [(5, 0)], [(0, 2), (5, 0), (5, 1)]]
MARKET = ("bounding_box_train", "query", "bounding_box_test")
TRAIN, QUERY, GALLERY = [("a", 1, 0), ("b", 2, 0)], [("q", 5, 0)], [("g", 5, 1)]


def save(root, *names, level=0):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (2, 4), level).save(root / name, "PNG")
    return root


def lay_out(root, folders=MARKET, form="{:04}_c{}s1_001051_00.jpg", level=0):
    for folder, people in zip(folders, PEOPLE, strict=True):
        save(root / folder, *(form.format(*person) for person in people), level=level)
    return root


def sets(splits):
    return splits.train, splits.query, splits.gallery


def ids(splits):
    return [[(item["pid"], item["camid"]) for item in each] for each in sets(splits)]


def build(train=TRAIN, query=QUERY, gallery=GALLERY, **options):
    return ReidSplits(train, query, gallery, check_files=False, **options)


@pytest.fixture(params=["folder", "zip"])
def packed(request, tmp_path):
    def pack(root):
        return root if request.param == "folder" else shutil.make_archive(root, "zip", root)

    return pack


@pytest.mark.parametrize(
    ("top", "folders", "form"),
    [
        ("Market-1501-v15.09.15", MARKET, "{:04}_c{}s1_001051_00.jpg.jpg"),
        ("0009_c9/DukeMTMC-reID", MARKET, "{:04}_c{}_f0046985.jpg"),
        ("cuhk03-np/detected", MARKET, "{:04}_c{}_1.png"),
        ("", ("image_train", "image_query", "image_test"), "{:04}_c{:03}_00030600_0.jpg"),
        ("", ("train", "query", "gallery"), "{0}/{0}_c{1}.jpg"),
    ],
)
def test_public_layouts_give_their_ids_and_cameras(tmp_path, packed, top, folders, form):
    root = lay_out(tmp_path / "data" / top, folders, form)
    save(root / folders[2], "-1_c3s1_000006_00.jpg", "Thumbs.db", "._0005_c1.jpg")
    save(root, "gt_bbox/0005_c1s1_001051_00.jpg")
    assert ids(ReidSplits.from_folder(packed(tmp_path / "data"))) == TRUTH


@pytest.mark.parametrize("folders", [("train", "test"), ("mask_train_v2", "mask_test_v2")])
def test_msmt17_is_read_from_its_lists_with_val_in_train(tmp_path, packed, folders):
    root = tmp_path / "data" / "MSMT17"
    parts = PEOPLE[0][:2], PEOPLE[0][2:], *PEOPLE[1:]
    for at, name in enumerate(["train", "val", "query", "gallery"]):
        rows = [(f"{p:04}/{p:04}_00{at}_{c:02}_0303morning_0015_0.jpg", p) for p, c in parts[at]]
        save(root / folders[at // 2], *(path for path, _ in rows))
        (root / f"list_{name}.txt").write_text("".join(f"{path} {pid}\n" for path, pid in rows))
    assert ids(ReidSplits.from_folder(packed(tmp_path / "data"))) == TRUTH
    assert len(ReidSplits.from_folder(root, include_val=False).train) == 2
    (root / "list_query.txt").write_text("\na.jpg 1")
    with pytest.raises(RecordError, match=r"list_query\.txt, line 2"):
        ReidSplits.from_folder(packed(tmp_path / "data"))


def test_cuhk03_says_which_boxes_it_uses(tmp_path, packed):
    lay_out(tmp_path / "data" / "detected", level=1)
    lay_out(tmp_path / "data" / "labeled", level=2)
    root = packed(tmp_path / "data")
    with pytest.warns(UserWarning, match="'detected' is used"):
        assert ReidSplits.from_folder(root).query[0]["img"].max() == 1
    assert ReidSplits.from_folder(root, subfolder="labeled").query[0]["img"].max() == 2


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["notes.txt"], "no images"),
        (["bounding_box_train/1_c1.jpg", "query/1_c1.jpg"], "nothing in bounding_box_test"),
        ([f"{folder}/me.jpg" for folder in MARKET], r"not named like .*\n.*train/me\.jpg"),
        ([f"{top}/{folder}/1_c1.jpg" for top in "ab" for folder in MARKET], "several data sets"),
        (["cam1/al/1.jpg", "cam2/al/1.jpg"], "split or camera"),
        (["train/al/1.jpg", "test/bo/1.jpg"], "split or camera"),
        (["a/1_c1.jpg", "a/2_c1.jpg", "b/1_c2.jpg"], "several identities"),
        (["al/1.jpg", "bo/1.jpg"], "2 cameras or views"),
        (["1.jpg", "2.jpg"], "one folder of images"),
    ],
)
def test_a_folder_that_would_be_misread_is_refused(tmp_path, names, cause):
    with pytest.raises(RecordError, match=cause):
        ReidSplits.from_folder(save(tmp_path, *names))


def test_one_folder_per_identity_is_split_by_identity(tmp_path, packed):
    names = [
        f"{name}/{view}.jpg" for name in ("al", "bo", "cy", "di", "ed", "fi") for view in "abc"
    ]
    with pytest.warns(UserWarning, match=r"cover\.png"):
        splits = ReidSplits.from_folder(packed(save(tmp_path / "data", *names, "cover.png")))
    assert [len(each) for each in sets(splits)] == [9, 3, 6]
    train, query, gallery = (
        {(Path(item["impath"]).parent.name, item["pid"]) for item in each} for each in sets(splits)
    )
    assert query == gallery and len(dict(train) | dict(query)) == 6


def test_omniglot_and_dreambooth_keep_their_identities(real_data):
    splits = ReidSplits.from_folder(real_data / "omniglot")
    assert [each.num_pids for each in sets(splits)] == [68, 68, 68]
    assert sum(map(len, sets(splits))) == 136 * 20
    with zipfile.ZipFile(next((real_data / "omniglot").glob("*.zip"))) as archive:
        for item in (item for each in sets(splits) for item in each):
            name = "/".join(Path(item["impath"]).parts[-4:])
            assert item["camid"] == int(name[-6:-4]) - 1
            assert np.array_equal(item["img"][0], np.array(Image.open(archive.open(name))) * 255)
    objects = ReidSplits.from_folder(real_data / "dreambooth_objects")
    assert sum(map(len, sets(objects))) == 66
    assert objects.train.num_pids + objects.query.num_pids == 13


def test_training_pids_from_1_are_relabelled_and_test_pids_are_not():
    assert [each.pid_map for each in sets(build())] == [{1: 0, 2: 1}, {5: 5}, {5: 5}]


def test_names_get_the_same_number_in_query_and_gallery():
    query, gallery = [("q", "cy", "west")], [("g", "al", "east"), ("h", "cy", "east")]
    splits = build(query=query, gallery=gallery, coerce=True)
    assert splits.query.records[0][1:] == (1, 2)
    assert [row[1:] for row in splits.gallery.records] == [(0, 1), (1, 1)]


@pytest.mark.parametrize(
    ("row", "cause"),
    [(("g", 5, 0), "same camera only"), (("g", 6, 1), "absent"), (("g", "5", 1), "^gallery: ")],
)
def test_no_usable_query_is_refused_with_the_cause(row, cause):
    with pytest.raises(RecordError, match=cause):
        build(gallery=[row])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"query": [*QUERY, ("r", 9, 0)]}, "Unusable queries, of 2: 1.\n  pid 9 is absent"),
        ({"gallery": GALLERY * 2}, "more than once in gallery: 1"),
        ({"train": TRAIN + QUERY}, "also in query or gallery: 1"),
    ],
)
def test_what_would_skew_the_scores_draws_a_warning(change, cause):
    with pytest.warns(UserWarning, match=cause):
        build(**change)


def test_the_summary_counts_each_split():
    assert [line.split() for line in str(build(gallery=GALLERY + QUERY)).splitlines()] == [
        ["split", "images", "identities", "cameras"],
        ["train", "2", "2", "1"],
        ["query", "1", "1", "1"],
        ["gallery", "2", "1", "2"],
    ]


def test_each_transform_goes_to_its_own_sets(tmp_path):
    splits = ReidSplits.from_folder(lay_out(tmp_path), transform=lambda _: "a", size=(6, 3))
    assert splits.train[0]["img"] == "a" and splits.query[0]["img"].shape == (3, 6, 3)
    splits = ReidSplits.from_folder(tmp_path, transform=lambda _: "a", eval_transform=lambda _: "b")
    assert [each[0]["img"] for each in sets(splits)] == ["a", "b", "b"]


@pytest.mark.spawn
def test_joined_zips_keep_their_ids_apart_in_workers(tmp_path, method):
    roots = [lay_out(tmp_path / str(n), level=n) for n in range(3)]
    parts = [ReidSplits.from_folder(shutil.make_archive(r, "zip", r)) for r in roots]
    joined = pickle.loads(pickle.dumps(sum(parts)))
    assert ids(parts[0]) == TRUTH
    assert [row[1] for row in joined.train.records] == [0, 0, 1, 2, 2, 3, 4, 4, 5]
    assert [row[1:] for row in joined.query.records] == [(1, 0, 0), (3, 4, 1), (5, 8, 2)]
    assert [row[1] for row in joined.gallery.records] == [0, 1, 1, 2, 3, 3, 4, 5, 5]
    batches = load(joined.train, method, batch_sampler=IdentitySampler(joined.train, 4, 2))
    assert len(batches) == 3
    for batch in batches:
        assert batch["img"][:, 0, 0, 0].tolist() == batch["dsetid"].tolist()


def test_splits_with_different_pixels_are_not_joined():
    with pytest.raises(ArgumentError, match="same size"):
        build(size=(4, 2)) + build()
