"""Quantised ops. They give the spec's results by float arithmetic, and so gain no speed."""

from __future__ import annotations

from typing import Unpack

from tenon.core import dtypes
from tenon.core.shapes import normalize_axis
from tenon.core.tensor import Tensor
from tenon.importers.lowering.reductions import reduce_max, reduce_min
from tenon.importers.lowering.shapes import align_to_axis
from tenon.importers.lowering.windows import WindowAttributes, conv
from tenon.importers.op_table import ImportedNode
from tenon.importers.values import widen_half
from tenon.onnx import element_types
from tenon.onnx.element_types import dtype_from_code, type_name
from tenon.onnx.op_table import operator
from tenon.ops.creation import _arange

# Each product of two 8-bit numbers is below 2**16, so float32 sums this many of them exactly.
_MAX_EXACT_FLOAT32_TERMS = 256


def _broadcast_parameter(parameter: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """Make a per-tensor, per-axis or per-block scale or zero point broadcast against `x`."""
    if parameter.numel() == 1:
        return parameter.reshape(())
    if block_size:
        return parameter.index_select(axis, _arange(x.shape[axis]) // block_size)
    return (
        align_to_axis(parameter, normalize_axis(axis, x.ndim), x.ndim)
        if parameter.ndim == 1
        else parameter
    )


def _round_and_saturate(x: Tensor, zero_point: Tensor | float, element_type: str) -> Tensor:
    low, high = element_types.integer_limits(element_type)
    exact: Tensor = x.double() if high >= 1 << 24 else widen_half(x)
    return (exact.round() + zero_point).clamp(low, high).to(element_types.DTYPES[element_type])


@operator("QuantizeLinear")
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
    node: ImportedNode,
) -> Tensor:
    element_type = type_name(output_dtype) if output_dtype else "uint8"
    if zero_point is not None:
        element_type = node.input_types[2] if node.input_types else zero_point.dtype.name
    dtype = dtype_from_code(precision) if precision else scale.dtype
    ratio = x.to(dtype) / _broadcast_parameter(scale, x, axis, block_size).to(dtype)
    offset = 0 if zero_point is None else _broadcast_parameter(zero_point, x, axis, block_size)
    if "float" in element_type:
        shifted = ratio if zero_point is None else ratio + offset
        return element_types.cast(shifted, "", element_type, bool(saturate))
    return _round_and_saturate(ratio, offset, element_type)


def _subtract_zero_point(
    x: Tensor, zero_point: Tensor | None, axis: int, dtype: dtypes.DType, block_size: int = 0
) -> Tensor:
    x = x.to(dtype)
    if zero_point is None:
        return x
    return x - _broadcast_parameter(zero_point, x, axis, block_size).to(dtype)


@operator("DequantizeLinear")
def dequantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    centred = _subtract_zero_point(x, zero_point, axis, dtypes.float32, block_size)
    y = centred * _broadcast_parameter(scale, x, axis, block_size).float()
    return y.to(dtype_from_code(output_dtype) if output_dtype else scale.dtype)


@operator("DynamicQuantizeLinear", max_outputs=3)
def dynamic_quantize_linear(x: Tensor) -> tuple[Tensor, ...]:
    axes = tuple(range(x.ndim))
    low = reduce_min(x, axes).reshape(()).clamp(max=0)
    high = reduce_max(x, axes).reshape(()).clamp(min=0)
    scale = ((high - low) / 255).where(high != low, 1)
    zero_point = _round_and_saturate(-low / scale, 0, "uint8")
    return _round_and_saturate(x / scale, zero_point, "uint8"), scale, zero_point


@operator("MatMulInteger")
def matmul_integer(
    a: Tensor, b: Tensor, a_zero_point: Tensor | None = None, b_zero_point: Tensor | None = None
) -> Tensor:
    is_short = isinstance(a.shape[-1], int) and a.shape[-1] <= _MAX_EXACT_FLOAT32_TERMS
    dtype = dtypes.float32 if is_short else dtypes.float64
    a = _subtract_zero_point(a, a_zero_point, -2, dtype)
    b = _subtract_zero_point(b, b_zero_point, -1, dtype)
    return (a @ b).long().int()


@operator("QLinearMatMul")
def quantized_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor,
    scale: Tensor,
    zero_point: Tensor,
) -> Tensor:
    factor = (
        _broadcast_parameter(a_scale, a, -2)
        * _broadcast_parameter(b_scale, b, -1)
        / scale.reshape(())
    )
    sums = matmul_integer(a, b, a_zero_point, b_zero_point)
    return _round_and_saturate(sums.float() * factor, zero_point.reshape(()), zero_point.dtype.name)


@operator("ConvInteger")
def conv_integer(
    x: Tensor,
    weight: Tensor,
    x_zero_point: Tensor | None = None,
    weight_zero_point: Tensor | None = None,
    *,
    group: int = 1,
    **window: Unpack[WindowAttributes],
) -> Tensor:
    x = _subtract_zero_point(x, x_zero_point, 1, dtypes.float64)
    weight = _subtract_zero_point(weight, weight_zero_point, 0, dtypes.float64)
    return conv(x, weight, group=group, **window).round().long().int()


@operator("QLinearConv")
def quantized_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor,
    weight: Tensor,
    weight_scale: Tensor,
    weight_zero_point: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    **window: Unpack[WindowAttributes],
) -> Tensor:
    sums = conv_integer(x, weight, x_zero_point, weight_zero_point, group=group, **window)
    sums = sums if bias is None else sums + align_to_axis(bias, 1, sums.ndim)
    factor = x_scale.reshape(()) * _broadcast_parameter(weight_scale, sums, 1) / scale.reshape(())
    return _round_and_saturate(sums.float() * factor, zero_point.reshape(()), zero_point.dtype.name)
