"""ONNX Runtime's elementwise and pooling ops on quantised tensors.

Each dequantises its inputs, runs a float op and quantises the result, as the QDQ format does.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Unpack

from tenon import ops
from tenon.core.errors import ArgumentError
from tenon.core.tensor import Tensor
from tenon.importers.lowering.windows import PoolingWindow, WindowAttributes
from tenon.onnx.op_table import TABLE, operator
from tenon.onnx.operators.convolution import global_average_pool
from tenon.onnx.operators.quantization import dequantize, quantize, zero_point_of


def _requantize(
    function: Callable[[Tensor], Tensor],
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor | None,
    y_scale: Tensor,
    y_zero_point: Tensor | None,
    channels_last: int = 0,
) -> Tensor:
    x = x.movedim(-1, 1) if channels_last else x
    y = function(dequantize(x, x_scale, x_zero_point))
    y = quantize(y, y_scale, zero_point_of(x, y_zero_point))
    return y.movedim(1, -1) if channels_last else y


def _declare_binary(name: str, function: Callable[[Tensor, Tensor], Tensor]) -> None:
    @operator(name)
    def binary(
        a: Tensor,
        a_scale: Tensor,
        a_zero_point: Tensor | None,
        b: Tensor,
        b_scale: Tensor,
        b_zero_point: Tensor | None,
        y_scale: Tensor,
        y_zero_point: Tensor | None = None,
    ) -> Tensor:
        y = function(dequantize(a, a_scale, a_zero_point), dequantize(b, b_scale, b_zero_point))
        return quantize(y, y_scale, zero_point_of(a, y_zero_point))


_declare_binary("com.microsoft.QLinearAdd", ops.add)
_declare_binary("com.microsoft.QLinearMul", ops.mul)


@operator("com.microsoft.QLinearSigmoid")
def sigmoid(
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor | None,
    y_scale: Tensor,
    y_zero_point: Tensor | None = None,
) -> Tensor:
    return _requantize(ops.sigmoid, x, x_scale, x_zero_point, y_scale, y_zero_point)


@operator("com.microsoft.QLinearLeakyRelu")
def leaky_relu(
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor | None,
    y_scale: Tensor,
    y_zero_point: Tensor | None = None,
    *,
    alpha: float = 0.01,
) -> Tensor:
    parameters = x_scale, x_zero_point, y_scale, y_zero_point
    return _requantize(lambda real: ops.leaky_relu(real, alpha), x, *parameters)


@operator("com.microsoft.QLinearSoftmax")
def softmax(
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor | None,
    y_scale: Tensor,
    y_zero_point: Tensor,
    *,
    opset: int,
    axis: int = -1,
) -> Tensor:
    converter = TABLE.find("Softmax", opset)
    if not converter:
        raise ArgumentError(f"expected an opset of 1 or more, got {opset}. Export the model again.")
    parameters = x_scale, x_zero_point, y_scale, y_zero_point
    return _requantize(lambda real: converter.function(real, axis=axis), x, *parameters)


@operator("com.microsoft.QLinearGlobalAveragePool")
def global_average(
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
    *,
    channels_last: int = 0,
) -> Tensor:
    parameters = x_scale, x_zero_point, y_scale, y_zero_point
    return _requantize(global_average_pool, x, *parameters, channels_last)


@operator("com.microsoft.QLinearAveragePool")
def average_pool(
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor | None,
    y_scale: Tensor,
    y_zero_point: Tensor | None = None,
    *,
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    channels_last: int = 0,
    **window: Unpack[WindowAttributes],
) -> Tensor:
    def pool(real: Tensor) -> Tensor:
        pooling = PoolingWindow(real, ceil_mode, window)
        if ceil_mode and count_include_pad:
            # Unlike AveragePool, this op also counts the part of a window beyond the padding.
            return pooling.zero_padded_mean(real)
        return pooling.average(real, bool(count_include_pad))

    return _requantize(pool, x, x_scale, x_zero_point, y_scale, y_zero_point, channels_last)


@operator("com.microsoft.NhwcMaxPool")
def channels_last_max_pool(
    x: Tensor, *, ceil_mode: int = 0, **window: Unpack[WindowAttributes]
) -> Tensor:
    image = x.movedim(-1, 1)
    return PoolingWindow(image, ceil_mode, window).max(image.float()).to(x.dtype).movedim(1, -1)


@operator("com.microsoft.QLinearConcat")
def concat(y_scale: Tensor, y_zero_point: Tensor, *inputs: Tensor, axis: int) -> Tensor:
    """Each part is followed by its scale and its zero point."""
    parts = zip(inputs[0::3], inputs[1::3], inputs[2::3], strict=True)
    return ops.cat([quantize(dequantize(*part), y_scale, y_zero_point) for part in parts], axis)


@operator("com.microsoft.QLinearWhere")
def where(
    condition: Tensor,
    a: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
) -> Tensor:
    y = dequantize(a, a_scale, a_zero_point).where(condition, dequantize(b, b_scale, b_zero_point))
    return quantize(y, y_scale, y_zero_point)
