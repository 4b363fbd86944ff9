"""Common subexpression elimination."""

from typing import Any

from tenon.core.arrays import as_numpy
from tenon.graph.ir import Graph, Node, Value
from tenon.passes.rewriter import Rewriter, rewrite

# Literals with more elements than this are not compared.
_MAX_LITERAL_SIZE = 1024


def eliminate_common_subexpressions(graph: Graph) -> Graph:
    """Compute each expression once.

    Before: `b = exp(a)` and `c = exp(a)`. After: `b` replaces `c`. Equal literals are merged too.
    Equal weights are not, because one of them may change later, and neither are random draws.
    """
    first_outputs: dict[Any, tuple[Value, ...]] = {}

    def merge_literals(rewriter: Rewriter) -> None:
        for value, x in graph.constants.items():
            if value.is_literal and x.numel() <= _MAX_LITERAL_SIZE:
                key = value.type, as_numpy(x).tobytes()
                (first,) = first_outputs.setdefault(key, (value,))
                if first is not value:
                    rewriter.replace_uses(value, first)

    def rewrite_node(rewriter: Rewriter, node: Node) -> bool:
        if node.op.is_random:
            return False
        output_types = tuple(value.type for value in node.outputs)
        key = node.op, node.inputs, repr(node.attributes), output_types
        earlier = first_outputs.setdefault(key, node.outputs)
        if earlier is node.outputs:
            return False
        for old, new in zip(node.outputs, earlier, strict=True):
            rewriter.replace_uses(old, new)
        return True

    return rewrite(graph, rewrite_node, prepare=merge_literals)
