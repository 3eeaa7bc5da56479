"""Protect an object: repair its handles after a fork, and carry it through any pickler."""

import contextlib
import copyreg
import os
from collections.abc import Callable
from typing import Any, TypeVar

from mpdata.process import descriptors, protected, transfer
from mpdata.process.fork import repairs
from mpdata.process.protected import is_protected as is_protected

T = TypeVar("T")


def protect(value: T) -> T:
    """Protect the value and return it. Other instances of its class pickle as before."""
    cls = type(value)
    if not protected.own_reducers:
        repairs.install()
    if cls not in protected.own_reducers:
        protected.own_reducers[cls] = copyreg.dispatch_table.get(cls)
        copyreg.pickle(cls, transfer.reduce)
    protected.add(value, make_protected)
    with contextlib.suppress(OSError):
        descriptors.folders.add(os.getcwd())
    return value


def make_protected(make: Callable[..., T], args: tuple[Any, ...]) -> T:
    return protect(make(*args))
