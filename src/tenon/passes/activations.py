"""Recognises activations that are spelled out in several ops, and scalar affine functions."""

import math
from typing import NamedTuple

from tenon.graph.ir import Node, Value
from tenon.passes.polynomials import (
    expand_node,
    expand_value,
    get_scalar_literal,
    polynomials_match,
)
from tenon.passes.rewriter import Rewriter

# Adding and then subtracting a large number rounds a value, which merging the two would undo.
_MAX_SHIFT = 256


class Activation(NamedTuple):
    """The function `name(x) * scale`. Its ops use `x` a total of `uses` times."""

    x: Value
    name: str
    uses: int
    # The upper bound of relu6, or the slope of leaky_relu.
    threshold: float = 0.0
    scale: float = 1.0


def match_unary_op(node: Node) -> Activation | None:
    """An elementwise op of one input, whether or not an epilogue can apply it."""
    if not node.op.is_pointwise or len(node.inputs) != 1:
        return None
    name = "gelu_tanh" if node.attributes.get("approximate") == "tanh" else node.op.name
    return Activation(node.inputs[0], name, 1, float(node.attributes.get("threshold", 0)))


def match_leaky_relu(rewriter: Rewriter, node: Node) -> Activation | None:
    """`where(x > 0, x, x * slope)`."""
    if node.op.name != "where":
        return None
    condition, x, otherwise = node.inputs
    greater = rewriter.single_use_producer(condition, "gt")
    product = rewriter.single_use_producer(otherwise, "mul")
    if not greater or not product or greater.inputs[0] is not x or product.inputs[0] is not x:
        return None
    slope = get_scalar_literal(rewriter, product.inputs[1])
    if slope is None or not math.isfinite(slope):
        return None
    is_sign_test = get_scalar_literal(rewriter, greater.inputs[1]) == 0
    return Activation(x, "leaky_relu", 3, threshold=slope) if is_sign_test else None


def match_gated(rewriter: Rewriter, node: Node) -> Activation | None:
    """A multiple of `x * sigmoid(x)`, which is SiLU, or of `x * relu6(x + 3)`, hard swish."""
    output = expand_node(rewriter, node) if node.op.name == "mul" else None
    if not output or len(output) != 1:
        return None
    ((factors, scale),) = output.items()
    if len(factors) != 2 or not _is_safe_scale(scale):
        return None
    for x, gate in (factors, factors[::-1]):
        sigmoid = rewriter.single_use_producer(gate, "sigmoid")
        if sigmoid and sigmoid.inputs[0] is x:
            return Activation(x, "silu", 2, scale=scale)
        if clamp := _match_clamp_from_zero(rewriter, gate):
            argument, upper = clamp
            expected = {(x,): upper / 6, (): upper / 2}
            if polynomials_match(expand_value(rewriter, argument), expected, node.output):
                return Activation(x, "hardswish", 2, scale=scale * upper)
    return None


def match_scalar_affine(rewriter: Rewriter, node: Node) -> tuple[Value, float, float] | None:
    """The `x`, `scale` and `shift` of one arithmetic op that computes `x * scale + shift`."""
    if node.op.name not in ("add", "sub", "mul", "div"):
        return None
    polynomial = expand_node(rewriter, node, depth=1) or {}
    shift = polynomial.get((), 0.0)
    terms = [term for term in polynomial if term]
    if len(terms) != 1 or len(terms[0]) != 1 or not _is_safe_scale(polynomial[terms[0]]):
        return None
    return (terms[0][0], polynomial[terms[0]], shift) if abs(shift) <= _MAX_SHIFT else None


def _is_safe_scale(factor: float) -> bool:
    """Whether a factor can be combined with others without an overflow or underflow in float32."""
    return 1e-6 < abs(factor) < 1e6


def _match_clamp_from_zero(rewriter: Rewriter, value: Value) -> tuple[Value, float] | None:
    """The argument and the upper bound, if `value` is something clamped to [0, upper]."""
    upper: float | None = None
    if floor := rewriter.single_use_producer(value, "relu6"):
        upper = float(floor.attributes["threshold"])
    elif ceiling := rewriter.single_use_producer(value, "minimum"):
        floor = rewriter.single_use_producer(ceiling.inputs[0], "maximum")
        if floor and get_scalar_literal(rewriter, floor.inputs[1]) == 0:
            upper = get_scalar_literal(rewriter, ceiling.inputs[1])
    return (floor.inputs[0], upper) if floor and upper and _is_safe_scale(max(upper, 0)) else None
