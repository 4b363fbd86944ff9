"""Reads arithmetic on literals, so that a pass knows a formula however it was spelled."""

import math
from collections import defaultdict

from tenon.core.dtypes import float64
from tenon.graph.ir import Node, Value
from tenon.passes.rewriter import Rewriter

# The coefficient of each product of values. The factors of a product are sorted by name.
Polynomial = dict[tuple[Value, ...], float]

_ARITHMETIC = ("add", "sub", "mul", "div", "neg", "square", "pow")
_DEEPEST, _MOST_TERMS = 6, 4


def number(rewriter: Rewriter, value: Value) -> float | None:
    """The one element of a literal."""
    while view := rewriter.maker(value, "reshape"):
        value = view.inputs[0]
    if not value.is_literal or math.prod(value.shape) != 1:
        return None
    return float(rewriter.constants[value].item())


def product(*factors: Value) -> tuple[Value, ...]:
    return tuple(sorted(factors, key=lambda value: (value.name, id(value))))


def polynomial(rewriter: Rewriter, value: Value, depth: int = _DEEPEST) -> Polynomial:
    """`value` multiplied out, as far as nothing else needs the steps on the way."""
    if (constant := number(rewriter, value)) is not None:
        return {(): constant}
    node = rewriter.absorbable(value, *_ARITHMETIC) if depth else None
    return (node and expanded(rewriter, node, depth)) or {(value,): 1.0}


def expanded(rewriter: Rewriter, node: Node, depth: int = _DEEPEST) -> Polynomial | None:
    """The result of `node` as a short polynomial, if it is one."""
    name = node.op.name
    if name not in _ARITHMETIC:
        return None
    a, *rest = (polynomial(rewriter, value, depth - 1) for value in node.inputs)
    b: Polynomial = rest[0] if rest else {(): 2.0 if name == "square" else -1.0}
    constant = b.get(()) if len(b) == 1 else None
    if name in ("add", "sub"):
        factor = node.attributes["alpha"] * (1 if name == "add" else -1)
        result = {term: a.get(term, 0) + factor * b.get(term, 0) for term in a | b}
    elif name in ("mul", "neg"):
        result = _times(a, b)
    elif name == "div" and constant:
        result = _times(a, {(): 1 / constant})
    elif name != "div" and constant in (2, 3):
        result = _times(a, a if constant == 2 else _times(a, a))
    else:
        return None
    return result if len(result) <= _MOST_TERMS else None


def _times(a: Polynomial, b: Polynomial) -> Polynomial:
    result: Polynomial = defaultdict(float)
    for left, x in a.items():
        for right, y in b.items():
            result[product(*left, *right)] += x * y
    return dict(result)


def matches(found: Polynomial | None, wanted: Polynomial, result: Value) -> bool:
    """Whether the coefficients agree as closely as the dtype of `result` can write them."""
    tolerance = 1e-15 if result.dtype is float64 else 3e-7
    return (
        found is not None
        and found.keys() == wanted.keys()
        and all(math.isclose(found[term], wanted[term], rel_tol=tolerance) for term in wanted)
    )
