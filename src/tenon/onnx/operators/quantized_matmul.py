"""Matmuls of 8-bit integers, with an int32, a float or a quantised result.

A matmul by one matrix runs on Tenon's integer kernels. A matmul by a batch of matrices, as
between two activations, runs in floats.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from tenon.core import dtypes
from tenon.core.errors import ShapeError
from tenon.core.tensor import Tensor
from tenon.onnx.op_table import operator
from tenon.onnx.operators.quantization import (
    broadcast_parameter,
    dequantize,
    quantize,
    scalar_or_vector,
    zero_point_of,
)
from tenon.ops.quantization import _dynamic_quantize
from tenon.ops.quantized_linear import (
    MAX_INPUT_FEATURES,
    _integer_linear,
    _quantized_linear,
    _requantized_linear,
)

# Each product of two 8-bit numbers is below 2**16, so float32 sums this many of them exactly.
_MAX_EXACT_FLOAT32_TERMS = 256


class Quantized(NamedTuple):
    """An operand of a matmul. The first has parameters by row, and the second by column."""

    values: Tensor
    scale: Tensor
    zero_point: Tensor | None

    @staticmethod
    def from_floats(x: Tensor) -> Quantized:
        return Quantized(*_dynamic_quantize(x, per_row=False))


def flatten_to_rows(x: Tensor) -> Tensor:
    return x if x.ndim == 2 else x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def unflatten_rows(rows: Tensor, x: Tensor) -> Tensor:
    """Give a layer's result the leading axes of its input `x`."""
    return rows if x.ndim == 2 else rows.reshape(*x.shape[:-1], rows.shape[1])


def _is_linear_layer(a: Tensor, b: Tensor) -> bool:
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ShapeError(
            f"shapes {a.shape} and {b.shape} cannot be multiplied. "
            "The first must have as many columns as the second has rows."
        )
    return b.ndim == 2 and isinstance(b.shape[0], int) and b.shape[0] <= MAX_INPUT_FEATURES


def _per_row(parameter: Tensor, a: Tensor) -> Tensor:
    """The first operand's scale or zero point, for the rows of `flatten_to_rows(a)`."""
    parameter = broadcast_parameter(parameter, a, -2)
    return parameter.expand(*a.shape[:-1], 1).flatten() if parameter.ndim else parameter


def _integer_operands(
    a: Tensor, b: Tensor, a_zero_point: Tensor | None, b_zero_point: Tensor | None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    a_zero_point = _per_row(zero_point_of(a, a_zero_point), a)
    return flatten_to_rows(a), b.T, a_zero_point, scalar_or_vector(zero_point_of(b, b_zero_point))


def quantized_matmul(
    a: Quantized,
    b: Quantized,
    bias: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero_point: Tensor | None = None,
) -> Tensor:
    """`a @ b + bias`, where the bias is a float. The result is a float unless it has a scale."""
    y_zero_point = zero_point_of(a.values, y_zero_point)
    is_layer = _is_linear_layer(a.values, b.values)
    if is_layer and (bias is None or bias.shape == b.values.shape[1:]):
        operands = (
            *_integer_operands(a.values, b.values, a.zero_point, b.zero_point),
            _per_row(a.scale, a.values),
            scalar_or_vector(b.scale),
            b.scale.new_zeros(b.values.shape[1]) if bias is None else bias,
        )
        if y_scale is None:
            return unflatten_rows(_quantized_linear(*operands), a.values)
        rows = _requantized_linear(*operands, y_scale.reshape(()), y_zero_point.reshape(()))
        return unflatten_rows(rows, a.values)
    y = quantized_matmul(a, b) if is_layer else dequantize(*a, -2) @ dequantize(*b, -1)
    y = y if bias is None else y + bias
    return y if y_scale is None else quantize(y, y_scale, y_zero_point)


@operator("MatMulInteger")
def matmul_integer(
    a: Tensor, b: Tensor, a_zero_point: Tensor | None = None, b_zero_point: Tensor | None = None
) -> Tensor:
    if _is_linear_layer(a, b):
        operands = _integer_operands(a, b, a_zero_point, b_zero_point)
        return unflatten_rows(_integer_linear(*operands), a)
    is_short = isinstance(a.shape[-1], int) and a.shape[-1] <= _MAX_EXACT_FLOAT32_TERMS
    dtype = dtypes.float32 if is_short else dtypes.float64
    one = a.new_ones((), dtype=dtypes.float32)
    centred_a = dequantize(a, one, a_zero_point, -2).to(dtype)
    centred_b = dequantize(b, one, b_zero_point, -1).to(dtype)
    return (centred_a @ centred_b).long().int()


@operator("QLinearMatMul")
def qlinear_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
) -> Tensor:
    operands = Quantized(a, a_scale, a_zero_point), Quantized(b, b_scale, b_zero_point)
    return quantized_matmul(*operands, None, y_scale, y_zero_point)


@operator("com.microsoft.QGemm")
def qgemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor | None = None,
    c: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero_point: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    b_scale = b_scale if alpha == 1 else b_scale * alpha
    return quantized_matmul(
        Quantized(a.T if transA else a, a_scale, a_zero_point),
        Quantized(b.T if transB else b, b_scale, b_zero_point),
        None if c is None else c.float() * (a_scale * b_scale),
        y_scale,
        y_zero_point,
    )


@operator("com.microsoft.MatMulIntegerToFloat")
def matmul_integer_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero_point: Tensor | None = None,
    b_zero_point: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    # The optimiser fuses `sums * (s * t)`, and may pass the two scales in either order.
    if a_scale.numel() != 1 and b_scale.numel() == 1 and a_scale.shape[-1] != 1:
        a_scale, b_scale = b_scale, a_scale
    operands = Quantized(a, a_scale, a_zero_point), Quantized(b, b_scale, b_zero_point)
    return quantized_matmul(*operands, bias)


@operator("com.microsoft.DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    a: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    return quantized_matmul(Quantized.from_floats(a), Quantized(b, b_scale, b_zero_point), bias)
