"""The registry behind each seam: stores, decoders, list dialects and handle kinds."""

import importlib
import pkgutil
from collections.abc import Iterator
from typing import Generic, TypeVar

T = TypeVar("T")


class Registry(Generic[T]):
    """One instance of each class that is decorated with ``register``.

    The first use imports every module of the package, so a new file there needs no other change.
    Members come in order of their ``priority`` attribute, highest first. The default is 0.
    """

    def __init__(self, package: str) -> None:
        self._package = package
        self._is_loaded = False
        self.members: tuple[T, ...] = ()

    def register(self, cls: type[T]) -> type[T]:
        """A class that is defined again, as when its module is reloaded, replaces itself."""
        members = (*(one for one in self.members if repr(type(one)) != repr(cls)), cls())
        self.members = tuple(sorted(members, key=lambda one: -getattr(one, "priority", 0)))
        return cls

    def __iter__(self) -> Iterator[T]:
        if not self._is_loaded:
            for module in pkgutil.iter_modules(importlib.import_module(self._package).__path__):
                importlib.import_module(f"{self._package}.{module.name}")
            self._is_loaded = True
        return iter(self.members)
