"""Ways to run a dataset in real workers, and a program in a real interpreter."""

import multiprocessing
import os
import shutil
import subprocess
import sys
import textwrap
import traceback
from pathlib import Path

import pytest
from torch.utils.data import DataLoader

from tests import warm

ROOT = Path(__file__).resolve().parents[1]
PYTHONPATH = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
START_METHODS = sorted(multiprocessing.get_all_start_methods())
# The cheapest way to get real workers, for tests that are not about the start method.
QUICK = "fork" if sys.platform == "linux" else "spawn"
# The cheapest start method that pickles the dataset.
PICKLING = "forkserver" if "forkserver" in START_METHODS else "spawn"
FAILED_STARTS = []

needs_fork = pytest.mark.skipif("fork" not in START_METHODS, reason="this platform cannot fork")


def as_is(item):
    return item


def loader(dataset, method, workers=2, **options):
    """The stock loader. It yields single items unless the options say otherwise."""
    if "batch_size" not in options and "batch_sampler" not in options:
        options = {"batch_size": None, "collate_fn": as_is, **options}
    if method is not None:
        options = {"num_workers": workers, "timeout": 120, **options}
    return DataLoader(dataset, multiprocessing_context=method, **options)


def load(dataset, method, workers=2, **options):
    try:
        items = iter(loader(dataset, method, workers, **options))
    except Exception as error:
        # Windows has started a child by now. The error keeps that child's pipe open, so that
        # the next worker's pipe cannot get the same number and be read by the wrong one.
        if sys.platform == "win32":
            FAILED_STARTS.append(error)
        raise
    return drain(items)


def drain(items):
    """List the items of a pass. If that fails, the workers end as soon as the error is dropped."""
    try:
        return list(items)
    except Exception as error:
        # Torch's frames keep the pass in a cycle, whose collection takes 5 seconds a worker.
        traceback.clear_frames(error.__traceback__)
        raise


def python(*args, cwd=None, env=None, check=True, timeout=200, prefix=(), fresh=False):
    """Run a program that can import this checkout, in a process of its own.

    On Linux, a script or a module starts with torch imported, unless it is to be ``fresh``.
    """
    args = list(map(str, args))
    env = {**os.environ, "PYTHONPATH": PYTHONPATH, "PYTHONUTF8": "1", **(env or {})}
    if fresh or prefix or args[0] in ("-c", "-X") or sys.platform != "linux":
        result = subprocess.run(
            [*prefix, sys.executable, *args],
            cwd=cwd,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=timeout,
        )
    else:
        result = warm.run(args, cwd, env, timeout)
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def script(folder, source, *args, **options):
    """Run source text as the main script, in ``folder``."""
    path = folder / "main.py"
    path.write_text(textwrap.dedent(source), encoding="utf-8")
    return python(path, *args, cwd=folder, **options)


def with_tmpfs(folder, options):
    """A command prefix under which a program, and it alone, sees a new tmpfs at ``folder``."""
    mount = f'mount -t tmpfs -o {options} tmpfs "$0" && exec "$@"'
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, str(folder)]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"]).returncode:
        pytest.skip("this needs a Linux mount namespace")
    return prefix
