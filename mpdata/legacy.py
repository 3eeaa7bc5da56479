"""Where the names that released pickles and programs use are now.

A pickle names each class and function by its module, so a name that moves must be listed here.
"""

import importlib
import sys
import types
from collections.abc import Callable

# The module in release 0.1, to the modules that now define its names.
MOVED = {
    "datasets.arrays": {"datasets.arrays.dataset": "ArrayDataset"},
    "datasets.audio": {"datasets.audio.dataset": "AudioChunkDataset"},
    "datasets.audio_windows": {"datasets.audio.windows": "Chunking Windows"},
    "datasets.image_records": {"datasets.images.rows": "Columns"},
    "datasets.image_root": {"legacy": "ImageRoot"},
    "datasets.images": {"datasets.images.dataset": "ImageListDataset"},
    "datasets.reid": {"datasets.reid.splits": "ReidSplits"},
    "datasets.reid_layouts": {"datasets.reid.layouts": "find"},
    "datasets.samplers": {"datasets.samplers.identity": "IdentitySampler"},
    "diagnose.findings": {"report.findings": "Finding"},
    "diagnose.scan": {"scanning.run": "scan"},
    "diagnose.scan_report": {
        "errors": "Problem",
        "report.scan.result": "ScanReport",
        "report.scan.summary": "Clip Picture",
    },
    "formats.images": {"formats.images.reader": "ImageReader"},
    "formats.mu_law": {"formats.audio.mu_law": "mu_law_decode mu_law_encode"},
    "process.openers": {"process.kinds.numpy": "open_npz"},
    "process.records": {"process.records.table": "Records TextColumn _column"},
    "process.records_file": {"process.records.file": "load save"},
    "process.reopen": {
        "process.kinds": "closed_file",
        "process.kinds.files": "binary_file text_file",
        "process.kinds.hdf5": "hdf5_file hdf5_member",
        "process.kinds.lmdb": "lmdb_environment",
        "process.kinds.numpy": "mapped_array",
        "process.kinds.sound": "sound_file",
        "process.kinds.sqlite": "sqlite_connection sqlite_cursor",
        "process.kinds.tar": "tar_file",
        "process.kinds.zip": "zip_file",
    },
}
# These old modules are now packages, whose ``__getattr__`` is ``moved_names``.
PACKAGES = (
    *("datasets.arrays", "datasets.audio", "datasets.images", "datasets.reid"),
    *("datasets.samplers", "formats.images", "process.records"),
)


class ImageRoot:
    """A zip file, as an ``ImageListDataset`` of release 0.1 kept it in its ``_zips``."""

    path: str


def moved_names(module: str) -> Callable[[str], object]:
    """A ``__getattr__`` for the old module, which imports a name's new module when it is used."""

    def find(name: str) -> object:
        for home, names in MOVED[module.removeprefix("mpdata.")].items():
            if name in names.split():
                return getattr(importlib.import_module(f"mpdata.{home}"), name)
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return find


def add_old_modules() -> None:
    """Make the modules that no longer exist importable, since pickle imports them by name."""
    for name in (f"mpdata.{old}" for old in MOVED if old not in PACKAGES):
        sys.modules[name] = types.ModuleType(name)
        vars(sys.modules[name])["__getattr__"] = moved_names(name)
