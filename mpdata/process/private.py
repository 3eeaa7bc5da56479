"""Every private name of another library that mpdata uses. Tests pin each one."""

import ctypes
import functools
import gc
import io
import logging
import os
import pickle
import select
import socket
import sys
import threading
import types
import weakref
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


def pillow_canvas(image: Any) -> Any:
    """Give an unloaded image the black pixel memory that it will be decoded into, and return it."""
    from PIL import Image

    image.im = canvas = Image.core.new(image.mode, image.size)
    return canvas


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


def try_pickling_for_process(value: object, is_left_out: Callable[[Any], bool]) -> None:
    """Raise what starting a process with this value would, such as the refusal of a pool.

    Values with reducers of their own are left out too, since those pass descriptors.
    """
    from multiprocessing import context

    class Trial(pickle.Pickler):
        def reducer_override(self, part: Any) -> Any:
            is_skipped = has_process_reducer(type(part)) or is_left_out(part)
            return (int, ()) if is_skipped else NotImplemented

    launching = context.get_spawning_popen()
    context.set_spawning_popen(types.SimpleNamespace(duplicate_for_child=int))  # type: ignore[arg-type]
    try:
        Trial(io.BytesIO()).dump(value)
    finally:
        context.set_spawning_popen(launching)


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


class ForkedWorker:
    """The arguments that a just forked child is about to call torch's worker loop with.

    Torch's loader runs no code of ours before that loop, and tells no fork hook who is forking.
    """

    def __init__(self, process: Any) -> None:
        self._process = process
        names = process._target.__code__.co_varnames
        self._args = dict(zip(names, process._args, strict=False))
        # Later releases of torch pass the dataset in a list, which the loop empties.
        self._holder = self._args.get("dataset_holder")
        self.dataset = self._holder[0] if self._holder else self._args["dataset"]
        self.count = self._args["num_workers"]
        self.collate_fn, self.init_fn = self._args["collate_fn"], self._args["init_fn"]

    @classmethod
    def find(cls) -> "ForkedWorker | None":
        """In a fork hook, the worker that this child is to be, or None for any other child."""
        frame: Any = sys._getframe(1)
        while frame and not frame.f_globals.get("__name__", "").endswith(".popen_fork"):
            frame = frame.f_back
        process = frame and frame.f_locals.get("process_obj")
        # A worker that forks a child of its own still has that frame on its stack.
        if not process or process is sys.modules["multiprocessing"].current_process():
            return None
        code = getattr(getattr(process, "_target", None), "__code__", None)
        names = code.co_varnames[: len(process._args)] if code else ()
        # The names also fit copies of torch's loop, such as torchdata's.
        needed = {"data_queue", "collate_fn", "init_fn", "num_workers"}
        has_dataset = "dataset" in names or "dataset_holder" in names
        return cls(process) if has_dataset and needed <= set(names) else None

    def replace_dataset(self, dataset: object) -> None:
        """Have the worker read this instead, and run no ``worker_init_fn``."""
        given = {"dataset_holder": [dataset]} if self._holder else {"dataset": dataset}
        self._process._args = tuple({**self._args, **given, "init_fn": None}.values())

    def add_to_errors(self, notes: Callable[[str], list[str]]) -> None:
        """Add ``notes(traceback)`` to the message of each error that the worker sends."""
        queue = self._args["data_queue"]
        put = queue.put

        def put_with_notes(message: Any, *args: Any, **kwargs: Any) -> None:
            if type(message) is tuple and type(error := message[-1]).__name__ == "ExceptionWrapper":
                error.exc_msg += "\n".join(notes(error.exc_msg))
            put(message, *args, **kwargs)

        queue.put = put_with_notes


def store_ports(held: Iterable[Any]) -> set[int]:
    """The ports of ``torch.distributed``'s TCP stores: the default group's, and any in ``held``."""
    c10d: Any = sys.modules.get("torch.distributed.distributed_c10d")
    if c10d is None:
        return set()
    ports = set()
    stores = [value for value in held if issubclass(type(value), c10d.Store)]
    for store in [*stores, c10d._get_default_store()] if c10d.is_initialized() else stores:
        while hasattr(store, "underlying_store"):
            store = store.underlying_store
        if hasattr(store, "port"):
            ports.add(store.port)
    return ports


def log_sockets() -> list[socket.socket]:
    """The unencrypted sockets of logging's socket and syslog handlers. It lists them privately."""
    handlers = [ref() for ref in list(getattr(logging, "_handlerList", ()))]
    held = (vars(one).get(name) for one in handlers if one for name in ("sock", "socket"))
    return [value for value in held if type(value) is socket.socket]


