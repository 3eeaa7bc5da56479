"""The benchmarks of the loader's costs, shards, Parquet, URLs and samplers run at tiny sizes."""

import sys

import pytest

from benchmarks import archives, data, drop_in, lengths, remote
from benchmarks.command import Settings
from benchmarks.measure import Disagreement
from tests.helpers import needs_fork

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it measures forked workers on Linux")


@on_linux
@pytest.mark.parametrize("row", drop_in.ROWS)
def test_each_cost_of_the_loader_gives_a_figure_for_both_sides(row):
    assert all(drop_in.side(library, row, 5)() > 0 for library in ("torch", "mpdata"))


@on_linux
@pytest.mark.parametrize("side", archives.SIDES)
def test_each_reader_of_shards_gives_every_image(tmp_path, side):
    if side.startswith("webdataset"):
        pytest.importorskip("webdataset")
    archives.shard_images(tmp_path, data.TINY)
    assert archives.speed(side, str(tmp_path), data.TINY.shard_images)() > 0


@on_linux
def test_many_members_give_a_time_and_a_size(tmp_path):
    archives.shard_members(tmp_path, data.TINY)
    assert min(archives.scale_side(str(tmp_path), data.TINY.shard_members)()) > 0


def test_both_remote_rows_give_figures():
    pytest.importorskip("aiohttp")
    with remote.server(0, 3) as port:
        assert min(remote.images(port, 4, 1)) > 0
        own, indexing, reading = remote.chunks(port, 4)
    assert own == reading == 4 * 2 * remote.RATE and 0 < indexing < own / 2


def test_a_plan_of_batches_is_measured_by_its_padding():
    values = lengths.random_lengths(500)
    assert lengths.line("", values, lambda: [[n] for n in range(500)], 1)[1:3] == ["500", "0.00%"]
    at_once = lengths.line("", values, lambda: [list(range(500))], 1)
    assert at_once[2] == f"{1 - values.mean() / values.max():.2%}"
    assert lengths.line("mpdata", values, lengths.with_mpdata(values), 1)[0] == "mpdata, 500 clips"
    with pytest.raises(Disagreement, match="each item once"):
        lengths.line("", values, lambda: [list(range(499))], 1)


@needs_fork
@pytest.mark.parametrize("row", ["wav-clips", "flac-chunks"])
def test_the_sides_give_the_audio_in_parquet(tmp_path, monkeypatch, row):
    pytest.importorskip("pyarrow")
    from benchmarks import parquet

    monkeypatch.setitem(sys.modules, "datasets", None)  # It takes seconds to import.
    (table,) = parquet.ROWS[row](Settings(tmp_path, data.TINY, repeats=1))
    assert table.lines[0][2] == "not installed" and "×" in table.lines[0][3]
