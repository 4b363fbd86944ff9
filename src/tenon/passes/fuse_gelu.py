"""Fuses a GELU that is spelled out in arithmetic."""

import math

from tenon.core.dtypes import float32, float64
from tenon.core.symbols import statically_equal
from tenon.graph.ir import Graph, Node, Value
from tenon.passes.polynomials import (
    Polynomial,
    expand_node,
    expand_value,
    monomial,
    polynomials_match,
)
from tenon.passes.rewriter import Rewriter, rewrite


def fuse_gelu(graph: Graph) -> Graph:
    """Recognise a GELU that is spelled out, whatever the order of its factors.

    Before: `x * (erf(x / sqrt(2)) + 1) * 0.5`, or its form with `erfc` or `tanh`. After: `gelu(x)`.
    The pass must not fire if a coefficient differs by more than rounding error, if an intermediate
    value has another use, or in float16 or bfloat16, where each step rounds.
    """
    return rewrite(graph, _rewrite_node)


def _gelu_polynomials(function: str, x: Value, gate: Value) -> tuple[Polynomial, Polynomial]:
    """For a GELU in which `gate = function(argument)`, that argument and the GELU's output."""
    gated_term = {monomial(x, gate): 0.5}
    if function == "erfc":
        return {(x,): -math.sqrt(0.5)}, gated_term
    output = gated_term | {(x,): 0.5}
    if function == "erf":
        return {(x,): math.sqrt(0.5)}, output
    slope = math.sqrt(2 / math.pi)
    return {(x,): slope, (x, x, x): 0.044715 * slope}, output


def _rewrite_node(rewriter: Rewriter, node: Node) -> object:
    y = node.output
    if y.dtype not in (float32, float64) or not (output := expand_node(rewriter, node)):
        return False
    longest_term = max(output, key=len)
    if len(longest_term) != 2:
        return False
    for x, gate in (longest_term, longest_term[::-1]):
        function = rewriter.single_use_producer(gate, "erf", "erfc", "tanh")
        if not function or x.dtype is not y.dtype or not statically_equal(x.shape, y.shape):
            continue
        expected_argument, expected_output = _gelu_polynomials(function.op.name, x, gate)
        if not polynomials_match(output, expected_output, y):
            continue
        if polynomials_match(expand_value(rewriter, function.inputs[0]), expected_argument, y):
            approximate = "tanh" if function.op.name == "tanh" else "none"
            return rewriter.emit("gelu", [x], y, approximate=approximate)
    return False
