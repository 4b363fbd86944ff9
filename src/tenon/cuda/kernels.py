"""CuPy kernels for the ops whose NumPy references cannot run unchanged on the GPU.

Such a reference either creates NumPy arrays, or calls a function that behaves differently in CuPy.
"""

import functools
import importlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tenon.core.arrays import Array
from tenon.core.dtypes import DType
from tenon.core.shapes import Shape, replace_axis
from tenon.cuda.memory import cupy
from tenon.ops.arithmetic import _check_divisor
from tenon.ops.gather_scatter import _check_bounds


def _scalar_like(number: float, x: Array) -> Array:
    """Return a NumPy scalar in the dtype of `x`. CuPy accepts NumPy scalars but not arrays."""
    with np.errstate(all="ignore"):
        return np.array(number).astype(x.dtype)[()]


def _scale(b: Array, alpha: float) -> Array:
    return b if alpha == 1 else b * _scalar_like(alpha, b)


def _relu6(x: Array, threshold: float) -> Array:
    limit = _scalar_like(threshold, x)
    is_above = x > (limit if x.dtype.kind == "f" else float(threshold))
    return cupy.where(is_above, limit, cupy.maximum(x, 0))


def _divmod(a: Array, b: Array) -> tuple[Array, Array]:
    """Return the floored quotient and the remainder, as NumPy defines them.

    For floats CuPy floors the already rounded quotient, which can be too high by one.
    """
    if a.dtype.kind != "f":
        return a // _check_divisor(b), a % b
    a, b = a.astype(np.float64), b.astype(np.float64)
    remainder = cupy.fmod(a, b)
    signs_differ = (remainder != 0) & ((remainder < 0) != (b < 0))
    quotient = cupy.where(b == 0, a / b, cupy.rint((a - remainder) / b) - signs_differ)
    return quotient, cupy.where(signs_differ, remainder + b, remainder)


def _fmod(a: Array, b: Array) -> Array:
    """Return `fmod(a, b)`. CuPy's own converts integers to float64, which loses digits."""
    if a.dtype.kind == "f":
        return cupy.fmod(a, b)
    remainder = a % _check_divisor(b)
    return cupy.where((remainder != 0) & ((a < 0) != (b < 0)), remainder - b, remainder)


def _shift(a: Array, b: Array, is_left: bool) -> Array:
    """Shift bits as NumPy does. In C, a shift by the type's width or more is undefined."""
    in_range = (b >= 0) & (b < 8 * a.dtype.itemsize)
    b = b * in_range
    return (
        (a << b) * in_range if is_left else cupy.where(in_range, a >> b, -(a < 0).astype(a.dtype))
    )


def _special(name: str, x: Array) -> Array:
    return getattr(importlib.import_module("cupyx.scipy.special"), name)(x)


def _accumulator_dtype(x: Array) -> type[np.generic]:
    return np.float64 if x.dtype.kind == "f" else np.int64


def _reduce(name: str, x: Array, dims: Shape) -> Array:
    options = {"dtype": _accumulator_dtype(x)} if name in ("sum", "prod") else {}
    return getattr(x, name)(tuple(dims), keepdims=True, **options) if dims else x


def _indices_along(shape: Shape, dim: int) -> Array:
    """Return `arange(shape[dim])`, shaped to broadcast along `dim`."""
    return cupy.arange(shape[dim]).reshape(replace_axis([1] * len(shape), dim, -1))


def _arg_extreme(name: str, x: Array, dim: int) -> Array:
    """Return the index of the first maximum or minimum. CuPy's own may pick any of several NaNs."""
    found = (x == _reduce(name, x, (dim,))) | (x != x)
    return cupy.where(found, _indices_along(x.shape, dim), x.shape[dim]).min(dim, keepdims=True)


def _slice_along(x: Array, dim: int, *bounds: int | None) -> Array:
    return x[(slice(None),) * dim + (slice(*bounds),)]


