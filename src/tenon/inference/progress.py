"""Tells the user of a slow command how far it has come."""

import contextlib
import contextvars
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")

# The seconds between two lines. A command that finishes sooner prints none.
_INTERVAL = 5.0

_listener = contextvars.ContextVar[Callable[[str], None] | None]("progress", default=None)


@contextlib.contextmanager
def show_progress(log: Callable[[str], None]) -> Iterator[None]:
    """Within this context, `log` gets a line about the current step every few seconds."""
    last_time = time.monotonic()

    def log_if_due(line: str) -> None:
        nonlocal last_time
        if time.monotonic() - last_time >= _INTERVAL:
            log(line)
            last_time = time.monotonic()

    token = _listener.set(log_if_due)
    try:
        yield
    finally:
        _listener.reset(token)


def report_progress(step: str, index: int, total: int) -> None:
    """Say that a step has reached item `index`, counted from 0."""
    if listener := _listener.get():
        listener(f"{step} {index + 1} of {total}")


def with_progress(step: str, items: Sequence[T]) -> Iterator[T]:
    """Yield the items, and report each as it starts."""
    for index, item in enumerate(items):
        report_progress(step, index, len(items))
        yield item
