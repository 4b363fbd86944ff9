import dataclasses

from tenon.graph.ir import Graph, Node
from tenon.passes.rewriter import Rewriter, rewrite


def fold_constants(graph: Graph) -> Graph:
    """Mark the nodes that depend on constants alone, so that they run once and not at each call.

    They stay in the graph: a file then holds each weight once, and a compiled function runs them
    again when a weight changes.
    """
    return rewrite(graph, _rule)


def _rule(rewriter: Rewriter, node: Node) -> object:
    is_constant = all(map(rewriter.is_constant, node.inputs)) and not node.is_symbolic
    return is_constant and rewriter.add(dataclasses.replace(node, constant=True))
