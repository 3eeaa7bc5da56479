"""The least work behind an item. Each floor takes a pass's indices, and builds no batch."""

import contextlib
import random
from pathlib import Path

import h5py
import soundfile
import torch
from PIL import Image

from benchmarks.baselines import CHUNK, ITEM_LENGTH, one_hot_pair

try:
    import simplejpeg
except ImportError:
    simplejpeg = None


def clip_bytes(wavs: list[str], mels: list[str], order: list[int]) -> None:
    for index in order:
        with open(wavs[index], "rb", buffering=0) as file:
            file.seek(random.randrange(2 * CHUNK))
            file.read(2 * CHUNK)
        # A mel is stored bin by bin, so any 64 frames span nearly all of its file.
        with open(mels[index], "rb", buffering=0) as file:
            file.read()


def file_bytes(paths: list[str], order: list[int]) -> None:
    for index in order:
        with open(paths[index], "rb", buffering=0) as file:
            file.read()


def wav_bytes(paths: list[str], order: list[int]) -> None:
    last = Path(paths[0]).stat().st_size - 2 * CHUNK
    with contextlib.ExitStack() as stack:
        files = [stack.enter_context(open(path, "rb", buffering=0)) for path in paths]
        for index in order:
            files[index].seek(random.randrange(last))
            files[index].read(2 * CHUNK)


def flac_decoding(paths: list[str], order: list[int]) -> None:
    with contextlib.ExitStack() as stack:
        files = [stack.enter_context(soundfile.SoundFile(path)) for path in paths]
        for index in order:
            files[index].seek(random.randrange(files[index].frames - CHUNK))
            files[index].read(CHUNK, dtype="float32")


def one_hot(order: list[int]) -> None:
    window = torch.randint(256, (1, ITEM_LENGTH + 1), dtype=torch.uint8)
    for _ in order:
        one_hot_pair(window)


def jpeg_decoding(paths: list[str], order: list[int]) -> None:
    for index in order:
        with open(paths[index], "rb", buffering=0) as file:
            if simplejpeg:
                simplejpeg.decode_jpeg(file.read())
            else:
                Image.open(file).load()


def row_bytes(path: Path, order: list[int]) -> None:
    with h5py.File(path, "r") as table:
        first, size = table["x"].id.get_offset(), table["x"][0].nbytes
    with open(path, "rb", buffering=0) as file:
        for index in order:
            file.seek(first + index * size)
            file.read(size)
