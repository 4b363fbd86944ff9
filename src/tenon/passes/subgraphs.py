"""Runs a pass inside the branches and loop bodies of a graph."""

from collections.abc import Callable

from tenon.graph.ir import Graph, control_flow_node
from tenon.passes.rewriter import Rewriter


def apply_recursively(run_pass: Callable[[Graph], Graph], graph: Graph) -> Graph:
    """Run a pass on each subgraph, and then on the graph itself.

    The pass sees a subgraph as a complete graph, together with the constants that the subgraph uses
    and the nodes that compute them. Afterwards, all constant nodes are hoisted into the outer
    graph, where they are folded once.
    """
    if not any(node.graphs for node in graph.nodes):
        return run_pass(graph)
    outer = Rewriter(graph)
    for node in graph.nodes:
        if node.graphs:
            subgraphs = [_run_on_subgraph(outer, run_pass, subgraph) for subgraph in node.graphs]
            node = control_flow_node(node.op, node.operands, node.outputs, subgraphs)
        outer.add(node)
    return run_pass(graph.replace(constants=outer.constants, nodes=outer.nodes).prune())


def _run_on_subgraph(outer: Rewriter, run_pass: Callable[[Graph], Graph], subgraph: Graph) -> Graph:
    """Return the subgraph after the pass, and add its constant nodes to `outer` instead."""
    captured_inputs = [value for value in subgraph.captures if not outer.is_constant(value)]
    constants, constant_nodes = outer.constant_sources(subgraph.captures)
    standalone = subgraph.replace(
        inputs=[*subgraph.inputs, *captured_inputs],
        constants=constants,
        nodes=[*constant_nodes, *subgraph.nodes],
    )
    result = apply_recursively(run_pass, standalone.prune())
    outer.add_constants(result.constants)
    inner_nodes = []
    for node in result.nodes:
        if not outer.is_constant_node(node):
            inner_nodes.append(node)
        elif not outer.is_constant(node.output):
            outer.add(node)
    return subgraph.replace(nodes=inner_nodes, outputs=result.outputs)
