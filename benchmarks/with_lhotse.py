"""Audio with lhotse: by its sampler and collation, and by its load calls alone."""

import random
from collections.abc import Iterator
from pathlib import Path

import torch
from lhotse import CutSet, Features, MonoCut, Recording
from lhotse.dataset import SimpleCutSampler
from lhotse.dataset.collation import collate_audio, collate_features
from torch.utils.data import DataLoader, Dataset

from benchmarks.baselines import CHUNK, FRAMES, Item
from benchmarks.compare import LOADER_OPTIONS, Passes
from benchmarks.data import BINS, HOP, RATE


def make_cuts(paths: list[str], mels: Path | None = None) -> list[MonoCut]:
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


class PaddedCuts(Dataset):
    def __getitem__(self, cuts: CutSet) -> Item:
        audio, lengths = collate_audio(cuts)
        return {"audio": audio[:, None], "length": lengths.long()}


class Sampled:
    """lhotse's sampler, over the cuts that were chosen for this pass."""

    def __init__(self, cuts: list[MonoCut], batch_size: int) -> None:
        self.cuts, self.batch_size = cuts, batch_size

    def choose(self, order: list[int]) -> None:
        # A cut may come twice in a batch here, so each needs an id of its own.
        cuts = CutSet.from_cuts(self.cuts[i].with_id(str(n)) for n, i in enumerate(order))
        self.sampler = SimpleCutSampler(cuts, max_cuts=self.batch_size)

    def __iter__(self) -> Iterator[CutSet]:
        return iter(self.sampler)


def passes(dataset: Dataset, cuts: list[MonoCut], batch_size: int, mode: str) -> Passes:
    sampler = Sampled(cuts, batch_size)
    loader = DataLoader(dataset, sampler=sampler, batch_size=None, **LOADER_OPTIONS[mode])

    def one_pass(order: list[int]) -> DataLoader:
        sampler.choose(order)
        return loader

    return one_pass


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
