"""The state of the current trace, for the layers below the tracer in `tenon.graph.tracing`."""

from __future__ import annotations

import functools
import linecache
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, NamedTuple, ParamSpec

if TYPE_CHECKING:
    from tenon.graph.tracing.tracer import Tracer

P = ParamSpec("P")

PACKAGE_DIRECTORY = f"{Path(__file__).parent.parent}/"


class _ThreadState(threading.local):
    tracer: Tracer | None = None
    # The number of ops and gradient rules that are running, one inside the other.
    depth = 0


current = _ThreadState()


def at_every_call(function: Callable[P, None]) -> Callable[P, None]:
    """Decorate a function so that a compiled function runs it at each call, not while tracing."""

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> None:
        if current.tracer:
            return current.tracer.defer(functools.partial(function, *args, **kwargs))
        return function(*args, **kwargs)

    return wrapper


class SourceLine(NamedTuple):
    file: str
    number: int

    def __str__(self) -> str:
        text = linecache.getline(self.file, self.number).strip()
        return f"{self.file}:{self.number}" + (f" (`{text}`)" if text else "")


def user_stack_level() -> int:
    """The `stacklevel` at which the caller's warning names the innermost line outside Tenon."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and frame.f_code.co_filename.startswith(PACKAGE_DIRECTORY):
        frame, level = frame.f_back, level + 1
    return level


def find_user_line() -> SourceLine:
    """The innermost running line that is not in Tenon."""
    frame: FrameType = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(PACKAGE_DIRECTORY):
        frame = frame.f_back
    return SourceLine(frame.f_code.co_filename, frame.f_lineno)
