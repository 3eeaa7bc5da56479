"""``mpdata check --run``: run a script up to its first loader, check that, and stop."""

import contextlib
import dataclasses
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import traceback
import types
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from mpdata.diagnose.faults import CheckReport
from mpdata.errors import ArgumentError
from mpdata.report.findings import ERROR, Finding

# mpdata's parent folder goes last on the path, so that a checkout works without being installed.
START = (
    "import sys; sys.path[:] = [*filter(None, sys.path), sys.argv.pop(1)]; "
    "from mpdata.diagnose.run_script import _main; _main()"
)


def check_script(script: str, args: Sequence[str]) -> CheckReport:
    """Run a script in a new interpreter, and check the first loader that it iterates.

    If it iterates none, the first that it made is checked. What the script prints goes to
    standard error.
    """
    if not os.path.isfile(script) or script.endswith(".ipynb"):
        raise ArgumentError(
            f"--run needs a Python script, and {script} is not one. "
            "In a notebook, call mpdata.check(loader)."
        )
    with tempfile.TemporaryDirectory(prefix="mpdata-") as folder:
        result = Path(folder, "report.json")
        ours = [str(Path(__file__).parents[2]), str(result)]
        status = subprocess.call([sys.executable, "-c", START, *ours, script, *args], stdout=2)
        fields = json.loads(result.read_text("utf-8")) if result.exists() else None
    if fields is None and status:
        message = f"The script ended with status {status} before it reached a DataLoader."
        fix = "Make it run that far; its own output says what stopped it."
        return CheckReport([Finding("MP200", ERROR, script, message, fix, script, 1)])
    if fields is None or "refusal" in fields:
        reason = fields["refusal"] if fields else f"{script} made no torch DataLoader."
        raise ArgumentError(f"{reason} Call mpdata.check(dataset) where the dataset is made.")
    fields["findings"] = [Finding(**finding) for finding in fields["findings"]]
    return CheckReport(**fields | {"tried": tuple(fields["tried"])})


def _main() -> None:
    import torch.multiprocessing
    import torch.utils.data

    from mpdata.diagnose.check import TIMEOUT, examine
    from mpdata.diagnose.target import CheckTarget
    from mpdata.loader.loader import DataLoader
    from mpdata.loader.starting import unguarded_at

    _, result, script, *args = sys.argv
    stock: Any = torch.utils.data.DataLoader
    hooks = contextlib.ExitStack()
    made = []

    def hook(owner: object, name: str, replacement: object) -> None:
        hooks.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, replacement)

    def stop(fields: dict[str, Any]) -> NoReturn:
        Path(result).write_text(json.dumps(fields), "utf-8")
        for child in multiprocessing.active_children():
            child.kill()
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
        # The script could catch an exception, or save an untrained model in a `finally`.
        os._exit(0)

    def check_and_stop(
        loader: object, made_unguarded_at: tuple[str, int] | None = None
    ) -> NoReturn:
        hooks.close()
        try:
            target = CheckTarget(loader, start_methods=None)
            target.unguarded_at = target.unguarded_at or made_unguarded_at
            stop(dataclasses.asdict(examine(target, TIMEOUT)))
        except ArgumentError as error:
            stop({"refusal": str(error)})
        except BaseException:
            traceback.print_exc()
            os._exit(1)

    def init(loader: Any, *args: Any, _init: Any = stock.__init__, **kwargs: Any) -> None:
        _init(loader, *args, **kwargs)
        made.append((loader, unguarded_at()))

    def refuse(*args: object, **kwargs: object) -> NoReturn:
        stop({"refusal": f"{script} trains in other processes, where it cannot be stopped."})

    init.__wrapped__ = stock.__init__  # type: ignore[attr-defined]  # trainers read the signature
    hook(stock, "__init__", init)
    hook(stock, "__iter__", check_and_stop)
    hook(DataLoader, "__iter__", check_and_stop)
    hook(torch.multiprocessing, "spawn", refuse)
    hook(torch.multiprocessing, "start_processes", refuse)

    # runpy would remove the script's module when the script ends, before the check.
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    main.__file__ = path = os.path.abspath(script)
    sys.argv = [script, *args]
    sys.path.insert(0, os.path.dirname(os.path.realpath(script)))
    try:
        exec(compile(Path(path).read_bytes(), path, "exec"), vars(main))
    except SystemExit as ended:
        if ended.code:
            raise
    if made:
        check_and_stop(*made[0])
