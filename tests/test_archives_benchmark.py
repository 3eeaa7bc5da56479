"""The benchmark of tar shards runs at tiny sizes, and judges by its targets."""

import sys

import pytest

from benchmarks import archives

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it measures forked workers on Linux")


@on_linux
@pytest.mark.parametrize("side", archives.SIDES)
def test_each_side_gives_every_image(tmp_path, side):
    if side.startswith("webdataset"):
        pytest.importorskip("webdataset")
    archives.write_photographs(tmp_path, 20)
    assert archives.speed(side, str(tmp_path), 20, 1)[0] > 0


@on_linux
def test_the_scale_gives_a_time_and_a_size(tmp_path):
    archives.write_tiny(tmp_path / "tiny", 20)
    assert min(archives.scale(str(tmp_path / "tiny"), 20)) > 0


def test_a_figure_just_past_its_target_is_missed():
    for verdict, ours, many in (("| met |", 90, [12, 14.9]), ("| missed |", 89, [12.1, 15])):
        figures = dict(zip(archives.SIDES, ([ours], [100], [60], [60]), strict=True))
        lines = [*archives.speed_lines(figures), *archives.scale_lines(1, [1, 10], many)]
        assert all(line.endswith(verdict) for line in lines)
