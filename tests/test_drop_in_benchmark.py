"""The benchmark of the loader's own costs runs at tiny sizes, and judges by its targets."""

import sys

import pytest

from benchmarks import drop_in


@pytest.mark.skipif(sys.platform != "linux", reason="it measures forked workers on Linux")
@pytest.mark.parametrize("row", drop_in.ROWS)
def test_each_row_gives_a_figure_for_both_sides(row):
    assert all(drop_in.measure(side, row, 5, 1)[0] > 0 for side in ("torch", "mpdata"))


@pytest.mark.parametrize(
    ("row", "stock", "allowed"), [("dicts", 10, 30), ("dicts", 200, 240), ("memory", 900, 1000)]
)
def test_a_figure_just_over_its_target_is_missed(row, stock, allowed):
    for ours, verdict in ((allowed, "| met |"), (allowed + 1, "| missed |")):
        assert drop_in.table_row(row, 1, {"torch": [stock], "mpdata": [ours]}).endswith(verdict)
