"""Reductions: sums, maxima, minima and statistics. Sums accumulate in float64 or int64."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tenon.core import dtypes
from tenon.core.arrays import Array
from tenon.core.dtypes import FLOATS, NUMBERS, DType, compute_dtype
from tenon.core.errors import ArgumentError, DTypeError, ShapeError
from tenon.core.layout import Layout
from tenon.core.shapes import Shape, as_integers, normalize_axes, normalize_axis
from tenon.core.symbols import SymInt, sym_max
from tenon.core.tensor import Tensor
from tenon.dispatch.call import ResolvedCall
from tenon.dispatch.op import composite
from tenon.dispatch.parameters import Ints
from tenon.dispatch.primitive import primitive
from tenon.dispatch.promotion import result_type
from tenon.dispatch.samples import LARGE_SHAPE, Sample, data
from tenon.ops.comparison import _where
from tenon.ops.layout_rules import largest_operand

_KERNEL_SAMPLES = [
    Sample(data(*LARGE_SHAPE), dims) for dims in [(0, 1, 2, 3), (0, 2, 3), (3,), (0,)]
]
_NONEMPTY_SAMPLES = [
    Sample(data(2, 3, 4)),
    Sample(data(2, 3, 4), (0, -1)),
    Sample(data(2, 3, 4, 5), 1, keepdim=True),
    Sample(data(0, 3), 1),
]
_SAMPLES = [*_NONEMPTY_SAMPLES, Sample(data()), Sample(data(), 0), Sample(data(2, 0), 1)]
_ONE_DIM_SAMPLES = [
    Sample(data(3, 4)),
    Sample(data(2, 3, 4), 1),
    Sample(data(3, 4), -1, keepdim=True),
]


class Selected(NamedTuple):
    """The values that an op such as `max` or `sort` selected, and their indices."""

    values: Tensor
    indices: Tensor


def _reduction_rule(x: Layout, dims: Shape, dtype: DType | None = None) -> Layout:
    shape = [1 if axis in dims else n for axis, n in enumerate(x.shape)]
    return x.dense_like(dtype, shape).with_nominal_order()


def _min_max_rule(x: Layout, dims: Shape, dtype: DType | None = None) -> Layout:
    if 0 in (x.shape[axis] for axis in dims):
        raise ShapeError(
            f"an empty dimension has no maximum or minimum, got shape {x.shape} to reduce over "
            f"dimensions {tuple(dims)}. Reduce over other dimensions, or check numel() first."
        )
    return _reduction_rule(x, dims, dtype)


def _reduced_axes(x: Tensor, dim: Shape | None) -> Shape:
    """Return the sorted, non-negative dimensions to reduce. None or () means all of them."""
    return tuple(sorted(normalize_axes(dim, x.ndim)))[: x.ndim] if dim else tuple(range(x.ndim))


def _reduced_count(x: Tensor | Layout, dims: Shape) -> int:
    return math.prod(x.shape[axis] for axis in dims)


def _reduce(
    kernel: Callable[[Tensor, Shape], Tensor], x: Tensor, dim: Shape | None, keepdim: bool
) -> Tensor:
    """Run `kernel`, which keeps the reduced dimensions, and then drop them unless `keepdim`."""
    axes = _reduced_axes(x, dim)
    result = kernel(x, axes)
    return result if keepdim else result.squeeze(axes)


def to_accumulation_dtype(x: Tensor, dtype: DType | None) -> Tensor:
    """Cast `x` to `dtype`, and then to int64 unless it is floating."""
    x = x.to(dtype)
    return x if x.is_floating_point() else x.long()


def _total_rule(x: Layout, dims: Shape) -> Layout:
    """The layout of a sum or a product, which is int64 for integers and booleans."""
    return _reduction_rule(x, dims, None if x.dtype.is_floating_point else dtypes.int64)


def _total_dtype(x: Array) -> type[np.generic]:
    return np.float64 if x.dtype.kind == "f" else np.int64


def _can_cast_after_sum(x: Tensor, dtype: DType | None) -> bool:
    """Whether summing `x` in int64 and casting the result is as exact as casting `x` first.

    That saves a copy of `x`, which may be eight times its size.
    """
    if dtype is None or dtype is dtypes.bool_ or x.is_floating_point():
        return False
    # Integers wrap alike in either order, and a float32 holds any 16-bit integer exactly.
    return not dtype.is_floating_point or (x.dtype.itemsize <= 2 and dtype.itemsize >= 4)


@primitive(_total_rule, on_empty="zeros", terms=largest_operand, samples=_KERNEL_SAMPLES)
def _sum(x: Array, dims: Shape) -> Array:
    return x.sum(dims, _total_dtype(x), keepdims=True)


_sum.gradient(lambda grad, call: grad.expand(call.inputs[0].shape))


@composite(samples=[*_SAMPLES, Sample(data(9), dtype=dtypes.float64)])
def sum(
    x: Tensor, dim: Ints | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """Return the sum over `dim`, by default over all elements. Integers and bools give int64."""
    terms = x if _can_cast_after_sum(x, dtype) else x.to(dtype)
    return _reduce(_sum, terms, dim, keepdim).to(dtype)


@primitive(
    _reduction_rule, dtypes=FLOATS, on_empty="nan", terms=largest_operand, samples=_KERNEL_SAMPLES
)
def _mean(x: Array, dims: Shape) -> Array:
    return x.sum(dims, keepdims=True) / np.float64(_reduced_count(x, dims))


@_mean.gradient
def _(grad: Tensor, call: ResolvedCall, dims: Shape) -> Tensor:
    return (grad / (_reduced_count(call.inputs[0], dims) or 1)).expand(call.inputs[0].shape)


@composite(dtypes=FLOATS, samples=_SAMPLES)
def mean(
    x: Tensor, dim: Ints | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """Return the mean over `dim`, by default over all elements. The mean of nothing is NaN."""
    if dtype in FLOATS and _can_cast_after_sum(x, dtype):
        return (sum(x, dim, keepdim).double() / _reduced_count(x, _reduced_axes(x, dim))).to(dtype)
    return _reduce(_mean, x.to(dtype), dim, keepdim)


@primitive(
    _total_rule, on_empty="ones", samples=[Sample(data(*LARGE_SHAPE), (axis,)) for axis in (0, 1)]
)
def _prod(x: Array, dims: Shape) -> Array:
    return x.prod(dims, _total_dtype(x), keepdims=True)


@_prod.gradient
def _(grad: Tensor, x: Tensor, dims: Shape) -> Tensor:
    # Each element's gradient is the product of the other elements. Two exclusive scans give that
    # without a division, which would fail at zeros.
    last_dims = tuple(range(-len(dims), 0))
    moved = x.movedim(dims, last_dims)
    rows = moved.reshape(*moved.shape[: x.ndim - len(dims)], _reduced_count(x, dims))
    others = rows.cumprod(-1, exclusive=True) * rows.cumprod(-1, exclusive=True, reverse=True)
    return grad * others.reshape(moved.shape).movedim(last_dims, dims)


@composite(samples=[*_ONE_DIM_SAMPLES[1:], Sample(data(2, 2)), Sample(data(0))])
def prod(
    x: Tensor, dim: Ints | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """Return the product over `dim`, by default of all elements. Integers and bools give int64."""
    return _reduce(_prod, x.to(dtype), dim, keepdim).to(dtype)


@primitive(_min_max_rule, samples=_KERNEL_SAMPLES)
def _amax(x: Array, dims: Shape) -> Array:
    return x.max(dims, keepdims=True)


@primitive(_min_max_rule, samples=_KERNEL_SAMPLES)
def _amin(x: Array, dims: Shape) -> Array:
    return x.min(dims, keepdims=True)


@_amax.gradient
@_amin.gradient
def _(grad: Tensor, x: Tensor, output: Tensor, dims: Shape) -> Tensor:
    is_extreme = (x == output) | x.isnan()
    return _where(is_extreme, grad / sum(is_extreme, dims, keepdim=True), 0)


@composite(samples=_NONEMPTY_SAMPLES)
def amax(x: Tensor, dim: Ints | None = None, keepdim: bool = False) -> Tensor:
    """Return the maximum over `dim`, or NaN if any element is NaN. Ties share the gradient."""
    return _reduce(_amax, x, dim, keepdim)


@composite(samples=_NONEMPTY_SAMPLES)
def amin(x: Tensor, dim: Ints | None = None, keepdim: bool = False) -> Tensor:
    """Return the minimum over `dim`, or NaN if any element is NaN. Ties share the gradient."""
    return _reduce(_amin, x, dim, keepdim)


def _arg_rule(x: Layout, dim: int) -> Layout:
    return _min_max_rule(x, (dim,), dtypes.int64)


@primitive(_arg_rule, samples=[Sample(data(*LARGE_SHAPE), dim) for dim in (1, 3)])
def _argmax(x: Array, dim: int) -> Array:
    return x.argmax(dim, keepdims=True)


@primitive(_arg_rule, samples=[Sample(data(*LARGE_SHAPE), dim) for dim in (1, 3)])
def _argmin(x: Array, dim: int) -> Array:
    return x.argmin(dim, keepdims=True)


def _arg_reduce(kernel: Callable[..., Tensor], x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    axis = normalize_axis(dim or 0, x.ndim)
    if dim is None or x.ndim == 0:
        return kernel(x.flatten(), 0).reshape([1] * x.ndim if keepdim else [])
    return kernel(x, axis) if keepdim else kernel(x, axis).squeeze(axis)


@composite(dtypes=NUMBERS, samples=_ONE_DIM_SAMPLES)
def argmax(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """Return the index of the maximum along `dim`, or in the flattened `x` if `dim` is None.

    Ties give the first index.
    """
    return _arg_reduce(_argmax, x, dim, keepdim)


@composite(dtypes=NUMBERS, samples=_ONE_DIM_SAMPLES)
def argmin(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """Return the index of the minimum along `dim`, or in the flattened `x` if `dim` is None.

    Ties give the first index.
    """
    return _arg_reduce(_argmin, x, dim, keepdim)


def gather_selected(x: Tensor, dim: int, indices: Tensor, keepdim: bool) -> Selected:
    """Return the elements of `x` at `indices` along `dim`, together with the indices."""
    values = x.gather(dim, indices)
    if keepdim:
        return Selected(values, indices)
    return Selected(values.squeeze(dim), indices.squeeze(dim))


@composite(samples=[*_ONE_DIM_SAMPLES, Sample(data(3), data(2, 3))])
def max(x: Tensor, dim: int | Tensor | None = None, keepdim: bool = False) -> Any:
    """Return the maximum of all elements, or with `dim` the (values, indices) along it.

    If the second argument is a tensor, this is the elementwise `maximum`.
    """
    if dim is None or isinstance(dim, Tensor):
        return amax(x, None, keepdim) if dim is None else x.maximum(dim)
    return gather_selected(x, dim, argmax(x, dim, keepdim=True), keepdim)


@composite(samples=[*_ONE_DIM_SAMPLES, Sample(data(3), data(2, 3))])
def min(x: Tensor, dim: int | Tensor | None = None, keepdim: bool = False) -> Any:
    """Return the minimum of all elements, or with `dim` the (values, indices) along it.

    If the second argument is a tensor, this is the elementwise `minimum`.
    """
    if dim is None or isinstance(dim, Tensor):
        return amin(x, None, keepdim) if dim is None else x.minimum(dim)
    return gather_selected(x, dim, argmin(x, dim, keepdim=True), keepdim)


def _may_be_empty(x: Tensor) -> bool:
    """Whether `x` is empty, or has a dynamic shape and so may be empty when its graph runs."""
    count = x.numel()
    return isinstance(count, SymInt) or count == 0


@composite(samples=_SAMPLES)
def any(x: Tensor, dim: Ints | None = None, keepdim: bool = False) -> Tensor:
    """Return whether any element is nonzero, over `dim` or by default over all elements."""
    if dim == ():
        return x != 0
    if _may_be_empty(x):
        return sum(x.bool(), dim, keepdim).bool()
    return _reduce(_amax, x.bool(), dim, keepdim)


@composite(samples=_SAMPLES)
def all(x: Tensor, dim: Ints | None = None, keepdim: bool = False) -> Tensor:
    """Return whether every element is nonzero, over `dim` or by default over all elements."""
    if dim == ():
        return x != 0
    if _may_be_empty(x):
        return prod(x.bool(), dim, keepdim).bool()
    return _reduce(_amin, x.bool(), dim, keepdim)


@composite(samples=_NONEMPTY_SAMPLES[:2])
def count_nonzero(x: Tensor, dim: Ints | None = None) -> Tensor:
    """Count the nonzero elements, over `dim` or by default over all elements."""
    return sum(x.bool(), dim)


def _to_compute_dtype(x: Tensor) -> Tensor:
    if not x.is_floating_point():
        raise DTypeError(
            f"does not take {x.dtype.name}, only floating dtypes. Convert the input with float()."
        )
    return x.to(compute_dtype(x.dtype))


def _safe_root(x: Tensor, degree: float) -> Tensor:
    """Return `x ** (1 / degree)`, with a gradient of 0 where `x` is 0."""
    is_zero = x == 0
    return _where(is_zero, 0 if degree > 0 else math.inf, _where(is_zero, 1, x) ** (1 / degree))


_VARIANCE_SAMPLES = [
    *_NONEMPTY_SAMPLES[:3],
    Sample(data(3, 4), 1, correction=0),
    Sample(data(5), unbiased=False),
]


@composite(dtypes=FLOATS, samples=_VARIANCE_SAMPLES)
def var(
    x: Tensor,
    dim: int | Sequence[int] | bool | None = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """Return the variance over `dim`, by default over all elements.

    The divisor is the number of elements minus `correction`, which defaults to 1 if `unbiased` and
    to 0 otherwise.
    """
    if isinstance(dim, bool):
        # PyTorch's other signature is `var(x, unbiased)`.
        unbiased = dim
        dim = None
    wide = _to_compute_dtype(x)
    axes = _reduced_axes(x, None if dim is None else as_integers(dim))
    divisor = _reduced_count(x, axes) - (unbiased if correction is None else correction)
    squares = sum((wide - _mean(wide, axes)).square(), axes, keepdim)
    degrees_of_freedom: float = sym_max(divisor, 0)
    return (squares / degrees_of_freedom).to(x.dtype)


@composite(dtypes=FLOATS, samples=_VARIANCE_SAMPLES)
def std(
    x: Tensor,
    dim: int | Sequence[int] | bool | None = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """Return the standard deviation over `dim`. This is the square root of `var`."""
    return _safe_root(
        var(_to_compute_dtype(x), dim, unbiased, keepdim, correction=correction), 2
    ).to(x.dtype)


@composite(
    dtypes=FLOATS,
    samples=[Sample(data(3, 4), p, dim) for p in (0, 1, 2, 3, math.inf) for dim in (None, 1)],
)
def norm(
    x: Tensor,
    p: float | str | None = 2,
    dim: Ints | None = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """Return the vector `p`-norm over `dim`, by default over all elements. "fro" means `p=2`."""
    x = x.to(dtype)
    p = 2 if p in ("fro", None) else p
    if not isinstance(p, int | float):
        raise ArgumentError(f"p is {p!r}. Use a number, or 'fro'.")
    wide = _to_compute_dtype(x)
    if p == 0:
        result = sum(wide.sign().abs(), dim, keepdim)
    elif math.isinf(p):
        result = (amax if p > 0 else amin)(wide.abs(), dim, keepdim)
    elif p < 1:
        # The slope of such a power is infinite at 0, where PyTorch takes the gradient as 0.
        result = _safe_root(sum(_safe_root(wide.abs(), 1 / p), dim, keepdim), p)
    else:
        result = _safe_root(sum((wide if p == 2 else wide.abs()) ** p, dim, keepdim), p)
    return result.to(x.dtype)


@composite(dtypes=FLOATS, samples=_NONEMPTY_SAMPLES[1:])
def logsumexp(x: Tensor, dim: Ints, keepdim: bool = False) -> Tensor:
    """Return `log(sum(exp(x)))` over `dim`, computed so that large inputs do not overflow."""
    dtype = result_type(x, 1.0)
    wide = x.to(compute_dtype(dtype))
    axes = _reduced_axes(x, dim)
    shift = _amax(wide.detach(), axes).nan_to_num(0, 0, 0) if x.numel() else 0
    result = (_sum((wide - shift).exp(), axes).log() + shift).to(dtype)
    return result if keepdim else result.squeeze(axes)
