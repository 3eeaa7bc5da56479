"""Send small tensors to a new process without a descriptor for each.

Torch moves every storage to shared memory, which costs a descriptor, and forkserver passes only
about 250. Here only some small storages are shared, so that running workers see
changes to them. The others are copied, each once however many views it has.
"""

import collections
import contextlib
import ctypes
import functools
import io
import re
import sys
import warnings
import weakref
from typing import Any

from mpdata.process import private
from mpdata.process.walk import walk

SMALL = 64 << 10
# A global is copied up to this size. Sharing it would let workers overwrite each other's buffer.
SMALL_GLOBAL = 64 << 20
MOST_SHARED = 64

# For each process that was started: the tensors that it got copies of, and their versions then.
_copied: "weakref.WeakKeyDictionary[Any, list[tuple[weakref.ref[Any], int]]]"
_copied = weakref.WeakKeyDictionary()


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and type(value) in (torch.Tensor, torch.nn.Parameter)


def is_small(value: Any, limit: int = SMALL) -> bool:
    if not is_tensor(value) or str(value.layout) != "torch.strided" or value.is_nested:
        return False
    is_local = value.device.type == "cpu" and value.is_leaf
    return is_local and value.untyped_storage().nbytes() <= limit


class SmallTensors:
    """The small tensors of one pickler."""

    def __init__(self) -> None:
        self.limit = SMALL
        self.globals: set[int] = set()  # The ids of the globals that go with their functions.
        self._storages: dict[tuple[int, int], _StorageCopy] = {}
        self._shared: set[int] = set()
        self._copies: list[tuple[weakref.ref[Any], int]] = []

    def takes(self, value: object) -> bool:
        return is_small(value, SMALL_GLOBAL if id(value) in self.globals else self.limit)

    @property
    def can_share(self) -> bool:
        return len(self._shared) < MOST_SHARED

    def share_first(self, root: object) -> None:
        """Share what ``root`` holds, beginning with the tensors that are not one of many rows."""
        groups = collections.defaultdict(list)
        for path, value in walk(root, "<root>", budget=2000, only_held=True):
            if is_small(value):
                groups[re.sub(r"\[.*?\]", "", path)].append(value)
        for value in (value for group in sorted(groups.values(), key=len) for value in group):
            if self.can_share and _is_ordinary(value):
                storage = value.untyped_storage()
                with contextlib.suppress(RuntimeError):  # There is no room in /dev/shm.
                    if storage.nbytes() and _address(storage) not in self._storages:
                        self._shared.add(storage.share_memory_().data_ptr())

    def reduce(self, value: Any) -> tuple[Any, ...]:
        """A copy of a tensor that is not in shared memory."""
        self._copies.append((weakref.ref(value), private.tensor_version(value)))
        if not _is_ordinary(value):
            torch, file = sys.modules["torch"], io.BytesIO()
            torch.save(value, file)
            return functools.partial(torch.load, weights_only=False), (io.BytesIO(file.getvalue()),)
        storage = value.untyped_storage()
        copy = self._storages.setdefault(_address(storage), _StorageCopy(storage))
        view = (value.storage_offset(), tuple(value.shape), value.stride())
        return _view, (type(value), copy, value.dtype, view, value.requires_grad)

    def sent_to(self, process: object) -> None:
        _copied[process] = self._copies


def warn_of_old_copies() -> None:
    """Warn if a process that still runs has a copy of a tensor that has changed since."""
    for process in [ref() for ref in _copied.keyrefs()]:
        copies = _copied[process] if getattr(process, "returncode", 0) is None else []
        for get, version in copies:
            if (tensor := get()) is not None and private.tensor_version(tensor) != version:
                copies.clear()
                warnings.warn(
                    f"A tensor of shape {list(tensor.shape)} was changed in place, but running "
                    f"workers have a copy: only {MOST_SHARED} of a dataset's small tensors are "
                    "shared. Call share_memory_() on it before the workers start.",
                    RuntimeWarning,
                    stacklevel=1,
                )


def _is_ordinary(value: Any) -> bool:
    return not (value.is_quantized or value.is_conj() or value.is_neg() or vars(value))


def _address(storage: Any) -> tuple[int, int]:
    return storage.data_ptr(), storage.nbytes()


class _StorageCopy:
    def __init__(self, storage: Any) -> None:
        self.storage = storage

    def __reduce__(self) -> tuple[Any, ...]:
        return _storage, (ctypes.string_at(*_address(self.storage)),)


def _storage(data: bytes) -> Any:
    storage = __import__("torch").UntypedStorage(len(data))
    ctypes.memmove(storage.data_ptr(), data, len(data))
    return storage


def _view(cls: type, storage: Any, dtype: Any, view: tuple[Any, ...], requires_grad: bool) -> Any:
    torch = sys.modules["torch"]
    tensor = torch.empty(0, dtype=dtype, device="cpu").set_(storage, *view)
    return (
        tensor.requires_grad_(requires_grad) if cls is torch.Tensor else cls(tensor, requires_grad)
    )
