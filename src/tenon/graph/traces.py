"""Runs a function under a tracer, and gathers all that a call of it does into a `Trace`."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tenon import _runtime
from tenon.autograd.engine import Pass, key_of
from tenon.autograd.modes import no_grad
from tenon.core.errors import AutogradError, TenonError, TraceError
from tenon.core.shapes import Shape
from tenon.core.symbols import Ratio, Scope, data_symbols, evaluate
from tenon.core.tensor import Tensor
from tenon.dispatch.call import Call
from tenon.dispatch.flags import changed_flags
from tenon.graph import trees
from tenon.graph.dataflow import Memory, traced_by
from tenon.graph.ir import Graph, Value
from tenon.graph.tracer import Assumptions, Tracer


class Argument(NamedTuple):
    name: str
    tensor: Tensor
    # A size that is a string stays open, under that name.
    sizes: Sequence[int | str]


class Slot(NamedTuple):
    """Where a returned tensor comes from: `views` of an output, an argument or another tensor."""

    source: str | int | Tensor
    views: tuple[Call, ...] = ()


@dataclass
class Backward:
    """How to differentiate a call. `graph` takes the call's inputs, then a seed for each root."""

    roots: list[str]
    # For each output of `graph`, the argument's place or the tensor that it is the gradient of.
    targets: list[int | Tensor] = field(default_factory=list)
    graph: Graph | None = None
    failure: str = ""


@dataclass
class Trace:
    # Its inputs are the arguments, and then what `fetches` gives.
    graph: Graph
    scope: Scope
    fetches: list[Callable[[], Tensor]]
    structure: trees.Structure
    # A `Slot` for each returned tensor. Other leaves stand as they were returned.
    leaves: list[Any]
    # For a tensor or an argument's place, the output that becomes its gradient, or None.
    grads: list[tuple[Tensor | int, str | None]]
    # Tensors that the function left in Python objects, with the outputs that they must get.
    kept: list[tuple[Tensor, str]]
    # Whether it changed Python objects in a way that a second call would not repeat.
    is_single_use: bool
    assumptions: Assumptions
    before: list[Callable[[], None]]
    after: list[Callable[[], None]]
    backward: Backward | None
    # The places of the inputs that the function wrote.
    written: list[int]
    captured: list[Tensor]


def argument_names(function: Callable[..., Any], count: int) -> list[str]:
    try:
        parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
    except (TypeError, ValueError):
        return [f"input_{place}" for place in range(count)]
    names = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD][:count]
    return names + [f"input_{place}" for place in range(len(names), count)]


def _shape(scope: Scope, argument: Argument) -> Shape:
    sizes = zip(argument.sizes, argument.tensor.shape, strict=True)
    return tuple(scope.symbol(size, n) if isinstance(size, str) else n for size, n in sizes)


def _unique(values: Iterable[Value], wanted: Mapping[Value, str]) -> dict[Value, str]:
    names: dict[str, Value] = {}
    for value in values:
        name = wanted.get(value, value.name)
        spellings = itertools.chain([name], (f"{name}:{count}" for count in itertools.count(2)))
        names[next(spelling for spelling in spellings if spelling not in names)] = value
    return {value: name for name, value in names.items()}


