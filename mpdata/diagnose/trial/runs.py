"""The tasks that run on a copy of the dataset: with no workers first, then with real ones."""

import contextlib
import dataclasses
import multiprocessing
import re
import time
import traceback
from collections.abc import Generator, Iterator
from multiprocessing.process import BaseProcess
from typing import Any

import torch.utils.data

from mpdata.diagnose.faults import Symptom
from mpdata.diagnose.inspect import costs, held_objects, pickling
from mpdata.diagnose.target import CheckTarget
from mpdata.diagnose.trial import accelerators
from mpdata.diagnose.trial.probe import Probe, Step, remember_handle
from mpdata.diagnose.trial.sandbox import LINES_SHOWN, StackDumps, describe_exit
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


def without_workers(target: CheckTarget, dumps: StackDumps) -> Iterator[object]:
    """Inspect the dataset, read it, and inspect it again. Yields symptoms, then a ``Baseline``."""
    base = Baseline(names_used=target.names_used())
    yield from held_objects.stale_epochs(target)
    yield from costs.python_objects(target)
    known = yield from _try_pickling(target, base, [])
    requests = list(held_objects.accelerator_tensors(target))
    try:
        yield from costs.padded_ranks(target)
        base.keys = [] if target.is_iterable else target.keys()
        if not requests:  # a copy made by fork cannot touch such a tensor
            with accelerators.watching(requests):
                yield from _read(target, dumps, base)
    except Exception as error:
        symptom = _failure(error, "With no workers, reading raises", "MP200")
        may_need_workers = target.worker_init_fn or "get_worker_info" in base.names_used
        can_try = target.workers and (base.keys or target.is_iterable)
        if may_need_workers and can_try and symptom.code == "MP200":
            fix = "Nothing, if it is meant for workers only. Its items were not compared."
            symptom, base.passes = dataclasses.replace(symptom, severity=WARNING, fix=fix), []
        else:
            base.is_usable = False
        yield symptom
    if requests:
        base.is_usable = False
        # If there is an accelerator, workers that were not forked can use it.
        if torch.cuda.is_available() and "fork" not in target.methods:
            requests = [dataclasses.replace(symptom, severity=WARNING) for symptom in requests]
        yield from requests
    yield from _try_pickling(target, base, known)
    yield from costs.large_pickle(target, base.pickle_bytes or 0)
    if base.passes and not base.passes[0].steps:
        base.is_usable, base.shared_memory_bytes = False, 0
        yield Symptom(
            "MP220", "dataset", "There are no items to read", WARNING, fix="Check its paths."
        )
    elif base.passes:
        sizes = [costs.BatchSizes(len(step.items), step.tensors) for step in base.passes[0].steps]
        base.shared_memory_bytes = costs.shared_memory_needed(target, sizes)
        yield from costs.transport(target, sizes)
    yield base


def _read(target: CheckTarget, dumps: StackDumps, base: Baseline) -> Iterator[None]:
    limit = len(base.keys) or STREAM_STEPS
    for seed in (0, 0, 1000) if target.is_iterable else (0, 0):
        done, end, rows = TrialEpoch(), time.monotonic() + SECONDS_PER_READ, 0
        for step in _steps(target, dumps, base.keys, None, seed):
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


def _try_pickling(
    target: CheckTarget, base: Baseline, known: list[str]
) -> Generator[Symptom, None, list[str]]:
    if not target.pickling:
        return []
    has_read = base.pickle_bytes is not None
    symptoms, size = pickling.try_pickling(target)
    base.pickle_bytes = max(size, base.pickle_bytes or 0)
    for symptom in symptoms:
        base.is_picklable &= symptom.severity == WARNING
        if symptom.where not in known:
            message = symptom.message + " once the parent has read an item" * has_read
            yield dataclasses.replace(symptom, message=message, methods=target.pickling)
    return [symptom.where for symptom in symptoms]


def reread(base: Baseline, target: CheckTarget, dumps: StackDumps) -> Iterator[TrialEpoch | None]:
    """Read many times over, to catch a part of an item that is only now and then random."""
    end = time.monotonic() + 2
    for _ in range(REREADS):
        done = TrialEpoch()
        for step in _steps(target, dumps, base.keys, None):
            done.steps.append(step)
            yield None
        yield done
        if time.monotonic() > end:
            return


