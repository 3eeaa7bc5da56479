"""Tar shards: the speed of a shuffled pass, and what grows with the number of members.

Run it as ``python -m benchmarks.archives``. It needs fork. Each side has a process of its own, and
the files are in the page cache.
"""

import functools
import importlib.util
import io
import os
import sys
import tarfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import psutil
import torch
from PIL import Image

from benchmarks import apart, command
from benchmarks.data import Sizes
from benchmarks.measure import Disagreement
from benchmarks.report import ABSENT, Table, ratios, spread

WORKERS = {"num_workers": 2, "multiprocessing_context": "fork"}
BATCH, SHARDS, CLASSES = 64, 10, 100
SIDES = {
    "shards": "mpdata, shards, shuffled",
    "unpacked": "mpdata, the same files unpacked",
    "webdataset": "WebDataset, in order",
    "webdataset_simplejpeg": "WebDataset, in order, with mpdata's JPEG library",
}


def encoded(pixels: np.ndarray, size: tuple[int, int], kind: str) -> bytes:
    Image.fromarray(pixels).resize(size, Image.BICUBIC).save(file := io.BytesIO(), kind, quality=90)
    return file.getvalue()


def names(count: int, suffix: str) -> Iterable[tuple[str, str, int]]:
    """The shard, the name and the class of each image."""
    return ((f"{n * SHARDS // count}.tar", f"{n:07}.{suffix}", n % CLASSES) for n in range(count))


def shard_images(folder: Path, sizes: Sizes) -> None:
    """JPEGs of 128 x 64 pixels, as in re-identification: in WebDataset shards, and unpacked."""
    random = np.random.default_rng(0)
    images = [
        encoded(random.integers(0, 256, (16, 8, 3), "u1"), (64, 128), "JPEG") for _ in range(99)
    ]
    (folder / "unpacked").mkdir(parents=True)
    shards = [tarfile.TarFile(folder / f"{n}.tar", "w") for n in range(SHARDS)]
    for number, (shard, name, label) in enumerate(names(sizes.shard_images, "jpg")):
        (folder / "unpacked" / name).write_bytes(image := images[number % len(images)])
        for member, data in ((name, image), (name[:-3] + "cls", b"%d" % label)):
            (info := tarfile.TarInfo(member)).size = len(data)
            shards[int(shard[:-4])].addfile(info, io.BytesIO(data))
    for shard in shards:
        shard.close()


def shard_members(folder: Path, sizes: Sizes) -> None:
    for count in (sizes.shard_members, 10 * sizes.shard_members):
        write_tiny(folder / str(count), count)


