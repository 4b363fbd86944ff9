"""Keeps the garbage collector from disturbing a trace, and from slowing it."""

import contextlib
import gc
import sys
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def pause_collections() -> Iterator[None]:
    """Turn the garbage collector off within the block.

    Building a graph makes many objects that stay alive, which each collection would scan.
    """
    was_enabled = gc.isenabled()
    # If another thread has turned it off, only that thread turns it on again.
    if was_enabled:
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextlib.contextmanager
def suspend_during_collections(hook: Any) -> Iterator[None]:
    """Within the block, remove the profile function `hook` while its thread collects garbage.

    A collection can start at any allocation, and runs finalizers and `gc.callbacks` of unrelated
    libraries. If one of them read the clock or changed a dict, the trace would seem not to be
    reusable.
    """
    is_suspended = False

    def suspend(phase: str, details: Any) -> None:
        nonlocal is_suspended
        if phase == "start" and sys.getprofile() is hook:
            is_suspended = True
            sys.setprofile(None)

    def resume(phase: str, details: Any) -> None:
        nonlocal is_suspended
        if phase == "stop" and is_suspended:
            is_suspended = False
            sys.setprofile(hook)

    # Python calls the callbacks in order in both phases, so these two enclose all others.
    gc.callbacks.insert(0, suspend)
    gc.callbacks.append(resume)
    try:
        yield
    finally:
        gc.callbacks.remove(suspend)
        gc.callbacks.remove(resume)
