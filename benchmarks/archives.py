"""Tar shards: the speed of a shuffled pass, and what grows with the number of members.

Run it as ``python benchmarks/archives.py``. It needs fork, psutil and webdataset, and 250 MB
in the temporary folder. Each side has a process of its own, and the files are in the page cache.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from statistics import median

import numpy as np
import torch
from PIL import Image

ROOT = Path(__file__).resolve().parents[1]
WORKERS = {"num_workers": 2, "multiprocessing_context": "fork"}
BATCH, SHARDS, CLASSES = 64, 10, 100
LEAST_OF_UNPACKED, LEAST_OF_WEBDATASET, MOST_GROWTH, MOST_EXTRA_MB = 0.9, 1.5, 12, 5
SIDES = ("shards", "unpacked", "webdataset", "webdataset_simplejpeg")


def encoded(pixels: np.ndarray, size: tuple[int, int], kind: str) -> bytes:
    Image.fromarray(pixels).resize(size, Image.BICUBIC).save(file := io.BytesIO(), kind, quality=90)
    return file.getvalue()


def names(count: int, suffix: str) -> Iterable[tuple[str, str, int]]:
    """The shard, the name and the class of each image."""
    return ((f"{n * SHARDS // count}.tar", f"{n:07}.{suffix}", n % CLASSES) for n in range(count))


def write_photographs(folder: Path, count: int) -> None:
    """JPEGs of 128 x 64 pixels, as in re-identification: in WebDataset shards, and unpacked."""
    random = np.random.default_rng(0)
    images = [
        encoded(random.integers(0, 256, (16, 8, 3), "u1"), (64, 128), "JPEG") for _ in range(99)
    ]
    (folder / "unpacked").mkdir(parents=True)
    shards = [tarfile.TarFile(folder / f"{n}.tar", "w") for n in range(SHARDS)]
    for number, (shard, name, label) in enumerate(names(count, "jpg")):
        (folder / "unpacked" / name).write_bytes(image := images[number % len(images)])
        for member, data in ((name, image), (name[:-3] + "cls", b"%d" % label)):
            (info := tarfile.TarInfo(member)).size = len(data)
            shards[int(shard[:-4])].addfile(info, io.BytesIO(data))
    for shard in shards:
        shard.close()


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


def by_simplejpeg(data: bytes) -> torch.Tensor:
    import simplejpeg

    return torch.from_numpy(simplejpeg.decode_jpeg(data)).permute(2, 0, 1)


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


def speed(side: str, folder: str, count: int, passes: int) -> list[float]:
    """Images a second in each pass but the first, which starts the workers."""
    loader, figures = batches(side, folder, count), []
    for _ in range(1 + passes):
        start, seen = time.perf_counter(), 0
        for batch in loader:
            images = batch["img"] if isinstance(batch, dict) else batch[0]
            assert images.shape[1:] == (3, 128, 64) and images.dtype == torch.uint8
            seen += len(images)
        assert seen == count
        figures.append(count / (time.perf_counter() - start))
    return figures[1:]


def scale(folder: str, count: int) -> list[float]:
    """The seconds to build a dataset, and a worker's private MB after a fixed number of items."""
    import psutil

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


def in_a_process(*arguments: object) -> list[float]:
    command = [sys.executable, __file__, "--side", json.dumps(arguments)]
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    return json.loads(subprocess.check_output(command, env=environment))


def line(work: str, baseline: str, ours: str, outcome: str, is_met: bool) -> str:
    return f"| {work} | {baseline} | {ours} | {outcome} | {'met' if is_met else 'missed'} |"


def speed_lines(figures: dict[str, list[float]]) -> Iterable[str]:
    ours = median(figures["shards"])
    for side, against, least in (
        ("unpacked", "the same files unpacked", LEAST_OF_UNPACKED),
        ("webdataset", "`webdataset` in order", LEAST_OF_WEBDATASET),
        ("webdataset_simplejpeg", "the same with mpdata's JPEG library", LEAST_OF_WEBDATASET),
    ):
        theirs = median(figures[side])
        cells = f"{theirs:,.0f}/s", f"{ours:,.0f}/s", f"{ours / theirs:.2f}x"
        yield line(f"Shuffled shards, against {against}", *cells, ours >= least * theirs)


def scale_lines(count: int, few: list[float], many: list[float]) -> Iterable[str]:
    sizes, growth, extra = f"{count:,} and {10 * count:,}", many[0] / few[0], many[1] - few[1]
    cells = f"{few[0]:.2f} s", f"{many[0]:.2f} s", f"{growth:.1f}x"
    yield line(f"Indexing {sizes} members", *cells, growth <= MOST_GROWTH)
    cells = f"{few[1]:.1f} MB", f"{many[1]:.1f} MB", f"{extra:+.1f} MB"
    yield line(f"A worker's private memory, {sizes} members", *cells, extra < MOST_EXTRA_MB)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("speed", "scale"))
    parser.add_argument("--images", type=int, default=10_000, help="for the speed")
    parser.add_argument("--members", type=int, default=100_000, help="and ten times as many")
    parser.add_argument("--repeats", type=int, default=2, help="processes for each side")
    parser.add_argument("--passes", type=int, default=3, help="timed passes in each process")
    parser.add_argument("--side", type=json.loads, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.side:
        return print({"speed": speed, "scale": scale}[args.side[0]](*args.side[1:]))
    print("| Work | Baseline | mpdata | Change | Target |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        if args.only != "scale":
            write_photographs(Path(folder), args.images)
            figures = {side: [] for side in SIDES}
            for repeat in range(args.repeats):
                for side in sorted(SIDES, reverse=bool(repeat % 2)):
                    figures[side] += in_a_process("speed", side, folder, args.images, args.passes)
            print(*speed_lines(figures), sep="\n", flush=True)
        if args.only != "speed":
            medians = []
            for count in (args.members, 10 * args.members):
                write_tiny(place := Path(folder, str(count)), count)
                runs = [in_a_process("scale", str(place), count) for _ in range(args.repeats)]
                medians.append([*map(median, zip(*runs, strict=True))])
            print(*scale_lines(args.members, *medians), sep="\n")


if __name__ == "__main__":
    main()
