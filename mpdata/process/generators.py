"""Find, read and reseed the random generators that objects hold.

Every worker gets a copy of such a generator, and the parent's own never advances. So unless it is
reseeded, each worker and each epoch draws the same numbers.
"""

import abc
import functools
import hashlib
import itertools
import pickle
import random
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mpdata.process.walk import ATOMS, sample_size, walk

STRETCH, MOST_OBJECTS = 1600, 200_000  # Of one walk in a thorough search, and of all its walks.
QUICK = 100  # The budget for a look at one item.
HUGE = 10_000  # The length from which a container is taken for data, whatever its items are.
PLAIN_DATA = (*ATOMS, dict, list, tuple, np.ndarray)
FIRST_DRAW, LARGEST_DRAW = 1 << 12, 1 << 16


class Generator(abc.ABC):
    """One library's generator, behind the few operations that mpdata needs."""

    def __init__(self, source: Any) -> None:
        self.source = source

    @abc.abstractmethod
    def get_state(self) -> Any:
        """A copy of the state, made of plain values and arrays."""

    @abc.abstractmethod
    def set_state(self, state: Any) -> None:
        """Go back to a state that ``get_state`` gave."""

    @abc.abstractmethod
    def reseed(self, bits: int) -> None:
        """Start, in place, the stream that these 64 well-mixed bits select."""

    @staticmethod
    @abc.abstractmethod
    def replay(state: Any) -> Any:
        """A function that draws the next ``n`` raw words from a new generator in that state."""


class PythonGenerator(Generator):
    """It calls the methods of ``random.Random`` itself, since a subclass's may do anything."""

    def get_state(self) -> Any:
        return random.Random.getstate(self.source)

    def set_state(self, state: Any) -> None:
        random.Random.setstate(self.source, state)

    def reseed(self, bits: int) -> None:
        random.Random.seed(self.source, bits)

    @staticmethod
    def replay(state: Any) -> Any:
        twin = random.Random(0)
        twin.setstate(state)
        return lambda count: np.frombuffer(twin.randbytes(4 * count), "<u4")


class NumpyGenerator(Generator):
    """A bit generator, which holds the whole state of a ``numpy.random.Generator``."""

    def get_state(self) -> Any:
        return self.source.state

    def set_state(self, state: Any) -> None:
        self.source.state = state

    def reseed(self, bits: int) -> None:
        cls = type(self.source)
        if cls is np.random.PCG64:  # The default kind. This is ten times as quick as a new one.
            state = {"state": bits << 64 | bits, "inc": bits * 0x9E3779B97F4A7C15 | 1}
            self.set_state(
                {"bit_generator": "PCG64", "state": state, "has_uint32": 0, "uinteger": 0}
            )
        else:
            self.set_state(cls(bits).state)

    @staticmethod
    def replay(state: Any) -> Any:
        twin = getattr(np.random, state["bit_generator"])(0)
        twin.state = state
        return twin.random_raw


class NumpyRandomState(NumpyGenerator):
    def get_state(self) -> Any:
        return self.source.get_state(legacy=False)

    def set_state(self, state: Any) -> None:
        if state["bit_generator"] == "MT19937":  # numpy reads a list far quicker than an array.
            state = {**state, "state": {**state["state"], "key": state["state"]["key"].tolist()}}
        self.source.set_state(state)

    def reseed(self, bits: int) -> None:
        try:
            self.source.seed(divmod(bits, 1 << 32))
        except TypeError:  # Only the default bit generator can be seeded in place.
            cls = getattr(np.random, self.get_state()["bit_generator"])
            self.set_state(cls(bits).state)


class TorchGenerator(Generator):
    def get_state(self) -> Any:
        return self.source.get_state().numpy()

    def set_state(self, state: Any) -> None:
        self.source.set_state(sys.modules["torch"].from_numpy(state))

    def reseed(self, bits: int) -> None:
        self.source.manual_seed(bits)

    @staticmethod
    def replay(state: Any) -> Any:
        torch = sys.modules["torch"]
        twin = torch.Generator().set_state(torch.from_numpy(state))
        empty = functools.partial(torch.empty, dtype=torch.int32, device="cpu")
        return lambda count: empty(count).random_(generator=twin).numpy()


