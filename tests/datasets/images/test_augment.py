"""``size``, ``crop`` and ``Augment``, against Pillow and the laws that torchvision documents."""

import math
import pickle

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from mpdata import ArgumentError, Augment, ImageListDataset, ReidSplits
from mpdata.datasets.images.augment import draw
from tests.helpers import load

DRAWS = 4000
EVERYTHING = Augment(scale=(0.1, 1), flip=0.5, shift=3, erase=0.5)


def noise(path, height, width, channels=3):
    pixels = np.random.default_rng(0).integers(1, 256, (height, width, channels), np.uint8)
    Image.fromarray(pixels.squeeze(2) if channels == 1 else pixels).save(path)
    return path


def repeated(path, count, **options):
    return ImageListDataset([(path, 0)] * count, output="numpy", **options)


def choices(augment, image, size=None):
    return [draw(augment, bits, image, size, None) for bits in range(DRAWS)]


def is_uniform(values, low, high):
    """A Kolmogorov-Smirnov test that a true uniform sample fails once in 10,000 times."""
    shares = (np.sort(values) - low) / (high - low)
    return np.abs(shares - np.linspace(0, 1, len(shares))).max() < 2.23 / math.sqrt(len(shares))


def is_share(events, probability):
    spread = math.sqrt(probability * (1 - probability) / len(events))
    return abs(np.mean(events) - probability) <= 4 * spread


def test_crops_have_a_uniform_area_and_place_and_a_log_uniform_ratio():
    augment = Augment(scale=(0.05, 0.3), ratio=(0.5, 1.5))  # Every such box fits.
    top, left, height, width = np.array([c.crop for c in choices(augment, (3000, 4000))]).T
    assert is_uniform(height * width / 12e6, 0.05, 0.3)
    assert is_uniform(np.log(width / height), math.log(0.5), math.log(1.5))
    assert is_uniform(top / (3000 - height), 0, 1)
    assert is_uniform(left / (4000 - width), 0, 1)
    measures = np.corrcoef([height * width, width / height, top / (3000 - height)])
    assert np.abs(measures - np.eye(3)).max() < 0.07


def test_a_crop_gets_ten_attempts_and_then_the_central_box_of_the_nearest_ratio():
    # A square fits this image if it has up to a quarter of the area: one attempt in six.
    boxes = [c.crop for c in choices(Augment(scale=(0.1, 1), ratio=(1, 1)), (2000, 8000))]
    assert is_share([box == (0, 3000, 2000, 2000) for box in boxes], (5 / 6) ** 10)
    assert draw(Augment(scale=(0.9, 1)), 0, (30, 400), None, None).crop == (0, 180, 30, 40)
    assert draw(Augment(scale=(0.9, 1)), 0, (400, 30), None, None).crop == (180, 0, 40, 30)


def test_a_crop_reaches_every_place_of_a_small_image():
    boxes = {c.crop for c in choices(Augment(scale=(0.25, 0.25), ratio=(1, 1)), (4, 4))}
    assert boxes == {(top, left, 2, 2) for top in range(3) for left in range(3)}


@pytest.mark.parametrize("probability", [0, 0.2, 1])
def test_flipping_and_erasing_have_their_probabilities_and_are_independent(probability):
    drawn = choices(Augment(flip=probability, erase=probability), (64, 64))
    assert is_share([c.flip for c in drawn], probability)
    assert is_share([c.erase is not None for c in drawn], probability)
    assert is_share([c.flip and c.erase is not None for c in drawn], probability**2)


def test_every_shift_within_the_padding_is_as_likely():
    shifts = [c.shift for c in choices(Augment(shift=2), (9, 9))]
    assert set(shifts) == {(down, right) for down in range(-2, 3) for right in range(-2, 3)}
    assert all(is_share([one == shift for one in shifts], 1 / 25) for shift in set(shifts))


def test_erased_boxes_have_the_default_area_and_ratio_in_the_resized_image():
    drawn = choices(Augment(erase=1), (10, 10), (3000, 3000))
    top, left, height, width = np.array([c.erase for c in drawn]).T
    assert is_uniform(height * width / 9e6, 0.02, 0.33)
    assert is_uniform(np.log(height / width), math.log(0.3), math.log(3.3))
    assert is_uniform(top / (3000 - height), 0, 1)
    assert is_uniform(left / (3000 - width), 0, 1)
    assert {c.erase for c in choices(Augment(erase=1), (1, 500))} == {None}


