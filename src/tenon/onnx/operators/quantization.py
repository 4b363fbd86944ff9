"""Quantised numbers. They give the spec's results, and no gain in speed."""

from __future__ import annotations

from typing import Unpack

from tenon.core import dtypes
from tenon.core.shapes import wrap_axis
from tenon.core.tensor import Tensor
from tenon.onnx import elements
from tenon.onnx.operators.elementwise import wide
from tenon.onnx.operators.reductions import extreme
from tenon.onnx.operators.shapes import along
from tenon.onnx.operators.windows import Sliding, conv
from tenon.onnx.table import Node, operator
from tenon.ops.creation import _arange


def _spread(parameter: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or a zero point for all of `x`, for each place of an axis, or for each block."""
    if parameter.numel() == 1:
        return parameter.reshape(())
    if block_size:
        return parameter.index_select(axis, _arange(x.shape[axis]) // block_size)
    return along(parameter, wrap_axis(axis, x.ndim), x.ndim) if parameter.ndim == 1 else parameter


def _saturated(x: Tensor, zero: Tensor | float, element: str) -> Tensor:
    low, high = elements.integer_limits(element)
    exact = x.double() if high >= 1 << 24 else wide(x)
    return (exact.round() + zero).clamp(low, high).to(elements.DTYPES[element])


@operator("QuantizeLinear")
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
    node: Node,
) -> Tensor:
    element = elements.element_name(output_dtype) if output_dtype else "uint8"
    if zero is not None:
        element = node.input_elements[2] if node.input_elements else zero.dtype.name
    dtype = elements.dtype_of(precision) if precision else scale.dtype
    ratio = x.to(dtype) / _spread(scale, x, axis, block_size).to(dtype)
    offset = 0 if zero is None else _spread(zero, x, axis, block_size)
    if "float" in element:
        return elements.cast(ratio if zero is None else ratio + offset, "", element, bool(saturate))
    return _saturated(ratio, offset, element)


def _centred(x: Tensor, zero: Tensor | None, axis: int, dtype: dtypes.DType) -> Tensor:
    return x.to(dtype) if zero is None else x.to(dtype) - _spread(zero, x, axis).to(dtype)


@operator("DequantizeLinear")
def dequantize_linear(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    centred = x.float() if zero is None else x.float() - _spread(zero, x, axis, block_size).float()
    y = centred * _spread(scale, x, axis, block_size).float()
    return y.to(elements.dtype_of(output_dtype) if output_dtype else scale.dtype)


@operator("DynamicQuantizeLinear", results=3)
def dynamic_quantize_linear(x: Tensor) -> tuple[Tensor, ...]:
    axes = tuple(range(x.ndim))
    low = extreme(x, axes, is_max=False).reshape(()).clamp(max=0)
    high = extreme(x, axes, is_max=True).reshape(()).clamp(min=0)
    scale = ((high - low) / 255).where(high != low, 1)
    zero = _saturated(-low / scale, 0, "uint8")
    return _saturated(x / scale, zero, "uint8"), scale, zero


@operator("MatMulInteger")
def matmul_integer(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    # Each product is below 2**16, so float32 sums 256 of them exactly, and float64 any number.
    dtype = (
        dtypes.float32 if isinstance(a.shape[-1], int) and a.shape[-1] <= 256 else dtypes.float64
    )
    return (_centred(a, a_zero, -2, dtype) @ _centred(b, b_zero, -1, dtype)).long().int()


@operator("QLinearMatMul")
def quantized_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
) -> Tensor:
    factor = _spread(a_scale, a, -2) * _spread(b_scale, b, -1) / scale.reshape(())
    sums = matmul_integer(a, b, a_zero, b_zero)
    return _saturated(sums.float() * factor, zero.reshape(()), zero.dtype.name)


@operator("ConvInteger")
def conv_integer(
    x: Tensor,
    weight: Tensor,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    *,
    group: int = 1,
    **window: Unpack[Sliding],
) -> Tensor:
    image, taps = (
        _centred(x, x_zero, 1, dtypes.float64),
        _centred(weight, weight_zero, 0, dtypes.float64),
    )
    return conv(image, taps, group=group, **window).round().long().int()


@operator("QLinearConv")
def quantized_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    weight: Tensor,
    weight_scale: Tensor,
    weight_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    **window: Unpack[Sliding],
) -> Tensor:
    sums = conv_integer(x, weight, x_zero, weight_zero, group=group, **window)
    sums = sums if bias is None else sums + along(bias, 1, sums.ndim)
    factor = x_scale.reshape(()) * _spread(weight_scale, sums, 1) / scale.reshape(())
    return _saturated(sums.float() * factor, zero.reshape(()), zero.dtype.name)
