import math

from tenon.core.dtypes import float32, float64
from tenon.core.symbols import same
from tenon.graph.ir import Graph, Node, Value
from tenon.passes.algebra import Polynomial, expanded, matches, polynomial, product
from tenon.passes.rewriter import Rewriter, rewrite


def fuse_gelu(graph: Graph) -> Graph:
    """Recognise a GELU that is spelled out, whatever the order of its factors.

    Before: `x * (erf(x / sqrt(2)) + 1) * 0.5`, or its form with `erfc` or `tanh`. After: `gelu(x)`.
    It must not fire if a coefficient differs by more than rounding, if a value on the way has
    another use, or in a half type, where each step rounds.
    """
    return rewrite(graph, _rule)


def _formula(function: str, x: Value, gate: Value) -> tuple[Polynomial, Polynomial]:
    """The argument of the function that makes `gate`, and the result."""
    gated = {product(x, gate): 0.5}
    if function == "erfc":
        return {(x,): -math.sqrt(0.5)}, gated
    if function == "erf":
        return {(x,): math.sqrt(0.5)}, gated | {(x,): 0.5}
    slope = math.sqrt(2 / math.pi)
    return {(x,): slope, (x, x, x): 0.044715 * slope}, gated | {(x,): 0.5}


def _rule(rewriter: Rewriter, node: Node) -> object:
    y = node.output
    if y.dtype not in (float32, float64) or not (result := expanded(rewriter, node)):
        return False
    pair = max(result, key=len)
    for x, gate in (pair, pair[::-1]) if len(pair) == 2 else ():
        curve = rewriter.absorbable(gate, "erf", "erfc", "tanh")
        if not curve or x.dtype is not y.dtype or not same(x.shape, y.shape):
            continue
        inner, outer = _formula(curve.op.name, x, gate)
        if matches(result, outer, y) and matches(polynomial(rewriter, curve.inputs[0]), inner, y):
            approximate = "tanh" if curve.op.name == "tanh" else "none"
            return rewriter.emit("gelu", [x], y, approximate=approximate)
    return False
