"""Compare the loader's whole batches with the same items, collated one by one."""

import contextlib
from unittest import mock

import torch

import mpdata
from mpdata.datasets.builtin import BuiltinDataset


def assert_same(got, wanted, where="batch"):
    assert type(got) is type(wanted), where
    if isinstance(wanted, dict):
        assert list(got) == list(wanted), where
        for key in wanted:
            assert_same(got[key], wanted[key], f"{where}[{key!r}]")
    elif isinstance(wanted, list | tuple):
        assert len(got) == len(wanted), where
        for at, pair in enumerate(zip(got, wanted, strict=True)):
            assert_same(*pair, f"{where}[{at}]")
    elif isinstance(wanted, torch.Tensor):
        torch.testing.assert_close(got, wanted, rtol=0, atol=0, equal_nan=True)
        assert got.is_contiguous() == wanted.is_contiguous(), where
    else:
        assert got == wanted, where


def no_single_items():
    """While this is open, a batch that is read item by item fails, also in a forked worker."""
    failure = AssertionError("The batch was read item by item.")
    return mock.patch.object(BuiltinDataset, "_read_or_replace", side_effect=failure)


def assert_whole_batches_match(dataset, is_whole=True, seed=0, **options):
    """One pass of mpdata's loader equals one of torch's, and leaves torch's generator the same."""
    threads = {"worker_method": options.pop("worker_method", "process")}
    torch.manual_seed(seed)
    wanted, after = list(torch.utils.data.DataLoader(dataset, **options)), torch.rand(3)
    torch.manual_seed(seed)
    with no_single_items() if is_whole else contextlib.nullcontext():
        got = list(mpdata.DataLoader(dataset, auto_epoch=False, **threads, **options))
    assert_same(got, wanted)
    assert torch.equal(torch.rand(3), after)
    return got
