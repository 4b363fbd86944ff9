"""Reductions that give their identity on an empty axis, even if a graph meets it at run time."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from tenon import ops
from tenon.core import dtypes
from tenon.core.shapes import MAX_RANK, Shape
from tenon.core.symbols import SymInt, statically_equal
from tenon.core.tensor import Tensor
from tenon.ops.views import _reshape, _slice_scatter


def _is_positive(size: Any) -> Any:
    """`min(size, 1)`, in a form that is not simplified to 1 for a dimension of an input."""
    return 2 * size // (size + 1)


def reduce_or_fill(
    reduce: Callable[[Tensor, Shape], Tensor], x: Tensor, axes: Shape, fill: float
) -> Tensor:
    """Run a reduction that refuses empty axes, and give `fill` if an axis is empty.

    `reduce` keeps the reduced axes. If some of them are dynamic, `x` is viewed with a new first
    axis of size 1, or of size 0 when it is empty, and the reduced axes are never shorter than 1.
    The result is written over a tensor of `fill`. So one graph is right for every size, with no
    branch and no copy of `x`.
    """
    result_shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    count = math.prod(x.shape[axis] for axis in axes)
    if statically_equal(count, 0):
        return x.new_full(result_shape, fill)
    if not isinstance(count, SymInt) or x.ndim == MAX_RANK:
        return reduce(x, axes)
    sizes = [n + 1 - _is_positive(n) if axis in axes else n for axis, n in enumerate(x.shape)]
    batched = _reshape(x, (_is_positive(count), *sizes))
    reduced = reduce(batched, tuple(axis + 1 for axis in axes))
    filled = reduced.new_full((), fill).expand(1, *result_shape)
    return _reshape(_slice_scatter(filled, reduced, 0, 0), result_shape)


def _value_range(dtype: dtypes.DType) -> tuple[float, float]:
    if dtype in dtypes.INTEGERS:
        return dtypes.iinfo(dtype).min, dtypes.iinfo(dtype).max
    return (-math.inf, math.inf) if dtype.is_floating_point else (False, True)


def reduce_max(x: Tensor, axes: Shape) -> Tensor:
    """The maximum, with the axes kept. For no elements it is the dtype's lowest value."""
    lowest, _ = _value_range(x.dtype)
    return reduce_or_fill(functools.partial(ops.amax, keepdim=True), x, axes, lowest)


def reduce_min(x: Tensor, axes: Shape) -> Tensor:
    """The minimum, with the axes kept. For no elements it is the dtype's highest value."""
    _, highest = _value_range(x.dtype)
    return reduce_or_fill(functools.partial(ops.amin, keepdim=True), x, axes, highest)
