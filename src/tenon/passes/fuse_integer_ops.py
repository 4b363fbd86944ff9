"""Fuses the scaling of a layer's integer sums into that layer."""

import math

from tenon.core.dtypes import float32
from tenon.core.symbols import statically_equal
from tenon.core.tensor import Tensor
from tenon.graph.ir import Graph, Node, Value, is_symbolic
from tenon.ops.creation import ones, zeros
from tenon.passes.channel_affine import can_fold_scale, is_per_channel
from tenon.passes.layers import epilogue_attributes
from tenon.passes.rewriter import Rewriter, rewrite

_SCALED_OPS = {"integer_linear": "quantized_linear", "integer_conv": "quantized_conv"}


def fuse_integer_ops(graph: Graph) -> Graph:
    """Let an 8-bit layer scale its own sums. Dynamically quantised ONNX models have this pattern.

    Before: `float(integer_linear(x, w, ...) + b) * (x_scale * w_scale)`, with or without `b`.
    After: `quantized_linear(x, w, ..., x_scale, w_scale, bias)`, and likewise for a convolution.
    The pass must not fire if the sums have another use, or if the scale or `b` varies along any
    axis but the channels.
    """
    return rewrite(graph, _rewrite_node)


def _rewrite_node(rewriter: Rewriter, node: Node) -> object:
    if node.op.name != "mul" or node.output.dtype is not float32:
        return False
    a, b = node.inputs
    return _fuse(rewriter, a, b, node.output) or _fuse(rewriter, b, a, node.output)


def _match_layer(rewriter: Rewriter, sums: Value) -> Node | None:
    """A reshape of the batch dimensions may come between a linear layer and `sums`."""
    reshape = rewriter.single_use_producer(sums, "reshape")
    if not reshape:
        return rewriter.single_use_producer(sums, *_SCALED_OPS)
    layer = rewriter.single_use_producer(reshape.inputs[0], "integer_linear")
    return layer if layer and statically_equal(layer.output.shape[1:], sums.shape[-1:]) else None


def _is_scalar_or_per_channel(value: Value, layer: Node) -> bool:
    """Whether `value` has one element, or one for each output channel of the layer."""
    if is_symbolic(value.shape):
        return False
    return math.prod(value.shape) == 1 or is_per_channel(value, layer)


def _fuse(rewriter: Rewriter, floats: Value, scale: Value, y: Value) -> object:
    cast = rewriter.single_use_producer(floats, "copy")
    if not cast or scale.dtype is not float32:
        return False
    sums, bias = cast.inputs[0], None
    addition = rewriter.single_use_producer(sums, "add")
    if addition and addition.attributes["alpha"] == 1:
        sums, bias = addition.inputs
    layer = _match_layer(rewriter, sums)
    if not layer or not statically_equal(sums.shape, y.shape):
        return False
    if is_symbolic(layer.inputs[1].shape):
        return False
    if not all(_is_scalar_or_per_channel(value, layer) for value in (scale, bias) if value):
        return False

    scales = _split_scale(rewriter, scale, y)
    # An integer bias is scaled apart from the sums.
    if bias and not all(can_fold_scale(rewriter, s) for s in scales if rewriter.is_constant(s)):
        return False
    inputs = *layer.inputs, *scales, _emit_bias(rewriter, bias, scale, layer, y)
    op = _SCALED_OPS[layer.op.name]
    attributes = {**layer.attributes, **epilogue_attributes(layer)}
    if statically_equal(y.shape, layer.output.shape):
        return rewriter.emit(op, inputs, y, **attributes)
    rows = Value(f"{y.name}.rows", float32, layer.output.shape, layer.output.order)
    return rewriter.emit(
        "reshape", [rewriter.emit(op, inputs, rows, **attributes)], y, shape=y.shape
    )


def _squeeze(rewriter: Rewriter, value: Value, name: str) -> Value:
    """`value` as a scalar or a vector."""
    count = math.prod(value.shape)
    shape = () if count == 1 else (count,)
    if value.shape == shape:
        return value
    return rewriter.emit_traced(name, lambda x: x.reshape(shape), value)


def _split_scale(rewriter: Rewriter, scale: Value, y: Value) -> tuple[Value, Value]:
    """The scalar scale of the layer's input, and the scale of its weight."""
    product = rewriter.producer(scale, "mul")
    factors = sorted(product.inputs, key=rewriter.is_constant) if product else []
    if factors and math.prod(factors[0].shape) == 1:
        x_scale, weight_scale = factors
    else:
        x_scale, weight_scale = (
            rewriter.emit_traced(f"{y.name}.one", lambda: ones((), dtype=float32)),
            scale,
        )
    return (
        _squeeze(rewriter, x_scale, f"{y.name}.x_scale"),
        _squeeze(rewriter, weight_scale, f"{y.name}.weight_scale"),
    )


def _emit_bias(
    rewriter: Rewriter, bias: Value | None, scale: Value, layer: Node, y: Value
) -> Value:
    """The float bias that stands for an integer one."""
    channels = layer.output.shape[1]
    if not bias:
        return rewriter.emit_traced(f"{y.name}.bias", lambda: zeros(channels, dtype=float32))

    def dequantize(integers: Tensor, step: Tensor) -> Tensor:
        return (integers.flatten().float() * step.flatten()).expand(channels)

    return rewriter.emit_traced(f"{y.name}.bias", dequantize, bias, scale)
