"""Runs a function under a tracer, and gathers all that a call of it does into a `Trace`."""

from __future__ import annotations

import contextlib
import inspect
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tenon.core.errors import TraceError
from tenon.core.shapes import Shape
from tenon.core.symbols import Scope, evaluate
from tenon.core.tensor import Tensor
from tenon.graph import trees
from tenon.graph.backward import Backward, Target, trace_backward
from tenon.graph.dataflow import Memory, traced_by
from tenon.graph.ir import Graph, Value
from tenon.graph.outputs import Grads, Outputs, Slot
from tenon.graph.tracer import Tracer
from tenon.graph.tracing.guards import StateGuards


class Argument(NamedTuple):
    name: str
    tensor: Tensor
    # A size that is a string stays open, under that name.
    sizes: Sequence[int | str]


@dataclass
class Trace:
    # Its inputs are the arguments, and then what `fetches` gives.
    graph: Graph
    scope: Scope
    fetches: list[Callable[[], Tensor]]
    structure: trees.Structure
    # A `Slot` for each returned tensor. Other leaves stand as they were returned.
    leaves: list[Any]
    grads: Grads
    # Tensors that the function left in Python objects, with the outputs that they must get.
    kept: list[tuple[Tensor, str]]
    # Whether it changed Python objects in a way that a second call would not repeat.
    is_single_use: bool
    # How it did so, or None if it only left tensors in them.
    side_effect: str | None
    guards: StateGuards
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


class _Effects(NamedTuple):
    """What a call did. It holds no traced tensor, so that those which survive stand out."""

    arguments: list[Memory]
    outputs: Outputs
    structure: trees.Structure
    leaves: list[Any]
    grads: Grads
    updates: dict[Value, Value]
    backward: Backward | None


def _call(
    tracer: Tracer, function: Callable[..., Any], arguments: Sequence[Argument], for_python: bool
) -> _Effects:
    added = [tracer.add_input(a.tensor, a.name, _shape(tracer.scope, a)) for a in arguments]
    stand_ins, memories = [x for x, _ in added], [memory for _, memory in added]
    layouts = [x._layout for x in stand_ins]
    varied = {place: x for place, x in enumerate(stand_ins) if x._requires_grad}
    results: list[Any] = []
    structure = trees.flatten(function(*stand_ins), results)
    if any(x._layout is not layout for x, layout in zip(stand_ins, layouts, strict=True)):
        raise TraceError("the function reshapes an argument in place. Use the form without _.")

    outputs = Outputs(tracer, for_python)
    steady = {memory: place for place, memory in enumerate(memories) if place not in varied}
    leaves = [outputs.leaf(x, results, steady) for x in results]
    grads = outputs.grads(varied)
    given = [*memories, *(memory for memory, _ in tracer.fetches), *tracer.captures]
    updates = {
        m.initial: m.value for m in given if m.initial and m.value and m.value is not m.initial
    }
    roots = {
        slot.source: x
        for slot, x in zip(leaves, results, strict=True)
        if isinstance(slot, Slot) and isinstance(slot.source, str) and x.requires_grad
    }
    targets: list[tuple[Target, Tensor]] = [*varied.items()]
    targets += [(x, x) for x in tracer.outsiders.values() if x._requires_grad]
    is_wanted = for_python and roots and targets
    backward = trace_backward(tracer, roots, targets, bool(updates)) if is_wanted else None
    return _Effects(memories, outputs, structure, leaves, grads, updates, backward)


def _graph(tracer: Tracer, effects: _Effects, changed: Sequence[Memory]) -> Graph:
    """The call's graph. Its backward one, which shares its values, goes to `effects.backward`."""
    memories = [*effects.arguments, *(memory for memory, _ in tracer.fetches), *changed]
    inputs, outputs = [m.initial for m in memories if m.initial], effects.outputs.values
    steady = {m.initial: m.tensor for m in tracer.captures if m.initial not in effects.updates}
    backward = effects.backward or Backward([], [])
    whole = Graph(
        inputs + backward.seeds,
        steady | tracer.literals,  # type: ignore[arg-type]
        tracer.nodes,
        outputs | backward.gradients,
        effects.updates,
        list(tracer.scope.guards.values()),
    )
    arguments = inputs[: len(effects.arguments)]
    wanted = {value: name for value, name in tracer.names().items() if value not in arguments}
    whole = whole.substituted(tracer.scope.known, _unique(whole.all_values, wanted))
    if backward.seeds:
        gradients = {name: whole.outputs[name] for name in backward.gradients}
        backward.graph = whole.replace(outputs=gradients, updates={}).pruned()
    graph = whole.replace(
        inputs=whole.inputs[: len(inputs)], outputs={name: whole.outputs[name] for name in outputs}
    )
    return graph.pruned() if effects.backward else graph


def _finish(tracer: Tracer, effects: _Effects, for_python: bool) -> Trace:
    tracer.check_outsiders()
    side_effect = tracer.state.find_side_effect() if for_python else None
    survivors = tracer.survivors() if for_python else []
    unfilled = [x for x in survivors if (m := tracer.place_of(x).memory).value and not m.initial]
    kept = [(x, effects.outputs.add("kept", x)) for x in unfilled]
    changed = [m for m in tracer.captures if m.initial in effects.updates]
    tracer.check_apart(changed)
    graph = _graph(tracer, effects, changed)
    return Trace(
        graph,
        tracer.scope,
        [fetch for _, fetch in tracer.fetches]
        + [m.tensor.detach for m in changed if m.tensor is not None],
        effects.structure,
        [x if isinstance(x, Slot) else evaluate(x, tracer.scope.known) for x in effects.leaves],
        effects.grads,
        kept,
        bool(survivors or side_effect),
        side_effect,
        tracer.finish_guards(),
        tracer.before,
        tracer.after,
        effects.backward,
        [place for place, value in enumerate(graph.inputs) if value in graph.updates],
        [m.tensor for m in tracer.captures if m.tensor is not None],
    )


def trace_call(
    function: Callable[..., Any],
    arguments: Sequence[Argument],
    owner: Any,
    for_python: bool,
    other_arguments: Sequence[Any] = (),
) -> Trace:
    """Trace `function` on stand-ins for the arguments. No tensor's values change.

    `owner` is what the user gave, which may be a module or its method. Unless the trace is
    `for_python`, it is the graph alone that matters, and each returned tensor is an output.
    `other_arguments` are the arguments that are not tensors, whose state is guarded.
    """
    tracer = Tracer()
    tracer.scope.can_retrace = for_python
    if hasattr(module := getattr(owner, "__self__", owner), "named_modules"):
        tracer.add_module(module)
    recording = tracer.state.recording([owner, *other_arguments])
    with traced_by(tracer), contextlib.closing(tracer):
        try:
            with recording if for_python else contextlib.nullcontext():
                effects = _call(tracer, function, arguments, for_python)
            for callback in tracer.on_return:
                callback()
        finally:
            tracer.restore_grads()
        return _finish(tracer, effects, for_python)
