"""SPDL's pipelines: threads that each decode a batch, with FFmpeg's filters for the geometry."""

import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import spdl.io
import torch
from spdl.pipeline import PipelineBuilder

from benchmarks import image_baselines as by_hand
from benchmarks.compare import WORKERS, Passes
from benchmarks.image_baselines import CROP, HEIGHT, PAD, WIDTH, Box

STD = torch.tensor(by_hand.STD).view(3, 1, 1)
SCALE, SHIFT = 1 / (255 * STD), -torch.tensor(by_hand.MEAN).view(3, 1, 1) / STD
Plan = tuple[str, Box | None]  # An image's filters, and what to erase afterwards.


def passes(load: Callable[[list[int]], Any], batch_size: int, mode: str) -> Passes:
    threads = 1 if mode == "none" else WORKERS

    def one_pass(order: list[int]) -> Iterator[Any]:
        # The indices are grouped first, since each step through the pipeline has a cost.
        source = [order[i : i + batch_size] for i in range(0, len(order), batch_size)]
        pipeline = (
            PipelineBuilder()
            .add_source(source)
            .pipe(load, concurrency=threads, output_order="input")
            .add_sink(3)
            .build(num_threads=threads, max_failures=0)
        )
        with pipeline.auto_stop():
            yield from pipeline.get_iterator(timeout=120)

    return one_pass


def scaled(height: int, width: int, flip: bool = False) -> str:
    return f"{'hflip,' if flip else ''}scale={width}:{height}:flags=bilinear,format=rgb24"


def reid(height: int, width: int) -> Plan:
    return scaled(HEIGHT, WIDTH), None


def reid_augmented(height: int, width: int) -> Plan:
    flip, top, left, erased = by_hand.reid_choices()
    shift = f"pad=iw+{2 * PAD}:ih+{2 * PAD}:{PAD}:{PAD},crop={WIDTH}:{HEIGHT}:{left}:{top}"
    return f"{scaled(HEIGHT, WIDTH, flip)},{shift}", erased


def random_crop(height: int, width: int) -> Plan:
    top, left, h, w = by_hand.resized_crop_box(height, width)
    return f"crop={w}:{h}:{left}:{top}:exact=1,{scaled(CROP, CROP, random.random() < 0.5)}", None


def centre_crop(height: int, width: int) -> Plan:
    top, left, h, w = by_hand.centre_geometry(height, width)
    return f"{scaled(h, w)},crop={CROP}:{CROP}:{left}:{top}", None


def images(name: str, rows: list[by_hand.Row], batch_size: int, mode: str) -> Passes:
    plan = globals()[name.replace("-", "_")]

    def load(indices: list[int]) -> dict[str, torch.Tensor]:
        frames, erased = [], []
        for index in indices:
            packets = spdl.io.demux_image(rows[index][0])
            filters, box = plan(packets.height, packets.width)
            frames.append(spdl.io.decode_packets(packets, filter_desc=filters))
            erased.append(box)
        pixels = spdl.io.to_torch(spdl.io.convert_frames(frames)).permute(0, 3, 1, 2)
        batch = torch.empty(pixels.shape)
        for img, planes, box in zip(batch, pixels, erased, strict=True):
            img.copy_(planes.contiguous()).mul_(SCALE).add_(SHIFT)  # One image fits in the cache.
            if box:
                top, left, h, w = box
                img[:, top : top + h, left : left + w] = 0
        return {"img": batch}

    return passes(load, batch_size, mode)


def padded_clips(paths: list[str], batch_size: int, mode: str) -> Passes:
    def load(indices: list[int]) -> dict[str, torch.Tensor]:
        clips = []
        for index in indices:
            with open(paths[index], "rb", buffering=0) as file:
                clips.append(np.asarray(spdl.io.load_wav(file.read())).T)
        lengths = [clip.shape[1] for clip in clips]
        audio = np.zeros((len(clips), 1, max(lengths)), np.float32)
        for row, clip in zip(audio, clips, strict=True):
            np.multiply(clip, np.float32(2**-15), out=row[:, : clip.shape[1]])
        return {"audio": torch.from_numpy(audio), "length": torch.tensor(lengths)}

    return passes(load, batch_size, mode)
