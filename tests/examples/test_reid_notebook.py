import re

import nbformat
import pytest

from tests.helpers import ROOT
from tests.notebooks import run_cells

WITHOUT_MPDATA = """
class PlainDataset(torch.utils.data.Dataset):
    def __len__(self):
        return len(rows)

    def __getitem__(self, index):
        return rows[index]

try:
    list(DataLoader(PlainDataset(), num_workers=1, multiprocessing_context="spawn"))
except RuntimeError as error:
    print(error)
print("pids:", next(iter(DataLoader(PlainDataset(), batch_size=2)))[1])
"""


@pytest.fixture(scope="module")
def printed(tmp_path_factory):
    """What the notebook, a last cell without mpdata, and the kernel's own stderr showed."""
    folder = tmp_path_factory.mktemp("notebook")
    notebook = nbformat.read(ROOT / "examples" / "reid_notebook.ipynb", as_version=4)
    sources = [cell.source for cell in notebook.cells if cell.cell_type == "code"]
    with open(folder / "stderr", "wb") as stderr:
        cells = run_cells(folder, [*sources, WITHOUT_MPDATA], stderr=stderr)
    texts = ["".join(out.get("text", "") for out in cell.outputs) for cell in cells]
    return "".join(texts[:-1]), texts[-1] + (folder / "stderr").read_text(errors="replace")


def test_without_mpdata_the_worker_dies_and_string_ids_pass_unnoticed(printed):
    assert "exited unexpectedly" in printed[1]
    assert re.search("get attribute 'PlainDataset'|no attribute 'PlainDataset'", printed[1])
    assert re.search(r"pids: .'0001', '0001'", printed[1])


def test_a_class_from_a_cell_trains_with_two_spawn_workers(printed):
    assert "240 of 240 records are invalid" in printed[0]
    assert "workers: [0, 1]" in printed[0]
    before, after = re.search(r"rank-1: (\d+)% before, (\d+)% after", printed[0]).groups()
    assert int(after) > int(before) + 10
