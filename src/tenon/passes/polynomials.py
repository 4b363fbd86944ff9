"""Expands arithmetic into polynomials, so that a pass recognises a formula in any spelling."""

import math
from collections import defaultdict

from tenon.core.dtypes import float64
from tenon.graph.ir import Node, Value
from tenon.passes.rewriter import Rewriter

# A product of values, sorted by name. The empty product is the constant term.
Monomial = tuple[Value, ...]
# The coefficient of each monomial.
Polynomial = dict[Monomial, float]

_ARITHMETIC_OPS = ("add", "sub", "mul", "div", "neg", "square", "pow")
_MAX_DEPTH = 6
_MAX_TERMS = 4


def get_scalar_literal(rewriter: Rewriter, value: Value) -> float | None:
    """The number that `value` holds, if it is a literal with one element."""
    while reshape := rewriter.producer(value, "reshape"):
        value = reshape.inputs[0]
    if not value.is_literal or math.prod(value.shape) != 1:
        return None
    return float(rewriter.constants[value].item())


def monomial(*factors: Value) -> Monomial:
    return tuple(sorted(factors, key=lambda value: (value.name, id(value))))


def expand_value(rewriter: Rewriter, value: Value, depth: int = _MAX_DEPTH) -> Polynomial:
    """`value` as a polynomial. An intermediate value with another use stays a variable."""
    if (constant := get_scalar_literal(rewriter, value)) is not None:
        return {(): constant}
    node = rewriter.single_use_producer(value, *_ARITHMETIC_OPS) if depth else None
    polynomial = expand_node(rewriter, node, depth) if node else None
    return polynomial or {(value,): 1.0}


def expand_node(rewriter: Rewriter, node: Node, depth: int = _MAX_DEPTH) -> Polynomial | None:
    """The output of `node` as a polynomial of a few terms, or None if it is not one."""
    name = node.op.name
    if name not in _ARITHMETIC_OPS:
        return None
    left, *others = (expand_value(rewriter, value, depth - 1) for value in node.inputs)
    # `square` is a power of 2, and `neg` is a multiplication by -1.
    right: Polynomial = others[0] if others else {(): 2.0 if name == "square" else -1.0}
    constant = right.get(()) if len(right) == 1 else None
    if name in ("add", "sub"):
        factor = node.attributes["alpha"] * (1 if name == "add" else -1)
        result = {term: left.get(term, 0) + factor * right.get(term, 0) for term in left | right}
    elif name in ("mul", "neg"):
        result = _multiply(left, right)
    elif name == "div" and constant:
        result = _multiply(left, {(): 1 / constant})
    elif name != "div" and constant == 2:
        result = _multiply(left, left)
    elif name != "div" and constant == 3:
        result = _multiply(left, _multiply(left, left))
    else:
        return None
    return result if len(result) <= _MAX_TERMS else None


def _multiply(left: Polynomial, right: Polynomial) -> Polynomial:
    result: Polynomial = defaultdict(float)
    for left_term, left_coefficient in left.items():
        for right_term, right_coefficient in right.items():
            result[monomial(*left_term, *right_term)] += left_coefficient * right_coefficient
    return dict(result)


def polynomials_match(actual: Polynomial | None, expected: Polynomial, result: Value) -> bool:
    """Whether the coefficients agree to the precision of the dtype of `result`."""
    tolerance = 1e-15 if result.dtype is float64 else 3e-7
    return (
        actual is not None
        and actual.keys() == expected.keys()
        and all(math.isclose(actual[term], expected[term], rel_tol=tolerance) for term in expected)
    )
