"""``lazy``: a stand-in for a handle."""

import os
from collections.abc import Callable
from typing import Any

from mpdata.errors import ArgumentError, MpdataError, ReadError
from mpdata.process.handles import Handles
from mpdata.process.registry import protect


def lazy(opener: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Open a file or connection on first use, separately in each process and thread.

    Write ``lazy(opener, *args)`` where you would write ``opener(*args)``, as in
    ``self.db = mpdata.lazy(lmdb.open, path, readonly=True, lock=False)``. The opener may run many
    times, so it should open things for reading only.

    Args:
        opener: The function or class that opens the handle.
        *args: The opener's positional arguments.
        **kwargs: The opener's keyword arguments.

    Returns:
        A picklable stand-in for the handle. It forwards attributes, indexing, ``len``, ``in``,
        iteration, calls and ``with``. Its ``close()`` closes the handle in this process, and the
        next use opens it again.

    Raises:
        ArgumentError: ``opener`` is not callable.
        ReadError: The opener fails. This is raised on first use, and not by ``lazy`` itself.

    Example:
        >>> np.savez("data.npz", x=[1, 2, 3])
        >>> file = mpdata.lazy(np.load, "data.npz")  # nothing is opened yet
        >>> file["x"]
        array([1, 2, 3])
        >>> file.close()
    """
    if not callable(opener):
        raise ArgumentError(
            f"opener must be callable, not {opener!r}. "
            "Write lazy(open, path) instead of lazy(open(path))."
        )
    return protect(Lazy(opener, args, kwargs, os.getcwd()))


class Lazy:
    """What ``lazy`` returns. Only ``close`` is public, so as not to hide the handle's names."""

    __slots__ = ("__weakref__", "_handles", "_recipe")

    def __init__(
        self, opener: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], folder: str
    ) -> None:
        self._recipe = (opener, args, kwargs, folder)
        self._handles = Handles()

    def _get(self) -> Any:
        return self._handles.get(None, self._open)

    def _open(self) -> Any:
        opener, args, kwargs, folder = self._recipe
        if folder != os.getcwd():
            args = (*(_anchored(arg, folder) for arg in args[:1]), *args[1:])
            kwargs = {
                k: _anchored(v, folder) if k in PATH_KEYWORDS else v for k, v in kwargs.items()
            }
        try:
            return opener(*args, **kwargs)
        except MpdataError:
            raise
        except Exception as error:
            path = next((os.fspath(a) for a in args if isinstance(a, str | os.PathLike)), None)
            raise ReadError(f"Cannot open {self!r}: {error}", path) from error

    def close(self) -> None:
        self._handles.close()

    def __getattr__(self, name: str) -> Any:
        # Tools probe for special names, and that must not open the file.
        if name.startswith(("__", "_ipython_", "_repr_")) and not name.startswith("__array"):
            raise AttributeError(name)
        return getattr(self._get(), name)

    def __getitem__(self, key: object) -> Any:
        return self._get()[key]

    def __len__(self) -> int:
        return len(self._get())

    def __bool__(self) -> bool:
        return True

    def __contains__(self, key: object) -> bool:
        return key in self._get()

    def __iter__(self) -> Any:
        return iter(self._get())

    def __next__(self) -> Any:
        return next(self._get())

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._get()(*args, **kwargs)

    def __enter__(self) -> Any:
        return self._get().__enter__()

    def __exit__(self, *exception: object) -> Any:
        try:
            return self._get().__exit__(*exception)
        finally:
            self._handles.release(this_thread=True)  # most handles are closed by now

    def __reduce__(self) -> tuple[Any, ...]:
        return Lazy, self._recipe

    def __repr__(self) -> str:
        opener, args, kwargs, _ = self._recipe
        parts = [*map(repr, args), *(f"{key}={value!r}" for key, value in kwargs.items())]
        return f"lazy({', '.join([getattr(opener, '__name__', repr(opener)), *parts])})"


PATH_KEYWORDS = ("path", "file", "filename", "name", "database")


def _anchored(value: object, folder: str) -> object:
    """Resolve a relative path from the folder before a ``chdir``. Other values are unchanged."""
    if isinstance(value, str | os.PathLike) and os.fspath(value):
        path = os.path.join(folder, value)
        if os.path.exists(path):
            return type(value)(path)  # type: ignore[call-arg]
    return value
