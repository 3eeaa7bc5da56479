import collections
import dataclasses
import json
from pathlib import Path

import msgpack
import numpy as np
import pandas as pd
import pytest
import torch

from mpdata import ArgumentError, to_plain
from tests.process.test_transfer import DotDict


@dataclasses.dataclass
class Score:
    top1: torch.Tensor


def test_a_count_that_msgpack_refuses_goes_in_as_a_plain_value():
    labels = torch.tensor([3, -1, 0, -1])
    row = {"step": np.int64(7), "labelled": labels.ne(-1).sum()}
    with pytest.raises(TypeError, match="serialize"):
        msgpack.packb(row)
    assert msgpack.unpackb(msgpack.packb(to_plain(row))) == {"step": 7, "labelled": 2}


@pytest.mark.filterwarnings("ignore")
def test_nested_values_of_every_kind_come_out_as_json():
    value = DotDict(
        loss=torch.tensor(0.5, requires_grad=True) * 1,
        one=torch.ones(1, dtype=torch.bfloat16),
        sparse=torch.eye(2).to_sparse(),
        pair=collections.namedtuple("Pair", "a b")(np.bool_(True), np.longdouble(1.5)),
        by_class={np.int64(1): {np.float32(2)}, torch.tensor(2): np.str_("é")},
        objects=np.array([torch.tensor(1), None], object),
        score=Score(torch.tensor([[1, 2]])),
        table=pd.DataFrame({"a": [1]}),
        others=collections.deque([Path("a"), torch.tensor(1j), torch.Size([2])]),
    )
    assert json.loads(json.dumps(to_plain(value))) == {
        "loss": 0.5,
        "one": [1.0],
        "sparse": [[1, 0], [0, 1]],
        "pair": [True, 1.5],
        "by_class": {"1": [2.0], "2": "é"},
        "objects": [1, None],
        "score": {"top1": [[1, 2]]},
        "table": {"a": [1]},
        "others": ["a", [0, 1], [2]],
    }
    assert isinstance(value.loss, torch.Tensor)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="this needs a CUDA device")
def test_a_tensor_on_a_gpu():
    assert to_plain({"n": torch.tensor(62, device="cuda")}) == {"n": 62}


def test_what_has_no_plain_form_is_refused_and_nothing_is_merged():
    loop = []
    loop.append(loop)
    with pytest.raises(ArgumentError, match="contains itself"):
        to_plain(loop)
    with pytest.raises(ArgumentError, match=r"key tensor\(1\)"):
        to_plain({1: "a", torch.tensor(1): "b"})
