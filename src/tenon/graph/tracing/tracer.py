"""The tracer: the dataflow of a function, and its dealings with the Python objects around it."""

from __future__ import annotations

import contextlib
import functools
import gc
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tenon import _runtime
from tenon.autograd.grad_mode import no_grad
from tenon.core.dtypes import DType
from tenon.core.errors import TraceError
from tenon.core.layout import strided_layout
from tenon.core.shapes import Shape
from tenon.core.symbols import evaluate
from tenon.core.tensor import Tensor
from tenon.core.tracing import find_user_line
from tenon.dispatch import tape
from tenon.dispatch.call import ResolvedCall
from tenon.dispatch.placement import check_traceable
from tenon.graph.ir import CallSite, Value
from tenon.graph.tracing.control_flow import trace_cond, trace_loop, trace_size
from tenon.graph.tracing.dataflow import Dataflow, Memory, use_tracer
from tenon.graph.tracing.guards import StateGuards
from tenon.graph.tracing.python_state import StateRecorder
from tenon.ops.control import Body, Tensors, register_scan_inference


class GradAccess(NamedTuple):
    """The first access to the `grad` of a captured tensor."""

    tensor: Tensor
    grad_before: Tensor | None
    # False if that access was an assignment, so that the earlier gradient does not matter.
    is_read: bool


