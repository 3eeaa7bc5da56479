"""The base class of every mpdata dataset."""

import copy
import inspect
import operator
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, SupportsIndex, TypeVar

import numpy as np
from torch.utils.data import Dataset, IterableDataset

from mpdata.datasets import seeds
from mpdata.datasets.copies import Copies
from mpdata.datasets.opening import is_copy_of_opened, open_handle
from mpdata.datasets.sources import Paths, as_paths
from mpdata.datasets.wrappers import reachable
from mpdata.errors import ReadError, unreadable, whole_number
from mpdata.process.epoch import Epoch
from mpdata.process.handles import Handles
from mpdata.process.records.table import Records
from mpdata.process.registry import protect
from mpdata.process.safe import close_lazy_handles
from mpdata.process.transfer import shallow_copy
from mpdata.storage.mounts import Storage
from mpdata.storage.paths import AnyPath, absolute, join

Self = TypeVar("Self", bound="LazyFileDataset")


class _Default:
    """An instance attribute that is made on first use.

    The class itself seems not to have it, or a dataclass would take it for a field's default.
    """

    def __init__(self, make: Callable[[], Any]) -> None:
        self.make = make

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            raise AttributeError(self.name)
        return vars(instance).setdefault(self.name, self.make())


def _default(make: Callable[[], Any]) -> Any:
    return _Default(make)


