"""What a traced function has to do with the Python objects around it."""

from __future__ import annotations

import contextlib
import functools
import gc
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from tenon import _runtime
from tenon.autograd.modes import no_grad
from tenon.core.dtypes import DType
from tenon.core.errors import TraceError
from tenon.core.layout import strided
from tenon.core.shapes import Shape
from tenon.core.symbols import evaluate
from tenon.core.tensor import Tensor
from tenon.dispatch import tape
from tenon.dispatch.call import Call
from tenon.dispatch.devices import check_traceable
from tenon.graph.control import trace_cond, trace_loop, trace_size
from tenon.graph.dataflow import Dataflow, Memory, traced_by
from tenon.graph.ir import Value
from tenon.graph.tracing.guards import StateGuards
from tenon.graph.tracing.python_state import StateRecorder
from tenon.ops.control import Body, Tensors


class Tracer(Dataflow):
    cond, loop, size_from = trace_cond, trace_loop, trace_size

    def __init__(self, prefix: str = "") -> None:
        super().__init__(prefix)
        # The inputs that the caller does not pass, each with its memory and with what fetches it.
        self.fetches: list[tuple[Memory, Callable[[], Tensor]]] = []
        # What must run at each call: before the graph, and after it.
        self.before: list[Callable[[], None]] = []
        self.after: list[Callable[[], None]] = []
        # Each tensor whose `grad` was touched, what that was, and whether it was read.
        self.grads: dict[int, tuple[Tensor, Tensor | None, bool]] = {}
        # The tensors from outside that the function used.
        self.outsiders: dict[int, Tensor] = {}
        self.state = StateRecorder()
        # These run once, when the traced function has returned.
        self.on_return: list[Callable[[], None]] = []
        self._probes: dict[Callable[[], Any], str] = {}
        self._modules: dict[int, Any] = {}
        self._called: list[tuple[Any, Value]] = []
        self._seen: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
        self._birth = tape.now()

    def add_input(self, x: Tensor, name: str, shape: Shape) -> tuple[Tensor, Memory]:
        """A new leaf on the memory of `x`, whose `shape` may hold symbols."""
        check_traceable([x._layout])
        layout = strided(x.dtype, shape, x.stride(), x._layout.nominal_strides)
        stand_in = _runtime.view(x, layout, 0, None)
        _runtime.link(stand_in, None, None)
        stand_in._requires_grad = x.requires_grad
        memory = self.bind(stand_in, Value.like(name, stand_in._layout), is_given=True)
        self.track(stand_in)
        return stand_in, memory

    def fetched(self, fetch: Callable[[], Tensor], stem: str) -> Tensor:
        """A tensor that `fetch` supplies anew at each call."""
        x = fetch()
        self.fetches.append((self.bind(x, self.new_value(stem, x._layout), True), fetch))
        return x

    def defer(self, action: Callable[[], None]) -> None:
        (self.after if self.nodes else self.before).append(action)

    def watch(self, probe: Callable[[], Any], label: str = "the state of a module") -> None:
        """Guard the objects that `probe` returns at the end of the trace."""
        self._probes[probe] = label

    def track(self, *tensors: Tensor) -> None:
        for x in tensors:
            place = self.place_of(x)
            if not place.memory.is_capture:
                self._seen[id(x)] = x
            elif not place.parent and (x._edge is None or x._edge[0].age < self._birth):
                self.outsiders[id(x)] = x
                if x._hooks is not None and self.scope.can_retrace:
                    self.state.add_object(x._hooks)

    def record(self, call: Call, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> bool:
        self.track(*inputs, *outputs)
        return super().record(call, inputs, outputs)

    def record_view(self, call: Call, parent: Tensor, view: Tensor) -> None:
        super().record_view(call, parent, view)
        self.track(parent, view)

    def touch_grad(self, x: Tensor, reads: bool) -> None:
        if id(x) in self.grads or not self.place_of(x).memory.is_capture:
            return
        self.grads[id(x)] = x, x._grad, reads
        if reads and (grad := x._grad) is not None:
            x._grad, memory = self.add_input(grad, f"grad_{next(self._count)}", grad.shape)
            self.fetches.append((memory, functools.partial(getattr, x, "_grad")))
        if reads:
            self.watch(lambda: [x._grad is None], "whether a tensor has a gradient")

    def restore_grads(self) -> None:
        for x, before, _ in self.grads.values():
            x._grad = before

    def record_module(self, module: Any, result: Any) -> None:
        self.add_module(module)
        if isinstance(result, Tensor) and not self.is_literal(result):
            self._called.append((module, self.read(result)))

    def add_module(self, module: Any) -> None:
        self._modules[id(vars(module))] = module
        if self.scope.can_retrace:
            self.state.add_object(module)

    def _paths(self) -> list[tuple[str, Any]]:
        """Every module that was met or lies within one, with its path from an outermost one."""
        inner = {
            id(vars(child))
            for m in self._modules.values()
            for child in m.modules()
            if child is not m
        }
        roots = [module for key, module in self._modules.items() if key not in inner]
        return [pair for root in roots for pair in root.named_modules()]

    def names(self) -> dict[Value, str]:
        """Weights take their names in the `state_dict`, and modules' results their paths."""
        modules, wanted = self._paths(), dict[Value, str]()
        paths = {id(vars(module)): path for path, module in modules}
        for module, value in self._called:
            if paths.get(id(vars(module))):
                wanted.setdefault(value, paths[id(vars(module))])
        stored = {
            (x._storage_id, x._address): f"{path}.{name}".lstrip(".")
            for path, module in reversed(modules)
            for name, x in vars(module).items()
            if isinstance(x, Tensor)
        }
        for memory in self.captures:
            assert memory.tensor is not None
            assert memory.initial
            if name := stored.get((memory.tensor._storage_id, memory.tensor._address)):
                wanted[memory.initial] = name
        return wanted

    def finish_guards(self) -> StateGuards:
        """Complete the guards with what Tenon's own code depends on, and return them."""
        guards = self.state.guards
        for probe, label in self._probes.items():
            guards.add_sequence(probe, label)
        guards.add_tensors((self.state.inspected_tensors | self.outsiders).values())
        return guards

    def check_outsiders(self) -> None:
        """Refuse, and undo, a tensor from outside joining the traced autograd graph."""
        joined = [x for x in self.outsiders.values() if x._edge and x._edge[0].age > self._birth]
        for x in joined:
            x.detach_()
        if joined:
            raise TraceError(
                "the function writes a value that has a gradient into a tensor from outside it, "
                f"{joined[0]._layout}. Write its detach(), or pass the tensor as an argument."
            )

    def check_apart(self, changed: Sequence[Memory]) -> None:
        """Refuse a write to a tensor from outside that would reach another."""
        by_storage: dict[int, list[Any]] = {}
        for memory in self.captures:
            assert memory.tensor is not None
            by_storage.setdefault(memory.tensor._storage_id, []).append(memory.tensor)
        for x in (memory.tensor for memory in changed if memory.tensor is not None):
            if any(y is not x and _runtime.overlaps(x, y) for y in by_storage[x._storage_id]):
                raise TraceError(
                    f"the function writes a tensor, {x._layout}, that overlaps another which it "
                    "uses, and both were made outside it. Take the views inside the function."
                )

    def survivors(self) -> list[Tensor]:
        """The tensors of this call that something still holds, though the function has returned."""

        def alive() -> list[Tensor]:
            memories = ((x, self.place_of(x).memory) for x in list(self._seen.values()))
            return [x for x, memory in memories if memory.value or memory.is_read]

        if alive():
            gc.collect()
        survivors = alive()
        if any(x._requires_grad and x._edge for x in survivors):
            raise TraceError(
                "the function keeps a tensor that has a gradient in a Python object, where a graph "
                "cannot follow it. Return the tensor, or keep its detach()."
            )
        return survivors


@no_grad()
def scanned_by(body: Body, carried: Tensors) -> list[tuple[DType, Shape]]:
    """The dtype and the shape of each value that `body` scans. A size from data counts as 0."""
    with traced_by(tracer := Tracer()), contextlib.closing(tracer):
        stacked = tracer.loop(body, carried, 0, None)[1]
        zeros = dict.fromkeys(tracer.scope.data, 0)
        return [(x.dtype, evaluate(tuple(x.shape[1:]), zeros)) for x in stacked]
