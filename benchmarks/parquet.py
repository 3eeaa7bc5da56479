"""A shuffled epoch of audio in Parquet: ``BlockSampler`` beside Hugging Face ``datasets``.

Run it as ``python -m benchmarks.parquet``. Each side has 2 forked workers, and no setup is timed.
``datasets`` first copies the data to an Arrow file, which it maps and shuffles freely. Release 3.6
decodes with soundfile, but imports librosa. The third side is pyarrow and soundfile, reading the
row groups in order.
"""

import dataclasses
import functools
import importlib.util
import io
import os
import random
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset, IterableDataset, get_worker_info

import mpdata
from benchmarks import command, data
from benchmarks.data import RATE, Sizes, sound
from benchmarks.measure import Disagreement, interleave, seconds
from benchmarks.report import ABSENT, Table, ratios, spread

BATCH, SHARDS = 32, 4
MOST_REPEATS = 2  # A pass is a whole epoch, which takes seconds.
WORKERS = {"num_workers": 2, "multiprocessing_context": "fork"}
WORK = {
    "flac-chunks": ("FLAC", RATE),
    "flac-clips": ("FLAC", None),
    "wav-chunks": ("WAV", RATE),
    "wav-clips": ("WAV", None),
}


def write_shards(folder: Path, form: str, clips: int, group: int) -> None:
    """Clips of 2 to 10 s, with the Hub's 100 rows in a group, and pyarrow's default of Snappy."""
    rng, sounds = np.random.default_rng(0), []
    for _ in range(group):
        file, samples = io.BytesIO(), int(rng.integers(2 * RATE, 10 * RATE))
        soundfile.write(file, sound(rng, samples), RATE, format=form)
        sounds.append(file.getvalue())
    paths = [str(folder / f"{form}-{shard}.parquet") for shard in range(SHARDS)]
    for path, rows in zip(paths, np.array_split(range(clips), SHARDS), strict=True):
        # No two rows of a group are equal, so Parquet's dictionary saves nothing.
        audio = [{"bytes": sounds[n % group], "path": f"{n}.{form.lower()}"} for n in rows]
        pq.write_table(pa.table({"audio": audio, "n": rows}), path, row_group_size=group)


def parquet_wav(folder: Path, sizes: Sizes) -> None:
    write_shards(folder, "WAV", sizes.parquet_clips, sizes.parquet_group)


def parquet_flac(folder: Path, sizes: Sizes) -> None:
    write_shards(folder, "FLAC", sizes.parquet_clips, sizes.parquet_group)


def as_item(samples: np.ndarray, n: int, chunk: int | None) -> dict[str, Any]:
    start = random.randint(0, len(samples) - chunk) if chunk else 0
    audio = torch.as_tensor(samples[start : chunk and start + chunk], dtype=torch.float32)
    return {"audio": audio, "n": n, "start": start}


def collate(items: list[dict[str, Any]]) -> dict[str, Any]:
    audio = pad_sequence([item["audio"] for item in items], batch_first=True)[:, None]
    return {"audio": audio, **{key: [item[key] for item in items] for key in ("n", "start")}}


class FromHub(Dataset):
    def __init__(self, paths: list[str], chunk: int | None) -> None:
        os.environ.setdefault("HF_DATASETS_OFFLINE", "1")
        import datasets

        datasets.disable_progress_bars()
        rows = datasets.Dataset.from_parquet(paths, cache_dir=str(Path(paths[0]).parent / "cache"))
        # The clips have one channel, so this only spares it librosa's check of every sample.
        self.rows, self.chunk = rows.cast_column("audio", datasets.Audio(mono=False)), chunk

    def __len__(self) -> int:
        return len(self.rows)

    def __getitems__(self, indices: list[int]) -> list[dict[str, Any]]:
        rows = self.rows.__getitems__(indices)
        return [as_item(row["audio"]["array"], row["n"], self.chunk) for row in rows]


@dataclasses.dataclass
class ByHand(IterableDataset):
    paths: list[str]
    chunk: int | None
    group: int

    def __iter__(self) -> Iterator[dict[str, Any]]:
        worker = get_worker_info()
        for path in self.paths[worker.id :: worker.num_workers]:
            for rows in pq.ParquetFile(path).iter_batches(self.group, use_threads=False):
                for row in rows.to_pylist():
                    samples, _ = soundfile.read(io.BytesIO(row["audio"]["bytes"]), dtype="float32")
                    yield as_item(samples, row["n"], self.chunk)


def require_right(name: str, loader: Any, paths: list[str]) -> None:
    """Compare a batch with a full decode of the bytes that were written."""
    batch, sounds = next(iter(loader)), truth(paths[0])
    for audio, n, start in zip(batch["audio"], batch["n"], batch["start"], strict=True):
        samples = sounds[int(n) % len(sounds)][start:][: audio.shape[1]]
        if not np.array_equal(audio[0, : len(samples)], samples):
            raise Disagreement(f"{name} gives other samples for clip {n}.")


@functools.lru_cache(1)
def truth(path: str) -> list[np.ndarray]:
    rows = pq.ParquetFile(path).read_row_group(0).to_pylist()
    return [soundfile.read(io.BytesIO(row["audio"]["bytes"]), dtype="float32")[0] for row in rows]


def one_pass(loader: Any, clips: int) -> None:
    if sorted(int(n) for batch in loader for n in batch["n"]) != list(range(clips)):
        raise Disagreement("A pass did not give each clip once.")


def run(row: str, settings: command.Settings) -> list[Table]:
    (form, chunk), clips = WORK[row], settings.sizes.parquet_clips
    paths = data.listed(settings.files(parquet_wav if form == "WAV" else parquet_flac), "*.parquet")
    ours = mpdata.AudioChunkDataset(paths, chunk, fields=["n"])
    options = {"collate_fn": None if chunk else mpdata.pad_collate, **WORKERS}
    theirs = functools.partial(DataLoader, batch_size=BATCH, collate_fn=collate, **WORKERS)
    loaders = {
        "mpdata": mpdata.DataLoader(
            ours, batch_sampler=mpdata.BlockSampler(ours, BATCH), **options
        ),
        "pyarrow": theirs(ByHand(paths, chunk, settings.sizes.parquet_group)),
    }
    if importlib.util.find_spec("datasets"):
        loaders["datasets"] = theirs(FromHub(paths, chunk), shuffle=True)
    for name, loader in loaders.items():
        require_right(name, loader, paths)

    def speed(loader: Any) -> float:
        return clips / seconds(lambda: one_pass(loader, clips))

    passes = {name: functools.partial(speed, loader) for name, loader in loaders.items()}
    speeds = interleave(passes, min(settings.repeats, MOST_REPEATS))
    cells = {
        "Work": f"{form}, {'1-second chunks' if chunk else 'whole clips'}",
        "mpdata's clips a second": spread(speeds["mpdata"], ""),
    }
    for name, title in (("datasets", "`datasets`"), ("pyarrow", "pyarrow and soundfile, in order")):
        lead = spread(ratios(speeds["mpdata"], speeds[name]), "×") if name in speeds else ABSENT
        cells[f"Against {title}"] = lead
    return [Table("parquet", [*cells], [[*cells.values()]], is_shared=True)]


ROWS = {row: functools.partial(run, row) for row in WORK}

if __name__ == "__main__":
    sys.exit(command.main(__doc__, ROWS))
