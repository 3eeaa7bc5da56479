"""The rows that read and index audio."""

import functools
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import soundfile
from torch.utils.data import default_collate

import mpdata
from benchmarks import baselines, data, floors
from benchmarks.baselines import CHUNK, FRAMES, ITEM_LENGTH, TARGET_LENGTH
from benchmarks.command import Settings
from benchmarks.compare import MODES, Passes, Row, Side, floor, loading, pipelines

BATCH = 16
CHANCE = 0.02
USUAL = ("none", "processes", "restarted")
HEADLINE = ("summary", "headline")
ONE_STEP = {"tolerance": 2**-15}  # DALI divides samples by 32,767, and the others by 32,768.


def our_sides(make: Callable[[], Any], truth: Any = None, **options: Any) -> list[Side]:
    ours, stock = (
        loading(make, BATCH, mpdata.DataLoader, **options),
        loading(make, BATCH, **options),
    )
    return [
        Side("mpdata", "mpdata", ours, [*MODES], truth),
        Side("stock", "mpdata's dataset, torch's loader", stock, ["none"], truth),
    ]


def at_its_starts(usual: Any, indices: list[int], batch: Any) -> Any:
    """The usual dataset's batch, at the starts that another side chose."""
    return default_collate(list(map(usual.read, indices, batch["start"].tolist())))


def chunk_sides(
    name: str, usual: Any, make: Callable[[], Any], paths: list[str], mels: Path | None = None
) -> list[Side]:
    def by_sampler(mode: str) -> Passes:
        from benchmarks.with_lhotse import CutBatches, make_cuts, passes

        return passes(CutBatches(), make_cuts(paths, mels), BATCH, mode)

    def load_calls() -> Any:
        from benchmarks.with_lhotse import LoadCalls, make_cuts

        return LoadCalls(make_cuts(paths, mels))

    return [
        Side("usual", f"The usual dataset: {name}", loading(lambda: usual, BATCH), USUAL),
        *our_sides(make, functools.partial(at_its_starts, usual)),
        Side("lhotse", "lhotse", by_sampler),
        Side("lhotse-calls", "lhotse, its load calls alone", loading(load_calls, BATCH)),
    ]


def chunks(settings: Settings) -> Row:
    folder = settings.files(data.clips)
    wavs, mels = data.listed(folder, "wav/*.wav"), data.listed(folder, "mel/*.npy")
    features = {"features": folder / "mel", "hop_length": data.HOP, "feature_frames": FRAMES}
    make = functools.partial(mpdata.AudioChunkDataset, wavs, CHUNK, **features)
    usual = baselines.WholeFiles(wavs, mels)
    sides = chunk_sides("read both files whole", usual, make, wavs, folder / "mel_by_frame")
    truth = functools.partial(at_its_starts, usual)
    sides += pipelines("chunks", wavs, mels, BATCH, truth=truth, dali=ONE_STEP, spdl={})
    sides.append(floor("read the bytes", functools.partial(floors.clip_bytes, wavs, mels), BATCH))
    work = "Chunks of WAVs with their mels"
    return Row("chunks", work, sides, len(wavs), BATCH, 600, CHANCE, summaries=HEADLINE)


def long_audio(settings: Settings, suffix: str) -> Row:
    name, bare = {
        "wav": ("read the bytes", floors.wav_bytes),
        "flac": ("seek and decode", floors.flac_decoding),
    }[suffix]
    paths = data.listed(settings.files(data.recordings), f"*.{suffix}")
    make = functools.partial(mpdata.AudioChunkDataset, paths, CHUNK)
    sides = chunk_sides("`soundfile.read` of the chunk", baselines.SeekAndRead(paths), make, paths)
    sides.append(floor(name, functools.partial(bare, paths), BATCH))
    return Row(suffix, f"Chunks of long {suffix.upper()}s", sides, len(paths), BATCH, chance=CHANCE)