@pytest.mark.parametrize("size", [(12, 10), (70, 64)], ids=["smaller", "larger"])
@pytest.mark.parametrize(
    ("name", "color"), [("a.jpg", "RGB"), ("a.png", "RGB"), ("a.png", "L"), ("a.jpg", "RGBA")]
)
def test_an_item_is_what_pillow_makes_step_by_step(tmp_path, name, color, size):
    path = noise(tmp_path / name, 40, 52)
    options = {"size": size, "color": color, "augment": EVERYTHING, "seed": 3}
    plain, scaled = repeated(path, 25, **options), repeated(path, 25, mean=0.4, std=2, **options)
    for index in range(25):
        chosen = draw(EVERYTHING, plain._mpdata_random(index, "augment"), (40, 52), size, None)
        (top, left, height, width), flip, (down, right), erase = chosen
        image = Image.open(path).convert(color).crop((left, top, left + width, top + height))
        image = image.resize(size[::-1], Image.Resampling.BILINEAR)
        image = ImageOps.expand(ImageOps.mirror(image) if flip else image, 3)
        image = image.crop((3 - right, 3 - down, 3 - right + size[1], 3 - down + size[0]))
        pixels = np.atleast_3d(image).transpose(2, 0, 1).astype(float)
        normal = (pixels / 255 - 0.4) / 2
        if erase:
            top, left, height, width = erase
            for array in (pixels, normal):
                array[:, top : top + height, left : left + width] = 0
        assert np.abs(plain[index]["img"] - pixels).max() <= 2
        assert np.abs(scaled[index]["img"] - normal).max() <= 1.01 / 255


def test_flip_and_shift_need_no_size_and_a_shift_may_exceed_the_image(tmp_path):
    path = noise(tmp_path / "a.png", 2, 3, 1)
    padded = np.pad(np.asarray(Image.open(path))[:, ::-1], 4)
    views = {padded[y : y + 2, x : x + 3].tobytes() for y in range(9) for x in range(9)}
    dataset = repeated(path, 700, color="L", augment=Augment(flip=1, shift=4), seed=0)
    assert {item["img"].tobytes() for item in dataset} == views


@pytest.mark.parametrize(
    ("image", "size", "crop", "box"),
    [
        ((32, 48), 14, 0.875, (10, 2, 38, 30)),
        ((48, 32), 56, 0.875, (2, 10, 30, 38)),
        ((40, 40), (16, 8), 1, (10, 0, 30, 40)),
        ((40, 12), (16, 8), 0.5, (3, 14, 9, 26)),
        ((1, 1), 4, 0.1, (0, 0, 1, 1)),
    ],
)
def test_crop_takes_a_share_from_the_centre_and_keeps_the_aspect(tmp_path, image, size, crop, box):
    path = noise(tmp_path / "a.png", *image)
    sides = (size, size) if isinstance(size, int) else size[::-1]
    expected = np.asarray(Image.open(path).crop(box).resize(sides, Image.Resampling.BILINEAR), int)
    item = repeated(path, 1, size=size, crop=crop)[0]
    assert np.abs(item["img"].transpose(1, 2, 0) - expected).max() <= 2
    flipped = repeated(path, 1, size=size, crop=crop, augment=Augment(flip=1))[0]
    assert np.abs(flipped["img"].transpose(1, 2, 0) - expected[:, ::-1]).max() <= 2


def test_draft_leaves_enough_pixels_for_a_small_crop(tmp_path):
    path = noise(tmp_path / "a.jpg", 256, 256)
    for options in ({"crop": 0.2}, {"augment": Augment(scale=(0.04, 0.5)), "seed": 0}):
        full, quick = (repeated(path, 1, size=16, draft=d, **options)[0] for d in (False, True))
        assert np.array_equal(full["img"], quick["img"])


