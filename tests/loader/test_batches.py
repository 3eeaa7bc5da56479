"""The loader gives what torch's gives."""

import collections
import inspect
import threading
import weakref

import numpy as np
import pytest
import torch
from torch.utils import data

import mpdata
from mpdata.process import private
from tests.helpers import PICKLING, QUICK, drain

Point = collections.namedtuple("Point", "x y")
DTYPES = [
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.uint16),
    *(torch.uint32, torch.uint64, torch.float16, torch.bfloat16, torch.float32, torch.float64),
    *(torch.complex64, torch.complex128, torch.float8_e4m3fn),
]


class Everything(data.Dataset):
    def __len__(self):
        return 11

    def __getitem__(self, i):
        return {
            "large": [(torch.arange(9001) % 7 + i).to(dtype) for dtype in DTYPES],
            "small": tuple(torch.tensor(i).to(dtype) for dtype in DTYPES),
            "empty": {"a": torch.empty(0, 3), "b": np.empty(0)},
            "strided": torch.arange(12000.0).reshape(100, 120).T[::2] + i,
            "numpy": Point(np.full((70, 70), i, "f4"), np.int16(i)),
            "plain": (f"row {i}", b"x", i, i / 2, i % 2 == 0),
            "random": torch.rand(2),
        }


class Stream(data.IterableDataset):
    def __iter__(self):
        info = data.get_worker_info()
        share = range(info.id, 11, info.num_workers) if info else range(11)
        return (torch.full((5000,), i) for i in share)


def assert_same(got, expected):
    assert type(got) is type(expected)
    if isinstance(expected, torch.Tensor):
        assert (got.dtype, got.shape, got.layout) == (
            expected.dtype,
            expected.shape,
            expected.layout,
        )
        assert got.requires_grad == expected.requires_grad
        raw = [
            torch.cat([t.detach().to_dense().flatten()] * 2).view(torch.uint8)
            for t in (got, expected)
            if t.numel()
        ]
        assert not raw or torch.equal(*raw)
    elif isinstance(expected, dict):
        assert_same(list(got.items()), list(expected.items()))
    elif isinstance(expected, list | tuple):
        assert len(got) == len(expected)
        for pair in zip(got, expected, strict=True):
            assert_same(*pair)
    else:
        assert np.array_equal(got, expected)


def both(dataset, method, passes=1, **options):
    """What each loader gives from the same seed, and where it leaves torch's generator."""
    if method is not None:
        options |= {"num_workers": 2, "multiprocessing_context": method}
    results = []
    for cls in (mpdata.DataLoader, data.DataLoader):
        torch.manual_seed(0)
        loader = cls(dataset, **options)
        results.append([[*loader] for _ in range(passes)] + [torch.rand(1)])
    return results


def test_batches_equal_the_stock_loaders(method):
    assert_same(*both(Everything(), method, batch_size=4, shuffle=True))


def test_an_iterable_dataset_gives_the_same_batches(method):
    assert_same(*both(Stream(), method, 2, batch_size=2, persistent_workers=method is not None))


def odd_tensors(items):
    stacked = data.default_collate([item["strided"] for item in items])
    return {
        "views": [stacked, stacked[1:, ::3].transpose(1, 2), stacked[0, 0, 0]],
        "made": torch.cat([stacked, stacked]).permute(2, 0, 1),
        "expanded": stacked[:1].expand(9, -1, -1),
        "slice of a large one": torch.arange(10**6)[5:50],
        "sparse": torch.eye(3).to_sparse(),
        "gradient": torch.ones(5000, requires_grad=True),
        "conjugate": torch.full((5000,), 1j).conj().resolve_conj(),
        "parameter": torch.nn.Parameter(torch.ones(2)),
        "array": stacked.numpy(),
    }


@pytest.mark.filterwarnings("ignore:'pin_memory' argument", "ignore:.*[Ss]parse")
@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": None},
        {"batch_size": 3, "drop_last": True, "shuffle": True, "persistent_workers": True},
        {"batch_sampler": [[1, 5], [0], [2, 2, 2]], "prefetch_factor": 1},
        {"batch_size": 2, "collate_fn": odd_tensors},
        {"batch_size": 4, "pin_memory": True},
    ],
    ids=["unbatched", "persistent", "batch sampler", "collate", "pinned"],
)
def test_options_mean_the_same(options):
    assert_same(*both(Everything(), QUICK, 2, **options))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="pinning needs a CUDA device")
def test_batches_are_pinned():
    loader = mpdata.DataLoader(Stream(), 2, num_workers=1, pin_memory=True)
    assert all(batch.is_pinned() for batch in loader)


