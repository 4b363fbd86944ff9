"""Ctrl-C and a scheduler's SIGTERM, put off until the run can save."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator

from tenon import distributed


@contextlib.contextmanager
def deferred_signals() -> Iterator[Callable[[], int]]:
    """Gives a function that all ranks call together: a signal that any has got, or else 0.

    A second Ctrl-C is not put off. SIGTERM always is, since launchers repeat it.
    """
    is_main, caught = threading.current_thread() is threading.main_thread(), 0
    earlier = {
        number: handler
        for number in (signal.SIGINT, signal.SIGTERM)
        if is_main and (handler := signal.getsignal(number)) not in (None, signal.SIG_IGN)
    }

    def note(number: int, _: object) -> None:
        nonlocal caught
        caught = number
        if number == signal.SIGINT:
            signal.signal(number, earlier[signal.SIGINT])

    try:
        for number in earlier:
            signal.signal(number, note)
        yield lambda: distributed.all_reduce(caught, "max")
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
