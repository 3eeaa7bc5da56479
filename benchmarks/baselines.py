"""The datasets that people write by hand. Nothing here uses mpdata."""

import random
from pathlib import Path

import h5py
import numpy as np
import soundfile
import torch
from PIL import Image
from torch.utils.data import Dataset

from benchmarks.data import HOP

CHUNK, FRAMES = 16_000, 64
CLASSES, ITEM_LENGTH, TARGET_LENGTH = 256, 3_085, 16
SIZE, MEAN, STD = (256, 128), (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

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


class PillowImages(Dataset):
    """The steps of torchvision's Resize, ToTensor and Normalize, in place where possible."""

    def __init__(self, rows: list[tuple[str, int, int]]) -> None:
        self.rows = rows
        self.mean, self.std = torch.tensor(MEAN).view(3, 1, 1), torch.tensor(STD).view(3, 1, 1)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> dict[str, object]:
        path, pid, camid = self.rows[index]
        image = Image.open(path).convert("RGB").resize(SIZE[::-1], Image.Resampling.BILINEAR)
        pixels = torch.from_numpy(np.array(image)).permute(2, 0, 1).contiguous()
        img = pixels.float().div_(255).sub_(self.mean).div_(self.std)
        return {"img": img, "pid": pid, "camid": camid, "impath": path}


class KeptHdf5(Dataset):
    """Keeps the ``h5py.Dataset`` and not just the file, so that no item looks it up by name."""

    def __init__(self, path: Path) -> None:
        self.x = h5py.File(path, "r")["x"]

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, index: int) -> Item:
        return {"x": torch.from_numpy(self.x[index])}