def test_views_within_a_batch_still_share_memory():
    loader = mpdata.DataLoader(Everything(), 2, num_workers=1, collate_fn=odd_tensors)
    whole, part, _ = next(iter(loader))["views"]
    whole.zero_()
    assert not part.any()


def test_the_arguments_and_attributes_are_torchs():
    ours, torchs = (inspect.signature(m.DataLoader).parameters for m in (mpdata, data))
    assert list(ours.values())[: len(torchs)] == list(torchs.values())
    dataset = Stream()
    loader = mpdata.DataLoader(dataset, num_workers=1, multiprocessing_context=PICKLING)
    list(loader)
    assert loader.dataset is dataset
    assert (loader.collate_fn, loader.worker_init_fn) == (data.default_collate, None)


class Faulty(data.Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, i):
        if i == 2:
            raise KeyError("no row 2")
        return torch.zeros(9000 + (i == 5))


@pytest.mark.parametrize("cls", [data.DataLoader, mpdata.DataLoader])
def test_errors_come_in_order_and_the_pass_goes_on(cls):
    batches = iter(cls(Faulty(), 2, num_workers=2, multiprocessing_context=QUICK))
    assert len(batches) == 4 and next(batches).shape == (2, 9000)
    with pytest.raises(KeyError, match="no row 2"):
        next(batches)
    with pytest.raises(RuntimeError, match=r"equal size|resize"):
        next(batches)
    assert len(list(batches)) == 1


def test_a_batch_that_cannot_leave_the_worker_is_named_instead_of_hanging():
    loader = mpdata.DataLoader(
        [0], num_workers=1, collate_fn=lambda _: {"x": torch.ones(1), "y": [threading.Lock()]}
    )
    with pytest.raises(mpdata.TransferError, match=r"batch\['y'\]\[0\] cannot leave"):
        list(loader)


def test_the_stock_transport_serves_where_torch_has_moved_its_table(monkeypatch):
    if QUICK != "fork":
        pytest.skip("the missing name is simulated through a fork")
    monkeypatch.setattr(private, "collate_steps", lambda: None)
    ours, stock = both(Stream(), "fork", batch_size=2)
    assert_same(ours, stock)
    assert ours[0][0].is_shared()


ODD = {
    "dtype": torch.Tensor.half,
    "numpy": torch.Tensor.numpy,
    "size": lambda x: x[1:],
    "shape": lambda x: x.T,
    "nothing": lambda x: None,
}


class Large(data.Dataset):
    """Items large enough to be moved into the batch one by one."""

    def __init__(self, odd=None):
        self.odd = odd

    def __len__(self):
        return 7

    def __getitem__(self, i):
        image = (torch.arange(80_000.0) + i).view(200, 400)
        item = {"pair": (image.T, [i, image.numpy() * 2]), "twice": image, "name": str(i)}
        return {**item, "twice": ODD[self.odd](image)} if self.odd and i == 2 else item


def outcome(loader):
    try:
        return [data.default_convert(batch) for batch in drain(loader)]
    except Exception as error:
        return type(error)


@pytest.mark.parametrize("odd", [None, *ODD])
@pytest.mark.parametrize("wrap", [lambda d: d, lambda d: data.Subset(d, [2, 1, 0, 6, 5])])
def test_large_items_give_the_same_batches_or_errors(odd, wrap):
    options = {"batch_size": 4, "num_workers": 1, "multiprocessing_context": QUICK}
    ours, stock = (
        outcome(cls(wrap(Large(odd)), **options)) for cls in (mpdata.DataLoader, data.DataLoader)
    )
    assert_same(ours, stock)


class Watches(data.Dataset):
    """Each item says whether the one before it has been freed."""

    last = staticmethod(lambda: None)

    def __len__(self):
        return 4

    def __getitem__(self, i):
        is_freed, image = self.last() is None, np.zeros(300_000, "f4")
        self.last = weakref.ref(image)
        return image, is_freed


def test_a_large_item_is_freed_before_the_next_is_made():
    [(_, freed)] = mpdata.DataLoader(Watches(), 4, num_workers=1, multiprocessing_context=QUICK)
    assert freed.all()


class Batched(Large):
    def __getitems__(self, indices):
        return [torch.full((300_000,), -i) for i in indices]


def test_a_datasets_own_getitems_is_used():
    loader = mpdata.DataLoader(data.Subset(Batched(), [1, 2]), 2, num_workers=1)
    assert next(iter(loader))[:, 0].tolist() == [-1, -2]
