"""Sums, extremes and statistics over axes. Sums carry float64 or int64."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tenon.core import dtypes
from tenon.core.arrays import Array
from tenon.core.dtypes import FLOATS, NUMBERS, DType, widened
from tenon.core.errors import ArgumentError, DTypeError, ShapeError
from tenon.core.layout import Layout
from tenon.core.shapes import Shape, as_integers, wrap_axes, wrap_axis
from tenon.core.symbols import most
from tenon.core.tensor import Tensor
from tenon.dispatch.call import Call
from tenon.dispatch.op import composite
from tenon.dispatch.parameters import Ints
from tenon.dispatch.primitive import primitive
from tenon.dispatch.promotion import result_type
from tenon.dispatch.samples import LARGE, Sample, data
from tenon.ops.comparison import _where
from tenon.ops.rules import largest_operand

_KERNEL_SAMPLES = [Sample(data(*LARGE), dims) for dims in [(0, 1, 2, 3), (0, 2, 3), (3,), (0,)]]
_FILLED = [
    Sample(data(2, 3, 4)),
    Sample(data(2, 3, 4), (0, -1)),
    Sample(data(2, 3, 4, 5), 1, keepdim=True),
    Sample(data(0, 3), 1),
]
_SAMPLES = [*_FILLED, Sample(data()), Sample(data(), 0), Sample(data(2, 0), 1)]
_ALONG_ONE = [Sample(data(3, 4)), Sample(data(2, 3, 4), 1), Sample(data(3, 4), -1, keepdim=True)]
_WIDE = (dtypes.int64, *FLOATS)


class Selected(NamedTuple):
    """Elements that were picked along an axis, and the places where they were."""

    values: Tensor
    indices: Tensor


def _reduced(x: Layout, dims: Shape, dtype: DType | None = None) -> Layout:
    shape = [1 if axis in dims else n for axis, n in enumerate(x.shape)]
    return x.compact(dtype, shape).with_nominal_order()


def _extreme_rule(x: Layout, dims: Shape, dtype: DType | None = None) -> Layout:
    if 0 in (x.shape[axis] for axis in dims):
        raise ShapeError(f"an empty axis of the shape {x.shape} has no extreme. Reduce another.")
    return _reduced(x, dims, dtype)


def _axes(x: Tensor, dim: Shape | None) -> Shape:
    return tuple(sorted(wrap_axes(dim, x.ndim)))[: x.ndim] if dim else tuple(range(x.ndim))


def _count(x: Tensor | Layout, dims: Shape) -> int:
    return math.prod(x.shape[axis] for axis in dims)


def _reduce(
    kernel: Callable[[Tensor, Shape], Tensor], x: Tensor, dim: Shape | None, keepdim: bool
) -> Tensor:
    """Run `kernel`, which keeps the reduced axes, and drop them unless `keepdim`."""
    axes = _axes(x, dim)
    result = kernel(x, axes)
    return result if keepdim else result.squeeze(axes)


def summable(x: Tensor, dtype: DType | None) -> Tensor:
    """`x` cast to `dtype`, and then to int64 unless it is floating."""
    x = x.to(dtype)
    return x if x.is_floating_point() else x.long()


@primitive(_reduced, dtypes=_WIDE, on_empty="zeros", terms=largest_operand, samples=_KERNEL_SAMPLES)
def _sum(x: Array, dims: Shape) -> Array:
    return x.sum(dims, keepdims=True)


_sum.gradient(lambda grad, call: grad.expand(call.inputs[0].shape))


@composite(samples=[*_SAMPLES, Sample(data(9), dtype=dtypes.float64)])
def sum(
    x: Tensor, dim: Ints | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The sum over some axes, by default all. Integers and booleans give int64."""
    return _reduce(_sum, summable(x, dtype), dim, keepdim).to(dtype)


@primitive(_reduced, dtypes=FLOATS, on_empty="nan", terms=largest_operand, samples=_KERNEL_SAMPLES)
def _mean(x: Array, dims: Shape) -> Array:
    return x.sum(dims, keepdims=True) / np.float64(_count(x, dims))


@_mean.gradient
def _(grad: Tensor, call: Call, dims: Shape) -> Tensor:
    return (grad / (_count(call.inputs[0], dims) or 1)).expand(call.inputs[0].shape)