def before_each_pass(begin: Callable[[], None]) -> None:
    """In a worker, have ``begin`` called before each pass, or only now if torch allows no more.

    Torch's loop makes a fetcher for each pass. A loader that the dataset runs makes its own.
    """
    torch_data = sys.modules["torch.utils.data"]
    kinds: Any = getattr(torch_data, "_DatasetKind", None)
    if (stock := getattr(kinds, "create_fetcher", None)) is None:
        return begin()

    def create_fetcher(kind: object, dataset: object, *rest: Any, **options: Any) -> Any:
        if dataset is torch_data.get_worker_info().dataset:
            begin()
        return stock(kind, dataset, *rest, **options)

    kinds.create_fetcher = staticmethod(create_fetcher)


def next_in_steps(batches: Any, longest: float, on_silence: Callable[[float], None]) -> Any:
    """``next`` on torch's iterator, which waits for its workers a few seconds at a time.

    No step lasts over ``longest``. ``on_silence`` gets the seconds of each that brings nothing.
    """
    if (stock := getattr(batches, "_try_get_data", None)) is None:
        return next(batches)

    def try_get_data(timeout: float = min(5.0, longest)) -> Any:
        result = stock(timeout)
        if not result[0]:
            on_silence(timeout)
        return result

    batches._try_get_data = try_get_data
    try:
        return next(batches)
    finally:
        del batches._try_get_data  # The cycle would keep the workers of a dropped pass alive.


def notice_deaths(batches: Any) -> None:
    """Keep torch's iterator from waiting for the rest of a message whose worker has died.

    Torch relies on a signal for this, and gets none for the children of a forkserver.
    """
    reader: Any = getattr(getattr(batches, "_worker_result_queue", None), "_reader", None)
    if not hasattr(reader, "_recv") or not hasattr(select, "poll"):
        return
    workers, pipe = batches._workers, select.poll()
    pipe.register(reader.fileno(), select.POLLIN)

    def read(descriptor: int, size: int) -> bytes:
        while not pipe.poll(500):
            if any(worker.exitcode for worker in workers):
                raise EOFError("A worker died as it sent a batch.")  # Torch then names it.
        return os.read(descriptor, size)

    reader._recv = functools.partial(type(reader)._recv, weakref.proxy(reader), read=read)


def awaited_worker(batches: Any) -> tuple[int, int] | None:
    """The number and pid of the worker whose batch torch's iterator has waited longest for."""
    try:
        worker = batches._task_info[batches._rcvd_idx][0]
        return worker, batches._workers[worker].pid
    except (AttributeError, LookupError):
        return None


def options_in_url(file_system: Any, url: str) -> dict[str, Any]:
    """The arguments that a URL gives a file system of fsspec's, such as an FTP host.

    The public ``url_to_fs`` would also make the file system, on fsspec's own event loop.
    """
    return dict(file_system._get_kwargs_from_urls(url))


def abandon_pyav_converter() -> None:
    """In a forked child, make PyAV start another converter of pixels, with threads of its own.

    The parent's would wait for its threads for ever, also when it is freed, so it never is.
    """
    cache = getattr(sys.modules.get("av.video.frame"), "_thread_local", None)
    if (converter := getattr(cache, "reformatter", None)) is not None:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(converter))
        cache.reformatter = None  # type: ignore[union-attr]


def abandon_imports() -> None:
    """In a forked child, treat the imports that other threads were in the middle of as failed.

    Those threads are gone, so the next import of such a module would wait for ever.
    """
    locks = getattr(sys.modules["_frozen_importlib"], "_module_locks", {})
    for name, reference in locks.copy().items():
        if getattr(reference(), "owner", None) != threading.get_ident():
            locks.pop(name, None)
            if getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False):
                del sys.modules[name]


def around_fetch(
    dataset: object, around: Callable[[Callable[[Any], Any], Any], Any], batches: object = None
) -> None:
    """Have ``around(fetch, indices)`` make the dataset's batches, if torch allows.

    It applies to ``batches``, an iterator with no workers, or else to all of this worker.
    """
    module = sys.modules.get("torch.utils.data._utils.fetch")
    cls: Any = getattr(module, "_MapDatasetFetcher", None)
    if (stock := getattr(cls, "fetch", None)) is None:
        return

    def ours(self: Any, indices: Any) -> Any:
        if getattr(self, "dataset", None) is dataset and getattr(self, "auto_collation", False):
            return around(lambda indices: stock(self, indices), indices)
        return stock(self, indices)

    if batches is None:
        cls.fetch = ours
    elif isinstance(fetcher := getattr(batches, "_dataset_fetcher", None), cls):
        fetcher.__class__ = type(cls.__name__, (cls,), {"fetch": ours})


def holds_hdf5_lock() -> bool:
    """Whether h5py has called this thread's code, and so holds its one lock."""
    lock = getattr(sys.modules.get("h5py._objects"), "phil", None)
    return bool(getattr(lock, "_is_owned", bool)())
