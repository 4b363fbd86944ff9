"""TorchScript's queries and decorators. Tenon has no TorchScript, so code always runs as Python.

This is how PyTorch behaves with `PYTORCH_JIT=0`. Use `tenon.compile` to run faster.
"""

import typing
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, Final, TypeVar

from tenon.nn.module import Module

__all__ = [
    "Final",
    "ScriptModule",
    "annotate",
    "export",
    "ignore",
    "interface",
    "is_scripting",
    "is_tracing",
    "script",
    "script_if_tracing",
    "script_method",
    "unused",
]

T = TypeVar("T")


def is_scripting() -> bool:
    """Return False."""
    return False


def is_tracing() -> bool:
    """Return False. `compiler.is_compiling` tells whether Tenon's own tracer is running."""
    return False


def script(obj: T) -> T:
    """Return the function, class or module itself."""
    return obj


# These mark code for the TorchScript compiler, and do not change how Python runs it.
export = interface = script_if_tracing = script_method = unused = script
_overload = _overload_method = _script_if_tracing = script


def ignore(drop: Callable[..., Any] | bool = False) -> Any:
    """Leave a function as it is. Write `@ignore`, `@ignore()` or `@ignore(drop=True)`."""
    return script if isinstance(drop, bool) else drop


def annotate(the_type: Any, the_value: T) -> T:
    """Return `the_value`."""
    return the_value


class ScriptModule(Module):
    """A base class for modules with `script_method`s. It is an ordinary module."""


class _BroadcastingList:
    """The annotation of an argument that is one number, or a list with one for each dimension."""

    def __class_getitem__(cls, item: Any) -> Any:
        return item | list[item]


annotations = SimpleNamespace(
    **{name: getattr(typing, name) for name in ("Any", "Dict", "List", "Optional", "Tuple")},
    **{f"BroadcastingList{rank}": _BroadcastingList for rank in (1, 2, 3)},
)