def test_a_seed_gives_the_same_items_for_any_workers_and_new_ones_each_epoch(tmp_path, method):
    dataset = repeated(noise(tmp_path / "a.png", 20, 20), 6, size=8, augment=EVERYTHING, seed=1)
    seen = []
    for epoch in range(2):
        dataset.set_epoch(epoch)
        expected = [dataset[index]["img"].tobytes() for index in range(6)]
        assert [item["img"].tobytes() for item in load(dataset, method, 2 + epoch)] == expected
        assert pickle.loads(pickle.dumps(dataset))[-1]["img"].tobytes() == expected[-1]
        seen += expected
    assert len(set(seen)) == 12


def test_without_a_seed_items_follow_torch_and_differ_by_worker_and_pass(tmp_path, method):
    dataset = repeated(noise(tmp_path / "a.png", 20, 20), 6, size=8, augment=EVERYTHING)

    def images():
        return [item["img"].tobytes() for item in load(dataset, method)]

    torch.manual_seed(0)
    first, second = images(), images()
    torch.manual_seed(0)
    assert images() == first
    assert len({*first, *second}) == 12


def test_splits_augment_only_the_training_set_and_crop_the_others(tmp_path):
    train, query, gallery = (
        [(noise(tmp_path / f"{camera}.png", 24, 16), 1, camera)] for camera in range(3)
    )
    options = {"size": 8, "crop": 0.5, "seed": 0}
    splits = ReidSplits(train, query, gallery, augment=EVERYTHING, **options)
    augmented = ImageListDataset(train, size=8, augment=EVERYTHING, seed=0)[0]["img"]
    cropped = ImageListDataset(query, **options)[0]["img"]
    assert torch.equal(splits.train[0]["img"], augmented)
    assert torch.equal(splits.query[0]["img"], cropped)
    assert torch.equal(splits.gallery[0]["img"], cropped)

    flipped = ReidSplits(train, query, gallery, augment=Augment(flip=1), **options)
    assert torch.equal(flipped.train[0]["img"], cropped.flip(2))
    own = ReidSplits(train, query, gallery, transform=np.asarray, **options)
    assert torch.equal(own.query[0]["img"], cropped)
    with pytest.raises(ArgumentError, match="same size, crop"):
        flipped + ReidSplits(train, query, gallery, size=8)
    with pytest.raises(ArgumentError, match="augment cannot go with a transform"):
        ReidSplits(train, query, gallery, transform=np.asarray, augment=EVERYTHING)


@pytest.mark.parametrize(
    "options",
    [
        *[{"scale": scale} for scale in (0.5, (1, 0.5), (0, 1), (0.5, 2), "ab", (0.1, 0.2, 0.3))],
        *[{"ratio": ratio, "scale": (0.5, 1)} for ratio in (None, (2, 1), (1, math.inf))],
        {"ratio": (1, 2)},
        *[{name: value} for name in ("flip", "erase") for value in (True, 2, -1, math.nan, "1")],
        *[{"shift": shift} for shift in (-1, 0.1, (2, 2))],
    ],
    ids=str,
)
def test_a_bad_argument_of_augment_is_named(options):
    with pytest.raises(ArgumentError, match=f"^{next(iter(options))} "):
        Augment(**options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *[({"crop": crop, "size": 8}, "crop must be a share") for crop in (0, 224, True, (1, 1))],
        ({"crop": 0.5}, "crop needs size"),
        ({"augment": np.flip}, "as transform="),
        ({"augment": EVERYTHING}, "needs size"),
        ({"augment": EVERYTHING, "size": 8, "crop": 1}, "scale for training and crop for"),
        ({"crop": 1, "size": 8, "transform": str}, "crop cannot go with a transform"),
        ({"masks": ".", "transform": str}, "masks cannot go with a transform"),
        ({"masks": 3}, "masks must be a folder or a function"),
        ({"masks": "absent"}, "masks must be a folder or a function"),
        ({"masks": ".", "fields": ["mask"]}, "a key 'mask' already"),
    ],
)
def test_a_bad_combination_is_refused_with_its_reason(options, message):
    with pytest.raises(ArgumentError, match=message):
        ImageListDataset([("a.jpg", 0)], check_files=False, **options)
