"""Conversions between floats and quantised types, where `real = (integer - zero_point) * scale`."""

from __future__ import annotations

from tenon.core import dtypes
from tenon.core.shapes import normalize_axis
from tenon.core.tensor import Tensor
from tenon.importers.lowering.shapes import align_to_axis
from tenon.importers.op_table import ImportedNode
from tenon.importers.values import widen_half
from tenon.onnx import element_types
from tenon.onnx.element_types import dtype_from_code, type_name
from tenon.onnx.op_table import operator
from tenon.ops.creation import _arange
from tenon.ops.quantization import _dequantize, _dynamic_quantize, _quantize


def broadcast_parameter(parameter: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """Make a per-tensor, per-axis or per-block scale or zero point broadcast against `x`."""
    if parameter.numel() == 1:
        return parameter.reshape(())
    if block_size:
        return parameter.index_select(axis, _arange(x.shape[axis]) // block_size)
    if parameter.ndim == 1:
        return align_to_axis(parameter, normalize_axis(axis, x.ndim), x.ndim)
    return parameter


def scalar_or_vector(parameter: Tensor) -> Tensor:
    """A scale or a zero point in the shape that Tenon's quantised layers take."""
    return parameter.reshape(()) if parameter.numel() == 1 else parameter.flatten()


def zero_point_of(x: Tensor, zero_point: Tensor | None) -> Tensor:
    return x.new_zeros(()) if zero_point is None else zero_point


def quantize(x: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    """Quantise to 8 bits, with one scale and one zero point."""
    return _quantize(x, scale.reshape(()), zero_point.reshape(()))


def dequantize(
    x: Tensor, scale: Tensor, zero_point: Tensor | None = None, axis: int = 1, block_size: int = 0
) -> Tensor:
    """Convert any quantised type to float32."""
    scale = broadcast_parameter(scale, x, axis, block_size).float()
    zero_point = broadcast_parameter(zero_point_of(x, zero_point), x, axis, block_size)
    if x.is_floating_point():
        return (x.float() - zero_point.float()) * scale
    if x.dtype.itemsize > 1:
        return _dequantize(x.int(), scale, zero_point.int())
    return _dequantize(x, scale, zero_point)


@operator("QuantizeLinear", "com.microsoft.QuantizeLinear")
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
    if zero_point is None:
        zero_point = x.new_zeros((), dtype=element_types.DTYPES[element_type])
    elif node.input_types and node.input_types[2] != "undefined":
        element_type = node.input_types[2]
    else:
        element_type = zero_point.dtype.name
    dtype = dtype_from_code(precision) if precision else scale.dtype
    scale = broadcast_parameter(scale, x, axis, block_size).to(dtype)
    zero_point = broadcast_parameter(zero_point, x, axis, block_size)
    if dtype is dtypes.float32 and element_type in ("uint8", "int8"):
        return _quantize(x.to(dtype), scale, zero_point)
    ratio = x.to(dtype) / scale
    if "float" in element_type:
        # Adding a zero point that the node lacks would turn -0.0 into 0.0.
        shifted = ratio + zero_point if len(node.inputs) > 2 else ratio
        return element_types.cast(shifted, "", element_type, bool(saturate))
    low, high = element_types.integer_limits(element_type)
    exact: Tensor = ratio.double() if high >= 1 << 24 else widen_half(ratio)
    shifted = exact.round() + zero_point
    # NaN gives the lowest value, as it does in 8 bits.
    saturated = shifted.where(shifted >= low, low).clamp(max=high)
    return saturated.to(element_types.DTYPES[element_type])


@operator("DequantizeLinear", "com.microsoft.DequantizeLinear")
def dequantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    y = dequantize(x, scale, zero_point, axis, block_size)
    return y.to(dtype_from_code(output_dtype) if output_dtype else scale.dtype)


@operator("DynamicQuantizeLinear", max_outputs=3)
def dynamic_quantize_linear(x: Tensor) -> tuple[Tensor, ...]:
    return tuple(_dynamic_quantize(x, per_row=False))
