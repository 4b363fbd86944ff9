"""Reductions, scans, and the ops that normalise along an axis."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Literal

from tenon import ops
from tenon.core.shapes import Shape, normalize_axis
from tenon.core.tensor import Tensor
from tenon.importers.lowering.reductions import reduce_max, reduce_min, reduce_or_fill
from tenon.importers.lowering.shapes import align_to_axis, flatten_to_matrix
from tenon.importers.values import IntInput, IntsInput
from tenon.onnx.op_table import operator
from tenon.ops.creation import _arange


def _to_float(x: Tensor) -> Tensor:
    return x if x.is_floating_point() else x.double()


def _log_sum_exp(x: Tensor, axes: Shape) -> Tensor:
    x = _to_float(x)
    peak = reduce_max(x.detach(), axes)
    peak = peak.where(peak.isfinite(), 0)
    return (x - peak).exp().sum(axes, True).log() + peak


def _mean(x: Tensor, axes: Shape) -> Tensor:
    """ONNX leaves the mean of no elements undefined. It is 0 here, as in ONNX Runtime."""
    mean = _to_float(x).mean(axes, True)
    count = math.prod(x.shape[axis] for axis in axes)
    if isinstance(count, int) and count > 0:
        return mean
    return mean.where(ops.full((), count) > 0, 0)


# Each function keeps the axes that it reduces.
_REDUCTIONS: dict[str, Callable[[Tensor, Shape], Tensor]] = {
    "ReduceSum": lambda x, axes: x.sum(axes, True),
    "ReduceProd": lambda x, axes: x.prod(axes, True),
    "ReduceMean": _mean,
    "ReduceMax": reduce_max,
    "ReduceMin": reduce_min,
    "ReduceL1": lambda x, axes: x.abs().sum(axes, True),
    "ReduceL2": lambda x, axes: _to_float(x).square().sum(axes, True).sqrt(),
    "ReduceSumSquare": lambda x, axes: x.square().sum(axes, True),
    "ReduceLogSum": lambda x, axes: _to_float(x).sum(axes, True).log(),
    "ReduceLogSumExp": _log_sum_exp,
}


def _declare_reduction(name: str, function: Callable[[Tensor, Shape], Tensor]) -> None:
    @operator(name)
    def reduce(
        x: Tensor,
        axes: IntsInput | None = None,
        *,
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Tensor:
        if not x.ndim or (noop_with_empty_axes and not axes):
            # Nothing is reduced, but the op's elementwise steps, such as a square, still apply.
            return reduce(x.unsqueeze(0), [0], keepdims=0)
        reduced_axes = tuple(
            sorted({normalize_axis(axis, x.ndim) for axis in axes or range(x.ndim)})
        )
        result = function(x, reduced_axes).to(x.dtype)
        return result if keepdims else result.squeeze(reduced_axes)


def _declare_arg_reduction(name: str, function: Callable[[Tensor, int, bool], Tensor]) -> None:
    @operator(name)
    def arg_reduce(
        x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Tensor:
        if select_last_index:
            return x.shape[axis] - 1 - function(x.flip(axis), axis, bool(keepdims))
        return function(x, axis, bool(keepdims))


def _declare_scan(name: str, function: Callable[..., Tensor]) -> None:
    @operator(name)
    def scan(x: Tensor, axis: IntInput, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        return function(x, axis, exclusive=exclusive, reverse=reverse).to(x.dtype)


def _hardmax(x: Tensor, axis: int) -> Tensor:
    axis = normalize_axis(axis, x.ndim)
    argmax = reduce_or_fill(lambda x, axes: x.argmax(axes[0], True), x, (axis,), 0)
    return (align_to_axis(_arange(x.shape[axis]), axis, x.ndim) == argmax).to(x.dtype)


def _log_softmax(x: Tensor, axis: int) -> Tensor:
    """ONNX's tests need the logarithm of a probability near 1 to its last digits.

    So the 1 that the maximum adds to the sum of exponentials is left out, and `log1p` restores it.
    """
    if not x.numel():
        return x
    shifted = x - reduce_max(x.detach(), (normalize_axis(axis, x.ndim),))
    is_maximum = shifted == 0
    others = shifted.expm1().where(is_maximum, shifted.exp()).sum(axis, True)
    further_maxima = is_maximum.sum(axis, True) - 1
    return (shifted - (others + further_maxima).log1p()).to(x.dtype)


def _declare_softmax(name: str, function: Callable[[Tensor, int], Tensor]) -> None:
    @operator(name)
    def over_trailing_axes(x: Tensor, *, axis: int = 1) -> Tensor:
        if axis in (-1, x.ndim - 1):
            return function(x, -1)
        return function(flatten_to_matrix(x, axis=axis), 1).reshape(x.shape)

    @operator(name, since=13)
    def over_one_axis(x: Tensor, *, axis: int = -1) -> Tensor:
        return function(x, axis)


for _name, _function in _REDUCTIONS.items():
    _declare_reduction(_name, _function)
_declare_arg_reduction("ArgMax", ops.argmax)
_declare_arg_reduction("ArgMin", ops.argmin)
_declare_scan("CumSum", ops.cumsum)
_declare_scan("CumProd", ops.cumprod)
_declare_softmax("Softmax", ops.softmax)
_declare_softmax("LogSoftmax", _log_softmax)
_declare_softmax("Hardmax", _hardmax)


@operator("LpNormalization")
def lp_normalization(x: Tensor, *, axis: int = -1, p: Literal[1, 2] = 2) -> Tensor:
    norm = x.norm(p, axis, True)
    return x / norm.where(norm != 0, 1)
