"""Array code for the ops whose references would make NumPy arrays, or mean otherwise in CuPy."""

import functools
import importlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tenon.core.arrays import Array
from tenon.core.dtypes import DType
from tenon.core.shapes import Shape, replaced
from tenon.cuda.memory import cupy
from tenon.ops.arithmetic import _divisor
from tenon.ops.gathering import _checked


def _like(number: float, x: Array) -> Array:
    """A NumPy scalar in the dtype of `x`. CuPy takes those, but no NumPy array."""
    with np.errstate(all="ignore"):
        return np.array(number).astype(x.dtype)[()]


def _scaled(b: Array, alpha: float) -> Array:
    return b if alpha == 1 else b * _like(alpha, b)


def _relu6(x: Array, threshold: float) -> Array:
    limit = _like(threshold, x)
    return cupy.where(
        x > (limit if x.dtype.kind == "f" else float(threshold)), limit, cupy.maximum(x, 0)
    )


def _divmod(a: Array, b: Array) -> tuple[Array, Array]:
    """CuPy floors the rounded quotient of floats, which can be one too high."""
    if a.dtype.kind != "f":
        return a // _divisor(b), a % b
    a, b = a.astype(np.float64), b.astype(np.float64)
    rest = cupy.fmod(a, b)
    crosses = (rest != 0) & ((rest < 0) != (b < 0))
    quotient = cupy.where(b == 0, a / b, cupy.rint((a - rest) / b) - crosses)
    return quotient, cupy.where(crosses, rest + b, rest)


def _fmod(a: Array, b: Array) -> Array:
    """CuPy takes integers through float64."""
    if a.dtype.kind == "f":
        return cupy.fmod(a, b)
    rest = a % _divisor(b)
    return cupy.where((rest != 0) & ((a < 0) != (b < 0)), rest - b, rest)


def _shift(a: Array, b: Array, is_left: bool) -> Array:
    """C leaves a shift past the width undefined."""
    fits = (b >= 0) & (b < 8 * a.dtype.itemsize)
    b = b * fits
    return (a << b) * fits if is_left else cupy.where(fits, a >> b, -(a < 0).astype(a.dtype))


def _special(name: str, x: Array) -> Array:
    return getattr(importlib.import_module("cupyx.scipy.special"), name)(x)


def _wide(x: Array) -> type[np.generic]:
    return np.float64 if x.dtype.kind == "f" else np.int64


def _reduced(name: str, x: Array, dims: Shape) -> Array:
    options = {"dtype": _wide(x)} if name in ("sum", "prod") else {}
    return getattr(x, name)(tuple(dims), keepdims=True, **options) if dims else x


def _places_along(shape: Shape, dim: int) -> Array:
    return cupy.arange(shape[dim]).reshape(replaced([1] * len(shape), dim, -1))


def _first_extreme(name: str, x: Array, dim: int) -> Array:
    """CuPy's own may give any of several NaNs."""
    found = (x == _reduced(name, x, (dim,))) | (x != x)
    return cupy.where(found, _places_along(x.shape, dim), x.shape[dim]).min(dim, keepdims=True)


def _part(x: Array, dim: int, *bounds: int | None) -> Array:
    return x[(slice(None),) * dim + (slice(*bounds),)]


def _argsort(x: Array, dim: int, descending: bool, count: int) -> Array:
    """CuPy's sort is stable, and puts NaN last."""
    step = -1 if descending else 1
    order = _part(_part(x, dim, None, None, step).argsort(dim), dim, None, None, step)
    return _part(x.shape[dim] - 1 - order if descending else order, dim, count)


def _slice_scatter(x: Array, source: Array, dim: int, start: int, step: int) -> Array:
    result = x.copy()
    cupy.copyto(_part(_part(result, dim, start, None, step), dim, source.shape[dim]), source)
    return result


def _grid(x: Array, index: Array, dim: int) -> list[Array]:
    return [
        _checked(index, x.shape[dim], dim) if axis == dim else _places_along(index.shape, axis)
        for axis in range(x.ndim)
    ]


def _written(x: Array, places: Array, source: Array, accumulate: bool) -> Array:
    """`x` with `source` at its flat `places`. CuPy leaves open which of several writes wins."""
    places, source = places.ravel(), source.ravel()
    if accumulate:
        totals = x.astype(_wide(x), order="C").ravel()
        cupy.add.at(totals, places, source.astype(totals.dtype))
        return totals.reshape(x.shape)
    last = cupy.full(x.size, -1, np.int64)
    cupy.maximum.at(last, places, cupy.arange(places.size))
    last = last.reshape(x.shape)
    return cupy.where(last < 0, x, source.take(last))


def _put(x: Array, index: Array, source: Array, dim: int, wrap: bool, accumulate: bool) -> Array:
    places = (
        cupy.arange(x.size).reshape(x.shape).take(_checked(index, x.shape[dim], dim, wrap), dim)
    )
    return _written(x, places, source, accumulate)


def _scatter(x: Array, index: Array, source: Array, dim: int, accumulate: bool) -> Array:
    grid = enumerate(_grid(x, index, dim))
    places = sum(part * math.prod(x.shape[axis + 1 :]) for axis, part in grid)
    return _written(x, places, source, accumulate)


def _full(shape: Shape, value: float, dtype: DType, order: Any) -> Array:
    return cupy.full((), value, np.asarray(value).dtype)


KERNELS: dict[str, Callable[..., Array]] = {
    "copy": lambda x, dtype, order: x,
    "full": _full,
    "arange": lambda count, start, step, dtype: start + step * cupy.arange(count),
    "add": lambda a, b, alpha: a + _scaled(b, alpha),
    "sub": lambda a, b, alpha: a - _scaled(b, alpha),
    "floor_divide": lambda a, b: _divmod(a, b)[0],
    "remainder": lambda a, b: _divmod(a, b)[1],
    "fmod": _fmod,
    "round": lambda x: cupy.rint(x) if x.dtype.kind == "f" else x,
    "bitwise_left_shift": functools.partial(_shift, is_left=True),
    "bitwise_right_shift": functools.partial(_shift, is_left=False),
    "relu6": _relu6,
    "erf": functools.partial(_special, "erf"),
    "erfc": functools.partial(_special, "erfc"),
    "sum": functools.partial(_reduced, "sum"),
    "prod": functools.partial(_reduced, "prod"),
    "amax": functools.partial(_reduced, "max"),
    "amin": functools.partial(_reduced, "min"),
    "mean": lambda x, dims: _reduced("sum", x, dims) / math.prod(x.shape[axis] for axis in dims),
    "argmax": functools.partial(_first_extreme, "max"),
    "argmin": functools.partial(_first_extreme, "min"),
    "argsort": _argsort,
    "slice_scatter": _slice_scatter,
    "gather": lambda x, index, dim: x[tuple(_grid(x, index, dim))],
    "put": _put,
    "scatter": _scatter,
}
