"""An ``h5py.File`` in which ``file["x"][i]`` is as quick as an index into a kept ``file["x"]``.

HDF5 drops an array's cache of inflated chunks when the array is closed, and h5py closes it as soon
as nothing refers to it. So the arrays that this process used last stay open.
"""

import contextlib
import weakref
from collections import OrderedDict
from typing import Any

import h5py

MOST_KEPT = 32  # HDF5 gives each up to 8 MB for chunks.

# Each group holds its own members, so that dropping a file closes it. This only orders them.
_recent: OrderedDict[tuple[int, str], weakref.ref["Group"]] = OrderedDict()


class Group(h5py.Group):
    def __getitem__(self, name: Any) -> Any:
        if type(name) is not str:
            return super().__getitem__(name)
        kept, key = self.__dict__.setdefault("_mpdata_kept", {}), (id(self), name)
        if (member := kept.get(name)) is not None and member.id.valid:
            with contextlib.suppress(KeyError):
                _recent.move_to_end(key)
            return member
        member = super().__getitem__(name)
        # Waiting for the second use spares a file that has one array for each item.
        if _recent.pop(key, None) is not None and _is_own(self, member):
            member = kept[name] = Group(member.id) if type(member) is h5py.Group else member
        _recent[key] = weakref.ref(self)
        with contextlib.suppress(KeyError):  # Another thread may be at it too.
            while len(_recent) > MOST_KEPT:
                (_, oldest), holder = _recent.popitem(last=False)
                getattr(holder(), "_mpdata_kept", {}).pop(oldest, None)
        return member

    def get(self, name: Any, default: Any = None, *args: Any, **kwargs: Any) -> Any:
        if args or kwargs:
            return super().get(name, default, *args, **kwargs)
        try:
            return self[name]
        except KeyError:
            return default


class File(Group, h5py.File):
    pass


def _is_own(group: Group, member: Any) -> bool:
    """Keeping what lies in another file would hide changes to that file."""
    is_elsewhere = isinstance(member, h5py.Dataset) and (member.is_virtual or member.external)
    return not is_elsewhere and member.id.fileno == group.id.fileno
