"""The kinds of open handle that mpdata knows, with one file for each library."""

import functools
import io
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO, Protocol

from mpdata.errors import unreadable
from mpdata.plugins import Registry

Recipe = tuple[Callable[..., Any], tuple[object, ...]]


class HandleKind(Protocol):
    """What the loader, ``check`` and ``migrate`` know about one kind of handle.

    To add a kind, subclass this in a file of this package and decorate it with ``KINDS.register``.
    Every member has a default. A kind that sets only ``label``, ``classes`` and ``openers`` is
    reported, and one that also defines ``recipe`` works in workers. Import a third-party library
    inside the methods, because every kind is loaded whether or not its library is installed.
    """

    label: str = "handle"  # What a message about source code calls it.
    classes: Sequence[str] = ()  # Each is "package.Class", with the top-level package only.
    openers: Sequence[str] = ()  # The full names of the calls that open one in source code.
    parts: Sequence[str] = ()  # Methods and attributes whose results need the handle to stay open.
    reads_from: Sequence[str] = ()  # The attributes that hold the file or handle underneath it.
    suffixes: tuple[str, ...] = ()  # The lower-case endings of the paths that ``open`` takes.
    opens_streams: bool = False  # Whether ``open`` also takes a seekable stream.
    seeks: bool = True  # Whether forked readers move one another's position.
    pickles: bool = False  # Whether plain pickle accepts it.
    tracks_changes: bool = False  # Whether the library copes with a file that changes while open.

    @property
    def reopens(self) -> bool:
        """Whether mpdata gives each worker its own handle. If not, the user needs ``lazy``."""
        return type(self).recipe is not HandleKind.recipe

    def recipe(self, handle: Any) -> Recipe | None:
        """A function and arguments that open the handle again, or None to pickle it as usual.

        Raise OSError, with the reason, if it cannot be reopened. Stored pickles name the function.
        """
        return None

    def matches(self, path: str) -> bool:
        """Whether ``open_by_suffix`` should open the path as this kind."""
        return path.lower().endswith(self.suffixes)

    def open(self, source: Any) -> object:
        """Open a path, or a stream if ``opens_streams`` is set, for reading only."""
        raise OSError(f"{type(self).__name__} has suffixes, but does not define open()")

    def close(self, handle: Any) -> None:
        """Close a cached handle, when its dataset is closed."""
        if hasattr(type(handle), "close"):
            handle.close()

    def threaded_methods(self, handle: Any) -> Sequence[str]:
        """The methods that would wait for threads of its own, which a forked worker lacks."""
        return ()

    def file_name(self, handle: Any, inner: list[object]) -> str | None:
        """The name of its file, or "" if that is unknown. ``inner`` is all that the handle holds.

        Return None, or raise any error, if a fork would share nothing, as when it is closed.
        """
        if not self.reads_from:
            return ""
        raw = next(part for part in inner if isinstance(part, io.FileIO))
        return str(raw.name) if raw.fileno() > 2 else None

    def mode(self, handle: Any) -> str:
        """The mode that it is open in, in the letters of ``open``. Any error means unknown."""
        return handle.mode

    def is_safe_to_share(self, handle: Any, names_used: set[str]) -> bool:
        """Whether sharing it is likely to be harmless, given the names in the dataset's code."""
        return not self.seeks and not self.tracks_changes  # A database has state to share, too.

    def advice(self, name: str) -> str:
        """The fix that ``check`` gives for a handle of the named class, or "" for the usual one."""
        lazily = f"Open it with mpdata.lazy({name}, path), so that each worker has one."
        return "" if self.reopens else lazily


KINDS: Registry[HandleKind] = Registry(__name__)


def kind_of(value: object) -> HandleKind | None:
    """The kind of handle that the value is, or None. It imports none of the libraries."""
    return _recognise(type(value), KINDS.members)[0]  # type: ignore[arg-type]


def threaded_methods(value: object) -> Sequence[str]:
    """The methods of any value that would hang in a forked worker, as far as its kind can tell."""
    try:
        return kind.threaded_methods(value) if (kind := kind_of(value)) else ()
    except Exception:  # Each library has its own error for a closed handle.
        return ()


def recipe(value: object) -> Recipe | None:
    """How to open a handle again, or None to pickle the value as usual."""
    kind, is_library_class = _recognise(type(value), KINDS.members)  # type: ignore[arg-type]
    # Reopening a user's subclass would give an object of the library's class instead.
    return kind.recipe(value) if kind and is_library_class else None


@functools.lru_cache(maxsize=1024)
def _recognise(cls: type, registered: object) -> tuple[HandleKind | None, bool]:
    """``registered`` is only part of the cache's key, so that a later registration is seen."""
    for base in cls.__mro__:
        name = f"{_package(base)}.{base.__name__}"
        for kind in KINDS:
            if name in kind.classes:
                return kind, _package(cls) in (_package(base), "mpdata")
    return None, False


def _package(cls: type) -> str:
    return str(getattr(cls, "__module__", "")).partition(".")[0]


def open_by_suffix(path: str, file: BinaryIO | None = None) -> Any:
    """A read-only handle of the kind that the suffix names, over ``file`` if that is given."""
    kind = next(kind for kind in KINDS if kind.matches(path))
    if file is not None and not kind.opens_streams:
        raise unreadable(path, f"this {kind.label} needs a local file. Copy it to a local disk.")
    return kind.open(path if file is None else file)


def require_read_only(is_read_only: bool) -> None:
    if not is_read_only:
        raise OSError("it is open for writing, and two processes would damage the file")


class ClosedFile(io.BytesIO):
    """What a closed handle of any kind becomes in a worker."""

    def __reduce__(self) -> Recipe:
        return closed_file, ()


def closed_file() -> io.BytesIO:
    with ClosedFile() as file:
        return file
