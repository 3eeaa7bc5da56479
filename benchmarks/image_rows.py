"""The rows that read images."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import mpdata
from benchmarks import data, floors, measure
from benchmarks import image_baselines as by_hand
from benchmarks.command import Settings
from benchmarks.compare import MODES, Row, Side, floor, loading, pipelines
from benchmarks.image_baselines import CROP, HEIGHT, MEAN, PAD, SHORT_SIDE, STD, WIDTH

BATCH = 64
LEVEL = 1 / 255 / min(STD)  # One level of 255, after normalising.
CHANCE = 0.2


def image_row(
    name: str,
    work: str,
    folder: Path,
    pillow: Callable[..., Any],
    opencv: Callable[..., Any],
    **options: Any,
) -> Row:
    paths = data.listed(folder, "*.jpg")
    rows = [(path, i // 16, i % 6) for i, path in enumerate(paths)]
    dataset = functools.partial(mpdata.ImageListDataset, rows, mean=MEAN, std=STD, **options)
    # Each peer has its own decoder and filter. mpdata's centre crop is cut before it is resized.
    alike = near = {"gap": measure.mean_gap, "tolerance": 8 * LEVEL}
    same = {"tolerance": 2.01 * LEVEL} if "crop" not in options else near
    if "augment" in options:
        alike = same = {"gap": measure.statistics_gap}
    usual = ("none", "processes", "restarted")
    sides = [
        Side("usual", "The usual dataset: Pillow", loading(lambda: pillow(rows), BATCH), usual),
        Side("mpdata", "mpdata", loading(dataset, BATCH, mpdata.DataLoader), [*MODES], **same),
        Side(
            "stock", "mpdata's dataset, torch's loader", loading(dataset, BATCH), ["none"], **same
        ),
        Side("opencv", "OpenCV", loading(lambda: opencv(rows), BATCH), **near),
        *pipelines("images", name, paths, BATCH, dali=alike, spdl=near),
        floor("read and decode", functools.partial(floors.jpeg_decoding, paths), BATCH),
    ]
    if name == "reid":
        start = loading(lambda: pillow(rows), BATCH, mpdata.DataLoader)
        sides.insert(3, Side("swapped", "The usual dataset, mpdata's loader", start, usual[1:]))
    return Row(name, work, sides, len(rows), BATCH, chance=CHANCE if "augment" in options else None)


def reid(settings: Settings) -> Row:
    row = image_row(
        "reid",
        "Small JPEGs, resized and normalised",
        settings.files(data.jpegs),
        by_hand.PillowReid,
        by_hand.OpenCvReid,
        size=(HEIGHT, WIDTH),
    )
    return dataclasses.replace(row, restarted=100, summaries=("summary", "headline"))


def reid_augmented(settings: Settings) -> Row:
    row = image_row(
        "reid-augmented",
        "Small JPEGs with flip, shift and erase",
        settings.files(data.jpegs),
        by_hand.PillowReidAugmented,
        by_hand.OpenCvReidAugmented,
        size=(HEIGHT, WIDTH),
        augment=mpdata.Augment(flip=0.5, shift=PAD, erase=0.5),
    )
    return dataclasses.replace(row, summaries=("summary", "headline"))


def random_crop(settings: Settings) -> Row:
    row = image_row(
        "random-crop",
        "Photographs, random resized crop",
        settings.files(data.photos),
        by_hand.PillowRandomResizedCrop,
        by_hand.OpenCvRandomResizedCrop,
        size=CROP,
        augment=mpdata.Augment(scale=(0.08, 1), flip=0.5),
    )
    return dataclasses.replace(row, summaries=("summary", "headline"))


def centre_crop(settings: Settings) -> Row:
    return image_row(
        "centre-crop",
        "Photographs, centre crop",
        settings.files(data.photos),
        by_hand.PillowCentreCrop,
        by_hand.OpenCvCentreCrop,
        size=CROP,
        crop=CROP / SHORT_SIDE,
    )


def training_step() -> None:
    """Python between many tiny tensor operations, as in a loop that launches a model's kernels."""
    weights = torch.ones(4)
    for _ in range(5_000):
        weights.mul(sum(range(100)))


def busy(settings: Settings) -> Row:
    row = reid_augmented(settings)
    sides = [side for side in row.sides if side.key in ("usual", "mpdata", "dali", "spdl")]
    sides.append(floor("the step alone", lambda order: None, BATCH))
    work = "Augmented small JPEGs and a busy loop"
    return Row("busy", work, sides, row.length, BATCH, chance=CHANCE, step=training_step)
