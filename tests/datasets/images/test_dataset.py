import copy
import os
import pickle
import random
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from mpdata import ArgumentError, ImageListDataset, ReadError, RecordError
from tests.helpers import PICKLING, QUICK, load, loader

PIXELS = np.random.default_rng(0).integers(0, 256, (8, 10, 6, 3), dtype=np.uint8)
PLANES = PIXELS.transpose(0, 3, 1, 2)
ROWS = [(f"my pics/é日 {i}.png", 10 + i // 2, i % 3) for i in range(8)]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "data" / "my pics").mkdir(parents=True)
    for (name, _, _), pixels in zip(ROWS, PIXELS, strict=True):
        Image.fromarray(pixels).save(tmp_path / "data" / name)
    return tmp_path / "data"


@pytest.fixture
def archive(folder):
    with zipfile.ZipFile(folder.parent / "set.zip", "w") as file:
        for name, _, _ in ROWS:
            file.write(folder / name, name)
    return folder.parent / "set.zip"


@pytest.fixture(params=["folder", "archive"])
def root(request):
    return request.getfixturevalue(request.param)


def images(items):
    return np.stack([item["img"] for item in items])


def test_an_item_holds_what_was_written(root):
    dataset = ImageListDataset(ROWS, root=root)
    item = dataset[np.int32(-3)]
    assert item["img"].dtype == torch.uint8
    assert np.array_equal(item.pop("img"), PLANES[5])
    assert item == {"pid": 12, "camid": 2, "impath": str(root / ROWS[5][0])}
    assert type(item["pid"]) is type(item["camid"]) is int
    assert list(dataset.paths) == [str(root / name) for name, _, _ in ROWS]
    assert repr(dataset) == "ImageListDataset(images=8, pids=4, cams=3)"
    with pytest.raises(IndexError):
        dataset[8]


def test_workers_read_folders_and_zips_cold_and_after_a_read(folder, archive, method):
    parts = [ImageListDataset(ROWS * 5, root=root) for root in (folder, archive, folder, archive)]
    assert np.array_equal(parts[2][0]["img"], parts[3][0]["img"])
    batches = load(torch.utils.data.ConcatDataset(parts), method, batch_size=8)
    assert len(batches) == 20
    for batch in batches:
        assert np.array_equal(batch["img"], PLANES)
        assert batch["pid"].tolist() == [pid for _, pid, _ in ROWS]


def test_relative_paths_survive_a_chdir(root, monkeypatch):
    monkeypatch.chdir(root.parent)
    dataset = ImageListDataset(ROWS, root=root.name)
    rootless = ImageListDataset([(Path("data", name), pid) for name, pid, _ in ROWS])
    monkeypatch.chdir("data/my pics")
    assert np.array_equal(images(dataset), PLANES)
    assert np.array_equal(images(rootless), PLANES)


@pytest.mark.skipif(os.name == "nt", reason="Windows resolves '..' before links")
def test_dots_after_a_link_lead_where_the_system_says(folder, tmp_path):
    (tmp_path / "link").symlink_to(folder / "my pics")
    dataset = ImageListDataset([(f"../{ROWS[1][0]}", 0)], root=tmp_path / "link")
    assert np.array_equal(dataset[0]["img"], PLANES[1])


def test_copies_and_slices_of_records_read_the_same(root):
    dataset = ImageListDataset(ROWS, root=root, relabel=True)
    dataset[0]
    for twin in (pickle.loads(pickle.dumps(dataset)), copy.deepcopy(dataset)):
        assert np.array_equal(images(twin), PLANES)
        assert twin.pid_map == {10: 0, 11: 1, 12: 2, 13: 3}
    assert np.array_equal(images(ImageListDataset(dataset.records[2:5], root=root)), PLANES[2:5])
    dataset.close()
    assert np.array_equal(images(dataset), PLANES)


def test_zip_names_are_found_however_they_were_stored(folder, tmp_path):
    path = tmp_path / "odd.cbz"
    with zipfile.ZipFile(path, "w") as file:
        for stored, (name, _, _) in zip(["./a/0.png", "a\\1.png", "XX.png"], ROWS, strict=False):
            file.writestr(stored, (folder / name).read_bytes())
    path.write_bytes(path.read_bytes().replace(b"XX.png", "é.png".encode()))
    dataset = ImageListDataset([("a\\0.png", 0), ("./a/1.png", 0), ("é.png", 0)], root=path)
    assert np.array_equal(images(dataset), PLANES[:3])


@pytest.mark.parametrize("size", [(4, 3), (25, 7)])
def test_size_is_height_then_width_and_matches_pillow(folder, size):
    truth = np.asarray(Image.fromarray(PIXELS[0]).resize(size[::-1], Image.BILINEAR), int)
    pixels = ImageListDataset(ROWS, root=folder, size=size)[0]["img"]
    assert pixels.shape == (3, *size)
    assert np.abs(pixels.numpy().transpose(1, 2, 0) - truth).max() <= 2


@pytest.mark.parametrize(("mean", "std"), [([0.4, 0.5, 0.6], (0.2, 0.3, 0.4)), (0, [1, 2, 3])])
def test_mean_and_std_apply_after_scaling_to_one(folder, mean, std):
    pixels = ImageListDataset(ROWS, root=folder, mean=mean, std=std)[0]["img"]
    assert pixels.dtype == torch.float32
    assert np.allclose(pixels.permute(1, 2, 0), (PIXELS[0] / 255 - mean) / std, atol=1e-5)


@pytest.mark.parametrize(("color", "channels"), [("L", 1), ("RGB", 3), ("RGBA", 4)])
def test_numpy_output_is_a_writable_array_of_planes(folder, color, channels):
    pixels = ImageListDataset(ROWS, root=folder, color=color, output="numpy")[0]["img"]
    assert pixels.shape == (channels, 10, 6)
    assert pixels.flags.writeable and pixels.flags.c_contiguous


def test_decoding_options_reach_the_reader(tmp_path):
    tags = Image.Exif()
    tags[274] = 6
    Image.new("RGBA", (3, 2)).save(tmp_path / "clear.png", exif=tags)
    Image.new("I;16", (3, 2), 200).save(tmp_path / "deep.png")

    def pixels(name, **options):
        return ImageListDataset([(name, 0)], root=tmp_path, color="L", **options)[0]["img"].tolist()

    assert pixels("clear.png") == [[[0] * 2] * 3]
    assert pixels("clear.png", exif=False, background=9) == [[[9] * 3] * 2]
    assert pixels("deep.png", value_range=(0, 1000)) == [[[51] * 3] * 2]
    with pytest.raises(ReadError, match="max_pixels=5"):
        pixels("deep.png", max_pixels=5)


def test_a_transform_gets_the_pil_image_and_replaces_size(folder):
    with pytest.warns(UserWarning, match="not applied"):
        dataset = ImageListDataset(ROWS, root=folder, size=(2, 2), transform=lambda i: i.size)
    assert dataset[0]["img"] == (6, 10)


def test_a_mean_in_levels_draws_a_warning(folder):
    with pytest.warns(UserWarning, match="Divide mean and std by 255"):
        ImageListDataset(ROWS, root=folder, mean=123.7, std=58.4)


def test_a_seed_fixes_the_transform_for_any_workers_and_differs_by_epoch(folder):
    dataset = ImageListDataset(
        ROWS, root=folder, seed=1, transform=lambda _: random.random() + torch.rand(1).item()
    )
    first = images(dataset)
    workers = loader(dataset, PICKLING, persistent_workers=True)
    assert np.array_equal(images(workers), first)
    dataset.set_epoch(1)
    assert np.array_equal(images(workers), images(dataset))
    assert len({*first, *images(dataset)}) == 16


def test_a_truncated_file_is_named_with_its_index_from_a_worker(folder):
    path = folder / ROWS[3][0]
    path.write_bytes(path.read_bytes()[:120])
    with pytest.raises(ReadError, match=r"Item 3: Cannot read .*é日 3\.png.*truncated"):
        load(ImageListDataset(ROWS, root=folder), QUICK)


def test_a_replaced_image_comes_with_its_own_labels(folder):
    (folder / ROWS[3][0]).write_bytes(b"")
    with pytest.warns(UserWarning, match=r"3\.png: the file is empty"):
        item = ImageListDataset(ROWS, root=folder, on_error="replace")[3]
    served = int(item["impath"][-5])
    assert np.array_equal(item["img"], PLANES[served])
    assert (item["pid"], item["camid"]) == ROWS[served][1:]


def test_a_missing_file_is_named_at_construction_or_when_read(root):
    rows = [*ROWS * 40, ("my pics/gone.png", 1, 1), ("my pics", 1, 1), ("a\0b", 1, 1)]
    with pytest.raises(RecordError, match=r"3 of 323 .*\n  row 320: no such file .*gone\.png"):
        ImageListDataset(rows, root=root)
    with pytest.raises(ReadError, match=r"Item 320: .*gone\.png"):
        ImageListDataset(rows, root=root, check_files=False)[320]


def test_a_damaged_or_deleted_zip_is_a_read_error(archive, folder):
    member = (folder / ROWS[0][0]).read_bytes()
    archive.write_bytes(archive.read_bytes().replace(member, member[:-1] + b"!"))
    with ImageListDataset(ROWS, root=archive) as dataset, pytest.raises(ReadError, match="CRC"):
        dataset[0]
    archive.unlink()
    with pytest.raises(ReadError, match=r"Item 1: .*set\.zip"):
        dataset[1]


@pytest.mark.parametrize("name", ["absent", ROWS[0][0]])
def test_a_root_that_is_no_folder_or_zip_is_refused(folder, name):
    with pytest.raises(ReadError, match="root must be a folder or a zip"):
        ImageListDataset(ROWS, root=folder / name)


@pytest.mark.parametrize(
    "options",
    [
        *[{"size": size} for size in (0, True, 2.0, (0, 4), (4.5, 4), (1, 2, 3), (10**6, 10**6))],
        *[{"mean": mean, "std": 1} for mean in ([0.5, 0.5], "a", float("nan"), [[1], [1, 2]])],
        {"mean": 0.5},
        {"std": 0, "mean": 0},
        {"color": "BGR"},
        {"root": 3},
        {"background": 1.0},
        {"background": (0, 0, 256)},
        {"value_range": (1, 1)},
        {"max_pixels": 0},
    ],
    ids=str,
)
def test_a_bad_argument_is_named(options):
    with pytest.raises(ArgumentError, match=next(iter(options))):
        ImageListDataset(ROWS, check_files=False, **options)


class Probe:
    """Measures what a worker is sent, by pickling its cargo while the worker is launched."""

    def __init__(self, cargo):
        self.cargo = cargo

    def __reduce__(self):
        from multiprocessing.reduction import ForkingPickler

        return list, ([len(ForkingPickler.dumps(self.cargo))],)

    def __len__(self):
        return 1


def test_a_worker_is_sent_little_however_many_rows_and_names():
    rows = [(f"{i}.jpg", f"person {i}", f"camera {i}") for i in range(30_000)]
    dataset = ImageListDataset(rows, coerce=True, relabel=True, check_files=False)
    [size] = load(Probe(dataset), PICKLING, workers=1)
    assert size < 64 * 1024
