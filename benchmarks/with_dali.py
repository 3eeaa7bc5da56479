"""DALI's pipelines on the CPU: its file reader, its decoders and its fused operators."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from nvidia.dali import Pipeline, fn, types

from benchmarks.baselines import CHUNK, FRAMES
from benchmarks.compare import WORKERS, Passes, in_batches
from benchmarks.data import HOP
from benchmarks.image_baselines import (
    CROP,
    HEIGHT,
    MEAN,
    PAD,
    SHORT_SIDE,
    STD,
    WIDTH,
    erased_box,
)

NORMAL = {"mean": [255 * one for one in MEAN], "std": [255 * one for one in STD]}
BILINEAR = {"interp_type": types.INTERP_LINEAR, "antialias": True}


def passes(
    graph: Callable[[list[int]], dict[str, Any]], length: int, batch_size: int, mode: str
) -> Passes:
    """Passes of one pipeline. Its readers go round the first pass's files and then every file."""
    groups: list[list[int]] = []
    keys: list[str] = []
    pipe = None

    def ticks() -> Iterator[np.ndarray]:
        """DALI would read ahead into the next pass, untimed, unless a source ends this one."""
        yield from map(np.array, groups)

    def build(order: list[int]) -> Pipeline:
        threads = 1 if mode == "none" else WORKERS
        rest = np.random.default_rng(0).permutation(length).tolist()
        with Pipeline(batch_size, threads, device_id=None, seed=0, exec_dynamic=True) as pipe:
            outputs = graph(order + rest)
            pipe.set_outputs(*outputs.values(), fn.external_source(ticks, cycle="raise"))
        keys[:] = outputs
        pipe.build()
        return pipe

    def batches() -> Iterator[dict[str, torch.Tensor]]:
        while True:
            try:
                *outputs, _ = pipe.run()
            except StopIteration:
                return pipe.reset()
            tensors = (torch.from_dlpack(output.as_tensor()) for output in outputs)
            yield dict(zip(keys, tensors, strict=True))

    def one_pass(order: list[int]) -> Iterator[dict[str, torch.Tensor]]:
        nonlocal pipe
        groups[:] = in_batches(order, batch_size)
        pipe = pipe or build(order)
        return batches()

    return one_pass


def read(paths: list[str], order: list[int]) -> Any:
    return fn.readers.file(files=[paths[index] for index in order])[0]


def reid(jpegs: Any, batch_size: int) -> Any:
    resized = fn.resize(fn.decoders.image(jpegs), size=(HEIGHT, WIDTH), **BILINEAR)
    return fn.crop_mirror_normalize(resized, **NORMAL)


def reid_augmented(jpegs: Any, batch_size: int) -> Any:
    def boxes() -> tuple[np.ndarray, np.ndarray]:
        drawn = np.float32([erased_box() or (0, 0, 0, 0) for _ in range(batch_size)])
        return drawn[:, :2].copy(), drawn[:, 2:].copy()

    resized = fn.resize(fn.decoders.image(jpegs), size=(HEIGHT, WIDTH), **BILINEAR)
    shift = fn.random.uniform(values=[*range(-PAD, PAD + 1)], shape=[2], dtype=types.INT32)
    shifted = fn.slice(
        resized, start=shift, shape=(HEIGHT, WIDTH), axis_names="HW", out_of_bounds_policy="pad"
    )
    normal = fn.crop_mirror_normalize(shifted, mirror=fn.random.coin_flip(), **NORMAL)
    corner, size = fn.external_source(boxes, num_outputs=2)
    return fn.erase(normal, anchor=corner, shape=size, axis_names="HW")


def random_crop(jpegs: Any, batch_size: int) -> Any:
    resized = fn.resize(fn.decoders.image_random_crop(jpegs), size=(CROP, CROP), **BILINEAR)
    return fn.crop_mirror_normalize(resized, mirror=fn.random.coin_flip(), **NORMAL)


def centre_crop(jpegs: Any, batch_size: int) -> Any:
    resized = fn.resize(fn.decoders.image(jpegs), resize_shorter=SHORT_SIDE, **BILINEAR)
    return fn.crop_mirror_normalize(resized, crop=(CROP, CROP), **NORMAL)


IMAGES = {
    "reid": reid,
    "reid-augmented": reid_augmented,
    "random-crop": random_crop,
    "centre-crop": centre_crop,
}


def images(name: str, paths: list[str], batch_size: int, mode: str) -> Passes:
    def graph(order: list[int]) -> dict[str, Any]:
        return {"img": IMAGES[name](read(paths, order), batch_size)}

    return passes(graph, len(paths), batch_size, mode)


def chunks(wavs: list[str], mels: list[str], batch_size: int, mode: str) -> Passes:
    def graph(order: list[int]) -> dict[str, Any]:
        mel = fn.readers.numpy(files=[mels[index] for index in order])
        share = fn.random.uniform(range=(0, 1))
        frame = fn.cast(share * (mel.shape()[1] - FRAMES), dtype=types.INT64)
        audio, _ = fn.decoders.audio(read(wavs, order), downmix=True)
        chunk = fn.expand_dims(audio[frame * HOP : frame * HOP + CHUNK], axes=[0])
        return {"audio": chunk, "features": mel[:, frame : frame + FRAMES], "start": frame * HOP}

    return passes(graph, len(wavs), batch_size, mode)


def padded_clips(paths: list[str], batch_size: int, mode: str) -> Passes:
    def graph(order: list[int]) -> dict[str, Any]:
        audio, _ = fn.decoders.audio(read(paths, order), downmix=True)
        return {"audio": fn.expand_dims(fn.pad(audio), axes=[0]), "length": audio.shape()[0]}

    return passes(graph, len(paths), batch_size, mode)
