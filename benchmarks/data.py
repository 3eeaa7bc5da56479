"""The files that the benchmarks read, made from fixed seeds."""

import dataclasses
import tempfile
from collections.abc import Callable
from pathlib import Path

import h5py
import numpy as np
import soundfile
from PIL import Image

FORMAT = 1  # raise it when the files change, so that kept ones are not used
RATE, HOP, BINS = 22_050, 256, 80


@dataclasses.dataclass(frozen=True)
class Sizes:
    name: str = "full"
    clips: int = 1_200
    long_seconds: int = 300
    array_samples: int = 2_400_000
    images: int = 6_400
    rows: int = 100_000
    records: int = 2_000_000
    most_batches: int | None = None


FULL = Sizes()
TINY = Sizes("tiny", 5, 3, 4_000, 8, 100, 3_000, most_batches=2)


def folder(root: Path, make: Callable[[Path, Sizes], None], sizes: Sizes) -> Path:
    """The folder that ``make`` fills, made if it is missing, and read into the page cache."""
    path = root / f"{make.__name__}-{sizes.name}-v{FORMAT}"
    if not path.exists():
        root.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=root) as scratch:
            partial = Path(scratch, "files")
            partial.mkdir()
            make(partial, sizes)
            partial.rename(path)
    for file in path.rglob("*.*"):
        file.read_bytes()
    return path


def _sound(rng: np.random.Generator, samples: int) -> np.ndarray:
    """A tone over noise, which FLAC can compress."""
    tone = np.sin(np.arange(samples) * rng.uniform(0.02, 0.1))
    return (8_000 * tone + rng.normal(0, 100, samples)).astype(np.int16)


def clips(path: Path, sizes: Sizes) -> None:
    rng = np.random.default_rng(0)
    for name in ("wav", "mel", "mel_by_frame"):
        (path / name).mkdir()
    for i in range(sizes.clips):
        samples = int(rng.integers(2 * RATE, 10 * RATE))
        soundfile.write(path / f"wav/{i:05}.wav", _sound(rng, samples), RATE)
        mel = rng.random((BINS, samples // HOP), np.float32)
        np.save(path / f"mel/{i:05}.npy", mel)
        np.save(path / f"mel_by_frame/{i:05}.npy", mel.T.copy())  # lhotse's layout


def recordings(path: Path, sizes: Sizes) -> None:
    rng = np.random.default_rng(1)
    for i in range(4):
        sound = _sound(rng, sizes.long_seconds * RATE)
        for suffix in ("wav", "flac"):
            soundfile.write(path / f"{i}.{suffix}", sound, RATE)


def classes(path: Path, sizes: Sizes) -> None:
    arrays = np.random.default_rng(2).integers(0, 256, (4, sizes.array_samples), np.uint8)
    np.savez(path / "dataset.npz", *arrays)


def jpegs(path: Path, sizes: Sizes) -> None:
    rng = np.random.default_rng(3)
    for i in range(sizes.images):
        patches = Image.fromarray(rng.integers(20, 236, (8, 4, 3), np.uint8))
        smooth = np.asarray(patches.resize((64, 128), Image.Resampling.BILINEAR))
        grain = rng.integers(-12, 13, (128, 64, 1))
        Image.fromarray((smooth + grain).astype(np.uint8)).save(path / f"{i:05}.jpg")


def table(path: Path, sizes: Sizes) -> None:
    with h5py.File(path / "rows.h5", "w") as file:
        file["x"] = np.random.default_rng(4).random((sizes.rows, 256), np.float32)
