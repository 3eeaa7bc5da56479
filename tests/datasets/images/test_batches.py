"""The loader's whole batches of images equal the single items, and fail as those do."""

import os
import shutil
import tarfile
import warnings
import zipfile

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.utils.data import ConcatDataset, Subset

import mpdata
from mpdata import Augment, ImageListDataset, ReadError
from mpdata.datasets.images import finishing, pixels
from mpdata.formats.images import class_ids, jpeg
from tests.formats.images import making
from tests.helpers import needs_fork
from tests.whole_batches import assert_whole_batches_match, no_single_items

EVERYTHING = Augment(scale=(0.1, 1), flip=0.5, shift=3, erase=0.5)
NORMAL = {"mean": 0.4, "std": 0.3}
SHAPES = [(18, 18), (31, 20), (1, 1), (2, 45)]
UPSIDE_DOWN = Image.Exif()
UPSIDE_DOWN[274] = 3


def noise(rng, *shape, dtype=np.uint8):
    return rng.integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def saved(mode, kind, **options):
    def make(rng, shape):
        image = Image.fromarray(noise(rng, *shape, 4))
        return making.encoded(image.convert(mode), kind, **options)

    return make


KINDS = {
    "rgb.jpg": saved("RGB", "JPEG"),
    "grey.jpg": saved("L", "JPEG"),
    "cmyk.jpg": saved("CMYK", "JPEG"),
    "progressive.jpg": saved("RGB", "JPEG", progressive=True),
    "turned.jpg": saved("RGB", "JPEG", exif=UPSIDE_DOWN),
    "rgb.png": saved("RGB", "PNG"),
    "clear.png": saved("RGBA", "PNG"),
    "palette.png": saved("P", "PNG"),
    "bits.png": saved("1", "PNG"),
    "deep.png": lambda rng, shape: making.png(noise(rng, *shape, 3, dtype=np.uint16)),
    "deep.tif": lambda rng, shape: making.tiff(noise(rng, *shape, 1, dtype=np.uint16)),
    "float.tif": lambda rng, shape: making.tiff(rng.random((*shape, 1), np.float32)),
    "clear.webp": saved("RGBA", "WEBP"),
    "rgb.bmp": saved("RGB", "BMP"),
    "palette.gif": saved("P", "GIF"),
}


def mask_of(path):
    return f"{path}.mask.png"


@pytest.fixture(scope="module")
def gallery(tmp_path_factory):
    """A file of each kind in each shape, with a mask."""
    folder, rng = tmp_path_factory.mktemp("gallery"), np.random.default_rng(0)
    for at, shape in enumerate(SHAPES):
        for n, (name, make) in enumerate(KINDS.items()):
            (folder / f"{at}-{name}").write_bytes(make(rng, shape))
            ids = noise(rng, *shape, dtype=np.uint16 if n % 2 else np.uint8)
            Image.fromarray(ids).save(mask_of(folder / f"{at}-{name}"))
    return folder


@st.composite
def arguments(draw):
    def one_of(*values):
        return draw(st.sampled_from(values))

    size = one_of((9, 14), 40, 18, (1, 7), (5, 1), None)
    augment = one_of(None, Augment(flip=0.5, shift=4, erase=0.7), size and EVERYTHING)
    return one_of(NORMAL, {}) | {
        "size": size,
        "augment": augment,
        "crop": one_of(None, 0.6) if size and augment != EVERYTHING else None,
        "masks": one_of(None, mask_of),
        "color": one_of("RGB", "L", "RGBA"),
        "seed": one_of(None, 7),
        "output": one_of("torch", "numpy"),
        "background": one_of(None, 200),
        "exif": draw(st.booleans()),
        "draft": draw(st.booleans()),
        "check_files": draw(st.booleans()),
    }


