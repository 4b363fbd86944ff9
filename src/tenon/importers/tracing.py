"""Traces an imported model into a `Graph` that is valid for as many input sizes as possible."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence

from tenon.autograd.grad_mode import no_grad
from tenon.core.dtypes import DType
from tenon.core.errors import ShapeError, TenonError, TraceError
from tenon.core.tensor import Tensor
from tenon.core.tracing import current
from tenon.dispatch.flags import override_flags
from tenon.dispatch.launch import without_interceptors
from tenon.graph.export import to_export_graph
from tenon.graph.ir import Graph
from tenon.graph.tracing.call import Argument, trace_call
from tenon.graph.tracing.dataflow import use_tracer
from tenon.importers.example_run import SizeExamples, use_size_examples
from tenon.importers.model import ImportedModel
from tenon.importers.values import EdgeValue
from tenon.ops.creation import ones

_MAX_EXAMPLE_ELEMENTS = 1 << 28
# An example for a size from data, which a model's other sizes seldom equal.
_UNUSUAL_SIZE = 13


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


def _trace(model: ImportedModel, arguments: Sequence[Argument], examples: SizeExamples) -> Graph:
    """`examples` holds example values for the sizes from data, and gains the missing ones."""
    value_names: dict[str, str] = {}

    def record_name(name: str, x: EdgeValue) -> None:
        if isinstance(x, Tensor) and current.tracer and not current.tracer.is_literal(x):
            value_names.setdefault(current.tracer.read(x).name, name)

    def run_eagerly() -> None:
        with use_tracer(None):
            model.run([argument.tensor for argument in arguments])

    def run(*inputs: Tensor) -> list[EdgeValue]:
        outputs = model.run(inputs, observe=record_name)
        # A file may list one output twice.
        return list(dict(zip(model.graph.outputs, outputs, strict=True)).values())

    with (
        no_grad(),
        without_interceptors(),
        override_flags(autocast=None),
        use_size_examples(examples, run_eagerly),
    ):
        trace = trace_call(run, arguments, run, for_python=False)
    graph = to_export_graph(trace, len(arguments), list(model.outputs))
    weight_names = {weight.tensor._storage_id: weight.name for weight in model.weights}
    return _restore_names(graph, value_names, weight_names)


def trace_for_inputs(model: ImportedModel, inputs: Sequence[Tensor]) -> Graph:
    """A graph that is valid for these inputs. Their dimensions of size 0 or 1 are fixed in it."""
    arguments: list[Argument] = []
    # Dimensions of one name may differ in size, and then get separate symbols.
    symbols: dict[tuple[int | str, int], str] = {}
    for (name, info), x in zip(model.inputs.items(), inputs, strict=True):
        declared_shape = info.shape or [f"size_{len(arguments)}_{axis}" for axis in range(x.ndim)]
        sizes: list[int | str] = []
        for declared, actual in zip(declared_shape, x.shape, strict=True):
            if isinstance(declared, str) and actual > 1:
                namesakes = sum(other == declared for other, _ in symbols)
                sizes.append(symbols.setdefault((declared, actual), declared + "_" * namesakes))
            else:
                sizes.append(actual)
        arguments.append(Argument(name, x.detach().clone().contiguous(), sizes))
    return _trace(model, arguments, {})


def _trace_on_dummy_data(model: ImportedModel, arguments: Sequence[Argument]) -> Graph:
    """Dummy data often gives sizes of 0 or 1, which a trace would fix. This then tries others."""
    examples: SizeExamples = {}
    graph = _trace(model, arguments, examples)
    if any(size < 2 for size in examples.values()):
        larger = {key: size if size > 1 else _UNUSUAL_SIZE for key, size in examples.items()}
        with contextlib.suppress(TenonError, MemoryError, OSError):
            return _trace(model, arguments, larger)
    return graph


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


def _dummy_argument(
    name: str, dtype: DType, shape: Sequence[int | str], sizes: Mapping[str, int]
) -> Argument:
    example_shape = [sizes[size] if isinstance(size, str) else size for size in shape]
    if math.prod(example_shape) > _MAX_EXAMPLE_ELEMENTS:
        raise ShapeError(
            f"an example of shape {example_shape} for the input {name!r} would have more than "
            f"{_MAX_EXAMPLE_ELEMENTS} elements."
        )
    traced_shape = [
        declared if example > 1 else example
        for declared, example in zip(shape, example_shape, strict=True)
    ]
    return Argument(name, ones(example_shape, dtype=dtype), traced_shape)


def trace_declared_shapes(
    model: ImportedModel, fixed: Mapping[str, int], max_attempts: int | None = None
) -> Graph:
    """A graph for the shapes that the model declares. `fixed` sets some dynamic dimensions."""
    shapes = {}
    for name, info in model.inputs.items():
        if info.shape is None:
            raise TraceError(f"the input {name!r} declares no shape. Export the model with one.")
        shapes[name] = [fixed.get(n, n) if isinstance(n, str) else n for n in info.shape]
    candidates = _candidate_sizes(list(shapes.values()))
    distinct = {frozenset(sizes.items()): sizes for sizes in candidates}
    errors: list[TenonError] = []
    for sizes in list(distinct.values())[:max_attempts]:
        try:
            arguments = [
                _dummy_argument(name, info.dtype, shapes[name], sizes)
                for name, info in model.inputs.items()
            ]
            return _trace_on_dummy_data(model, arguments)
        except ShapeError as error:
            errors.append(error)
    raise errors[0]
