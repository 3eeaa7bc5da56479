"""Random chunks with lhotse: by its sampler and collation, and by its load calls alone."""

import random
from pathlib import Path

import torch
from lhotse import CutSet, Features, MonoCut, Recording
from lhotse.dataset import SimpleCutSampler
from lhotse.dataset.collation import collate_audio, collate_features
from torch.utils.data import DataLoader, Dataset

from benchmarks.baselines import CHUNK, FRAMES, Item
from benchmarks.data import BINS, HOP, RATE


def make_cuts(paths: list[str], mels: Path | None) -> list[MonoCut]:
    cuts = [Recording.from_file(path).to_cut() for path in paths]
    for cut in cuts if mels else ():
        cut.features = Features(
            type="mel",
            num_frames=cut.num_samples // HOP,
            num_features=BINS,
            frame_shift=HOP / RATE,
            sampling_rate=RATE,
            start=0,
            duration=cut.duration,
            storage_type="numpy_files",
            storage_path=str(mels),
            storage_key=f"{cut.recording_id}.npy",
        )
    return cuts


def random_start(cut: MonoCut) -> int:
    if cut.has_features:
        return random.randint(0, cut.features.num_frames - FRAMES) * HOP
    return random.randint(0, cut.num_samples - CHUNK)


class CutBatches(Dataset):
    """lhotse's own pattern: a sampler yields a ``CutSet``, and the dataset makes it a batch."""

    def __getitem__(self, cuts: CutSet) -> Item:
        return self.read(list(cuts), [random_start(cut) for cut in cuts])

    def read(self, cuts: list[MonoCut], starts: list[int]) -> Item:
        # One cut that covers the frames costs less than one for the audio and one for them.
        seconds = (FRAMES * HOP if cuts[0].has_features else CHUNK) / RATE
        chunks = CutSet.from_cuts(
            cut.truncate(offset=start / RATE, duration=seconds, preserve_id=True)
            for cut, start in zip(cuts, starts, strict=True)
        )
        batch = {"audio": collate_audio(chunks)[0][:, None, :CHUNK]}
        if cuts[0].has_features:
            batch["features"] = collate_features(chunks)[0].transpose(1, 2)
        return batch

    def loader(self, cuts: list[MonoCut], batch_size: int) -> DataLoader:
        sampler = SimpleCutSampler(CutSet.from_cuts(cuts), max_cuts=batch_size)
        return DataLoader(self, sampler=sampler, batch_size=None)


class LoadCalls(Dataset):
    """The least of lhotse that reads a chunk: no new cuts, and torch's sampler and collation."""

    def __init__(self, cuts: list[MonoCut]) -> None:
        self.cuts = cuts

    def __len__(self) -> int:
        return len(self.cuts)

    def __getitem__(self, index: int) -> Item:
        return self.read(index, random_start(self.cuts[index]))

    def read(self, index: int, start: int) -> Item:
        cut = self.cuts[index]
        audio = cut.recording.load_audio(offset=start / RATE, duration=CHUNK / RATE)
        item = {"audio": torch.from_numpy(audio)}
        if cut.has_features:
            mel = cut.features.load(start=start / RATE, duration=FRAMES * HOP / RATE)
            item["features"] = torch.from_numpy(mel).T
        return item
