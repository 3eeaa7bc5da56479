"""Three datasets that fail in spawned DataLoader workers, and the same three with mpdata.

    python examples/quickstart.py

Spawn is how workers start on Windows and macOS. Each dataset is cured in two ways: by mpdata's
loader with the dataset untouched, and by an mpdata base class under torch's own loader. All files
are made in a temporary folder.
"""

import argparse
import contextlib
import multiprocessing
import os
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from torch.utils.data import DataLoader, Dataset

import mpdata

NUMBERS = [0, 1, 2, 3]
# On Windows a worker that failed to start would take the next one's pipe if its error were freed.
FAILURES = []


# Case 1: an open file on the dataset, as in pytorch-wavenet.
class PlainClips(Dataset):
    def __init__(self, path):
        self.data = np.load(path)

    def __len__(self):
        return len(self.data.files)

    def __getitem__(self, i):
        return self.data[f"arr_{i}"][0]


class Clips(mpdata.LazyFileDataset):
    def __len__(self):
        return len(self.handle().files)

    def __getitem__(self, i):
        return self.handle()[f"arr_{i}"][0]


# Case 2: a dot-dict config on the dataset, as in VocGAN.
class Config(dict):
    __getattr__ = dict.__getitem__

    def __init__(self, name, **values):
        super().__init__(values)
        # Python 3.10 fails on any such class. Later ones fail once it has an attribute of its own.
        self.name = name


class PlainScaled(Dataset):
    def __init__(self, config):
        self.config = config

    def __len__(self):
        return len(NUMBERS)

    def __getitem__(self, i):
        return i * self.config.gain


class Scaled(PlainScaled, mpdata.LazyFileDataset):
    """The same code with one more base class."""


# Case 3: a class defined in a notebook cell, as in torchreid. A worker cannot import it from
# there, nor from under a main guard, which stands in for the cell here.
if __name__ == "__main__":

    class PlainPeople(Dataset):
        def __init__(self, records):
            self.records = records

        def __len__(self):
            return len(self.records)

        def __getitem__(self, i):
            return int(self.records[i][1])

    class People(mpdata.ImageListDataset):
        def __getitem__(self, i):
            return super().__getitem__(i)["pid"]


def load(dataset, workers, method, loader_class=DataLoader):
    loader = loader_class(dataset, num_workers=workers, multiprocessing_context=method)
    return [batch.item() for batch in loader]


@contextlib.contextmanager
def stderr_to(file):
    """Redirect the descriptor, which workers inherit, and not just ``sys.stderr``."""
    saved = os.dup(2)
    os.dup2(file.fileno(), 2)
    try:
        yield
    finally:
        sys.stderr.flush()
        os.dup2(saved, 2)
        os.close(saved)


def failure_of(dataset, method):
    """The line that says why loading fails, or None if it works."""
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        with stderr_to(log):
            try:
                # One worker: torch would report the death of a second at some later moment.
                load(dataset, 1, method)
                return None
            except Exception as error:
                FAILURES.append(error)
                message = f"{type(error).__name__}: {error}"
        log.seek(0)
        in_worker = re.findall(r"^\w+Error: .*", log.read(), re.MULTILINE)
    # The parent learns only that its worker exited. The reason is in what the worker printed.
    return f"{in_worker[0]} (in the worker)" if in_worker and "exited" in message else message


def compare(title, plain, cured, expected, args):
    print(f"\n{title}", flush=True)
    print(
        f"  plain:             {failure_of(plain, args.start_method) or 'works here'}", flush=True
    )
    with cured:
        for label, dataset, loader_class in [
            ("mpdata.DataLoader:", plain, mpdata.DataLoader),
            ("mpdata base class:", cured, DataLoader),
        ]:
            items = load(dataset, args.workers, args.start_method, loader_class)
            if items != expected:
                sys.exit(f"  {label} gave {items}, not {expected}")
            print(f"  {label} works, {items}", flush=True)


def main(folder):
    methods = [method for method in multiprocessing.get_all_start_methods() if method != "fork"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--start-method", choices=methods, default="spawn")
    args = parser.parse_args()
    if args.workers < 1:
        parser.error("--workers must be at least 1, since nothing fails without workers")
    print(f"Loading with {args.start_method} workers.")

    npz = folder / "dataset.npz"
    np.savez(npz, *(np.full(100, n, np.uint8) for n in NUMBERS))
    plain = PlainClips(npz)
    with plain.data:
        compare("1. An open file on the dataset", plain, Clips(npz), NUMBERS, args)

    config = Config("demo", gain=10)
    scaled = [10 * n for n in NUMBERS]
    compare("2. A dot-dict config", PlainScaled(config), Scaled(config), scaled, args)

    records = [(str(folder / f"{n}.jpg"), str(n), "0") for n in NUMBERS]
    for path, _, _ in records:
        Image.new("RGB", (16, 32)).save(path)
    people = People(records, coerce=True)
    compare("3. A class from a notebook cell", PlainPeople(records), people, NUMBERS, args)

    print("\nThose records give their ids as strings. Without coerce=True, mpdata says so at once:")
    try:
        People(records)
    except mpdata.RecordError as error:
        print(f"RecordError: {error}")

    print("\nTo cure your own script, change one line:")
    print("-from torch.utils.data import DataLoader\n+from mpdata import DataLoader")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
