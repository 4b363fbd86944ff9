from typing import Any

from tenon.core.arrays import array_of
from tenon.graph.ir import Graph, Node, Value
from tenon.passes.rewriter import Rewriter, rewrite

_SMALL = 1024


def eliminate_common_subexpressions(graph: Graph) -> Graph:
    """Compute each thing once.

    Before: `b = exp(a)` and `c = exp(a)`. After: `b` for `c`. Equal literals become one. Weights
    never do, since one of them may change later.
    """
    seen: dict[Any, tuple[Value, ...]] = {}

    def merge_literals(rewriter: Rewriter) -> None:
        for value, x in graph.constants.items():
            if value.is_literal and x.numel() <= _SMALL:
                (first,) = seen.setdefault((value.type, array_of(x).tobytes()), (value,))
                if first is not value:
                    rewriter.alias(value, first)

    def rule(rewriter: Rewriter, node: Node) -> bool:
        key = node.op, node.inputs, repr(node.attributes), tuple(v.type for v in node.outputs)
        earlier = seen.setdefault(key, node.outputs)
        return earlier is not node.outputs and all(map(rewriter.alias, node.outputs, earlier))

    return rewrite(graph, rule, merge_literals)
