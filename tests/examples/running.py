"""Run a training script's main() here, which saves the start of an interpreter."""

import re
import sys

import torch


def run_main(module, *args):
    argv, threads = sys.argv, torch.get_num_threads()
    sys.argv = [module.__file__, *map(str, args)]
    try:
        with torch.random.fork_rng(devices=[]):
            module.main()
    finally:
        sys.argv = argv
        torch.set_num_threads(threads)


def losses(output):
    """The validation loss before and after training."""
    return tuple(map(float, re.search(r"validation loss: (\S+) -> (\S+)", output).groups()))


def snapshot(folder):
    return {path: path.stat().st_mtime_ns for path in [folder, *folder.rglob("*")]}