def _argsort(x: Array, dim: int, descending: bool, count: int) -> Array:
    """Return the first `count` sorted indices. CuPy's sort is stable and puts NaN last."""
    # Reversing before and after an ascending sort gives a stable descending sort.
    step = -1 if descending else 1
    order = _slice_along(x, dim, None, None, step).argsort(dim)
    order = _slice_along(order, dim, None, None, step)
    if descending:
        order = x.shape[dim] - 1 - order
    return _slice_along(order, dim, count)


def _slice_scatter(x: Array, source: Array, dim: int, start: int, step: int) -> Array:
    result = x.copy()
    strided = _slice_along(result, dim, start, None, step)
    cupy.copyto(_slice_along(strided, dim, source.shape[dim]), source)
    return result


def _index_grid(x: Array, index: Array, dim: int) -> list[Array]:
    """Return one index array per dimension, which together select what `gather` reads."""
    return [
        _check_bounds(index, x.shape[dim], dim)
        if axis == dim
        else _indices_along(index.shape, axis)
        for axis in range(x.ndim)
    ]


def _write_flat(x: Array, offsets: Array, source: Array, accumulate: bool) -> Array:
    """Return a copy of `x` with `source` written or added at the flat `offsets`.

    Where an offset repeats the last write wins. CuPy's own assignment leaves that undefined.
    """
    offsets, source = offsets.ravel(), source.ravel()
    if accumulate:
        totals = x.astype(_accumulator_dtype(x), order="C").ravel()
        cupy.add.at(totals, offsets, source.astype(totals.dtype))
        return totals.reshape(x.shape)
    last_writer = cupy.full(x.size, -1, np.int64)
    cupy.maximum.at(last_writer, offsets, cupy.arange(offsets.size))
    last_writer = last_writer.reshape(x.shape)
    return cupy.where(last_writer < 0, x, source.take(last_writer))


def _put(x: Array, index: Array, source: Array, dim: int, wrap: bool, accumulate: bool) -> Array:
    index = _check_bounds(index, x.shape[dim], dim, wrap)
    offsets = cupy.arange(x.size).reshape(x.shape).take(index, dim)
    return _write_flat(x, offsets, source, accumulate)


def _scatter(x: Array, index: Array, source: Array, dim: int, accumulate: bool) -> Array:
    grid = enumerate(_index_grid(x, index, dim))
    offsets = sum(indices * math.prod(x.shape[axis + 1 :]) for axis, indices in grid)
    return _write_flat(x, offsets, source, accumulate)


def _full(shape: Shape, value: float, dtype: DType, order: Any) -> Array:
    return cupy.full((), value, np.asarray(value).dtype)


KERNELS: dict[str, Callable[..., Array]] = {
    "copy": lambda x, dtype, order: x,
    "full": _full,
    "arange": lambda count, start, step, dtype: start + step * cupy.arange(count),
    "add": lambda a, b, alpha: a + _scale(b, alpha),
    "sub": lambda a, b, alpha: a - _scale(b, alpha),
    "floor_divide": lambda a, b: _divmod(a, b)[0],
    "remainder": lambda a, b: _divmod(a, b)[1],
    "fmod": _fmod,
    "round": lambda x: cupy.rint(x) if x.dtype.kind == "f" else x,
    "bitwise_left_shift": functools.partial(_shift, is_left=True),
    "bitwise_right_shift": functools.partial(_shift, is_left=False),
    "relu6": _relu6,
    "erf": functools.partial(_special, "erf"),
    "erfc": functools.partial(_special, "erfc"),
    "sum": functools.partial(_reduce, "sum"),
    "prod": functools.partial(_reduce, "prod"),
    "amax": functools.partial(_reduce, "max"),
    "amin": functools.partial(_reduce, "min"),
    "mean": lambda x, dims: _reduce("sum", x, dims) / math.prod(x.shape[axis] for axis in dims),
    "argmax": functools.partial(_arg_extreme, "max"),
    "argmin": functools.partial(_arg_extreme, "min"),
    "argsort": _argsort,
    "slice_scatter": _slice_scatter,
    "gather": lambda x, index, dim: x[tuple(_index_grid(x, index, dim))],
    "put": _put,
    "scatter": _scatter,
}
