"""Looking inside Subset, ConcatDataset and users' own wrappers."""

import numpy as np
from torch.utils.data import ConcatDataset, Subset

from mpdata.datasets import wrappers


class Doubled(Subset):
    def __getitem__(self, index):
        return 2 * super().__getitem__(index)

    def __getitems__(self, indices):
        return [self[index] for index in indices]


def test_leaves_stop_at_a_wrapper_that_reads_for_itself():
    plain, doubled = [1, 2, 3], Doubled([4, 5], [1])
    nested = Subset(ConcatDataset([Subset(plain, [0]), doubled]), [1])
    assert wrappers.leaves(nested) == [plain, doubled]
    assert wrappers.leaves(plain) == [plain]


def test_values_per_item_match_the_items_of_nested_wrappers():
    nested = Subset(ConcatDataset([Subset([1, 2, 3], [2, 0]), [4, 5]]), [3, 0, 0, 1])
    assert wrappers.per_item(nested, np.array).tolist() == [nested[n] for n in range(4)]
