"""Turns the op calls of a running function into nodes. Kernels run only on literals.

Tensors share and overwrite memory, but a graph's values do not. So the tracer functionalises them:
it knows each tensor as a chain of views on a `Memory`. Reading a tensor applies the chain to the
memory's current value, and writing a tensor gives the memory a new value.

A *literal* is a tensor that the function created from plain numbers. It has real data, which Python
may read. A *capture* is a tensor that was there before the trace and is not an argument: usually a
weight.
"""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import math
import mmap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tenon import _runtime
from tenon.autograd.grad_mode import no_grad
from tenon.core import dtypes
from tenon.core.dtypes import DType
from tenon.core.errors import TraceError
from tenon.core.layout import Layout, dense_layout
from tenon.core.shapes import Shape, Size
from tenon.core.symbols import Guards, SymbolScope, SymFloat, SymInt, SymNumber
from tenon.core.tensor import Tensor
from tenon.core.tracing import current, find_user_line
from tenon.dispatch.call import ResolvedCall
from tenon.dispatch.mutation import scatter_through_views
from tenon.dispatch.op import Op
from tenon.dispatch.primitive import Primitive
from tenon.graph.ir import CallSite, Node, Value, is_symbolic
from tenon.ops.creation import _full

# In a compiled function, a placeholder with a dynamic shape and this many bytes gets no memory.
_MIN_UNBACKED_BYTES = 1 << 28
_MIN_REGION_BYTES = 1 << 24
# Linux's MAP_NORESERVE, which Python names only from 3.13 on.
_MAP_NORESERVE = 0x4000

# A function that is called with each composite op that has run, its arguments and its result.
CompositeHook = Callable[[Op[Any], dict[str, Any], Any], None]


@dataclass(eq=False)
class Memory:
    """A block of memory that one or more tensors view."""

    # The current value. It is None for a literal.
    value: Value | None
    # The real data of a literal, an input or a capture.
    tensor: Tensor | None
    # The value at the start of the trace, if the memory existed then.
    initial: Value | None = None
    is_read: bool = False
    is_capture: bool = False


@dataclass(eq=False)
class ViewChain:
    """The origin of a tensor: either a whole `memory`, or the view `call` of `parent`."""

    memory: Memory
    parent: ViewChain | None = None
    call: ResolvedCall | None = None
    # Whether any view in the chain has a symbolic attribute.
    is_symbolic: bool = False

    @property
    def views(self) -> tuple[ResolvedCall, ...]:
        """The view ops, from the whole memory to the tensor."""
        calls = []
        chain = self
        while chain.parent and chain.call:
            calls.append(chain.call)
            chain = chain.parent
        return tuple(reversed(calls))


def _tensor_key(x: Tensor) -> tuple[int, int, int]:
    return x._storage_id, x._address, id(x._layout)


def _next_storage_id() -> int:
    """Storage ids only grow, so any storage with a higher id is created after this call."""
    return _runtime.allocate(dense_layout(dtypes.bool_, ()))._storage_id


def _reserve_addresses(size: int) -> Tensor:
    """A tensor of bytes that takes address space, but no memory while nothing writes it."""
    try:
        pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE)
    except OSError:
        raise MemoryError(
            f"A traced tensor needs {size >> 20} MiB of address space, which this process does not "
            "have. Use smaller sizes, or raise `ulimit -v`."
        ) from None
    address = np.frombuffer(pages, np.uint8).ctypes.data
    return _runtime.wrap(pages, address, Layout(dtypes.uint8, (size,), (1,)), True)


@contextlib.contextmanager
def use_tracer(tracer: Any) -> Iterator[None]:
    """Send this thread's op calls to `tracer` within the block. With None, they run eagerly."""
    previous = current.tracer, current.depth
    current.tracer = tracer
    current.depth = 0
    _runtime.adjust_interceptor_count(1)
    try:
        yield
    finally:
        _runtime.adjust_interceptor_count(-1)
        current.tracer, current.depth = previous


