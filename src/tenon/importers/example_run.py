"""Sizes that come from data, such as the number of boxes that a detector keeps.

A trace needs an example value for each such size. It computes those that follow from other sizes,
and guesses the rest, since most models work with any. For a model that does not, it gets real ones
from an example run: one eager run of the model.
"""

from __future__ import annotations

import contextlib
import math
import threading
from collections.abc import Callable, Iterator
from typing import Any

from tenon.core.errors import TenonError
from tenon.core.symbols import hint, symbol_hints
from tenon.core.tensor import Tensor
from tenon.core.tracing import current
from tenon.graph.interpreter import run_node
from tenon.graph.ir import ControlFlowOp
from tenon.graph.tracing.dataflow import use_tracer
from tenon.graph.tracing.tracer import Tracer
from tenon.ops import control

# The example of each size. Its key identifies a node, and counts the sizes that the node asked for.
SizeExamples = dict[tuple[int, int], int]

# The example for a size that the example run did not reach.
_DEFAULT_EXAMPLE = 2
# Guesses start here. They are odd and distinct, so that none equals another size by chance.
_FIRST_GUESS = 211
# A larger tensor is not arithmetic on sizes.
_MAX_COMPUTED_ELEMENTS = 256


class _ExampleState(threading.local):
    examples: SizeExamples | None = None
    pending_run: Callable[[], None] | None = None
    guesses = False
    next_key = (0, 0)


_state = _ExampleState()


@contextlib.contextmanager
def use_size_examples(
    examples: SizeExamples, run_eagerly: Callable[[], None] | None
) -> Iterator[None]:
    """Within this, a trace takes its examples from `examples`.

    `run_eagerly` adds the missing ones. If it is None, they are guessed.
    """
    _state.examples = examples
    _state.pending_run = run_eagerly
    _state.guesses = run_eagerly is None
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


def _compute_at_hints(tracer: Tracer, x: Tensor) -> int | None:
    """The value of `x` in the traced example, if it follows from sizes and literals alone."""
    value = tracer.read(x)
    needed = {value}
    nodes = []
    for node in reversed(tracer.nodes):
        if not needed.isdisjoint(node.outputs):
            is_large = math.prod(map(hint, node.output.shape)) > _MAX_COMPUTED_ELEMENTS
            if is_large or node.op.is_random or isinstance(node.op, ControlFlowOp):
                return None
            nodes.append(node)
            needed = needed.difference(node.outputs).union(node.inputs)
    if not needed <= tracer.literals.keys():
        return None
    tensors = {literal: tracer.literals[literal] for literal in needed}
    with use_tracer(None), contextlib.suppress(TenonError):
        for node in reversed(nodes):
            sizes = symbol_hints((*node.attributes.values(), *(v.shape for v in node.outputs)))
            outputs = run_node(node, [tensors[v] for v in node.inputs], sizes)
            tensors.update(zip(node.outputs, outputs, strict=True))
        return int(tensors[value])
    return None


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
    if (computed := _compute_at_hints(current.tracer, x)) is not None:
        return control.size_from(x, max(computed, 1))
    if run_eagerly := _state.pending_run:
        _state.pending_run = None
        run_eagerly()
        _state.next_key = following_key
    if _state.guesses and examples is not None:
        examples.setdefault(key, _FIRST_GUESS + 2 * len(examples))
    example = (examples or {}).get(key, _DEFAULT_EXAMPLE)
    return control.size_from(x, max(example, 1))
