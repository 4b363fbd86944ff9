from tenon.core.dtypes import HALVES
from tenon.core.tensor import Tensor
from tenon.graph.ir import Graph, Node, Value
from tenon.passes.rewriter import Rewriter, rewrite


def fold_batch_norm(graph: Graph) -> Graph:
    """Move a batch norm with running statistics into the convolution or linear layer before it.

    Before: `batch_norm(conv(x, w), ...)`. After: `conv(x, w * scale, shift)`. The weight itself is
    not changed. It must not fire if the convolution's result has another use, if a weight or a
    statistic is no constant, or if the weight has a half type, where it would be rounded again.
    One that autocast narrowed is scaled before that.
    """
    return rewrite(graph, _rule)


def _rule(rewriter: Rewriter, node: Node) -> object:
    if node.op.name != "batch_norm":
        return False
    layer = rewriter.absorbable(node.inputs[0], "conv", "linear")
    if not layer or not all(map(rewriter.is_constant, layer.inputs[1:] + node.inputs[1:])):
        return False
    (x, weight, *bias), (_, mean, variance, gain, offset) = layer.inputs, node.inputs
    dtype = weight.dtype
    if dtype in HALVES:
        weight, *bias = (_before_cast(rewriter, value) for value in (weight, *bias))
        if weight.dtype in HALVES:
            return False
    name, eps = node.output.name, node.attributes["eps"]

    def shifted(scale: Tensor, mean: Tensor, offset: Tensor, bias: Tensor | float = 0) -> Tensor:
        return ((bias - mean) * scale + offset).to(dtype)

    def scaling(weight: Tensor, scale: Tensor) -> Tensor:
        return (weight * scale.reshape(-1, *[1] * (weight.ndim - 1))).to(dtype)

    scale = rewriter.derive(f"{name}.scale", lambda g, v: g / (v + eps).sqrt(), gain, variance)
    scaled = rewriter.derive(f"{name}.weight", scaling, weight, scale)
    shift = rewriter.derive(f"{name}.shift", shifted, scale, mean, offset, *bias)
    return rewriter.emit(layer.op.name, [x, scaled, shift], node.output, **layer.attributes)


def _before_cast(rewriter: Rewriter, value: Value) -> Value:
    cast = rewriter.maker(value, "copy")
    return cast.inputs[0] if cast and cast.inputs[0].shape == value.shape else value
