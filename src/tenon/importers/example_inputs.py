"""Chooses the input shapes at which an imported model is traced, and which sizes stay dynamic."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tenon.core.errors import ShapeError, TraceError
from tenon.core.tensor import Tensor
from tenon.importers.model import ImportedModel
from tenon.ops.creation import ones

_MAX_EXAMPLE_ELEMENTS = 1 << 28


class TracedInput(NamedTuple):
    example_shape: Sequence[int]
    # A string makes that dimension dynamic, and is the name of its symbol.
    sizes: Sequence[int | str]


def is_past_length(dimension: int | str) -> bool:
    """Whether a dimension's name marks the length of a decoder's cache, which starts at 0.

    A graph is traced so that it is valid for 0 in such a dimension. Any other one is at least 1.
    """
    return isinstance(dimension, str) and not {"past", "cache"}.isdisjoint(dimension.split("_"))


def describe_inputs(
    model: ImportedModel, inputs: Sequence[Tensor], generalize: bool
) -> list[TracedInput]:
    """The shapes to trace. A size of 0 is static, and so is a size of 1 unless `generalize`."""
    described: list[TracedInput] = []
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
        described.append(TracedInput(example_shape, sizes))
    return described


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


def declared_inputs(model: ImportedModel, fixed: Mapping[str, int]) -> Iterator[list[TracedInput]]:
    """The inputs as the model declares them, for each choice of example sizes."""
    shapes = []
    for name, info in model.inputs.items():
        if info.shape is None:
            raise TraceError(f"the input {name!r} declares no shape. Export the model with one.")
        shapes.append([fixed.get(n, n) if isinstance(n, str) else n for n in info.shape])
    for sizes in {frozenset(sizes.items()): sizes for sizes in _candidate_sizes(shapes)}.values():
        yield [
            TracedInput(
                [sizes[n] if isinstance(n, str) else n for n in shape],
                [1 if isinstance(n, str) and sizes[n] == 1 else n for n in shape],
            )
            for shape in shapes
        ]


def make_dummy_inputs(model: ImportedModel, inputs: Sequence[TracedInput]) -> list[Tensor]:
    tensors = []
    for (name, info), x in zip(model.inputs.items(), inputs, strict=True):
        if math.prod(x.example_shape) > _MAX_EXAMPLE_ELEMENTS:
            raise ShapeError(
                f"an example of shape {x.example_shape} for the input {name!r} would have more "
                f"than {_MAX_EXAMPLE_ELEMENTS} elements."
            )
        tensors.append(ones(x.example_shape, dtype=info.dtype))
    return tensors
