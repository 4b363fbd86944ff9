"""PyTorch's lists of classes that a checkpoint may hold.

`tenon.load` never builds an object of a class that a file names, so listing a class allows nothing:
a file that holds one is still refused, by the name of the class.
"""

import contextlib
from collections.abc import Sequence
from typing import Any

__all__ = ["add_safe_globals", "safe_globals"]


def add_safe_globals(safe_globals: Sequence[Any]) -> None:
    """Allow nothing more. `tenon.load` reports each class that it refuses."""


def safe_globals(safe_globals: Sequence[Any]) -> contextlib.AbstractContextManager[None]:
    """The form of `add_safe_globals` for a `with` block."""
    return contextlib.nullcontext()
