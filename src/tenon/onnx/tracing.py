"""An ONNX model as a graph of Tenon's, which holds for as many sizes as one trace can."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence

from tenon.autograd.modes import no_grad
from tenon.core.dtypes import DType
from tenon.core.errors import ShapeError, TenonError, TraceError
from tenon.core.tensor import Tensor
from tenon.core.tracing import current
from tenon.dispatch.flags import changed_flags
from tenon.dispatch.launch import unobserved
from tenon.graph.dataflow import traced_by
from tenon.graph.ir import Graph
from tenon.graph.traces import Argument, trace_call
from tenon.io.model_file import standing_alone
from tenon.onnx.model import Model
from tenon.onnx.values import Value, rehearsed
from tenon.ops.creation import ones

_LARGEST_EXAMPLE = 1 << 28
# An example that a model's other sizes seldom equal.
_ODD = 13


def _named(graph: Graph, names: Mapping[str, str], weights: Mapping[int, str]) -> Graph:
    """With ONNX's names for the values that have one, unless Tenon has given it to another."""
    taken, new = {value.name for value in graph.values}, {}
    for value in graph.values[len(graph.inputs) :]:
        x = graph.constants.get(value)
        name = names.get(value.name) if x is None else weights.get(x._storage_id)
        if name and name not in taken:
            taken.add(name)
            new[value] = name
    return graph.substituted({}, new)


def _traced(model: Model, arguments: Sequence[Argument], seen: dict[tuple[int, int], int]) -> Graph:
    """`seen` has the examples for sizes that come from data, and gains those that it lacks."""
    names = dict[str, str]()

    def watch(name: str, x: Value) -> None:
        if isinstance(x, Tensor) and current.tracer and not current.tracer.is_literal(x):
            names.setdefault(current.tracer.read(x).name, name)

    def rehearse() -> None:
        with traced_by(None):
            model.run([argument.tensor for argument in arguments])

    def run(*inputs: Tensor) -> list[Value]:
        results = model.run(inputs, watch=watch)
        return list(dict(zip(model.block.outputs, results, strict=True)).values())

    with no_grad(), unobserved(), changed_flags(autocast=None), rehearsed(seen, rehearse):
        trace = trace_call(run, arguments, run, for_python=False)
    if len(trace.graph.inputs) > len(arguments):
        raise TraceError("it draws random numbers, which a graph of its own cannot.")
    graph = standing_alone(trace, len(arguments), list(model.outputs))
    return _named(graph, names, {x.tensor._storage_id: x.name for x in model.weights})


def trace_like(model: Model, inputs: Sequence[Tensor]) -> Graph:
    """A graph that holds for these inputs. Sizes of 0 and 1 are fixed in it."""
    arguments, names = list[Argument](), dict[tuple[int | str, int], str]()
    for (name, port), x in zip(model.inputs.items(), inputs, strict=True):
        declared = port.shape or [f"size_{len(arguments)}_{axis}" for axis in range(x.ndim)]
        sizes: list[int | str] = []
        for size, given in zip(declared, x.shape, strict=True):
            # ONNX does not hold inputs to equal sizes where the names are equal.
            spelling = f"{size}" + "_" * sum(other == size for other, _ in names)
            is_open = isinstance(size, str) and given > 1
            sizes.append(names.setdefault((size, given), spelling) if is_open else given)
        arguments.append(Argument(name, x.detach().clone().contiguous(), sizes))
    return _traced(model, arguments, {})


def _traced_on_made_up(model: Model, arguments: Sequence[Argument]) -> Graph:
    """Made-up data gives sizes of 0 and 1, which a trace would fix. This tries to do without."""
    seen: dict[tuple[int, int], int] = {}
    graph = _traced(model, arguments, seen)
    if min(seen.values(), default=2) < 2:
        with contextlib.suppress(TenonError, MemoryError, OSError):
            return _traced(model, arguments, {k: n if n > 1 else _ODD for k, n in seen.items()})
    return graph


def _guesses(shapes: Sequence[Sequence[int | str]]) -> Iterator[dict[str, int]]:
    """Values for the open sizes, from the least assuming on. Sizes that are equal may be merged."""
    axes: dict[str, int] = {}
    for shape in shapes:
        axes |= {n: axis for axis, n in enumerate(shape) if isinstance(n, str) and n not in axes}
    lengths = [name for name, axis in axes.items() if axis]
    totals = [name for name in lengths if "plus" in name.split("_") or "total" in name]
    # Multiples of 32 suit networks that halve an image and double it again.
    for unit in (32, 256, 1):
        apart = {name: unit * (5 + 2 * place) for place, name in enumerate(lengths)}
        total = sum(size for name, size in apart.items() if name not in totals)
        batches = {name: 3 + 2 * place for place, name in enumerate(axes) if not axes[name]}
        yield batches | apart
        for batch in (3, 1):
            shared = dict.fromkeys(batches, batch)
            yield shared | apart
            yield shared | apart | dict.fromkeys(totals, total or unit)
            yield shared | {name: unit * (3 + 2 * axes[name]) for name in lengths}
            yield shared | dict.fromkeys(lengths, 7 * unit)
        yield dict.fromkeys(axes, 7 * unit)


def _example(
    name: str, dtype: DType, shape: Sequence[int | str], guess: Mapping[str, int]
) -> Argument:
    example = [guess[n] if isinstance(n, str) else n for n in shape]
    if math.prod(example) > _LARGEST_EXAMPLE:
        raise ShapeError(f"the input {name!r} is too large to try at {example}.")
    sizes = [n if size > 1 else size for n, size in zip(shape, example, strict=True)]
    return Argument(name, ones(example, dtype=dtype), sizes)


def trace_open(model: Model, fixed: Mapping[str, int], attempts: int | None = None) -> Graph:
    """A graph for the sizes that the model declares, with those in `fixed` as numbers."""
    shapes = []
    for name, port in model.inputs.items():
        if port.shape is None:
            raise TraceError(f"the input {name!r} has no shape. Export the model with one.")
        shapes.append([fixed.get(n, n) if isinstance(n, str) else n for n in port.shape])
    guesses = {tuple(sorted(guess.items())): guess for guess in _guesses(shapes)}
    errors: list[TenonError] = []
    for guess in list(guesses.values())[:attempts]:
        try:
            pairs = zip(model.inputs.items(), shapes, strict=True)
            arguments = [_example(name, port.dtype, shape, guess) for (name, port), shape in pairs]
            return _traced_on_made_up(model, arguments)
        except ShapeError as error:
            errors.append(error)
    raise errors[0]
