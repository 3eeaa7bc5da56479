"""Run tasks on a copy of the dataset, in a process that can be ended with all that it started.

No code of the dataset runs in the caller's process. So a read can hang, crash or change the
dataset, and the caller is left as it was.
"""

import contextlib
import dataclasses
import faulthandler
import gc
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from multiprocessing import connection
from pathlib import Path
from typing import Any, TypeVar

import torch

from mpdata.diagnose.inspect.held_objects import CALLERS_STREAMS
from mpdata.diagnose.target import CheckTarget
from mpdata.loader import starting
from mpdata.process import private
from mpdata.process.fork.inherited import Inherited
from mpdata.process.registry import protect
from mpdata.process.transfer import LoadFailure

if sys.platform == "win32":
    from mpdata.diagnose.trial.windows_job import WindowsJob

T = TypeVar("T")

# A fork is an exact copy and costs nothing, but macOS's own libraries do not survive one.
COPY_METHOD = "fork" if sys.platform == "linux" else "spawn"
LINES_SHOWN = 8


@dataclasses.dataclass
class Outcome:
    """All that a task yielded, and how it stopped if it did not finish."""

    results: list[object] = dataclasses.field(default_factory=list)
    hung: bool = False
    died: str = ""
    stack: str = ""

    def of_type(self, cls: type[T]) -> list[T]:
        return [result for result in self.results if isinstance(result, cls)]


@dataclasses.dataclass
class StackDumps:
    """Where a process leaves its stack when it crashes or hangs."""

    folder: str
    timeout: float

    def enable(self, role: str) -> None:
        fd = os.open(Path(self.folder, f"{role}-{os.getpid()}"), os.O_WRONLY | os.O_CREAT)
        faulthandler.disable()  # Otherwise enable() would leave torch's signal handlers in place.
        faulthandler.enable(fd)
        if sys.platform == "win32":
            # Soon enough for a worker that took most of the timeout to start.
            faulthandler.dump_traceback_later(self.timeout / 4, repeat=True, file=fd)
        else:
            faulthandler.register(signal.SIGUSR1, fd)

    def ask_for_stacks(self) -> None:
        if sys.platform != "win32":
            for path in Path(self.folder).glob("*-[0-9]*"):
                with contextlib.suppress(OSError, ValueError):
                    pid = int(path.name.partition("-")[2])
                    if Path(
                        self.folder, f"sandbox-{os.getpgid(pid)}"
                    ).exists():  # its pid was not reused
                        os.kill(pid, signal.SIGUSR1)
            time.sleep(0.3)

    def best_stack(self) -> str:
        """A worker's stack, or else a printed traceback, or else the sandbox's stack."""
        stacks = [_frames(path) for path in sorted(Path(self.folder).glob("worker-*"))]
        printed = Path(self.folder, "output").read_text("utf-8", "replace").rstrip()
        if "Traceback (most recent call last)" in printed:
            stacks.append("\n".join(printed.splitlines()[-LINES_SHOWN:]))
        stacks += map(_frames, Path(self.folder).glob("sandbox-*"))
        return next(filter(None, stacks), "")


def _frames(path: Path) -> str:
    """The frames of the thread that was making an item, innermost last."""
    last_dump = path.read_text("utf-8", "replace").rpartition("Timeout (")[2]
    threads = last_dump.split("\n\n")
    for thread in reversed(threads):
        frames = [line.strip() for line in thread.splitlines() if line.startswith("  File ")]
        ends = ("in fetch", "in _worker_loop", "in _serve")
        end = next((n for n, frame in enumerate(frames) if frame.endswith(ends)), None)
        # A worker that waits for its next index is not the one at fault.
        if end and not frames[end - 1].endswith(" in get"):
            return "\n".join(reversed(frames[: min(end, LINES_SHOWN)]))
    return ""


Task = Callable[[CheckTarget, StackDumps], Iterator[object]]


def run(target: CheckTarget, tasks: Sequence[Task], timeout: float) -> list[Outcome]:
    """Run the tasks side by side. Each must yield, if only None, within every ``timeout``."""
    with contextlib.ExitStack() as stack:
        sandboxes = []
        for task in tasks:
            folder = tempfile.TemporaryDirectory(prefix="mpdata-", ignore_cleanup_errors=True)
            sandboxes.append(
                _Sandbox(target, task, StackDumps(stack.enter_context(folder), timeout))
            )
            stack.callback(sandboxes[-1].end)
        while running := [sandbox for sandbox in sandboxes if sandbox.is_running]:
            connection.wait([sandbox.pipe for sandbox in running], 0.1)
            for sandbox in running:
                sandbox.poll()
        return [sandbox.outcome for sandbox in sandboxes]


