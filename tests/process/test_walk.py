import dataclasses
import itertools

import numpy as np
import pytest
import torch

from mpdata.process.walk import walk


@dataclasses.dataclass
class Sample:
    value: object


def found(root):
    return [value for _, value in walk(root, budget=400)]


@pytest.mark.parametrize("kind", [dict.fromkeys, set])
def test_a_container_that_another_thread_fills_is_still_searched(kind, monkeypatch):
    held, added = kind([Sample, *range(2, 60)]), [1]

    def interrupted(values, count):
        part = itertools.islice(values, count and 100)
        held.update(kind(added))  # Only the first call changes the size.
        return part

    monkeypatch.setattr("mpdata.process.walk.islice", interrupted)
    assert Sample in found(held)


def test_a_search_with_a_budget_does_not_grow_with_the_records():
    def samples(count):
        return [Sample((str(i), np.zeros(1), torch.zeros(1))) for i in range(count)]

    assert len(found(samples(2000))) == len(found(samples(200)))


@pytest.mark.parametrize("make", [list, tuple, set, np.array, lambda rows: dict(enumerate(rows))])
def test_a_long_container_leaves_budget_for_what_lies_deeper(make):
    wanted = object()
    assert id(wanted) in map(id, found([make([object() for _ in range(5000)]), [[[wanted]]]]))


def test_the_budget_bounds_a_deep_structure():
    chain = None
    for _ in range(1000):
        chain = [chain]
    assert len(found(chain)) == 400


@pytest.mark.parametrize(
    "hide",
    [
        lambda file: file,
        lambda file: {"a": [Sample(file)]},
        lambda file: lambda: file,
        lambda file: np.array([None, Sample(file)]),
        lambda file: type("Holder", (), {"file": file})(),
    ],
)
def test_a_handle_in_the_last_of_many_records_is_found(hide):
    with open(__file__, "rb") as file:
        samples = [*map(Sample, range(200)), Sample(hide(file))]
        assert any(value is file.raw for value in found(samples))
