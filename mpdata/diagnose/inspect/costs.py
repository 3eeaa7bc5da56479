"""The memory and descriptors that workers need, and the items that ranks count twice."""

import contextlib
import shutil
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils.data import DistributedSampler

from mpdata.diagnose.faults import Symptom, megabytes
from mpdata.diagnose.target import CheckTarget
from mpdata.loader.epochs import samplers_in
from mpdata.process.walk import attributes
from mpdata.report.findings import ERROR, NOTE, WARNING

MANY_OBJECTS = 100_000
LARGE_PICKLE = 32 << 20
CONTAINER_SHM = 64 << 20
ASSUMED_BATCH = 32
USUAL_DESCRIPTORS = 1024


class BatchSizes(NamedTuple):
    """The number of items in a batch that was read, and the bytes of each of its tensors."""

    items: int
    tensors: list[int]


def python_objects(target: CheckTarget) -> Iterator[Symptom]:
    for path, value in target.held():
        if type(value) in (list, tuple, dict, set) and len(value) >= MANY_OBJECTS:
            rows = list(value.items() if type(value) is dict else value)
            sample = rows[:: len(rows) // 1000]
            seen: set[int] = set()
            each = sum(_size(row, seen) for row in sample) / len(sample)
            if each > 8:  # Otherwise a few objects, such as labels, are repeated many times.
                message = (
                    f"{path} holds {len(rows):,} Python objects, about "
                    f"{megabytes(each * len(rows) + sys.getsizeof(value))}, and every worker "
                    "comes to hold its own copy"
                )
                yield Symptom("MP215", path, message, WARNING)


def _size(value: Any, seen: set[int], depth: int = 3) -> int:
    if id(value) in seen or not depth:
        return 0
    seen.add(id(value))
    parts = value if type(value) in (list, tuple) else attributes(value).values()
    parts = value.values() if type(value) is dict else parts
    return sys.getsizeof(value) + sum(_size(part, seen, depth - 1) for part in parts)


def large_pickle(target: CheckTarget, size: int) -> Iterator[Symptom]:
    if size > LARGE_PICKLE:
        message = f"Each worker is sent a pickle of {megabytes(size)} whenever it starts"
        yield Symptom("MP216", "dataset", message, WARNING, target.pickling)


def shared_memory_needed(target: CheckTarget, batches: Sequence[BatchSizes]) -> int:
    """The bytes of the batches that workers have ready, and of the one that the loop holds."""
    size = max((sum(batch.tensors) / max(batch.items, 1) for batch in batches), default=0)
    if not target.has_loader:
        size *= ASSUMED_BATCH
    elif target.is_batched and any(batch.items > 1 for batch in batches):
        size *= target.batch_size or 1
    return int(size * ((target.workers or 2) * target.prefetch + 1))


def transport(target: CheckTarget, batches: Sequence[BatchSizes]) -> Iterator[Symptom]:
    """The stock loader gives each tensor of a batch a segment of /dev/shm, and a descriptor."""
    if target.uses_mpdata_loader or sys.platform != "linux":
        return
    needed = shared_memory_needed(target, batches)
    with contextlib.suppress(OSError):
        free = shutil.disk_usage("/dev/shm").free
        assumed = "" if target.has_loader else f" of {ASSUMED_BATCH} from 2 workers"
        message = f"Batches{assumed} need about {megabytes(needed)} of /dev/shm at once, and "
        if needed > free:
            message += f"{megabytes(free)} is free, so workers will die of a bus error"
            yield Symptom("MP217", "loader", message, ERROR if target.has_loader else WARNING)
        elif needed > CONTAINER_SHM:
            yield Symptom("MP217", "loader", message + "a container has 64 MB by default", NOTE)
    with contextlib.suppress(TypeError):  # no loader, or no length
        import resource

        length = len(target.batch_sampler if target.is_batched else target.sampler)
        count = length * max(len(batch.tensors) for batch in batches)
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        by_descriptor = torch.multiprocessing.get_sharing_strategy() == "file_descriptor"
        if by_descriptor and count > min(limit, USUAL_DESCRIPTORS):
            message = (
                f"A loop that keeps every batch holds {count:,} open files; the limit is "
                f"{limit:,} here, and often {USUAL_DESCRIPTORS:,}"
            )
            yield Symptom("MP218", "loader", message, NOTE)


def padded_ranks(target: CheckTarget) -> Iterator[Symptom]:
    for sampler in samplers_in(target):
        # One that shuffles is for training, where a few repeats do no harm.
        if type(sampler) is DistributedSampler and not sampler.shuffle:
            size, total = len(sampler.dataset), sampler.total_size  # type: ignore[arg-type]
            if size != total:
                message = (
                    f"loader.sampler gives {total:,} results for {size:,} items on "
                    f"{sampler.num_replicas} ranks, which skews a metric"
                )
                yield Symptom("MP219", "loader.sampler", message, WARNING)