def describe_exit(code: int | None) -> str:
    """An exit code in words."""
    with contextlib.suppress(ValueError):
        return f"was killed by {signal.Signals(-(code or 0)).name}"
    return f"exited with status {code}"


class _Sandbox:
    def __init__(self, target: CheckTarget, task: Task, dumps: StackDumps) -> None:
        self.dumps, self.outcome, self.is_running = dumps, Outcome(), True
        Path(dumps.folder, "output").touch()
        context: Any = multiprocessing.get_context(COPY_METHOD)
        self.pipe, theirs = context.Pipe(duplex=False)
        is_fork = COPY_METHOD == "fork"
        args = (target if is_fork else protect(target), task, dumps, theirs)
        self.process = context.Process(target=_serve, args=args)
        with theirs, contextlib.nullcontext() if is_fork else starting.starting(COPY_METHOD):
            self.process.start()
        if sys.platform == "win32":
            self.job = WindowsJob(self.process.sentinel)
        self.last_result_at = time.monotonic()

    def poll(self) -> None:
        is_alive = self.process.is_alive()  # Checked first, so that no last result is missed.
        try:
            while self.pipe.poll():
                result, self.last_result_at = self.pipe.recv(), time.monotonic()
                if result is StopIteration:
                    self.is_running = False
                    return
                if result is not None:
                    self.outcome.results.append(result)
        except (EOFError, OSError):
            self.process.join(1)
            is_alive = False
        if not is_alive:
            self.outcome.died = describe_exit(self.process.exitcode)
        elif time.monotonic() - self.last_result_at > self.dumps.timeout:
            self.outcome.hung = True
            self.dumps.ask_for_stacks()
        else:
            return
        self.outcome.stack, self.is_running = self.dumps.best_stack(), False

    def end(self) -> None:
        if sys.platform == "win32":
            self.job.end()
        else:
            # The resource tracker outlives SIGTERM just long enough to remove the semaphores.
            for number in (signal.SIGTERM, signal.SIGKILL):
                with contextlib.suppress(OSError):
                    os.killpg(self.process.pid, number)
                _wait_for_last_writer(Path(self.dumps.folder, "output"))
        self.process.kill()
        self.process.join(5)
        self.pipe.close()


def _wait_for_last_writer(output: Path) -> None:
    """All descendants print to one locked file, so the lock ends when the last of them does."""
    import fcntl

    with open(output, "rb") as file:
        for _ in range(200):
            with contextlib.suppress(BlockingIOError):
                return fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            time.sleep(0.01)


def _serve(
    target: CheckTarget,
    task: Task,
    dumps: StackDumps,
    pipe: connection.Connection,
) -> None:
    _detach(dumps)
    if type(target) is LoadFailure:
        target()
    starting.is_unguarded = target.unguarded_at is not None
    for result in task(target, dumps):
        pipe.send(result)
    pipe.send(StopIteration)
    threading.Event().wait()  # Wait to be killed: exiting would run the caller's finalizers.


def _detach(dumps: StackDumps) -> None:
    """Share nothing with the caller that this process or its workers could disturb."""
    gc.freeze()  # the caller's garbage may have finalizers that delete files
    output = os.open(Path(dumps.folder, "output"), os.O_WRONLY | os.O_APPEND)
    if sys.platform != "win32":
        import fcntl

        os.setsid()
        fcntl.flock(output, fcntl.LOCK_EX)
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # The caller's handler may save a checkpoint.
        private.forget_forkserver()
        Inherited().own_files(updated_too=True)
        threading.Thread(target=_end_with_caller, args=[dumps], daemon=True).start()
    CALLERS_STREAMS[:] = sys.stdout, sys.stderr
    os.dup2(output, 1)
    os.dup2(output, 2)
    sys.stdout = sys.stderr = open(output, "w", 1, "utf-8", "replace")  # noqa: SIM115
    tempfile.tempdir = dumps.folder
    torch.set_num_threads(1)  # as in a worker: the thread pool does not survive a fork
    dumps.enable("sandbox")


def _end_with_caller(dumps: StackDumps) -> None:
    caller: Any = multiprocessing.parent_process()
    caller.join()
    shutil.rmtree(dumps.folder, ignore_errors=True)
    os.killpg(0, signal.SIGTERM)
