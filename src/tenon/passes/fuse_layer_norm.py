"""Fuses a layer norm that is spelled out in arithmetic."""

from typing import NamedTuple

from tenon.core.dtypes import float32, float64
from tenon.core.symbols import statically_equal
from tenon.graph.ir import Graph, Node, Value, is_symbolic
from tenon.ops.creation import full
from tenon.passes.polynomials import expand_node, expand_value, get_scalar_literal, monomial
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
        variance = _match_rsqrt(rewriter, b) if name == "mul" else None
        if variance and _fuse_normalization(rewriter, a, variance, y):
            return True
        if _fuse_affine(rewriter, name, a, b, y):
            return True
    return name == "add" and _fuse_tensorflow_form(rewriter, node)


def _match_mean(rewriter: Rewriter, mean: Value) -> Value | None:
    """`x`, if `mean` is `x.mean(-1, keepdim=True)`."""
    reshape = rewriter.producer(mean, "reshape")
    node = rewriter.producer(reshape.inputs[0] if reshape else mean, "mean")
    if not node:
        return None
    (x,) = node.inputs
    is_along_last = tuple(node.attributes["dims"]) == (len(x.shape) - 1,)
    return x if is_along_last and statically_equal(mean.shape, (*x.shape[:-1], 1)) else None


def _match_rsqrt(rewriter: Rewriter, value: Value) -> Value | None:
    """`x`, if `value` is `1 / sqrt(x)` in any spelling."""
    node = rewriter.single_use_producer(value, "rsqrt", "reciprocal", "div", "pow")
    if not node:
        return None
    if node.op.name == "rsqrt":
        return node.inputs[0]
    if node.op.name == "pow":
        return node.inputs[0] if get_scalar_literal(rewriter, node.inputs[1]) == -0.5 else None
    sqrt = rewriter.single_use_producer(node.inputs[-1], "sqrt")
    is_reciprocal = (
        node.op.name == "reciprocal" or get_scalar_literal(rewriter, node.inputs[0]) == 1
    )
    return sqrt.inputs[0] if sqrt and is_reciprocal else None


def _match_variance(rewriter: Rewriter, variance: Value) -> _VarianceMatch | None:
    terms = expand_value(rewriter, variance)
    eps = terms.pop((), 0.0)
    if list(terms.values()) != [1]:
        return None
    (term,) = terms
    if len(term) != 1 or rewriter.use_count(term[0]) > 1:
        return None
    squares = _match_mean(rewriter, term[0])
    square = squares and rewriter.single_use_producer(squares, "square", "mul", "pow")
    if not square:
        return None
    centred, other = square.inputs[0], square.inputs[-1]
    if square.op.name == "pow":
        is_square = get_scalar_literal(rewriter, other) == 2
    else:
        is_square = other is centred
    sub = rewriter.producer(centred, "sub")
    if not is_square or not sub or sub.attributes["alpha"] != 1:
        return None
    x, mean = sub.inputs
    return _VarianceMatch(x, mean, centred, eps) if _match_mean(rewriter, mean) is x else None


def _fuse_normalization(rewriter: Rewriter, centred: Value, variance: Value, y: Value) -> object:
    """Fuse `y = centred / sqrt(variance)` into a layer norm with a neutral weight and bias."""
    match = _match_variance(rewriter, variance)
    if not match or match.centred is not centred or not statically_equal(centred.shape, y.shape):
        return False
    return _emit(rewriter, match.x, None, None, match.eps, y)


def _fuse_affine(rewriter: Rewriter, op: str, value: Value, vector: Value, y: Value) -> object:
    """Make `vector` the weight or the bias of the layer norm that produces `value`."""
    norm = rewriter.single_use_producer(value, "layer_norm")
    if not norm or not statically_equal(value.shape, y.shape) or not _is_feature_vector(vector, y):
        return False
    x, weight, bias = norm.inputs

    def is_filled_with(parameter: Value, number: int) -> bool:
        return parameter.is_literal and bool((rewriter.constants[parameter] == number).all())

    if not is_filled_with(bias, 0) or (op == "mul" and not is_filled_with(weight, 1)):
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
        variance = _match_rsqrt(rewriter, rsqrt)
        match = _match_variance(rewriter, variance) if variance else None
        if not match:
            continue
        expected = {(bias,): 1, monomial(match.x, scale): 1, monomial(match.mean, scale): -1}
        are_vectors = _is_feature_vector(weight, y) and _is_feature_vector(bias, y)
        if terms == expected and are_vectors and statically_equal(match.x.shape, y.shape):
            return _emit(rewriter, match.x, weight, bias, match.eps, y)
    return False


def _is_feature_vector(value: Value, y: Value) -> bool:
    """Whether `value` has one element for each index of the last dimension of `y`."""
    expected_shape = (*[1] * (len(value.shape) - 1), y.shape[-1])
    return value.dtype is y.dtype and statically_equal(value.shape, expected_shape)


def _emit(
    rewriter: Rewriter, x: Value, weight: Value | None, bias: Value | None, eps: float, y: Value
) -> Value:
    def to_vector(suffix: str, parameter: Value | None, default: float) -> Value:
        name = f"{y.name}.{suffix}"
        if parameter is None:
            return rewriter.emit_traced(name, lambda: full(y.shape[-1:], default, dtype=y.dtype))
        if len(parameter.shape) == 1:
            return parameter
        return rewriter.emit_traced(name, lambda tensor: tensor.flatten(), parameter)

    inputs = [x, to_vector("weight", weight, 1), to_vector("bias", bias, 0)]
    return rewriter.emit("layer_norm", inputs, y, eps=eps)
