"""Fuses a layer norm that is spelled out in arithmetic."""

from typing import NamedTuple

from tenon.core.dtypes import float32, float64
from tenon.core.symbols import statically_equal
from tenon.graph.ir import Graph, Node, Value, is_symbolic
from tenon.passes.norm_patterns import (
    emit_vector,
    is_feature_vector,
    is_filled_with,
    match_mean,
    match_mean_square,
    match_rsqrt,
)
from tenon.passes.polynomials import expand_node, monomial
from tenon.passes.rewriter import Rewriter, rewrite


def fuse_layer_norm(graph: Graph) -> Graph:
    """Recognise a layer norm that is spelled out.

    Before: `(x - mean) / sqrt(((x - mean) ** 2).mean(-1) + eps) * w + b`, or TensorFlow's
    `x * s + (b - mean * s)`. After: `layer_norm(x, w, b)`. The pass must not fire unless both means
    are along the last dimension only, if the variance has another use, or in float16 or bfloat16.
    """
    return rewrite(graph, _rewrite_node)


class _VarianceMatch(NamedTuple):
    """The parts of `((x - mean) ** 2).mean(-1) + eps`."""

    x: Value
    mean: Value
    centred: Value
    eps: float


def _rewrite_node(rewriter: Rewriter, node: Node) -> object:
    name, y = node.op.name, node.output
    if y.dtype not in (float32, float64) or not y.shape or is_symbolic(y.shape[-1:]):
        return False
    if name == "div":
        sqrt = rewriter.single_use_producer(node.inputs[1], "sqrt")
        return sqrt and _fuse_normalization(rewriter, node.inputs[0], sqrt.inputs[0], y)
    if name not in ("mul", "add") or node.attributes.get("alpha", 1) != 1:
        return False
    for a, b in (node.inputs, node.inputs[::-1]):
        variance = match_rsqrt(rewriter, b) if name == "mul" else None
        if variance and _fuse_normalization(rewriter, a, variance, y):
            return True
        if _fuse_affine(rewriter, name, a, b, y):
            return True
    return name == "add" and _fuse_tensorflow_form(rewriter, node)


def _match_variance(rewriter: Rewriter, variance: Value) -> _VarianceMatch | None:
    match = match_mean_square(rewriter, variance)
    sub = match and rewriter.producer(match.x, "sub")
    if not match or not sub or sub.attributes["alpha"] != 1:
        return None
    x, mean = sub.inputs
    return _VarianceMatch(x, mean, match.x, match.eps) if match_mean(rewriter, mean) is x else None


def _fuse_normalization(rewriter: Rewriter, centred: Value, variance: Value, y: Value) -> object:
    """Fuse `y = centred / sqrt(variance)` into a layer norm with a neutral weight and bias."""
    match = _match_variance(rewriter, variance)
    if not match or match.centred is not centred or not statically_equal(centred.shape, y.shape):
        return False
    return _emit(rewriter, match.x, None, None, match.eps, y)


def _fuse_affine(rewriter: Rewriter, op: str, value: Value, vector: Value, y: Value) -> object:
    """Make `vector` the weight or the bias of the layer norm that produces `value`."""
    norm = rewriter.single_use_producer(value, "layer_norm")
    if not norm or not statically_equal(value.shape, y.shape) or not is_feature_vector(vector, y):
        return False
    x, weight, bias = norm.inputs
    has_weight = not is_filled_with(rewriter, weight, 1)
    if not is_filled_with(rewriter, bias, 0) or (op == "mul" and has_weight):
        return False
    weight, bias = (vector, bias) if op == "mul" else (weight, vector)
    return _emit(rewriter, x, weight, bias, norm.attributes["eps"], y)


def _fuse_tensorflow_form(rewriter: Rewriter, node: Node) -> object:
    """Fuse `x * scale + bias - mean * scale`, where `scale = weight / sqrt(variance)`."""
    y = node.output
    terms = expand_node(rewriter, node) or {}
    if sorted(map(len, terms)) != [1, 2, 2]:
        return False
    (bias,), first_term, second_term = sorted(terms, key=len)
    scale = next((value for value in first_term if value in second_term), None)
    mul = scale and rewriter.producer(scale, "mul")
    if not scale or not mul:
        return False
    for rsqrt, weight in (mul.inputs, mul.inputs[::-1]):
        variance = match_rsqrt(rewriter, rsqrt)
        match = _match_variance(rewriter, variance) if variance else None
        if not match:
            continue
        expected = {(bias,): 1, monomial(match.x, scale): 1, monomial(match.mean, scale): -1}
        are_vectors = is_feature_vector(weight, y) and is_feature_vector(bias, y)
        if terms == expected and are_vectors and statically_equal(match.x.shape, y.shape):
            return _emit(rewriter, match.x, weight, bias, match.eps, y)
    return False


def _emit(
    rewriter: Rewriter, x: Value, weight: Value | None, bias: Value | None, eps: float, y: Value
) -> Value:
    weight = emit_vector(rewriter, y, "weight", weight, 1)
    bias = emit_vector(rewriter, y, "bias", bias, 0)
    return rewriter.emit("layer_norm", [x, weight, bias], y, eps=eps)
