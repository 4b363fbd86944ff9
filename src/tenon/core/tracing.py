"""What the layers below the tracer tell it. `tenon.graph` supplies the tracer itself."""

from __future__ import annotations

import functools
import linecache
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, ParamSpec

if TYPE_CHECKING:
    from tenon.graph.tracer import Tracer

P = ParamSpec("P")

PACKAGE_DIRECTORY = f"{Path(__file__).parent.parent}/"


class _Current(threading.local):
    tracer: Tracer | None = None
    # How many ops, or backward passes, enclose the code that is being traced.
    depth = 0


current = _Current()


def at_every_call(function: Callable[P, None]) -> Callable[P, None]:
    """Make a function of plain Python run at each call of a compiled one, not in its trace."""

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> None:
        if current.tracer:
            return current.tracer.defer(functools.partial(function, *args, **kwargs))
        return function(*args, **kwargs)

    return wrapper


def users_line() -> str:
    """The innermost line outside Tenon that is running, with its text."""
    frame: FrameType = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(PACKAGE_DIRECTORY):
        frame = frame.f_back
    file, line = frame.f_code.co_filename, frame.f_lineno
    text = linecache.getline(file, line).strip()
    return f"{file}:{line}" + (f" (`{text}`)" if text else "")
