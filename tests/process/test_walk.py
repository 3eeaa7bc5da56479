import dataclasses

import numpy as np
import pytest
import torch

from mpdata.process.walk import walk


@dataclasses.dataclass
class Sample:
    value: object


def found(root):
    return [value for _, value in walk(root, skip_data=True)]


def test_the_search_before_a_fork_does_not_grow_with_the_records():
    def samples(count):
        return [Sample((str(i), np.zeros(1), torch.zeros(1))) for i in range(count)]

    assert len(found(samples(2000))) == len(found(samples(200)))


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
def test_one_handle_among_many_records_is_found(hide):
    with open(__file__, "rb") as file:
        samples = [*map(Sample, range(200)), Sample(hide(file))]
        assert any(value is file.raw for value in found(samples))
