"""SPDL's pipelines: threads that each decode a batch, with FFmpeg's filters for the geometry."""

import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import spdl.io
import torch
from spdl.pipeline import PipelineBuilder

from benchmarks import image_baselines as by_hand
from benchmarks.baselines import CHUNK, FRAMES
from benchmarks.compare import WORKERS, Passes, in_batches
from benchmarks.data import BINS, HOP
from benchmarks.image_baselines import CROP, HEIGHT, PAD, WIDTH, Box

STD = torch.tensor(by_hand.STD).view(3, 1, 1)
SCALE, SHIFT = 1 / (255 * STD), -torch.tensor(by_hand.MEAN).view(3, 1, 1) / STD
STEP = np.float32(2**-15)  # One step of 16-bit sound.
Plan = tuple[str, Box | None]  # An image's filters, and what to erase afterwards.


def passes(load: Callable[[list[int]], Any], batch_size: int, mode: str) -> Passes:
    threads = 1 if mode == "none" else WORKERS

    def one_pass(order: list[int]) -> Iterator[Any]:
        # The indices are grouped first, since each step through the pipeline has a cost.
        source = in_batches(order, batch_size)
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


IMAGES = {
    "reid": reid,
    "reid-augmented": reid_augmented,
    "random-crop": random_crop,
    "centre-crop": centre_crop,
}


def images(name: str, paths: list[str], batch_size: int, mode: str) -> Passes:
    plan = IMAGES[name]

    def load(indices: list[int]) -> dict[str, torch.Tensor]:
        frames, erased = [], []
        for index in indices:
            packets = spdl.io.demux_image(paths[index])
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


def contents(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read()


def samples(path: str) -> np.ndarray:
    return np.asarray(spdl.io.load_wav(contents(path))).T


def chunks(wavs: list[str], mels: list[str], batch_size: int, mode: str) -> Passes:
    def load(indices: list[int]) -> dict[str, torch.Tensor]:
        audio = np.empty((len(indices), 1, CHUNK), np.float32)
        features, starts = np.empty((len(indices), BINS, FRAMES), np.float32), []
        for n, index in enumerate(indices):
            mel = spdl.io.load_npy(contents(mels[index]))
            frame = random.randint(0, mel.shape[1] - FRAMES)
            starts.append(start := frame * HOP)
            features[n] = mel[:, frame : frame + FRAMES]
            np.multiply(samples(wavs[index])[:, start : start + CHUNK], STEP, out=audio[n])
        batch = {"audio": audio, "features": features, "start": starts}
        return {key: torch.as_tensor(value) for key, value in batch.items()}

    return passes(load, batch_size, mode)


def padded_clips(paths: list[str], batch_size: int, mode: str) -> Passes:
    def load(indices: list[int]) -> dict[str, torch.Tensor]:
        clips = [samples(paths[index]) for index in indices]
        lengths = [clip.shape[1] for clip in clips]
        audio = np.zeros((len(clips), 1, max(lengths)), np.float32)
        for row, clip in zip(audio, clips, strict=True):
            np.multiply(clip, STEP, out=row[:, : clip.shape[1]])
        return {"audio": torch.from_numpy(audio), "length": torch.tensor(lengths)}

    return passes(load, batch_size, mode)
