"""Files of ``torch.save`` that hold a tensor or a dict of tensors.

They are loaded with ``weights_only=True``, so no code in them runs. A file with one tensor whose
values lie together is later read by range, without torch. Any other is loaded whole.
"""

import io
import pickle
import sys
import zipfile
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from mpdata.errors import unreadable
from mpdata.formats.arrays.decoder import ARRAY_DECODERS, ArrayDecoder, StoredArray
from mpdata.formats.signals import BY_DECODER
from mpdata.storage.store import CUT_SHORT, Store
from mpdata.storage.zip import data_offset

if TYPE_CHECKING:
    from torch import Tensor

OLD_MAGIC = b"\x80\2\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19"  # Before torch 1.6, the files were no zips.


@ARRAY_DECODERS.register
class Pt(ArrayDecoder):
    suffixes = ()  # The .pt files in a folder of arrays are most often a model's checkpoints.
    priority = 1  # They begin as an npz or a pickle does.

    def recognises(self, head: bytes) -> bool:
        # The first member's name may be too long to see, but torch writes no version and no date.
        name = head[30 : 30 + int.from_bytes(head[26:28], "little")]
        is_zip = head.startswith(b"PK\3\4\0\0") and not any(head[10:14])
        return (is_zip and not name.endswith(b".npy")) or head.startswith(OLD_MAGIC)

    def read_header(self, store: Store, path: str, keys: Sequence[str] | None) -> list[StoredArray]:
        with store.open(path) as file:
            place = None if file.read(len(OLD_MAGIC)) == OLD_MAGIC else _only_storage(file)
            file.seek(0)
            tensors = _load(file, path, "meta") if place else _load_whole(file, path)
        wanted = tensors if keys is None or "" in tensors else filter(tensors.__contains__, keys)
        return [_describe(tensors[key], path, key, place) for key in wanted]

    def open(self, store: Store, path: str, key: str) -> "_Loaded":
        with store.open(path) as file:
            tensors = _load_whole(file, path)
        tensor = tensors["" if "" in tensors else key]  # A dataset names a lone tensor as it likes.
        tensor = tensor.float() if _numpy_type(tensor) is None else tensor
        return _Loaded(tensor.numpy(force=True))


class _Loaded:
    """Its slices are copies, since an item's user may write to them."""

    def __init__(self, values: np.ndarray) -> None:
        self._values, self.shape = values, values.shape

    def __getitem__(self, where: Any) -> np.ndarray:
        return np.array(self._values[where], order="C")


def _only_storage(file: BinaryIO) -> tuple[int, int] | None:
    """The offset and size of the file's values, if they are one run in native byte order."""
    with zipfile.ZipFile(file) as archive:
        members = {info.filename.partition("/")[2]: info for info in archive.infolist()}
        order = archive.read(members["byteorder"]) if "byteorder" in members else b"little"
    stored = [info for name, info in members.items() if name.startswith("data/")]
    if len(stored) != 1 or stored[0].compress_type or order != sys.byteorder.encode():
        return None
    return data_offset(file, stored[0]), stored[0].file_size


def _load_whole(file: BinaryIO, path: str) -> dict[str, "Tensor"]:
    # Given a real file, torch before 2.6 tries a tar format for which weights_only has no effect.
    return _load(io.BytesIO(file.read()), path, "cpu")


def _load(file: BinaryIO, path: str, device: str) -> dict[str, "Tensor"]:
    """The tensors by key, which is "" for a lone one. On the meta device they have no values."""
    import torch

    try:
        saved = torch.load(file, map_location=device, weights_only=True)
    except pickle.UnpicklingError as error:
        reason = "torch.load refuses it with weights_only=True. Save plain tensors instead."
        raise unreadable(path, reason) from error
    named = saved if isinstance(saved, Mapping) else {"": saved}
    if tensors := {str(key): one for key, one in named.items() if isinstance(one, torch.Tensor)}:
        return tensors
    raise unreadable(path, f"its {type(saved).__name__} is not a tensor or a dict of tensors")


def _numpy_type(tensor: "Tensor") -> np.dtype | None:
    import torch

    try:
        return torch.empty(0, dtype=tensor.dtype, device="cpu").numpy().dtype
    except TypeError:
        return None


def _describe(tensor: "Tensor", path: str, key: str, place: tuple[int, int] | None) -> StoredArray:
    import torch

    dtype = _numpy_type(tensor)
    is_dense = tensor.layout == torch.strided and not tensor.is_nested
    if not is_dense or (dtype is None and not tensor.is_floating_point()):
        raise unreadable(path, f"{key or 'it'} is not a dense tensor of plain numbers")
    # float32 holds every value of bfloat16 and of the smaller floats, which numpy lacks.
    served = np.dtype("f4") if dtype is None else dtype
    array = StoredArray(path, key, served, tuple(tensor.shape), stream=BY_DECODER)
    is_c = tensor.is_contiguous()
    lies_together = is_c or tensor.permute(*reversed(range(tensor.ndim))).is_contiguous()
    if not (place and lies_together) or dtype is None or tensor.is_conj() or tensor.is_neg():
        return array
    first = int(tensor.storage_offset()) * dtype.itemsize
    if first + tensor.numel() * dtype.itemsize > place[1]:
        raise unreadable(path, CUT_SHORT)
    return StoredArray(path, key, dtype, array.shape, place[0] + first, fortran_order=not is_c)
