from tenon.core.dtypes import HALVES
from tenon.core.tensor import Tensor
from tenon.graph.ir import Graph, Node
from tenon.passes.rewriter import Rewriter, rewrite


def fold_batch_norm(graph: Graph) -> Graph:
    """Move a batch norm with running statistics into the convolution or linear layer before it.

    Before: `batch_norm(conv(x, w), ...)`. After: `conv(x, w * scale, shift)`. The weight itself is
    not changed. It must not fire if the convolution's result has another use, if a weight or a
    statistic is no constant, or in a half type, where the scaled weight would be rounded again.
    """
    return rewrite(graph, _rule)


def _rule(rewriter: Rewriter, node: Node) -> object:
    if node.op.name != "batch_norm" or node.output.dtype in HALVES:
        return False
    layer = rewriter.absorbable(node.inputs[0], "conv", "linear")
    if not layer or not all(map(rewriter.is_constant, layer.inputs[1:] + node.inputs[1:])):
        return False
    (x, weight, *bias), (_, mean, variance, gain, offset) = layer.inputs, node.inputs
    name, eps = node.output.name, node.attributes["eps"]

    def shifted(scale: Tensor, mean: Tensor, offset: Tensor, bias: Tensor | float = 0) -> Tensor:
        return (bias - mean) * scale + offset

    scale = rewriter.derive(f"{name}.scale", lambda g, v: g / (v + eps).sqrt(), gain, variance)
    scaled = rewriter.derive(
        f"{name}.weight", lambda w, s: w * s.reshape(-1, *[1] * (w.ndim - 1)), weight, scale
    )
    shift = rewriter.derive(f"{name}.shift", shifted, scale, mean, offset, *bias)
    return rewriter.emit(layer.op.name, [x, scaled, shift], node.output, **layer.attributes)
