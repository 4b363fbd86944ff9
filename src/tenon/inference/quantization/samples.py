"""Validates the user's sample inputs, and cuts them into batches."""

import contextlib
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tenon.core.arrays import Array, as_numpy, copy_to_tensor
from tenon.core.dtypes import as_dtype
from tenon.core.errors import ArgumentError, DTypeError, ShapeError, describe_type
from tenon.core.tensor import Tensor
from tenon.graph.interpreter import bind_sizes
from tenon.graph.ir import Graph, Value
from tenon.io.npz import read_arrays

Data = str | os.PathLike[str] | Mapping[str, Any] | Iterable[Mapping[str, Any]]
# The inputs of one run, in the graph's order.
Batch = list[Tensor]

# Samples run in batches of at most this many, and of about this many elements.
_MAX_BATCH_SIZE = 32
_BATCH_ELEMENTS = 1 << 17
# An integer counts as this many elements, since it usually selects a row of a table.
_ELEMENTS_PER_INTEGER = 128


class Samples(NamedTuple):
    """An array of samples for each input."""

    # The name of the file or of the argument, for errors.
    source: str
    arrays: dict[str, Array]


def read_samples(data: Data) -> list[Samples]:
    if isinstance(data, str | os.PathLike):
        return [Samples(os.fsdecode(data), read_arrays(os.fsdecode(data)))]
    is_single = isinstance(data, Mapping | np.ndarray | Tensor) or not isinstance(data, Iterable)
    items: list[Any] = [data] if is_single else list(data)
    if not items:
        raise ArgumentError("data: it is empty. Give at least one dict of inputs.")
    samples = []
    for index, item in enumerate(items):
        source = "data" if is_single else f"data[{index}]"
        if isinstance(item, str | os.PathLike):
            samples += read_samples(item)
        elif isinstance(item, Mapping):
            samples.append(Samples(source, {k: _to_array(source, k, v) for k, v in item.items()}))
        else:
            raise ArgumentError(
                f"{source}: expected a dict of arrays by input name, or the path of an .npz file, "
                f"got {describe_type(item)}."
            )
    return samples


def _to_array(source: str, name: str, value: Any) -> Array:
    try:
        return as_numpy(value.detach()) if isinstance(value, Tensor) else np.asarray(value)
    except ValueError:
        raise ShapeError(
            f"{source}: the samples of '{name}' differ in shape. Pad them, or give a list of dicts."
        ) from None


def _split_into_runs(inputs: Sequence[Value], samples: Samples) -> list[list[Array]]:
    source, arrays = samples
    expected = ", ".join(f"'{value.name}': {value.type}" for value in inputs)
    if arrays.keys() != {value.name for value in inputs}:
        raise ArgumentError(
            f"{source}: got the arrays {list(arrays)}, but the model's inputs are {{{expected}}}. "
            "Give one array for each input, as in numpy.savez(path, name=array)."
        )
    converted = {value: _convert(source, value, arrays[value.name]) for value in inputs}
    return _zip_runs(source, {value: _split(value, array) for value, array in converted.items()})


def first_batch(inputs: Sequence[Value], samples: Samples) -> Batch:
    """The inputs of the first run, for a model that has no graph yet."""
    return _to_tensors(_split_into_runs(inputs, samples)[0])


def split_into_batches(graph: Graph, samples: Samples) -> list[Batch]:
    """Validate the user's arrays, and cut them into runs that the graph accepts."""
    batches = []
    for run in _split_into_runs(graph.inputs, samples):
        try:
            batches += _split_batch_axis(graph, run) or [_to_batch(graph, run)]
        except ShapeError as error:
            raise ShapeError(f"{samples.source}: {error}") from None
    return batches


def _convert(source: str, value: Value, array: Array) -> Array:
    """The array in a dtype that holds the input's, if it has usable numbers of the same kind."""
    is_float = value.dtype.is_floating_point
    if array.dtype.kind not in ("f" if is_float else "iub") and array.dtype != value.dtype.numpy:
        raise DTypeError(
            f"{source}: expected '{value.name}' as {value.dtype.name}, got {array.dtype.name}. "
            "Preprocess the samples as you do to run the model."
        )
    if array.ndim and not len(array):
        raise ShapeError(f"{source}: '{value.name}' has no samples. Give at least one.")
    with np.errstate(over="ignore"):
        converted = array.astype(value.dtype.numpy, copy=False)
    is_valid = np.isfinite(converted) if is_float else converted == array
    if not is_valid.all():
        index = np.unravel_index(np.argmin(is_valid), array.shape)
        raise ArgumentError(
            f"{source}: expected '{value.name}' to hold finite {value.dtype.name} values, got "
            f"{array[index]} at {list(map(int, index))}. Remove that sample."
        )
    return converted


def _split(value: Value, array: Array) -> list[Array]:
    """Cut an array along an extra first axis, or into multiples of a fixed batch size."""
    if array.ndim == len(value.shape) + 1:
        return list(array)
    size = value.shape[0] if value.shape and array.ndim == len(value.shape) else None
    if isinstance(size, int) and size and len(array) % size == 0:
        return np.split(array, len(array) // size)
    return [array]


def _zip_runs(source: str, pieces: Mapping[Value, list[Array]]) -> list[list[Array]]:
    """Combine the inputs' pieces. An input with a single piece is the same in every run."""
    count = max(map(len, pieces.values()), default=1)
    if any(len(each) not in (1, count) for each in pieces.values()):
        counts = {value.name: len(each) for value, each in pieces.items()}
        raise ShapeError(f"{source}: the inputs have different numbers of samples, {counts}.")
    return [[each[index % len(each)] for each in pieces.values()] for index in range(count)]


def _to_tensors(arrays: Iterable[Array]) -> Batch:
    return [copy_to_tensor(np.asarray(array), as_dtype(array.dtype)) for array in arrays]


def _to_batch(graph: Graph, arrays: Iterable[Array]) -> Batch:
    batch = _to_tensors(arrays)
    bind_sizes(graph, batch)
    return batch


def _split_batch_axis(graph: Graph, run: list[Array]) -> list[Batch] | None:
    """Smaller batches, if all inputs that vary in size share a dynamic first axis."""
    dynamic = [
        i for i, v in enumerate(graph.inputs) if not all(isinstance(n, int) for n in v.shape)
    ]
    if any(x.ndim != len(value.shape) for x, value in zip(run, graph.inputs, strict=True)):
        return None
    first_sizes = {repr(graph.inputs[i].shape[0]) for i in dynamic}
    lengths = {len(run[i]) for i in dynamic}
    if len(lengths) != 1 or any(size.isdecimal() for size in first_sizes):
        return None
    if all(run[i].ndim < 2 for i in dynamic):
        return None
    (length,) = lengths
    elements = max(sum(_count_elements(run[i][0]) for i in dynamic), 1)
    step = min(max(_BATCH_ELEMENTS // elements, 1), _MAX_BATCH_SIZE)
    with contextlib.suppress(ShapeError):
        return [
            _to_batch(graph, (x[at : at + step] if i in dynamic else x for i, x in enumerate(run)))
            for at in range(0, length, step)
        ]
    return None


def _count_elements(sample: Array) -> int:
    return int(sample.size) * (_ELEMENTS_PER_INTEGER if sample.dtype.kind == "i" else 1)
