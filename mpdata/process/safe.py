"""``worker_safe``: the base class's guarantees for a dataset that has another base."""

import functools
from typing import Any, TypeVar

from mpdata.errors import ArgumentError
from mpdata.process.proxy import Lazy
from mpdata.process.registry import protect
from mpdata.process.walk import attributes, walk

T = TypeVar("T")


def worker_safe(dataset_or_class: T) -> T:
    """Make an existing dataset work in workers, without changing its base class.

    Use it when you cannot use ``mpdata.DataLoader``, which does the same for any dataset. Each
    worker reopens the read-only files that the dataset holds, including nested ones. The class may
    be defined in a notebook or a function, and may hold lambdas and dot-dicts. ``pickle``,
    ``deepcopy`` and ``torch.save`` work on the dataset too.

    Args:
        dataset_or_class: A dataset, or a dataset's class. As a class decorator, it covers every
            instance.

    Returns:
        The same object or class.

    Raises:
        ArgumentError: The argument is a built-in value, such as a list or a dict.

    Example:
        >>> @mpdata.worker_safe
        ... class Rows(torch.utils.data.Dataset):
        ...     def __init__(self, path):
        ...         self.file = np.load(path)
        ...     def __len__(self):
        ...         return len(self.file["x"])
        ...     def __getitem__(self, index):
        ...         return self.file["x"][index]
        >>> np.savez("data.npz", x=[1, 2, 3, 4])
        >>> list(torch.utils.data.DataLoader(Rows("data.npz"), batch_size=2, num_workers=2))
        [tensor([1, 2]), tensor([3, 4])]
    """
    target: Any = dataset_or_class
    cls: Any = target if isinstance(target, type) else type(target)
    if cls.__module__ == "builtins":
        raise ArgumentError(
            f"worker_safe takes a dataset or its class, not a {cls.__name__}. "
            "Call it on the dataset that holds this value."
        )
    if target is not cls:
        return protect(target)
    make = cls.__new__

    # Wrapping __new__ reaches subclasses that skip __init__. The signature stays __init__'s.
    @functools.wraps(cls.__init__, assigned=(), updated=())
    def __new__(cls: type, *args: Any, **kwargs: Any) -> Any:
        plain = make is object.__new__
        return protect(make(cls) if plain else make(cls, *args, **kwargs))

    cls.__new__ = staticmethod(__new__)
    return dataset_or_class


def close_lazy_handles(dataset: object) -> None:
    """Close this process's handle of every ``lazy`` that the dataset holds."""
    seen = {id(type(dataset))}
    for _, value in walk(attributes(dataset), seen=seen, budget=200_000):
        if type(value) is Lazy:
            value.close()