@given(options=arguments(), seed=st.integers(0, 99), held=st.sampled_from([2**23, 9000, 1]))
def test_batches_equal_the_items_for_any_files_and_arguments(gallery, options, seed, held):
    rng = np.random.default_rng(seed)
    shapes = rng.permutation(len(SHAPES))[: 2 if options["size"] else 1]
    rows = [(f"{rng.choice(shapes)}-{rng.choice([*KINDS])}", n // 2, n % 3) for n in range(11)]
    dataset = ImageListDataset(rows, root=gallery, **options)
    dataset.set_epoch(seed % 3)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(finishing, "GROUP_BYTES", held)
        if seed % 5 == 4:  # As on another CPU, and with no wheel of simplejpeg.
            patch.setattr(pixels, "_TORCH_IS_QUICK", False)
            patch.setattr(jpeg, "_simplejpeg", lambda: None)
        batches = assert_whole_batches_match(dataset, seed=seed, batch_size=5, shuffle=True)
    assert [len(batch["img"]) for batch in batches] == [5, 5, 1]
    assert all(batch["img"].is_contiguous() for batch in batches)


@pytest.mark.parametrize("color", ["RGB", "L", "RGBA"])
def test_a_batch_of_every_kind_has_the_pixels_that_pillow_resizes(gallery, color):
    rows = [(f"{at}-{name}", 0) for at in range(len(SHAPES)) for name in KINDS]
    dataset = ImageListDataset(rows, root=gallery, size=(24, 16), color=color)
    (batch,) = assert_whole_batches_match(dataset, batch_size=len(rows))
    whole = ImageListDataset(rows, root=gallery, color=color, transform=lambda image: image)
    for got, item in zip(batch["img"].permute(0, 2, 3, 1).numpy(), whole, strict=True):
        truth = np.atleast_3d(item["img"].resize((16, 24), Image.Resampling.BILINEAR)).astype(int)
        assert np.abs(got - truth).max() <= 2, item["impath"]


@pytest.fixture
def rows(tmp_path):
    """Twelve JPEGs in two folders for classes, with a mask for each in another folder."""
    rng, found = np.random.default_rng(1), []
    for folder in ("set/ant", "set/bee", "masks"):
        (tmp_path / folder).mkdir(parents=True)
    for n in range(12):
        path = tmp_path / "set" / ("ant", "bee")[n % 2] / f"{n}.jpg"
        Image.fromarray(noise(rng, 40, 24, 3)).save(path, quality=95)
        Image.fromarray(noise(rng, 40, 24)).save(tmp_path / "masks" / f"{n}.png")
        found.append((path, n // 2, n % 3))
    return found


@pytest.mark.parametrize("seed", [None, 3])
@pytest.mark.parametrize("store", ["folder", "zip", "deflated", "tar", "parquet"])
def test_batches_come_from_every_local_store(rows, tmp_path, store, seed):
    options = {"size": 16, "augment": EVERYTHING, "seed": seed, "masks": tmp_path / "masks"}
    if store == "folder":
        dataset = ImageListDataset.from_folder(tmp_path / "set", **options)
    elif store == "tar":
        with tarfile.open(tmp_path / "set.tar", "w") as archive:
            archive.add(tmp_path / "set", "")
        dataset = ImageListDataset.from_folder(tmp_path / "set.tar", **options)
    elif store == "parquet":
        pyarrow, parquet = map(pytest.importorskip, ("pyarrow", "pyarrow.parquet"))
        cells = [{"bytes": path.read_bytes(), "path": path.name} for path, _, _ in rows]
        table = pyarrow.table({"image": cells, "kind": ["ant", "bee"] * 6})
        parquet.write_table(table, tmp_path / "set.parquet", row_group_size=5)
        dataset = ImageListDataset(tmp_path / "set.parquet", label="kind", **options)
    else:
        method = zipfile.ZIP_STORED if store == "zip" else zipfile.ZIP_DEFLATED
        with zipfile.ZipFile(tmp_path / "set.zip", "w", method) as archive:
            for path, _, _ in rows:
                archive.write(path, path.relative_to(tmp_path / "set"))
        dataset = ImageListDataset.from_folder(tmp_path / "set.zip", **options)
    for batch in assert_whole_batches_match(dataset, batch_size=5, shuffle=True):
        assert list(batch) == ["img", "impath", "mask", "label"]
        numbers = [int(os.path.basename(path)[:-4]) for path in batch["impath"]]
        assert batch["label"].tolist() == [number % 2 for number in numbers]


def test_batches_have_the_ids_and_fields_of_a_selection(rows):
    table = [
        {"path": path, "pid": pid, "camid": camid, "dsetid": 4, "note": path.name, "age": pid / 2}
        | {"box": [pid, camid], "kind": path.parent.name}
        for path, pid, camid in rows
    ]
    dataset = ImageListDataset(table, fields=["note", "age", "box"], label="kind", relabel=True)
    (batch,) = assert_whole_batches_match(dataset.select([9, 2, 4]), batch_size=3)
    assert batch["note"] == ["9.jpg", "2.jpg", "4.jpg"]
    assert [batch[key].tolist() for key in ("pid", "camid", "dsetid", "age", "label")] == [
        *([4, 1, 2], [0, 2, 1], [4, 4, 4], [2.0, 0.5, 1.0], [1, 0, 0])
    ]


@needs_fork
@pytest.mark.parametrize("seed", [None, 3])
@pytest.mark.parametrize("way", [{"multiprocessing_context": "fork"}, {"worker_method": "thread"}])
def test_workers_read_whole_batches(rows, tmp_path, way, seed):
    options = {"size": (64, 48), "augment": EVERYTHING, "masks": tmp_path / "masks", **NORMAL}
    dataset = ImageListDataset(rows * 3, seed=seed, **options)
    assert_whole_batches_match(dataset, batch_size=8, num_workers=2, **way)


def test_batches_do_not_depend_on_torchs_number_of_threads(rows):
    dataset, before = ImageListDataset(rows, size=(300, 200), **NORMAL), torch.get_num_threads()
    found = []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            found += assert_whole_batches_match(dataset, batch_size=12)
    finally:
        torch.set_num_threads(before)
    assert torch.equal(found[0]["img"], found[1]["img"])


def test_batches_are_read_through_wrappers_and_for_pad_collate(rows, tmp_path):
    options = {"size": 12, "augment": EVERYTHING, "masks": tmp_path / "masks"}
    parts = [ImageListDataset(rows[:5], **options), ImageListDataset(rows[5:], **options)]
    both = Subset(ConcatDataset(parts), [11, 0, 6, 1, 7, 2, 8, 3, 4, 10])
    assert_whole_batches_match(both, batch_size=10)
    (batch,) = assert_whole_batches_match(both, batch_size=10, collate_fn=mpdata.pad_collate)
    assert batch["lengths"]["img"].tolist() == [12] * 10


def test_images_of_different_sizes_are_padded_or_refused_as_single_items_are(rows):
    Image.new("RGB", (30, 40)).save(rows[2][0])
    dataset = ImageListDataset(rows, augment=Augment(flip=0.5))
    padding = {"batch_size": 4, "collate_fn": mpdata.pad_collate}
    batches = assert_whole_batches_match(dataset, is_whole=False, **padding)
    assert batches[0]["lengths"]["img"].tolist() == [24, 24, 30, 24]
    with pytest.raises(RuntimeError, match="equal size"):
        list(mpdata.DataLoader(dataset, 4))


def test_a_transform_and_a_subclass_still_see_each_item(rows):
    class Inverted(ImageListDataset):
        def __getitem__(self, index):
            item = super().__getitem__(index)
            return item | {"img": 255 - item["img"]}

    for dataset in (Inverted(rows), ImageListDataset(rows, transform=np.array)):
        assert_whole_batches_match(dataset, is_whole=False, batch_size=4)


FAULTS = {
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-200]),
    "damaged": lambda path: path.write_bytes(path.read_bytes()[:-30] + b"\xff\xd9"),
    "not an image": lambda path: path.write_bytes(b"text"),
    "empty": lambda path: path.write_bytes(b""),
    "max_pixels": lambda path: Image.new("RGB", (50, 50)).save(path),
    "changed": lambda path: Image.new("RGB", (24, 40)).save(path),
    "removed": lambda path: path.unlink(),
    "6.png": lambda path: (path.parents[2] / "masks" / "6.png").write_bytes(b"text"),
}


@pytest.mark.parametrize("on_error", ["raise", "replace"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_file_has_the_effect_that_it_has_on_a_single_item(rows, tmp_path, fault, on_error):
    if fault == "damaged":
        pytest.importorskip("simplejpeg")
    options = {"size": 8, "augment": EVERYTHING, "max_pixels": 2000, "on_error": on_error}
    is_later = fault in ("changed", "removed", "6.png")
    if not is_later:
        FAULTS[fault](rows[6][0])
    masks = tmp_path / "masks" if is_later else None
    first, second = (ImageListDataset(rows, masks=masks, **options) for _ in range(2))
    if is_later:
        FAULTS[fault](rows[6][0])

    def outcome(loader):
        torch.manual_seed(0)
        images, said = [], []
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                for batch in loader:
                    images.append((batch["impath"], batch["img"].tolist()))
            except ReadError as error:
                said.append(str(error))
        return images, said + [str(each.message) for each in caught]

    images, said = outcome(mpdata.DataLoader(first, 4))
    assert (images, said) == outcome(torch.utils.data.DataLoader(second, 4))
    assert len(images) == (1 if on_error == "raise" else 3)
    assert len(said) == 1 and fault in said[0].replace(str(tmp_path), "")


def test_damage_outside_the_crop_is_noticed(rows):
    pytest.importorskip("simplejpeg")
    FAULTS["damaged"](rows[1][0])  # It loses the bottom rows.
    with pytest.raises(ReadError, match=r"Item 1: .*1\.jpg: it is damaged"):
        next(iter(mpdata.DataLoader(ImageListDataset(rows, size=4, crop=0.2), 4)))


def test_a_copy_with_a_new_time_is_still_read_in_whole_batches(rows, tmp_path):
    dataset = ImageListDataset(rows, size=8)
    wanted = torch.stack([item["img"] for item in dataset])
    os.replace(shutil.copy(rows[3][0], tmp_path / "copy"), rows[3][0])
    os.utime(rows[3][0], (1, 1))
    with no_single_items():
        assert torch.equal(next(iter(mpdata.DataLoader(dataset, 12)))["img"], wanted)


def test_a_mask_over_max_pixels_is_not_decoded(rows, tmp_path, monkeypatch):
    dataset = ImageListDataset(rows, masks=tmp_path / "masks", max_pixels=900, check_files=False)
    monkeypatch.setattr(class_ids, "decode", lambda *_: pytest.fail("The mask was decoded."))
    with pytest.raises(ReadError, match=r"Item 0: .*0\.jpg: .*over max_pixels"):
        next(iter(mpdata.DataLoader(dataset, 4)))
