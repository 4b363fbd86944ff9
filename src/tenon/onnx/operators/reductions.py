"""Reductions, scans, and the ops that normalise along an axis."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, Literal

from tenon import ops
from tenon.core import dtypes
from tenon.core.shapes import MAX_RANK, Shape, wrap_axes, wrap_axis
from tenon.core.symbols import Symbol, same
from tenon.core.tensor import Tensor
from tenon.onnx.operators.elementwise import wide
from tenon.onnx.operators.shapes import along, flatten
from tenon.onnx.table import operator
from tenon.onnx.values import Int, Ints
from tenon.ops.creation import _arange
from tenon.ops.views import _reshape, _slice_scatter


def _real(x: Tensor) -> Tensor:
    return wide(x) if x.is_floating_point() else x.double()


def reduce_or_fill(
    reduce: Callable[[Tensor, Shape], Tensor], x: Tensor, axes: Shape, fill: float
) -> Tensor:
    """Run a reduction that refuses empty axes, and give `fill` where an axis is empty.

    `reduce` keeps the reduced axes. If some of them are dynamic, `x` is viewed with a new first
    axis of size 1, or of size 0 when it is empty, and the reduced axes are never shorter than 1.
    The result is written over a tensor of `fill`. So one graph is right for every size, with no
    branch and no copy of `x`.
    """
    result_shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    count = math.prod(x.shape[axis] for axis in axes)
    if same(count, 0):
        return x.new_full(result_shape, fill)
    if not isinstance(count, Symbol) or x.ndim == MAX_RANK:
        return reduce(x, axes)
    sizes = [n + 1 - _is_positive(n) if axis in axes else n for axis, n in enumerate(x.shape)]
    batched = _reshape(x, (_is_positive(count), *sizes))
    reduced = reduce(batched, tuple(axis + 1 for axis in axes))
    filled = reduced.new_full((), fill).expand(1, *result_shape)
    return _reshape(_slice_scatter(filled, reduced, 0, 0), result_shape)


def _is_positive(size: Any) -> Any:
    """`min(size, 1)`, in a form that is not simplified to 1 for a dimension of an input."""
    return 2 * size // (size + 1)


def extreme(x: Tensor, axes: Shape, is_max: bool) -> Tensor:
    bounds: tuple[float, float] = (-math.inf, math.inf) if x.is_floating_point() else (False, True)
    if x.dtype in dtypes.INTEGERS:
        bounds = dtypes.iinfo(x.dtype).min, dtypes.iinfo(x.dtype).max
    reduce = functools.partial(ops.amax if is_max else ops.amin, keepdim=True)
    return reduce_or_fill(reduce, x, axes, bounds[not is_max])


def _log_sum_exp(x: Tensor, axes: Shape) -> Tensor:
    x = _real(x)
    peak = extreme(x.detach(), axes, is_max=True)
    peak = peak.where(peak.isfinite(), 0)
    return (x - peak).exp().sum(axes, True).log() + peak


def _mean(x: Tensor, axes: Shape) -> Tensor:
    """ONNX leaves the mean of no elements undefined. It is 0 here, as in ONNX Runtime."""
    mean = (x if x.is_floating_point() else x.double()).mean(axes, True)
    count = math.prod(x.shape[axis] for axis in axes)
    if isinstance(count, int) and count > 0:
        return mean
    return mean.where(ops.full((), count) > 0, 0)


def _argmax(x: Tensor, axis: int) -> Tensor:
    """The index of the maximum, or 0 if the axis is empty. It keeps the axis."""
    axes = (wrap_axis(axis, x.ndim),)
    return reduce_or_fill(lambda x, axes: x.argmax(axes[0], True), x, axes, 0)


# Each keeps the axes that it reduces.
_REDUCTIONS: dict[str, Callable[[Tensor, Shape], Tensor]] = {
    "Sum": lambda x, axes: x.sum(axes, True),
    "Prod": lambda x, axes: x.prod(axes, True),
    "Mean": _mean,
    "Max": lambda x, axes: extreme(x, axes, True),
    "Min": lambda x, axes: extreme(x, axes, False),
    "L1": lambda x, axes: x.abs().sum(axes, True),
    "L2": lambda x, axes: _real(x).square().sum(axes, True).sqrt(),
    "SumSquare": lambda x, axes: wide(x).square().sum(axes, True),
    "LogSum": lambda x, axes: _real(x).sum(axes, True).log(),
    "LogSumExp": _log_sum_exp,
}


def _declare_reduction(name: str, function: Callable[[Tensor, Shape], Tensor]) -> None:
    @operator(f"Reduce{name}")
    def reduce(
        x: Tensor, axes: Ints | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Tensor:
        if not x.ndim or (noop_with_empty_axes and not axes):
            # What the op does before and after it reduces still applies.
            return reduce(x.unsqueeze(0), [0], keepdims=0)
        reduced = wrap_axes(sorted({wrap_axis(n, x.ndim) for n in axes or range(x.ndim)}), x.ndim)
        result = function(x, reduced).to(x.dtype)
        return result if keepdims else result.squeeze(reduced)


def _declare_search(name: str, function: Callable[[Tensor, int, bool], Tensor]) -> None:
    @operator(name)
    def search(
        x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Tensor:
        if select_last_index:
            return x.shape[axis] - 1 - function(x.flip(axis), axis, bool(keepdims))
        return function(x, axis, bool(keepdims))


def _declare_scan(name: str, function: Callable[..., Tensor]) -> None:
    @operator(name)
    def scan(x: Tensor, axis: Int, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        return function(x, axis, exclusive=exclusive, reverse=reverse).to(x.dtype)


def _hardmax(x: Tensor, axis: int) -> Tensor:
    places = along(_arange(x.shape[axis]), wrap_axis(axis, x.ndim), x.ndim)
    return (places == _argmax(x, axis)).to(x.dtype)


def _log_softmax(x: Tensor, axis: int) -> Tensor:
    """ONNX asks for the logarithm of a probability near 1 to its last digits."""
    if not x.numel():
        return x
    shifted = wide(x) - extreme(x.detach(), (wrap_axis(axis, x.ndim),), is_max=True)
    is_top = shifted == 0
    others = shifted.expm1().where(is_top, shifted.exp()).sum(axis, True)
    return (shifted - (others + (is_top.sum(axis, True) - 1)).log1p()).to(x.dtype)


def _declare_softmax(name: str, function: Callable[[Tensor, int], Tensor]) -> None:
    @operator(name)
    def over_trailing_axes(x: Tensor, *, axis: int = 1) -> Tensor:
        if axis in (-1, x.ndim - 1):
            return function(x, -1)
        return function(flatten(x, axis=axis), 1).reshape(x.shape)

    @operator(name, since=13)
    def over_one_axis(x: Tensor, *, axis: int = -1) -> Tensor:
        return function(x, axis)


for _name, _function in _REDUCTIONS.items():
    _declare_reduction(_name, _function)
_declare_search("ArgMax", ops.argmax)
_declare_search("ArgMin", ops.argmin)
_declare_scan("CumSum", ops.cumsum)
_declare_scan("CumProd", ops.cumprod)
_declare_softmax("Softmax", ops.softmax)
_declare_softmax("LogSoftmax", _log_softmax)
_declare_softmax("Hardmax", _hardmax)


@operator("LpNormalization")
def lp_normalization(x: Tensor, *, axis: int = -1, p: Literal[1, 2] = 2) -> Tensor:
    norm = wide(x).norm(p, axis, True)
    return (x / norm.where(norm != 0, 1)).to(x.dtype)