@composite(dtypes=FLOATS, samples=_SAMPLES)
def mean(
    x: Tensor, dim: Ints | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The mean over some axes, by default all."""
    return _reduce(_mean, x.to(dtype), dim, keepdim)


@primitive(
    _reduced,
    dtypes=_WIDE,
    on_empty="ones",
    samples=[Sample(data(*LARGE), (axis,)) for axis in (0, 1)],
)
def _prod(x: Array, dims: Shape) -> Array:
    return x.prod(dims, keepdims=True)


@_prod.gradient
def _(grad: Tensor, x: Tensor, dims: Shape) -> Tensor:
    # The product of the others, with no division, so that zeros do no harm.
    ends = tuple(range(-len(dims), 0))
    moved = x.movedim(dims, ends)
    rows = moved.reshape(*moved.shape[: x.ndim - len(dims)], _count(x, dims))
    others = rows.cumprod(-1, exclusive=True) * rows.cumprod(-1, exclusive=True, reverse=True)
    return grad * others.reshape(moved.shape).movedim(ends, dims)


@composite(samples=[*_ALONG_ONE[1:], Sample(data(2, 2)), Sample(data(0))])
def prod(
    x: Tensor, dim: Ints | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The product over some axes, by default all. Integers and booleans give int64."""
    return _reduce(_prod, summable(x, dtype), dim, keepdim).to(dtype)


@primitive(_extreme_rule, samples=_KERNEL_SAMPLES)
def _amax(x: Array, dims: Shape) -> Array:
    return x.max(dims, keepdims=True)


@primitive(_extreme_rule, samples=_KERNEL_SAMPLES)
def _amin(x: Array, dims: Shape) -> Array:
    return x.min(dims, keepdims=True)


@_amax.gradient
@_amin.gradient
def _(grad: Tensor, x: Tensor, output: Tensor, dims: Shape) -> Tensor:
    is_extreme = (x == output) | x.isnan()
    return _where(is_extreme, grad / sum(is_extreme, dims, keepdim=True), 0)


@composite(samples=_FILLED)
def amax(x: Tensor, dim: Ints | None = None, keepdim: bool = False) -> Tensor:
    """The greatest element over some axes, or NaN if there is one. Ties share the gradient."""
    return _reduce(_amax, x, dim, keepdim)


@composite(samples=_FILLED)
def amin(x: Tensor, dim: Ints | None = None, keepdim: bool = False) -> Tensor:
    """The least element over some axes, or NaN if there is one. Ties share the gradient."""
    return _reduce(_amin, x, dim, keepdim)


def _place_rule(x: Layout, dim: int) -> Layout:
    return _extreme_rule(x, (dim,), dtypes.int64)


@primitive(_place_rule, samples=[Sample(data(*LARGE), dim) for dim in (1, 3)])
def _argmax(x: Array, dim: int) -> Array:
    return x.argmax(dim, keepdims=True)


@primitive(_place_rule, samples=[Sample(data(*LARGE), dim) for dim in (1, 3)])
def _argmin(x: Array, dim: int) -> Array:
    return x.argmin(dim, keepdims=True)


def _locate(kernel: Callable[..., Tensor], x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    axis = wrap_axis(dim or 0, x.ndim)
    if dim is None or x.ndim == 0:
        return kernel(x.flatten(), 0).reshape([1] * x.ndim if keepdim else [])
    return kernel(x, axis) if keepdim else kernel(x, axis).squeeze(axis)


@composite(dtypes=NUMBERS, samples=_ALONG_ONE)
def argmax(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The place of the first greatest element along an axis, or in `x` as if flat."""
    return _locate(_argmax, x, dim, keepdim)


@composite(dtypes=NUMBERS, samples=_ALONG_ONE)
def argmin(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The place of the first least element along an axis, or in `x` as if flat."""
    return _locate(_argmin, x, dim, keepdim)


def selected(x: Tensor, dim: int, places: Tensor, keepdim: bool) -> Selected:
    both = (x.gather(dim, places), places)
    return Selected(*(both if keepdim else (part.squeeze(dim) for part in both)))


@composite(samples=[*_ALONG_ONE, Sample(data(3), data(2, 3))])
def max(x: Tensor, dim: int | Tensor | None = None, keepdim: bool = False) -> Any:
    """The greatest element; along `dim`, (values, indices); with a tensor, `maximum`."""
    if dim is None or isinstance(dim, Tensor):
        return amax(x, None, keepdim) if dim is None else x.maximum(dim)
    return selected(x, dim, argmax(x, dim, keepdim=True), keepdim)


@composite(samples=[*_ALONG_ONE, Sample(data(3), data(2, 3))])
def min(x: Tensor, dim: int | Tensor | None = None, keepdim: bool = False) -> Any:
    """The least element; along `dim`, (values, indices); with a tensor, `minimum`."""
    if dim is None or isinstance(dim, Tensor):
        return amin(x, None, keepdim) if dim is None else x.minimum(dim)
    return selected(x, dim, argmin(x, dim, keepdim=True), keepdim)


@composite(samples=_SAMPLES)
def any(x: Tensor, dim: Ints | None = None, keepdim: bool = False) -> Tensor:
    """Whether any element is nonzero, over some axes or all."""
    if dim == ():
        return x != 0
    return _reduce(_amax, x.bool(), dim, keepdim) if x.numel() else sum(x, dim, keepdim).bool()


@composite(samples=_SAMPLES)
def all(x: Tensor, dim: Ints | None = None, keepdim: bool = False) -> Tensor:
    """Whether every element is nonzero, over some axes or all."""
    if dim == ():
        return x != 0
    return _reduce(_amin, x.bool(), dim, keepdim) if x.numel() else prod(x, dim, keepdim).bool()


@composite(samples=_FILLED[:2])
def count_nonzero(x: Tensor, dim: Ints | None = None) -> Tensor:
    """The number of nonzero elements, over some axes or all."""
    return sum(x.bool(), dim)


def _widened(x: Tensor) -> Tensor:
    if not x.is_floating_point():
        raise DTypeError(f"does not take {x.dtype.name}. Convert it with float().")
    return x.to(widened(x.dtype))


def _root(x: Tensor, degree: float) -> Tensor:
    """The root of a sum of powers, with a gradient of 0 where that sum is 0."""
    is_zero = x == 0
    return _where(is_zero, 0 if degree > 0 else math.inf, _where(is_zero, 1, x) ** (1 / degree))


_SPREADS = [*_FILLED[:3], Sample(data(3, 4), 1, correction=0), Sample(data(5), unbiased=False)]


@composite(dtypes=FLOATS, samples=_SPREADS)
def var(
    x: Tensor,
    dim: int | Sequence[int] | bool | None = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The variance. Its divisor is the count less `correction`, which is 1 if `unbiased`."""
    if isinstance(dim, bool):
        # PyTorch's other signature is `var(x, unbiased)`.
        dim, unbiased = None, dim
    wide, axes = _widened(x), _axes(x, None if dim is None else as_integers(dim))
    divisor = _count(x, axes) - (unbiased if correction is None else correction)
    squares = sum((wide - _mean(wide, axes)).square(), axes, keepdim)
    freedom: float = most(divisor, 0)
    return (squares / freedom).to(x.dtype)


@composite(dtypes=FLOATS, samples=_SPREADS)
def std(
    x: Tensor,
    dim: int | Sequence[int] | bool | None = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The square root of `var`."""
    return _root(var(_widened(x), dim, unbiased, keepdim, correction=correction), 2).to(x.dtype)


@composite(
    dtypes=FLOATS,
    samples=[Sample(data(3, 4), p, dim) for p in (0, 1, 2, 3, math.inf) for dim in (None, 1)],
)
def norm(x: Tensor, p: float | str = 2, dim: Ints | None = None, keepdim: bool = False) -> Tensor:
    """The `p`-norm of the elements over some axes, by default all. "fro" is 2."""
    p = 2 if p == "fro" else p
    if not isinstance(p, int | float):
        raise ArgumentError(f"p is {p!r}. Use a number, or 'fro'.")
    wide = _widened(x)
    if p == 0:
        result = sum(wide.sign().abs(), dim, keepdim)
    elif math.isinf(p):
        result = (amax if p > 0 else amin)(wide.abs(), dim, keepdim)
    elif p < 1:
        # The slope of such a power is infinite at 0, where PyTorch takes the gradient as 0.
        result = _root(sum(_root(wide.abs(), 1 / p), dim, keepdim), p)
    else:
        result = _root(sum((wide if p == 2 else wide.abs()) ** p, dim, keepdim), p)
    return result.to(x.dtype)


@composite(dtypes=FLOATS, samples=_FILLED[1:])
def logsumexp(x: Tensor, dim: Ints, keepdim: bool = False) -> Tensor:
    """`log(sum(exp(x)))`, which does not overflow."""
    dtype = result_type(x, 1.0)
    wide, axes = x.to(widened(dtype)), _axes(x, dim)
    shift = _amax(wide.detach(), axes).nan_to_num(0, 0, 0) if x.numel() else 0
    result = (_sum((wide - shift).exp(), axes).log() + shift).to(dtype)
    return result if keepdim else result.squeeze(axes)
