"""The autograd graph, as ops record it. `tenon.autograd` walks it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from tenon import _runtime
from tenon.core.device import CPU
from tenon.core.errors import AutogradError
from tenon.core.layout import Layout
from tenon.core.tensor import Tensor
from tenon.dispatch.call import Call
from tenon.dispatch.flags import placed

# Where a gradient goes: to an output of a node, to a leaf, or nowhere.
Edge: TypeAlias = "tuple[Node, int] | Tensor | None"

_clock = itertools.count()


class Node:
    """One step of the graph. A node is always younger than those that its edges lead to."""

    __slots__ = ("__weakref__", "age", "edges", "hooks", "saved")

    edges: list[Edge]
    # Each saved tensor with the version that it had, by place. None once backward has freed them.
    saved: dict[int, tuple[Tensor, int]] | None
    # Functions of the gradient, for each output that has any.
    hooks: dict[int, dict[object, Callable[[Tensor], Any]]] | None
    age: int

    def __init__(self, inputs: Sequence[Tensor | None]) -> None:
        self.edges = [None if x is None else edge_of(x) for x in inputs]
        self.saved, self.hooks, self.age = {}, None, next(_clock)

    def name(self) -> str:
        raise NotImplementedError

    def layouts(self) -> tuple[Sequence[Layout | None], Sequence[Layout | None]]:
        """Those of the inputs, and those of the outputs."""
        raise NotImplementedError

    def backward(
        self, grads: Sequence[Tensor | None], wanted: Sequence[bool]
    ) -> Sequence[Tensor | None]:
        """The gradient of each input that is wanted. It may be broadcast, and of any dtype."""
        raise NotImplementedError

    def restore(self) -> dict[int, Tensor]:
        """The saved tensors. Those at places below zero are this node's outputs, from -1 down."""
        if self.saved is None:
            raise AutogradError(
                f"{self.name()}: the values that its gradient needs were freed by an earlier "
                "backward pass. Give that pass retain_graph=True."
            )
        tensors = {}
        for place, (x, version) in self.saved.items():
            if x.version != version:
                raise AutogradError(
                    f"{self.name()}: a tensor of shape {x.shape} that its gradient needs was "
                    f"changed in place (version {x.version}, saved at {version}). "
                    "Use the out-of-place form of the op that changed it, or clone() it first."
                )
            if place < 0 and _runtime.is_grad_enabled() and x.is_floating_point():
                x = x.detach()
                x._edge, x._requires_grad = (self, -1 - place), True
            tensors[place] = x
        return tensors

    def release(self) -> None:
        if self.saved:
            self.saved = None

    def __repr__(self) -> str:
        return f"<{self.name()}>"


class OpNode(Node):
    __slots__ = ("call",)
    call: Call

    def name(self) -> str:
        return self.call.name

    def layouts(self) -> tuple[Sequence[Layout], Sequence[Layout]]:
        return self.call.inputs, self.call.outputs

    def backward(
        self, grads: Sequence[Tensor | None], wanted: Sequence[bool]
    ) -> Sequence[Tensor | None]:
        call = self.call
        assert call.op.gradients
        if call.device is CPU:
            return call.op.gradients.compute(call, grads, self.restore(), wanted)
        with placed(call.device):
            return call.op.gradients.compute(call, grads, self.restore(), wanted)


def now() -> int:
    """An age that is above that of every node so far."""
    return next(_clock)


def edge_of(x: Tensor) -> Edge:
    return (x._edge or x) if x._requires_grad else None


_new, _alias = object.__new__, _runtime.alias


def record(call: Call, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
    """Add a node for a call. Every differentiable op passes here, so nothing else is called."""
    node = _new(OpNode)
    node.call, node.hooks, node.age = call, None, next(_clock)
    edges = node.edges = []
    for x in inputs:
        edges.append((x._edge or x) if x._requires_grad else None)
    saved = node.saved = {}
    for operand, place in call.saves:
        if edges[operand] is not None:
            # An output points to this node, so holding the output itself would make a cycle.
            x = inputs[place] if place >= 0 else _alias(outputs[-1 - place], Tensor)
            saved[place] = x, x.version
    index = 0
    for x in outputs:
        x._edge, x._requires_grad = (node, index), True
        index += 1  # noqa: SIM113


def is_recording(inputs: Sequence[Tensor]) -> bool:
    """Whether an op on `inputs` belongs in the graph."""
    return _runtime.is_grad_enabled() and any([x.requires_grad for x in inputs])


_runtime.set_recorder(record)
