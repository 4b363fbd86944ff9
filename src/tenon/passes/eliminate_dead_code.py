"""Dead code elimination."""

from tenon.graph.ir import Graph


def eliminate_dead_code(graph: Graph) -> Graph:
    """Drop the nodes and constants that no output or update depends on."""
    return graph.prune()
