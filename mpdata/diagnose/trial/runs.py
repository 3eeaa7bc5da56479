"""The work that runs on a copy of the dataset: with no workers first, then with real ones."""

import contextlib
import dataclasses
import multiprocessing
import re
import time
import traceback
from collections.abc import Generator, Iterator
from typing import Any

import torch.utils.data

from mpdata.diagnose.faults import Fault
from mpdata.diagnose.inspect import costs, held_objects, pickling
from mpdata.diagnose.target import CheckTarget
from mpdata.diagnose.trial import accelerators, probe
from mpdata.diagnose.trial.probe import Probe, Step
from mpdata.diagnose.trial.sandbox import LINES_SHOWN, Watch, ending
from mpdata.loader.loader import DataLoader
from mpdata.loader.starting import starting
from mpdata.report.findings import WARNING

WORKERS = 2
STREAM_STEPS, STREAM_ROWS = 256, 512
SECONDS_PER_READ, FEWEST_STEPS = 1, 4  # a slow dataset is sampled less
REREADS = 40


@dataclasses.dataclass
class TrialEpoch:
    """One pass over the sample."""

    steps: list[Step] = dataclasses.field(default_factory=list)
    is_complete: bool = False


@dataclasses.dataclass
class Baseline:
    """What the dataset gives with no workers."""

    keys: list[Any] = dataclasses.field(default_factory=list)
    passes: list[TrialEpoch] = dataclasses.field(default_factory=list)  # two alike, one reseeded
    names_used: set[str] = dataclasses.field(default_factory=set)
    pickle_bytes: int | None = None
    shared_memory_bytes: int | None = None
    is_picklable: bool = True
    is_usable: bool = True


def without_workers(target: CheckTarget, watch: Watch) -> Iterator[Any]:
    """Inspect the dataset, read it, and inspect it again. Yields faults, then a ``Baseline``."""
    base = Baseline(names_used=target.names_used())
    yield from held_objects.stale_epochs(target)
    yield from costs.python_objects(target)
    cold = yield from _pickled(target, base, [])
    requests = list(held_objects.accelerator_tensors(target))
    try:
        yield from costs.padded_ranks(target)
        base.keys = [] if target.is_iterable else target.keys()
        if not requests:  # a copy made by fork cannot touch such a tensor
            with accelerators.watching(requests):
                yield from _read(target, watch, base)
    except Exception as error:
        fault = _failure(error, "With no workers, reading raises", "MP200")
        may_need_workers = target.worker_init_fn or "get_worker_info" in base.names_used
        can_try = target.workers and (base.keys or target.is_iterable)
        if may_need_workers and can_try and fault.code == "MP200":
            fix = "Nothing, if it is meant for workers only. Its items were not compared."
            fault, base.passes = dataclasses.replace(fault, severity=WARNING, fix=fix), []
        else:
            base.is_usable = False
        yield fault
    if requests:
        base.is_usable = False
        # An accelerator that is there does work in a worker that was not forked.
        if torch.cuda.is_available() and "fork" not in target.methods:
            requests = [dataclasses.replace(fault, severity=WARNING) for fault in requests]
        yield from requests
    yield from _pickled(target, base, cold)
    yield from costs.large_pickle(target, base.pickle_bytes or 0)
    if base.passes and not base.passes[0].steps:
        base.is_usable, base.shared_memory_bytes = False, 0
        yield Fault(
            "MP220", "dataset", "There are no items to read", WARNING, fix="Check its paths."
        )
    elif base.passes:
        sizes = [costs.BatchSizes(len(step.items), step.tensors) for step in base.passes[0].steps]
        base.shared_memory_bytes = costs.shared_memory_needed(target, sizes)
        yield from costs.transport(target, sizes)
    yield base


def _read(target: CheckTarget, watch: Watch, base: Baseline) -> Iterator[None]:
    limit = len(base.keys) or STREAM_STEPS
    for seed in (0, 0, 1000) if target.is_iterable else (0, 0):
        done, end, rows = TrialEpoch(), time.monotonic() + SECONDS_PER_READ, 0
        for step in _steps(target, watch, base.keys, None, seed):
            done.steps.append(step)
            rows += len(step.items)
            yield None
            is_enough = time.monotonic() > end or (target.is_iterable and rows >= STREAM_ROWS)
            is_enough = is_enough and len(done.steps) >= FEWEST_STEPS and not base.passes
            if is_enough or len(done.steps) == limit:
                break
        else:
            done.is_complete = True
        base.passes.append(done)
        limit = len(done.steps) + done.is_complete
        base.keys = base.keys[:limit]


def _pickled(
    target: CheckTarget, base: Baseline, known: list[str]
) -> Generator[Fault, None, list[str]]:
    if not target.pickling:
        return []
    is_warm = base.pickle_bytes is not None
    faults, size = pickling.trial(target)
    base.pickle_bytes = max(size, base.pickle_bytes or 0)
    for fault in faults:
        base.is_picklable &= fault.severity == WARNING
        if fault.where not in known:
            message = fault.message + " once the parent has read an item" * is_warm
            yield dataclasses.replace(fault, message=message, methods=target.pickling)
    return [fault.where for fault in faults]


