"""Make Pillow refuse truncated images, whatever another library has told it."""

import contextlib
import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field


@dataclass
class _Decodes:
    """The decodes now running in one process."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    running: int = 0
    was_lenient: bool = False


# By pid: a forked child must not wait for a thread that exists only in its parent.
_decodes: dict[int, _Decodes] = {}


@contextlib.contextmanager
def strict_pillow() -> Iterator[None]:
    """Suspend ``LOAD_TRUNCATED_IMAGES``, which has no counterpart for a single image.

    Some libraries set it on import, and Pillow then returns damaged images half filled.
    """
    from PIL import ImageFile

    state = _decodes.setdefault(os.getpid(), _Decodes())
    with state.lock:
        state.running += 1
        if ImageFile.LOAD_TRUNCATED_IMAGES:
            ImageFile.LOAD_TRUNCATED_IMAGES, state.was_lenient = False, True
    try:
        yield
    finally:
        with state.lock:
            state.running -= 1
            if state.was_lenient and not state.running:
                ImageFile.LOAD_TRUNCATED_IMAGES, state.was_lenient = True, False
