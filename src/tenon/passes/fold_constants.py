"""Constant folding, which is deferred until the graph runs."""

import dataclasses

from tenon.graph.ir import Graph, Node
from tenon.passes.rewriter import Rewriter, rewrite


def fold_constants(graph: Graph) -> Graph:
    """Mark the nodes that depend only on constants, so that they run once and not at each call.

    The nodes stay in the graph. A file therefore holds each weight once, and a compiled function
    can run them again when a weight changes.
    """
    return rewrite(graph, _rewrite_node)


def _rewrite_node(rewriter: Rewriter, node: Node) -> object:
    is_constant = rewriter.is_constant_node(node)
    return is_constant and rewriter.add(dataclasses.replace(node, constant=True))
