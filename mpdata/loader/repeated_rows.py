"""Notice that the workers of an iterable dataset give the same rows."""

import hashlib
import itertools
import pickle
from typing import Any, NamedTuple

import numpy as np
import torch

from mpdata.loader.sending import is_plain

# A worker notes only its first rows, so the cost has a bound and then ends.
MOST_ROWS, ROWS_PER_BATCH, BYTES_PER_BATCH, SAMPLES_PER_ARRAY = 256, 32, 32 << 10, 1024
LARGEST_ROW, MOST_BYTES = 8 << 20, 32 << 20
# Equal rows prove nothing unless they vary: this many differ, or all of a short stream do.
IN_ORDER, VARIED, FEWEST = 32, 8, 3


class Rows(NamedTuple):
    """The digests of some of a worker's rows."""

    worker: int
    start: int
    digests: list[bytes]
    is_last: bool


class RowWatch:
    """The worker's side.

    Rows alone cannot tell a stream that was not split from one whose shares are alike. So a stream
    that asks how many workers there are is trusted to split itself.
    """

    def __init__(self, worker: int) -> None:
        self._worker, self._is_trusted = worker, False
        self.begin_pass()

        def read(info: object, name: str) -> Any:
            self._is_trusted |= name == "num_workers"
            return object.__getattribute__(info, name)

        type(torch.utils.data.get_worker_info()).__getattribute__ = read  # type: ignore[method-assign]

    def begin_pass(self) -> None:
        self._count = self._bytes = 0

    def note(self, rows: list[Any]) -> Rows | None:
        """Call this with each batch's rows, before ``collate_fn`` can change them."""
        if self._is_trusted or self._is_full():
            return None
        start, limit, digests = self._count, self._bytes + BYTES_PER_BATCH, []
        for row in rows[: min(ROWS_PER_BATCH, MOST_ROWS - start)]:
            digest = _Digest()
            try:
                _Sampler(digest, protocol=5).dump(row)
            except Exception:  # It cannot be pickled or is huge, so it cannot be compared.
                self._count = MOST_ROWS
                return None
            digests.append(digest.hash.digest())
            self._count, self._bytes = self._count + 1, self._bytes + digest.size
            if self._bytes > limit:
                break
        return Rows(self._worker, start, digests, self._is_full())

    def _is_full(self) -> bool:
        return self._count >= MOST_ROWS or self._bytes >= MOST_BYTES


class _Digest:
    """A file that keeps only a hash of what is written to it."""

    def __init__(self) -> None:
        self.hash, self.size = hashlib.sha1(usedforsecurity=False), 0

    def write(self, data: Any) -> None:
        self.size += memoryview(data).nbytes
        if self.size > LARGEST_ROW:
            raise OverflowError
        self.hash.update(data)


class _Sampler(pickle.Pickler):
    """Pickles an even sample of each array's values in place of the array."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            value = value.detach().as_subclass(torch.Tensor)
            if not is_plain(value):
                raise TypeError
            value = (value.view(torch.int16) if value.dtype is torch.bfloat16 else value).numpy()
        if not isinstance(value, np.ndarray) or value.dtype.hasobject:
            return NotImplemented
        # An odd step does not keep to one column of an array whose sides are powers of two.
        sample = np.asarray(value).flat[:: value.size // SAMPLES_PER_ARRAY | 1]
        return tuple, (value.shape, sample.tobytes())


class RowHistory:
    """The parent's side, for the workers that started together."""

    def __init__(self) -> None:
        self._rows: dict[int, list[bytes]] = {}
        self._full: set[int] = set()

    def warning(self, rows: Rows) -> str | None:
        """Take in a worker's rows, and compare them with those of the others."""
        ours = self._rows.setdefault(rows.worker, [])
        ours[rows.start :] = rows.digests
        if rows.is_last:
            self._full.add(rows.worker)
        if len(ours) >= IN_ORDER or rows.is_last:
            for worker, theirs in self._rows.items():
                count = min(len(ours), len(theirs))
                is_enough = count >= IN_ORDER or {worker, rows.worker} <= self._full
                is_equal = worker != rows.worker and ours[:count] == theirs[:count]
                if is_enough and is_equal and _vary(ours[:count]):
                    return _message(worker, rows.worker)
        return None

    def last_warning(self) -> str | None:
        """At the end of a pass, compare all that was noted, in any order."""
        rows, self._rows, self._full = self._rows, {}, set()
        for (one, ours), (other, theirs) in itertools.combinations(rows.items(), 2):
            if _vary(ours) and sorted(ours) == sorted(theirs):
                return _message(one, other)
        return None


def _vary(digests: list[bytes]) -> bool:
    return len(set(digests)) >= max(FEWEST, min(VARIED, len(digests)))


def _message(*workers: int) -> str:
    return (
        f"Workers {min(workers)} and {max(workers)} give the same rows, because each worker "
        "iterates over its own copy of the whole dataset.\nIn __iter__, take "
        "info = torch.utils.data.get_worker_info() and, unless it is None, yield from "
        "itertools.islice(rows, info.id, None, info.num_workers). Or pass num_workers=1."
    )
