"""Run functions at every fork, without losing a Ctrl-C.

Python only prints what a fork hook raises, so a Ctrl-C would cut a hook short and then vanish.
It is held back while the hooks run, and sent again afterwards.
"""

import _thread
import contextlib
import functools
import os
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

Hook = Callable[[], object]

_hooks: list[tuple[Hook, Hook, Hook]] = []
_handler: list[Any] = []  # The program's handler of Ctrl-C, while ours is in its place.
_interrupted: set[int] = set()  # The ids of the processes that are owed a Ctrl-C.


def on_fork(before: Hook, in_parent: Hook, in_child: Hook) -> None:
    """Like ``os.register_at_fork``. It does nothing a second time, or where there is no fork."""
    if (before, in_parent, in_child) in _hooks or not hasattr(os, "register_at_fork"):
        return
    _hooks.append((before, in_parent, in_child))
    if _hooks[0] == (before, in_parent, in_child):
        os.register_at_fork(
            before=functools.partial(_run, 0),
            after_in_parent=functools.partial(_finish, 1),
            after_in_child=functools.partial(_finish, 2),
        )
        next(holder := _hold_interrupts())
        os.register_at_fork(before=holder.__next__)  # The newest runs first.


def _hold_interrupts() -> Iterator[None]:
    """It is a generator so as to resume inside ``try``, which a function must first reach."""
    has_started = False
    while True:
        try:
            while True:
                if has_started and _is_main_thread() and callable(signal.getsignal(signal.SIGINT)):
                    _handler.append(signal.signal(signal.SIGINT, _note_interrupt))
                has_started = True
                yield
        except (KeyboardInterrupt, SystemExit):
            _note_interrupt()


def _note_interrupt(*details: object) -> None:
    _interrupted.add(os.getpid())


def _is_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def _run(step: int) -> None:
    with contextlib.ExitStack() as stack:  # It runs the rest even if one raises.
        for hooks in _hooks:
            stack.callback(hooks[step])


def _finish(step: int) -> None:
    try:
        _run(step)
    finally:
        if _is_main_thread():
            if _handler:
                signal.signal(signal.SIGINT, _handler[0])
                _handler.clear()
            if os.getpid() in _interrupted:
                _interrupted.clear()
                # From this thread, it would be raised in this hook again.
                _thread.start_new_thread(signal.pthread_kill, (_thread.get_ident(), signal.SIGINT))
