"""Say where a worker is stuck: in a timeout's error, or else in a warning."""

import sys
from collections.abc import Callable
from typing import Any

from mpdata.process import private
from mpdata.process.stacks import Frame, StackFile

SILENCE = 60.0  # The seconds that the parent waits for one batch before it warns.
FRAMES_SHOWN = 12
TIMED_OUT = "DataLoader timed out"
# Modules whose readers start threads, with the names that users know them by.
DECODERS = {"cv2": "OpenCV", "av": "PyAV", "decord": "decord", "torchcodec": "torchcodec"}


class Stalls:
    """Watches the parent's wait for a batch. It needs no thread, since torch waits in steps."""

    def __init__(self, workers: int, timeout: float, method: str) -> None:
        self.stacks = [StackFile() for _ in range(workers)]
        self.patience = timeout or SILENCE
        self._has_timeout, self._method = timeout > 0, method

    def next_batch(self, batches: Any, warn: Callable[[str], None] | None) -> Any:
        """The next batch. ``warn`` is called at most once, if that batch is long in coming."""
        if self._has_timeout or warn is None:
            try:
                return next(batches)
            except RuntimeError as error:
                if str(error).startswith(TIMED_OUT):
                    error.args = (f"{error}, waiting for {self._describe(batches)}",)
                raise
        waited = 0.0

        def on_silence(seconds: float) -> None:
            # A sum of steps, unlike a clock, leaves out the time that the job was suspended.
            nonlocal waited
            waited += seconds
            if waited - seconds < self.patience <= waited:
                warn(
                    f"The loader has waited {waited:g} seconds for {self._describe(batches)}\n"
                    "It goes on waiting. Pass timeout= to get an error instead."
                )

        return private.next_in_steps(batches, self.patience, on_silence)

    def _describe(self, batches: Any) -> str:
        awaited = private.awaited_worker(batches)
        if awaited is None:
            return "a worker."
        worker, pid = awaited
        name = f"worker {worker} (pid {pid})"
        if not (frames := _below_the_loader(self.stacks[worker].ask(pid))):
            return (
                f"{name}, which gave no stack. It may still be starting, or be stopped, "
                "or be waiting for a disk that does not answer."
            )
        stack = "\n".join(map(str, frames[-FRAMES_SHOWN:]))
        return f"{name}, which is at (most recent call last):\n{stack}\n{self._likely_cause()}"

    def _likely_cause(self) -> str:
        if self._method != "fork":
            return (
                "That call is slow, or waits for a disk, a server or a lock that does not answer."
            )
        loaded = [name for module, name in DECODERS.items() if module in sys.modules]
        readers = f"a reader of {' or '.join(loaded)}" if loaded else "a video decoder"
        return (
            "Unless that call is only slow, it probably waits for a thread that was lost in the "
            "fork, or for a lock that such a thread held. This happens to a thread pool or "
            f"{readers} that was used before the workers started.\nMake that object in each "
            "process, with mpdata.lazy(opener, *args). If that is not enough, pass "
            'multiprocessing_context="spawn".'
        )


def _below_the_loader(frames: list[Frame]) -> list[Frame]:
    """Leave out the frames that a forked worker inherited, and those that only lead to the data."""
    loops = [n for n, frame in enumerate(frames) if frame.function == "_worker_loop"]
    if not loops and frames and frames[0].file.endswith("threading.py"):
        return []  # The main thread has blocked the signal, and another answered.
    frames = frames[loops[-1] :] if loops else frames
    # The loader's own package, and torch's loop and fetcher.
    ours = ("mpdata/loader/", "torch/utils/data/_utils/", "mpdata/process/private.py")
    for n, frame in enumerate(frames):
        if not any(part in frame.file.replace("\\", "/") for part in ours):
            return frames[n:]
    return frames
