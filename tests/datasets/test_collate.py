"""``pad_collate`` pads the last axis, and is otherwise torch's collation."""

import collections

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import default_collate

from mpdata import ArgumentError, pad_collate

Pair = collections.namedtuple("Pair", "sound label")


@pytest.mark.parametrize("kind", [torch.as_tensor, np.asarray])
def test_each_key_is_padded_to_its_own_longest(kind):
    mels = [torch.rand(3, n) for n in (4, 0, 7)]
    tokens = [torch.arange(n) for n in (2, 5, 1)]
    items = [
        {"mel": kind(mel), "tokens": kind(ids), "text": "a", "clip": 3, "gain": torch.tensor(0.5)}
        for mel, ids in zip(mels, tokens, strict=True)
    ]
    batch = pad_collate(items, -1)
    assert torch.equal(batch["mel"], pad_sequence([mel.T for mel in mels], True, -1).mT)
    assert torch.equal(batch["tokens"], pad_sequence(tokens, True, -1))
    lengths = {key: sizes.tolist() for key, sizes in batch["lengths"].items()}
    assert lengths == {"mel": [4, 0, 7], "tokens": [2, 5, 1]}
    assert (batch["text"], batch["clip"].tolist()) == (["a"] * 3, [3] * 3)
    assert batch["gain"].tolist() == [0.5] * 3 and "lengths" not in items[0]


def test_items_of_one_length_collate_as_with_torch():
    items = [(Pair(torch.rand(2, 3), n), [np.ones(2, np.uint8), 0.5]) for n in range(3)]
    torch.testing.assert_close(batch := pad_collate(items, -1), default_collate(items))
    assert isinstance(batch[0], Pair)


def test_nested_values_are_padded_with_their_keys_value():
    items = [({"a": torch.ones(n), "b": {"c": torch.ones(n)}}, torch.ones(n)) for n in (1, 2)]
    inner, plain = pad_collate(items, {"c": 9})
    assert inner["a"][0].tolist() == plain[0].tolist() == [1, 0]
    assert inner["b"]["c"][0].tolist() == [1, 9] and inner["b"]["lengths"]["c"].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (torch.ones(2, 5), torch.ones(3, 5), r"item\['x'\] has shape \[2, 5\].*\[3, 5\]"),
        ([1, 2], [1], r"item\['x'\] is a list of 1 values.*Make it a tensor"),
        (np.ones(1, np.uint8), np.ones(2, np.uint8), "uint8, which cannot hold value=-1"),
        ({"lengths": torch.ones(1)}, {"lengths": torch.ones(1)}, "has a key 'lengths'"),
    ],
)
def test_what_cannot_be_padded_is_named(first, second, message):
    with pytest.raises(ArgumentError, match=message):
        pad_collate([{"x": first}, {"x": second}], -1)


def test_a_key_that_some_items_lack_is_named():
    with pytest.raises(ArgumentError, match="'text' in some items only"):
        pad_collate([{"n": 1, "text": "a"}, {"n": 2}])
