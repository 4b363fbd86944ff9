"""Folds an inference batch norm into the weights of the layer before it."""

from tenon.core.dtypes import HALF_DTYPES
from tenon.core.tensor import Tensor
from tenon.graph.ir import Graph, Node, Value
from tenon.passes.rewriter import Rewriter, rewrite


def fold_batch_norm(graph: Graph) -> Graph:
    """Move a batch norm with running statistics into the convolution or linear layer before it.

    Before: `batch_norm(conv(x, w), ...)`. After: `conv(x, w * scale, shift)`. The tensor `w` is not
    changed. The pass must not fire if the layer's output has another use, if a weight or a
    statistic is not constant, or if the weight is float16 or bfloat16, since scaling would round it
    again. A weight that autocast converted is scaled before that conversion.
    """
    return rewrite(graph, _rewrite_node)


def _rewrite_node(rewriter: Rewriter, node: Node) -> object:
    if node.op.name != "batch_norm":
        return False
    layer = rewriter.single_use_producer(node.inputs[0], "conv", "linear")
    if not layer or not all(map(rewriter.is_constant, layer.inputs[1:] + node.inputs[1:])):
        return False
    x, weight, *bias = layer.inputs
    _, mean, variance, gamma, beta = node.inputs
    dtype = weight.dtype
    if dtype in HALF_DTYPES:
        weight, *bias = (_skip_cast(rewriter, value) for value in (weight, *bias))
        if weight.dtype in HALF_DTYPES:
            return False

    def compute_scale(gamma: Tensor, variance: Tensor) -> Tensor:
        scale: Tensor = gamma / (variance + node.attributes["eps"]).sqrt()
        return scale

    def scale_weight(weight: Tensor, scale: Tensor) -> Tensor:
        return (weight * scale.reshape(-1, *[1] * (weight.ndim - 1))).to(dtype)

    def compute_shift(
        scale: Tensor, mean: Tensor, beta: Tensor, bias: Tensor | float = 0
    ) -> Tensor:
        return ((bias - mean) * scale + beta).to(dtype)

    name = node.output.name
    scale = rewriter.emit_traced(f"{name}.scale", compute_scale, gamma, variance)
    new_weight = rewriter.emit_traced(f"{name}.weight", scale_weight, weight, scale)
    shift = rewriter.emit_traced(f"{name}.shift", compute_shift, scale, mean, beta, *bias)
    return rewriter.emit(layer.op.name, [x, new_weight, shift], node.output, **layer.attributes)


def _skip_cast(rewriter: Rewriter, value: Value) -> Value:
    """The input of the dtype conversion that produces `value`, or else `value`."""
    cast = rewriter.producer(value, "copy")
    return cast.inputs[0] if cast and cast.inputs[0].shape == value.shape else value
