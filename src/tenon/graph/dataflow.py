"""Turns the calls of a running function into nodes. No kernel runs, except on literals.

Tensors share and overwrite memory, and values do not. So each tensor is known as a chain of views
on a memory. Reading it applies the chain to the memory's present value, and writing it gives the
memory a new one.
"""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import mmap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tenon import _runtime
from tenon.autograd.modes import no_grad
from tenon.core import dtypes
from tenon.core.dtypes import DType
from tenon.core.errors import TraceError
from tenon.core.layout import Layout, dense
from tenon.core.shapes import Shape, Size
from tenon.core.symbols import Guards, Ratio, Scope, Symbol, Symbolic
from tenon.core.tensor import Tensor
from tenon.core.tracing import current, users_line
from tenon.dispatch.call import Call
from tenon.dispatch.writes import write_back
from tenon.graph.ir import Node, Value, is_symbolic
from tenon.ops.creation import _full

_HUGE = 1 << 28
# Linux's MAP_NORESERVE, which Python names only from 3.13 on.
_NO_RESERVE = 0x4000


@dataclass(eq=False)
class Memory:
    # None for a literal: what the function made from plain numbers, whose data is real.
    value: Value | None
    # The data of a literal, or of what was there before the trace.
    tensor: Tensor | None
    # The value that it had at the start, if it was there then.
    initial: Value | None = None
    is_read: bool = False
    is_capture: bool = False


@dataclass(eq=False)
class Place:
    """All of a memory, or the view that `call` makes of `parent`."""

    memory: Memory
    parent: Place | None = None
    call: Call | None = None
    has_open_sizes: bool = False

    @property
    def views(self) -> tuple[Call, ...]:
        place, calls = self, []
        while place.parent and place.call:
            calls.append(place.call)
            place = place.parent
        return tuple(reversed(calls))


def _key(x: Tensor) -> tuple[int, int, int]:
    return x._storage_id, x._address, id(x._layout)


def _newest_storage() -> int:
    return _runtime.allocate(dense(dtypes.bool_, ()))._storage_id


@contextlib.contextmanager
def traced_by(tracer: Any) -> Iterator[None]:
    previous = current.tracer, current.depth
    current.tracer, current.depth = tracer, 0
    _runtime.intercept(1)
    try:
        yield
    finally:
        _runtime.intercept(-1)
        current.tracer, current.depth = previous