class LazyFileDataset(Dataset[Any]):
    """A base class for datasets that read files. Each worker opens the files for itself.

    Subclasses must implement ``__getitem__``, and call ``self.handle(...)`` there to get an open
    file. They must also implement ``__len__``, unless there is one item for each path.

    A subclass may be defined anywhere, even in a notebook or a function. It may hold lambdas,
    dot-dicts and open read-only files, and it does not have to call ``super().__init__()``.

    Args:
        paths: One path or an iterable of paths. No file is opened yet.
        seed: Makes ``rng(index)`` depend only on the seed, the epoch and the index.
        storage_options: Options for fsspec when the paths are URLs, such as credentials.

    Attributes:
        paths: The absolute paths, as a read-only sequence.

    Raises:
        ArgumentError: ``paths`` holds something that is not a path, or ``seed`` is not an int of 0
            or more.

    Example:
        >>> class Sums(mpdata.LazyFileDataset):
        ...     def __getitem__(self, index):
        ...         return int(self.handle(index).sum())
        >>> np.save("a.npy", [1, 2])
        >>> np.save("b.npy", [3, 4])
        >>> list(mpdata.DataLoader(Sums(["a.npy", "b.npy"]), batch_size=2))
        [tensor([3, 7])]
    """

    paths: Sequence[str] = _default(tuple)
    # Prefixed, since an existing class may well have its own `_epoch`, `_seed` or `_open`. The
    # defaults serve one that replaces its __dict__.
    _mpdata_seed: int | None = None
    _mpdata_handles: Handles = _default(Handles)
    _mpdata_epoch: Epoch = _default(Epoch)
    _mpdata_folder: str = _default(os.getcwd)
    _mpdata_storage: Storage = _default(Storage)
    _mpdata_copies: Copies = _default(Copies)

    def __new__(cls: type[Self], *args: Any, **kwargs: Any) -> Self:
        # Not in __init__, which an existing class that only changed its base never calls.
        self = super().__new__(cls)
        vars(self).update(
            _mpdata_handles=Handles(), _mpdata_epoch=Epoch(), _mpdata_folder=os.getcwd()
        )
        return protect(self)

    def __init__(
        self,
        paths: Paths = (),
        *,
        seed: int | None = None,
        storage_options: Mapping[str, object] | None = None,
    ) -> None:
        # A later base, such as nn.Module. One that needs arguments is the subclass's to call.
        if _is_plain_init(super().__init__):
            super().__init__()
        if seed is not None:  # object's setter, since the subclass may be a frozen dataclass
            object.__setattr__(self, "_mpdata_seed", whole_number("seed", seed, minimum=0))
        if storage_options is not None:
            object.__setattr__(self, "_mpdata_storage", Storage(options=storage_options))
        # An existing class may have its own `paths`, set before it calls this with no argument.
        if files := list(map(absolute, as_paths(paths, "paths"))):
            column = Records.from_columns({"path": files}).column("path")
            object.__setattr__(self, "paths", column)

    def __len__(self) -> int:
        if (inherited := getattr(super(), "__len__", None)) is not None:
            return inherited()
        if isinstance(self, IterableDataset):  # a trainer would end its epoch at this number
            raise TypeError(f"{type(self).__name__} is iterable and defines no __len__.")
        return len(self.paths)

    def __bool__(self) -> bool:
        unsized = (
            isinstance(self, IterableDataset) and type(self).__len__ is LazyFileDataset.__len__
        )
        return unsized or len(self) > 0

    def handle(self, key: SupportsIndex | AnyPath = 0) -> Any:
        """Get a file that is open in this process. It is opened on first use, and never pickled.

        Call this for each item instead of keeping the result. A handle that you do keep stays
        valid until ``close()`` or a fork. Seek before you read, because an earlier item may have
        moved the file's position.

        Args:
            key: An index into ``paths``, or any path.

        Returns:
            What ``open_file`` returned for that file, such as an ``h5py.File``.

        Raises:
            IndexError: The index is out of range for ``paths``.
            ReadError: The file is missing or unreadable, or it changed while it was open.

        Example:
            >>> np.savez("data.npz", x=[1, 2, 3])
            >>> dataset = mpdata.LazyFileDataset("data.npz")
            >>> dataset.handle(0)["x"]
            array([1, 2, 3])
        """
        if isinstance(key, str | os.PathLike):
            path, where = os.fspath(key), ""
        else:
            path, where = os.fspath(self.paths[operator.index(key)]), f" (paths[{key}])"
        try:
            handle = self._mpdata_handles.get(path, self._mpdata_open, path)
            if (is_copy := is_copy_of_opened(handle)) is False:
                reason = "it changed while it was open. Call close() to open it anew."
                raise unreadable(path, reason)
            if is_copy:
                self._mpdata_handles.release(this_thread=True)
                return self._mpdata_handles.get(path, self._mpdata_open, path)
            return handle
        except Exception as error:
            named = unreadable(path, error)
            raise ReadError(f"{named}{where}", path, named.reason) from error

    def _mpdata_open(self, path: str) -> Any:
        return self.open_file(join(self._mpdata_folder, path))

    def open_file(self, path: str) -> Any:
        """Open one file for reading. ``handle`` calls this, so override it to choose how.

        By default, the suffix decides. HDF5, npz, zip, tar, audio, LMDB and SQLite files are opened
        with their usual libraries, and an npy file is memory-mapped. Any other file is opened in
        binary mode.

        Args:
            path: The file's absolute path or URL.

        Returns:
            The open file. An override may return any object.

        Example:
            >>> class Tables(mpdata.LazyFileDataset):
            ...     def open_file(self, path):
            ...         return np.loadtxt(path)
            >>> np.savetxt("table.txt", [1, 2, 3])
            >>> Tables("table.txt").handle(0)
            array([1., 2., 3.])
        """
        return open_handle(self._mpdata_storage.of(path), path)

    def rng(self, index: SupportsIndex) -> np.random.Generator:
        """Make a random generator for one item, to use for crops and augmentation.

        If the dataset has a ``seed``, the numbers depend only on the seed, the epoch and the index,
        whatever the number of workers. Otherwise they follow ``torch.manual_seed``, and differ for
        each call, worker and epoch.

        Args:
            index: The item's index.

        Returns:
            A new numpy generator.

        Example:
            >>> dataset = mpdata.LazyFileDataset(seed=0)
            >>> dataset.rng(5).random() == dataset.rng(5).random()
            True
            >>> dataset.rng(5).random() == dataset.rng(6).random()
            False
        """
        index = operator.index(index)
        return np.random.default_rng(
            self._mpdata_random(index + len(self) if index < 0 else index, "rng")
        )

    def _mpdata_random(self, index: int, purpose: str) -> int:
        """64 random bits for an item. Different purposes get unrelated bits."""
        if self._mpdata_seed is None:  # the index too, for ranks that seed torch alike
            return seeds.mix(purpose, 0, self._mpdata_epoch.get(), seeds.draw() + index)
        return seeds.mix(purpose, self._mpdata_seed, self._mpdata_epoch.get(), index)

    def set_epoch(self, epoch: int) -> None:
        """Set the epoch, so that a dataset with a ``seed`` draws new random numbers.

        The epoch also reaches running workers, and any mpdata datasets that this one holds.
        ``mpdata.DataLoader`` advances it for you until you call this yourself.

        Args:
            epoch: The number of the epoch, from 0.

        Raises:
            ArgumentError: ``epoch`` is negative or not an int.

        Example:
            >>> dataset = mpdata.LazyFileDataset(seed=0)
            >>> first = dataset.rng(5).random()
            >>> dataset.set_epoch(1)
            >>> dataset.rng(5).random() == first
            False
        """
        if type(epoch) is not int or epoch < 0:
            epoch = whole_number("epoch", epoch, minimum=0)
        self._mpdata_epoch.set(epoch)
        self._mpdata_epoch.is_chosen = True
        if not _setting.is_listed:
            set_epochs(datasets_in(self)[1:], epoch)

    def close(self) -> None:
        """Close the files that this process has open, including those of ``lazy`` attributes.

        The dataset stays usable, and the next read opens its file again. A ``with`` block on the
        dataset calls this when it ends.

        Example:
            >>> np.arange(3).tofile("data.bin")
            >>> dataset = mpdata.LazyFileDataset("data.bin")
            >>> file = dataset.handle(0)
            >>> dataset.close()
            >>> file.closed, dataset.handle(0).closed
            (True, False)
        """
        self._mpdata_handles.close()
        close_lazy_handles(self)

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __copy__(self: Self) -> Self:
        twin = shallow_copy(self)
        vars(twin).update(_mpdata_handles=Handles(), _mpdata_epoch=copy.copy(self._mpdata_epoch))
        return twin


def datasets_in(dataset: object) -> list[LazyFileDataset]:
    """The mpdata datasets under any wrappers, outermost first. The dataset itself counts too."""
    found: list[Any] = reachable(dataset)
    return [one for one in found if issubclass(type(one), LazyFileDataset)]


class _Setting(threading.local):
    is_listed = False  # Whether the caller of ``set_epoch`` sees to the inner datasets itself.


_setting = _Setting()


def set_epochs(datasets: list[LazyFileDataset], epoch: int) -> None:
    """Call ``set_epoch`` once on each of these, and on none of the others that they hold."""
    before, _setting.is_listed = _setting.is_listed, True
    try:
        for dataset in datasets:
            dataset.set_epoch(epoch)
    finally:
        _setting.is_listed = before


def _is_plain_init(method: Callable[..., Any]) -> bool:
    """Whether it is written in Python and needs no argument."""
    if not inspect.ismethod(method):
        return False
    try:
        inspect.signature(method).bind()
    except TypeError:
        return False
    return True
