"""Activation checkpointing, which saves memory by running a part of the model again in backward.

The function runs with autograd on, as usual. Its nodes then give up the tensors that they saved.
When the backward pass first needs one, the function runs again, and each old node takes the tensors
of the new node that corresponds to it. The autograd graph itself never changes.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from tenon import _runtime
from tenon.autograd.grad_mode import enable_grad, is_grad_enabled
from tenon.core.errors import ArgumentError, AutogradError
from tenon.core.tensor import Tensor
from tenon.core.tracing import current
from tenon.dispatch.flags import override_flags
from tenon.dispatch.tape import GradNode, next_sequence_number
from tenon.graph.tracing import pytree
from tenon.ops.generator import get_rng_state, set_rng_state

__all__ = ["checkpoint", "checkpoint_sequential"]


def _tensors_in(value: Any) -> list[Tensor]:
    leaves: list[Any] = []
    pytree.flatten(value, leaves)
    return [x for x in leaves if isinstance(x, Tensor)]


def _run_and_find_nodes(call: Callable[[], Any]) -> tuple[Any, list[GradNode]]:
    """Return the result of `call`, and the nodes that it created for that result, oldest first."""
    start = next_sequence_number()
    result = call()
    edges = [x._edge for x in _tensors_in(result) if x.requires_grad]
    nodes: set[GradNode] = set()
    while edges:
        edge = edges.pop()
        if isinstance(edge, tuple) and edge[0].sequence_number > start and edge[0] not in nodes:
            nodes.add(edge[0])
            edges += edge[0].edges  # type: ignore[arg-type]
    return result, sorted(nodes, key=lambda node: node.sequence_number)


def _describe(nodes: list[GradNode]) -> list[Any]:
    """The op and the output shapes of each node that saved tensors."""
    return [
        (node.name(), [layout and layout.shape for layout in node.layouts()[1]])
        for node in nodes
        if node.saved
    ]


class _Segment:
    """One checkpointed call, with all that is needed to repeat it."""

    def __init__(self, call: Callable[[], Any], inputs: list[Tensor], preserves_rng: bool) -> None:
        self._call = call
        self._versions = {x: x.version for x in inputs}
        self._flags = _runtime.current_flags()
        self._rng_state = get_rng_state() if preserves_rng else None
        self._description: list[Any] = []
        # The saved tensors of the second run that no node has taken yet, by the node's index.
        self._recomputed: dict[int, Any] = {}

    def run(self) -> Any:
        result, nodes = _run_and_find_nodes(self._call)
        self._description = _describe(nodes)
        for node in nodes:
            leaves = [edge for edge in node.edges if isinstance(edge, Tensor)]
            self._versions |= {x: x.version for x in leaves}
        for index, node in enumerate([node for node in nodes if node.saved]):
            node.saved = _DroppedTensors(self, index)  # type: ignore[assignment]
        return result

    def take_saved(self, index: int) -> Any:
        if index not in self._recomputed:
            self._recompute()
        return self._recomputed.pop(index)

    def _recompute(self) -> None:
        for x, version in self._versions.items():
            if x.version != version:
                raise AutogradError(
                    f"checkpoint: an input or a weight of shape {x.shape} was changed in place, so "
                    "the function cannot run again. Pass a clone, or call backward() earlier."
                )
        present_rng_state = get_rng_state()
        try:
            if self._rng_state is not None:
                set_rng_state(self._rng_state)
            with enable_grad(), override_flags(**vars(self._flags)):
                nodes = _run_and_find_nodes(self._call)[1]
        finally:
            if self._rng_state is not None:
                set_rng_state(present_rng_state)
        if _describe(nodes) != self._description:
            raise AutogradError(
                "checkpoint: the function ran other ops in the backward pass than in the forward "
                "pass. Keep the state that it reads, such as train() or eval(), the same for both."
            )
        self._recomputed = dict(enumerate(node.saved for node in nodes if node.saved))


class _DroppedTensors(NamedTuple):
    """Stands in for the `saved` of a node, which reads it through `items`."""

    segment: _Segment
    node_index: int

    def items(self) -> Any:
        return self.segment.take_saved(self.node_index).items()


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    **kwargs: Any,
) -> Any:
    """Return `function(*args, **kwargs)`, and recompute its activations in the backward pass.

    `use_reentrant` chooses between two implementations in PyTorch. Tenon has one, which allows all
    that either does. In a compiled function the activations are kept.

    >>> x = tensor(3.0, requires_grad=True)
    >>> grad(tn.utils.checkpoint.checkpoint(lambda x: x * x * x, x), x)
    (tensor(27.),)
    """
    call = functools.partial(function, *args, **kwargs)
    if current.tracer or not is_grad_enabled():
        return call()
    return _Segment(call, _tensors_in((args, kwargs)), preserve_rng_state).run()


def _run_in_order(functions: Sequence[Callable[[Any], Any]], value: Any) -> Any:
    for function in functions:
        value = function(value)
    return value


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]],
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    *,
    preserve_rng_state: bool = True,
) -> Any:
    """Run layers one after another in `segments` parts, and checkpoint every part but the last."""
    layers = list(functions)
    if not 1 <= segments <= len(layers):
        raise ArgumentError(
            f"checkpoint_sequential: segments is {segments}. Use a number from 1 to {len(layers)}."
        )
    length = len(layers) // segments
    last_start = length * (segments - 1)
    for start in range(0, last_start, length):
        part = layers[start : start + length]
        input = checkpoint(_run_in_order, part, input, preserve_rng_state=preserve_rng_state)
    return _run_in_order(layers[last_start:], input)
