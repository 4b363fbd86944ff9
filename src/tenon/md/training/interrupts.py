"""Defers Ctrl-C and a scheduler's SIGTERM until the run can save a checkpoint."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator

from tenon import distributed


@contextlib.contextmanager
def deferred_signals() -> Iterator[Callable[[], int]]:
    """Yields a collective function that returns a signal that any rank has received, or 0.

    A second Ctrl-C acts at once. SIGTERM is always deferred, because launchers send it repeatedly.
    """
    caught = 0
    previous_handlers = {}
    # Only the main thread may set signal handlers.
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            handler = signal.getsignal(number)
            if handler not in (None, signal.SIG_IGN):
                previous_handlers[number] = handler

    def record_signal(number: int, _: object) -> None:
        nonlocal caught
        caught = number
        if number == signal.SIGINT:
            signal.signal(number, previous_handlers[signal.SIGINT])

    try:
        for number in previous_handlers:
            signal.signal(number, record_signal)
        yield lambda: distributed.all_reduce(caught, "max")
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
