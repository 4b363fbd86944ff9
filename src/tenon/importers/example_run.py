"""Sizes that come from data, such as the number of boxes that a detector keeps.

A trace needs an example value for each such size. It gets realistic ones from an example run: one
eager run of the model, which is made only if the trace meets such a size.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

from tenon.core.tensor import Tensor
from tenon.core.tracing import current
from tenon.ops import control

# The example of each size. Its key identifies a node, and counts the sizes that the node asked for.
SizeExamples = dict[tuple[int, int], int]

# The example for a size that the example run did not reach.
_DEFAULT_EXAMPLE = 2


class _ExampleState(threading.local):
    examples: SizeExamples | None = None
    pending_run: Callable[[], None] | None = None
    next_key = (0, 0)


_state = _ExampleState()


@contextlib.contextmanager
def use_size_examples(examples: SizeExamples, run_eagerly: Callable[[], None]) -> Iterator[None]:
    """Within this, a trace takes its examples from `examples`. `run_eagerly` adds missing ones."""
    _state.examples = examples
    _state.pending_run = run_eagerly
    try:
        yield
    finally:
        _state.examples = None
        _state.pending_run = None


def enter_node(node: object) -> None:
    """Attribute the sizes that are asked for from here on to `node`."""
    _state.next_key = id(node), 0


def skip_size() -> None:
    """Count a size that needs no example, where an example run may have asked for one."""
    node, count = _state.next_key
    _state.next_key = node, count + 1


def is_example_run() -> bool:
    return _state.examples is not None and not current.tracer


def size_from_tensor(x: Tensor) -> Any:
    """The size that a one-element tensor holds: an int, or in a trace possibly a new symbol."""
    x = x.reshape(()).long()
    key, examples = _state.next_key, _state.examples
    following_key = key[0], key[1] + 1
    _state.next_key = following_key
    if not current.tracer and examples is not None:
        examples.setdefault(key, int(x))
    if not current.tracer or current.tracer.is_literal(x):
        return int(x)
    if run_eagerly := _state.pending_run:
        _state.pending_run = None
        run_eagerly()
        _state.next_key = following_key
    example = (examples or {}).get(key, _DEFAULT_EXAMPLE)
    return control.size_from(x, max(example, 1))
