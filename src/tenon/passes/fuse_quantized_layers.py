"""Turns a convolution or a linear layer on dequantised operands into an 8-bit layer."""

import math

from tenon.core.dtypes import float32
from tenon.graph.ir import Graph, Node, is_symbolic
from tenon.ops.creation import zeros
from tenon.ops.quantized_linear import MAX_INPUT_FEATURES
from tenon.passes.layers import epilogue_attributes
from tenon.passes.quantized_values import match_activation, match_weight
from tenon.passes.rewriter import Rewriter, rewrite

_QUANTIZED_OPS = {
    "conv": "quantized_conv",
    "fused_conv": "quantized_conv",
    "linear": "quantized_linear",
    "fused_linear": "quantized_linear",
}
_WINDOW = ("size", "stride", "padding", "dilation", "groups")


def fuse_quantized_layers(graph: Graph) -> Graph:
    """Multiply the integers of a layer whose input and constant weight are both dequantised.

    Before: `fused_conv(dequantize(x, ...), dequantize(w, ...), bias, residual)`. After:
    `quantized_conv(x, w, ..., bias, residual)`, so the weight is never expanded to floats. Views
    and max pooling may come between the input's `dequantize` and the layer. The pass must not fire
    unless the input has one scale and the weight has at most one for each output channel, or if a
    sum has so many terms that it could overflow int32.
    """
    return rewrite(graph, _rewrite_node)


def _rewrite_node(rewriter: Rewriter, node: Node) -> object:
    op, y = _QUANTIZED_OPS.get(node.op.name), node.output
    if not op or y.dtype is not float32 or is_symbolic(shape := node.inputs[1].shape):
        return False
    if 0 in shape or math.prod(shape[1:]) > MAX_INPUT_FEATURES:
        return False
    weight = match_weight(rewriter, node.inputs[1], f"{y.name}.quantized_weight")
    x = match_activation(rewriter, node.inputs[0], f"{y.name}.quantized_input") if weight else None
    if not x or not weight:
        return False
    bias, *residual = node.inputs[2:] or [
        rewriter.emit_traced(f"{y.name}.zero_bias", lambda: zeros(shape[0], dtype=float32))
    ]
    attributes = {name: node.attributes[name] for name in _WINDOW if name in node.attributes}
    attributes |= epilogue_attributes(node)
    if residual and op == "quantized_conv":
        addend = match_activation(rewriter, residual[0], f"{y.name}.quantized_residual")
        residual = list(addend.operands) if addend else residual
    inputs = [
        *(x.integers, weight.integers),
        *(x.quantization.zero_point, weight.quantization.zero_point),
        *(x.quantization.scale, weight.quantization.scale),
        *(bias, *residual),
    ]
    return rewriter.emit(op, inputs, y, **attributes)