class Dataflow:
    def __init__(self, prefix: str = "") -> None:
        self.scope, self._prefix = Scope(), prefix
        self.nodes: list[Node] = []
        self.literals: dict[Value, Tensor] = {}
        # The memories that were there before the trace and are no inputs: weights, mostly.
        self.captures: list[Memory] = []
        self._places: dict[tuple[int, int, int], Place] = {}
        # Their addresses are in the keys, so they must outlive the trace.
        self._layouts: list[Layout] = []
        self._viewed: dict[tuple[Call, Value], Value] = {}
        # The value that a place showed when its memory had some value. It spares a walk.
        self._shown: dict[tuple[Place, Value], Value] = {}
        self._count = itertools.count()
        self._first_storage = _newest_storage()
        # In a subgraph, the last storage that was made outside it.
        self._outer_storage = -1
        # The values of the subgraphs that have ended.
        self._ended: set[Value] = set()

    def layout(self, dtype: DType, shape: Shape, strides: Shape) -> Layout:
        self._layouts.append(Layout(dtype, tuple(shape), strides))
        return self._layouts[-1]

    def close(self) -> None:
        """Make the tensors and sizes that outlive the trace plain ones."""
        self.scope.is_open = False
        for layout in self._layouts:
            layout.shape = Size(layout.sizes)
            layout.numel = layout.shape.numel()

    @contextlib.contextmanager
    def nested(self, inputs: Sequence[Value]) -> Iterator[Guards]:
        """Within this, `nodes` and the guards are those of a subgraph."""
        outer = self.nodes, self._outer_storage
        self.nodes, self._outer_storage = [], _newest_storage()
        self.scope.inner_guards.append({})
        try:
            yield self.scope.inner_guards[-1]
        finally:
            self.scope.inner_guards.pop()
            self._ended.update(inputs, *(node.outputs for node in self.nodes))
            self._forget_views(self.nodes)
            self.nodes, self._outer_storage = outer

    def new_value(self, stem: str, layout: Layout) -> Value:
        return Value.like(f"{self._prefix}{stem}_{next(self._count)}", layout)

    def bind(self, x: Tensor, value: Value, is_given: bool = False) -> Memory:
        """Let `x` stand for `value`. If it `is_given`, its memory is the caller's."""
        memory = Memory(
            value, _runtime.alias(x, Tensor) if is_given else None, value if is_given else None
        )
        self._places[_key(x)] = Place(memory)
        self._layouts.append(x._layout)
        return memory

    @staticmethod
    def allocate(layout: Layout) -> Tensor:
        """Open sizes can make a tensor larger than memory. It then gets addresses alone."""
        if (size := layout.extent()[1]) < _HUGE or not is_symbolic(layout.shape):
            return _runtime.allocate(layout)
        pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE)
        return _runtime.wrap(pages, np.frombuffer(pages, np.uint8).ctypes.data, layout, True)

    def placeholder(self, value: Value) -> Tensor:
        """A tensor that stands for `value`, and has no data."""
        x = self.allocate(dense(value.dtype, value.shape, value.order))
        self.bind(x, value)
        return x

    def is_new(self, x: Tensor) -> bool:
        return x._storage_id > self._first_storage

    def place_of(self, x: Tensor) -> Place:
        if _key(x) not in self._places:
            if self.is_new(x):
                self._places[_key(x)] = Place(Memory(None, _runtime.alias(x, Tensor)))
                self._layouts.append(x._layout)
            else:
                self.captures.append(self.bind(x, self.new_value("tensor", x._layout), True))
                self.captures[-1].is_capture = True
        return self._places[_key(x)]

    def is_literal(self, x: Tensor) -> bool:
        place = self.place_of(x)
        return place.memory.value is None and not (place.has_open_sizes or is_symbolic(x.shape))

    def check_readable(self, x: Tensor) -> None:
        if not self.is_literal(x):
            raise TraceError(
                f"{users_line()} needs the values of a traced tensor, {x._layout}. A graph would "
                "freeze what it does with them. Choose between values with where(), or do this "
                "outside the traced function."
            )

    def read(self, x: Tensor) -> Value:
        place, unseen = self.place_of(x), []
        whole = self.present(place.memory)
        while place.parent and place.call and (place, whole) not in self._shown:
            unseen.append((place, place.call))
            place = place.parent
        value = self._shown.get((place, whole), whole)
        for place, call in reversed(unseen):
            if (call, value) not in self._viewed:
                (self._viewed[call, value],) = self._emit(call, [value])
            value = self._shown[place, whole] = self._viewed[call, value]
        return value

    def present(self, memory: Memory) -> Value:
        memory.is_read = True
        if memory.value in self._ended:
            raise TraceError(
                f"{users_line()} uses a tensor that was made inside a branch or a loop, which may "
                "not have run. Return it from there, or make it outside."
            )
        if memory.value is not None:
            return memory.value
        assert memory.tensor is not None
        with traced_by(None):
            snapshot = memory.tensor.clone()
        value = dataclasses.replace(self.new_value("literal", snapshot._layout), is_literal=True)
        self.literals[value] = snapshot
        return value

    def _write(self, x: Tensor, value: Value) -> None:
        memory = self.place_of(x).memory
        if views := self.place_of(x).views:
            with no_grad():
                whole = self.placeholder(self.present(memory))
                value = self.read(write_back(views, whole, self.placeholder(value)))
        memory.value = value
        memory.tensor = memory.tensor if memory.initial else None

    def _emit(self, call: Call, inputs: Sequence[Value]) -> tuple[Value, ...]:
        outputs = tuple(self.new_value(call.name, layout) for layout in call.outputs)
        self.nodes.append(Node(call.op, tuple(inputs), outputs, call.attributes))
        return outputs

    def record(self, call: Call, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> bool:
        """Add a node for a kernel's call. False if it has only literals, and so should run."""
        if any(x._storage_id <= self._outer_storage for x in outputs):
            raise TraceError(
                f"{users_line()}, in a branch or a loop, draws random numbers or writes a tensor "
                "that was made outside it. Return the new value from there instead."
            )
        operands = [*inputs, *outputs]
        if all(map(self.is_literal, operands)) and not is_symbolic(call.attributes.values()):
            return False
        for x, value in zip(outputs, self._emit(call, [self.read(x) for x in inputs]), strict=True):
            self._write(x, value)
        return True

    def rewind(self, length: int) -> None:
        """Forget all nodes but the first `length`."""
        self._forget_views(self.nodes[length:])
        del self.nodes[length:]

    def _forget_views(self, nodes: Sequence[Node]) -> None:
        """Those that `nodes` made, which are the latest."""
        made = {value for node in nodes for value in node.outputs}
        self._shown.clear()
        while self._viewed and next(reversed(self._viewed.values())) in made:
            self._viewed.popitem()

    def record_view(self, call: Call, parent: Tensor, view: Tensor) -> None:
        place = self.place_of(parent)
        has_open_sizes = place.has_open_sizes or is_symbolic(call.attributes.values())
        self._places[_key(view)] = Place(place.memory, place, call, has_open_sizes)

    def number(self, number: Symbolic | float) -> Tensor:
        """A tensor with no axes that holds a number made from sizes."""
        if isinstance(number, Ratio):
            result: Tensor = number.function(*(self.number(x).double() for x in number.operands))
            return result
        return _full((), number, dtypes.int64 if isinstance(number, Symbol) else dtypes.float64)