def padded(settings: Settings) -> Row:
    wavs = data.listed(settings.files(data.clips), "wav/*.wav")

    def with_lhotse(mode: str) -> Passes:
        from benchmarks.with_lhotse import PaddedCuts, make_cuts, passes

        return passes(PaddedCuts(), make_cuts(wavs), BATCH, mode)

    usual = loading(lambda: baselines.WholeClips(wavs), BATCH, collate_fn=baselines.padded)
    sides = [
        Side("usual", "The usual dataset: `soundfile.read` and `pad_sequence`", usual),
        *our_sides(lambda: mpdata.AudioChunkDataset(wavs), collate_fn=mpdata.pad_collate),
        Side("lhotse", "lhotse", with_lhotse),
        *pipelines("padded_clips", wavs, BATCH, dali=ONE_STEP, spdl={}),
        floor("read the bytes", functools.partial(floors.file_bytes, wavs), BATCH),
    ]
    return Row("padded", "Whole WAV clips, padded", sides, len(wavs), BATCH, summaries=HEADLINE)


def wavenet_item(item: dict[str, Any]) -> baselines.Item:
    return baselines.one_hot_pair(item["audio"])


def wavenet_datasets(settings: Settings) -> tuple[Any, Any]:
    path = settings.files(data.classes) / "dataset.npz"
    return baselines.ArrayPerItem(path), mpdata.AudioChunkDataset(
        path, ITEM_LENGTH + 1, stride=TARGET_LENGTH, join=True, transform=wavenet_item
    )


def wavenet(settings: Settings) -> Row:
    usual, ours = wavenet_datasets(settings)
    name = "The usual dataset: load the array for each item"
    sides = [Side("usual", name, loading(lambda: usual, BATCH), USUAL), our_sides(lambda: ours)[0]]
    return Row("wavenet", "One-hot windows of an npz", sides, len(ours), BATCH, restarted=150)


def wavenet_items(settings: Settings) -> Row:
    def by_index(key: str, name: str, dataset: Any) -> Side:
        return Side(key, name, lambda mode: functools.partial(map, dataset.__getitem__), ["none"])

    usual, ours = wavenet_datasets(settings)
    sides = [
        by_index("usual", "The usual dataset", usual),
        by_index("mpdata", "mpdata", ours),
        floor("the one-hot alone", floors.one_hot, 1),
    ]
    work = "The same by `dataset[i]`, with no loader"
    return Row("wavenet-items", work, sides, len(ours), 1, summaries=())


def indexing_row(name: str, work: str, count: int, *ways: tuple[str, str, Callable]) -> Row:
    """A pass is one batch, which is the index of all the files."""

    def side(key: str, label: str, index: Callable[[], Any]) -> Side:
        def one_pass(order: list[int]) -> Iterator[Any]:
            yield {"index": index()}

        return Side(key, label, lambda mode: one_pass, ["none"], order=[*range(count)])

    return Row(name, work, [side(*way) for way in ways], count, count)


def index(settings: Settings) -> Row:
    wavs = data.listed(settings.files(data.short_clips), "*.wav")

    def usual() -> list[int]:
        return [soundfile.info(path).frames for path in wavs]

    def ours() -> list[int]:
        return mpdata.AudioChunkDataset(wavs).records.column("samples").tolist()

    def with_lhotse() -> list[int]:
        from lhotse import Recording

        return [Recording.from_file(path).num_samples for path in wavs]

    return indexing_row(
        "index",
        "Indexing WAVs",
        len(wavs),
        ("usual", "A loop of `soundfile.info`", usual),
        ("mpdata", "mpdata", ours),
        ("lhotse", "lhotse", with_lhotse),
    )


def index_cached(settings: Settings) -> Row:
    wavs = data.listed(settings.files(data.short_clips), "*.wav")
    cache = tempfile.TemporaryDirectory()  # The first pass fills it, and is not timed.
    return indexing_row(
        "index-cached",
        "Indexing WAVs from the cache, against a `stat` of each",
        len(wavs),
        ("usual", "A loop of `os.stat`", lambda: len([os.stat(path) for path in wavs])),
        ("mpdata", "mpdata", lambda: len(mpdata.AudioChunkDataset(wavs, cache=cache.name))),
    )
