"""``check`` in whole programs: scripts, ``--run`` and a notebook."""

import importlib.util
import json
import textwrap

import pytest

from tests.helpers import PICKLING, QUICK, python, script
from tests.notebooks import run_cells

ROWS = """
import sys, torch, mpdata
from torch.utils.data import DataLoader

class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        return index
"""


def run(folder, source, *args):
    (folder / "train.py").write_text(ROWS + textwrap.dedent(source), encoding="utf-8")
    command = ("-m", "mpdata", "check", "--json", "--run", "train.py", *args)
    return python(*command, cwd=folder, check=False)


def test_an_unguarded_script_is_named_and_never_run_again(tmp_path):
    source = f"""
        open("runs", "a").write("x")
        for target in (Rows(), mpdata.DataLoader(Rows(), num_workers=2)):
            report = mpdata.check(target, start_methods="{PICKLING}")
            print(report.tried, [(f.code, f.severity) for f in report.findings])
    """
    lines = script(tmp_path, ROWS + textwrap.dedent(source)).stdout.splitlines()
    assert lines == [f"('{PICKLING}',) [('MP205', 'warning')]", f"('{PICKLING}',) []"]
    assert (tmp_path / "runs").read_text() == "x"


def test_run_checks_the_first_loader_and_stops(tmp_path):
    source = f"""
        print("arguments", sys.argv[1:])
        try:
            for batch in DataLoader(Rows(), num_workers=2, multiprocessing_context="{PICKLING}"):
                print("trained")
        finally:
            print("saved")
    """
    result = run(tmp_path, source, "--epochs", "3")
    (finding,) = json.loads(result.stdout)
    assert (result.returncode, finding["code"], finding["severity"]) == (1, "MP205", "error")
    assert "for batch" in (tmp_path / "train.py").read_text().splitlines()[finding["line"] - 1]
    assert result.stderr.splitlines() == ["arguments ['--epochs', '3']"]


def test_run_sees_a_global_that_main_changed(tmp_path):
    source = f"""
        SCALE = 1

        class Scaled(Rows):
            def __getitem__(self, index):
                return index * SCALE

        def main():
            global SCALE
            SCALE = 10
            DataLoader(Scaled(), num_workers=2, multiprocessing_context="{PICKLING}")

        if __name__ == "__main__":
            main()
    """
    (finding,) = json.loads(run(tmp_path, source).stdout)
    assert "SCALE is 10 here and 1 there" in finding["message"]


def test_run_says_when_no_loader_is_reached(tmp_path):
    result = run(tmp_path, "")
    assert result.returncode == 2 and "made no torch DataLoader" in result.stderr
    result = run(tmp_path, "1 / 0")
    assert result.returncode == 1 and "ZeroDivisionError" in result.stderr
    assert json.loads(result.stdout)[0]["code"] == "MP200"


def test_the_shared_memory_that_batches_need_is_given(tmp_path, small_shm):
    source = """
        Rows.__getitem__ = lambda self, index: torch.zeros(1 << 20)
        for make in (DataLoader, mpdata.DataLoader):
            print(mpdata.check(make(Rows(), 8, num_workers=2, multiprocessing_context="fork")))
    """
    printed = script(tmp_path, ROWS + textwrap.dedent(source), prefix=small_shm).stdout
    # Two workers have two batches ready each, and the loop holds one: 5 times 8 times 4 MB.
    assert "MP217 error: Batches need about 160 MB" in printed and "64 MB is free" in printed
    assert printed.endswith("No findings. Tried under fork.\n")


@pytest.mark.skipif(not importlib.util.find_spec("paddle"), reason="Paddle is not installed")
def test_a_paddle_tensor_made_in_getitem_is_named(tmp_path):
    source = f"""
        from paddle import to_tensor

        class Tensors(Rows):
            def __getitem__(self, index):
                return to_tensor([index])

        print(mpdata.check(Tensors(), start_methods="{QUICK}"))
    """
    printed = script(tmp_path, ROWS + textwrap.dedent(source)).stdout
    assert "MP210 error: __getitem__ calls paddle.to_tensor()" in printed


def test_a_class_from_a_cell_is_named_in_a_real_kernel(tmp_path):
    cured = f"mpdata.check(mpdata.worker_safe(Rows()), start_methods='{PICKLING}')"
    cells = run_cells(tmp_path, [ROWS, "mpdata.check(Rows())", cured])
    before, after = (cell.outputs[-1]["data"]["text/plain"] for cell in cells[1:])
    assert "MP202 error: dataset needs Rows, which is defined in a notebook" in before
    assert after == f"No findings. Tried under {PICKLING}."
