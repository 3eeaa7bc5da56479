"""A shuffled epoch of audio in Parquet: ``BlockSampler`` beside Hugging Face ``datasets``.

Run it as ``python -m benchmarks.parquet``. Both sides have 2 forked workers, and neither's setup is
timed. ``datasets`` first copies the data to an Arrow file, which it maps and shuffles freely.
Release 3.6 decodes with soundfile, but imports librosa. Without ``datasets``, the baseline is
pyarrow and soundfile, reading the row groups in order.
"""

import argparse
import dataclasses
import functools
import importlib.util
import io
import random
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset, IterableDataset, get_worker_info

import mpdata
from benchmarks.data import RATE, _sound
from benchmarks.measure import Disagreement, Result, interleave, timed

BATCH, GROUP_ROWS, SHARDS, TARGET = 32, 100, 4, 2
WORKERS = {"num_workers": 2, "multiprocessing_context": "fork"}
ROWS = {
    "flac-chunks": ("FLAC", RATE),
    "flac-clips": ("FLAC", None),
    "wav-chunks": ("WAV", RATE),
    "wav-clips": ("WAV", None),
}


def write_shards(folder: Path, form: str, clips: int) -> list[str]:
    """Clips of 2 to 10 s, with the Hub's 100 rows in a group, and pyarrow's default of Snappy."""
    rng, sounds = np.random.default_rng(0), []
    for _ in range(GROUP_ROWS):
        file, samples = io.BytesIO(), int(rng.integers(2 * RATE, 10 * RATE))
        soundfile.write(file, _sound(rng, samples), RATE, format=form)
        sounds.append(file.getvalue())
    paths = [str(folder / f"{form}-{shard}.parquet") for shard in range(SHARDS)]
    for path, rows in zip(paths, np.array_split(range(clips), SHARDS), strict=True):
        # No two rows of a group are equal, so Parquet's dictionary saves nothing.
        audio = [{"bytes": sounds[n % GROUP_ROWS], "path": f"{n}.{form.lower()}"} for n in rows]
        pq.write_table(pa.table({"audio": audio, "n": rows}), path, row_group_size=GROUP_ROWS)
    return paths


def as_item(samples: np.ndarray, n: int, chunk: int | None) -> dict[str, Any]:
    start = random.randint(0, len(samples) - chunk) if chunk else 0
    audio = torch.as_tensor(samples[start : chunk and start + chunk], dtype=torch.float32)
    return {"audio": audio, "n": n, "start": start}


def collate(items: list[dict[str, Any]]) -> dict[str, Any]:
    audio = pad_sequence([item["audio"] for item in items], batch_first=True)[:, None]
    return {"audio": audio, **{key: [item[key] for item in items] for key in ("n", "start")}}


class FromHub(Dataset):
    name = "Hugging Face `datasets`"

    def __init__(self, paths: list[str], chunk: int | None) -> None:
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
    name = "pyarrow and soundfile, in order"
    paths: list[str]
    chunk: int | None

    def __iter__(self) -> Iterator[dict[str, Any]]:
        worker = get_worker_info()
        for path in self.paths[worker.id :: worker.num_workers]:
            for rows in pq.ParquetFile(path).iter_batches(GROUP_ROWS, use_threads=False):
                for row in rows.to_pylist():
                    samples, _ = soundfile.read(io.BytesIO(row["audio"]["bytes"]), dtype="float32")
                    yield as_item(samples, row["n"], self.chunk)


def require_right(name: str, loader: Any, paths: list[str]) -> None:
    """Compare a batch with a full decode of the bytes that were written."""
    batch = next(iter(loader))
    for audio, n, start in zip(batch["audio"], batch["n"], batch["start"], strict=True):
        samples = truth(paths[0])[int(n) % GROUP_ROWS][start:][: audio.shape[1]]
        if not np.array_equal(audio[0, : len(samples)], samples):
            raise Disagreement(f"{name} gives other samples for clip {n}.")


@functools.lru_cache(1)
def truth(path: str) -> list[np.ndarray]:
    rows = pq.ParquetFile(path).read_row_group(0).to_pylist()
    return [soundfile.read(io.BytesIO(row["audio"]["bytes"]), dtype="float32")[0] for row in rows]


def one_pass(loader: Any, clips: int) -> None:
    if sorted(int(n) for batch in loader for n in batch["n"]) != list(range(clips)):
        raise Disagreement("A pass did not give each clip once.")


def measure(row: str, paths: list[str], baseline: type, clips: int, repeats: int) -> Result:
    form, chunk = ROWS[row]
    theirs = baseline(paths, chunk)
    ours = mpdata.AudioChunkDataset(paths, chunk, fields=["n"])
    options = {"batch_sampler": mpdata.BlockSampler(ours, BATCH), **WORKERS}
    loaders = {
        "theirs": DataLoader(theirs, BATCH, baseline is FromHub, collate_fn=collate, **WORKERS),
        "ours": mpdata.DataLoader(
            ours, collate_fn=None if chunk else mpdata.pad_collate, **options
        ),
    }
    for name, loader in loaders.items():
        require_right(name, loader, paths)
    passes = {name: functools.partial(one_pass, one, clips) for name, one in loaders.items()}
    times = interleave({n: timed(one, time.perf_counter) for n, one in passes.items()}, repeats)
    work = f"{form}, {'1-second chunks' if chunk else 'whole clips'}"
    return Result(work, baseline.name, "Workers", TARGET, times["theirs"], times["ours"], clips)


def table_row(result: Result) -> str:
    speeds = (f"{result.items / median(times):,.0f}" for times in (result.theirs, result.ours))
    ratio = f"{result.ratio:.2f}× ({min(result.ratios):.2f} to {max(result.ratios):.2f})"
    return f"| {' | '.join([result.work, result.baseline, *speeds, ratio, result.verdict])} |"


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=ROWS)
    parser.add_argument("--clips", type=int, default=3200, help=f"at least {SHARDS * GROUP_ROWS}")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--by-hand", action="store_true", help="compare with pyarrow and soundfile")
    args = parser.parse_args(arguments)
    baseline = FromHub if importlib.util.find_spec("datasets") and not args.by_hand else ByHand
    print(f"| Work | Baseline | Its clips/s | mpdata's | Ratio | Target of {TARGET}× |")
    print("|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as folder:
        shards = functools.cache(lambda form: write_shards(Path(folder), form, args.clips))
        for row in args.only or ROWS:
            result = measure(row, shards(ROWS[row][0]), baseline, args.clips, args.repeats)
            print(table_row(result), flush=True)


if __name__ == "__main__":
    main()
