"""PyTorch dataset base classes for which ``num_workers > 0`` just works."""

import importlib
from typing import TYPE_CHECKING

from mpdata import legacy
from mpdata.errors import ArgumentError, MpdataError, ReadError, RecordError, TransferError

if TYPE_CHECKING:
    from mpdata.datasets.arrays.dataset import ArrayDataset
    from mpdata.datasets.audio.dataset import AudioChunkDataset
    from mpdata.datasets.base import LazyFileDataset
    from mpdata.datasets.collate import pad_collate
    from mpdata.datasets.images.augment import Augment
    from mpdata.datasets.images.dataset import ImageListDataset
    from mpdata.datasets.reid.splits import ReidSplits
    from mpdata.datasets.samplers.block import BlockSampler
    from mpdata.datasets.samplers.identity import IdentitySampler
    from mpdata.datasets.samplers.length import LengthSampler
    from mpdata.diagnose.check import check
    from mpdata.formats.audio.mu_law import mu_law_decode, mu_law_encode
    from mpdata.formats.lists.list_file import ListFile
    from mpdata.formats.plain import to_plain
    from mpdata.loader.loader import DataLoader
    from mpdata.process.proxy import lazy
    from mpdata.process.records.table import Records
    from mpdata.process.safe import worker_safe
    from mpdata.scanning.run import scan

__version__ = "0.2.0"

legacy.add_old_modules()

__all__ = [
    "ArgumentError",
    "ArrayDataset",
    "AudioChunkDataset",
    "Augment",
    "BlockSampler",
    "DataLoader",
    "IdentitySampler",
    "ImageListDataset",
    "LazyFileDataset",
    "LengthSampler",
    "ListFile",
    "MpdataError",
    "ReadError",
    "RecordError",
    "Records",
    "ReidSplits",
    "TransferError",
    "check",
    "lazy",
    "mu_law_decode",
    "mu_law_encode",
    "pad_collate",
    "scan",
    "to_plain",
    "worker_safe",
]

# Names load on first use, so that `import mpdata` does not import torch.
_MODULES = {
    "ArrayDataset": "datasets.arrays.dataset",
    "AudioChunkDataset": "datasets.audio.dataset",
    "Augment": "datasets.images.augment",
    "BlockSampler": "datasets.samplers.block",
    "IdentitySampler": "datasets.samplers.identity",
    "DataLoader": "loader.loader",
    "ImageListDataset": "datasets.images.dataset",
    "LazyFileDataset": "datasets.base",
    "LengthSampler": "datasets.samplers.length",
    "ListFile": "formats.lists.list_file",
    "Records": "process.records.table",
    "ReidSplits": "datasets.reid.splits",
    "check": "diagnose.check",
    "lazy": "process.proxy",
    "mu_law_decode": "formats.audio.mu_law",
    "mu_law_encode": "formats.audio.mu_law",
    "pad_collate": "datasets.collate",
    "scan": "scanning.run",
    "to_plain": "formats.plain",
    "worker_safe": "process.safe",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'mpdata' has no attribute {name!r}")
        value = getattr(importlib.import_module(f"mpdata.{_MODULES[name]}"), name)
        globals()[name] = value
        return value


def __dir__() -> list[str]:
    return __all__