def with_workers(
    method: str, base: Baseline, target: CheckTarget, dumps: StackDumps
) -> Iterator[object]:
    """Two epochs, with a read in the parent between. Yields symptoms and each ``TrialEpoch``."""
    for epoch in range(2):
        if epoch and base.passes:
            next(_steps(target, dumps, base.keys[:1], None), None)
        shared = _inherited(target) if method == "fork" else []
        done = TrialEpoch()
        workers: list[BaseProcess] = []
        # Enough to see a stream end even if every worker gives all of it.
        limit = WORKERS * ((len(base.passes[0].steps) if base.passes else FEWEST_STEPS) + 2)
        failure = None
        try:
            for step in _steps(target, dumps, base.keys, method, epoch=epoch, started=workers):
                done.steps.append(step)
                yield None
                if target.is_iterable and len(done.steps) == limit:
                    break
            else:
                done.is_complete = True
        except Exception as error:
            ended = [w.exitcode for w in workers if w.exitcode]
            if ended or "DataLoader worker (pid" in str(error):
                how = (
                    describe_exit(ended[0]) if ended else str(error).partition(") ")[2].rstrip(". ")
                )
                failure = Symptom("MP214", "dataset", f"A worker {how}", detail=dumps.best_stack())
            else:
                failure = _failure(error, "A worker raises", "MP212")
        reopened = set().union(*(step.reopened for step in done.steps))
        yield from (symptom for symptom in shared if symptom.where not in reopened)
        if failure is not None:
            yield dataclasses.replace(failure, methods=(method,))
            return
        yield done


def _inherited(target: CheckTarget) -> list[Symptom]:
    symptoms = []
    for handle, symptom in held_objects.shared_by_fork(target):
        remember_handle(handle.path, handle.value)
        symptoms.append(symptom)
    return symptoms


def _steps(
    target: CheckTarget,
    dumps: StackDumps,
    keys: list[Any],
    method: str | None,
    seed: int = 0,
    epoch: int = 0,
    started: list[BaseProcess] | None = None,
) -> Iterator[Step]:
    """One pass of a real loader, in which every worker is asked for the same keys."""
    probe = Probe(target, dumps, seed)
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
        probe.begin(target.dataset)
    else:
        # No timeout: with one, torch waits it out before it looks for a dead worker.
        options |= {"num_workers": count, "multiprocessing_context": method}
    # Only mpdata's loader can start a worker without running an unguarded script again.
    is_ours = target.uses_mpdata_loader or (target.unguarded_at and method in target.pickling)
    make: Any = DataLoader if is_ours else torch.utils.data.DataLoader
    if target.reseeds:
        options["reseed"] = True
    loader = make(target.dataset, collate_fn=probe.collate, worker_init_fn=probe.start, **options)
    with starting(method) if method else contextlib.nullcontext():
        steps = iter(loader)
    if started is not None:
        started += multiprocessing.active_children()
    yield from steps


def _failure(error: Exception, lead: str, code: str) -> Symptom:
    """The error and its frames below torch's loader, which may be inside a worker's message."""
    text = "".join(traceback.format_exception(error)).replace("\\n", "\n")
    text = text.rpartition("Original Traceback (most recent call last):\n")[2]
    text = text.rpartition("Traceback (most recent call last):\n")[2]
    lines = [line for line in text.splitlines() if line.strip(" ^~'\"")]
    last = max((n for n, line in enumerate(lines) if line.startswith('  File "')), default=0)
    end = next((n for n in range(last, len(lines)) if not lines[n].startswith(" ")), last)
    start = max((n + 2 for n, line in enumerate(lines[:last]) if "fetch.py" in line), default=0)
    frames = [line[2:] for line in lines[start:end]][-LINES_SHOWN:]
    code = "MP210" if accelerators.DEVICE_ERROR.search(text) else code
    message = re.sub(r" at 0x[0-9a-f]+", "", f"{lead} {lines[end].rstrip('.')}")
    return Symptom(code, "dataset", message, detail="\n".join([*lines[end + 1 :][:4], *frames]))
