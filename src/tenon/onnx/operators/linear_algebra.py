"""Matrix multiplication, `Einsum` and determinants."""

from __future__ import annotations

from tenon import ops
from tenon.core import dtypes
from tenon.core.symbols import statically_equal
from tenon.core.tensor import Tensor
from tenon.onnx.op_table import operator
from tenon.ops.creation import _arange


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
    """Gaussian elimination with partial pivoting, in float64."""
    minor = x.double()
    determinant = x.new_ones(x.shape[:-2], dtype=dtypes.float64)
    for size in range(int(x.shape[-1]), 0, -1):
        pivot_index = minor[..., :1].abs().argmax(-2, True)
        pivot_row = minor.take_along_dim(pivot_index, -2)
        pivot = pivot_row[..., :1]
        # Swapping the pivot's row with the first row changes the sign.
        determinant = determinant * (-pivot).where(pivot_index != 0, pivot)[..., 0, 0]
        is_pivot_row = _arange(size).unsqueeze(1) == pivot_index
        other_rows = minor[..., :1, :].where(is_pivot_row, minor)[..., 1:, :]
        factors = other_rows[..., :1] / pivot.where(pivot != 0, 1)
        minor = other_rows[..., 1:] - factors * pivot_row[..., 1:]
    return determinant.to(x.dtype)
