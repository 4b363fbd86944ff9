"""Moves the gate of a squeeze-and-excitation block from the image to the next layer's weight."""

import dataclasses
import math

from tenon.core.dtypes import float32
from tenon.core.symbols import statically_equal
from tenon.graph.ir import Graph, Node, is_symbolic
from tenon.passes.rewriter import Rewriter, rewrite

# A gated weight must be packed again at each run, which takes several passes over it.
_MIN_PIXELS_PER_FILTER = 8
# An image of dynamic size counts as this large.
_ASSUMED_PIXELS = 28 * 28


def fold_channel_gates(graph: Graph) -> Graph:
    """Scale the weight of a pointwise convolution instead of its much larger input.

    Before: `conv(x * gate, w)`, where `gate` has one value for each channel. After:
    `conv(x, w * gate)`. The pass must not fire if each image of a batch has its own gate, if the
    product has another use, or in any dtype but float32.
    """
    return rewrite(graph, _rewrite_node)


def _rewrite_node(rewriter: Rewriter, node: Node) -> object:
    y = node.output
    if node.op.name not in ("conv", "fused_conv") or y.dtype is not float32:
        return False
    gated, weight, *others = node.inputs
    product = rewriter.single_use_producer(gated, "mul")
    if not product or node.attributes["groups"] != 1 or is_symbolic(weight.shape):
        return False
    filters, channels, *kernel = weight.shape
    if set(kernel) != {1} or any(node.attributes["padding"]):
        return False
    pixels = _ASSUMED_PIXELS if is_symbolic(y.shape[2:]) else math.prod(y.shape[2:])
    if pixels < _MIN_PIXELS_PER_FILTER * filters:
        return False
    for x, gate in (product.inputs, product.inputs[::-1]):
        is_gate = statically_equal(gate.shape, (1, channels, *kernel))
        if is_gate and statically_equal(x.shape, gated.shape) and x.dtype is gate.dtype is float32:
            scaled = dataclasses.replace(weight, name=f"{y.name}.gated_weight", is_literal=False)
            rewriter.emit("mul", [weight, gate], scaled)
            return rewriter.emit(node.op.name, [x, scaled, *others], y, **node.attributes)
    return False