class Dataflow:
    """The part of the tracer that maps tensors to values, and op calls to nodes."""

    def __init__(self, prefix: str = "") -> None:
        self.scope = SymbolScope()
        self.nodes: list[Node] = []
        self.literals: dict[Value, Tensor] = {}
        self.captures: list[Memory] = []
        self.on_composite: CompositeHook | None = None
        # The user's call that new nodes are attributed to.
        self._call_site: CallSite | None = None
        self._name_prefix = prefix
        self._name_counter = itertools.count()
        self._chains: dict[tuple[int, int, int], ViewChain] = {}
        # The ids of these layouts are in the keys of `_chains`, so they must stay alive.
        self._layouts: list[Layout] = []
        # The output of each view node, by its call and its input, so that none is emitted twice.
        self._view_outputs: dict[tuple[ResolvedCall, Value], Value] = {}
        # The value of a chain for a given value of its memory. This saves walking the chain again.
        self._chain_values: dict[tuple[ViewChain, Value], Value] = {}
        # The addresses that all placeholders borrow, so that a stray access to one is harmless.
        self._region: Tensor | None = None
        self._first_storage_id = _next_storage_id()
        # Inside a subgraph, the highest id of a storage that was created outside it.
        self._last_outer_storage_id = -1
        # The values of finished subgraphs, which nothing may use any more.
        self._out_of_scope: set[Value] = set()

    def new_layout(self, dtype: DType, shape: Shape, strides: Shape) -> Layout:
        """A new layout, which may hold symbols. Layouts are not interned during a trace."""
        self._layouts.append(Layout(dtype, tuple(shape), strides))
        return self._layouts[-1]

    def close(self) -> None:
        """End the trace. Tensors that outlive it get plain shapes, and symbols record no guards."""
        self.scope.is_recording = False
        for layout in self._layouts:
            layout.shape = Size(layout.sizes)
            layout.numel = math.prod(layout.sizes)

    @contextlib.contextmanager
    def subgraph(self, inputs: Sequence[Value]) -> Iterator[Guards]:
        """Within this block, `nodes` and the yielded guards are those of a new subgraph."""
        outer = self.nodes, self._last_outer_storage_id
        self.nodes = []
        self._last_outer_storage_id = _next_storage_id()
        self.scope.subgraph_guards.append({})
        try:
            yield self.scope.subgraph_guards[-1]
        finally:
            self.scope.subgraph_guards.pop()
            self._out_of_scope.update(inputs, *(node.outputs for node in self.nodes))
            self._forget_views(self.nodes)
            self.nodes, self._last_outer_storage_id = outer

    def new_value(self, stem: str, layout: Layout) -> Value:
        return Value.like(f"{self._name_prefix}{stem}_{next(self._name_counter)}", layout)

    def bind(self, x: Tensor, value: Value, is_external: bool = False) -> Memory:
        """Bind `x` to `value`. The memory of an external tensor belongs to the caller."""
        if is_external:
            memory = Memory(value, _runtime.alias(x, Tensor), initial=value)
        else:
            memory = Memory(value, None)
        self._chains[_tensor_key(x)] = ViewChain(memory)
        self._layouts.append(x._layout)
        return memory

    def allocate(self, layout: Layout) -> Tensor:
        """A tensor whose elements the trace never computes. It has no memory of its own.

        The exception is in a compiled function, which may keep the tensor in a Python object, for
        the graph to fill. Even there, example sizes never ask for much memory.
        """
        size = layout.extent()[1]
        if self.scope.can_retrace:
            if size < _MIN_UNBACKED_BYTES or not is_symbolic(layout.shape):
                return _runtime.allocate(layout)
            return _runtime.placeholder(_reserve_addresses(size), layout)
        if self._region is None or size > self._region._layout.sizes[0]:
            self._region = _reserve_addresses(max(size, _MIN_REGION_BYTES))
        return _runtime.placeholder(self._region, layout)

    def allocate_outputs(self, call: ResolvedCall, inputs: Sequence[Tensor]) -> list[Tensor]:
        """The outputs of a call. They have memory only if its kernel is to run."""
        shapes = (layout.shape for layout in call.outputs)
        runs_now = self._runs_now(call, inputs) and not is_symbolic(shapes)
        return list(map(_runtime.allocate if runs_now else self.allocate, call.outputs))

    def _runs_now(self, call: ResolvedCall, operands: Sequence[Tensor]) -> bool:
        if call.op.is_random or is_symbolic(call.attributes.values()):
            return False
        return all(map(self.is_literal, operands))

    def placeholder(self, value: Value) -> Tensor:
        """A tensor that represents `value`, and has no meaningful data."""
        x = self.allocate(dense_layout(value.dtype, value.shape, value.order))
        self.bind(x, value)
        return x

    def view_chain(self, x: Tensor) -> ViewChain:
        """The view chain of `x`. A tensor that is new to the tracer is a literal or a capture."""
        key = _tensor_key(x)
        if key not in self._chains:
            if x._storage_id > self._first_storage_id:
                self._chains[key] = ViewChain(Memory(None, _runtime.alias(x, Tensor)))
                self._layouts.append(x._layout)
            else:
                memory = self.bind(x, self.new_value("tensor", x._layout), is_external=True)
                memory.is_capture = True
                self.captures.append(memory)
        return self._chains[key]

    def is_literal(self, x: Tensor) -> bool:
        chain = self.view_chain(x)
        return chain.memory.value is None and not (chain.is_symbolic or is_symbolic(x.shape))

    def check_readable(self, x: Tensor) -> None:
        """Raise unless Python may read the elements of `x`."""
        if not self.is_literal(x):
            raise TraceError(
                f"{find_user_line()} needs the values of a traced tensor, {x._layout}, which are "
                "not known until the graph runs. Choose between values with where(), or do this "
                "outside the traced function."
            )

    def read(self, x: Tensor) -> Value:
        """The current value of `x`. View nodes are emitted as needed."""
        chain = self.view_chain(x)
        base = self.read_memory(chain.memory)
        unevaluated = []
        while chain.parent and chain.call and (chain, base) not in self._chain_values:
            unevaluated.append((chain, chain.call))
            chain = chain.parent
        value = self._chain_values.get((chain, base), base)
        for chain, call in reversed(unevaluated):
            if (call, value) not in self._view_outputs:
                (self._view_outputs[call, value],) = self._emit(call, [value])
            value = self._view_outputs[call, value]
            self._chain_values[chain, base] = value
        return value

    def read_memory(self, memory: Memory) -> Value:
        """The current value of a whole memory. For a literal, that is a snapshot of its data."""
        memory.is_read = True
        if memory.value in self._out_of_scope:
            raise TraceError(
                f"{find_user_line()} uses a tensor that was made inside a branch or a loop, which "
                "may not have run. Return it as an output of the branch or the loop body, or "
                "create it outside."
            )
        if memory.value is not None:
            return memory.value
        assert memory.tensor is not None
        with use_tracer(None):
            snapshot = memory.tensor.clone()
        value = dataclasses.replace(self.new_value("literal", snapshot._layout), is_literal=True)
        self.literals[value] = snapshot
        return value

    def _write(self, x: Tensor, value: Value) -> None:
        """Give `x` a new value. If `x` is a view, scatter it into the value of its base."""
        chain = self.view_chain(x)
        memory = chain.memory
        if views := chain.views:
            with no_grad():
                base = self.placeholder(self.read_memory(memory))
                value = self.read(scatter_through_views(views, base, self.placeholder(value)))
        memory.value = value
        if not memory.initial:
            memory.tensor = None

    def _emit(self, call: ResolvedCall, inputs: Sequence[Value]) -> tuple[Value, ...]:
        outputs = tuple(self.new_value(call.name, layout) for layout in call.outputs)
        node = Node(call.op, tuple(inputs), outputs, call.attributes, call_site=self._call_site)
        self.nodes.append(node)
        return outputs

    def record(
        self, call: ResolvedCall, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> bool:
        """Add a node for a kernel call.

        If every operand is a literal, add no node and return False, so the caller runs the kernel.
        """
        if any(x._storage_id <= self._last_outer_storage_id for x in outputs):
            raise TraceError(
                f"{find_user_line()}, in a branch or a loop, draws random numbers or writes a "
                "tensor that was made outside it. Draw random numbers before the branch or the "
                "loop, and return a new value as its output instead of writing it."
            )
        if self._runs_now(call, [*inputs, *outputs]):
            return False
        output_values = self._emit(call, [self.read(x) for x in inputs])
        for x, value in zip(outputs, output_values, strict=True):
            self._write(x, value)
        return True

    def redefine(
        self,
        x: Tensor,
        stem: str,
        op: Primitive[Any],
        inputs: Sequence[Tensor],
        attributes: Mapping[str, Any],
    ) -> None:
        """Make `x` the output of a new node, which must compute the value that `x` has now."""
        output = self.new_value(stem, x._layout)
        self.nodes.append(Node(op, tuple(map(self.read, inputs)), (output,), attributes))
        self.bind(x, output)

    def record_view(self, call: ResolvedCall, parent: Tensor, view: Tensor) -> None:
        """Note that `view` is a view of `parent`. No node is emitted until something reads it."""
        chain = self.view_chain(parent)
        has_symbols = chain.is_symbolic or is_symbolic(call.attributes.values())
        self._chains[_tensor_key(view)] = ViewChain(chain.memory, chain, call, has_symbols)

    def truncate(self, node_count: int) -> None:
        """Drop all nodes but the first `node_count`."""
        self._forget_views(self.nodes[node_count:])
        del self.nodes[node_count:]

    def _forget_views(self, latest_nodes: Sequence[Node]) -> None:
        """Remove the outputs of the most recently emitted nodes from the caches of views."""
        outputs = {value for node in latest_nodes for value in node.outputs}
        self._chain_values.clear()
        while self._view_outputs and next(reversed(self._view_outputs.values())) in outputs:
            self._view_outputs.popitem()

    def scalar_to_tensor(self, number: SymNumber | float) -> Tensor:
        """A 0-dimensional tensor in which the graph computes a number that depends on sizes."""
        if isinstance(number, SymFloat):
            operands = [self.scalar_to_tensor(x).double() for x in number.operands]
            result: Tensor = number.function(*operands)
            return result
        return _full((), number, dtypes.int64 if isinstance(number, SymInt) else dtypes.float64)
