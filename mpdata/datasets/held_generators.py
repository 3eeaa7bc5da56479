"""Seed the random generators that a transform holds."""

import contextlib
import os
import weakref
from collections.abc import Iterator

from mpdata.datasets.seeds import mix
from mpdata.process.generators import Generator, held_by
from mpdata.process.locks import process_lock


def reseed(held: dict[str, Generator], bits: int) -> None:
    """Give each generator a stream of its own, which depends on the bits and on its path."""
    for path, generator in held.items():
        generator.reseed(mix(path, 0, 0, bits))


@contextlib.contextmanager
def seeded(held: dict[str, Generator], bits: int) -> Iterator[None]:
    """Reseed the generators, then put them back, since other code may draw from them too."""
    with process_lock("generators"):
        before = [(generator, generator.get_state()) for generator in held.values()]
        try:
            reseed(held, bits)
            yield
        finally:
            for generator, state in before:
                generator.set_state(state)


class _Searched:
    """What a transform held when it was last searched."""

    def __init__(self, transform: object) -> None:
        self.held: dict[str, Generator] = {}
        self.times: dict[tuple[int, int], int] = {}  # By process and epoch.
        try:
            weakref.finalize(transform, _searched.pop, id(transform), None).atexit = False
        except TypeError:
            self.transform = transform  # This keeps its id from going to another object.


# By the transform's id, since thousands of datasets may share one, and it may not be hashable.
_searched: dict[int, _Searched] = {}


def generators_of(transform: object, epoch: int) -> dict[str, Generator]:
    """The generators that a transform holds.

    It is searched before its first two calls in each process and epoch. So a generator is found
    even if it was added since the last epoch, or is made in the first call.
    """
    searched = _searched.get(id(transform))
    if searched is None:
        searched = _searched[id(transform)] = _Searched(transform)
    when = os.getpid(), epoch
    if (times := searched.times.get(when, 0)) < 2:
        searched.held = held_by({"transform": transform})
        searched.times[when] = times + 1
    return searched.held
