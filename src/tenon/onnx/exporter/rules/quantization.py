"""Quantised ops. Weights keep their size, and the sums of an 8-bit layer stay integers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tenon.core import dtypes
from tenon.core.tensor import Tensor
from tenon.graph.ir import Node, is_symbolic
from tenon.onnx.exporter.rules.convolution import conv_attributes
from tenon.onnx.exporter.translation import Translator, rule
from tenon.ops.quantized_conv import _integer_conv
from tenon.ops.quantized_linear import _integer_linear

# Their decompositions are exported, and those need the operands in 8 bits.
_LAYERS = "quantized_linear", "requantized_linear", "quantized_conv", "requantized_conv"
rule(*_LAYERS, widen={})(lambda *_: None)


@rule("quantize", "dequantize", widen={})
def _convert(graph: Translator, node: Node, x: str, scale: str, zero_point: str) -> str | None:
    """ONNX's ops take a scale and a zero point that are both scalars, or both along one axis."""
    op = "QuantizeLinear" if node.op.name == "quantize" else "DequantizeLinear"
    shapes = [value.shape for value in node.inputs[1:]]
    zeros = graph.model.constants.get(zero_point)
    if node.inputs[0].dtype is dtypes.int32 and (zeros is None or zeros.any()):
        return None
    if is_symbolic(shapes):
        return None
    shape = np.broadcast_shapes(*shapes)
    axes = [axis - len(shape) for axis, size in enumerate(shape) if size != 1]
    if len(axes) > 1 or (axes and not graph.has(op, "axis")):
        return None
    flat_shape = (math.prod(shape),) if axes else ()

    def flatten(*parameters: Tensor) -> list[Tensor]:
        return [
            (p if p.shape == shape else p.expand(shape)).reshape(flat_shape) for p in parameters
        ]

    parameters = graph.trace(flatten, *node.inputs[1:])
    axis = {"axis": axes[0] + len(node.output.shape)} if axes else {}
    return graph.emit(op, x, *parameters, **axis)


@rule("dynamic_quantize", widen={})
def _dynamic_quantize(graph: Translator, node: Node, x: str) -> list[str] | None:
    if node.attributes["per_row"] or not graph.has("DynamicQuantizeLinear"):
        return None
    return graph.emit_many("DynamicQuantizeLinear", 3, x)


@rule("table_lookup", widen={})
def _table_lookup(graph: Translator, node: Node, x: str, table: str) -> str:
    lowest = graph.scalar(np.iinfo(node.inputs[0].dtype.numpy).min, dtypes.int64)
    return graph.emit("Gather", table, graph.emit("Sub", graph.cast(x, dtypes.int64), lowest))


def _to_unsigned(graph: Translator, node: Node, names: tuple[str, ...]) -> list[str]:
    """Shift int8 operands and their zero points by 128, which leaves their differences the same.

    On CPUs without VNNI, ONNX Runtime's sums saturate if the weight is signed.
    """

    def shift(name: str) -> str:
        if name in graph.model.constants:
            array = graph.model.constants[name].astype(np.int16) + 128
            return graph.model.add_constant(f"{name}/unsigned", np.asarray(array, np.uint8))
        wide = graph.emit("Add", graph.cast(name, dtypes.int32), graph.scalar(128, dtypes.int32))
        return graph.cast(wide, dtypes.uint8)

    pairs = zip(names, node.inputs, strict=True)
    return [shift(name) if value.dtype is dtypes.int8 else name for name, value in pairs]


def _subtract_row_zero_points(x: Tensor, weight: Tensor, x_zero: Tensor, zero: Tensor) -> Tensor:
    weight_sums = (weight.int() - zero.int().unsqueeze(-1)).sum(1).int()
    sums = _integer_linear(x, weight, x.new_zeros(()), zero)
    return sums - x_zero.int().unsqueeze(1) * weight_sums


@rule("integer_linear", widen={})
def _linear(graph: Translator, node: Node, *inputs: str) -> str | list[str]:
    # ONNX Runtime takes only one zero point for the input.
    if node.inputs[2].shape:
        return graph.decompose(_subtract_row_zero_points, node)
    (transposed,) = graph.trace(lambda weight: weight.T, node.inputs[1])
    operands = _to_unsigned(graph, node, (inputs[0], transposed, *inputs[2:]))
    return graph.emit("MatMulInteger", *operands)


def _subtract_channel_zero_points(
    x: Tensor, weight: Tensor, x_zero: Tensor, weight_zero: Tensor, **window: Any
) -> Tensor:
    zero, groups = weight.new_zeros(()), window["groups"]
    ones = weight.new_ones(groups, *weight.shape[1:])
    window_sums = _integer_conv(x, ones, x_zero, zero, **window).unsqueeze(2)
    factors = weight_zero.int().reshape(groups, -1, *[1] * (x.ndim - 2))
    sums = _integer_conv(x, weight, x_zero, zero, **window)
    return sums - (window_sums * factors).flatten(1, 2)


@rule("integer_conv", widen={})
def _convolution(graph: Translator, node: Node, *inputs: str) -> str | list[str] | None:
    # Older versions of ONNX Runtime take only one zero point for the weight.
    if node.inputs[3].shape:
        zero_points = graph.model.constants.get(inputs[3])
        if zero_points is None or np.ptp(zero_points.astype(np.int16)):
            return graph.decompose(_subtract_channel_zero_points, node)
        inputs = (*inputs[:3], graph.scalar(zero_points[0], node.inputs[3].dtype))
    attributes = conv_attributes(node)
    if attributes is None:
        return None
    return graph.emit("ConvInteger", *_to_unsigned(graph, node, inputs), **attributes)
