"""Runs a function under a tracer, and gathers everything that the call does into a `Trace`."""

from __future__ import annotations

import contextlib
import copy
import inspect
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tenon.core.errors import TraceError
from tenon.core.shapes import Shape
from tenon.core.symbols import SymbolScope, SymInt, evaluate
from tenon.core.tensor import Tensor
from tenon.graph.ir import Graph, Value
from tenon.graph.tracing import pytree
from tenon.graph.tracing.backward import BackwardTrace, GradientTarget, trace_backward
from tenon.graph.tracing.dataflow import Memory, use_tracer
from tenon.graph.tracing.guards import StateGuards
from tenon.graph.tracing.outputs import GradOutputs, OutputCollector, ResultSlot
from tenon.graph.tracing.tracer import Tracer


class Argument(NamedTuple):
    """A tensor argument of a function that is to be traced."""

    name: str
    tensor: Tensor
    # A string makes that dimension dynamic, and is the name of its symbol.
    sizes: Sequence[int | str]


@dataclass
class Trace:
    """A graph, and everything else that is needed to repeat a call without running its Python."""

    # Its inputs are the arguments, and then the tensors that `fetches` return.
    graph: Graph
    scope: SymbolScope
    fetches: list[Callable[[], Tensor]]
    # The result, flattened. Each tensor is a `ResultSlot`, and other leaves are unchanged.
    structure: pytree.Structure
    leaves: list[Any]
    grads: GradOutputs
    # The tensors that the function left in Python objects, and the outputs that must fill them.
    leaked: list[tuple[Tensor, str]]
    # Why a second call would not do what this one did, if Python state is the reason.
    side_effect: str | None
    # False if there is such a side effect, or if the function left any tensor in a Python object.
    is_reusable: bool
    guards: StateGuards
    # The deferred Python calls to make before and after each run.
    before: list[Callable[[], None]]
    after: list[Callable[[], None]]
    backward: BackwardTrace | None
    # The indices of the graph's inputs that the function changes in place.
    written: list[int]
    captured: list[Tensor]


def argument_names(function: Callable[..., Any], count: int) -> list[str]:
    """Names for `count` positional arguments. They come from the signature where it has them."""
    try:
        parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
        names = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD][:count]
    except (TypeError, ValueError):
        names = []
    return names + [f"input_{index}" for index in range(len(names), count)]


def _symbolic_shape(scope: SymbolScope, argument: Argument) -> Shape:
    return tuple(
        scope.symbol(declared, actual) if isinstance(declared, str) else actual
        for declared, actual in zip(argument.sizes, argument.tensor.shape, strict=True)
    )


def _make_unique_names(values: Iterable[Value], preferred: Mapping[Value, str]) -> dict[Value, str]:
    """A distinct name for each value. A name that is taken gets the suffix `:2`, `:3` and so on."""
    owners: dict[str, Value] = {}
    for value in values:
        name = preferred.get(value, value.name)
        candidates = itertools.chain([name], (f"{name}:{number}" for number in itertools.count(2)))
        owners[next(candidate for candidate in candidates if candidate not in owners)] = value
    return {value: name for name, value in owners.items()}


class _CallRecord(NamedTuple):
    """The effects of a call. It holds no traced tensor, so one that is still alive has leaked."""

    arguments: list[Memory]
    outputs: OutputCollector
    structure: pytree.Structure
    leaves: list[Any]
    grads: GradOutputs
    updates: dict[Value, Value]
    backward: BackwardTrace | None


def _record_call(
    tracer: Tracer, function: Callable[..., Any], arguments: Sequence[Argument], for_python: bool
) -> _CallRecord:
    inputs = [
        tracer.add_input(argument.tensor, argument.name, _symbolic_shape(tracer.scope, argument))
        for argument in arguments
    ]
    placeholders = [x for x, _ in inputs]
    memories = [memory for _, memory in inputs]
    layouts = [x._layout for x in placeholders]
    differentiable = {index: x for index, x in enumerate(placeholders) if x._requires_grad}

    results: list[Any] = []
    structure = pytree.flatten(function(*placeholders), results)
    for argument, x, layout in zip(arguments, placeholders, layouts, strict=True):
        if x._layout is not layout:
            raise TraceError(
                f"the function reshapes its argument '{argument.name}' in place, from {layout} to "
                f"{x._layout}. Use the op without the trailing underscore."
            )

    outputs = OutputCollector(tracer, for_python)
    indices = {memory: i for i, memory in enumerate(memories) if i not in differentiable}
    leaves = [outputs.add_result(x, results, indices) for x in results]
    grads = outputs.add_grads(differentiable)
    external_memories = [*memories, *(memory for memory, _ in tracer.fetches), *tracer.captures]
    updates = {
        memory.initial: memory.value
        for memory in external_memories
        if memory.initial and memory.value and memory.value is not memory.initial
    }

    roots = {
        slot.source: x
        for slot, x in zip(leaves, results, strict=True)
        if isinstance(slot, ResultSlot) and isinstance(slot.source, str) and x.requires_grad
    }
    targets: list[tuple[GradientTarget, Tensor]] = [*differentiable.items()]
    targets += [(x, x) for x in tracer.captured_tensors.values() if x._requires_grad]
    backward = None
    if for_python and roots and targets:
        backward = trace_backward(tracer, roots, targets, updates_tensors=bool(updates))
    return _CallRecord(memories, outputs, structure, leaves, grads, updates, backward)