def as_generator(value: Any) -> Generator | None:
    """The value as a ``Generator``, or None if it is no generator that can be seeded."""
    cls, torch = type(value), sys.modules.get("torch")
    if issubclass(cls, random.Random):
        return None if issubclass(cls, random.SystemRandom) else PythonGenerator(value)
    if issubclass(cls, np.random.Generator):
        return NumpyGenerator(value.bit_generator)
    if issubclass(cls, np.random.BitGenerator):
        return NumpyGenerator(value)
    if issubclass(cls, np.random.RandomState):
        return NumpyRandomState(value)
    if torch is not None and issubclass(cls, torch.Generator) and value.device.type == "cpu":
        return TorchGenerator(value)
    return None


def state_digest(state: Any) -> str:
    """A short text that is equal for equal states, in any process."""
    return hashlib.blake2b(pickle.dumps(state), digest_size=16).hexdigest()


def global_generators() -> dict[str, Any]:
    """The generators that torch seeds in each worker, by the name of their module."""
    return {
        "random": random.random.__self__,  # type: ignore[attr-defined]
        "numpy.random": np.random.random.__self__,  # type: ignore[attr-defined]
        "torch": getattr(sys.modules.get("torch"), "default_generator", None),
    }


def held_by(roots: dict[str, object], budget: int | None = None) -> dict[str, Generator]:
    """Each generator under the named roots, by its attribute path. Global ones are left out.

    With a ``budget`` the search is quick, and visits only that many objects under each root.
    """
    found: dict[str, Generator] = {}
    numpy_bits = np.random.get_bit_generator()  # type: ignore[attr-defined]
    known = set(map(id, [*global_generators().values(), numpy_bits]))
    for name, root in roots.items():
        held = walk(root, name, budget=budget) if budget else _search(root, name)
        for path, value in itertools.islice(held, MOST_OBJECTS):
            if (generator := as_generator(value)) and id(generator.source) not in known:
                known.add(id(generator.source))
                found[f"{path} ({len(found)})" if path in found else path] = generator
    return found


def _search(root: object, name: str) -> Iterator[tuple[str, Any]]:
    """Join walks with a budget, so that only the items of long containers of data are skipped."""
    roots = [(name, root)]
    seen: set[int] = set()
    for name, root in roots:
        seen.discard(id(root))
        visited = list(walk(root, name, seen, budget=STRETCH))
        yield from visited
        if len(visited) == STRETCH:  # The walk was cut short, so go on from all that it reached.
            roots += visited[1:]
        for path, value in visited:
            roots += _items_beyond_the_sample(path, value, seen)


def _items_beyond_the_sample(path: str, value: Any, seen: set[int]) -> list[tuple[str, Any]]:
    """The unseen items of a long container, unless its first is data that holds no generator."""
    base: Any = next((cls for cls in (list, tuple, dict) if issubclass(type(value), cls)), None)
    if base is None or base.__len__(value) <= sample_size(STRETCH):
        return []
    pairs = iter(dict.items(value)) if base is dict else enumerate(base.__iter__(value))
    _, first = next(pairs)
    is_data = issubclass(type(first), PLAIN_DATA) or base.__len__(value) > HUGE
    if is_data and not held_by({"": first}, QUICK):
        return []
    return [
        (f"{path}[{repr(key) if issubclass(type(key), ATOMS) else '...'}]", item)
        for key, item in list(pairs)
        if id(item) not in seen and not issubclass(type(item), ATOMS)
    ]


def were_drawn(changes: Sequence[tuple[type[Generator], Any, Any]], seconds: float) -> list[bool]:
    """For each kind of generator and two of its states, whether draws alone led to the second.

    Otherwise it was reseeded. This replays each stream from the first state, and looks for the
    words that follow the second. It gives up after ``seconds`` of this thread's time.
    """
    searches = {n: _replay_until(*change) for n, change in enumerate(changes)}
    drawn, end = [False] * len(changes), time.thread_time() + seconds
    while searches:
        for n, search in list(searches.items()):
            if (outcome := next(search, None)) is not False:
                drawn[n] = bool(outcome)
                del searches[n]
        if time.thread_time() > end:
            break
    return drawn


def _replay_until(kind: type[Generator], before: Any, after: Any) -> Iterator[bool]:
    """Yield, for each further stretch of the stream, whether ``after`` lies in it."""
    try:
        draw, wanted, count = kind.replay(before), kind.replay(after)(2), FIRST_DRAW
    except AttributeError:  # The bit generator is not one of numpy's own.
        return
    words = draw(1)
    while True:
        words = np.concatenate([words[-1:], draw(count)])
        yield bool((words[1:][words[:-1] == wanted[0]] == wanted[1]).any())
        count = min(2 * count, LARGEST_DRAW)
