"""The forkserver imports this, to have torch ready and yet give each child its own random state.

It does nothing in any other process.
"""

import importlib
import os
import sys

from mpdata.process.fork.hooks import on_fork


def _preload() -> None:
    # What the program's own preloaded modules imported, they may have seeded on purpose.
    ours = [name for name in ("numpy.random", "torch") if name not in sys.modules]
    modules, server = {name: importlib.import_module(name) for name in ours}, os.getpid()

    def reseed() -> None:
        if os.getppid() == server:
            for name, module in modules.items():
                (module.default_generator if name == "torch" else module).seed()

    on_fork(lambda: None, lambda: None, reseed)


def _is_server() -> bool:
    from multiprocessing import current_process

    is_child = current_process().name != "MainProcess"
    return not is_child and any("multiprocessing.forkserver import" in a for a in sys.orig_argv)


if _is_server():
    _preload()
