"""Fuses an RMS norm that is spelled out in arithmetic."""

from tenon.core.dtypes import float32, float64
from tenon.core.symbols import statically_equal
from tenon.graph.ir import Graph, Node, Value, is_symbolic
from tenon.passes.norm_patterns import (
    emit_vector,
    is_feature_vector,
    is_filled_with,
    match_mean_square,
    match_rsqrt,
)
from tenon.passes.rewriter import Rewriter, rewrite


def fuse_rms_norm(graph: Graph) -> Graph:
    """Recognise an RMS norm that is spelled out.

    Before: `x / sqrt((x ** 2).mean(-1) + eps) * w`. After: `rms_norm(x, w)`. The pass must not fire
    unless the mean is along the last dimension only, if the mean has another use, or in float16 or
    bfloat16.
    """
    return rewrite(graph, _rewrite_node)


def _rewrite_node(rewriter: Rewriter, node: Node) -> object:
    name, y = node.op.name, node.output
    if name not in ("div", "mul") or y.dtype not in (float32, float64):
        return False
    if not y.shape or is_symbolic(y.shape[-1:]):
        return False
    if name == "div":
        sqrt = rewriter.single_use_producer(node.inputs[1], "sqrt")
        return sqrt and _fuse_normalization(rewriter, node.inputs[0], sqrt.inputs[0], y)
    for a, b in (node.inputs, node.inputs[::-1]):
        mean_square = match_rsqrt(rewriter, b)
        if mean_square and _fuse_normalization(rewriter, a, mean_square, y):
            return True
        if _fuse_weight(rewriter, a, b, y):
            return True
    return False


def _fuse_normalization(rewriter: Rewriter, x: Value, mean_square: Value, y: Value) -> object:
    """Fuse `y = x / sqrt(mean_square)` into an RMS norm with a weight of ones."""
    match = match_mean_square(rewriter, mean_square)
    if not match or match.x is not x or not statically_equal(x.shape, y.shape):
        return False
    ones = emit_vector(rewriter, y, "weight", None, 1)
    return rewriter.emit("rms_norm", [x, ones], y, eps=match.eps)


def _fuse_weight(rewriter: Rewriter, value: Value, vector: Value, y: Value) -> object:
    """Make `vector` the weight of the RMS norm that produces `value`."""
    norm = rewriter.single_use_producer(value, "rms_norm")
    if not norm or not statically_equal(value.shape, y.shape) or not is_feature_vector(vector, y):
        return False
    x, weight = norm.inputs
    if not is_filled_with(rewriter, weight, 1):
        return False
    weight = emit_vector(rewriter, y, "weight", vector, 1)
    return rewriter.emit("rms_norm", [x, weight], y, eps=norm.attributes["eps"])
