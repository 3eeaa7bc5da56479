"""The benchmarks run at tiny sizes, and refuse to time sides that disagree."""

import dataclasses
import re
import shutil
import sys
from unittest import mock

import psutil
import pytest
import torch

from benchmarks import (
    audio_rows,
    baselines,
    command,
    compare,
    data,
    image_rows,
    measure,
    report,
    run,
    worker_rows,
    worker_sides,
)
from benchmarks.measure import Disagreement
from benchmarks.report import Table
from tests.helpers import QUICK


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(measure, "gc", mock.Mock())  # Collecting is slow.
        patch.setattr(compare, "CHECKED_BATCHES", 2)
        patch.setattr(image_rows, "BATCH", 4)
        patch.setattr(image_rows, "CHANCE", 1)  # Four random images say little.
        patch.setattr(audio_rows, "BATCH", 2)
        root = tmp_path_factory.mktemp("benchmarks")
        yield command.Settings(root, data.TINY, repeats=1, modes=["none"])
    torch.set_num_threads(threads)


def main(settings, *arguments):
    return run.main(["--tiny", "--repeats=1", f"--data={settings.root}", *arguments])


@pytest.mark.parametrize("name", run.PASSES)
def test_every_side_agrees_with_the_usual_dataset(settings, name):
    row = run.PASSES[name](settings)
    sides = [side for side in row.sides if "none" in side.modes and compare.is_installed(side)]
    times = compare.measured(settings, dataclasses.replace(row, step=None))
    assert list(times) == [(side.key, "none") for side in sides]


def test_each_kind_of_worker_is_timed(settings):
    chosen = dataclasses.replace(settings, sides=["usual", "mpdata"], modes=[])
    table, summary, headline = run.ROWS["chunks"](chosen)
    assert table.head[1:] == list(compare.MODES.values())
    assert all("×" in cell for cell in [*table.lines[1][1:], *headline.lines[0][1:]])
    assert [bool(cell) for cell in summary.lines[0][1:]] == [True, False, True, True, False]


def test_sides_in_processes_of_their_own_agree(settings):
    (table,) = worker_rows.second_epoch(settings, QUICK)
    assert f"epoch 2, by {QUICK}" in str(table)


def test_workers_read_the_same_from_records_as_from_a_list():
    try:
        psutil.Process().memory_full_info()
    except OSError:
        pytest.skip("this platform, like Wine, does not report a process's private memory")
    ours, theirs, fewer = (
        worker_sides.Memory(*arguments)(QUICK)["output"]
        for arguments in [("mpdata", 50), ("list", 50), ("list", 49)]
    )
    assert ours == theirs != fewer


def test_an_absent_peer_is_reported(settings, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "lhotse", None)
    assert main(settings, "--only=flac", "--mode=none") == 0
    assert capsys.readouterr().out.count("| not installed |") == 2


def test_a_chunk_from_another_start_fails_its_row_alone(settings, capsys, monkeypatch):
    read = baselines.WholeFiles.read
    monkeypatch.setattr(baselines.WholeFiles, "read", lambda self, i, at=0: read(self, i, at + 1))
    assert main(settings, "--only=chunks", "--only=wav", "--mode=none", "--side=mpdata") == 1
    out, err = capsys.readouterr()
    assert "'audio' differs" in err
    assert "## chunks" not in out and "## wav" in out


@pytest.mark.parametrize("gap", [measure.largest_gap, measure.mean_gap, measure.statistics_gap])
@pytest.mark.parametrize(
    "wrong", [torch.ones(2), torch.zeros(1), torch.zeros(2).double(), torch.full([2], torch.nan)]
)
def test_other_values_shapes_and_dtypes_disagree(wrong, gap):
    with pytest.raises(Disagreement, match="'x' differs"):
        measure.check("row", {"x": wrong}, {"x": torch.zeros(2)}, 0.5, gap)


def test_other_checksums_disagree():
    with pytest.raises(Disagreement):
        worker_rows.require_same("row", {"a": [{"output": [1]}], "b": [{"output": [2]}]}, "a", "b")


def test_a_speed_up_is_the_median_of_paired_ratios():
    sides = [compare.Side(key, key, None) for key in ("usual", "mpdata")]
    times = {
        ("usual", "processes"): [20e-6, 120e-6, 400e-6],
        ("mpdata", "threads"): [10e-6, 30e-6, 40e-6],
    }
    table = compare.details(compare.Row("row", "Work", sides, 1, 1), times)
    assert table.lines == [["usual", "120 µs", ""], ["mpdata", "", "30.0 µs, 4.00× (2.00–10.0)"]]


def test_a_row_replaces_only_its_own_figures(tmp_path):
    page, text = tmp_path / "page.md", "A\n<!-- figures: a -->{}<!-- end -->\nB\n{}"
    other = "<!-- figures: b -->\n| Kept |\n<!-- end -->\n"
    page.write_text(text.format("\n", other), encoding="utf-8")
    for line in (["x", "1"], ["y", "2"], ["x", "3"]):
        Table("a", ["K", "V"], [line], is_shared=True, page=page).write()
    inside = "\n\n| K | V |\n|---|---|\n| x | 3 |\n| y | 2 |\n\n"
    assert page.read_text(encoding="utf-8") == text.format(inside, other)
    Table("a", ["K", "V"], [["z", "4"]], page=page).write()
    assert report.read_lines(page, "a") == [["z", "4"]]
    with pytest.raises(ValueError, match="figures: c"):
        report.write(page, "c", "")


def test_the_page_has_a_place_for_every_table(tmp_path):
    assert "<!-- figures: headline -->" in report.README.read_text(encoding="utf-8")
    page = shutil.copy(report.PAGE, tmp_path / "page.md")
    others = ["drop-in", "shards", "members", "parquet", "remote", "lengths"]
    names = [*run.ROWS, *others, "summary", "machine"]
    for name in names:
        report.write(page, name, "")
    assert sorted(re.findall(r"<!-- figures: (\S+) -->", page.read_text("utf-8"))) == sorted(names)
