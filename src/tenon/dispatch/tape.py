"""The nodes of the autograd graph, and how ops record them. `tenon.autograd` runs them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from tenon import _runtime
from tenon.core.device import CPU
from tenon.core.errors import AutogradError
from tenon.core.layout import Layout
from tenon.core.tensor import Tensor
from tenon.dispatch.call import ResolvedCall
from tenon.dispatch.flags import default_device

# Where a gradient is sent: to (node, index of its output), to a leaf tensor, or nowhere.
Edge: TypeAlias = "tuple[GradNode, int] | Tensor | None"

_sequence_numbers = itertools.count()


class GradNode:
    """A node of the autograd graph: the `grad_fn` of the tensors that one operation produced."""

    __slots__ = ("__weakref__", "edges", "hooks", "saved", "sequence_number")

    # For each input, where its gradient goes.
    edges: list[Edge]
    # Each saved tensor and its version when saved, by slot: 0, 1, ... for inputs and -1, -2, ...
    # for outputs. It is None once a backward pass has freed the tensors.
    saved: dict[int, tuple[Tensor, int]] | None
    # The gradient hooks, by output index.
    hooks: dict[int, dict[object, Callable[[Tensor], Any]]] | None
    # Increases in order of creation, so it is greater than that of every node in `edges`.
    sequence_number: int

    def __init__(self, inputs: Sequence[Tensor | None]) -> None:
        self.edges = [None if x is None else gradient_edge(x) for x in inputs]
        self.saved = {}
        self.hooks = None
        self.sequence_number = next(_sequence_numbers)

    def name(self) -> str:
        raise NotImplementedError

    def layouts(self) -> tuple[Sequence[Layout | None], Sequence[Layout | None]]:
        """Return the layouts of the inputs and the layouts of the outputs."""
        raise NotImplementedError

    def backward(
        self, grads: Sequence[Tensor | None], wanted: Sequence[bool]
    ) -> Sequence[Tensor | None]:
        """Compute the gradient of each wanted input from `grads`, the gradients of the outputs.

        A result may have a broadcast shape and any dtype. The engine fits it to its input.
        """
        raise NotImplementedError

    def restore(self) -> dict[int, Tensor]:
        """Return the saved tensors by slot, after checking that none was changed in place."""
        if self.saved is None:
            raise AutogradError(
                f"{self.name()}: the values that its gradient needs were freed by an earlier "
                "backward pass. Give that pass retain_graph=True."
            )
        tensors = {}
        for slot, (x, version) in self.saved.items():
            if x.version != version:
                raise AutogradError(
                    f"{self.name()}: a tensor of shape {x.shape} that its gradient needs was "
                    f"changed in place (version {x.version}, saved at {version}). "
                    "Use the out-of-place form of the op that changed it, or clone() it first."
                )
            if slot < 0 and _runtime.is_grad_enabled() and x.is_floating_point():
                # An output is saved without its history, which higher derivatives need.
                x = x.detach()
                x._edge = self, -1 - slot
                x._requires_grad = True
            tensors[slot] = x
        return tensors

    def release(self) -> None:
        """Free the saved tensors. A node that saved none can still run again."""
        if self.saved:
            self.saved = None

    def __repr__(self) -> str:
        return f"<{self.name()}>"


class OpNode(GradNode):
    """The node of a primitive's call. It runs the op's gradient rules."""

    __slots__ = ("call",)
    call: ResolvedCall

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
        with default_device(call.device):
            return call.op.gradients.compute(call, grads, self.restore(), wanted)


def next_sequence_number() -> int:
    """Return a number greater than the `sequence_number` of every existing node."""
    return next(_sequence_numbers)


def gradient_edge(x: Tensor) -> Edge:
    """Return where the gradient of `x` must be sent."""
    return (x._edge or x) if x._requires_grad else None


# Module-level names spare `record_node` an attribute lookup.
_new = object.__new__
_alias = _runtime.alias


def record_node(call: ResolvedCall, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
    """Create the autograd node of a call, and make it the `grad_fn` of `outputs`.

    This is a hot path, so `GradNode.__init__` and `gradient_edge` are inlined.
    """
    node = _new(OpNode)
    node.call = call
    node.hooks = None
    node.sequence_number = next(_sequence_numbers)
    edges = node.edges = []
    for x in inputs:
        edges.append((x._edge or x) if x._requires_grad else None)
    saved = node.saved = {}
    for input_index, slot in call.saves:
        if edges[input_index] is not None:
            # An output points to this node, so holding the output itself would make a cycle.
            x = inputs[slot] if slot >= 0 else _alias(outputs[-1 - slot], Tensor)
            saved[slot] = x, x.version
    index = 0
    for x in outputs:
        x._edge = node, index
        x._requires_grad = True
        index += 1  # noqa: SIM113


def needs_grad(inputs: Sequence[Tensor]) -> bool:
    """Whether autograd must record an op on `inputs`."""
    return _runtime.is_grad_enabled() and any([x.requires_grad for x in inputs])


_runtime.set_recorder(record_node)
