"""The rows that time whole passes: their datasets, lengths and targets."""

import dataclasses
import functools
import importlib.util
import random
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch.utils.data import DataLoader, default_collate

import mpdata
from benchmarks import baselines, data, floors, measure
from benchmarks.baselines import CHUNK, FRAMES, ITEM_LENGTH, MEAN, SIZE, STD, TARGET_LENGTH
from benchmarks.measure import Result

WORKERS = 2
START_METHOD = "fork" if sys.platform == "linux" else "spawn"
LHOTSE, LOAD_CALLS = "lhotse", "lhotse's load calls alone"


@dataclasses.dataclass(frozen=True)
class Settings:
    root: Path
    sizes: data.Sizes = data.FULL
    repeats: int = 3

    def files(self, make: Callable[[Path, data.Sizes], None]) -> Path:
        return data.folder(self.root, make, self.sizes)


@dataclasses.dataclass
class Rival:
    """A baseline. ``loader`` and ``expected`` are for one that is no ordinary dataset."""

    name: str
    target: float | None
    dataset: Any = None  # None if it is not installed
    loader: Callable[[list[int]], DataLoader] | None = None
    expected: Callable[[list[int], Any], Any] | None = None

    def batch_like(self, indices: list[int], batch: Any) -> Any:
        """This baseline's batch of those items; for random chunks, at the starts in ``batch``."""
        if self.expected:
            return self.expected(indices, batch)
        if "start" in batch:
            return default_collate(list(map(self.dataset.read, indices, batch["start"].tolist())))
        return default_collate([self.dataset[index] for index in indices])


def compare(
    settings: Settings,
    work: str,
    ours: Any,
    rivals: list[Rival],
    *,
    batch_size: int,
    batches: int,
    mode: str = "Read",
    floor: tuple[str, Callable[[list[int]], None]] | None = None,
    tolerance: float = 0,
) -> list[Result]:
    """Check ``ours`` against each rival, then time them all over the same indices."""
    if all(rival.dataset is None for rival in rivals):
        return [Result(work, r.name, mode, r.target, skipped="not installed") for r in rivals]
    batches = min(batches, settings.sizes.most_batches or batches)
    order = shuffled(len(ours), batches * batch_size)
    groups = [order[i : i + batch_size] for i in range(0, len(order), batch_size)]
    options: dict[str, Any] = {"sampler": order, "batch_size": batch_size}
    if mode == "Workers":
        options.update(num_workers=WORKERS, multiprocessing_context=START_METHOD, timeout=120)
    our_class = mpdata.DataLoader if mode == "Workers" else DataLoader

    def timed(dataset: Any, loader_class: Any) -> Callable[[], float]:
        if batch_size > 1:
            return measure.timed_pass(loader_class(dataset, **options), batches)
        # A figure for each item: checked as batches of one, and timed with no loader.
        return measure.timed(lambda: sum(1 for i in order if dataset[i]), time.process_time)

    sides = {"mpdata": timed(ours, our_class)}
    for rival in rivals:
        if rival.dataset is not None:
            label = f"{work} against {rival.name}"
            measure.check(label, our_class(ours, **options), groups, rival.batch_like, tolerance)
            if rival.loader:
                sides[rival.name] = measure.timed_pass(rival.loader(order), batches)
            else:
                sides[rival.name] = timed(rival.dataset, DataLoader)
    if floor:
        sides["floor"] = measure.timed(lambda: floor[1](order), time.process_time)
    times = measure.interleave(sides, settings.repeats)

    shared = (times["mpdata"], len(order), times.get("floor", []), floor[0] if floor else "")
    return [
        Result(work, rival.name, mode, rival.target, times[rival.name], *shared)
        if rival.name in times
        else Result(work, rival.name, mode, rival.target, skipped="not installed")
        for rival in rivals
    ]


def shuffled(length: int, count: int) -> list[int]:
    """``count`` indices, from as many shuffles of the dataset as that takes."""
    rng, order = random.Random(0), []
    while len(order) < count:
        order += rng.sample(range(length), min(length, count - len(order)))
    return order


def listed(folder: Path, pattern: str) -> list[str]:
    return sorted(map(str, folder.glob(pattern)))


