"""The benchmarks run at tiny sizes, and refuse to time sides that disagree."""

import importlib.util
import sys

import psutil
import pytest
import torch

from benchmarks import apart, baselines, data, measure, report, rows, run, side
from benchmarks.measure import Disagreement, Result
from tests.helpers import QUICK

IN_PROCESS = [name for name in run.ROWS if name not in ("forkserver", "records")]


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(measure, "gc", type("NoCollection", (), {"collect": int}))  # it is slow
        yield rows.Settings(tmp_path_factory.mktemp("benchmarks"), data.TINY, repeats=1)
    torch.set_num_threads(threads)


def command(settings, *arguments):
    return run.main(["--tiny", "--repeats=1", f"--data={settings.root}", *arguments])


def test_every_row_agrees_with_its_baselines(settings, capsys):
    assert command(settings, *(f"--only={name}" for name in IN_PROCESS)) == 0
    table = capsys.readouterr().out
    verdicts = table.count("| met |") + table.count("| missed |")
    assert verdicts == (11 if importlib.util.find_spec("lhotse") else 8)


def test_sides_in_processes_of_their_own_agree(settings):
    (wait,) = apart.second_epoch(settings, QUICK)
    assert f"epoch 2, {QUICK}" in report.speed_table([wait])


def test_workers_read_the_same_from_records_as_from_a_list():
    try:
        psutil.Process().memory_full_info()
    except OSError:
        pytest.skip("this platform, like Wine, does not report a process's private memory")
    ours, theirs, fewer = (
        side.Memory(*arguments)(QUICK)["output"]
        for arguments in [("mpdata", 50), ("list", 50), ("list", 49)]
    )
    assert ours == theirs != fewer


def test_many_records_are_judged_against_few():
    megabytes = {"few": [10], "many": [16], "list": [400]}
    seconds = {"few": [0.1], "many": [0.11], "list": [1]}
    table = report.records_table([apart.RecordsResult("fork", 2_000, megabytes, seconds)])
    assert "| +6.0 MB: missed | 110 ms (110–110) | 1.10×: met |" in table


def test_rows_of_lhotse_are_skipped_without_it(settings, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "lhotse", None)
    assert command(settings, "--only=flac") == 0
    assert capsys.readouterr().out.count("skipped: not installed") == 2


def test_chunk_from_another_start_stops_the_run(settings, capsys, monkeypatch):
    read = baselines.WholeFiles.read
    monkeypatch.setattr(baselines.WholeFiles, "read", lambda self, i, at: read(self, i, at + 1))
    assert command(settings, "--only=chunks") == 1
    out, err = capsys.readouterr()
    assert "'audio' differs" in err
    assert out == ""


@pytest.mark.parametrize(
    "wrong", [torch.ones(2), torch.zeros(1), torch.zeros(2).double(), torch.full([2], torch.nan)]
)
def test_other_values_shapes_and_dtypes_disagree(wrong):
    with pytest.raises(Disagreement, match="'x' differs"):
        measure.check("row", [{"x": wrong}], [[0, 1]], lambda *_: {"x": torch.zeros(2)}, 0.5)


def test_other_checksums_disagree():
    with pytest.raises(Disagreement):
        apart.require_same("row", {"a": [{"output": [1]}], "b": [{"output": [2]}]}, "a", "b")


def test_table_judges_the_median_of_paired_ratios():
    times = [2e-3, 12e-3, 40e-3], [1e-3, 3e-3, 4e-3]
    table = report.speed_table([Result("w", "b", "Read", t, *times, items=100) for t in (4, 5)])
    assert "| 4.00× (2.00–10.0) | 4× | met | 120 µs | 30.0 µs |" in table
    assert "| 5× | missed |" in table


def test_writing_the_page_replaces_only_its_results(tmp_path):
    old = run.PAGE.read_text(encoding="utf-8")
    page = tmp_path / "page.md"
    page.write_text(old, encoding="utf-8")
    report.write_page(page, "first")
    report.write_page(page, "second")
    before, after = old[: old.index(report.BEGIN)], old[old.index(report.END) :]
    assert page.read_text(encoding="utf-8") == f"{before}{report.BEGIN}\n\nsecond\n\n{after}"
