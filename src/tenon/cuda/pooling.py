"""Pooling, one axis after another: a window is a box, so its maximum and its mean both factor."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tenon.core.arrays import Array
from tenon.core.shapes import Shape
from tenon.cuda.memory import cupy
from tenon.ops.windows import Windows


class _Axis(NamedTuple):
    """Tables have a row for each result, filled up with -1. The divisors are a vector."""

    inputs: Array
    windows: Array
    divisors: Array


def _table(rows: Sequence[Sequence[int]]) -> Array:
    width = max(map(len, rows))
    return cupy.asarray(np.array([[*row, *[-1] * (width - len(row))] for row in rows], np.int64))


@functools.lru_cache(maxsize=256)
def _axis(windows: Windows, axis: int, size: int, count: int) -> _Axis:
    covered, divisors = zip(
        *(windows.window(axis, size, count, i) for i in range(count)), strict=True
    )
    covering: list[list[int]] = [[] for _ in range(size)]
    for window, places in enumerate(covered):
        for place in places:
            covering[place].append(window)
    return _Axis(_table(covered), _table(covering), cupy.asarray(np.array(divisors, np.float64)))


def _axes(image: Shape, counts: Shape, windows: dict[str, Any]) -> Iterator[tuple[int, _Axis]]:
    """From the last axis to the first."""
    for axis in reversed(range(len(image))):
        yield axis + 2, _axis(Windows(**windows), axis, image[axis], counts[axis])


def _along(array: Array, dim: int, x: Array) -> Array:
    """`array`, to be broadcast in the place of axis `dim` of `x`."""
    return array.reshape(*array.shape, *[1] * (x.ndim - dim - 1))


def _gathered(x: Array, table: Array, dim: int, filler: float) -> Array:
    """`x` with the two axes of `table` for its axis `dim`."""
    return cupy.where(_along(table, dim, x) < 0, x.dtype.type(filler), x.take(table, dim))


def _max_pool(x: Array, *, size: Shape, **windows: Any) -> Array:
    for dim, axis in _axes(x.shape[2:], size, windows):
        x = _gathered(x, axis.inputs, dim, -np.inf).max(dim + 1)
    return x


def _max_pool_indices(x: Array, *, size: Shape, **windows: Any) -> Array:
    beyond = math.prod(x.shape[2:])
    places = cupy.broadcast_to(cupy.arange(beyond).reshape(x.shape[2:]), x.shape)
    for dim, axis in _axes(x.shape[2:], size, windows):
        values = _gathered(x, axis.inputs, dim, -np.inf)
        places, peaks = (
            _gathered(places, axis.inputs, dim, beyond),
            values.max(dim + 1, keepdims=True),
        )
        last_nan = cupy.where(values != values, places, -1).max(dim + 1)
        first_maximum = cupy.where(values == peaks, places, beyond).min(dim + 1)
        places = cupy.where(last_nan < 0, first_maximum, last_nan)
        x = peaks.reshape(places.shape)
    return places


def _avg_pool(x: Array, *, size: Shape, **windows: Any) -> Array:
    for dim, axis in _axes(x.shape[2:], size, windows):
        sums = _gathered(x, axis.inputs, dim, 0).sum(dim + 1, dtype=np.float64)
        x = sums / _along(axis.divisors, dim, x)
    return x


def _avg_pool_backward(x: Array, *, size: Shape, **windows: Any) -> Array:
    for dim, axis in _axes(size, x.shape[2:], windows):
        x = _gathered(x / _along(axis.divisors, dim, x), axis.windows, dim, 0).sum(dim + 1)
    return x


KERNELS: dict[str, Callable[..., Array]] = {
    "max_pool": _max_pool,
    "max_pool_indices": _max_pool_indices,
    "avg_pool": _avg_pool,
    "avg_pool_backward": _avg_pool_backward,
}
