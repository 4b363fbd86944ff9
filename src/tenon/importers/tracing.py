"""Traces an imported model into a `Graph` that is valid for as many input sizes as possible."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tenon.autograd.grad_mode import no_grad
from tenon.core.errors import ShapeError, TenonError, TraceError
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
from tenon.importers.example_run import SizeExamples, use_size_examples
from tenon.importers.model import ImportedModel
from tenon.importers.values import EdgeValue
from tenon.ops.creation import ones

_MAX_EXAMPLE_ELEMENTS = 1 << 28
# An example for a size from data, which a model's other sizes seldom equal.
_UNUSUAL_SIZE = 13
_MAX_ATTEMPTS_WITHOUT_DATA = 4
_SMALL_MODEL_NODES = 200
# What a trace may raise for example sizes that do not suit the model.
_TRACE_FAILURES = (TenonError, MemoryError, OSError, ZeroDivisionError)


class _TracedInput(NamedTuple):
    example_shape: Sequence[int]
    # A string makes that dimension dynamic, and is the name of its symbol.
    sizes: Sequence[int | str]


def is_past_length(dimension: int | str) -> bool:
    """Whether a dimension's name marks the length of a decoder's cache, which starts at 0.

    A graph is traced so that it is valid for 0 in such a dimension. Any other one is at least 1.
    """
    return isinstance(dimension, str) and not {"past", "cache"}.isdisjoint(dimension.split("_"))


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
    inputs: Sequence[_TracedInput],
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


def _describe_inputs(
    model: ImportedModel, inputs: Sequence[Tensor], generalize: bool
) -> list[_TracedInput]:
    """The shapes to trace. A size of 0 is static, and so is a size of 1 unless `generalize`."""
    described: list[_TracedInput] = []
    # Dimensions of one name may differ in size, and then get separate symbols.
    symbols: dict[tuple[int | str, int], str] = {}
    for info, x in zip(model.inputs.values(), inputs, strict=True):
        declared_shape = info.shape or [f"size_{len(described)}_{axis}" for axis in range(x.ndim)]
        sizes: list[int | str] = []
        example_shape: list[int] = []
        for declared, actual in zip(declared_shape, x.shape, strict=True):
            min_size = 2 if not generalize else 0 if is_past_length(declared) else 1
            if isinstance(declared, str) and actual >= min_size:
                namesakes = sum(other == declared for other, _ in symbols)
                sizes.append(symbols.setdefault((declared, actual), declared + "_" * namesakes))
                example_shape.append(actual if actual > 1 else 3 + 2 * len(example_shape))
            else:
                sizes.append(actual)
                example_shape.append(actual)
        described.append(_TracedInput(example_shape, sizes))
    return described


def trace_for_inputs(
    model: ImportedModel, inputs: Sequence[Tensor], generalize: bool = False
) -> Graph:
    """A graph that is valid for these inputs. Their dimensions of size 0 or 1 are fixed in it.

    With `generalize`, it first tries for a graph in which those of size 1 are dynamic too.
    """
    if generalize:
        with contextlib.suppress(*_TRACE_FAILURES):
            graph = _trace(model, _describe_inputs(model, inputs, True), {}, None)
            bind_sizes(graph, inputs)
            return graph
    return _trace(model, _describe_inputs(model, inputs, False), {}, lambda: inputs)


def _candidate_sizes(shapes: Sequence[Sequence[int | str]]) -> Iterator[dict[str, int]]:
    """Example values for the dynamic dimensions, with the most general assignment first.

    A trace may merge dimensions whose examples are equal, so distinct values come first.
    """
    first_axis: dict[str, int] = {}
    for shape in shapes:
        first_axis |= {
            size: axis
            for axis, size in enumerate(shape)
            if isinstance(size, str) and size not in first_axis
        }
    distinct_batches = {
        name: 3 + 2 * index for index, name in enumerate(first_axis) if first_axis[name] == 0
    }
    lengths = [name for name, axis in first_axis.items() if axis > 0]
    # A name such as `past + new` or `total_length` suggests the sum of the other lengths.
    totals = [name for name in lengths if "plus" in name.split("_") or "total" in name]
    # Multiples of 32 suit networks that halve an image and double it again.
    for unit in (32, 256, 1):
        distinct_lengths = {name: unit * (5 + 2 * index) for index, name in enumerate(lengths)}
        total = sum(size for name, size in distinct_lengths.items() if name not in totals)
        yield distinct_batches | distinct_lengths
        for batch in (3, 1):
            batches = dict.fromkeys(distinct_batches, batch)
            yield batches | distinct_lengths
            yield batches | distinct_lengths | dict.fromkeys(totals, total or unit)
            yield batches | {name: unit * (3 + 2 * first_axis[name]) for name in lengths}
            yield batches | dict.fromkeys(lengths, 7 * unit)
        yield dict.fromkeys(first_axis, 7 * unit)


def _declared_inputs(
    model: ImportedModel, fixed: Mapping[str, int]
) -> Iterator[list[_TracedInput]]:
    """The inputs as the model declares them, for each choice of example sizes."""
    shapes = []
    for name, info in model.inputs.items():
        if info.shape is None:
            raise TraceError(f"the input {name!r} declares no shape. Export the model with one.")
        shapes.append([fixed.get(n, n) if isinstance(n, str) else n for n in info.shape])
    for sizes in {frozenset(sizes.items()): sizes for sizes in _candidate_sizes(shapes)}.values():
        yield [
            _TracedInput(
                [sizes[n] if isinstance(n, str) else n for n in shape],
                [1 if isinstance(n, str) and sizes[n] == 1 else n for n in shape],
            )
            for shape in shapes
        ]


def _make_dummy_inputs(model: ImportedModel, inputs: Sequence[_TracedInput]) -> list[Tensor]:
    tensors = []
    for (name, info), x in zip(model.inputs.items(), inputs, strict=True):
        if math.prod(x.example_shape) > _MAX_EXAMPLE_ELEMENTS:
            raise ShapeError(
                f"an example of shape {x.example_shape} for the input {name!r} would have more "
                f"than {_MAX_EXAMPLE_ELEMENTS} elements."
            )
        tensors.append(ones(x.example_shape, dtype=info.dtype))
    return tensors


def trace_without_data(model: ImportedModel) -> Graph:
    """A graph for the shapes that the model declares, if one can be had cheaply. No kernel runs."""
    errors = []
    traced_names: list[str] = []
    for inputs in itertools.islice(_declared_inputs(model, {}), _MAX_ATTEMPTS_WITHOUT_DATA):
        try:
            return _trace(model, inputs, {}, None, traced_names.append)
        except ShapeError as error:
            errors.append(error)
        # Inputs that disagree fail early. After a late failure, real inputs are the quicker guide.
        if 2 * len(traced_names) > max(len(model.graph.schedule), _SMALL_MODEL_NODES):
            break
    raise errors[0]


def _trace_for_any_data(model: ImportedModel, inputs: Sequence[_TracedInput]) -> Graph:
    """Guess the sizes from data. If the model refuses the guesses, run it on dummy data."""
    examples: SizeExamples = {}
    try:
        return _trace(model, inputs, examples, None)
    except TenonError:
        if not examples:
            raise
    examples.clear()
    graph = _trace(model, inputs, examples, lambda: _make_dummy_inputs(model, inputs))
    # An example of 0 or 1 has become fixed in the graph.
    if any(size < 2 for size in examples.values()):
        larger = {key: size if size > 1 else _UNUSUAL_SIZE for key, size in examples.items()}
        with contextlib.suppress(*_TRACE_FAILURES):
            return _trace(model, inputs, larger, None)
    return graph


def trace_declared_shapes(model: ImportedModel, fixed: Mapping[str, int]) -> Graph:
    """A graph for the shapes that the model declares. `fixed` sets some dynamic dimensions."""
    errors = []
    for inputs in _declared_inputs(model, fixed):
        try:
            return _trace_for_any_data(model, inputs)
        except ShapeError as error:
            errors.append(error)
    raise errors[0]
