"""Run a notebook in a real Jupyter kernel of this interpreter."""

import json
import sys

import nbformat
import pytest
from nbclient import NotebookClient

from tests.helpers import PYTHONPATH


def run_cells(folder, sources, **options):
    """The cells with their outputs, after a run in ``folder``."""
    # The "python3" kernel of this machine may belong to another environment.
    (folder / "kernels" / "here").mkdir(parents=True, exist_ok=True)
    command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    spec = {"argv": command, "display_name": "here", "language": "python"}
    (folder / "kernels" / "here" / "kernel.json").write_text(json.dumps(spec))
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    with pytest.MonkeyPatch.context() as patch:
        for name in ("JUPYTER_PATH", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"):
            patch.setenv(name, str(folder))
        patch.setenv("PYTHONPATH", PYTHONPATH)
        NotebookClient(notebook, kernel_name="here", timeout=200).execute(cwd=folder, **options)
    return notebook.cells
