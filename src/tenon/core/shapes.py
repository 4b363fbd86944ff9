"""Helpers for shapes and axes: broadcasting, negative axes, and integer arguments."""

import math
from collections.abc import Sequence
from typing import Any

from tenon.core.errors import ArgumentError, IndexingError, ShapeError
from tenon.core.symbols import SymInt

Shape = tuple[int, ...]

MAX_RANK = 32


class Size(tuple[int, ...]):
    """The shape of a tensor."""

    __slots__ = ()

    def numel(self) -> int:
        return math.prod(self)


def broadcast_shapes(*shapes: Sequence[int]) -> Shape:
    """The shape that all of `shapes` broadcast to."""
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if size == result[axis] or size == 1:
                continue
            if result[axis] != 1:
                listed = " and ".join(str(tuple(shape)) for shape in shapes)
                raise ShapeError(
                    f"shapes {listed} do not broadcast. Aligned at their last dimensions, "
                    "each pair of sizes must be equal, or one of them must be 1."
                )
            result[axis] = size
    return tuple(result)


def normalize_axis(dim: int, rank: int) -> int:
    """Validate `dim` and make it non-negative. As in PyTorch, rank 0 accepts 0 and -1."""
    count = max(rank, 1)
    if not -count <= dim < count:
        raise IndexingError(
            f"axis {dim} is out of range for a tensor of rank {rank}. "
            f"Use an axis from {-count} to {count - 1}."
        )
    return dim % count


def normalize_axes(dims: Sequence[int], rank: int) -> Shape:
    """Apply `normalize_axis` to each of `dims`, and refuse duplicates."""
    axes = tuple(normalize_axis(dim, rank) for dim in dims)
    if len(set(axes)) < len(axes):
        raise ShapeError(f"the axes {tuple(dims)} name one axis twice. List each once.")
    return axes


def replace_axis(shape: Sequence[int], dim: int, *sizes: int) -> Shape:
    """Return `shape` with axis `dim` replaced by `sizes`, or removed if no size is given."""
    return (*shape[:dim], *sizes, *shape[dim + 1 :])


def as_integer(value: Any) -> int:
    """Convert `value` with `__index__`. A symbolic size is returned unchanged."""
    if isinstance(value, SymInt):
        return value  # type: ignore[return-value]
    try:
        return int(value.__index__())
    except (AttributeError, TypeError):
        raise ArgumentError(f"{value!r} is not an integer. Convert it with int().") from None


def as_integers(value: Any) -> Shape:
    """Convert an integer, a sequence of integers, or `*args` holding either, to a tuple."""
    if not isinstance(value, tuple | list | range) and not getattr(value, "ndim", 0):
        return (as_integer(value),)
    if len(value) == 1:
        return as_integers(value[0])
    return tuple(map(as_integer, value))


def expand_per_axis(value: int | Sequence[int], rank: int, name: str, minimum: int = 1) -> Shape:
    """Expand an option such as `stride`, given once or per spatial axis, to `rank` integers."""
    values = as_integers(value)
    if len(values) not in (1, rank):
        raise ArgumentError(f"{name} is {value}. Give one integer, or {rank} of them.")
    if any(item < minimum for item in values):
        raise ArgumentError(f"{name} is {value}. Use at least {minimum}.")
    return values * (rank // len(values))
