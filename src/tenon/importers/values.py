"""The values on the edges of an imported graph, and the forms in which its ops ask for them.

A value is a tensor, a list of tensors for a sequence, or None for an empty optional. In a trace it
may also be a `ShapeTensor`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any, TypeAlias

import numpy as np

from tenon.core.arrays import as_numpy
from tenon.core.errors import ShapeError, TraceError
from tenon.core.symbols import hint
from tenon.core.tensor import Tensor
from tenon.core.tracing import current
from tenon.importers.example_run import is_example_run, size_from_tensor
from tenon.importers.shape_tensors import ShapeTensor, SymFraction, scalar_tensor

EdgeValue: TypeAlias = Any

# The time to trace sizes from data grows with the square of their number.
_MAX_TRACED_SCALARS = 256


def to_tensor(value: EdgeValue) -> Tensor:
    if isinstance(value, ShapeTensor):
        return value.to_tensor()
    if not isinstance(value, Tensor):
        found = "a sequence" if isinstance(value, list) else repr(value)
        raise TypeError(f"expected a tensor as an input, got {found}")
    return value


def widen_half(value: EdgeValue) -> EdgeValue:
    """Convert float16 and bfloat16 tensors to float32, in a sequence too."""
    if isinstance(value, list):
        return list(map(widen_half, value))
    is_half = isinstance(value, Tensor) and value.is_floating_point() and value.dtype.itemsize == 2
    return value.float() if is_half else value


def is_readable(value: EdgeValue) -> bool:
    """Whether Python can read the elements, as numbers or in terms of the dynamic dimensions."""
    return not (current.tracer and isinstance(value, Tensor)) or current.tracer.is_literal(value)


def is_from_data(value: EdgeValue) -> bool:
    """Whether an op must get its sizes from this value with `size_from_tensor`.

    That is so for a traced tensor. It is so for every tensor in an example run, which must ask for
    the sizes that the trace will ask for.
    """
    return isinstance(value, Tensor) and (is_example_run() or not is_readable(value))


def to_list(value: EdgeValue) -> list[Any]:
    """The elements of an input, or of the attribute that it was in an older version of the op."""
    if not is_readable(value):
        raise TraceError(
            "an input that sets its axes or its options is computed from data, but a graph needs "
            "it to be constant. Make it a constant, or run the model without converting it."
        )
    if isinstance(value, Tensor):
        return list(as_numpy(value).ravel().tolist())
    return list(value.elements if isinstance(value, ShapeTensor) else np.ravel(value).tolist())


def to_number(x: Tensor | float | None) -> float | None:
    """The value of a one-element constant that needs no gradient, and None for any other tensor."""
    if not isinstance(x, Tensor):
        return x
    return x.item() if is_readable(x) and x.numel() == 1 and not x.requires_grad else None


def to_scalars(x: Tensor) -> Sequence[Tensor]:
    """Each element of an input that holds sizes or options, as a tensor."""
    if not is_readable(x) and hint(x.numel()) > _MAX_TRACED_SCALARS:
        raise TraceError(
            f"an input that holds sizes is computed from data and has the shape {x.shape}, but a "
            f"graph allows at most {_MAX_TRACED_SCALARS} such sizes. Make it a constant."
        )
    return x.flatten().unbind()


def to_sizes(value: EdgeValue) -> list[Any]:
    """The elements of an input as sizes, each of which is an int or a symbol."""
    if is_from_data(value):
        return [size_from_tensor(x) for x in to_scalars(value)]
    return [
        size_from_tensor(scalar_tensor(element)) if isinstance(element, SymFraction) else element
        for element in to_list(value)
    ]


def single(elements: Sequence[Any]) -> Any:
    if len(elements) != 1:
        raise ShapeError(f"expected an input of 1 element, got {len(elements)}. Give a scalar.")
    return elements[0]


def _to_ints(value: EdgeValue) -> list[int]:
    return [int(element) for element in to_list(value)]


# An op's parameter with one of these annotations gets its input as numbers. Sizes may be symbols.
SizesInput: TypeAlias = Annotated[list[Any], to_sizes]
SizeInput: TypeAlias = Annotated[Any, lambda value: single(to_sizes(value))]
IntsInput: TypeAlias = Annotated[list[int], _to_ints]
IntInput: TypeAlias = Annotated[int, lambda value: single(_to_ints(value))]
