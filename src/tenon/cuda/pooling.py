"""Pooling on the GPU, one spatial dimension at a time.

A window is a box, so both its maximum and its mean are separable.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tenon.core.arrays import Array
from tenon.core.shapes import Shape
from tenon.cuda.memory import cupy
from tenon.ops.pool_windows import Windows


class _AxisTables(NamedTuple):
    """The lookup tables of one spatial dimension. Short rows are padded with -1."""

    # For each window, the input indices that it covers.
    inputs: Array
    # For each input index, the windows that cover it.
    windows: Array
    # For each window, the divisor of its average.
    divisors: Array


def _padded_table(rows: Sequence[Sequence[int]]) -> Array:
    width = max(map(len, rows))
    padded = [list(row) + [-1] * (width - len(row)) for row in rows]
    return cupy.asarray(np.array(padded, np.int64))


@functools.lru_cache(maxsize=256)
def _axis_tables(windows: Windows, axis: int, size: int, count: int) -> _AxisTables:
    covered, divisors = zip(
        *(windows.window(axis, size, count, i) for i in range(count)), strict=True
    )
    covering: list[list[int]] = [[] for _ in range(size)]
    for window, indices in enumerate(covered):
        for index in indices:
            covering[index].append(window)
    return _AxisTables(
        _padded_table(covered),
        _padded_table(covering),
        cupy.asarray(np.array(divisors, np.float64)),
    )


def _tables_by_dim(
    image: Shape, counts: Shape, windows: dict[str, Any]
) -> Iterator[tuple[int, _AxisTables]]:
    """Yield each spatial dimension with its tables, from the last dimension to the first."""
    for axis in reversed(range(len(image))):
        yield axis + 2, _axis_tables(Windows(**windows), axis, image[axis], counts[axis])


def _align_to_dim(array: Array, dim: int, x: Array) -> Array:
    """Append dimensions of size 1 to `array`, so that it broadcasts along `dim` of `x`."""
    return array.reshape(*array.shape, *[1] * (x.ndim - dim - 1))


def _gather_windows(x: Array, table: Array, dim: int, filler: float) -> Array:
    """Replace `dim` of `x` with the two dimensions of `table`. An index of -1 gives `filler`."""
    return cupy.where(_align_to_dim(table, dim, x) < 0, x.dtype.type(filler), x.take(table, dim))


def _max_pool(x: Array, *, size: Shape, **windows: Any) -> Array:
    for dim, tables in _tables_by_dim(x.shape[2:], size, windows):
        x = _gather_windows(x, tables.inputs, dim, -np.inf).max(dim + 1)
    return x


def _max_pool_indices(x: Array, *, size: Shape, **windows: Any) -> Array:
    past_end = math.prod(x.shape[2:])
    indices = cupy.broadcast_to(cupy.arange(past_end).reshape(x.shape[2:]), x.shape)
    for dim, tables in _tables_by_dim(x.shape[2:], size, windows):
        values = _gather_windows(x, tables.inputs, dim, -np.inf)
        indices = _gather_windows(indices, tables.inputs, dim, past_end)
        maxima = values.max(dim + 1, keepdims=True)
        last_nan = cupy.where(values != values, indices, -1).max(dim + 1)
        first_maximum = cupy.where(values == maxima, indices, past_end).min(dim + 1)
        indices = cupy.where(last_nan < 0, first_maximum, last_nan)
        x = maxima.reshape(indices.shape)
    return indices


def _avg_pool(x: Array, *, size: Shape, **windows: Any) -> Array:
    for dim, tables in _tables_by_dim(x.shape[2:], size, windows):
        sums = _gather_windows(x, tables.inputs, dim, 0).sum(dim + 1, dtype=np.float64)
        x = sums / _align_to_dim(tables.divisors, dim, x)
    return x


def _avg_pool_backward(x: Array, *, size: Shape, **windows: Any) -> Array:
    for dim, tables in _tables_by_dim(size, x.shape[2:], windows):
        scaled = x / _align_to_dim(tables.divisors, dim, x)
        x = _gather_windows(scaled, tables.windows, dim, 0).sum(dim + 1)
    return x


KERNELS: dict[str, Callable[..., Array]] = {
    "max_pool": _max_pool,
    "max_pool_indices": _max_pool_indices,
    "avg_pool": _avg_pool,
    "avg_pool_backward": _avg_pool_backward,
}
