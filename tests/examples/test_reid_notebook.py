import json
import re
import sys

import nbformat
import pytest
from nbclient import NotebookClient

from tests.helpers import ROOT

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
    # The "python3" kernel of this machine may belong to another environment.
    (folder / "kernels" / "here").mkdir(parents=True)
    command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    spec = {"argv": command, "display_name": "here", "language": "python"}
    (folder / "kernels" / "here" / "kernel.json").write_text(json.dumps(spec))

    notebook = nbformat.read(ROOT / "examples" / "reid_notebook.ipynb", as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(WITHOUT_MPDATA))
    with pytest.MonkeyPatch.context() as patch, open(folder / "stderr", "wb") as stderr:
        for name in ("JUPYTER_PATH", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"):
            patch.setenv(name, str(folder))
        patch.setenv("PYTHONPATH", str(ROOT))
        NotebookClient(notebook, kernel_name="here", timeout=200).execute(cwd=folder, stderr=stderr)
    texts = ["".join(out.get("text", "") for out in c.get("outputs", [])) for c in notebook.cells]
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