def _build_graph(tracer: Tracer, record: _CallRecord, written_captures: Sequence[Memory]) -> Graph:
    """Build the forward graph. The backward graph shares its values, and is stored in `record`."""
    # A capture that the function writes becomes an input. The other captures are constants.
    memories = [*record.arguments, *(memory for memory, _ in tracer.fetches), *written_captures]
    inputs = [memory.initial for memory in memories if memory.initial]
    weights = {
        memory.initial: memory.tensor
        for memory in tracer.captures
        if memory.initial and memory.tensor is not None and memory.initial not in record.updates
    }
    outputs = record.outputs.values
    backward = record.backward or BackwardTrace([], [])
    joint = Graph(
        inputs=inputs + backward.seeds,
        constants=weights | tracer.literals,
        nodes=tracer.nodes,
        outputs=outputs | backward.gradients,
        updates=record.updates,
        guards=list(tracer.scope.guards.values()),
    )
    arguments = inputs[: len(record.arguments)]
    names = {
        value: name for value, name in tracer.suggest_names().items() if value not in arguments
    }
    joint = joint.substitute(tracer.scope.replacements, _make_unique_names(joint.all_values, names))
    if backward.seeds:
        gradients = {name: joint.outputs[name] for name in backward.gradients}
        backward.graph = joint.replace(outputs=gradients, updates={}).prune()
    forward = joint.replace(
        inputs=joint.inputs[: len(inputs)], outputs={name: joint.outputs[name] for name in outputs}
    )
    return forward.prune() if record.backward else forward


def _copy_symbols(leaf: Any, replacements: Mapping[str, Any]) -> Any:
    """A leaf of the result, with new symbol objects that the traced function has never held."""
    if not isinstance(leaf, ResultSlot):
        return evaluate(leaf, replacements)
    views = tuple(map(copy.copy, leaf.views))
    for view in views:
        view.attributes = {k: evaluate(value, replacements) for k, value in view.attributes.items()}
    return leaf._replace(views=views)


def _build_trace(tracer: Tracer, record: _CallRecord, for_python: bool) -> Trace:
    """The trace holds only copies of the call's symbols, because those expire afterwards."""
    tracer.check_captures_are_detached()
    side_effect = tracer.state.find_side_effect() if for_python else None
    leaked_tensors = tracer.find_leaked_tensors() if for_python else []
    leaked = []
    for x in leaked_tensors:
        # Literals and inputs have real data already.
        memory = tracer.view_chain(x).memory
        if memory.value and not memory.initial:
            leaked.append((x, record.outputs.add("kept", x)))
    written_captures = [memory for memory in tracer.captures if memory.initial in record.updates]
    tracer.check_no_aliased_writes(written_captures)
    graph = _build_graph(tracer, record, written_captures)
    fetches = [fetch for _, fetch in tracer.fetches]
    fetches += [memory.tensor.detach for memory in written_captures if memory.tensor is not None]
    scope = tracer.scope
    scope.replacements = {name: evaluate(size, {}) for name, size in scope.replacements.items()}
    return Trace(
        graph=graph,
        scope=tracer.scope,
        fetches=fetches,
        structure=record.structure,
        leaves=[_copy_symbols(leaf, scope.replacements) for leaf in record.leaves],
        grads=record.grads,
        leaked=leaked,
        side_effect=side_effect,
        is_reusable=not (leaked_tensors or side_effect),
        guards=tracer.finish_guards(),
        before=tracer.before,
        after=tracer.after,
        backward=record.backward,
        written=[index for index, value in enumerate(graph.inputs) if value in graph.updates],
        captured=[memory.tensor for memory in tracer.captures if memory.tensor is not None],
    )


def trace_call(
    function: Callable[..., Any],
    arguments: Sequence[Argument],
    owner: Any,
    for_python: bool,
    other_arguments: Sequence[Any] = (),
    tracer: Tracer | None = None,
) -> Trace:
    """Trace `function` on placeholders for the arguments. No tensor's elements change.

    `owner` is the callable that the user gave, which `function` may wrap. `tracer` is a new tracer
    that the caller has configured.

    A trace `for_python` serves a compiled function: it has a backward graph, and guards on the
    Python state that `owner` and the non-tensor `other_arguments` lead to. In any other trace only
    the graph matters, and each returned tensor is an output.
    """
    tracer = tracer or Tracer()
    tracer.scope.can_retrace = for_python
    module = getattr(owner, "__self__", owner)
    if hasattr(module, "named_modules"):
        tracer.add_module(module)
    symbols: list[SymInt] = []
    with use_tracer(tracer), contextlib.closing(tracer):
        try:
            with contextlib.ExitStack() as stack:
                stack.callback(tracer.restore_grads)
                if for_python:
                    stack.enter_context(tracer.scope.collecting_symbols(symbols))
                    stack.enter_context(tracer.state.recording([owner, *other_arguments]))
                record = _record_call(tracer, function, arguments, for_python)
            for callback in tracer.on_return:
                callback()
            return _build_trace(tracer, record, for_python)
        finally:
            for symbol in symbols:
                symbol.expire()
