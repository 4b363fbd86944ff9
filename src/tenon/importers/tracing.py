"""Traces an imported model into a `Graph` that is valid for as many input sizes as possible.

A trace needs an example for each dynamic size, and a model may refuse one. So each of the three
entry points tries examples in turn, and spends as much as its caller can afford:

- `trace_without_data`, when a `Predictor` loads a model, tries a few guesses and runs no kernel.
- `trace_for_inputs`, when no graph suits the inputs of a run, takes the sizes from those inputs.
- `trace_declared_shapes`, for a file, which holds only one graph, tries every guess. It may run the
  model on dummy data.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Mapping, Sequence

from tenon.autograd.grad_mode import no_grad
from tenon.core.errors import ShapeError, TenonError
from tenon.core.layout import dense_layout
from tenon.core.tensor import Tensor
from tenon.core.tracing import current
from tenon.dispatch.flags import override_flags
from tenon.dispatch.launch import without_interceptors
from tenon.graph.export import to_export_graph
from tenon.graph.interpreter import bind_sizes
from tenon.graph.ir import Graph
from tenon.graph.tracing.call import Argument, trace_call
from tenon.graph.tracing.dataflow import use_tracer
from tenon.graph.tracing.tracer import Tracer
from tenon.importers.example_inputs import (
    TracedInput,
    declared_inputs,
    describe_inputs,
    is_past_length,
    make_dummy_inputs,
)
from tenon.importers.example_run import SizeExamples, use_size_examples
from tenon.importers.model import ImportedModel
from tenon.importers.values import EdgeValue

# An example for a size from data, which a model's other sizes seldom equal.
_UNUSUAL_SIZE = 13
_MAX_ATTEMPTS_WITHOUT_DATA = 4
_SMALL_MODEL_NODES = 200
# What a trace may raise for example sizes that do not suit the model.
_TRACE_FAILURES = (TenonError, MemoryError, OSError, ZeroDivisionError)


def _restore_names(
    graph: Graph, value_names: Mapping[str, str], weight_names: Mapping[int, str]
) -> Graph:
    """Give values their names in the file, where no other value of the graph has that name.

    `value_names` is keyed by the tracer's names, and `weight_names` by the storages' identities.
    """
    taken = {value.name for value in graph.values}
    renames = {}
    for value in graph.values[len(graph.inputs) :]:
        weight = graph.constants.get(value)
        if weight is None:
            name = value_names.get(value.name)
        else:
            name = weight_names.get(weight._storage_id)
        if name and name not in taken:
            taken.add(name)
            renames[value] = name
    return graph.substitute({}, renames)


def _trace(
    model: ImportedModel,
    inputs: Sequence[TracedInput],
    examples: SizeExamples,
    example_inputs: Callable[[], Sequence[Tensor]] | None,
    on_value: Callable[[str], None] | None = None,
) -> Graph:
    """Trace on shapes alone.

    `examples` holds example values for the sizes from data, and gains the missing ones: from a run
    on `example_inputs`, or else by guessing. `on_value` gets the name of each traced value.
    """
    tracer = Tracer()
    dimensions = (size for x in inputs for size in x.sizes)
    tracer.scope.may_be_zero = frozenset(map(str, filter(is_past_length, dimensions)))
    arguments = [
        Argument(name, tracer.allocate(dense_layout(info.dtype, x.example_shape)), x.sizes)
        for (name, info), x in zip(model.inputs.items(), inputs, strict=True)
    ]
    value_names: dict[str, str] = {}

    def record_name(name: str, x: EdgeValue) -> None:
        if on_value:
            on_value(name)
        if isinstance(x, Tensor) and current.tracer and not current.tracer.is_literal(x):
            value_names.setdefault(current.tracer.read(x).name, name)

    def run_eagerly() -> None:
        assert example_inputs
        with use_tracer(None):
            model.run(example_inputs())

    def run(*inputs: Tensor) -> list[EdgeValue]:
        outputs = model.run(inputs, observe=record_name)
        # A file may list one output twice.
        return list(dict(zip(model.graph.outputs, outputs, strict=True)).values())

    with (
        no_grad(),
        without_interceptors(),
        override_flags(autocast=None),
        use_size_examples(examples, run_eagerly if example_inputs else None),
    ):
        trace = trace_call(run, arguments, run, for_python=False, tracer=tracer)
    graph = to_export_graph(trace, len(arguments), list(model.outputs))
    weight_names = {weight.tensor._storage_id: weight.name for weight in model.weights}
    return _restore_names(graph, value_names, weight_names)


def trace_for_inputs(
    model: ImportedModel, inputs: Sequence[Tensor], generalize: bool = False
) -> Graph:
    """A graph that is valid for these inputs. Their dimensions of size 0 or 1 are fixed in it.

    With `generalize`, it first tries for a graph in which those of size 1 are dynamic too.
    """
    if generalize:
        with contextlib.suppress(*_TRACE_FAILURES):
            graph = _trace(model, describe_inputs(model, inputs, generalize=True), {}, None)
            bind_sizes(graph, inputs)
            return graph
    return _trace(model, describe_inputs(model, inputs, generalize=False), {}, lambda: inputs)


def trace_without_data(model: ImportedModel) -> Graph:
    """A graph for the shapes that the model declares, if one can be had cheaply. No kernel runs."""
    errors = []
    traced_names: list[str] = []
    for inputs in itertools.islice(declared_inputs(model, {}), _MAX_ATTEMPTS_WITHOUT_DATA):
        try:
            return _trace(model, inputs, {}, None, traced_names.append)
        except ShapeError as error:
            errors.append(error)
        # Inputs that disagree fail early. After a late failure, real inputs are the quicker guide.
        if 2 * len(traced_names) > max(len(model.graph.schedule), _SMALL_MODEL_NODES):
            break
    raise errors[0]


def _trace_for_any_data(model: ImportedModel, inputs: Sequence[TracedInput]) -> Graph:
    """Guess the sizes from data. If the model refuses the guesses, run it on dummy data."""
    examples: SizeExamples = {}
    try:
        return _trace(model, inputs, examples, None)
    except TenonError:
        if not examples:
            raise
    examples.clear()
    graph = _trace(model, inputs, examples, lambda: make_dummy_inputs(model, inputs))
    # An example of 0 or 1 has become fixed in the graph.
    if any(size < 2 for size in examples.values()):
        larger = {key: size if size > 1 else _UNUSUAL_SIZE for key, size in examples.items()}
        with contextlib.suppress(*_TRACE_FAILURES):
            return _trace(model, inputs, larger, None)
    return graph


def trace_declared_shapes(model: ImportedModel, fixed: Mapping[str, int]) -> Graph:
    """A graph for the shapes that the model declares. `fixed` sets some dynamic dimensions."""
    errors = []
    for inputs in declared_inputs(model, fixed):
        try:
            return _trace_for_any_data(model, inputs)
        except ShapeError as error:
            errors.append(error)
    raise errors[0]
