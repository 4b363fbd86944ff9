"""Which values a traced call must compute, for what it returns and for the gradients it leaves."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from tenon.core.layout import Layout
from tenon.core.shapes import Shape
from tenon.core.symbols import Ratio, data_symbols
from tenon.core.tensor import Tensor
from tenon.dispatch.call import Call
from tenon.graph.dataflow import Memory
from tenon.graph.ir import Value
from tenon.graph.tracer import Tracer

# For a tensor or an argument's place, the output that becomes its gradient, or None.
Grads = list[tuple[Tensor | int, str | None]]


class Slot(NamedTuple):
    """Where a returned tensor comes from: `views` of an output, an argument or another tensor."""

    source: str | int | Tensor
    views: tuple[Call, ...] = ()
    # For an output, the memory order that it would have in PyTorch. See `tenon.core.layout`.
    nominal_order: Shape | None = None


def _nominal_order(layout: Layout) -> Shape | None:
    return tuple(layout.nominal.compact().order()) if layout.rank > 1 else None


class Outputs:
    """Unless they are `for_python`, each returned tensor is an output of its own."""

    def __init__(self, tracer: Tracer, for_python: bool) -> None:
        self.values: dict[str, Value] = {}
        self._tracer, self._for_python = tracer, for_python

    def add(self, stem: str, x: Tensor) -> str:
        name = f"{stem}_{len(self.values)}"
        self.values[name] = self._tracer.read(x)
        return name

    def leaf(self, x: Any, results: Sequence[Any], steady: dict[Memory, int]) -> Any:
        """What stands for `x`, one of `results`. `steady` places the arguments with no gradient."""
        if not isinstance(x, Tensor):
            return x.freeze() if isinstance(x, Ratio) or data_symbols(x) else x
        place = self._tracer.place_of(x)
        memory, views = place.memory, place.views
        sizes = tuple(size for call in views for size in call.attributes.values())
        if not self._for_python or x.requires_grad or data_symbols(sizes):
            return Slot(self.add("output", x), (), _nominal_order(x._layout))
        if memory in steady:
            return Slot(steady[memory], views)
        if memory.is_capture:
            assert memory.tensor is not None
            return Slot(memory.tensor, views)
        tensors = (y for y in results if isinstance(y, Tensor))
        sharers = [y for y in tensors if self._tracer.place_of(y).memory is memory]
        if len(sharers) == 1 or any(y.requires_grad for y in sharers):
            return Slot(self.add("output", x), (), _nominal_order(x._layout))
        name = f"shared_{id(memory)}"
        self.values[name] = self._tracer.present(memory)
        return Slot(name, views, _nominal_order(views[0].inputs[0] if views else x._layout))

    def grads(self, varied: dict[int, Tensor]) -> Grads:
        """The gradients that the call changed. `varied` has the arguments that require one."""
        grads: Grads = []
        for x, before, relied in self._tracer.grads.values():
            is_given = x._grad is not None and self._tracer.place_of(x._grad).memory.initial
            if not (relied and (is_given or x._grad is before)):
                grads.append((x, None if x._grad is None else self.add("grad", x._grad)))
        for place, x in varied.items():
            if x._grad is not None:
                grads.append((place, self.add("grad", x._grad)))
        return grads
