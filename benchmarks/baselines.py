"""The datasets of audio and arrays that people write by hand. Nothing here uses mpdata."""

import random
from pathlib import Path

import h5py
import numpy as np
import soundfile
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset

from benchmarks.data import HOP

CHUNK, FRAMES = 16_000, 64
CLASSES, ITEM_LENGTH, TARGET_LENGTH = 256, 3_085, 16

Item = dict[str, torch.Tensor]


class WholeFiles(Dataset):
    """Read the audio and its mel, then crop both."""

    def __init__(self, wavs: list[str], mels: list[str]) -> None:
        self.wavs, self.mels = wavs, mels

    def __len__(self) -> int:
        return len(self.wavs)

    def __getitem__(self, index: int) -> Item:
        return self.read(index)

    def read(self, index: int, start: int | None = None) -> Item:
        audio, _ = soundfile.read(self.wavs[index], dtype="float32")
        mel = np.load(self.mels[index])
        if start is None:
            start = random.randint(0, mel.shape[1] - FRAMES) * HOP
        return {
            "audio": torch.from_numpy(audio[None, start : start + CHUNK]),
            "features": torch.from_numpy(mel[:, start // HOP : start // HOP + FRAMES]),
        }


class SeekAndRead(Dataset):
    """Read only the chunk. The files' lengths are known from the start."""

    def __init__(self, paths: list[str]) -> None:
        self.paths, self.lengths = paths, [soundfile.info(path).frames for path in paths]

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Item:
        return self.read(index, random.randint(0, self.lengths[index] - CHUNK))

    def read(self, index: int, start: int) -> Item:
        audio, _ = soundfile.read(self.paths[index], start=start, frames=CHUNK, dtype="float32")
        return {"audio": torch.from_numpy(audio[None])}


class WholeClips(Dataset):
    def __init__(self, paths: list[str]) -> None:
        self.paths = paths

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> torch.Tensor:
        return torch.from_numpy(soundfile.read(self.paths[index], dtype="float32")[0])


def padded(clips: list[torch.Tensor]) -> Item:
    lengths = torch.tensor([len(clip) for clip in clips])
    return {"audio": pad_sequence(clips, batch_first=True)[:, None], "length": lengths}


def one_hot_pair(window: torch.Tensor) -> Item:
    """WaveNet's input and target for a window of shape ``[1, samples]``."""
    window = window.long()
    one_hot = torch.zeros(CLASSES, ITEM_LENGTH).scatter_(0, window[:, :-1], 1.0)
    return {"input": one_hot, "target": window[:, -TARGET_LENGTH:]}


class ArrayPerItem(Dataset):
    """Windows over the arrays of an npz file, which numpy can only load whole."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with np.load(path) as file:
            self.starts = np.cumsum([0, *(len(file[key]) for key in file)])

    def __len__(self) -> int:
        return int(self.starts[-1] - ITEM_LENGTH - 1) // TARGET_LENGTH + 1

    def __getitem__(self, index: int) -> Item:
        start = index * TARGET_LENGTH
        array = int(np.searchsorted(self.starts, start, "right")) - 1
        with np.load(self.path) as file:
            signal = file[f"arr_{array}"][start - self.starts[array] :]
            if len(signal) <= ITEM_LENGTH:
                signal = np.concatenate([signal, file[f"arr_{array + 1}"][:ITEM_LENGTH]])
        return one_hot_pair(torch.from_numpy(signal[None, : ITEM_LENGTH + 1]))


class KeptHdf5(Dataset):
    """Keeps the ``h5py.Dataset`` and not just the file, so that no item looks it up by name."""

    def __init__(self, path: Path) -> None:
        self.path, self.x = path, h5py.File(path, "r")["x"]

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return type(self), (self.path,)

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, index: int) -> Item:
        return {"x": torch.from_numpy(self.x[index])}