def write_tiny(folder: Path, count: int) -> None:
    """Shards of one-pixel images. The shards are copies, so their members' names repeat."""
    image = encoded(np.zeros((1, 1, 3), np.uint8), (1, 1), "PNG")
    folder.mkdir()
    with tarfile.open(folder / "0.tar", "w") as shard:
        for number in range(count // SHARDS):
            (info := tarfile.TarInfo(f"{number:07}.png")).size = len(image)
            shard.addfile(info, io.BytesIO(image))
    for number in range(1, SHARDS):
        os.link(folder / "0.tar", folder / f"{number}.tar")


def by_simplejpeg(jpeg: bytes) -> torch.Tensor:
    import simplejpeg

    return torch.from_numpy(simplejpeg.decode_jpeg(jpeg)).permute(2, 0, 1)


def batches(side: str, folder: str, count: int) -> Iterable[tuple[torch.Tensor, torch.Tensor]]:
    """A loader of ``[3, 128, 64]`` bytes with their classes."""
    if side.startswith("webdataset"):
        import webdataset

        # Its own decoder is Pillow. The second side has the library that mpdata decodes with.
        ours = webdataset.handle_extension("jpg", by_simplejpeg)
        shards = [f"{folder}/{n}.tar" for n in range(SHARDS)]
        samples = webdataset.WebDataset(shards, shardshuffle=False)
        samples = samples.decode("torchrgb8" if side == "webdataset" else ours)
        dataset = samples.to_tuple("jpg", "cls").batched(BATCH)
        return webdataset.WebLoader(dataset, batch_size=None, persistent_workers=True, **WORKERS)
    import mpdata

    rows = [
        (f"{shard if side == 'shards' else side}/{name}", label)
        for shard, name, label in names(count, "jpg")
    ]
    dataset = mpdata.ImageListDataset(rows, root=folder)
    return mpdata.DataLoader(dataset, BATCH, shuffle=True, persistent_workers=True, **WORKERS)


def speed(side: str, folder: str, count: int) -> Callable[[], float]:
    """A function that gives the images a second in one pass."""
    loader = batches(side, folder, count)

    def one_pass() -> float:
        start, seen = time.perf_counter(), 0
        for batch in loader:
            images = batch["img"] if isinstance(batch, dict) else batch[0]
            if (images.shape[1:], images.dtype) != ((3, 128, 64), torch.uint8):
                raise Disagreement(f"{side} gives {images.dtype} {list(images.shape)}.")
            seen += len(images)
        if seen != count:
            raise Disagreement(f"{side} gives {seen} images, not {count}.")
        return count / (time.perf_counter() - start)

    one_pass()  # This starts the workers.
    return one_pass


def scale(folder: str, count: int) -> list[float]:
    """The seconds to build a dataset, and a worker's private MB after a fixed number of items."""
    import mpdata

    rows = [(f"{s}.tar/{n:07}.png", 0) for s in range(SHARDS) for n in range(count // SHARDS)]
    build = mpdata.ImageListDataset  # This imports it, which is not to be timed.
    start = time.perf_counter()
    dataset = build(rows, root=folder)
    seconds = time.perf_counter() - start
    del rows
    order = np.random.default_rng(0).integers(count, size=min(count, 20_000)).tolist()
    loader = mpdata.DataLoader(dataset, BATCH, sampler=order, persistent_workers=True, **WORKERS)
    others = set(psutil.Process().children())
    for _ in loader:
        pass
    workers = set(psutil.Process().children()) - others
    return [seconds, max(worker.memory_full_info().uss for worker in workers) / 2**20]


def scale_side(folder: str, count: int) -> Callable[[], list[float]]:
    return functools.partial(scale, f"{folder}/{count}", count)


def speeds(settings: command.Settings) -> list[Table]:
    folder, count = str(settings.files(shard_images)), settings.sizes.shard_images
    has_peer = importlib.util.find_spec("webdataset") is not None
    sides = {
        side: ["benchmarks.archives:speed", side, folder, count]
        for side in SIDES
        if has_peer or not side.startswith("webdataset")
    }
    with apart.started(sides) as ask:
        figures = ask(settings.repeats)
    lines = [[name, ABSENT, ""] for name in SIDES.values()]
    for line, (side, each) in zip(lines, figures.items(), strict=False):
        lead = "" if side == "shards" else spread(ratios(figures["shards"], each), "×")
        line[1:] = spread(each, ""), lead
    return [Table("shards", ["Reader", "Images a second", "mpdata's shards against it"], lines)]


def scales(settings: command.Settings) -> list[Table]:
    folder, few = str(settings.files(shard_members)), settings.sizes.shard_members
    sides = {f"{n:,}": ["benchmarks.archives:scale_side", folder, n] for n in (few, 10 * few)}
    with apart.started(sides) as ask:
        figures = ask(1)  # A second dataset in the same process would not start afresh.
    lines = [[n, f"{taken:.2f} s", f"{size:.1f} MB"] for n, [(taken, size)] in figures.items()]
    return [Table("members", ["Members", "Indexing", "A worker's private memory"], lines)]


ROWS = {"shards": speeds, "members": scales}

if __name__ == "__main__":
    sys.exit(command.main(__doc__, ROWS))
