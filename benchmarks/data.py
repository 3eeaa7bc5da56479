"""The files that the benchmarks read, made from fixed seeds."""

import dataclasses
import shutil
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
    photos: int = 1_280
    short_clips: int = 10_000
    shard_images: int = 10_000
    shard_members: int = 100_000
    parquet_clips: int = 3_200
    parquet_group: int = 100


FULL = Sizes()
TINY = Sizes("tiny", 5, 3, 4_000, 8, 100, 3_000, 4, 5, 20, 20, 8, 2)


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
    for file in filter(Path.is_file, path.rglob("*")):
        file.read_bytes()
    return path


def sound(rng: np.random.Generator, samples: int) -> np.ndarray:
    """A tone over noise, which FLAC can compress."""
    tone = np.sin(np.arange(samples) * rng.uniform(0.02, 0.1))
    return (8_000 * tone + rng.normal(0, 100, samples)).astype(np.int16)


def clips(path: Path, sizes: Sizes) -> None:
    rng = np.random.default_rng(0)
    for name in ("wav", "mel", "mel_by_frame"):
        (path / name).mkdir()
    for i in range(sizes.clips):
        samples = int(rng.integers(2 * RATE, 10 * RATE))
        soundfile.write(path / f"wav/{i:05}.wav", sound(rng, samples), RATE)
        mel = rng.random((BINS, samples // HOP), np.float32)
        np.save(path / f"mel/{i:05}.npy", mel)
        np.save(path / f"mel_by_frame/{i:05}.npy", mel.T.copy())  # lhotse's layout


def short_clips(path: Path, sizes: Sizes) -> None:
    rng = np.random.default_rng(6)
    for i in range(sizes.short_clips):
        soundfile.write(path / f"{i:05}.wav", sound(rng, int(rng.integers(RATE // 2, RATE))), RATE)


def recordings(path: Path, sizes: Sizes) -> None:
    rng = np.random.default_rng(1)
    for i in range(4):
        samples = sound(rng, sizes.long_seconds * RATE)
        for suffix in ("wav", "flac"):
            soundfile.write(path / f"{i}.{suffix}", samples, RATE)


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


def photos(path: Path, sizes: Sizes) -> None:
    """About 500x375, a quarter upright, at quality 90: noise with a photograph's spectrum."""
    rng, side = np.random.default_rng(5), 1_024
    frequency = np.hypot(np.fft.fftfreq(side)[:, None], np.fft.rfftfreq(side)).clip(1 / 256)

    def field(slope: float) -> np.ndarray:
        noise = np.fft.irfft2(np.fft.rfft2(rng.normal(size=(side, side))) / frequency**slope)
        return noise / noise.std()

    scenes = []
    for slope in np.linspace(1.15, 1.55, 8):  # from foliage to a plain background
        planes = [128 + 48 * field(slope), 128 + 14 * field(1.8), 128 + 14 * field(1.8)]
        bands = [Image.fromarray(plane.clip(0, 255).astype(np.uint8)) for plane in planes]
        scenes.append(Image.merge("YCbCr", bands).convert("RGB"))
    for i in range(sizes.photos):
        short = int(rng.choice([333, 375, 375, 400]))
        width, height = (short, 500) if i % 4 == 3 else (500, short)
        left, top = (int(n) for n in rng.integers(0, side - 500, 2))
        cut = scenes[rng.integers(len(scenes))].crop((left, top, left + width, top + height))
        cut.save(path / f"{i:05}.jpg", quality=90)


def table_rows(sizes: Sizes) -> np.ndarray:
    return np.random.default_rng(4).random((sizes.rows, 256), np.float32)


def tables(path: Path, sizes: Sizes) -> None:
    for name, compression in (("plain", None), ("gzip", "gzip")):
        with h5py.File(path / f"{name}.h5", "w") as file:
            file.create_dataset("x", data=table_rows(sizes), compression=compression)
        # HDF5 shares its caches between all that open one file in a process.
        shutil.copy(path / f"{name}.h5", path / f"{name}-for-h5py.h5")


def listed(folder: Path, pattern: str) -> list[str]:
    return sorted(map(str, folder.glob(pattern)))
