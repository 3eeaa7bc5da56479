"""The benchmark of remote reads runs at tiny sizes, and judges by its targets."""

import pytest

from benchmarks import remote


def test_both_rows_give_figures():
    pytest.importorskip("aiohttp")
    with remote.server(0, 3) as port:
        assert min(remote.images(port, 4, 1)) > 0
        own, indexing, reading = remote.chunks(port, 4)
    assert own == reading == 4 * 2 * remote.RATE and 0 < indexing < own / 2


def test_a_figure_just_past_its_target_is_missed():
    assert remote.table((10, 100), (100, 50, 100)).count("| met |") == 2
    assert remote.table((10, 99), (100, 51, 100)).count("| missed |") == 2