class Tracer(Dataflow):
    """The active trace, in `current.tracer`. Ops, modules and optimizers report to it."""

    cond = trace_cond
    loop = trace_loop
    size_from = trace_size

    def __init__(self, prefix: str = "") -> None:
        super().__init__(prefix)
        self.state = StateRecorder()
        # The graph's inputs that are not arguments, each with the function that fetches its tensor.
        self.fetches: list[tuple[Memory, Callable[[], Tensor]]] = []
        # The deferred Python calls that each call must make, before and after it runs the graph.
        self.before: list[Callable[[], None]] = []
        self.after: list[Callable[[], None]] = []
        # These run once, when the traced function has returned.
        self.on_return: list[Callable[[], None]] = []
        # These two are keyed by the id of the tensor.
        self.grad_accesses: dict[int, GradAccess] = {}
        self.captured_tensors: dict[int, Tensor] = {}
        self._traced_tensors: weakref.WeakValueDictionary[int, Tensor] = (
            weakref.WeakValueDictionary()
        )
        self._probes: dict[Callable[[], Any], str] = {}
        # A compiled module shares the `__dict__` of its original, so that is what identifies both.
        self._modules: dict[int, Any] = {}
        self._module_outputs: list[tuple[Any, Value]] = []
        # Autograd nodes that are older than this were created before the trace.
        self._start_time = tape.next_sequence_number()

    def add_input(self, x: Tensor, name: str, shape: Shape) -> tuple[Tensor, Memory]:
        """Add an input. Returns a leaf on the memory of `x`, whose `shape` may hold symbols."""
        check_traceable([x._layout])
        layout = strided_layout(x.dtype, shape, x.stride(), x._layout.nominal_strides)
        placeholder = _runtime.view(x, layout, 0, None)
        _runtime.link(placeholder, None, None)
        placeholder._requires_grad = x.requires_grad
        memory = self.bind(placeholder, Value.like(name, placeholder._layout), is_external=True)
        self.track(placeholder)
        return placeholder, memory

    def add_fetched_input(self, fetch: Callable[[], Tensor], stem: str) -> Tensor:
        """Add an input whose tensor comes from calling `fetch` before each run."""
        x = fetch()
        memory = self.bind(x, self.new_value(stem, x._layout), is_external=True)
        self.fetches.append((memory, fetch))
        return x

    def defer(self, action: Callable[[], None]) -> None:
        """Run `action` at each call: before the graph if no op has run yet, or else after it."""
        (self.after if self.nodes else self.before).append(action)

    def watch(self, probe: Callable[[], Any], label: str = "the state of a module") -> None:
        """Guard the objects that `probe` returns at the end of the trace."""
        self._probes[probe] = label

    def run_user_op(self, name: str, function: Callable[..., Any], *args: Any) -> Any:
        """Run an op that the user's code called, and attribute the op's nodes to that call."""
        self._call_site = CallSite(name, find_user_line())
        try:
            return self.state.call_unrecorded(function, *args)
        finally:
            self._call_site = None

    def track(self, *tensors: Tensor) -> None:
        """Note that the function uses these tensor objects."""
        for x in tensors:
            chain = self.view_chain(x)
            if not chain.memory.is_capture:
                self._traced_tensors[id(x)] = x
            elif not chain.parent and (
                x._edge is None or x._edge[0].sequence_number < self._start_time
            ):
                self.captured_tensors[id(x)] = x
                if x._hooks is not None and self.scope.can_retrace:
                    self.state.add_object(x._hooks)

    def record(
        self, call: ResolvedCall, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> bool:
        self.track(*inputs, *outputs)
        is_recorded = super().record(call, inputs, outputs)
        for x in outputs if is_recorded else ():
            if not self.view_chain(x).memory.initial:
                self.state.check_not_in_array(x)
        return is_recorded

    def record_view(self, call: ResolvedCall, parent: Tensor, view: Tensor) -> None:
        super().record_view(call, parent, view)
        self.track(parent, view)

    def record_grad_access(self, x: Tensor, reads: bool) -> None:
        """Note an access to `x.grad`. A gradient from before the trace becomes an input if read."""
        if id(x) in self.grad_accesses or not self.view_chain(x).memory.is_capture:
            return
        grad = x._grad
        self.grad_accesses[id(x)] = GradAccess(x, grad, reads)
        if not reads:
            return
        if grad is not None:
            x._grad, memory = self.add_input(grad, f"grad_{next(self._name_counter)}", grad.shape)
            self.fetches.append((memory, functools.partial(getattr, x, "_grad")))
        self.watch(lambda: [x._grad is None], "whether a tensor has a gradient")

    def restore_grads(self) -> None:
        for access in self.grad_accesses.values():
            access.tensor._grad = access.grad_before

    def record_module(self, module: Any, result: Any) -> None:
        """Note that a module was called, and returned `result`."""
        self.add_module(module)
        if isinstance(result, Tensor) and not self.is_literal(result):
            self._module_outputs.append((module, self.read(result)))

    def add_module(self, module: Any) -> None:
        self._modules[id(vars(module))] = module
        if self.scope.can_retrace:
            self.state.add_object(module)

    def _list_named_modules(self) -> list[tuple[str, Any]]:
        """Each module that ran or is inside one that ran, with its path from an outermost one."""
        submodule_keys = {
            id(vars(submodule))
            for module in self._modules.values()
            for submodule in module.modules()
            if submodule is not module
        }
        roots = [module for key, module in self._modules.items() if key not in submodule_keys]
        return [pair for root in roots for pair in root.named_modules()]

    def suggest_names(self) -> dict[Value, str]:
        """Name each weight as `state_dict` does, and each module's output by the module's path."""
        modules = self._list_named_modules()
        paths = {id(vars(module)): path for path, module in modules}
        names: dict[Value, str] = {}
        for module, value in self._module_outputs:
            if path := paths.get(id(vars(module))):
                names.setdefault(value, path)
        # Going backwards lets the first name of a shared weight win.
        weight_names = {
            (x._storage_id, x._address): f"{path}.{name}".lstrip(".")
            for path, module in reversed(modules)
            for name, x in vars(module).items()
            if isinstance(x, Tensor)
        }
        for memory in self.captures:
            assert memory.tensor is not None
            assert memory.initial
            if name := weight_names.get((memory.tensor._storage_id, memory.tensor._address)):
                names[memory.initial] = name
        return names

    def finish_guards(self) -> StateGuards:
        """Complete the guards with what Tenon's own code depends on, and return them."""
        guards = self.state.guards
        for probe, label in self._probes.items():
            guards.add_sequence(probe, label)
        guards.add_tensors((self.state.inspected_tensors | self.captured_tensors).values())
        return guards

    def check_captures_are_detached(self) -> None:
        """Raise if a write attached a captured tensor to the traced autograd graph, and undo it."""
        attached = [
            x
            for x in self.captured_tensors.values()
            if x._edge and x._edge[0].sequence_number > self._start_time
        ]
        for x in attached:
            x.detach_()
        if attached:
            raise TraceError(
                "the function writes a value that has a gradient into a tensor from outside it, "
                f"{attached[0]._layout}. Write its detach(), or pass the tensor as an argument."
            )

    def check_no_aliased_writes(self, written: Sequence[Memory]) -> None:
        """Raise if a captured tensor that the function writes overlaps another captured tensor."""
        by_storage: dict[int, list[Tensor]] = {}
        for memory in self.captures:
            assert memory.tensor is not None
            by_storage.setdefault(memory.tensor._storage_id, []).append(memory.tensor)
        for x in (memory.tensor for memory in written if memory.tensor is not None):
            if any(y is not x and _runtime.overlaps(x, y) for y in by_storage[x._storage_id]):
                raise TraceError(
                    f"the function writes a tensor, {x._layout}, that overlaps another that it "
                    "uses, and both were made outside it. Take the views inside the function."
                )

    def find_leaked_tensors(self) -> list[Tensor]:
        """The traced tensors that Python objects still hold, although the function has returned."""

        def list_live_tensors() -> list[Tensor]:
            memories = ((x, self.view_chain(x).memory) for x in list(self._traced_tensors.values()))
            return [x for x, memory in memories if memory.value or memory.is_read]

        if list_live_tensors():
            # Some of them may be held only by unreachable cycles.
            gc.collect()
        leaked = list_live_tensors()
        if any(x._requires_grad and x._edge for x in leaked):
            raise TraceError(
                "the function keeps a tensor that has a gradient in a Python object, where a graph "
                "cannot follow it. Return the tensor, or keep its detach()."
            )
        return leaked


@register_scan_inference
@no_grad()
def _infer_scanned_types(body: Body, carried: Tensors) -> list[tuple[DType, Shape]]:
    """The dtype and the shape of each value that a loop's body scans, without running the body."""
    tracer = Tracer()
    with use_tracer(tracer), contextlib.closing(tracer):
        _, stacked = tracer.loop(body, carried, 0, None)
        data_sizes = dict.fromkeys(tracer.scope.data_symbol_names, 0)
        return [(x.dtype, evaluate(tuple(x.shape[1:]), data_sizes)) for x in stacked]