def reread(base: Baseline, target: CheckTarget, watch: Watch) -> Iterator[TrialEpoch | None]:
    """Read many times over, to catch a part of an item that is only now and then random."""
    end = time.monotonic() + 2
    for _ in range(REREADS):
        done = TrialEpoch()
        for step in _steps(target, watch, base.keys, None):
            done.steps.append(step)
            yield None
        yield done
        if time.monotonic() > end:
            return


def with_workers(method: str, base: Baseline, target: CheckTarget, watch: Watch) -> Iterator[Any]:
    """Two epochs, with a read in the parent between them. Yields faults and each ``TrialEpoch``."""
    for epoch in range(2):
        if epoch and base.passes:
            next(_steps(target, watch, base.keys[:1], None), None)
        shared = _inherited(target) if method == "fork" else []
        done = TrialEpoch()
        workers: list[Any] = []
        # Enough to see a stream end even if every worker gives all of it.
        limit = WORKERS * ((len(base.passes[0].steps) if base.passes else FEWEST_STEPS) + 2)
        failure = None
        try:
            for step in _steps(target, watch, base.keys, method, epoch=epoch, started=workers):
                done.steps.append(step)
                yield None
                if target.is_iterable and len(done.steps) == limit:
                    break
            else:
                done.is_complete = True
        except Exception as error:
            ended = [w.exitcode for w in workers if w.exitcode]
            if ended or "DataLoader worker (pid" in str(error):
                how = ending(ended[0]) if ended else str(error).partition(") ")[2].rstrip(". ")
                failure = Fault("MP214", "dataset", f"A worker {how}", detail=watch.stack())
            else:
                failure = _failure(error, "A worker raises", "MP212")
        reopened = set().union(*(step.reopened for step in done.steps))
        yield from (fault for fault in shared if fault.where not in reopened)
        if failure is not None:
            yield dataclasses.replace(failure, methods=(method,))
            return
        yield done


def _inherited(target: CheckTarget) -> list[Fault]:
    faults = []
    for handle, fault in held_objects.shared_by_fork(target):
        probe.remember(handle.path, handle.value)
        faults.append(fault)
    return faults


def _steps(
    target: CheckTarget,
    watch: Watch,
    keys: list[Any],
    method: str | None,
    seed: int = 0,
    epoch: int = 0,
    started: list[Any] | None = None,
) -> Iterator[Step]:
    """One pass of a real loader, in which every worker is asked for the same keys."""
    spy = Probe(target, watch, seed)
    options: dict[str, Any] = {"generator": torch.Generator().manual_seed(epoch)}
    # Each spawned worker imports torch, and the first epoch has compared two of them.
    count = 1 if method == "spawn" and epoch and not target.is_iterable else WORKERS
    keys = [key for key in keys for _ in range(count if method else 1)]
    if target.is_iterable:
        options["batch_size"] = target.batch_size
    elif target.is_batched:
        options["batch_sampler"] = keys
    else:
        options |= {"sampler": keys, "batch_size": None}
    if method is None:
        spy.begin(target.dataset)
    else:
        # No timeout: with one, torch waits it out before it looks for a dead worker.
        options |= {"num_workers": count, "multiprocessing_context": method}
    # Only mpdata's loader can start a worker without running an unguarded script again.
    is_ours = target.is_cured or (target.unguarded_at and method in target.pickling)
    make: Any = DataLoader if is_ours else torch.utils.data.DataLoader
    loader = make(target.dataset, collate_fn=spy.collate, worker_init_fn=spy.start, **options)
    with starting(method) if method else contextlib.nullcontext():
        steps = iter(loader)
    if started is not None:
        started += multiprocessing.active_children()
    yield from steps


def _failure(error: Exception, lead: str, code: str) -> Fault:
    """The error with the frames below torch's loader. A worker's come inside the message."""
    text = "".join(traceback.format_exception(error)).replace("\\n", "\n")
    text = text.rpartition("Original Traceback (most recent call last):\n")[2]
    text = text.rpartition("Traceback (most recent call last):\n")[2]
    lines = [line for line in text.splitlines() if line.strip(" ^~'\"")]
    last = max((n for n, line in enumerate(lines) if line.startswith('  File "')), default=0)
    end = next((n for n in range(last, len(lines)) if not lines[n].startswith(" ")), last)
    start = max((n + 2 for n, line in enumerate(lines[:last]) if "fetch.py" in line), default=0)
    frames = [line[2:] for line in lines[start:end]][-LINES_SHOWN:]
    code = "MP210" if accelerators.COMPLAINT.search(text) else code
    message = re.sub(r" at 0x[0-9a-f]+", "", f"{lead} {lines[end].rstrip('.')}")
    return Fault(code, "dataset", message, detail="\n".join([*lines[end + 1 :][:4], *frames]))
