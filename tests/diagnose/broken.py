"""Datasets with one fault each, and their healthy twins. Workers import this module."""

import itertools
import os
import random
import signal
import time

import h5py
import numpy as np
import torch
from torch.utils.data import Dataset, IterableDataset, get_worker_info

SCALE = 1


class Plain(Dataset):
    """Holds whatever it is given. ``read(dataset, index)`` makes an item."""

    def __init__(self, read=None, size=40, **held):
        self.read, self.size = read, size
        vars(self).update(held)

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return torch.full((3,), index) if self.read is None else self.read(self, index)


class Stream(IterableDataset):
    def __init__(self, rows, size=20):
        self.rows, self.size = rows, size

    def __iter__(self):
        return self.rows(self.size)


class DotDict(dict):
    __getattr__ = dict.__getitem__

    def __init__(self, **items):
        super().__init__(items)
        self.source = "config.yaml"


class OpensLate(Plain):
    file = None

    def __getitem__(self, index):
        if self.file is None:
            self.file = h5py.File(self.path, "r")
        return self.file["x"][index]


class OpensPerProcess(Plain):
    pid = None

    def __getitem__(self, index):
        if self.pid != os.getpid():
            self.pid, self.file = os.getpid(), open(self.path, "rb")  # noqa: SIM115
        return seek_and_read(self, index)

    def __getstate__(self):
        return {**vars(self), "file": None}


class CountsEpochs(Plain):
    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch


def seek_and_read(self, index):
    self.file.seek(index)
    return self.file.read(1)


def scaled(self, index):
    return index * SCALE


def augmented(self, index):
    return {"x": torch.rand(3) + np.random.rand(), "flip": random.random() < 0.5, "y": index}


def unseeded(self, index):
    return {"rare": np.random.default_rng().random() < 0.02, "y": index}


def kept_numpy(self, index):
    return self.transform.rng.random() + random.random()


def kept_torch(self, index):
    return torch.rand(1, generator=self.transform.rng)


def seeded_by_index(self, index):
    self.rng = np.random.default_rng(index)
    return self.rng.random()


def reseed(worker):
    get_worker_info().dataset.transform.rng = np.random.default_rng(torch.initial_seed())


def seed_alike(worker):
    np.random.seed(0)


def hangs(self, index):
    while os.getpid() != self.spared:
        time.sleep(0.05)


def hangs_in_workers(self, index):
    while get_worker_info():
        time.sleep(0.05)
    return index


def crashes(self, index):
    if self.always or get_worker_info():
        os.kill(os.getpid(), signal.SIGSEGV)
    return index


def fails_in_workers(self, index):
    return {}["key"] if get_worker_info() else index


def every_row(size):
    return iter(range(size)) if size else itertools.count()


def own_share(size):
    info = get_worker_info()
    rows = every_row(size)
    return rows if info is None else itertools.islice(rows, info.id, None, info.num_workers)


def needs_a_worker(size):
    return itertools.count(get_worker_info().id, 2)


def noise(size):
    while True:
        yield torch.rand(2)


class Unloadable:
    def __reduce__(self):
        return int, ("not a number",)
