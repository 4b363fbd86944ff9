"""Ops that reduce, scan or sort along axes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tenon import ops
from tenon.core.dtypes import DType, bool_, int32, int64
from tenon.core.tensor import Tensor
from tenon.paddle.op_table import Int, Ints, Size, operator


def _declare_reduction(spelling: str, function: Callable[..., Tensor]) -> None:
    @operator(f"{spelling}: X dim|axis; keepdim=keep_dim dtype=out_dtype")
    def reduce(
        x: Tensor,
        axis: Ints = (),
        *,
        keepdim: bool = False,
        reduce_all: bool = False,
        dtype: DType | None = None,
    ) -> Tensor:
        if function in (ops.all, ops.any):
            dtype = bool_
        elif not dtype:
            dtype = int64 if function is ops.sum and x.dtype in (bool_, int32) else x.dtype
        x = x.to(dtype)
        if not x.ndim:
            return x
        axes = range(x.ndim) if reduce_all or not axis else axis
        return function(x, tuple(axes), keepdim).to(dtype)


for _name in ("sum", "mean", "prod", "all", "any", "amax", "amin"):
    _declare_reduction(f"{_name} = reduce_{_name}", getattr(ops, _name))
_declare_reduction("max = reduce_max", ops.amax)
_declare_reduction("min = reduce_min", ops.amin)
_declare_reduction("= mean", ops.mean)
_declare_reduction("logsumexp", ops.logsumexp)


def _declare_search(spelling: str, function: Callable[..., Tensor]) -> None:
    @operator(f"{spelling}: X axis")
    def search(
        x: Tensor,
        axis: Int = 0,
        *,
        keepdims: bool = False,
        flatten: bool = False,
        dtype: DType | None = None,
    ) -> Tensor:
        if not flatten:
            return function(x, axis, keepdims).to(dtype or int64)
        index = function(x.flatten(), 0).to(dtype or int64)
        return index.reshape([1] * x.ndim) if keepdims else index


_declare_search("argmax = arg_max", ops.argmax)
_declare_search("argmin = arg_min", ops.argmin)


@operator("p_norm")
def p_norm(
    x: Tensor,
    *,
    porder: float = 2.0,
    axis: int = -1,
    epsilon: float = 1e-12,
    keepdim: bool = False,
    asvector: bool = False,
) -> Tensor:
    """`epsilon` affects only Paddle's gradient."""
    return ops.norm(x, porder, tuple(range(x.ndim)) if asvector else axis, keepdim)


@operator("= norm")
def normalize(x: Tensor, *, axis: int = 1, epsilon: float = 1e-10) -> Tensor:
    return x * ((x * x).sum(axis, True) + epsilon).rsqrt()


@operator("cumsum: X axis")
def cumsum(
    x: Tensor,
    axis: Int = -1,
    *,
    flatten: bool = False,
    exclusive: bool = False,
    reverse: bool = False,
) -> Tensor:
    x = x.flatten() if flatten else x
    return ops.cumsum(x, axis, x.dtype, exclusive=exclusive, reverse=reverse)


@operator("topk = top_k_v2 top_k: X K|k -> Out Indices")
def topk(x: Tensor, k: Size = 1, *, axis: int = -1, largest: bool = True) -> tuple[Any, ...]:
    return tuple(x.topk(k, axis, largest))


@operator("argsort -> Out Indices")
def argsort(x: Tensor, *, axis: int = -1, descending: bool = False) -> tuple[Any, ...]:
    return tuple(x.sort(axis, descending))