def lhotse_rivals(target: float, paths: list[str], mels: Path | None = None) -> list[Rival]:
    if importlib.util.find_spec("lhotse") is None:
        return [Rival(LHOTSE, target), Rival(LOAD_CALLS, None)]
    from benchmarks import with_lhotse

    cuts, dataset = with_lhotse.make_cuts(paths, mels), with_lhotse.CutBatches()
    recommended = Rival(
        LHOTSE,
        target,
        dataset,
        lambda order: dataset.loader([cuts[i] for i in order], 16),
        lambda indices, batch: dataset.read([cuts[i] for i in indices], batch["start"].tolist()),
    )
    return [recommended, Rival(LOAD_CALLS, None, with_lhotse.LoadCalls(cuts))]


def chunks(settings: Settings) -> list[Result]:
    folder = settings.files(data.clips)
    wavs, mels = listed(folder, "wav/*.wav"), listed(folder, "mel/*.npy")
    ours = mpdata.AudioChunkDataset(
        wavs, CHUNK, features=folder / "mel", hop_length=data.HOP, feature_frames=FRAMES
    )
    whole = Rival("Read both files whole", 5, baselines.WholeFiles(wavs, mels))
    rivals = [whole, *lhotse_rivals(6, wavs, folder / "mel_by_frame")]
    run = functools.partial(compare, settings, "WAV chunk and mel", ours, batch_size=16)
    floor = ("bare reads", functools.partial(floors.clip_bytes, wavs, mels))
    return run(rivals, batches=75, floor=floor) + run([whole], batches=600, mode="Workers")


def long_audio(settings: Settings, suffix: str) -> list[Result]:
    target, batches, name, floor = {
        "wav": (8, 150, "bare reads", floors.wav_bytes),
        "flac": (1.5, 50, "bare decoding", floors.flac_decoding),
    }[suffix]
    paths = listed(settings.files(data.recordings), f"*.{suffix}")
    return compare(
        settings,
        f"Chunk of a 5-minute {suffix.upper()}",
        mpdata.AudioChunkDataset(paths, CHUNK),
        lhotse_rivals(target, paths),
        batch_size=16,
        batches=batches,
        floor=(name, functools.partial(floor, paths)),
    )


def wavenet_item(item: dict[str, Any]) -> baselines.Item:
    return baselines.one_hot_pair(item["audio"])


def wavenet(settings: Settings) -> list[Result]:
    path = settings.files(data.classes) / "dataset.npz"
    ours = mpdata.AudioChunkDataset(
        path, ITEM_LENGTH + 1, stride=TARGET_LENGTH, join=True, transform=wavenet_item
    )
    run = functools.partial(compare, settings, "WaveNet one-hot window", ours)
    rival = functools.partial(
        Rival, "Load the array for each item", dataset=baselines.ArrayPerItem(path)
    )
    return [
        *run([rival(10)], batch_size=1, batches=400, floor=("the one-hot alone", floors.one_hot)),
        *run([rival(8)], batch_size=16, batches=150, mode="Workers"),
    ]


def image_rows(settings: Settings) -> list[tuple[str, int, int]]:
    paths = listed(settings.files(data.jpegs), "*.jpg")
    return [(path, i // 16, i % 6) for i, path in enumerate(paths)]


def images(settings: Settings) -> list[Result]:
    rows = image_rows(settings)
    ours = mpdata.ImageListDataset(rows, size=SIZE, mean=MEAN, std=STD)
    two_levels = 2.01 / 255 / min(STD)
    run = functools.partial(
        compare, settings, "JPEG to float32", ours, batch_size=64, tolerance=two_levels
    )
    rival = functools.partial(
        Rival, "Pillow and tensor operations", dataset=baselines.PillowImages(rows)
    )
    floor = ("bare decoding", functools.partial(floors.jpeg_decoding, [row[0] for row in rows]))
    return [
        *run([rival(2.2)], batches=20, floor=floor),
        *run([rival(4)], batches=100, mode="Workers"),
    ]


def loader_only(settings: Settings) -> list[Result]:
    rows = image_rows(settings)
    return compare(
        settings,
        "Pillow dataset, loader swapped",
        baselines.PillowImages(rows),
        [Rival("Stock loader", 1.5, baselines.PillowImages(rows))],
        batch_size=64,
        batches=100,
        mode="Workers",
    )


def hdf5(settings: Settings) -> list[Result]:
    path = settings.files(data.table) / "rows.h5"
    kept = baselines.KeptHdf5(path)
    with kept.x.file, mpdata.ArrayDataset(path) as ours:
        return compare(
            settings,
            "1 KB row of HDF5",
            ours,
            [Rival("A kept `h5py.Dataset`", 3, kept)],
            batch_size=64,
            batches=800,
            floor=("bare reads", functools.partial(floors.row_bytes, path)),
        )
