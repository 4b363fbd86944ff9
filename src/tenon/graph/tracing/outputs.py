"""Decides which values a graph outputs, for a call's results and for the gradients it leaves."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from tenon.core.layout import Layout
from tenon.core.shapes import Shape
from tenon.core.symbols import SymFloat, data_symbols
from tenon.core.tensor import Tensor
from tenon.dispatch.call import ResolvedCall
from tenon.graph.ir import Value
from tenon.graph.tracing.dataflow import Memory
from tenon.graph.tracing.tracer import Tracer

# Pairs of a captured tensor or an argument's index, and the name of the output that becomes its
# gradient. With None in place of a name, the gradient is cleared.
GradOutputs = list[tuple[Tensor | int, str | None]]


class ResultSlot(NamedTuple):
    """How to rebuild a returned tensor after a run: by applying `views` to `source`."""

    # The name of an output, the index of an argument, or a captured tensor.
    source: str | int | Tensor
    views: tuple[ResolvedCall, ...] = ()
    # For an output, the memory order that it would have in PyTorch. See `tenon.core.layout`.
    nominal_order: Shape | None = None


def _nominal_order(layout: Layout) -> Shape | None:
    return tuple(layout.nominal.dense_like().order()) if layout.rank > 1 else None


class OutputCollector:
    """Collects the outputs of a graph.

    For a compiled function (`for_python`), results alias each other and the arguments as they do in
    eager mode. Otherwise each returned tensor is an output of its own.
    """

    def __init__(self, tracer: Tracer, for_python: bool) -> None:
        self.values: dict[str, Value] = {}
        self._tracer = tracer
        self._for_python = for_python

    def add(self, stem: str, x: Tensor) -> str:
        """Make the current value of `x` an output, and return the output's name."""
        name = f"{stem}_{len(self.values)}"
        self.values[name] = self._tracer.read(x)
        return name

    def add_result(self, x: Any, results: Sequence[Any], arguments: dict[Memory, int]) -> Any:
        """The `ResultSlot` for `x`, which is one of `results`. A non-tensor needs no slot.

        `arguments` has the index of each argument that requires no gradient.
        """
        if not isinstance(x, Tensor):
            return x.freeze() if isinstance(x, SymFloat) or data_symbols(x) else x
        chain = self._tracer.view_chain(x)
        memory, views = chain.memory, chain.views
        view_attributes = tuple(size for call in views for size in call.attributes.values())
        if not self._for_python or x.requires_grad or data_symbols(view_attributes):
            return self._add_own_output(x)
        if memory in arguments:
            return ResultSlot(arguments[memory], views)
        if memory.is_capture:
            assert memory.tensor is not None
            return ResultSlot(memory.tensor, views)
        aliases = [
            y
            for y in results
            if isinstance(y, Tensor) and self._tracer.view_chain(y).memory is memory
        ]
        if len(aliases) == 1 or any(y.requires_grad for y in aliases):
            return self._add_own_output(x)
        name = f"shared_{id(memory)}"
        self.values[name] = self._tracer.read_memory(memory)
        return ResultSlot(name, views, _nominal_order(views[0].inputs[0] if views else x._layout))

    def _add_own_output(self, x: Tensor) -> ResultSlot:
        return ResultSlot(self.add("output", x), (), _nominal_order(x._layout))

    def add_grads(self, differentiable_arguments: dict[int, Tensor]) -> GradOutputs:
        """Add an output for each gradient that the call assigned or accumulated."""
        grads: GradOutputs = []
        for x, grad_before, is_read in self._tracer.grad_accesses.values():
            grad = x._grad
            # A gradient that is an input of the graph is updated in place, and needs no output.
            is_input = grad is not None and self._tracer.view_chain(grad).memory.initial
            if not (is_read and (is_input or grad is grad_before)):
                grads.append((x, None if grad is None else self.add("grad", grad)))
        for index, x in differentiable_arguments.items():
            if x._grad is not None:
                grads.append((index, self.add("grad", x._grad)))
        return grads