class _Gathering:
    """One trace in the making. Its methods keep no traced tensor, so that survivors stand out."""

    def __init__(self, for_python: bool) -> None:
        self.tracer, self.for_python = Tracer(), for_python
        self.tracer.scope.can_retrace = for_python
        self.outputs: dict[str, Value] = {}
        self.memories: list[Memory] = []
        self.grads: list[tuple[Tensor | int, str | None]] = []
        self.backward: Backward | None = None

    def output(self, stem: str, x: Tensor) -> str:
        name = f"{stem}_{len(self.outputs)}"
        self.outputs[name] = self.tracer.read(x)
        return name

    def call(self, function: Callable[..., Any], arguments: Sequence[Argument]) -> None:
        tracer, stand_ins = self.tracer, []
        for argument in arguments:
            x, memory = tracer.add_input(
                argument.tensor, argument.name, _shape(tracer.scope, argument)
            )
            stand_ins.append(x)
            self.memories.append(memory)
        layouts = [x._layout for x in stand_ins]
        wanted = self.wanted = [x._requires_grad for x in stand_ins]
        results: list[Any] = []
        self.structure = trees.flatten(function(*stand_ins), results)
        if any(x._layout is not layout for x, layout in zip(stand_ins, layouts, strict=True)):
            raise TraceError("the function reshapes an argument in place. Use the form without _.")

        self.leaves = [self._leaf(x, results) for x in results]
        for x, before, relied in tracer.grads.values():
            is_given = x._grad is not None and tracer.place_of(x._grad).memory.initial
            if not (relied and (is_given or x._grad is before)):
                self.grads.append((x, None if x._grad is None else self.output("grad", x._grad)))
        for place, x in enumerate(stand_ins):
            if wanted[place] and x._grad is not None:
                self.grads.append((place, self.output("grad", x._grad)))
        given = [*self.memories, *(memory for memory, _ in tracer.fetches), *tracer.captures]
        self.updates = {
            m.initial: m.value for m in given if m.initial and m.value and m.value is not m.initial
        }

        pairs = [
            (slot.source, x)
            for slot, x in zip(self.leaves, results, strict=True)
            if isinstance(slot, Slot)
        ]
        roots = {name: x for name, x in pairs if isinstance(name, str) and x.requires_grad}
        targets: list[tuple[int | Tensor, Tensor]] = [
            (i, x) for i, x in enumerate(stand_ins) if wanted[i]
        ]
        targets += [(x, x) for x in tracer.outsiders.values() if x._requires_grad]
        if self.for_python and roots and targets:
            self._differentiate(roots, targets)

    def _leaf(self, x: Any, results: list[Any]) -> Any:
        if not isinstance(x, Tensor):
            return x.freeze() if isinstance(x, Ratio) or data_symbols(x) else x
        memory, views = self.tracer.place_of(x)
        if any(data_symbols(tuple(call.attributes.values())) for call in views):
            return Slot(self.output("output", x))
        if self.for_python and memory in self.memories:
            place = self.memories.index(memory)
            if not x.requires_grad and not self.wanted[place]:
                return Slot(place, views)
        if self.for_python and memory.is_capture and not x.requires_grad:
            assert memory.tensor is not None
            return Slot(memory.tensor, views)
        sharers = [
            y for y in results if isinstance(y, Tensor) and self.tracer.place_of(y).memory is memory
        ]
        if self.for_python and len(sharers) > 1 and not any(y.requires_grad for y in sharers):
            name = f"shared_{id(memory)}"
            self.outputs[name] = self.tracer.present(memory)
            return Slot(name, views)
        return Slot(self.output("output", x))

    def _differentiate(
        self, roots: dict[str, Tensor], targets: list[tuple[int | Tensor, Tensor]]
    ) -> None:
        tracer, self.backward = self.tracer, Backward(list(roots))
        self.seeds = [tracer.new_value("seed", x._layout) for x in roots.values()]
        edges, length = [x._edge or x for x in roots.values()], len(tracer.nodes)
        try:
            if tracer.scope.data and (
                self.updates or data_symbols(tuple(seed.shape for seed in self.seeds))
            ):
                raise AutogradError(
                    "compiled: backward cannot reach into this function, where sizes depend on "
                    "data. Call backward() inside the function that you compile."
                )
            with no_grad(), changed_flags(autocast=None):
                walk = Pass(edges, {key_of(x._edge or x) for _, x in targets}, stores=False)
                walk.hooks_targets = False
                for edge, seed in zip(edges, self.seeds, strict=True):
                    walk.send(edge, [tracer.placeholder(seed)])
                walk.run(retain_graph=True)
        except (TenonError, NotImplementedError) as error:
            self.backward.targets, self.backward.failure = [t for t, _ in targets], str(error)
            tracer.rewind(length)
            return
        self.gradients: dict[str, Value] = {}
        for target, x in targets:
            if (grad := walk.found.pop(key_of(x._edge or x), None)) is not None:
                self.backward.targets.append(target)
                self.gradients[f"gradient_{len(self.gradients)}"] = tracer.read(grad)

    def finish(self) -> Trace:
        tracer = self.tracer
        tracer.check_outsiders()
        survivors = tracer.survivors() if self.for_python else []
        if any(x._requires_grad and x._edge for x in survivors):
            raise TraceError(
                "the function keeps a tensor that has a gradient in a Python object, where a graph "
                "cannot follow it. Return the tensor, or keep its detach()."
            )
        unfilled = [
            x for x in survivors if (m := tracer.place_of(x).memory).value and not m.initial
        ]
        kept = [(x, self.output("kept", x)) for x in unfilled]

        changed = [m for m in tracer.captures if m.initial in self.updates]
        self._check_apart(changed)
        inputs = [*self.memories, *(memory for memory, _ in tracer.fetches), *changed]
        steady = {m.initial: m.tensor for m in tracer.captures if m.initial not in self.updates}
        whole = Graph(
            [m.initial for m in inputs if m.initial],
            steady | tracer.literals,  # type: ignore[arg-type]
            tracer.nodes,
            self.outputs,
            self.updates,
            list(tracer.scope.guards.values()),
        )
        if self.backward and not self.backward.failure:
            whole = whole.replace(
                inputs=[*whole.inputs, *self.seeds], outputs=self.outputs | self.gradients
            )
        wanted = {
            value: name
            for value, name in tracer.names().items()
            if value not in whole.inputs[: len(self.memories)]
        }
        whole = whole.substituted(tracer.scope.known, _unique(whole.all_values, wanted))
        graph = whole.replace(
            inputs=whole.inputs[: len(inputs)], outputs={k: whole.outputs[k] for k in self.outputs}
        )
        if self.backward and not self.backward.failure:
            gradients = {name: whole.outputs[name] for name in self.gradients}
            self.backward.graph = whole.replace(outputs=gradients, updates={}).pruned()
        if self.backward:
            graph = graph.pruned()
        return Trace(
            graph,
            tracer.scope,
            [fetch for _, fetch in tracer.fetches]
            + [m.tensor.detach for m in changed if m.tensor is not None],
            self.structure,
            [
                leaf if isinstance(leaf, Slot) else evaluate(leaf, tracer.scope.known)
                for leaf in self.leaves
            ],
            self.grads,
            kept,
            bool(survivors),
            tracer.assumptions(),
            tracer.before,
            tracer.after,
            self.backward,
            [place for place, value in enumerate(graph.inputs) if value in graph.updates],
            [m.tensor for m in tracer.captures if m.tensor is not None],
        )

    def _check_apart(self, changed: list[Memory]) -> None:
        by_storage: dict[int, list[Any]] = {}
        for memory in self.tracer.captures:
            assert memory.tensor is not None
            by_storage.setdefault(memory.tensor._storage_id, []).append(memory.tensor)
        for x in (memory.tensor for memory in changed if memory.tensor is not None):
            if any(y is not x and _runtime.overlaps(x, y) for y in by_storage[x._storage_id]):
                raise TraceError(
                    f"the function writes a tensor, {x._layout}, that overlaps another which it "
                    "uses, and both were made outside it. Take the views inside the function."
                )

    def restore_grads(self) -> None:
        for x, before, _ in self.tracer.grads.values():
            x._grad = before


def trace_call(
    function: Callable[..., Any], arguments: Sequence[Argument], owner: Any, for_python: bool
) -> Trace:
    """Trace `function` on stand-ins for the arguments. No tensor's values change.

    `owner` is what the user gave, which may be a module or its method. Unless the trace is
    `for_python`, it is the graph alone that matters, and each returned tensor is an output.
    """
    gathering = _Gathering(for_python)
    if hasattr(module := getattr(owner, "__self__", owner), "named_modules"):
        gathering.tracer.add_module(module)
    with traced_by(gathering.tracer):
        try:
            try:
                gathering.call(function, arguments)
            finally:
                gathering.restore_grads()
            return gathering.finish()
        finally:
            gathering.tracer.close()
