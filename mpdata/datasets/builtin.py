"""What the built-in datasets share: indexing, bad samples, transforms and output."""

import copy
import operator
import random
from collections.abc import Callable, Mapping
from typing import Any, SupportsIndex, TypeVar

import numpy as np
import torch

from mpdata.datasets import held_generators, read_ahead, seeds
from mpdata.datasets.base import LazyFileDataset
from mpdata.datasets.batches import Batch, Columns, OneByOne
from mpdata.datasets.blocks import file_blocks
from mpdata.datasets.columns import LABEL, ItemColumns, WithLabel, selected, take
from mpdata.errors import ArgumentError, ReadError, one_of, warn
from mpdata.formats.drawing import counted, escape, fragment
from mpdata.process.records.table import Records
from mpdata.storage.blocks import Keep

Self = TypeVar("Self", bound="BuiltinDataset")

MAX_REPLACEMENTS = 50
# With on_error="replace", reading stops once over half of a sample of the items is bad.
FIRST_SAMPLE, WHOLE_SAMPLE = 20, 200


class BatchAsIndex(ArgumentError, TypeError):
    """A list of indices was given in place of one."""


class BuiltinDataset(LazyFileDataset):
    """Subclasses must implement ``_read_item``, ``_repr_fields`` and ``_mpdata_display``.

    They may override ``_finish_item``. They set ``_item_count`` as the last step of construction.
    A new private method starts with ``_mpdata_``, since users' subclasses may have any other name.
    """

    # Not len(self): a user's subclass may show fewer items than it asks this class for.
    _item_count: int
    _mpdata_failures = 0  # The items that this process has replaced.
    _mpdata_columns: ItemColumns | None = None  # None if neither fields nor label was given.
    records: Records

    def __init__(
        self,
        *,
        transform: Callable[[Any], Any] | None,
        seed: int | None,
        on_error: str,
        output: str,
        storage_options: Mapping[str, object] | None = None,
    ) -> None:
        super().__init__(seed=seed, storage_options=storage_options)
        if transform is not None and not callable(transform):
            raise ArgumentError(f"transform must be callable, not {transform!r}.")
        self.transform = transform
        self._on_error = one_of("on_error", on_error, "raise", "replace")
        self._output_kind = one_of("output", output, "torch", "numpy")
        self._warned: set[str | None] = set()
        cls = type(self)
        keeps_getitem = cls.__getitem__ is BuiltinDataset.__getitem__
        if cls.open_file is not LazyFileDataset.open_file and keeps_getitem:
            warn(
                f"{cls.__name__}.open_file serves only handle(). Items are read without it. "
                "Pass the paths that you want read, or subclass LazyFileDataset.",
                stacklevel=3,
            )

    def __len__(self) -> int:
        return self._item_count

    def __getitem__(self, index: SupportsIndex) -> Any:
        if type(index) is list:
            raise BatchAsIndex(
                f"{type(self).__name__} takes one index, not a list of {len(index)}. "
                "A sampler that gives batches goes to the loader as batch_sampler=."
            )
        position = operator.index(index)
        if not -self._item_count <= position < self._item_count:
            raise IndexError(f"Index {position} is out of range for {self._item_count:,} items.")
        position %= self._item_count
        return self._finish_item(self._read_or_replace(position), position)

    @WithLabel
    def classes(self) -> list[Any] | None:
        """The list of class names. An item's ``label`` is an index into it.

        A dataset has this attribute only if it was made with ``label=`` or ``from_folder``, and its
        labels are names or you passed ``classes=``.

        Example:
            >>> np.save("a.npy", np.zeros(2))
            >>> np.save("b.npy", np.zeros(3))
            >>> dataset = mpdata.ArrayDataset([("a.npy", "dog"), ("b.npy", "cat")], label="label")
            >>> dataset.classes
            ['cat', 'dog']
        """
        return self._mpdata_columns and self._mpdata_columns.classes  # type: ignore[return-value]

    @WithLabel
    def targets(self) -> np.ndarray:
        """An array of every item's label. No file is read.

        A dataset has this attribute only if it was made with ``label=`` or ``from_folder``.

        Example:
            >>> np.save("a.npy", np.zeros(2))
            >>> np.save("b.npy", np.zeros(3))
            >>> dataset = mpdata.ArrayDataset([("a.npy", "dog"), ("b.npy", "cat")], label="label")
            >>> dataset.targets
            array([1, 1, 0, 0, 0])
        """
        return self._mpdata_by_item(self.records.column(LABEL))

    def select(self: Self, rows: Any) -> Self:
        """Make a dataset of some of the rows of ``records``, such as one fold. No file is read.

        Args:
            rows: A boolean mask over ``records``, or indices into it. Comparing a column with a
                value gives such a mask.

        Returns:
            A dataset of the same class, with the same ids and ``classes``.

        Raises:
            ArgumentError: ``rows`` selects nothing, is out of range, or is a mask of the wrong
                length or type.

        Example:
            >>> np.save("a.npy", np.zeros(2))
            >>> np.save("b.npy", np.zeros(3))
            >>> rows = [{"path": "a.npy", "fold": 1}, {"path": "b.npy", "fold": 2}]
            >>> dataset = mpdata.ArrayDataset(rows, fields=["fold"])
            >>> train = dataset.select(dataset.records.column("fold") != 1)
            >>> len(dataset), len(train)
            (5, 3)
        """
        chosen = selected(rows, len(self.records))
        for name, value in vars(self).items():
            is_sequence = isinstance(value, list | np.ndarray | torch.Tensor) and name[0] != "_"
            if is_sequence and getattr(value, "ndim", 1) > 0 and len(value) == len(self.records):
                warn(
                    f"select does not cut {type(self).__name__}.{name}, which has a value for each "
                    "record. Cut it yourself, or keep it in a column with fields=.",
                    stacklevel=2,
                )
        twin = copy.copy(self)
        twin.records = take(self.records, chosen)
        twin.paths = twin.records.column("path")
        twin._mpdata_keep(chosen)
        return twin

    def _mpdata_keep(self, rows: np.ndarray) -> None:
        """Cut all that goes with ``records``, which have been cut to these rows."""
        raise NotImplementedError

    def _mpdata_by_item(self, values: np.ndarray) -> np.ndarray:
        """One value for each item, from one for each record."""
        return values

    def __repr__(self) -> str:
        if not hasattr(self, "_item_count"):  # a debugger may ask before __init__ has finished
            return super().__repr__()
        return f"{type(self).__name__}({self._repr_fields()})"

    def _repr_html_(self) -> str | None:
        if not hasattr(self, "_item_count"):
            return None
        facts, body = self._mpdata_display()
        summary = " · ".join([counted(len(self), "item"), *facts])
        name = escape(type(self).__name__)
        return fragment(f'<b>{name}</b> <span class="soft">{summary}</span>{body}')

    def _mpdata_display(self) -> tuple[list[str], str]:
        """Some facts about the dataset as text, and a few of its files as HTML."""
        raise NotImplementedError

    def _mpdata_item_blocks(self) -> np.ndarray:
        """A number for the block of stored data in which each item begins."""
        return self._mpdata_by_item(file_blocks(self._mpdata_storage, self.records.column("path")))

    def _mpdata_keep_blocks(self, keep: Keep) -> None:
        """From now on, keep this many blocks decoded."""
        for store in self._mpdata_storage.stores:
            store.keep_blocks(keep)

    def _repr_fields(self) -> str:
        raise NotImplementedError

    def _read_item(self, index: int) -> dict[str, Any]:
        """The item, with writable numpy arrays of its own. A bad file raises ``ReadError``."""
        raise NotImplementedError

    def _mpdata_batch_draws(self) -> tuple[str, ...]:
        """The purposes that ``_read_item`` passes to ``_mpdata_random``, in order, for any item.

        Raises ``OneByOne`` if this dataset cannot read whole batches.
        """
        raise OneByOne

    def _mpdata_read_batch(self, batch: Batch) -> Columns:
        """The finished items by key, in the items' order of keys. It draws no random numbers.

        After any error, ``OneByOne`` included, the batch is read item by item instead.
        """
        raise OneByOne

    def _mpdata_random_many(
        self, indices: np.ndarray, purpose: str, draws: np.ndarray | None
    ) -> np.ndarray:
        """``_mpdata_random`` of each index. With no seed, ``draws`` are what it would draw."""
        numbers = indices if draws is None else draws + indices.view(np.uint64)
        return seeds.mix_many(purpose, self._mpdata_seed or 0, self._mpdata_epoch.get(), numbers)

    def _finish_item(self, item: dict[str, Any], index: int) -> Any:
        """Turn what ``_read_item`` gave into what the user gets."""
        if self._output_kind == "torch":
            _make_tensors(item)
        return item if self.transform is None else self._run_transform(item, index)

    def _as_output(self, value: Any) -> Any:
        """An array as the kind that ``output`` asks for. Other values pass through."""
        if self._output_kind == "torch" and isinstance(value, np.ndarray):
            return torch.from_numpy(value)
        return value

    def _run_transform(self, value: Any, index: int) -> Any:
        assert self.transform is not None
        epoch = self._mpdata_epoch.get()
        if self._mpdata_seed is not None:
            held = held_generators.generators_of(self.transform, epoch)
            with seeds.seeded_globals(self._mpdata_random(index, "transform")):
                if not held:
                    return self.transform(value)
                with held_generators.seeded(held, self._mpdata_random(index, "held")):
                    return self.transform(value)
        # With no seed and no worker, the transform's own generators advance as they should.
        if (worker := seeds.this_worker()) and (
            held := held_generators.generators_of(self.transform, epoch)
        ):
            with held_generators.seeded(held, seeds.worker_bits(worker, epoch, index)):
                return self.transform(value)
        return self.transform(value)

    def _read_or_replace(self, index: int) -> dict[str, Any]:
        try:
            return read_ahead.read(self, index) if read_ahead.batches else self._read_item(index)
        except ReadError as error:
            failure = ReadError(f"Item {index}: {error}", error.path, error.reason)
            if self._on_error == "raise":
                raise failure from error
            self._warn_once(error)
        # At the 1st, 2nd, 4th and so on, so that a few bad files cost few extra reads.
        if not self._mpdata_failures & self._mpdata_failures + 1:
            self._mpdata_require_mostly_good(failure)
        self._mpdata_failures += 1
        for attempt in range(MAX_REPLACEMENTS):
            try:
                return self._read_item(
                    self._mpdata_random(index, f"replace {attempt}") % self._item_count
                )
            except ReadError as error:
                self._warn_once(error)
        raise ReadError(
            f"{failure}\nThe {MAX_REPLACEMENTS} items tried in its place are unreadable too.",
            failure.path,
            failure.reason,
        )

    def _mpdata_require_mostly_good(self, failure: ReadError) -> None:
        """Read a fixed sample, so that every worker judges alike whatever its order."""
        sample = random.Random(0).sample(
            range(self._item_count), min(self._item_count, WHOLE_SAMPLE)
        )
        bad = 0
        with seeds.draws_undone():  # Later items get the crops that they would have.
            for tried, index in enumerate(sample, 1):
                try:
                    self._read_item(index)
                except ReadError:
                    bad += 1
                if tried == FIRST_SAMPLE and 5 * bad <= tried:
                    return
        if 2 * bad > len(sample):
            raise ReadError(
                f"{failure}\n{bad} of {len(sample)} items that were tried are unreadable, and "
                "on_error='replace' stops at over half. Run mpdata.scan(dataset) to list them.",
                failure.path,
                failure.reason,
            )

    def _warn_once(self, error: ReadError) -> None:
        if error.path not in self._warned:
            self._warned.add(error.path)
            warn(f"{error}\nAnother item is served in its place.", stacklevel=4)


def _make_tensors(item: dict[str, Any]) -> None:
    for key, value in item.items():
        if isinstance(value, np.ndarray):
            item[key] = torch.from_numpy(value)
        elif isinstance(value, dict):
            _make_tensors(value)
