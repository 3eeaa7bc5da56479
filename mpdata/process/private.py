"""Every private name of another library that mpdata uses. Tests pin each one."""

import gc
import sys
import threading
from collections.abc import Callable, Iterable
from typing import Any


def collate_steps() -> dict[Any, Any] | None:
    """``default_collate``'s function for each type, or None if torch has moved it.

    Torch's docs tell users to change this table, but give it no public name.
    """
    try:
        from torch.utils.data._utils.collate import default_collate_fn_map
    except ImportError:
        return None
    return default_collate_fn_map


def fetch_with(dataset: object, fetch: Callable[[Any, list[Any], Any], Any]) -> None:
    """In a worker, have ``fetch(dataset, indices, collate_fn)`` make batches, if torch allows."""
    module = sys.modules.get("torch.utils.data._utils.fetch")
    fetcher: Any = getattr(module, "_MapDatasetFetcher", None)
    if (stock := getattr(fetcher, "fetch", None)) is None:
        return

    def ours(self: Any, indices: Any) -> Any:
        is_ours = getattr(self, "dataset", None) is dataset and type(indices) is list
        if is_ours and getattr(self, "auto_collation", False) and hasattr(self, "collate_fn"):
            return fetch(dataset, indices, self.collate_fn)
        return stock(self, indices)

    fetcher.fetch = ours


PERSISTENT_ITERATOR = "_iterator"
"""Where torch's loader keeps its persistent workers. Lightning ends them by setting it to None."""


def forkserver_preload() -> list[str]:
    """The modules that the forkserver is to import. The public API can only replace them."""
    from multiprocessing import forkserver

    return list(getattr(getattr(forkserver, "_forkserver", None), "_preload_modules", ["__main__"]))


def forget_forkserver() -> None:
    """In a forked child, let go of the parent's server, which a child cannot use."""
    from multiprocessing import forkserver

    vars(forkserver._forkserver).update(vars(forkserver.ForkServer()))


def has_process_reducer(cls: type) -> bool:
    """Whether multiprocessing pickles the class in a way of its own, as it does a tensor."""
    from multiprocessing.reduction import ForkingPickler

    return cls in ForkingPickler._extra_reducers  # type: ignore[attr-defined]


def renew_locks(zip_files: Iterable[Any]) -> None:
    """In a forked child, replace the locks that a thread of the parent may have held."""
    sound_file: Any = getattr(sys.modules.get("soundfile"), "SoundFile", None)
    if hasattr(sound_file, "_sf_error_lock"):
        sound_file._sf_error_lock = threading.Lock()
    for archive in zip_files:
        archive._lock = threading.RLock()


def converts(cursor: object) -> bool:
    """Whether a SQLite cursor has a converter for a column of its query, even with no rows."""
    return any(type(part) is list and any(part) for part in gc.get_referents(cursor))


def tensor_version(tensor: Any) -> int:
    """A number that grows with each change in place. An inference tensor keeps none."""
    return 0 if tensor.is_inference() else int(tensor._version)


def skip_main_when(condition: Callable[[], bool]) -> None:
    """Keep new processes from importing the main script, whenever the condition holds.

    The only other way is to replace ``sys.modules["__main__"]``, which every thread would see.
    """
    from multiprocessing import spawn

    stock = spawn.get_preparation_data

    def get_preparation_data(name: str) -> dict[str, Any]:
        data = stock(name)
        if condition():
            data.pop("init_main_from_name", None)
            data.pop("init_main_from_path", None)
        return data

    spawn.get_preparation_data = get_preparation_data


def take_function_globals(state: Any) -> dict[str, Any]:
    """Remove the globals from the state that cloudpickle gives a function, and return them."""
    used, state[1]["__globals__"] = state[1]["__globals__"], {}
    return dict(used)
