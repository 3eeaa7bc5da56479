"""Classes that were written for torch's Dataset, with only their base changed."""

import copy
import dataclasses

import h5py
import numpy as np
import pytest
import torch
from torch.utils.data import IterableDataset, Subset

from mpdata import LazyFileDataset
from tests.helpers import PICKLING, QUICK, load


class Holds(LazyFileDataset):
    def __init__(self, values, read):
        self.values, self.read = values, read

    def __len__(self):
        return len(self.values)

    def __getitem__(self, i):
        return self.read(self.values[i])


def test_a_dataclass_may_have_a_required_paths_field():
    @dataclasses.dataclass
    class Rows(LazyFileDataset):
        paths: list
        width: int

    assert len(Rows(["a", "b"], 3)) == 2
    with pytest.raises(TypeError, match="paths"):
        Rows(width=3)


@pytest.mark.parametrize("replace_dict", [False, True])
def test_a_subclass_keeps_its_own_private_names(replace_dict, tmp_path):
    (tmp_path / "a.bin").write_bytes(b"xy")

    class Rows(LazyFileDataset):
        def __init__(self):
            if replace_dict:
                self.__dict__ = {}
            super().__init__(tmp_path / "a.bin", seed=3)
            self._epoch, self._seed, self._handles, self._folder = 7, "mine", {}, None
            self._random = None

        def _open(self):
            return self.handle()

        def __getitem__(self, i):
            self._open().seek(0)
            return self._open().read(), self.rng(i).random(), self._epoch, self._seed

    dataset, plain = Rows(), LazyFileDataset(seed=3)
    dataset.set_epoch(2)
    plain.set_epoch(2)
    assert load(dataset, PICKLING, 1) == [(b"xy", plain.rng(0).random(), 7, "mine")]


def test_a_later_base_is_initialised():
    class Rows(LazyFileDataset, torch.nn.Module):
        def __init__(self):
            super().__init__("a")
            self.layer = torch.nn.Linear(2, 3)

    assert [tuple(p.shape) for p in Rows().parameters()] == [(3, 2), (3,)]


def test_a_later_base_gives_the_length_and_may_need_arguments():
    class Part(LazyFileDataset, Subset):
        def __init__(self):
            super().__init__(seed=1)
            Subset.__init__(self, "abcd", [3, 1])

    assert load(Part(), QUICK, 1) == ["d", "b"]


def test_an_iterable_dataset_does_not_give_its_number_of_files_as_its_length():
    class Lines(LazyFileDataset, IterableDataset):
        def __iter__(self):
            return iter("xyz")

    dataset = Lines("a")
    with pytest.raises(TypeError, match="__len__"):
        len(dataset)
    assert dataset
    assert load(dataset, QUICK, 1) == ["x", "y", "z"]


def test_small_tensors_of_every_dtype_travel():
    dtypes = [torch.uint16, torch.uint32, torch.bfloat16, torch.float8_e4m3fn, torch.int8]
    tensors = [torch.tensor([1, 2]).to(dtype) for dtype in dtypes]
    dataset = Holds(tensors, lambda tensor: (tensor.dtype, tensor.float().tolist()))
    assert load(dataset, PICKLING, 1) == [(dtype, [1, 2]) for dtype in dtypes]


def test_hdf5_attributes_travel(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"] = [0]
        file.attrs["rate"], file["x"].attrs["rate"] = 1, 2
    with h5py.File(tmp_path / "a.h5") as file:
        dataset = Holds([file.attrs, file["x"].attrs], lambda attrs: int(attrs["rate"]))
        assert load(dataset, PICKLING, 1) == [1, 2]


def test_a_dataset_that_holds_a_module_can_be_deep_copied():
    assert copy.deepcopy(Holds([np], lambda module: module))[0] is np


def test_a_frozen_dataclass_can_pass_paths_and_a_seed():
    @dataclasses.dataclass(frozen=True)
    class Rows(LazyFileDataset):
        def __post_init__(self):
            super().__init__(["a", "b"], seed=1)

    assert len(Rows()) == 2
    assert Rows().rng(0).random() == LazyFileDataset(seed=1).rng(0).random()
