"""The patterns that layer norm and RMS norm share when they are spelled out in arithmetic."""

from typing import NamedTuple

from tenon.core.symbols import statically_equal
from tenon.graph.ir import Value
from tenon.ops.creation import full
from tenon.passes.polynomials import expand_value, get_scalar_literal
from tenon.passes.rewriter import Rewriter


class MeanSquareMatch(NamedTuple):
    """The parts of `(x ** 2).mean(-1) + eps`."""

    x: Value
    eps: float


def match_mean(rewriter: Rewriter, mean: Value) -> Value | None:
    """`x`, if `mean` is `x.mean(-1, keepdim=True)`."""
    reshape = rewriter.producer(mean, "reshape")
    node = rewriter.producer(reshape.inputs[0] if reshape else mean, "mean")
    if not node:
        return None
    (x,) = node.inputs
    is_along_last = tuple(node.attributes["dims"]) == (len(x.shape) - 1,)
    return x if is_along_last and statically_equal(mean.shape, (*x.shape[:-1], 1)) else None


def match_rsqrt(rewriter: Rewriter, value: Value) -> Value | None:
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


def match_mean_square(rewriter: Rewriter, value: Value) -> MeanSquareMatch | None:
    terms = expand_value(rewriter, value)
    eps = terms.pop((), 0.0)
    if list(terms.values()) != [1]:
        return None
    (term,) = terms
    if len(term) != 1 or rewriter.use_count(term[0]) > 1:
        return None
    squares = match_mean(rewriter, term[0])
    square = squares and rewriter.single_use_producer(squares, "square", "mul", "pow")
    if not square:
        return None
    x, other = square.inputs[0], square.inputs[-1]
    is_square = get_scalar_literal(rewriter, other) == 2 if square.op.name == "pow" else other is x
    return MeanSquareMatch(x, eps) if is_square else None


def is_feature_vector(value: Value, y: Value) -> bool:
    """Whether `value` has one element for each index of the last dimension of `y`."""
    expected_shape = (*[1] * (len(value.shape) - 1), y.shape[-1])
    return value.dtype is y.dtype and statically_equal(value.shape, expected_shape)


def is_filled_with(rewriter: Rewriter, parameter: Value, number: int) -> bool:
    return parameter.is_literal and bool((rewriter.constants[parameter] == number).all())


def emit_vector(
    rewriter: Rewriter, y: Value, role: str, parameter: Value | None, default: float
) -> Value:
    """The weight or the bias of the norm that produces `y`, with one dimension."""
    name = f"{y.name}.{role}"
    if parameter is None:
        return rewriter.emit_traced(name, lambda: full(y.shape[-1:], default, dtype=y.dtype))
    if len(parameter.shape) == 1:
        return parameter
    return rewriter.emit_traced(name, lambda tensor: tensor.flatten(), parameter)
