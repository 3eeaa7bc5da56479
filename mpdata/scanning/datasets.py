"""From a dataset to its files or, where those are not known, to its items."""

import functools
from typing import Any

from torch.utils.data import ConcatDataset, DataLoader, IterableDataset, Subset

from mpdata.datasets import indexing
from mpdata.datasets.arrays.dataset import ArrayDataset
from mpdata.datasets.audio.dataset import AudioChunkDataset
from mpdata.datasets.images.dataset import ImageListDataset
from mpdata.datasets.reid.splits import ReidSplits
from mpdata.errors import ArgumentError
from mpdata.formats.signals import Signal
from mpdata.report.scan.result import Problem, ScanReport
from mpdata.scanning.decoding import ArrayJob, ImageJob, Plan, SignalJob
from mpdata.scanning.paths import WHAT


def add_dataset(plan: Plan, data: Any) -> str:
    """Add all of the datasets in ``data``, and return a title for them."""
    for dataset in {id(one): one for one in _datasets(data)}.values():
        if isinstance(dataset, ImageListDataset):
            for row, (path, pid, camid, *_) in enumerate(dataset.records):
                read = functools.partial(dataset._decode_image, index=row)
                plan.images.append(ImageJob(path, read, pid, camid))
        elif isinstance(dataset, AudioChunkDataset):
            _add_audio(plan, dataset)
        elif isinstance(dataset, ArrayDataset):
            for file in range(len(dataset.records)):
                plan.arrays += map(ArrayJob, dataset._stored_arrays(file))
        else:
            plan.others.append(dataset)
    return type(data).__name__


def _add_audio(plan: Plan, dataset: AudioChunkDataset) -> None:
    speakers, texts = (dataset.records.column(name) for name in ("speaker", "text"))
    for row, values in enumerate(dataset._clip_signals):
        first, samples, _ = dataset._clip_spans[row]
        plan.clips.append(SignalJob(Signal(*values), first, samples, speakers[row], texts[row]))
    features = (Signal(*values) for values in dataset._feature_signals or ())
    plan.features += [SignalJob(signal, 0, signal.samples) for signal in features]


def _datasets(data: Any) -> list[Any]:
    """What is inside the wrappers that do no reading of their own."""
    getter = getattr(type(data), "__getitem__", None)
    if isinstance(data, DataLoader) or getter is Subset.__getitem__:
        return _datasets(data.dataset)
    if getter is ConcatDataset.__getitem__:
        return [dataset for one in data.datasets for dataset in _datasets(one)]
    if isinstance(data, ReidSplits):
        return [data.train, data.query, data.gallery]
    # An iterable one may never end.
    if isinstance(data, IterableDataset) or getter is None or not hasattr(data, "__len__"):
        raise ArgumentError(f"Cannot scan a {type(data).__name__}. Pass {WHAT}.")
    return [data]


def read_items(dataset: Any, name: str, report: ScanReport, progress: bool) -> None:
    """Read each item in this thread, since the dataset may hold handles that are for one."""
    indices = range(len(dataset))
    if not indices:
        report.errors.append(Problem(name, "it has no items"))
    for index in indexing.progress(indices, f"Reading {name}") if progress else indices:
        try:
            dataset[index]
        except Exception as error:
            report.errors.append(Problem(f"{name}[{index}]", f"{type(error).__name__}: {error}"))
        else:
            report._items += 1
