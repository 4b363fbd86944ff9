"""Matrix multiplication, `Einsum` and determinants."""

from __future__ import annotations

from tenon import ops
from tenon.core.symbols import statically_equal
from tenon.core.tensor import Tensor
from tenon.onnx.op_table import operator


@operator("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


def _scale(x: Tensor, factor: float) -> Tensor:
    if factor == 1:
        return x
    return (x if x.is_floating_point() else x.double()) * factor


@operator("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    if transA and a.ndim > 1:
        a = a.mT
    weight = b if transB else b.T
    addend = c if beta else None
    is_bias = addend is None or (beta == 1 and statically_equal(addend.shape, weight.shape[:1]))
    if a.is_floating_point() and alpha == 1 and is_bias:
        return ops.linear(a, weight, addend)
    y = _scale(a @ weight.T, alpha)
    if addend is not None:
        y = y + _scale(addend, beta).expand(y.shape)
    return y.to(a.dtype)


@operator("Einsum")
def einsum(*tensors: Tensor, equation: str) -> Tensor:
    return ops.einsum(equation, *tensors).to(tensors[0].dtype)


@operator("Det")
def det(x: Tensor) -> Tensor:
    return ops.det(x)
